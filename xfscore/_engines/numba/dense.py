"""The Numba kernels for dense X: one pass, in the order of the classes or in that of the rows."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
from numba import from_dtype, types

from xfscore._core.arrays import Array
from xfscore._engines.numba import cells, simd
from xfscore._engines.numba.compiler import compiled, inlined, reading
from xfscore._engines.numba.simd import LANES

# "class" visits the rows class by class, which suits long rows. "row" reads them as they come,
# with the sums of all classes staged. "chunk" does so too, but sorts a few hundred rows at a time,
# which pays where one sort serves many columns.
Order: TypeAlias = Literal["class", "row", "chunk"]

# Rows of one class that are added in registers before a cell is written.
GROUP = 8
# Rows that are sorted by class at a time, and rows that are transposed at a time.
SORTED_ROWS, PACKED_ROWS = 1 << 15, 512
PACKED_BYTES = PACKED_ROWS * LANES * 8
# The most rows by which a prefetch runs ahead in class order, and those in row order.
AHEAD, ROWS_AHEAD = 64, 32
# Entries at the start of the index scratch that hold the addresses of the fields.
ADDRESSES = 16


@inlined
def _sort_rows(codes: Array, top: int, bottom: int, ends: Array, order: Array) -> None:
    """Lists the rows by class; ``ends`` gets where each class ends in that list."""
    classes = np.uint64(len(ends))
    if classes == 1:
        listed = 0
        for row in range(top, bottom):
            order[np.uint64(listed)] = row
            listed += codes[np.uint64(row)] == 0
        ends[0] = listed
        return
    for code in range(classes):
        ends[code] = 0
    for row in range(np.uint64(top), np.uint64(bottom)):
        if np.uint64(codes[row]) < classes:
            ends[np.uint64(codes[row])] += 1
    total = 0
    for code in range(classes):
        ends[code], total = total, total + ends[code]
    for row in range(np.uint64(top), np.uint64(bottom)):
        own = np.uint64(codes[row])
        if own < classes:
            order[np.uint64(ends[own])] = row
            ends[own] += 1


@inlined
def _pack(
    columns: Array, top: int, bottom: int, down: int, size: int, packed: int, dtype: str
) -> None:
    """Copies rows of the ``LANES`` columns at these addresses, whose items have ``size`` bytes."""
    done = top
    while down == size and done + LANES <= bottom:
        target = packed + (done - top) * LANES * size
        simd.transpose(columns.ctypes.data, done * down, target, dtype)
        for lane in range(LANES):
            simd.prefetch(columns[lane] + done * down + 512)
            if size == 8:
                simd.prefetch(columns[lane] + done * down + 576)
        done += LANES
    for row in range(done, bottom):
        for lane in range(LANES):
            target = packed + ((row - top) * LANES + lane) * size
            simd.copy_value(columns[lane] + row * down, target, dtype)


@cache
def kernel(
    dtype: str, stored: np.dtype[Any], paired: bool, counting: bool, weighted: bool, omit: bool,
    order: Order,
) -> Callable[..., None]:  # fmt: skip
    """The kernel for one variant. It adds X to the sums in place, ``panel`` columns at a time.

    ``starts`` is empty for columns that are adjacent in memory. For others it holds the address
    of each, X gives only the stride and the number of the rows, and the panel is ``LANES``.
    """
    variant, grouped = (paired, counting, weighted, omit), order == "chunk"
    field_count, itemsize = 8 if paired else 4, stored.itemsize
    column_bytes = 8 * field_count

    def in_class_order(X, starts, codes, weights, target, sums, panel, scratch, indices):  # type: ignore[no-untyped-def]
        if indices[0]:  # An earlier run with this scratch has left an address there.
            return
        (n, d), classes, stride = X.shape, len(sums[0]), X.strides[0]
        fields, staged = cells.addresses(sums, indices), (np.int64(scratch.ctypes.data) + 63) & -64
        ends, listed = indices[ADDRESSES : ADDRESSES + classes], indices[ADDRESSES + classes :]
        long = cells.long_sum(weights)
        ahead = min(max(4096 // (d * itemsize), GROUP), AHEAD)
        for top in range(0, n, SORTED_ROWS):
            _sort_rows(codes, top, min(top + SORTED_ROWS, n), ends, listed)
            start = 0
            while start < ends[-1]:
                code = codes[listed[start]]
                end = ends[code]
                soon = codes[listed[min(end, ends[-1] - 1)]]
                for left in range(0, d, panel):
                    width = min(panel, d - left)
                    cells.stage(fields, code, left, width, staged, omit, soon)
                    for first in range(start, end, GROUP):
                        for column in range(0, width, LANES):
                            source = np.int64(X.ctypes.data) + (left + column) * itemsize
                            cells.add(
                                staged + column * column_bytes, source, stride, width - column,
                                listed, first, min(GROUP, end - first), weights, long, target,
                                dtype, variant, True, ahead, True,
                            )  # fmt: skip
                    cells.unstage(fields, code, left, width, staged, omit, left + width == d)
                start = end

    def in_row_order(X, starts, codes, weights, target, sums, panel, scratch, indices):  # type: ignore[no-untyped-def]
        n, (classes, d), class_bytes = len(X), sums[1].shape, panel * column_bytes
        fields, packed = cells.addresses(sums, indices), (np.int64(scratch.ctypes.data) + 63) & -64
        staged, columns = packed + PACKED_BYTES, indices[ADDRESSES : ADDRESSES + LANES]
        long = cells.long_sum(weights)
        chunks = -(-n // PACKED_ROWS) if grouped else 0
        ends = indices[ADDRESSES + LANES :][: chunks * classes].reshape(chunks, classes)
        listed = indices[ADDRESSES + LANES + chunks * classes :]
        for chunk in range(chunks):
            top = chunk * PACKED_ROWS
            _sort_rows(codes, top, min(top + PACKED_ROWS, n), ends[chunk], listed[top:])
        for left in range(0, d, panel):
            width = min(panel, d - left)
            for lane in range(LANES if len(starts) else 0):
                columns[lane] = starts[min(left + lane, d - 1)]
            for code in range(classes):
                cells.stage(fields, code, left, width, staged + code * class_bytes, omit, code)
            for top in range(0, n, PACKED_ROWS):
                bottom = min(top + PACKED_ROWS, n)
                source, stride = np.int64(X.ctypes.data) + left * itemsize, X.strides[0]
                if len(starts):
                    _pack(columns, top, bottom, stride, itemsize, packed, dtype)
                    source, stride = packed - top * LANES * itemsize, LANES * itemsize
                first = top
                while first < (top + ends[top // PACKED_ROWS, -1] if grouped else bottom):
                    code, size = codes[np.uint64(listed[first] if grouped else first)], 1
                    if grouped:
                        size = min(GROUP, top + ends[top // PACKED_ROWS, code] - first)
                    if np.uint64(code) < np.uint64(classes):
                        for column in range(0, width, LANES):
                            cells.add(
                                staged + code * class_bytes + column * column_bytes,
                                source + column * itemsize, stride, width - column, listed, first,
                                size, weights, long, target, dtype, variant, grouped, ROWS_AHEAD,
                                False,
                            )  # fmt: skip
                    first += size
            for code in range(classes):
                at = staged + code * class_bytes
                cells.unstage(fields, code, left, width, at, omit, left + width == d)

    return compiled(
        in_class_order if order == "class" else in_row_order,
        (dtype, *map(int, (*variant, grouped))),
        reading(from_dtype(stored), 2, "A"),
        reading(types.int64),
        reading(types.int64),
        reading(types.float64),
        reading(types.float64),
        types.UniTuple(types.float64[:, :], field_count),
        types.int64,
        types.uint8[::1],
        types.int64[::1],
    )
