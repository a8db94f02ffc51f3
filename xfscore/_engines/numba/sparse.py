"""The Numba kernel for compressed sparse X: sums of the stored entries around zero."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._core.arrays import Array
from xfscore._engines.numba import simd
from xfscore._engines.numba.arguments import COMOMENTS, COUNTS, Variant
from xfscore._engines.numba.cells import CACHE_LINE
from xfscore._engines.numba.compiler import compiled, inlined, reading
from xfscore._reductions.comoments import Comoments
from xfscore._reductions.counts import Counts
from xfscore._reductions.moments import Moments

# Lines by which the prefetch of a row's entries runs ahead, and the most bytes that it asks for.
AHEAD, PREFETCHED_BYTES = 4, 1024


@inlined
def _ascending(indices: Array, start: int, end: int, width: int) -> bool:
    """Whether a line's indices ascend, within 0 to ``width``."""
    descents = 0
    for at in range(np.uint64(start + 1), np.uint64(end)):
        descents += indices[at] <= indices[at - np.uint64(1)]
    return descents == 0 and indices[start] >= 0 and indices[end - 1] < width


@inlined
def _prefetch(array: Array, start: int, end: int) -> None:
    first = np.int64(array.ctypes.data) + start * array.itemsize
    size = (end - start) * array.itemsize + CACHE_LINE - 1
    for offset in range(0, min(size, PREFETCHED_BYTES), CACHE_LINE):
        simd.prefetch(first + offset)


@inlined
def _presence(x: float, weight: float) -> float:
    """What an entry adds to ``present``, which a negative one marks."""
    if x > 0:
        return weight
    return -np.inf if x < 0 else 0.0


@inlined
def _add(field: tuple[Array, Array], cell: int, value: float, compensated: bool) -> None:
    sums, errors = field
    before = sums[cell]
    sums[cell] = before + value
    if compensated:
        errors[cell] += (before - (before + value)) + value


@cache
def kernel(
    index: np.dtype[Any], stored: np.dtype[Any], by_row: bool, variant: Variant, compensated: bool
) -> Callable[..., bool]:
    """The kernel for one variant. It adds the given lines to the sums, which are flat.

    If ``compensated``, the rounding errors of the sums are collected in ``errors``.
    ``merged`` is a line of zeros, in which repeated indices are added up. The kernel returns False
    where an index lies outside the matrix.
    """
    kind, weighted, omit = variant
    # Without a target, the last three are never written. They only have to name some field.
    names = (Comoments if kind == COMOMENTS else Moments)._fields
    i_count, i_sum_z, i_sum_z2, i_y_sum_z, i_y_sum_z2, i_cross = (
        names.index(name) if name in names else 0
        for name in ("count", "sum_z", "sum_z2", "y_sum_z", "y_sum_z2", "cross")
    )
    i_present = Counts._fields.index("present")

    def add_lines(indptr, indices, data, lines, codes, weights, target, d, sums, errors, merged):  # type: ignore[no-untyped-def]
        count, sum_z = (sums[i_count], errors[i_count]), (sums[i_sum_z], errors[i_sum_z])
        sum_z2, present = (sums[i_sum_z2], errors[i_sum_z2]), (sums[i_present], errors[i_present])
        y_sum_z = sums[i_y_sum_z], errors[i_y_sum_z]
        y_sum_z2, cross = (sums[i_y_sum_z2], errors[i_y_sum_z2]), sums[i_cross]
        for position, line in enumerate(lines):
            if by_row and position + AHEAD < len(lines):
                later = lines[position + AHEAD]
                _prefetch(indices, indptr[later], indptr[later + 1])
                _prefetch(data, indptr[later], indptr[later + 1])
            start, end = indptr[line], indptr[line + 1]
            is_canonical = start >= end or _ascending(indices, start, end, len(merged))
            for entry in range(np.uint64(end if is_canonical else start), np.uint64(end)):
                if not 0 <= indices[entry] < len(merged):
                    return False
                merged[np.uint64(indices[entry])] += data[entry]
            line_code = codes[line] if by_row else 0
            for entry in range(np.uint64(start), np.uint64(end)):
                along = np.uint64(indices[entry])
                x = np.float64(data[entry] if is_canonical else merged[along])
                if not is_canonical:  # The first entry of an index takes all, and the others 0.
                    merged[along] = 0
                row, column = (np.uint64(line), along) if by_row else (along, np.uint64(line))
                code = line_code if by_row else codes[row]
                if code < 0:
                    continue
                cell = np.uint64(code * d) + column
                w = weights[row] if weighted else 1.0
                y = target[row] if kind == COMOMENTS else 0.0
                if omit and x != x:
                    _add(count, cell, w, compensated)
                    if kind == COMOMENTS:
                        _add(y_sum_z, cell, w * y, compensated)
                        _add(y_sum_z2, cell, w * y * y, compensated)
                    continue
                _add(sum_z, cell, w * x, compensated)
                if kind == COUNTS:
                    _add(present, cell, _presence(x, w), compensated)
                else:
                    _add(sum_z2, cell, w * x * x, compensated)
                if kind == COMOMENTS:
                    cross[cell] += w * x * y
        return True

    return compiled(
        add_lines,
        (index, stored, *map(int, (by_row, *variant, compensated))),
        *map(reading, (from_dtype(index), from_dtype(index), from_dtype(stored))),
        *map(reading, (types.int64, types.int64, types.float64, types.float64)),
        types.int64,
        *[types.UniTuple(types.float64[::1], len(names))] * 2,
        from_dtype(stored)[::1],
    )
