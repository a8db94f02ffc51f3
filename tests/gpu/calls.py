"""Every public way to score an X, as a call on a `Sample` of two classes that checks its result.

A new score joins by itself. The rows of a sample are draws from a small matrix, so its exact scores
are cheap at any size.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import xfscore
from benchmarks.cuda_inputs import SORT_MEMORY, SUMS_MEMORY
from tests import oracle
from tests.bins import exact as bins
from tests.ranks import exact as ranks
from tests.targets.cases import OUR_SCORES
from xfscore._core.arrays import namespace, to_host
from xfscore.selection import SelectByRedundancy, SelectByScore


class Call(NamedTuple):
    # Takes X and y on the device.
    run: Callable
    # Takes the backend, the sample and what ``run`` gave.
    check: Callable
    # The share of X that it may take in memory.
    memory: float = SORT_MEMORY


def _draws(data):
    return np.bincount(data.rows, minlength=len(data.small))


def _of_small(name, data):
    """The exact score, or the statistic of a test, of each column of the small matrix."""
    if name in ranks.SCORES:
        values = ranks.exact(name, data.small, data.labels, _draws(data))
    elif name in bins.SCORES:
        values = bins.exact(name, data.small, data.labels, False, sample_weight=_draws(data))
    else:
        values = oracle.exact(name, data.small, data.labels, sample_weight=_draws(data))
    return np.atleast_2d(values)[0]


def _assert_near(name, data, values):
    expected = _of_small(name, data)[data.columns]
    np.testing.assert_allclose(values, expected, rtol=1e-9, atol=1e-9 * np.abs(expected).max())


def _check_score(name, backend, data, result):
    result = backend.result(result)
    for values in np.atleast_2d(result[0] if isinstance(result, tuple) else result):
        _assert_near(name, data, values)


def _score(function):
    name = function.__name__
    # The exact expectation under shuffles is a sum over about as many terms as there are rows.
    run = partial(function, adjusted=False) if name in bins.SCORES else function
    memory = SUMS_MEMORY if function.score.streams else SORT_MEMORY
    return Call(run, partial(_check_score, name), memory)


def _stream(new, name, **options):
    def run(X, y):
        half = len(y) // 2
        parts = new().update(X[:half], y[:half]), new().update(X[half:], y[half:])
        return getattr(parts[0].merge(parts[1]), name)(**options)

    return Call(run, partial(_check_score, name), SORT_MEMORY if options else SUMS_MEMORY)


def _many_targets(function):
    def run(X, y):
        return function(X, namespace(y).stack([y] * 8, axis=1), per_target=True)

    return Call(run, partial(_check_score, function.__name__))


def _picks(search, run=None):
    """Columns of a sample repeat, so the picks are compared by their column of the small matrix."""

    def check(backend, data, picks):
        expected = search(data.small, data.labels, 2, sample_weight=_draws(data))
        assert sorted(data.columns[to_host(picks)]) == sorted(expected)

    return Call(run or partial(search, k=2), check)


def _check_markers(backend, data, table):
    _assert_near("auc", data, table[table["label"] == 1].sort_values("feature")["auc"])


def _check_rank(backend, data, table):
    small = xfscore.rank(data.small, data.labels, sample_weight=_draws(data))
    found, expected = (t.sort_values("feature")["information"].to_numpy() for t in (table, small))
    np.testing.assert_allclose(found, expected[data.columns], atol=1e-9)


def _check_best_column(backend, data, kept):
    best = data.small[data.rows, _of_small("fisher_score", data).argmax()]
    assert type(kept) is type(backend.asarray(best))
    np.testing.assert_array_equal(to_host(kept)[:, 0], best)


def _by_redundancy(X, y):
    return SelectByRedundancy(k=2).fit(X, y).get_support(indices=True)


CALLS = {
    **{function.__name__: _score(function) for function in OUR_SCORES},
    "ClassStats": _stream(xfscore.ClassStats, "welch_t"),
    "CountStats": _stream(xfscore.CountStats, "information_gain"),
    "RegressionStats": _stream(xfscore.RegressionStats, "r_regression"),
    "BinnedStats": _stream(
        partial(xfscore.BinnedStats, np.arange(9) + 0.5), "mutual_info", adjusted=False
    ),
    **{
        f"{function.__name__} per_target": _many_targets(function)
        for function in (xfscore.fisher_score, xfscore.chi2, xfscore.r_regression, xfscore.auc)
    },
    "permutation_test": Call(
        partial(xfscore.permutation_test, xfscore.f_classif, permutations=9, rng=0),
        partial(_check_score, "f_classif"),
    ),
    "markers": Call(xfscore.markers, _check_markers),
    "rank": Call(xfscore.rank, _check_rank),
    "mrmr": _picks(xfscore.mrmr),
    "jmi": _picks(xfscore.jmi),
    "SelectByRedundancy": _picks(xfscore.mrmr, _by_redundancy),
    "SelectByScore": Call(lambda X, y: SelectByScore(k=1).fit_transform(X, y), _check_best_column),
}
