import itertools
import tracemalloc
from functools import partial, wraps

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import scipy.stats
import torch

import xfscore
from tests.backends import on
from tests.targets.cases import OUR_SCORES, N, as_parts, concepts, continuous, features, label_sets
from xfscore import f_classif, permutation_test, text

X = features()
B, B_LABELS = [1, 2, 3, 5, 6, 7], [0, 0, 0, 1, 1, 1]


def wrapped(function, **options):
    """The score as a function of the user's, which is called for each shuffle."""
    inner = wraps(function)(lambda X, y, **keywords: function(X, y, **keywords))
    return partial(inner, **options)


def y_for(function):
    return (continuous() if function.score.target == "continuous" else concepts())[:, 0]


def test_known_values():
    np.testing.assert_allclose(permutation_test(f_classif, B, B_LABELS), [[24], [0.1], [0.1]])
    assert permutation_test(f_classif, [0, 0, 0, 0, 0, 4], B_LABELS).pvalue == 1


@pytest.mark.parametrize("function", [f_classif, xfscore.welch_t, xfscore.mean_difference])
def test_scores_that_are_equal_up_to_rounding_count(function):
    x = np.array([0.1, 0.2, 0.7, 0.3, 0.4, 0.3]) * [[1], [1e9], [1e-9]]
    assert (permutation_test(function, x.T, B_LABELS).pvalue == 1).all()
    assert permutation_test(function, [0.1] * 3 + [0.3] * 3, B_LABELS).pvalue == 0.1


@pytest.mark.parametrize(
    ("function", "extremity"),
    [
        (f_classif, lambda x, y: scipy.stats.f_oneway(*(x[y == c] for c in range(3))).statistic),
        (xfscore.kruskal, lambda x, y: scipy.stats.kruskal(*(x[y == c] for c in range(3)))[0]),
        (xfscore.r_regression, lambda x, y: abs(np.corrcoef(y, x.T)[0, 1:])),
        (text.term_entropy, lambda x, y: -scipy.stats.entropy(np.eye(3)[y].T @ (x > 0))),
    ],
)
@pytest.mark.parametrize("groups", [None, list("ababab")])
def test_all_arrangements(function, extremity, groups):
    x, y = (
        np.array([[1, 0], [2, 5], [0, 1], [5, 4], [6, 0], [7, 2.5]]),
        np.array([0, 0, 1, 1, 2, 1]),
    )
    orders = [
        order
        for order in itertools.permutations(range(6))
        if groups is None or [groups[row] for row in order] == groups
    ]
    draws = np.array([extremity(x, np.array(one)) for one in {tuple(y[[*o]]) for o in orders}])
    bar = extremity(x, y) - 1e-9
    result = permutation_test(function, x, y, permutations=len(draws), groups=groups)
    np.testing.assert_allclose(result.pvalue, (draws >= bar).mean(axis=0))
    np.testing.assert_allclose(result.adjusted_pvalue, (draws.max(1)[:, None] >= bar).mean(axis=0))


def test_groups_in_another_order_than_y_are_refused():
    y, groups = pd.Series(B_LABELS), pd.Series([0, 1, 0, 1, 1, 0])[::-1]
    with pytest.raises(ValueError, match=r"different order. Pass groups\.loc\[y\.index\]"):
        permutation_test(f_classif, B, y, groups=groups)


@pytest.mark.parametrize("function", OUR_SCORES, ids=lambda f: f.__name__)
def test_every_score_equals_a_call_for_each_shuffle(function):
    quick, slow = (
        permutation_test(f, X, y_for(function), permutations=19, rng=0)
        for f in (function, wrapped(function))
    )
    np.testing.assert_array_equal(quick, slow)
    assert (quick.pvalue * 20 % 1 < 1e-9).all()


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (f_classif, {}),
        (f_classif, {"ignore_index": "b"}),
        (f_classif, {"nan_policy": "omit"}),
        (xfscore.fscore, {"nan_policy": "propagate", "ignore_index": "b"}),
        (xfscore.cohens_d, {"per_class": True, "reference": "c"}),
        (xfscore.auc, {"per_class": True}),
        (xfscore.f_regression, {"ignore_index": 1}),
        (xfscore.r_regression, {"ignore_index": 1, "center": False}),
    ],
)
def test_options_of_the_score(function, options):
    data, y = X + 1e9 * options.get("center", True), label_sets([4])[:, 0]
    if "ignore_index" in options:
        data[y == 1] = np.nan
    if "nan_policy" in options:
        data[y == 0, 1] = np.nan
    y = np.array(list("abcd"))[y] if function.score.target == "classes" else y
    quick, slow = (
        permutation_test(f, data, y, permutations=39, rng=0, groups=np.arange(N) % 2)
        for f in (partial(function, **options), wrapped(function, **options))
    )
    np.testing.assert_array_equal(quick, slow)
    assert (np.isnan(quick.adjusted_pvalue) == np.isnan(quick.statistic)).all()


@on(lambda backend: backend.engine != "numba" or backend.library == "torch")
@pytest.mark.parametrize("function", [f_classif, xfscore.fscore])
def test_results_are_where_x_is(backend, function):
    y = y_for(function)
    result = permutation_test(
        function, backend.asarray(X), backend.asarray(y), permutations=9, rng=0
    )
    expected = permutation_test(function, X, y, permutations=9, rng=0)
    np.testing.assert_allclose(backend.result(result), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "form", [sp.csr_array, pd.DataFrame, pl.DataFrame, lambda X: da.from_array(X, chunks=25)]
)
def test_containers(form):
    y = y_for(f_classif)
    result = permutation_test(f_classif, form(X), pd.Series(y), permutations=19, rng=0)
    assert isinstance(result.pvalue, pd.Series) == (form is pd.DataFrame)
    np.testing.assert_allclose(
        as_parts(result), permutation_test(f_classif, X, y, permutations=19, rng=0), atol=1e-12
    )


def test_wide_x_in_several_blocks():
    data, y = np.tile(features(n=300), 500) + 1e9, np.arange(300) % 3
    result = permutation_test(
        partial(f_classif, engine="portable"), data, y, permutations=260, rng=0
    )
    narrow = permutation_test(wrapped(f_classif), data[:, :5], y, permutations=260, rng=0)
    np.testing.assert_allclose(result, np.tile(narrow, 500), rtol=1e-9)


@pytest.mark.parametrize(
    "function", [f_classif, xfscore.welch_t, xfscore.r_regression, wrapped(xfscore.auc)]
)
@pytest.mark.parametrize("n_targets", [(), (2,)])
def test_rows_of_weight_zero_are_absent(function, n_targets):
    mask = np.arange(12) % 3 > 0
    data, y = features(n=12), np.arange(12) // 6.0
    data[~mask], y[~mask] = np.nan, [7, np.nan, 0, 1]
    y = np.stack([y, 1 - y], axis=1) if n_targets else y
    function = partial(function, per_target=bool(n_targets))
    # Both go through all 70 arrangements.
    result = permutation_test(partial(function, sample_weight=mask), data, y, permutations=70)
    expected = permutation_test(function, data[mask], y[mask], permutations=70)
    np.testing.assert_allclose(result, expected, atol=1e-12)


def test_a_label_for_each_position():
    y, groups = y_for(f_classif), np.arange(10)
    for function in f_classif, xfscore.fscore, wrapped(f_classif):
        run = partial(permutation_test, function, permutations=19, rng=0)
        result = run(X.reshape(10, 6, -1), y.reshape(10, 6), groups=groups)
        np.testing.assert_allclose(result, run(X, y, groups=groups.repeat(6)))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
def test_many_targets_are_shuffled_together(form):
    Y, run = concepts(), partial(permutation_test, permutations=19, rng=0)
    result = run(partial(f_classif, per_target=True), X, form(Y))
    alone = [run(f_classif, X, column) for column in Y.T]
    np.testing.assert_array_equal(result.pvalue, [own.pvalue for own in alone])
    assert (result.adjusted_pvalue >= [own.adjusted_pvalue for own in alone]).all()


@pytest.mark.parametrize("form", [pd.Series, pl.Series, torch.tensor])
def test_a_function_of_the_user_gets_y_as_it_was_given(form):
    def difference(X, y):
        assert type(y) is type(form(B_LABELS))
        return [float(np.dot(X, np.array(y.tolist() if hasattr(y, "tolist") else y.to_list())))]

    assert permutation_test(difference, B, form(B_LABELS)).pvalue == [0.05]  # One-sided.


def test_the_family_wise_level_holds_on_heavy_tails_where_the_f_test_fails():
    rng, y, alarms = np.random.default_rng(0), np.arange(40) < 4, np.zeros(2)
    for _ in range(100):
        noise = rng.standard_t(2, (40, 100))
        adjusted = permutation_test(f_classif, noise, y, permutations=39, rng=rng).adjusted_pvalue
        alarms += adjusted.min() <= 0.05, f_classif(noise, y).pvalue.min() * 100 <= 0.05
    assert alarms[0] <= 10
    assert alarms[1] >= 15


@pytest.mark.parametrize("function", [f_classif, xfscore.fscore])
def test_memory_does_not_grow_with_permutations(function):
    def peak(permutations):
        tracemalloc.start()
        permutation_test(function, X, y_for(function), permutations=permutations)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10) > 0  # Imports what it needs.
    assert peak(6000) < 1.5 * peak(2000)


def test_progress(capsys):
    permutation_test(f_classif, B, B_LABELS)
    assert not capsys.readouterr().err
    permutation_test(f_classif, B, B_LABELS, progress=True)
    assert "20/20" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"score_func": "f_classif"}, TypeError, "not callable"),
        ({"score_func": partial(f_classif, sample_weight=B)}, TypeError, "Repeat the rows"),
        ({"y": None}, ValueError, "y is None"),
        ({"y": [0] * 6}, ValueError, "one class"),
        ({"permutations": 0}, ValueError, "below 1"),
        ({"permutations": 99.5}, TypeError, "no integer"),
        ({"groups": [0, 1]}, ValueError, r"groups has shape \(2,\)"),
        ({"groups": [np.nan] * 6}, ValueError, "groups has NaN"),
    ],
)
def test_bad_arguments(change, kind, message):
    with pytest.raises(kind, match=message):
        permutation_test(**{"score_func": f_classif, "X": B, "y": B_LABELS} | change)
