"""Data for many targets, and what a call with all of them must equal."""

import warnings

import numpy as np

import xfscore
from xfscore._core.arrays import to_host
from xfscore._scores.record import SCORES

OUR_SCORES = [function for function in SCORES if function.__module__.startswith("xfscore")]
N, D = 60, 5


def features(seed=0, n=N, d=D):
    """Counts with ties and zeros, of which the last column is constant."""
    X = np.random.default_rng(seed).poisson(1.2, (n, d)) * 1.25
    X[:, -1] = 0.1
    return X


def concepts(n_targets=3, seed=1, n=N, share=0.4):
    return (np.random.default_rng(seed).random((n, n_targets)) < share).astype(np.int64)


def label_sets(sizes=(3, 3, 3), seed=2, n=N):
    rng = np.random.default_rng(seed)
    return np.stack([rng.permutation(n) % size for size in sizes], axis=1)


def continuous(n_targets=4, seed=3, n=N):
    return np.random.default_rng(seed).normal(size=(n, n_targets)).round(1)


def targets_for(function):
    return continuous() if function.score.target == "continuous" else concepts()


def as_parts(result):
    """A score's arrays, stacked: the statistic, and the p-value if there is one."""
    parts = result if isinstance(result, tuple) else (result,)
    return np.stack([part.to_numpy() if hasattr(part, "iloc") else to_host(part) for part in parts])


def one_by_one(function, X, Y, **options):
    """`as_parts` of the single calls, with the targets on axis 1."""
    with warnings.catch_warnings(action="ignore"):
        calls = [function(X, Y[..., t], **options) for t in range(Y.shape[-1])]
    return np.stack(list(map(as_parts, calls)), axis=1)


def assert_same(result, expected, tolerance=1e-9):
    found = as_parts(result)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * 1e-2)


def stats_for(function, **settings):
    kinds = xfscore.ClassStats, xfscore.CountStats, xfscore.RegressionStats
    kind = next(kind for kind in kinds if kind.reduction is function.score.reduction)
    return kind(per_target=True, **settings)
