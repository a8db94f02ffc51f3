"""The Numba kernels for dense X: one pass, in the order of the classes or in that of the rows.

Indices are made unsigned wherever speed matters, which spares Numba's test for negative ones.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
from numba import from_dtype, types

from xfscore._core.arrays import Array
from xfscore._engines.numba import cells, simd
from xfscore._engines.numba.arguments import Variant
from xfscore._engines.numba.cells import CACHE_LINE, first_cache_line
from xfscore._engines.numba.compiler import compiled, inlined, reading
from xfscore._engines.numba.simd import LANES

# "class" visits the rows class by class, which suits long rows. "row" reads them as they come,
# with the sums of all classes staged. "chunk" does so too, but sorts a few hundred rows at a time,
# which pays where one sort serves many columns. "narrow" is "row" for a panel of ``LANES``.
Order: TypeAlias = Literal["class", "row", "narrow", "chunk"]

# Rows of one class that are added in registers before a cell is written, and the limit for
# its last ones, so that no few are left over.
GROUP, LAST_GROUP = 8, 14
# Rows that are sorted by class at a time, and rows that are transposed at a time.
SORTED_ROWS, PACKED_ROWS = 1 << 15, 512
PACKED_BYTES = PACKED_ROWS * LANES * 8
# The most rows by which a prefetch runs ahead in class order, and those in row order.
AHEAD, ROWS_AHEAD = 64, 32
# The bytes by which it runs ahead along a column, and in class order if rows are short.
BYTES_AHEAD, PAGE = 512, 4096
# Entries at the start of the index scratch that hold the addresses of the fields.
ADDRESSES = 16


@inlined
def _sort_rows(codes: Array, top: int, bottom: int, ends: Array, order: Array) -> None:
    """Lists the rows by class; ``ends`` gets where each class ends in that list."""
    classes = np.uint64(len(ends))
    if classes == 1:
        n_kept = 0
        for row in range(top, bottom):  # Without a branch: a skipped row is overwritten.
            order[np.uint64(n_kept)] = row
            n_kept += codes[np.uint64(row)] == 0
        ends[0] = n_kept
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
    columns: Array, top: int, bottom: int, row_stride: int, itemsize: int, packed: int, dtype: str
) -> None:
    """Copies some rows of the ``LANES`` columns at these addresses to ``packed``, row by row."""
    done = top
    while row_stride == itemsize and done + LANES <= bottom:
        target = packed + (done - top) * LANES * itemsize
        simd.transpose(columns.ctypes.data, done * row_stride, target, dtype)
        for lane in range(LANES):
            simd.prefetch(columns[lane] + done * row_stride + BYTES_AHEAD)
            if itemsize * LANES > CACHE_LINE:
                simd.prefetch(columns[lane] + done * row_stride + BYTES_AHEAD + CACHE_LINE)
        done += LANES
    for row in range(done, bottom):
        for lane in range(LANES):
            target = packed + ((row - top) * LANES + lane) * itemsize
            simd.copy_value(columns[lane] + row * row_stride, target, dtype)


@inlined
def group_size(rows_left: int) -> int:
    return rows_left if rows_left < LAST_GROUP else GROUP


@inlined
def rows_ahead(row_bytes: int) -> int:
    """By how many rows a prefetch runs ahead in class order."""
    return min(max(PAGE // row_bytes, GROUP), AHEAD)


def scratch_for(
    order: Order, n: int, classes: int, panel: int, n_fields: int
) -> tuple[Array, Array]:
    """The ``scratch`` and ``indices`` of one call of a kernel."""
    class_bytes = 8 * n_fields * panel
    if order == "class":
        n_bytes, n_indices = class_bytes, classes + min(n, SORTED_ROWS) + AHEAD
    else:
        n_bytes, n_indices = PACKED_BYTES + classes * class_bytes, LANES
    if order == "chunk":
        n_indices += n + (n // PACKED_ROWS + 1) * classes
    indices = np.empty(ADDRESSES + n_indices, np.int64)
    indices[0] = 0
    return np.empty(n_bytes + CACHE_LINE, np.uint8), indices


@cache
def kernel(
    dtype: str, stored: np.dtype[Any], variant: Variant, order: Order
) -> Callable[..., None]:
    """The kernel for one variant. It adds X to the sums in place, ``panel`` columns at a time.

    ``starts`` is empty for columns that are adjacent in memory. For others it holds the address
    of each, X gives only the stride and the number of the rows, and the panel is ``LANES``.
    """
    # Plain values, which Numba takes as constants.
    omit, sorts_chunks, is_narrow = variant.omit, order == "chunk", order == "narrow"
    itemsize, column_bytes = stored.itemsize, 8 * variant.n_fields
    is_sorted = order in ("class", "chunk")
    add = cells.adder(dtype, variant, follows_order=is_sorted, prefetches_in_order=order == "class")

    def in_class_order(X, starts, codes, weights, target, sums, panel, scratch, indices):  # type: ignore[no-untyped-def]
        if indices[0]:  # An earlier run with this scratch has left an address there.
            return
        (n, d), classes, stride = X.shape, len(sums[0]), X.strides[0]
        fields, staged = cells.addresses(sums, indices), first_cache_line(scratch)
        ends, by_class = indices[ADDRESSES : ADDRESSES + classes], indices[ADDRESSES + classes :]
        many_rows = cells.weight_of_many_rows(weights)
        ahead = rows_ahead(d * itemsize)
        for top in range(0, n, SORTED_ROWS):
            _sort_rows(codes, top, min(top + SORTED_ROWS, n), ends, by_class)
            start = 0
            while start < ends[-1]:
                code = codes[by_class[start]]
                end = ends[code]
                next_code = codes[by_class[min(end, ends[-1] - 1)]]
                for left in range(0, d, panel):
                    first = start
                    while first < end:
                        size = group_size(end - first)
                        for column in range(left, min(left + panel, d), LANES):
                            cell, lanes = staged + (column - left) * column_bytes, d - column
                            # Between the additions, so that X goes on being fetched meanwhile.
                            if first == start:
                                cells.stage(fields, code, column, lanes, cell, omit, next_code)
                            add(
                                cell, np.int64(X.ctypes.data) + column * itemsize, stride, lanes,
                                by_class, first, size, weights, many_rows, target, ahead,
                            )  # fmt: skip
                            if first + size == end:
                                cells.unstage(fields, code, column, lanes, cell, omit)
                        first += size
                start = end

    def in_row_order(X, starts, codes, weights, target, sums, panel, scratch, indices):  # type: ignore[no-untyped-def]
        panel = LANES if is_narrow else panel
        n, (classes, d), class_bytes = len(X), sums[-1].shape, panel * column_bytes
        fields, packed = cells.addresses(sums, indices), first_cache_line(scratch)
        staged, columns = packed + PACKED_BYTES, indices[ADDRESSES : ADDRESSES + LANES]
        many_rows = cells.weight_of_many_rows(weights)
        chunks = -(-n // PACKED_ROWS) if sorts_chunks else 0
        ends = indices[ADDRESSES + LANES :][: chunks * classes].reshape(chunks, classes)
        by_class = indices[ADDRESSES + LANES + chunks * classes :]
        for chunk in range(chunks):
            top = chunk * PACKED_ROWS
            _sort_rows(codes, top, min(top + PACKED_ROWS, n), ends[chunk], by_class[top:])
        for left in range(0, d, panel):
            width = min(panel, d - left)
            for lane in range(LANES if len(starts) else 0):
                columns[lane] = starts[min(left + lane, d - 1)]
            for code in range(classes):
                for column in range(0, width, LANES):
                    cell, at = staged + code * class_bytes + column * column_bytes, left + column
                    cells.stage(fields, code, at, d - at, cell, omit, code)
            for top in range(0, n, PACKED_ROWS):
                chunk, bottom = top // PACKED_ROWS, min(top + PACKED_ROWS, n)
                source, stride = np.int64(X.ctypes.data) + left * itemsize, X.strides[0]
                if len(starts):
                    _pack(columns, top, bottom, stride, itemsize, packed, dtype)
                    source, stride = packed - top * LANES * itemsize, LANES * itemsize
                first, stop = top, top + ends[chunk, -1] if sorts_chunks else bottom
                while first < stop:
                    if sorts_chunks:
                        code = codes[np.uint64(by_class[first])]
                        size = min(GROUP, top + ends[chunk, code] - first)
                    else:
                        code, size = codes[np.uint64(first)], 1
                    if np.uint64(code) < np.uint64(classes):  # Unsigned, -1 is the largest code.
                        for column in range(0, LANES if is_narrow else width, LANES):
                            add(
                                staged + code * class_bytes + column * column_bytes,
                                source + column * itemsize, stride, width - column, by_class,
                                first, size, weights, many_rows, target, ROWS_AHEAD,
                            )  # fmt: skip
                    first += size
            for code in range(classes):
                for column in range(0, width, LANES):
                    cell, at = staged + code * class_bytes + column * column_bytes, left + column
                    cells.unstage(fields, code, at, d - at, cell, omit)

    return compiled(
        in_class_order if order == "class" else in_row_order,
        (order, dtype, *map(int, variant)),
        reading(from_dtype(stored), 2, "A"),
        reading(types.int64),
        reading(types.int64),
        reading(types.float64),
        reading(types.float64),
        types.UniTuple(types.float64[:, :], variant.n_fields),
        types.int64,
        types.uint8[::1],
        types.int64[::1],
    )
