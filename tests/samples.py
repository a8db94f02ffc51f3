"""Seeded inputs of any size whose exact scores are cheap to know."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

from tests import oracle
from tests.backends import DOUBLE, on

# One feature in two classes: fscore 4, fisher_score 6, F 24.
B = np.array([[1.0], [2], [3], [5], [6], [7]])
B_LABELS = np.array([0, 0, 0, 1, 1, 1])
# One feature and a target: r = 31/35.
R = np.array([[1.0], [2], [3], [4], [5], [6]])
R_TARGET = np.array([1.0, 3, 2, 5, 4, 6])

# A score for each kind of sum.
KINDS = ["f_classif", "chi2", "r_regression"]


def interpreted(backend):
    """Whether the backend is Triton's interpreter, which would take minutes over a large input."""
    return (backend.device, backend.engine) == (DOUBLE, "triton")


WITH_FLOAT64 = on(lambda backend: backend.has_float64)
QUICK_BACKENDS = on(lambda backend: backend.library != "strict" and not interpreted(backend))
ENGINES = pytest.mark.parametrize("engine", ["portable", "numba"])


@dataclass
class Sample:
    """A matrix drawn from the rows and columns of a small one.

    Its exact scores are those of the small one, with the number of draws as weights. The draws are
    random, so that a block that is read at the wrong place changes the result.
    """

    small: np.ndarray
    labels: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    @property
    def X(self):
        return self.array(self.small.dtype)

    @property
    def y(self):
        return self.labels[self.rows]

    def array(self, dtype):
        return self.small.astype(dtype).take(self.columns, axis=1).take(self.rows, axis=0)

    def expected(self, name, sample_weight=None, **options):
        weights = np.bincount(self.rows, sample_weight, len(self.small))
        values = oracle.exact(name, self.small, self.labels, sample_weight=weights, **options)
        return values[..., self.columns]

    def check(self, name, result, tolerance=1e-9, **options):
        expected = self.expected(name, **options)
        oracle.assert_close(name, result, expected, len(self.rows), tolerance)


def sample(n=40, d=7, classes=3, *, missing=0.0, density=0.7, high=9, seed=0):
    """Whole numbers from 0 to ``high`` in float64; a share ``missing`` of them is NaN."""
    rng = np.random.default_rng(seed)
    shape = min(n, max(41, 3 * classes)), min(d, 11)
    labels = np.arange(shape[0]) % classes
    small = rng.integers(1, high, shape, endpoint=True) * (rng.random(shape) < density) * 1.0
    small[rng.random(shape) < missing] = np.nan
    rows, columns = (
        rng.permutation(np.append(np.arange(few), rng.integers(0, few, many - few)))
        for few, many in zip(shape, (n, d), strict=True)
    )
    return Sample(small, labels, rows, columns)


def weights_for(n, seed=0):
    """Quarters from 0 to 4, whose sums are exact."""
    return np.random.default_rng(seed).integers(0, 17, n) / 4


def peak_bytes(call):
    """The most memory that Python and NumPy allocate during a warm call."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
