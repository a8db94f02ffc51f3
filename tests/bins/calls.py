"""Calls of the scores of bins on a backend, dense or sparse."""

import numpy as np
import pytest

from tests.backends import on
from tests.bins import exact
from tests.ranks.calls import score

QUICK = on(lambda backend: backend.engine != "triton" and backend.library != "strict")
EACH_SCORE = pytest.mark.parametrize("name", exact.SCORES)


def check(backend, name, X, y, layout="dense", **options):
    result = score(backend, name, X, y, layout, **options)
    exact.assert_exact(result, exact.exact(name, X, y, **options), backend.tolerance)


def sample(n=120, seed=0, missing=False):
    """Columns with many values, few, heavy ties at either end and within, and none but one."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n)
    smooth = rng.normal(size=n) * (1 + y)
    columns = [
        smooth,
        np.round(smooth * 3),
        rng.integers(3, size=n) + y,
        np.maximum(smooth, 0),
        np.minimum(smooth + y, 0),
        np.where(abs(smooth) < 2, 0, smooth),
        np.arange(n) % 16 + 0.5,
        np.arange(n) % 17 * y.clip(0, 1),
        np.where(smooth > 3, np.inf, np.where(smooth < -3, -np.inf, smooth)),
        np.zeros(n),
        np.full(n, 7),
    ]
    X = np.stack(columns, axis=1).astype(np.float32)
    if missing:
        X[:, 1:][rng.random((n, X.shape[1] - 1)) < 0.1 * (1 + y[:, None])] = np.nan
        X[:, -1], X[y == 2, 2] = np.nan, np.nan
    return X, y
