"""The Numba kernel for compressed sparse X: sums of the stored entries around zero."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._core.arrays import Array
from xfscore._engines.numba import simd
from xfscore._engines.numba.compiler import compiled, inlined, reading

# Lines by which the prefetch of a row's entries runs ahead.
AHEAD = 4


@inlined
def _ascending(indices: Array, start: int, end: int, width: int) -> bool:
    descents = 0
    for at in range(np.uint64(start + 1), np.uint64(end)):
        descents += indices[at] <= indices[at - np.uint64(1)]
    return descents == 0 and indices[start] >= 0 and indices[end - 1] < width


@inlined
def _prefetch(array: Array, start: int, end: int) -> None:
    first = np.int64(array.ctypes.data) + start * array.itemsize
    for offset in range(0, min((end - start) * array.itemsize + 63, 1024), 64):
        simd.prefetch(first + offset)


@inlined
def _add(field: tuple[Array, Array], cell: int, value: float, compensated: bool) -> None:
    sums, errors = field
    before = sums[cell]
    sums[cell] = before + value
    if compensated:
        errors[cell] += (before - (before + value)) + value


@cache
def kernel(
    index: np.dtype[Any], stored: np.dtype[Any], by_row: bool, paired: bool, counting: bool,
    weighted: bool, omit: bool, compensated: bool,
) -> Callable[..., bool]:  # fmt: skip
    """The kernel for one variant. It adds the listed lines to the sums, which are flat.

    If ``compensated``, the rounding errors of the sums are collected in ``errors``.
    ``merged`` is a line of zeros, in which repeated indices are added up. The kernel returns False
    where an index lies outside the matrix.
    """

    def add_lines(indptr, indices, data, lines, codes, weights, target, d, sums, errors, merged):  # type: ignore[no-untyped-def]
        count, linear, second = (sums[0], errors[0]), (sums[2], errors[2]), (sums[3], errors[3])
        y_linear, y_square = (sums[-3], errors[-3]), (sums[-2], errors[-2])
        cross = sums[-1]
        for position, line in enumerate(lines):
            if by_row and position + AHEAD < len(lines):
                later = lines[position + AHEAD]
                _prefetch(indices, indptr[later], indptr[later + 1])
                _prefetch(data, indptr[later], indptr[later + 1])
            start, end = indptr[line], indptr[line + 1]
            plain = start >= end or _ascending(indices, start, end, len(merged))
            for at in range(np.uint64(end if plain else start), np.uint64(end)):
                if not 0 <= indices[at] < len(merged):
                    return False
                merged[np.uint64(indices[at])] += data[at]
            line_code = codes[line] if by_row else 0
            for at in range(np.uint64(start), np.uint64(end)):
                across = np.uint64(indices[at])
                x = np.float64(data[at] if plain else merged[across])
                if not plain:
                    merged[across] = 0
                row, code = (np.uint64(line), line_code) if by_row else (across, codes[across])
                if code < 0:
                    continue
                cell = np.uint64(code * d) + (across if by_row else np.uint64(line))
                w, t = weights[row] if weighted else 1.0, target[row] if paired else 0.0
                if omit and x != x:
                    _add(count, cell, w, compensated)
                    if paired:
                        _add(y_linear, cell, w * t, compensated)
                        _add(y_square, cell, w * t * t, compensated)
                    continue
                term = (w if x > 0 else -np.inf if x < 0 else 0.0) if counting else w * x * x
                _add(linear, cell, w * x, compensated)
                _add(second, cell, term, compensated)
                if paired:
                    cross[cell] += w * x * t
        return True

    return compiled(
        add_lines,
        (index, stored, *map(int, (by_row, paired, counting, weighted, omit, compensated))),
        *map(reading, (from_dtype(index), from_dtype(index), from_dtype(stored))),
        *map(reading, (types.int64, types.int64, types.float64, types.float64)),
        types.int64,
        *[types.UniTuple(types.float64[::1], 8 if paired else 4)] * 2,
        from_dtype(stored)[::1],
    )
