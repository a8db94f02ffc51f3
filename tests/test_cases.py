"""Inputs on which other libraries have gone wrong, and public data, with their known scores."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.stats
from sklearn.datasets import load_iris, load_svmlight_file
from sklearn.feature_selection import mutual_info_classif

import xfscore
from tests import oracle
from tests.backends import on
from tests.samples import (
    B_LABELS,
    ENGINES,
    R_TARGET,
    WITH_FLOAT64,
    B,
    R,
    interpreted,
)


def assert_rounds_to(backend, actual, expected):
    """The expected values are given to six decimals."""
    np.testing.assert_allclose(actual, expected, rtol=backend.tolerance, atol=5e-7)


def assert_as_b(backend, X, y=B_LABELS, **options):
    scores = [backend.score(oracle.function(name), X, y, **options) for name in oracle.CLASS_SCORES]
    for values, expected in zip([*scores[:2], *scores[2]], [4, 6, 24, 0.00804989], strict=True):
        assert values.shape == X.shape[1:]
        np.testing.assert_allclose(values, expected, rtol=backend.tolerance, atol=5e-9)


def assert_as_r(backend, X):
    r = backend.score(xfscore.r_regression, X, R_TARGET)
    statistic, pvalue = backend.score(xfscore.f_regression, X, R_TARGET)
    assert_rounds_to(backend, [r, statistic, pvalue], [[31 / 35], [14.560606], [0.01884548]])


def test_the_base_cases(backend):
    assert_as_b(backend, B)
    assert_as_r(backend, R)


def test_classes_of_different_sizes(backend):
    X, y = [1.0, 2, 3, 4, 10, 12], [0, 0, 0, 0, 1, 1]
    assert_rounds_to(backend, backend.score(xfscore.fscore, X, y), [10.946970])
    assert_rounds_to(backend, backend.score(xfscore.f_classif, X, y).statistic, [55.047619])


def test_iris(backend):
    scores = backend.score(xfscore.fscore, *load_iris(return_X_y=True))
    assert_rounds_to(backend, scores, [1.590193, 0.655467, 15.735482, 12.800095])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int16", "int32"])
def test_an_offset_in_a_narrow_dtype(backend, dtype):
    assert_as_b(backend, (B + 10000).astype(dtype))


@WITH_FLOAT64
def test_values_whose_squares_underflow_in_float32(backend):
    X = (B * 1e-25).astype(np.float32)
    result = backend.score(xfscore.f_classif, X, B_LABELS)
    oracle.assert_exact("f_classif", result, X, B_LABELS)
    assert result.statistic == pytest.approx([24], rel=1e-6)  # Rounding to float32 moved B.


@on(lambda backend: backend.library == "torch")
def test_under_autocast_and_tf32(backend):
    import torch

    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        with torch.autocast(backend.device):
            assert_as_b(backend, (B + 4096).astype(np.float32))
    finally:
        torch.set_float32_matmul_precision(precision)


def test_more_columns_than_any_block(backend):
    assert_as_b(backend, np.tile(B, 1100 if interpreted(backend) else 300_001))


def test_a_third_class_of_one_row(backend):
    X, y = np.append(B, 10), [*B_LABELS, 2]
    assert_rounds_to(backend, backend.score(xfscore.fscore, X, y), [17.959184])
    assert_rounds_to(backend, backend.score(xfscore.f_classif, X, y).statistic, [27.428571])


def test_a_row_of_nan(backend):
    X, y = np.vstack([B, [np.nan]]), [*B_LABELS, 0]
    with pytest.raises(ValueError, match=r"NaN.* column 0"):
        backend.score(xfscore.fscore, X, y)
    assert_as_b(backend, X, y, nan_policy="omit")


@pytest.mark.parametrize("dtype", ["Int64", pd.CategoricalDtype([0, 7, 1]), object])
def test_nullable_categorical_and_object_labels(backend, dtype):
    assert_as_b(backend, B, pd.Series(B_LABELS, dtype=dtype))


def test_seven_copies_of_one_value(backend):
    result = backend.score(xfscore.f_classif, [0.3] * 7, [0, 0, 0, 1, 1, 1, 1])
    np.testing.assert_array_equal(result, [[0], [1]])


def test_constant_within_each_class(backend):
    X, y = np.repeat([0.1, 0.7, 0.7], [3, 4, 7]), np.repeat([0, 1, 2], [3, 4, 7])
    np.testing.assert_array_equal(backend.score(xfscore.f_classif, X, y), [[np.inf], [0]])
    for name in oracle.CLASS_SCORES:
        result = backend.score(oracle.function(name), X, y, per_class=True)
        assert np.ravel(result)[0] == np.inf
        oracle.assert_exact(name, result, X, y, backend.tolerance, per_class=True)


def test_every_label_distinct(backend):
    with pytest.raises(ValueError, match="f_regression"):
        backend.score(xfscore.f_classif, B, np.arange(6))


@WITH_FLOAT64
def test_a_correlation_around_a_large_mean(backend):
    assert_as_r(backend, R + 1e9)
    stats = xfscore.RegressionStats(engine=backend.engine)
    for rows in (slice(0, 2), slice(2, 6)):
        stats.update(backend.asarray(R[rows] + 1e9), R_TARGET[rows])
    assert backend.result(stats.r_regression()) == pytest.approx([31 / 35], rel=1e-9)


@pytest.mark.slow
def test_a_correlation_in_the_last_bits_of_float16(backend):
    assert_as_r(backend, (0.5 + R / 2048).astype(np.float16))


@WITH_FLOAT64
def test_a_perfect_correlation(backend):
    X, y = 0.3 * R, R[:, 0]
    statistic, pvalue = backend.score(xfscore.f_regression, X, y)
    assert 1 - 1e-15 <= backend.score(xfscore.r_regression, X, y)[0] <= 1
    assert statistic[0] > 1e12
    assert pvalue[0] < 1e-20


def two_by_two(cells):
    """A term and the labels for the cells A, B, C and D."""
    return np.repeat([1.0, 1, 0, 0], cells), np.repeat([0, 1, 0, 1], cells)


def test_the_two_chi_squared_statistics_differ(backend):
    X, y = two_by_two([8, 2, 2, 8])
    assert_rounds_to(backend, backend.score(xfscore.text.chi_square, X, y), [7.2])
    assert_rounds_to(backend, backend.score(xfscore.chi2, X, y).statistic, [3.6])


def test_cells_whose_products_overflow_integers(backend):
    cells = [40000, 10000, 10000, 40000]
    X, y = two_by_two(1 if interpreted(backend) else cells)
    for name, expected in [("information_gain", 0.192745), ("chi_square", 36000)]:
        result = backend.score(
            oracle.function(name), X, y, sample_weight=cells if interpreted(backend) else None
        )
        assert_rounds_to(backend, result, [expected])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("term_frequency", {}, 5),
        ("document_frequency", {}, 4),
        ("tfidf", {}, 4.581454),
        ("term_entropy", {}, 0.562335),
        ("information_gain", {}, 0.223144),
        ("expected_cross_entropy", {}, 0.141582),
        ("mutual_information", {"reduce": None}, [0.628609, -0.470004, -np.inf]),
        ("mutual_information", {}, 0.628609),
        ("chi_square", {"reduce": None}, [3.402778, 0.625, 1.666667]),
        ("chi_square", {"reduce": "sum"}, 5.694444),
        ("chi_square", {"reduce": "weighted"}, 1.944444),
        ("correlation_coefficient", {"reduce": None}, [1.844662, -0.790569, -1.290994]),
    ],
)
def test_one_term(backend, name, options, expected):
    X, y = np.array([2.0, 1, 1, 0, 1, 0, 0, 0, 0, 0]), np.repeat([0, 1, 2], [4, 4, 2])
    expected = np.array(expected)[..., None]
    assert_rounds_to(backend, backend.score(oracle.function(name), X, y, **options), expected)
    assert_rounds_to(backend, oracle.exact(name, X, y, **options), expected)


def load_matlab(path):
    content = scipy.io.loadmat(path)
    return content["X"], content["Y"]


def best_first(scores):
    return np.argsort(-scores, kind="stable").tolist()


@pytest.mark.slow
def test_madelon(backend, shared_data):
    X, y = load_matlab(shared_data / "madelon.mat")
    assert (X.dtype, X.flags.f_contiguous) == (np.uint16, True)
    scores = backend.score(xfscore.fscore, X[:2000], y[:2000])
    best = [475, 241, 336, 64, 128, 105, 338, 48, 378, 442, 472, 453, 493]
    assert best_first(scores)[: np.sum(scores >= 0.005)] == best


@pytest.mark.slow
@ENGINES
def test_madelon_has_no_negative_f(shared_data, engine):
    X, y = load_matlab(shared_data / "madelon.mat")
    result = xfscore.f_classif(X, y, engine=engine)
    assert result.statistic.min() >= 0
    oracle.assert_close("f_classif", result, oracle.two_pass("f_classif", X, y[:, 0]), len(y))


@pytest.mark.slow
def test_arcene(backend, shared_data):
    X, y = load_matlab(shared_data / "arcene.mat")
    assert np.sum(backend.score(xfscore.fscore, X[:100], y[:100]) >= 0.1) == 661


def test_dermatology(backend, shared_data):
    table = np.genfromtxt(shared_data / "dermatology.data", delimiter=",")
    table = table[~np.isnan(table).any(axis=1)]
    scores = backend.score(xfscore.fscore, table[:, :-1], table[:, -1])
    assert (len(table), best_first(scores)[:6]) == (358, [32, 26, 28, 30, 5, 11])
    assert_rounds_to(backend, scores.max(), 15.699575)


@ENGINES
def test_dexter(shared_data, engine):
    X = sp.lil_array((300, 20000))
    for row, line in enumerate((shared_data / "dexter_train.data").read_text().splitlines()):
        columns, values = np.array([pair.split(":") for pair in line.split()], int).T
        X[row, columns - 1] = values
    y = np.loadtxt(shared_data / "dexter_train.labels")
    for form in (X.tocsr(), X.tocsc(), X.toarray()):
        assert np.sum(xfscore.fscore(form, y, engine=engine) >= 0.015) == 209


def test_a1a_agrees_with_libsvm(backend, shared_data):
    X, y = load_svmlight_file(shared_data / "a1a")
    lines = (shared_data / "a1a.fscore").read_text().splitlines()
    columns, expected = np.array([line.split(":") for line in lines], float).T
    assert len(columns) == X.shape[1]
    for form in [X.toarray(), X] if backend.library == "numpy" else [X.toarray()]:
        scores = backend.score(xfscore.fisher_score, form, y)
        np.testing.assert_allclose(scores[columns.astype(int) - 1], expected, rtol=0, atol=1e-6)


@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_pcmac_agrees_with_scikit_learn_and_scipy(shared_data, form, engine):
    X, y = load_matlab(shared_data / "PCMAC.mat")
    y, some = y[:, 0], slice(None, None, 33)
    present = X[:, some] > 0
    gain = mutual_info_classif(present, y, discrete_features=True)
    tables = (scipy.stats.contingency.crosstab(column, y).count for column in present.T)
    chi = [scipy.stats.chi2_contingency(table, correction=False).statistic for table in tables]
    X = form(X.astype(np.float64))
    for name, expected in [("information_gain", gain), ("chi_square", chi)]:
        result = oracle.function(name)(X, y, engine=engine)
        np.testing.assert_allclose(result[some], expected, rtol=1e-9, atol=1e-13)
