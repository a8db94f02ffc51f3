"""Degenerate input gets a stated value, or an error with its cause and a remedy."""

import numpy as np
import pytest
import scipy.sparse as sp

import xfscore
from tests import oracle
from tests.samples import (
    B_LABELS,
    ENGINES,
    KINDS,
    R_TARGET,
    WITH_FLOAT64,
    B,
    R,
    sample,
    weights_for,
)

NEED_CLASSES = [*oracle.CLASS_SCORES, "chi2", *oracle.TERM_SCORES[3:]]
NAN = np.nan


def assert_scores(result, statistic, pvalue):
    """Exactly these values; the p-value applies only to a test."""
    is_test = isinstance(result, tuple)
    np.testing.assert_array_equal(result[0] if is_test else result, statistic)
    if is_test:
        np.testing.assert_array_equal(result.pvalue, pvalue)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in [*oracle.CLASS_SCORES, *oracle.REGRESSION_SCORES]),
        ("f_classif", {"per_class": True, "signed": True}),
    ],
)
def test_a_constant_feature_scores_exactly_zero(backend, name, options, weighted):
    X, y = np.tile([0.0, 0.1, 0.3, -1 / 3, 1e9 + 0.7, 1e-30], (23, 1)), np.arange(23) % 3
    weights = weights_for(23) * 1.1 if weighted else None
    assert_scores(
        backend.score(oracle.function(name), X, y, sample_weight=weights, **options), 0, 1
    )


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize(("n", "repeats"), [(300_001, 1), (3001, 100)])
@pytest.mark.parametrize("weighted", [False, True])
def test_constant_and_perfect_features_of_a_large_input(form, n, repeats, weighted, engine):
    y = np.random.default_rng(0).integers(0, 3, n)
    X = np.tile(np.stack([y * 0 + 0.1, y * 0 - 1e9 / 7, y * 0.1 + 0.3, (y > 0) * 0.7], 1), repeats)
    options = {"engine": engine}
    if weighted:
        X[::7] = NAN
        options |= {"sample_weight": weights_for(n) * 1.1, "nan_policy": "omit"}
    result = xfscore.f_classif(form(X), y, **options)
    assert_scores(result, [0, 0, np.inf, np.inf] * repeats, [1, 1, 0, 0] * repeats)
    assert_scores(xfscore.r_regression(form(X), y, **options).reshape(-1, 4)[:, :2], 0, None)


@pytest.mark.parametrize("name", oracle.REGRESSION_SCORES)
def test_a_constant_feature_or_target_in_regression(backend, name):
    function, constant = oracle.function(name), np.full(6, 0.1)
    for X, y in [(R, constant), (constant, R_TARGET), (constant, constant)]:
        assert_scores(backend.score(function, X, y), 0, 1)
        assert_scores(backend.score(function, X, y, force_finite=False), NAN, NAN)


@pytest.mark.parametrize("name", oracle.REGRESSION_SCORES)
def test_without_centring_only_zeros_are_degenerate(backend, name):
    X = np.tile([0.0, 2.0], (6, 1))
    result = backend.score(oracle.function(name), X, R_TARGET, center=False)
    oracle.assert_exact(name, result, X, R_TARGET, backend.tolerance, center=False)
    assert np.ravel(result)[0] == 0


def test_an_all_zero_feature_in_chi2(backend):
    for per_class in (False, True):
        assert_scores(backend.score(xfscore.chi2, B * 0, B_LABELS, per_class=per_class), 0, 1)


@pytest.mark.parametrize("n", [6, 50])
def test_a_perfect_fit(backend, n):
    y = np.random.default_rng(0).normal(size=n).astype(np.float32).astype(np.float64)
    X = y[:, None] * ([1, -1, 0.3, -1e7 / 3] if backend.has_float64 else [1, -1, 4, -0.5])
    largest = np.finfo(np.float64 if backend.has_float64 else np.float32).max
    assert_scores(backend.score(xfscore.f_regression, X, y), largest, 0)
    assert_scores(backend.score(xfscore.f_regression, X, y, force_finite=False), np.inf, 0)
    assert np.abs(backend.score(xfscore.r_regression, X, y)).max() <= 1


@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n", [1000, 200_000])
def test_a_copy_of_the_target_among_many_rows(n, form, engine):
    y = np.random.default_rng(0).normal(size=n) + 2
    statistic, pvalue = xfscore.f_regression(form(y[:, None] * [1, -1, 2, 0.3]), y, engine=engine)
    assert statistic.min() > 1e12 * n
    assert pvalue.max() == 0


@pytest.mark.parametrize("name", oracle.CLASS_SCORES)
def test_constant_within_classes_is_infinite(backend, name):
    y = np.array([0, 1, 0, 1, 1, 0, 1])
    assert_scores(backend.score(oracle.function(name), 0.1 + 0.2 * y, y), np.inf, 0)
    result = backend.score(oracle.function(name), 0.1 + 0.2 * y, y, per_class=True, signed=True)
    assert_scores(result, [[-np.inf], [np.inf]], 0)


@pytest.mark.parametrize("name", oracle.CLASS_SCORES)
@pytest.mark.parametrize("per_class", [False, True])
def test_a_class_of_one_row_has_no_variance(backend, name, per_class):
    X, y = np.array([0.1, 0.2, 0.4, 0.9]), [0, 0, 0, 1]
    result = backend.score(oracle.function(name), X, y, per_class=per_class)
    oracle.assert_exact(name, result, X, y, backend.tolerance, per_class=per_class)


@pytest.mark.parametrize("name", [*oracle.CLASS_SCORES, "chi2", *oracle.REGRESSION_SCORES])
def test_features_with_too_little_left_after_omitting(backend, name):
    y, gap = [0, 0, 1, 1, 2, 2], [NAN, NAN]
    columns = [[NAN] * 6, [0.1, 0.7, *gap, *gap], [*gap, *gap, NAN, 0.3]]
    if name in oracle.CLASS_SCORES:
        columns.append([1, NAN, 2, NAN, 4, NAN])
    if name == "f_regression":
        columns.append([1, NAN, 2, NAN, NAN, NAN])
    X = np.array(columns).T
    assert_scores(backend.score(oracle.function(name), X, y, nan_policy="omit"), 0, 1)
    if name in NEED_CLASSES:
        result = backend.score(
            oracle.function(name), X[:, :3], y, nan_policy="omit", per_class=True
        )
        assert_scores(result, 0, 1)


@pytest.mark.parametrize("name", ["f_classif", "chi2"])
def test_an_empty_side_after_omitting(backend, name):
    X, y = np.append(B, [NAN, NAN]), [*B_LABELS, 2, 2]
    statistic, pvalue = backend.score(
        oracle.function(name), X, y, nan_policy="omit", per_class=True
    )
    assert (statistic[2, 0], pvalue[2, 0]) == (0, 1)
    assert statistic[:2, 0] == pytest.approx([24 if name == "f_classif" else 6] * 2)


@pytest.mark.parametrize("name", NEED_CLASSES)
def test_one_class_is_refused(name):
    for y, options in [
        ([1] * 6, {}),
        (B_LABELS, {"ignore_index": 0}),
        (B_LABELS, {"sample_weight": B_LABELS}),
    ]:
        with pytest.raises(ValueError, match="one class, 1,"):
            oracle.function(name)(B, y, **options)


@pytest.mark.parametrize("name", KINDS)
def test_no_rows_are_refused(backend, name):
    for X, y, options in [
        (B[:0], B_LABELS[:0], {}),
        (B, B_LABELS * 0, {"ignore_index": 0}),
        (B, B_LABELS, {"sample_weight": np.zeros(6)}),
    ]:
        with pytest.raises(ValueError, match="no rows"):
            backend.score(oracle.function(name), X, y, **options)


def test_empty_lists_are_refused():
    with pytest.raises(ValueError, match="no rows"):
        xfscore.fscore([], [])


def test_too_few_rows_for_a_regression_are_refused():
    with pytest.raises(ValueError, match="more than 2 rows, but has 2"):
        xfscore.f_regression([1, 2], [1, 3])


@pytest.mark.parametrize("name", oracle.CLASS_SCORES)
@pytest.mark.parametrize("weights", [None, np.ones(6)])
def test_single_rows_are_refused_where_a_variance_is_needed(name, weights):
    with pytest.raises(ValueError, match=r"y looks continuous.*single row.*f_regression"):
        oracle.function(name)(B, np.arange(6), sample_weight=weights)


@pytest.mark.parametrize("name", NEED_CLASSES[3:])
def test_single_rows_serve_for_counts(name):
    X = B - 1
    oracle.assert_exact(name, oracle.function(name)(X, np.arange(6)), X, np.arange(6))


@pytest.mark.parametrize("name", NEED_CLASSES)
def test_labels_with_fractions_are_refused_beyond_half_the_rows(name):
    function = oracle.function(name)
    with pytest.raises(ValueError, match=r"y looks continuous.*4 distinct.*6 rows.*f_regression"):
        function(B, [0.5, 0.5, 1, 1, 2, 3])
    for y in ([0.5, 0.5, 1, 1, 2, 2], [0.0, 0, 1, 1, 2, 3]):
        oracle.assert_exact(name, function(B, y), B, y)


@pytest.mark.parametrize("weight", [None, 1.0])
def test_a_continuous_y_is_named_before_memory_runs_out(weight):
    X, y = np.broadcast_to(0.0, (100_000, 10**6)), np.random.default_rng(0).random(100_000)
    with pytest.raises(ValueError, match="y looks continuous"):
        xfscore.f_classif(X, y, sample_weight=weight and np.full(len(y), weight))


def test_a_state_larger_than_memory_is_refused():
    X = sp.csr_array((200_000, 10**8))
    with pytest.raises(MemoryError, match=r"K = 100000 .*d = 100000000 "):
        xfscore.fscore(X, np.arange(200_000) // 2)


@pytest.mark.parametrize("name", NEED_CLASSES)
def test_padding_as_a_class_is_refused(name):
    function = oracle.function(name)
    for y in ([0, 0, 1, 1, -100, -100], [0.0, 0, 1, 1, -100, -100]):
        with pytest.raises(ValueError, match=r"-100.*padding.*ignore_index=-100.*relabel"):
            function(B, y)
    y = [-1, -1, 1, 1, -100, -100]
    oracle.assert_exact(name, function(B, y), B, y)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    ("fault", "policy"), [(NAN, "raise"), (np.inf, "raise"), (np.inf, "omit"), (-np.inf, "omit")]
)
@pytest.mark.parametrize("row", [0, 19])
def test_nan_and_infinity_are_refused_with_their_columns(backend, name, fault, policy, row):
    data = sample(20, 6)
    X = data.X
    X[row, [1, 4]] = fault
    with pytest.raises(ValueError, match=r"X .*(NaN|infinity|negative).* columns 1, 4\b"):
        backend.score(oracle.function(name), X, data.y, nan_policy=policy)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("n", "d"), [(200_001, 11), (301, 7000)])
def test_one_nan_among_millions_is_found(name, n, d):
    data = sample(n, d)
    X = data.X
    X[n - 2, d - 1] = NAN
    with pytest.raises(ValueError, match=rf"NaN.* column {d - 1}\b"):
        oracle.function(name)(X, data.y)


def test_many_faulty_columns_are_counted():
    with pytest.raises(ValueError, match="columns 0, 1, 2, 3, 4 and 995 more"):
        xfscore.fscore(np.full((6, 1000), NAN), B_LABELS)


@WITH_FLOAT64
@pytest.mark.parametrize("name", ["f_classif", "r_regression"])
def test_values_too_large_to_square_are_refused(backend, name):
    for X in (B * 1e160, np.append(B[:5], 1e200)):
        with pytest.raises(ValueError, match="too large"):
            backend.score(oracle.function(name), X, B_LABELS)


@WITH_FLOAT64
def test_a_target_too_large_to_square_is_refused(backend):
    with pytest.raises(ValueError, match=r"y .*too large"):
        backend.score(xfscore.r_regression, R, R_TARGET * 1e160)


@pytest.mark.parametrize("policy", ["raise", "propagate", "omit"])
@pytest.mark.parametrize("name", ["chi2", "document_frequency"])
def test_a_negative_count_is_refused(backend, name, policy):
    X = np.hstack([B, B])
    X[4, 1] = -1e-9
    with pytest.raises(ValueError, match=r"negative in column 1\b"):
        backend.score(oracle.function(name), X, B_LABELS, nan_policy=policy)


def test_negative_zero_is_no_negative_count(backend):
    assert backend.score(xfscore.text.document_frequency, [-0.0, 1.0, 0.0], None).tolist() == [1]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("weight", [-1.0, NAN, np.inf])
def test_a_wrong_weight_is_refused(backend, name, weight):
    weights = backend.asarray([1, 1, weight, 1, 1, 1])
    with pytest.raises(ValueError, match=rf"sample_weight is {weight} in row 2\b"):
        backend.score(oracle.function(name), B, B_LABELS, sample_weight=weights)


@pytest.mark.parametrize("weights", [np.ones(5), np.ones((6, 2)), 2.0])
def test_weights_of_the_wrong_shape_are_refused(weights):
    with pytest.raises(ValueError, match=r"sample_weight has shape.*\(6,\)"):
        xfscore.fscore(B, B_LABELS, sample_weight=weights)


@pytest.mark.parametrize("name", oracle.CLASS_SCORES)
def test_weights_that_sum_to_one_leave_no_variance(backend, name):
    weights = [2, 2, 2, 0.25, 0.25, 0.5]
    with pytest.raises(ValueError, match=r"class 1 sums to 1 or less.*counts"):
        backend.score(oracle.function(name), B, B_LABELS, sample_weight=weights)
    X = np.minimum(B, 5)
    result = backend.score(oracle.function(name), X, B_LABELS, sample_weight=weights)
    oracle.assert_exact(name, result, X, B_LABELS, backend.tolerance, sample_weight=weights)


@ENGINES
@pytest.mark.parametrize("size", [9, 11, 20, 49, 1000])
def test_weights_normalised_in_each_class_are_refused_however_they_round(size, engine):
    x, y = np.random.default_rng(0).random(2 * size), np.arange(2 * size) % 2
    with pytest.raises(ValueError, match="sums to 1 or less"):
        xfscore.fscore(x, y, sample_weight=np.full(2 * size, 1 / size), engine=engine)


@pytest.mark.parametrize("name", ["chi2", "information_gain", "r_regression"])
def test_small_weights_serve_where_no_variance_is_needed(backend, name):
    X, weights = B - 1, np.arange(1, 7) / 64
    result = backend.score(oracle.function(name), X, B_LABELS, sample_weight=weights)
    oracle.assert_exact(name, result, X, B_LABELS, backend.tolerance, sample_weight=weights)
