"""The Numba kernel for dense X: one pass, ``LANES`` columns at a time.

The sums of the classes at work are staged in a scratch of cells. A cell holds one vector for each
field of the sums, in their order. A row costs a subtraction and two additions; when the sums show
that the shift is far from the mean, the shift moves there and the rows, still in cache, are added
again.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._arrays import Array
from xfscore._engines.cpu import simd
from xfscore._engines.cpu.compiler import compiled, inlined, reading
from xfscore._engines.cpu.simd import LANES, VECTOR_BYTES, load, multiply_add, splat, store, where

COUNT, SHIFT, LINEAR, SQUARE, Y_SHIFT, Y_LINEAR, Y_SQUARE, CROSS = range(
    0, 8 * VECTOR_BYTES, VECTOR_BYTES
)
PRESENT = SQUARE

# Rows of one class that are added in registers before a cell is written.
GROUP = 8
# Rows that are sorted by class at a time, and rows that are transposed at a time.
SORTED_ROWS, PACKED_ROWS = 1 << 15, 256
# The most rows by which a prefetch runs ahead.
AHEAD = 64
# Each move gains about 16 digits, so this many span the whole range of float64.
MOVES = 40


@inlined
def _far(count: Any, linear: Any, square: Any) -> Any:
    """Lanes in which centring would cancel more than 15/16 of the sum of squares."""
    return linear * linear > splat(0.9375) * count * square


@inlined
def _move(cell: int, at: int, wanted: Any, counting: bool) -> Any:
    """Restates the cell's sums, whose shift is at offset ``at``, around another shift."""
    step, linear = wanted - load(cell + at), load(cell + at + VECTOR_BYTES)
    moved = linear - load(cell + COUNT) * step
    store(cell + at, wanted)
    store(cell + at + VECTOR_BYTES, moved)
    if not counting:
        square = cell + at + 2 * VECTOR_BYTES
        store(square, load(square) - step * (linear + moved))
    return step


@inlined
def _add(
    cell: int, source: int, stride: int, lanes: int, order: Array, first: int, size: int,
    weights: Array, target: Array, dtype: str, variant: Any, listed: bool, ahead: int,
) -> None:  # fmt: skip
    """Adds rows ``first`` to ``first + size``, or those that ``order`` lists there, to a cell."""
    paired, counting, weighted, omit = variant
    zero, moves = splat(0.0), 0
    while True:
        shift, y_shift = load(cell + SHIFT), load(cell + Y_SHIFT) if paired else zero
        count = linear = square = y_linear = y_square = cross = splat(-0.0)
        for position in range(first, first + size):
            row = order[np.uint64(position)] if listed else position
            if listed:
                simd.prefetch(source + order[np.uint64(position + ahead)] * stride)
            x = simd.fetch(source + row * stride, lanes, dtype)
            w = splat(weights[np.uint64(row)] if weighted else 1.0)
            z = where(x == x, x - shift, zero) if omit else x - shift
            count = count + (where(x == x, w, zero) if omit else w)
            linear = linear + w * z
            if counting:
                square = square + where(x > zero, w, where(zero > x, splat(-np.inf), zero))
            else:
                square = multiply_add(w * z, z, square)
            if paired:
                t = splat(target[np.uint64(row)]) - y_shift
                t = where(x == x, t, zero) if omit else t
                y_linear, y_square = y_linear + w * t, multiply_add(w * t, t, y_square)
                cross = multiply_add(w * z, t, cross)
        count = load(cell + COUNT) + (count if weighted or omit else splat(size))
        linear, square = load(cell + LINEAR) + linear, load(cell + SQUARE) + square
        if counting:
            reach = multiply_add(simd.absolute(shift), splat(0.25), splat(1024.0))
            far = y_far = simd.absolute(linear) > count * reach
        else:
            far = y_far = _far(count, linear, square)
        if paired:
            y_linear, y_square = load(cell + Y_LINEAR) + y_linear, load(cell + Y_SQUARE) + y_square
            y_far = _far(count, y_linear, y_square)
        if not simd.any_lane(far | y_far) or moves == MOVES:
            break
        moves += 1
        mean = simd.floor(shift + linear / count) if counting else shift + linear / count
        step = _move(cell, SHIFT, where(far, mean, shift), counting)
        if paired:
            cross = load(cell + CROSS) - step * load(cell + Y_LINEAR)
            step = _move(cell, Y_SHIFT, where(y_far, y_shift + y_linear / count, y_shift), False)
            store(cell + CROSS, cross - step * load(cell + LINEAR))
    store(cell + COUNT, count)
    store(cell + LINEAR, linear)
    store(cell + SQUARE, square)
    if paired:
        store(cell + Y_LINEAR, y_linear)
        store(cell + Y_SQUARE, y_square)
        store(cell + CROSS, load(cell + CROSS) + cross)


@inlined
def _stage(fields: Array, code: int, left: int, width: int, cells: int, omit: bool) -> None:
    """Copies a class's sums into cells. ``fields`` holds the address and row stride of each."""
    count = fields[0, 0] + code * fields[0, 1]
    shared = splat(simd.peek(count))
    # An empty class is not read: a read before the first write would fault each page in twice.
    empty = not omit and simd.peek(count) == 0
    for field in range(len(fields)):
        row = fields[field, 0] + code * fields[field, 1] + 8 * left
        for column in range(0, width, LANES):
            if empty or (field == 0 and not omit):
                value = shared
            else:
                value = simd.fetch(row + 8 * column, width - column, "float64")
            store(cells + 8 * column * len(fields) + field * VECTOR_BYTES, value)


@inlined
def _unstage(
    fields: Array, code: int, left: int, width: int, cells: int, omit: bool, last: bool
) -> None:
    # A count that all columns share must keep its old value until the last of them is done.
    if last and not omit:
        simd.store_first(fields[0, 0] + code * fields[0, 1], 1, load(cells))
    for field in range(0 if omit else 1, len(fields)):
        row = fields[field, 0] + code * fields[field, 1] + 8 * left
        for column in range(0, width, LANES):
            value = load(cells + 8 * column * len(fields) + field * VECTOR_BYTES)
            simd.store_first(row + 8 * column, width - column, value)


@inlined
def sort_rows(codes: Array, top: int, bottom: int, low: int, ends: Array, order: Array) -> None:
    """Lists the rows of classes ``low`` and up by class; ``ends`` gets where each class ends."""
    classes = np.uint64(len(ends))
    for code in range(classes):
        ends[code] = 0
    for row in range(np.uint64(top), np.uint64(bottom)):
        if np.uint64(codes[row] - low) < classes:
            ends[np.uint64(codes[row] - low)] += 1
    total = 0
    for code in range(classes):
        ends[code], total = total, total + ends[code]
    for row in range(np.uint64(top), np.uint64(bottom)):
        code = np.uint64(codes[row] - low)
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
    cell_bytes = field_count * VECTOR_BYTES

    def in_class_order(X, codes, weights, target, sums, panel, scratch, indices):  # type: ignore[no-untyped-def]
        (n, d), classes, stride = X.shape, len(sums[0]), X.strides[0]
        fields, cells = _prepare(sums, scratch, indices)
        ends, order = indices[16 : 16 + classes], indices[16 + classes :]
        ahead = min(max(4096 // (d * itemsize), GROUP), AHEAD)
        for top in range(0, n, SORTED_ROWS):
            sort_rows(codes, top, min(top + SORTED_ROWS, n), 0, ends, order)
            for code in range(classes):
                start, end = ends[code - 1] if code else 0, ends[code]
                for left in range(0, d if end > start else 0, panel):
                    width = min(panel, d - left)
                    _stage(fields, code, left, width, cells, omit)
                    for first in range(start, end, GROUP):
                        for column in range(0, width, LANES):
                            cell = cells + column * (cell_bytes // LANES)
                            source = np.int64(X.ctypes.data) + (left + column) * itemsize
                            _add(cell, source, stride, width - column, order, first,
                                 min(GROUP, end - first), weights, target, dtype, variant, True, ahead)  # fmt: skip
                    _unstage(fields, code, left, width, cells, omit, left + width == d)

    def in_row_order(X, codes, weights, target, sums, panel, scratch, indices):  # type: ignore[no-untyped-def]
        (n, d), classes = X.shape, len(sums[0])
        fields, cells = _prepare(sums, scratch, indices)
        class_bytes = panel // LANES * cell_bytes
        packed = np.empty((PACKED_ROWS, LANES), X.dtype)
        for left in range(0, d, panel):
            width = min(panel, d - left)
            for code in range(classes):
                _stage(fields, code, left, width, cells + code * class_bytes, omit)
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
                        cell = cells + code * class_bytes + column * (cell_bytes // LANES)
                        simd.prefetch(source + column * itemsize + (row + 32) * stride)
                        _add(cell, source + column * itemsize, stride, width - column, indices,
                             row, 1, weights, target, dtype, variant, False, 0)  # fmt: skip
            for code in range(classes):
                at = cells + code * class_bytes
                _unstage(fields, code, left, width, at, omit, left + width == d)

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


@inlined
def _prepare(sums: Any, scratch: Array, indices: Array) -> tuple[Array, int]:
    fields = indices[: 2 * len(sums)].reshape(len(sums), 2)
    for field in range(len(sums)):
        fields[field, 0], fields[field, 1] = sums[field].ctypes.data, sums[field].strides[0]
    return fields, (np.int64(scratch.ctypes.data) + 63) & -64
