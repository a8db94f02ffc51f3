"""The arithmetic of the dense kernels, on ``LANES`` columns of one class at a time.

A cell holds one vector for each field of the sums, in their order. Unless NaN is omitted, the count
is its first lane alone. A row costs a subtraction and two additions. When the sums show that the
shift is far from the mean, it moves there and the latest rows, still in cache, are added again.
"""

from typing import Any

import numpy as np

from xfscore._core.arrays import Array
from xfscore._engines.numba import simd
from xfscore._engines.numba.arguments import COMOMENTS, COUNTS, Variant
from xfscore._engines.numba.compiler import inlined
from xfscore._engines.numba.simd import LANES, VECTOR_BYTES, load, multiply_add, splat, store, where

# Where the fields lie in a cell, in bytes. Counts have others in the fourth and fifth place.
COUNT, SHIFT, SUM_Z, SUM_Z2, Y_SHIFT, Y_SUM_Z, Y_SUM_Z2, CROSS = range(
    0, 8 * VECTOR_BYTES, VECTOR_BYTES
)
PRESENT, ABSENT = SUM_Z2, Y_SHIFT
# Each move of a shift gains about 16 digits, so this many span the whole range of float64.
MOST_MOVES = 40
# From this many rows on, a shift has to stay closer to the mean, lest rounding errors pile up.
MANY_ROWS = 64**2
# The most rows between two tests of a shift; a power of two.
TEST_EVERY = 64
CACHE_LINE = 64


@inlined
def first_cache_line(scratch: Array) -> Any:
    """The first aligned address in a scratch array, which has ``CACHE_LINE`` bytes to spare."""
    return (np.int64(scratch.ctypes.data) + CACHE_LINE - 1) & -CACHE_LINE


@inlined
def weight_of_many_rows(weights: Array) -> Any:
    """The weight of ``MANY_ROWS`` rows, judged by the largest of the first weights."""
    largest = 0.0
    for row in range(len(weights)):
        largest = max(largest, weights[row])
        if row >= 64 and largest > 0:
            break
    return splat(MANY_ROWS * (largest if len(weights) else 1.0))


@inlined
def _is_test_due(rows: int, more: int) -> bool:
    """Whether ``more`` rows take a class to a power of two, or to a multiple of ``TEST_EVERY``.

    Until its rows have doubled, their mean cannot move by more than their deviation.
    """
    changed_bits = rows ^ (rows + more)
    return changed_bits > min(rows, TEST_EVERY - 1)


@inlined
def _is_far(count: Any, sum_z: Any, sum_z2: Any, many_rows: Any) -> Any:
    """Lanes whose shift lies over 4 deviations, or over 64 standard errors, from the mean.

    The first would cancel digits of the variance. The second would let rounding errors pile up in
    ``sum_z``, where values repeat.
    """
    limit = splat(1 - 1 / 4**2) * count
    return sum_z * sum_z > where(limit > many_rows, many_rows, limit) * sum_z2


@inlined
def _is_far_for_counts(count: Any, sum_z: Any, shift: Any, z: Any, many_rows: Any) -> Any:
    """Lanes whose shift lies further from the mean than a tolerance.

    Counts have no sum of squares. Their variance is guessed from the latest difference z, and from
    the shift, which would be that of Poisson counts.
    """
    least_variance = where(count > many_rows, splat(4.0**2), splat(1024.0**2))
    squared_tolerance = multiply_add(z * z, splat(1 / 4**2), least_variance + simd.absolute(shift))
    return sum_z * sum_z > count * count * squared_tolerance


@inlined
def _move_shift(cell: int, field: int, count: Any, new_shift: Any, has_squares: bool) -> Any:
    """Restates the sums that follow ``field``, SHIFT or Y_SHIFT. Returns how far the shift went."""
    step, sum_z = new_shift - load(cell + field), load(cell + field + (SUM_Z - SHIFT))
    new_sum_z = sum_z - count * step
    store(cell + field, new_shift)
    store(cell + field + (SUM_Z - SHIFT), new_sum_z)
    if has_squares:
        squares = cell + field + (SUM_Z2 - SHIFT)
        store(squares, load(squares) - step * (sum_z + new_sum_z))
    return step


def adder(dtype: str, variant: Variant, follows_order: bool, prefetches_in_order: bool) -> Any:
    """What adds rows to a cell: those of X, or those that an ``order`` lists.

    Numba drops the branches that these constants rule out before it works on them.
    """
    kind, weighted, omit = variant
    has_target, is_counting = kind == COMOMENTS, kind == COUNTS

    @inlined
    def add(
        cell: int, source: int, stride: int, lanes: int, order: Array, first: int, size: int,
        weights: Array, many_rows: Any, target: Array, ahead: int,
    ) -> None:  # fmt: skip
        """Adds ``size`` rows from ``first`` on. Row r lies at ``source + r * stride``.

        The prefetch runs ``ahead`` rows on, in ``order`` or in memory.
        """
        zero, moves = splat(0.0), 0
        while True:
            shift, y_shift = load(cell + SHIFT), load(cell + Y_SHIFT) if has_target else zero
            # Adding to -0.0 changes no number, so that the compiler can drop the first addition.
            z = count = sum_z = sum_z2 = present = absent = y_sum_z = y_sum_z2 = cross = splat(-0.0)
            for position in range(first, first + size):
                row = order[np.uint64(position)] if follows_order else position
                later = position + ahead
                later_row = order[np.uint64(later)] if prefetches_in_order else later
                simd.prefetch(source + later_row * stride)
                x = simd.fetch(source + row * stride, lanes, dtype)
                w = splat(weights[np.uint64(row)] if weighted else 1.0)
                z = where(x == x, x - shift, zero) if omit else x - shift
                count = count + (where(x == x, w, zero) if omit else w)
                sum_z = sum_z + w * z
                if is_counting:
                    present = present + where(x > zero, w, where(zero > x, splat(-np.inf), zero))
                    absent = absent + where(x == zero, w, zero)
                else:
                    sum_z2 = multiply_add(w * z, z, sum_z2)
                if has_target:
                    y_z = splat(target[np.uint64(row)]) - y_shift
                    y_z = where(x == x, y_z, zero) if omit else y_z
                    y_sum_z, y_sum_z2 = y_sum_z + w * y_z, multiply_add(w * y_z, y_z, y_sum_z2)
                    cross = multiply_add(w * z, y_z, cross)

            shared_count = simd.peek(cell + COUNT)
            earlier_count = load(cell + COUNT) if omit else splat(shared_count)
            count = earlier_count + count if weighted or omit else splat(shared_count + size)
            sum_z = load(cell + SUM_Z) + sum_z
            if not is_counting:
                sum_z2 = load(cell + SUM_Z2) + sum_z2
            if has_target:
                y_sum_z, y_sum_z2 = load(cell + Y_SUM_Z) + y_sum_z, load(cell + Y_SUM_Z2) + y_sum_z2
            if not (weighted or omit or simd.seldom(_is_test_due(int(shared_count), size))):
                break
            if is_counting:
                is_far = y_is_far = _is_far_for_counts(count, sum_z, shift, z, many_rows)
            else:
                is_far = y_is_far = _is_far(count, sum_z, sum_z2, many_rows)
            if has_target:
                y_is_far = _is_far(count, y_sum_z, y_sum_z2, many_rows)
            if not simd.seldom(simd.any_lane(is_far | y_is_far)):
                break

            # The cell holds the earlier rows only. They are restated, and these are added again.
            mean = simd.floor(shift + sum_z / count) if is_counting else shift + sum_z / count
            new_shift, new_y_shift = where(is_far, mean, shift), y_shift
            if has_target:
                new_y_shift = where(y_is_far, y_shift + y_sum_z / count, y_shift)
            would_move = simd.any_lane((new_shift != shift) | (new_y_shift != y_shift))
            if moves == MOST_MOVES or not would_move:
                break
            moves += 1
            step = _move_shift(cell, SHIFT, earlier_count, new_shift, not is_counting)
            if has_target:
                cross = load(cell + CROSS) - step * load(cell + Y_SUM_Z)
                y_step = _move_shift(cell, Y_SHIFT, earlier_count, new_y_shift, True)
                store(cell + CROSS, cross - y_step * load(cell + SUM_Z))

        if omit:
            store(cell + COUNT, count)
        else:
            simd.poke(cell + COUNT, count)
        store(cell + SUM_Z, sum_z)
        if is_counting:
            store(cell + PRESENT, load(cell + PRESENT) + present)
            if weighted:
                store(cell + ABSENT, load(cell + ABSENT) + absent)
        else:
            store(cell + SUM_Z2, sum_z2)
        if has_target:
            store(cell + Y_SUM_Z, y_sum_z)
            store(cell + Y_SUM_Z2, y_sum_z2)
            store(cell + CROSS, load(cell + CROSS) + cross)

    # Numba finds a cached kernel by the pickle of its closure, where `add` would have a random id.
    add.__reduce_ex__ = lambda _: (adder, (dtype, variant, follows_order, prefetches_in_order))
    return add


@inlined
def addresses(sums: Any, table: Array) -> Array:
    """The address and the row stride of each field, written to the start of ``table``."""
    fields = table[: 2 * len(sums)].reshape(len(sums), 2)
    for field in range(len(sums)):
        fields[field, 0], fields[field, 1] = sums[field].ctypes.data, sums[field].strides[0]
    return fields


@inlined
def _address(fields: Array, field: int, code: int) -> int:
    """Where a class's row of a field starts."""
    return fields[field, 0] + code * fields[field, 1]


@inlined
def stage(
    fields: Array, code: int, column: int, lanes: int, cell: int, omit: bool, next_code: int
) -> None:
    """Copies a class's sums from ``column`` on into a cell, and prefetches the next class's."""
    shared_count = simd.peek(_address(fields, 0, code))
    for field in range(len(fields)):
        # An empty class is not read: a read before the first write faults a page in twice.
        if not omit and (shared_count == 0 or field == 0):
            value = splat(shared_count)
        else:
            value = simd.fetch(_address(fields, field, code) + 8 * column, lanes, "float64")
            later = _address(fields, field, next_code) + 8 * column
            simd.prefetch(later)
            simd.prefetch(later + CACHE_LINE)
        store(cell + field * VECTOR_BYTES, value)


@inlined
def unstage(fields: Array, code: int, column: int, lanes: int, cell: int, omit: bool) -> None:
    """Copies a cell back. ``lanes`` is the number of X's columns from ``column`` on."""
    may_have_shifts = omit or simd.peek(_address(fields, 0, code)) > 0
    # A count that all columns share must keep its old value until the last of them is done.
    if lanes <= LANES and not omit:
        simd.poke(_address(fields, 0, code), load(cell + COUNT))
    for field in range(0 if omit else 1, len(fields)):
        offset, address = field * VECTOR_BYTES, _address(fields, field, code) + 8 * column
        value, old = load(cell + offset), splat(0.0)
        if offset == SHIFT and may_have_shifts:
            old = simd.fetch(address, lanes, "float64")
        # Shifts seldom move, and memory that is not written need not be written back.
        if offset != SHIFT or simd.any_lane(value != old):
            simd.store_first(address, lanes, value)
