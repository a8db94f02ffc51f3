"""The arithmetic of the dense kernels, on ``LANES`` columns of one class at a time.

A cell holds one vector for each field of the sums, in their order. A row costs a subtraction and
two additions. When the sums show that the shift is far from the mean, the shift moves there and
the rows, still in cache, are added again.
"""

from typing import Any

import numpy as np

from xfscore._core.arrays import Array
from xfscore._engines.numba import simd
from xfscore._engines.numba.compiler import inlined
from xfscore._engines.numba.simd import LANES, VECTOR_BYTES, load, multiply_add, splat, store, where

COUNT, SHIFT, LINEAR, SQUARE, Y_SHIFT, Y_LINEAR, Y_SQUARE, CROSS = range(
    0, 8 * VECTOR_BYTES, VECTOR_BYTES
)
# Each move gains about 16 digits, so this many span the whole range of float64.
MOVES = 40


@inlined
def long_sum(weights: Array) -> Any:
    """The count from which a sum is long: that of 4096 rows, judged by the first weights."""
    largest = 0.0
    for row in range(len(weights)):
        largest = max(largest, weights[row])
        if row >= 64 and largest > 0:
            break
    return splat(4096 * (largest if len(weights) else 1.0))


@inlined
def _far(count: Any, linear: Any, square: Any, long: Any) -> Any:
    """Lanes whose shift lies over 4 deviations, or over 64 standard errors, from the mean.

    The first would cancel digits of the variance. The second would let rounding errors pile up in
    ``linear``, where values repeat.
    """
    limit = splat(0.9375) * count
    return linear * linear > where(limit > long, long, limit) * square


@inlined
def _far_count(count: Any, linear: Any, shift: Any, z: Any, long: Any) -> Any:
    """Like ``_far``, with the latest difference z and the noise of counts for the variance."""
    slack = where(count > long, splat(16.0), splat(2.0**20)) + simd.absolute(shift)
    return linear * linear > count * count * multiply_add(z * z, splat(1 / 16), slack)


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
def add(
    cell: int, source: int, stride: int, lanes: int, order: Array, first: int, size: int,
    weights: Array, long: Any, target: Array, dtype: str, variant: Any, listed: bool, ahead: int,
    listed_ahead: bool,
) -> None:  # fmt: skip
    """Adds rows ``first`` to ``first + size``, or those that ``order`` lists there, to a cell.

    The prefetch runs ``ahead`` rows on, in the list or in memory. For counts, ``square`` stands for
    the field in its place, ``present``.
    """
    paired, counting, weighted, omit = variant
    zero, moves = splat(0.0), 0
    while True:
        shift, y_shift = load(cell + SHIFT), load(cell + Y_SHIFT) if paired else zero
        z = count = linear = square = y_linear = y_square = cross = splat(-0.0)
        for position in range(first, first + size):
            row = order[np.uint64(position)] if listed else position
            later = order[np.uint64(position + ahead)] if listed_ahead else position + ahead
            simd.prefetch(source + later * stride)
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
            far = y_far = _far_count(count, linear, shift, z, long)
        else:
            far = y_far = _far(count, linear, square, long)
        if paired:
            y_linear, y_square = load(cell + Y_LINEAR) + y_linear, load(cell + Y_SQUARE) + y_square
            y_far = _far(count, y_linear, y_square, long)
        if not simd.any_lane(far | y_far):
            break
        mean = simd.floor(shift + linear / count) if counting else shift + linear / count
        mean = where(far, mean, shift)
        y_mean = where(y_far, y_shift + y_linear / count, y_shift) if paired else y_shift
        if moves == MOVES or not simd.any_lane((mean != shift) | (y_mean != y_shift)):
            break
        moves += 1
        step = _move(cell, SHIFT, mean, counting)
        if paired:
            cross = load(cell + CROSS) - step * load(cell + Y_LINEAR)
            step = _move(cell, Y_SHIFT, y_mean, False)
            store(cell + CROSS, cross - step * load(cell + LINEAR))
    store(cell + COUNT, count)
    store(cell + LINEAR, linear)
    store(cell + SQUARE, square)
    if paired:
        store(cell + Y_LINEAR, y_linear)
        store(cell + Y_SQUARE, y_square)
        store(cell + CROSS, load(cell + CROSS) + cross)


@inlined
def addresses(sums: Any, table: Array) -> Array:
    """The address and the row stride of each field, written to the start of ``table``."""
    fields = table[: 2 * len(sums)].reshape(len(sums), 2)
    for field in range(len(sums)):
        fields[field, 0], fields[field, 1] = sums[field].ctypes.data, sums[field].strides[0]
    return fields


@inlined
def stage(
    fields: Array, code: int, left: int, width: int, cells: int, omit: bool, soon: int
) -> None:
    """Copies some columns of a class's sums into cells, and prefetches those of class ``soon``."""
    count = simd.peek(fields[0, 0] + code * fields[0, 1])
    for field in range(len(fields)):
        row, step = fields[field, 0] + code * fields[field, 1] + 8 * left, fields[field, 1]
        for column in range(0, width, LANES):
            # An empty class is not read: a read before the first write faults a page in twice.
            if not omit and (count == 0 or field == 0):
                value = splat(count)
            else:
                value = simd.fetch(row + 8 * column, width - column, "float64")
                simd.prefetch(row + 8 * column + (soon - code) * step)
                simd.prefetch(row + 8 * column + (soon - code) * step + 64)
            store(cells + 8 * column * len(fields) + field * VECTOR_BYTES, value)


@inlined
def unstage(
    fields: Array, code: int, left: int, width: int, cells: int, omit: bool, last: bool
) -> None:
    filled = simd.peek(fields[0, 0] + code * fields[0, 1]) > 0
    # A count that all columns share must keep its old value until the last of them is done.
    if last and not omit:
        simd.store_first(fields[0, 0] + code * fields[0, 1], 1, load(cells))
    for field in range(0 if omit else 1, len(fields)):
        row = fields[field, 0] + code * fields[field, 1] + 8 * left
        for column in range(0, width, LANES):
            value = load(cells + 8 * column * len(fields) + field * VECTOR_BYTES)
            # Shifts seldom move, and memory that is not written need not be written back.
            known = field == 1 and (filled or omit)
            old = simd.fetch(row + 8 * column, width - column, "float64") if known else splat(0.0)
            if field != 1 or simd.any_lane(value != old):
                simd.store_first(row + 8 * column, width - column, value)
