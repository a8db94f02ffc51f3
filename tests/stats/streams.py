"""Data, and ways to feed it to statistics and to check them, for the tests of this folder."""

import tracemalloc
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import xfscore
from tests import oracle
from xfscore._core.arrays import to_host

SCORES = {
    xfscore.ClassStats: oracle.CLASS_SCORES,
    xfscore.CountStats: oracle.COUNT_SCORES,
    xfscore.RegressionStats: oracle.REGRESSION_SCORES,
}
each_kind = pytest.mark.parametrize("kind", SCORES, ids=lambda kind: kind.__name__)


def kind_of(name):
    return next(kind for kind, names in SCORES.items() if name in names)


def sample(kind, n=48, features=(3,), classes=4, offset=0.0, gaps=False, seed=0):
    """X that suits the kind and that float32 holds exactly without an offset, and its y."""
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.arange(n) % classes)
    trend = codes.reshape(-1, *[1] * len(features))
    if kind is xfscore.CountStats:
        X = rng.poisson(0.5 + trend % 3 * rng.random(features)).astype(float)
    else:
        X = np.round(64 * (rng.normal(size=(n, *features)) + trend * rng.random(features))) / 64
    if gaps:
        X[rng.random(X.shape) < 0.15] = np.nan
    if kind is xfscore.RegressionStats:
        return X + offset, codes + rng.integers(8, size=n) / 8
    return X + offset, 3 * codes - 2


def assert_scores(stats, X, y, backend=None, tolerance=1e-9, **options):
    """Every score of the statistics equals that of exact arithmetic on all rows."""
    for name in SCORES[type(stats)]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* one vote")
            value = getattr(stats, name)()
        value = value[0] if isinstance(value, tuple) else value
        value = backend.result(value) if backend else to_host(value)
        tolerance = backend.tolerance if backend else tolerance
        oracle.assert_exact(name, value.ravel(), X, y, tolerance, **options)


def bits(stats):
    """All that the statistics show, to compare exactly."""
    shown = [repr(stats), repr(getattr(stats, "classes", None))]
    for name in ("count", "mean", "variance", "total", "present"):
        if hasattr(type(stats), name):
            shown.append(to_host(getattr(stats, name)).tobytes())
    if isinstance(stats, xfscore.RegressionStats):
        shown += [to_host(stats.r_regression(center=c)).tobytes() for c in (True, False)]
    return shown


def traced_peak(function, *arguments, **options):
    """The most bytes that Python and NumPy hold at once during a call."""
    tracemalloc.start()
    try:
        function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@contextmanager
def cluster(processes):
    """A client of two Dask workers on this machine."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=processes,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        yield client
