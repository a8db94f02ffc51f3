"""B and W of a minibatch on the host, and their gradient: one Numba kernel each.

The general path of the loss makes some twenty passes over tables of K x d sums. In a minibatch
those are nearly as large as X, and each pass has a fixed cost as well. These kernels read X once
each, a class at a time, on the calling thread. They take no weights and omit no NaN.

Row numbers are unsigned, which spares Numba's test for negative ones.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from xfscore._core.rows import Rows, sort_by_class
from xfscore._engines.numba.compiler import compiled, inlined, reading


class BatchSpread(NamedTuple):
    """B and W for each feature, and what their gradient needs."""

    between: np.ndarray
    # It is NaN or infinite if any row with a class is, even in a class of one row.
    within: np.ndarray
    # The row numbers in class order, and the K + 1 positions there that bound the classes.
    order: np.ndarray
    bounds: np.ndarray
    # m_c less the first row of class c, as (K, d).
    offset: np.ndarray
    # m less the first row of the largest class, and the sum over classes of m_c - m.
    centre: np.ndarray
    deviation_sum: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, rows: Rows) -> "BatchSpread":
        """X is contiguous, in float32 or float64. A row with a negative code is left out."""
        order, bounds = sort_by_class(rows.codes, rows.n_classes)
        between, within, centre, deviation_sum = np.zeros((4, X.shape[1]))
        offset = np.empty((rows.n_classes, X.shape[1]))
        spread = cls(between, within, order, bounds, offset, centre, deviation_sum)
        _forward(X.dtype)(X, *spread)
        return spread

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.order), len(self.between)

    @property
    def compares(self) -> bool:
        """Whether at least two classes have more than one row."""
        return bool(np.count_nonzero(self.bounds[1:] - self.bounds[:-1] > 1) > 1)

    def codes(self) -> np.ndarray:
        """The class of each row, or -1."""
        return self.bounds.searchsorted(self.order.argsort(), side="right") - 1

    def gradient(
        self, X: np.ndarray, by_between: np.ndarray, by_within: np.ndarray, out: np.ndarray
    ) -> None:
        """Writes the gradient in X, from the derivatives in B and in W; see `Terms.lines`."""
        _, _, *kept = self
        _backward(X.dtype)(X, by_between, by_within, *kept, out)


@inlined
def _voters(order: Any, bounds: Any) -> tuple[int, Any]:
    """The rows in classes of more than one, and the first row of the largest class."""
    n, largest = 0, 0
    for c in range(len(bounds) - 1):
        size = bounds[c + 1] - bounds[c]
        n += size if size > 1 else 0
        largest = c if size > bounds[largest + 1] - bounds[largest] else largest
    return n, np.uint64(order[bounds[largest]])


@inlined
def _difference(X: Any, row: Any, other: Any, j: Any) -> float:
    """Values are subtracted before all else, so that a large offset takes no digits."""
    return np.float64(X[row, j]) - np.float64(X[other, j])


@cache
def _forward(dtype: np.dtype) -> Callable[..., None]:
    def spread(X, between, within, order, bounds, offset, centre, deviation_sum):  # type: ignore[no-untyped-def]
        (n, origin), d = _voters(order, bounds), X.shape[1]
        sum_z2 = np.empty(d)
        for c in range(len(offset)):
            first, size = np.uint64(order[bounds[c]]), bounds[c + 1] - bounds[c]
            for j in range(d):  # The first row's z: 0, or NaN if it is not finite.
                offset[c, j] = sum_z2[j] = _difference(X, first, first, j)
            for position in range(bounds[c] + 1, bounds[c + 1]):
                row = np.uint64(order[position])
                for j in range(d):
                    z = _difference(X, row, first, j)
                    offset[c, j] += z
                    sum_z2[j] += z * z
            per_row, per_dof = 1 / size, 1 / max(size - 1, 1)
            for j in range(d):
                sum_z = offset[c, j]
                offset[c, j] = sum_z * per_row
                within[j] += (sum_z2[j] - sum_z * offset[c, j]) * per_dof
            if size > 1:
                for j in range(d):
                    centre[j] += (_difference(X, first, origin, j) + offset[c, j]) * (size / n)
        for c in range(len(offset)):
            if bounds[c + 1] - bounds[c] > 1:
                first = np.uint64(order[bounds[c]])
                for j in range(d):
                    deviation = _difference(X, first, origin, j) + offset[c, j] - centre[j]
                    between[j] += deviation * deviation
                    deviation_sum[j] += deviation

    return compiled(spread, (dtype,), *_arguments(dtype))


@cache
def _backward(dtype: np.dtype) -> Callable[..., None]:
    def spread_gradient(  # type: ignore[no-untyped-def]
        X, by_between, by_within, order, bounds, offset, centre, deviation_sum, out
    ):
        (n, origin), d = _voters(order, bounds), X.shape[1]
        level, slope = np.empty(d), np.empty(d)
        for position in range(bounds[0]):
            out[order[position], :] = 0
        for c in range(len(offset)):
            first, size = np.uint64(order[bounds[c]]), bounds[c + 1] - bounds[c]
            if size == 1:
                out[first, :] = 0
                continue
            for j in range(d):
                deviation = _difference(X, first, origin, j) + offset[c, j] - centre[j]
                pull = deviation * (2 / size) - deviation_sum[j] * (2 / n)
                slope[j] = by_within[j] * (2 / (size - 1))
                level[j] = by_between[j] * pull - slope[j] * offset[c, j]
            for position in range(bounds[c], bounds[c + 1]):
                row = np.uint64(order[position])
                for j in range(d):
                    out[row, j] = level[j] + slope[j] * _difference(X, row, first, j)

    out = types.Array(numba.from_dtype(dtype), 2, "C")
    return compiled(spread_gradient, (dtype,), *_arguments(dtype), out)


def _arguments(dtype: np.dtype) -> tuple[Any, ...]:
    """The types of X and of the fields of `BatchSpread`."""
    vector, table, indices = types.float64[::1], types.float64[:, ::1], reading(types.int64)
    X = reading(numba.from_dtype(dtype), 2)
    return X, vector, vector, indices, indices, table, vector, vector
