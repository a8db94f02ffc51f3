"""The three totals of `markers` in one pass over a panel of whole columns."""

from collections.abc import Callable
from functools import cache
from math import factorial
from typing import Any

import numba
import numpy as np
from numba import from_dtype, types

from xfscore._core.arrays import widened
from xfscore._core.columns import in_memory
from xfscore._core.compressed import canonical
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows
from xfscore._engines.numba.compiler import compiled, reading
from xfscore._engines.numba.dense_transposer import by_column
from xfscore._reductions.marker_totals import MarkerTotalReduction, MarkerTotals

# Entries that go through each step together, and stay in the first-level cache.
_CHUNK = 1 << 9
# Entries that are summed apart and then added to the totals, so that rounding does not pile up.
_BLOCK = 1 << 16
# Adding this rounds a float64 to a whole number, which its last bits then hold.
_ROUNDER = 1.5 * 2.0**52
_LOG2_E = 1.4426950408889634
# log 2 in two parts, the first of which has exact products with whole numbers up to 2^20.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# The Taylor coefficients of (expm1(r) - r) / r^2, highest first.
_TAYLOR = tuple(1 / factorial(power) for power in range(11, 1, -1))
_NO_ROWS, _NO_WEIGHTS = np.empty(0, np.int64), np.empty(0)


def reduce(reduction: MarkerTotalReduction, X: Dense | Compressed, rows: Rows) -> MarkerTotals:
    n, d = X.shape
    if isinstance(X, Dense):
        values = by_column(_as_floats(in_memory(X).view)).ravel("F")
        row_numbers, starts = _NO_ROWS, np.arange(d + 1) * n
    else:
        X = canonical(X)
        values = np.ascontiguousarray(_as_floats(X.data))
        row_numbers, starts = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    codes = np.ascontiguousarray(rows.codes, np.int64)
    weights = _NO_WEIGHTS if rows.weights is None else np.ascontiguousarray(rows.weights)
    # Rows that do not count go to a class of their own, which is then dropped.
    totals = np.zeros((d, rows.n_classes + 1, len(MarkerTotals._fields)))
    options = reduction.omit, reduction.log1p
    _kernel(values.dtype)(values, row_numbers, starts, codes, weights, *options, totals)
    return MarkerTotals(*np.ascontiguousarray(totals[:, :-1].T))


def _as_floats(values: Any) -> np.ndarray:
    values = widened(values)
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


@numba.njit(error_model="numpy", fastmath={"contract"})
def _expm1(values: np.ndarray, size: int) -> None:
    """In place, to 1e-13. The loop has no call and no branch, so that it is vectorised.

    With x = k log 2 + r, it is 2^k expm1(r) + 2^k - 1.
    """
    for i in range(size):
        x = values[i]
        x = 710.0 if x > 710 else x  # Beyond these bounds, it is infinite or -1.
        x = -50.0 if x < -50 else x
        rounded = x * _LOG2_E + _ROUNDER
        k = rounded - _ROUNDER
        r, series = x - k * _LOG_2_HIGH - k * _LOG_2_LOW, 0.0
        for coefficient in _TAYLOR:
            series = series * r + coefficient
        # 2^(k - 1), from its bits. 2^k could overflow where the result does not.
        half = np.int64((np.float64(rounded).view(np.int64) + 1022) << 52).view(np.float64)
        values[i] = 2 * (half * (r + r * r * series) + (half - 0.5))


@cache
def _kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Column j has the values from ``starts[j]``. ``rows`` is empty for dense columns."""

    def sum_marker_totals(values, rows, starts, codes, weights, omit, log1p, totals):  # type: ignore[no-untyped-def]
        skipped = np.uint64(totals.shape[1] - 1)
        # In two tables by turns, since a run of rows of one class would wait on each addition.
        sums, own_rows = np.zeros((totals.shape[1], 2, 3)), np.empty(_CHUNK, np.uint64)
        flat = sums.reshape(-1)
        x, present, linear = np.empty(_CHUNK), np.empty(_CHUNK), np.empty(_CHUNK)
        for j in range(len(totals)):
            start, stop = starts[j], starts[j + 1]
            for top in range(start, stop, _CHUNK):
                size = min(_CHUNK, stop - top)
                for i in range(size):
                    value = values[np.uint64(top + i)]
                    x[i] = linear[i] = 0 if omit & (value != value) else value
                    present[i] = 1.0 if value > 0 else 0.0
                if log1p:
                    _expm1(linear, size)
                if len(rows):
                    for i in range(size):
                        own_rows[i] = rows[np.uint64(top + i)]
                else:
                    for i in range(size):
                        own_rows[i] = top - start + i
                for i in range(size if len(weights) else 0):
                    weight = weights[own_rows[i]]
                    x[i], present[i], linear[i] = (
                        weight * x[i],
                        weight * present[i],
                        weight * linear[i],
                    )
                for i in range(size):
                    code = min(np.uint64(codes[own_rows[i]]), skipped)
                    cell = code * np.uint64(6) + np.uint64(3 * (i & 1))
                    flat[cell] += x[i]
                    flat[cell + np.uint64(1)] += present[i]
                    flat[cell + np.uint64(2)] += linear[i]
                if top + size == stop or (top + size - start) % _BLOCK == 0:
                    for c in range(len(sums)):
                        for field in range(3):
                            totals[j, c, field] += sums[c, 0, field] + sums[c, 1, field]
                            sums[c, 0, field] = sums[c, 1, field] = 0

    integers = reading(types.int64)
    return compiled(
        sum_marker_totals,
        (dtype,),
        *(reading(from_dtype(dtype)), integers, integers, integers, reading(types.float64)),
        *(types.boolean, types.boolean, types.float64[:, :, ::1]),
    )
