"""The Numba kernels for dense X: one pass, in the order of the classes or in that of the rows."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._arrays import Array
from xfscore._engines.cpu import cells, simd
from xfscore._engines.cpu.compiler import compiled, inlined, reading
from xfscore._engines.cpu.simd import LANES

# Rows of one class that are added in registers before a cell is written.
GROUP = 8
# Rows that are sorted by class at a time, and rows that are transposed at a time.
SORTED_ROWS, PACKED_ROWS = 1 << 15, 256
# The most rows by which a prefetch runs ahead.
AHEAD = 64
# Entries at the start of the index scratch that hold the addresses of the fields.
ADDRESSES = 16


@inlined
def _sort_rows(codes: Array, top: int, bottom: int, ends: Array, order: Array) -> None:
    """Lists the rows by class; ``ends`` gets where each class ends in that list."""
    classes = np.uint64(len(ends))
    for code in range(classes):
        ends[code] = 0
    for row in range(np.uint64(top), np.uint64(bottom)):
        if np.uint64(codes[row]) < classes:
            ends[np.uint64(codes[row])] += 1
    total = 0
    for code in range(classes):
        ends[code], total = total, total + ends[code]
    for row in range(np.uint64(top), np.uint64(bottom)):
        code = np.uint64(codes[row])
        if code < classes:
            order[np.uint64(ends[code])] = row
            ends[code] += 1


@inlined
def _pack(
    X: Array, top: int, bottom: int, left: int, width: int, packed: Array, dtype: str
) -> None:
    """Copies a block of at most ``LANES`` columns into rows."""
    done, (down, across) = top, X.strides
    while down == X.itemsize and done + LANES <= bottom:
        source = np.int64(X.ctypes.data) + done * down + left * across
        simd.transpose(
            source, across, width, packed.ctypes.data + (done - top) * LANES * down, dtype
        )
        for column in range(width):
            simd.prefetch(source + column * across + 512)
        done += LANES
    for row in range(np.uint64(done), np.uint64(bottom)):
        for column in range(np.uint64(width)):
            packed[row - np.uint64(top), column] = X[row, np.uint64(left) + column]


@cache
def kernel(
    dtype: str, stored: np.dtype[Any], paired: bool, counting: bool, weighted: bool, omit: bool,
    by_class: bool,
) -> Callable[..., None]:  # fmt: skip
    """The kernel for one variant. It adds X to the sums in place, ``panel`` columns at a time.

    ``by_class`` visits the rows class by class, which suits long rows. Otherwise they are read in
    their order, with all classes staged; columns that are not adjacent need a panel of ``LANES``.
    """
    variant = paired, counting, weighted, omit
    field_count, itemsize = 8 if paired else 4, stored.itemsize
    column_bytes = 8 * field_count

    def in_class_order(X, codes, weights, target, sums, panel, scratch, indices):  # type: ignore[no-untyped-def]
        (n, d), classes, stride = X.shape, len(sums[0]), X.strides[0]
        fields, staged = cells.addresses(sums, indices), (np.int64(scratch.ctypes.data) + 63) & -64
        ends, order = indices[ADDRESSES : ADDRESSES + classes], indices[ADDRESSES + classes :]
        ahead = min(max(4096 // (d * itemsize), GROUP), AHEAD)
        for top in range(0, n, SORTED_ROWS):
            _sort_rows(codes, top, min(top + SORTED_ROWS, n), ends, order)
            start = 0
            while start < ends[-1]:
                code = codes[order[start]]
                end = ends[code]
                soon = codes[order[min(end, ends[-1] - 1)]]
                for left in range(0, d, panel):
                    width = min(panel, d - left)
                    cells.stage(fields, code, left, width, staged, omit, soon)
                    for first in range(start, end, GROUP):
                        for column in range(0, width, LANES):
                            source = np.int64(X.ctypes.data) + (left + column) * itemsize
                            cells.add(
                                staged + column * column_bytes, source, stride, width - column,
                                order, first, min(GROUP, end - first), weights, target, dtype,
                                variant, True, ahead,
                            )  # fmt: skip
                    cells.unstage(fields, code, left, width, staged, omit, left + width == d)
                start = end

    def in_row_order(X, codes, weights, target, sums, panel, scratch, indices):  # type: ignore[no-untyped-def]
        (n, d), classes, class_bytes = X.shape, len(sums[0]), panel * column_bytes
        fields, staged = cells.addresses(sums, indices), (np.int64(scratch.ctypes.data) + 63) & -64
        packed = np.empty((PACKED_ROWS, LANES), X.dtype)
        for left in range(0, d, panel):
            width = min(panel, d - left)
            for code in range(classes):
                cells.stage(fields, code, left, width, staged + code * class_bytes, omit, code)
            for top in range(0, n, PACKED_ROWS):
                bottom = min(top + PACKED_ROWS, n)
                source, stride = np.int64(X.ctypes.data) + left * itemsize, X.strides[0]
                if X.strides[1] != itemsize and d > 1:
                    _pack(X, top, bottom, left, width, packed, dtype)
                    stride = LANES * itemsize
                    source = np.int64(packed.ctypes.data) - top * stride
                for row in range(top, bottom):
                    code = codes[np.uint64(row)]
                    if np.uint64(code) >= np.uint64(classes):
                        continue
                    for column in range(0, width, LANES):
                        simd.prefetch(source + column * itemsize + (row + 32) * stride)
                        cells.add(
                            staged + code * class_bytes + column * column_bytes,
                            source + column * itemsize, stride, width - column, indices, row, 1,
                            weights, target, dtype, variant, False, 0,
                        )  # fmt: skip
            for code in range(classes):
                at = staged + code * class_bytes
                cells.unstage(fields, code, left, width, at, omit, left + width == d)

    return compiled(
        in_class_order if by_class else in_row_order,
        (dtype, *map(int, variant)),
        reading(from_dtype(stored), 2, "A"),
        reading(types.int64),
        reading(types.float64),
        reading(types.float64),
        types.UniTuple(types.float64[:, :], field_count),
        types.int64,
        types.uint8[::1],
        types.int64[::1],
    )
