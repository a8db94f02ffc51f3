"""The accuracy promise, on the inputs that are hardest for it."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
import torch

import xfscore
from benchmarks import accuracy
from tests import oracle
from tests.backends import on
from tests.samples import ENGINES, KINDS, QUICK_BACKENDS, WITH_FLOAT64, sample

WITHOUT_FLOAT64 = on(lambda backend: not backend.has_float64)


def hard_columns(n, offset=1e9):
    """Positive features that defeat sums of raw squares, or a shift that is chosen only once."""
    rng = np.random.default_rng(0)
    y, row = rng.integers(0, 3, n), np.arange(n)
    y[:6] = [0, 1, 2, 0, 1, 2]
    noise = np.abs(rng.normal(size=n) + y / np.sqrt(n))
    columns = [
        noise,
        noise + 30,
        noise + offset,
        noise + offset * (row < 3),
        noise + offset * (row == n - 1),
        noise + offset * (row >= 3),
        noise + offset * (row % 256 == 0),
        noise + offset * (row > n // 2),
        noise + offset * (y == 1),
        noise + offset * (y != 1),
        noise + offset + row,
        np.sort(noise) + offset,
        np.exp(row / n * np.log(offset)),
        np.exp(-row / n * np.log(offset)),
        np.round(noise) * 0.1 + 0.3,
        np.where(row % 2, 0.1, 0.106),
        np.where(row == n // 3, 0.7, 0.1),
        (noise > 1.5) * 1.1,
        np.abs(rng.standard_cauchy(n)),
    ]
    return np.stack(columns, axis=1), y


@WITH_FLOAT64
@pytest.mark.parametrize("name", [*oracle.CLASS_SCORES, "chi2", "tfidf", "r_regression"])
@pytest.mark.parametrize("offset", [1e2, 1e5, 1e9])
def test_hard_columns(backend, name, offset):
    X, y = hard_columns(60, offset)
    oracle.assert_exact(name, backend.score(oracle.function(name), X, y), X, y)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("n", [60, 20_000])
def test_each_hard_column_alone(name, n):
    # Beside a column that needs the careful path, the others would not try the quick one.
    X, y = hard_columns(n)
    result = [np.ravel(oracle.function(name)(x, y))[0] for x in X.T]
    oracle.assert_close(name, result, oracle.two_pass(name, X, y), n)


@WITH_FLOAT64
@pytest.mark.parametrize("name", [*oracle.CLASS_SCORES, "chi2"])
def test_hard_columns_against_the_rest(backend, name):
    (X, y), options = hard_columns(60), {"per_class": True, "signed": True}
    oracle.assert_exact(
        name, backend.score(oracle.function(name), X, y, **options), X, y, **options
    )


@cache
def long_case(name):
    X, y = hard_columns(300_000)
    return X, y, oracle.two_pass(name, X, y)


@QUICK_BACKENDS
@pytest.mark.parametrize("order", ["C", "F", "by class"])
@pytest.mark.parametrize("name", KINDS)
def test_hard_columns_over_many_rows(backend, name, order):
    X, y, expected = long_case(name)
    rows = np.argsort(y, kind="stable") if order == "by class" else slice(None)
    X, y = np.asarray(X[rows], order="F" if order == "F" else "C"), y[rows]
    oracle.assert_close(name, backend.score(oracle.function(name), X, y), expected, len(y))


@pytest.mark.parametrize("name", KINDS)
def test_hard_columns_in_long_rows(name):
    X, y = hard_columns(20_000)
    result = oracle.function(name)(np.tile(X, 16), y)
    oracle.assert_close(name, result, np.tile(oracle.two_pass(name, X, y), 16), len(y))


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("name", KINDS)
def test_hard_columns_in_a_sparse_matrix(name, form, engine):
    X, y, expected = long_case(name)
    oracle.assert_close(name, oracle.function(name)(form(X), y, engine=engine), expected, len(y))


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("name", ["f_classif", "r_regression"])
def test_few_distinct_values_over_millions_of_rows(name, form, engine):
    # Adding the same value again and again rounds the same way each time, so that errors pile up.
    data = sample(4_000_000, 2, 2, high=2, density=1)
    data.small = (data.small + 0.1 * data.labels[:, None]) * [0.0075, 0.06] + 0.1
    data.check(name, oracle.function(name)(form(data.X), data.y, engine=engine))


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("name", [*KINDS, "chi_square"])
def test_equal_fractional_weights_over_millions_of_rows(name, form, engine):
    # Both classes draw from the same rows, so that the scores are at their floor.
    data = sample(4_000_000, 2, 2, high=2)
    data.rows = data.rows + len(data.small) * np.random.default_rng(1).integers(
        0, 2, len(data.rows)
    )
    data.small, data.labels = np.tile(data.small, (2, 1)) * 0.1, np.repeat([0, 1], len(data.small))
    weights = np.full(len(data.rows), 1.1)
    result = oracle.function(name)(form(data.X), data.y, sample_weight=weights, engine=engine)
    expected = oracle.exact(
        name, data.small, data.labels, sample_weight=np.bincount(data.rows) * 1.1
    )
    oracle.assert_close(name, result, expected[data.columns], len(weights))


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("name", ["f_classif", "r_regression"])
@pytest.mark.parametrize("gap", [0, np.nan])
def test_fractional_weights_on_sparse_columns_of_few_values(name, form, gap, engine):
    rng, n = np.random.default_rng(0), 1_000_000
    X = np.where(rng.random((n, 3)) < [0.1, 0.4, 0.6], gap, rng.choice([0.1, 0.11], (n, 3)))
    y, weights = rng.integers(0, 2, n), np.full(n, 1.1)
    options = {"sample_weight": weights, "nan_policy": "omit", "engine": engine}
    result = oracle.function(name)(form(X), y, **options)
    oracle.assert_close(name, result, oracle.two_pass(name, X, y, weights), n)


def wild_weights(kind, n):
    rng, row = np.random.default_rng(1), np.arange(n)
    return {
        "24 decades": 10 ** rng.uniform(-12, 12, n) + 2 * (row > n - 9),
        "light first": np.where(row < 6, 1e-15, 1.0),
        "heavy first": np.where(row < 6, 1e12, 1.0),
        "heavy last": np.where(row > n - 9, 1e12, 1.0),
        "growing": 2 ** (row / n * 50),
    }[kind]


@WITH_FLOAT64
@pytest.mark.parametrize(
    "kind", ["24 decades", "light first", "heavy first", "heavy last", "growing"]
)
@pytest.mark.parametrize("name", ["fscore", "fisher_score", "r_regression"])
def test_wild_weights(backend, name, kind):
    (X, y), weights = hard_columns(60), wild_weights(kind, 60)
    result = backend.score(oracle.function(name), X, y, sample_weight=weights)
    oracle.assert_exact(name, result, X, y, sample_weight=weights)


@QUICK_BACKENDS
@pytest.mark.parametrize("kind", ["24 decades", "light first", "heavy last"])
@pytest.mark.parametrize("name", ["fscore", "r_regression"])
def test_wild_weights_and_gaps_over_many_rows(backend, name, kind):
    (X, y), weights = hard_columns(30_000), wild_weights(kind, 30_000)
    X[np.random.default_rng(2).random(X.shape) < 0.2] = np.nan
    X[:10_000, 2] = np.nan
    result = backend.score(oracle.function(name), X, y, sample_weight=weights, nan_policy="omit")
    oracle.assert_close(name, result, oracle.two_pass(name, X, y, weights), len(y))


@WITH_FLOAT64
@pytest.mark.parametrize("name", oracle.SCORES)
@pytest.mark.parametrize("scale", [1e-140, 1e-45, 1e37, 1e139])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_extreme_scales(backend, name, scale, offset):
    data = sample(30, 3)
    X = (data.X + offset) * scale / (1 + offset if scale > 1 else 1)
    y = (data.y + 0.5) * scale if name in oracle.REGRESSION_SCORES else data.y
    oracle.assert_exact(name, backend.score(oracle.function(name), X, y), X, y)


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("name", KINDS)
def test_extreme_scales_with_many_rows(name, form, engine):
    data = sample(30, 4)
    data.small = np.add(data.small, [0, 0, 1e9, 1e9]) * [1e-140, 1e139, 1e-140, 1e130]
    weights = np.full(30, 2.0**34)
    data.check(
        name,
        oracle.function(name)(form(data.X), data.y, sample_weight=weights, engine=engine),
        sample_weight=weights,
    )


@pytest.mark.slow
@WITH_FLOAT64
@pytest.mark.parametrize("name", KINDS)
def test_the_whole_range_of_float32(backend, name):
    data, info = sample(30, 2), np.finfo(np.float32)
    # CuPy's own kernels read subnormal float32 as 0.
    flushes = (backend.library, backend.engine) == ("cupy", "portable")
    least = info.smallest_normal if flushes else info.smallest_subnormal
    X = (data.X * [least, info.max / 9]).astype(np.float32)
    oracle.assert_exact(name, backend.score(oracle.function(name), X, data.y), X, data.y)


@WITH_FLOAT64
@pytest.mark.parametrize("center", [True, False])
def test_hard_targets(backend, center):
    X, _ = hard_columns(60)
    for y in X.T[[1, 2, 3, 5, 7, 15]]:
        result = backend.score(xfscore.r_regression, X, y, center=center)
        oracle.assert_exact("r_regression", result, X, y, center=center)


@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_an_omitted_row_with_an_outlying_target(form, engine):
    data = sample()
    X, y = data.X, data.y + 0.1
    X[0, :3], y[0] = np.nan, 1e15
    result = xfscore.r_regression(form(X), y, nan_policy="omit", engine=engine)
    oracle.assert_exact("r_regression", result, X, y)


@WITHOUT_FLOAT64
@pytest.mark.parametrize("name", oracle.SCORES[:-1])
@pytest.mark.parametrize("scale", [1e-15, 1, 1e15])
@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("n", [40, 200_000])
def test_a_device_without_float64(backend, name, scale, offset, n):
    data = sample(n, 3)
    data.small = ((data.small / 3 + offset) * scale).astype(np.float32)
    data.check(name, backend.score(oracle.function(name), data.X, data.y), 1e-4)


@WITHOUT_FLOAT64
@pytest.mark.parametrize("name", KINDS)
def test_hard_columns_without_float64(backend, name):
    X, y = hard_columns(100_000, 1e3)
    X = X.astype(np.float32)
    result = backend.score(oracle.function(name), X, y)
    oracle.assert_close(name, result, oracle.two_pass(name, X, y), len(y), 1e-4)


@pytest.mark.slow
@WITH_FLOAT64
@pytest.mark.parametrize("name", oracle.SCORES)
def test_counts_far_past_two_to_the_31(backend, name):
    data = sample(30, 4)
    weights = np.random.default_rng(0).integers(2**36, 2**40, 30)
    X = data.array(np.int64) * 2**31 + data.array(bool)
    result = backend.score(oracle.function(name), X, data.y, sample_weight=weights)
    expected = oracle.exact(name, X, data.y, sample_weight=weights)
    oracle.assert_close(name, result, expected, int(weights.sum()))


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_array])
def test_totals_of_integers_are_exact(form, engine):
    X = np.random.default_rng(0).integers(0, 2**31, (100_000, 3), np.int32)
    X[:, 1] = X[:, 1] % 5 + 2**30
    result = xfscore.text.term_frequency(form(X), np.arange(100_000) % 3, engine=engine)
    assert result.tolist() == X.sum(axis=0, dtype=np.int64).tolist()


@WITH_FLOAT64
@pytest.mark.parametrize("name", oracle.TERM_SCORES)
@pytest.mark.parametrize("size", [10**6, 10**10])
def test_terms_that_are_nearly_independent_of_the_class(backend, name, size):
    X, y = np.array([[1.0, 1], [0, 1], [1, 0], [0, 1]]), np.array([0, 0, 1, 1])
    weights = np.array([size + 1, 3 * size, 2 * size, 6 * size + 7])
    result = backend.score(oracle.function(name), X, y, sample_weight=weights)
    oracle.assert_close(name, result, oracle.exact(name, X, y, sample_weight=weights), 12 * size)


@on(lambda backend: backend.library == "torch")
@pytest.mark.parametrize("name", KINDS)
def test_torch_settings_change_nothing(backend, name):
    data = sample()
    X = backend.asarray(data.array(np.float32) + 4096)
    expected = backend.score(oracle.function(name), X, data.y)
    precision = torch.get_float32_matmul_precision()
    try:
        torch.set_default_dtype(torch.bfloat16)
        torch.set_float32_matmul_precision("medium")
        with torch.autocast(backend.device):
            result = backend.score(oracle.function(name), X, data.y)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision(precision)
    np.testing.assert_array_equal(result, expected)


def growing_effects(d, classes, strongest):
    """Ten rows a class, and features whose effects rise from none to ``strongest``."""
    y = np.arange(10 * classes) % classes
    effects = np.append(0, np.geomspace(1e-3, strongest, d - 1))
    return np.random.default_rng(0).random((len(y), d)) + y[:, None] / classes * effects, y


@pytest.mark.parametrize("d", [25, 5000])
@pytest.mark.parametrize("classes", [2, 30])
@pytest.mark.parametrize("name", ["f_classif", "chi2", "f_regression"])
def test_p_values_far_in_the_tail(name, classes, d):
    X, y = growing_effects(d, classes, 1e3 if name == "chi2" else 1e6)
    statistic, pvalue = oracle.function(name)(X, y)
    tail = {
        "f_classif": lambda value: oracle.f_tail(value, classes - 1, len(y) - classes),
        "f_regression": lambda value: oracle.f_tail(value, 1, len(y) - 2),
        "chi2": lambda value: oracle.chi2_tail(value, classes - 1),
    }[name]
    picks = np.argsort(statistic)[np.linspace(0, d - 1, 40).astype(int)]
    expected = [tail(value) for value in statistic[picks]]
    assert min(expected) < 1e-100 or name == "f_regression"
    np.testing.assert_allclose(pvalue[picks], expected, rtol=1e-9, atol=1e-300)


@pytest.mark.slow
@pytest.mark.parametrize("weight", [1, 1e3, 1e8])
@pytest.mark.parametrize("classes", [2, 3, 100])
@pytest.mark.parametrize("strongest", [1e-2, 1e9])
def test_every_p_value_of_many_features(classes, strongest, weight):
    X, y = growing_effects(4000, classes, strongest)
    X[:, 1], X[:, 2], X[0, 3] = 0.3, y, np.nan
    options = {"sample_weight": np.full(len(y), weight), "nan_policy": "propagate"}
    statistic, pvalue = xfscore.f_classif(X, y, **options)
    expected = scipy.stats.f.sf(statistic, classes - 1, len(y) * weight - classes)
    np.testing.assert_allclose(pvalue, expected, rtol=1e-9, atol=1e-300)
    np.testing.assert_array_equal(pvalue[1:4], [1, 0, np.nan])
    statistic, pvalue = xfscore.chi2(X, y, **options)
    expected = scipy.stats.chi2.sf(statistic, classes - 1)
    np.testing.assert_allclose(pvalue, expected, rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("name", ["fscore", *KINDS])
def test_the_two_references_agree(name):
    (X, y), weights = hard_columns(60), wild_weights("growing", 60)
    X[20:30, :9:2] = np.nan
    expected = oracle.exact(name, X, y, sample_weight=weights)
    oracle.assert_close(name, oracle.two_pass(name, X, y, weights), expected, 60, 1e-10)


@pytest.mark.slow
def test_the_published_comparison_runs():
    _, _, ours, theirs = zip(*accuracy.measure(rows=30, many_rows=6000), strict=True)
    assert np.max(ours) < 1e-9
    assert theirs[0] < 1e-9
