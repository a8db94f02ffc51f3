"""Numba kernels that sort the entries of some columns.

An entry becomes a *record* of 64 bits: a key in the upper half, which orders like its value, and a
*tag* in the lower, which leads to its class and weight. Zeros get no record, so that they cost
little, stored or not. A column has a slot in the array of records, which its negative entries fill
from the front and its positive ones from the back. Each of these *segments* is sorted by itself.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import from_dtype, types
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from xfscore._core.arrays import Array
from xfscore._engines.numba.compiler import compiled, inlined, reading

# The places in a column's row of ``bounds``: its two segments, and its span of missing tags.
NEGATIVE, POSITIVE, MISSING, BOUNDS = 0, 2, 4, 6
# The most bits of a digit. More would scatter the records over too many lines of the cache.
DIGIT_BITS = 12

_HALF, _TAG = np.uint64(32), np.uint64(2**32 - 1)
_ONE = np.uint64(1)
# Segments up to this length are sorted by insertion.
_SHORT = 24
# The leading bits that are sorted by radix, beyond those that count the records. Few keys share
# that many, and insertion puts those in order.
_EXTRA_BITS = 8

_RECORDS, _BOUNDS = types.uint64[::1], types.int64[:, ::1]
_SORTING = _BOUNDS, _RECORDS, types.uint32[::1], types.int64
_called = numba.njit(error_model="numpy")


@inlined
def key_of(record: Any) -> Any:
    return record >> _HALF


@inlined
def tag_of(record: Any) -> Any:
    return record & _TAG


@inlined
def _bit_length(value: Any) -> Any:
    return 64 - np.int64(leading_zeros(np.uint64(value)))


@_called
def _by_insertion(records: Array, moves: int) -> bool:
    """Sorts, unless that takes more than so many moves."""
    last = records[0]
    for at in range(1, len(records)):
        record = records[at]
        if record | _TAG >= last:
            last = record
            continue
        to = at
        while to > 0 and record | _TAG < records[to - 1]:
            records[to] = records[to - 1]
            to -= 1
        records[to] = record
        moves -= at - to
        if moves < 0:
            return False
    return True


@_called
def _by_radix(records: Array, spare: Array, counts: Array, low: Any, top: int, bits: int) -> None:
    """Sorts by so many bits of ``record - low`` that end at ``top``, lowest digit first."""
    passes = -(-bits // min(_bit_length(len(records)) + 1, DIGIT_BITS))
    width = np.uint64(-(-bits // passes))
    shift, mask = np.uint64(top - passes * np.int64(width)), (_ONE << width) - _ONE
    source, target = records, spare[: len(records)]
    size = np.int64(mask) + 1
    place, following = counts[:size], counts[size : 2 * size]
    # In two tables by turns, since a run of equal digits would wait on each increment.
    counts[: 2 * size] = 0
    for at in range(len(source)):
        counts[((source[at] - low) >> shift & mask) + (np.uint64(at & 1) << width)] += 1
    for digit in range(size):
        place[digit] += following[digit]
    for done in range(1, passes + 1):
        total = np.uint32(0)
        for digit in range(size):
            place[digit], total = total, np.uint32(total + place[digit])
        is_last = done == passes
        if not is_last:
            following[:] = 0
        for at in range(len(source)):
            record = source[at]
            digits = (record - low) >> shift
            to = place[digits & mask]
            place[digits & mask] = to + 1
            target[to] = record
            if not is_last:
                following[digits >> width & mask] += 1
        source, target, place, following, shift = target, source, following, place, shift + width
    if passes % 2:
        for at in range(len(source)):
            target[at] = source[at]


@_called
def _by_counting(records: Array, table: Array, low: Any, shift: int, n_classes: int) -> int:
    """Counts the records by key and class, and writes fewer in their place. Returns how many.

    The tag ``bit * K + code`` stands for 2^bit rows of a class.
    """
    table[:] = 0
    for at in range(len(records)):
        level = records[at] - low >> np.uint64(shift)
        table[level * np.uint64(n_classes) + tag_of(records[at])] += _ONE
    size = 0
    for level in range(len(table) // n_classes):
        for code in range(n_classes):
            count = np.int64(table[level * n_classes + code])
            if count == 0:
                continue
            # One row is split off, so that a record without a tie always stands for one row.
            records[size] = level << 32 | code
            size, count, tag = size + 1, count - 1, code
            while count:
                if count & 1:
                    records[size] = level << 32 | tag
                    size += 1
                count, tag = count >> 1, tag + n_classes
    return size


@_called
def _sort(records: Array, spare: Array, counts: Array, n_classes: int) -> int:
    """Sorts by key, in time that is linear whatever the keys. Returns how many records are left.

    If the tags are the codes of ``n_classes``, few distinct keys are counted instead.
    """
    n = len(records)
    if n <= _SHORT:
        if n > 1:
            _by_insertion(records, n * n)
        return n
    low = high = first = np.uint32(key_of(records[0]))
    varying = np.uint32(0)
    for at in range(n):
        key = np.uint32(key_of(records[at]))
        low, high, varying = min(low, key), max(high, key), np.uint32(varying | key ^ first)
    if low == high:
        return n
    # The keys of small whole numbers end in many zeros.
    top, bottom = _bit_length(high - low), np.int64(trailing_zeros(varying))
    origin, cells = np.uint64(low) << _HALF, ((np.int64(high - low) >> bottom) + 1) * n_classes
    if 0 < cells <= n:
        return _by_counting(records, spare[:cells], origin, bottom + 32, n_classes)
    leading = _bit_length(n) + _EXTRA_BITS
    if leading < top - bottom:
        _by_radix(records, spare, counts, origin, top + 32, leading)
        if _by_insertion(records, 2 * n):
            return n
    _by_radix(records, spare, counts, origin, top + 32, top - bottom)
    return n


@cache
def sort_kernel() -> Callable[..., None]:
    """Sorts the segments of values of 32 bits. Those that shrink get new bounds."""

    def sort_segments(records, bounds, spare, counts, n_classes):  # type: ignore[no-untyped-def]
        for column in range(len(bounds)):
            for side in (NEGATIVE, POSITIVE):
                start, stop = bounds[column, side], bounds[column, side + 1]
                size = _sort(records[start:stop], spare, counts, n_classes)
                bounds[column, side + 1] = start + size

    return compiled(sort_segments, (), _RECORDS, *_SORTING)


@_called
def _sort_wide(records: Array, keys: Array, spare: Array, counts: Array, n_classes: int) -> int:
    """Sorts by keys of 64 bits: by their leading 32, and where those are equal, by the others.

    The key of each record then becomes the position of the first in its tie.
    """
    n = len(records)
    low, high, varying = keys[0], keys[0], np.uint64(0)
    for at in range(n):
        low, high, varying = min(low, keys[at]), max(high, keys[at]), varying | keys[at] ^ keys[0]
    shift = np.uint64(max(_bit_length(high - low) - 32, 0))
    trailing = (_ONE << shift) - _ONE
    if varying & trailing == 0:  # The leading bits are all that differs.
        for at in range(n):
            records[at] |= keys[at] - low >> shift << _HALF
        return _sort(records, spare, counts, n_classes)
    for at in range(n):
        # The tag makes way for the position, and waits beside the key's trailing bits.
        key = keys[at] - low
        keys[at] = (key & trailing) << _HALF | tag_of(records[at])
        records[at] = key >> shift << _HALF | np.uint64(at)
    no_classes = np.int64(0)
    _sort(records, spare, counts, no_classes)
    start = 0
    while start < n:
        stop, leading = start + 1, key_of(records[start])
        records[start] = keys[tag_of(records[start])]
        while stop < n and key_of(records[stop]) == leading:
            records[stop] = keys[tag_of(records[stop])]
            stop += 1
        if stop - start > 1:
            _sort(records[start:stop], spare, counts, no_classes)
        tie, previous = start, key_of(records[start])
        for at in range(start, stop):
            if key_of(records[at]) != previous:
                tie, previous = at, key_of(records[at])
            records[at] = np.uint64(tie) << _HALF | tag_of(records[at])
        start = stop
    return n


@cache
def wide_sort_kernel() -> Callable[..., None]:
    """Sorts the segments of values of 64 bits, whose keys lie in an array of their own."""

    def sort_wide_segments(records, keys, bounds, spare, counts, n_classes):  # type: ignore[no-untyped-def]
        for column in range(len(bounds)):
            for side in (NEGATIVE, POSITIVE):
                start, stop = bounds[column, side], bounds[column, side + 1]
                if start < stop:
                    own, own_keys = records[start:stop], keys[start:stop]
                    size = _sort_wide(own, own_keys, spare, counts, n_classes)
                    bounds[column, side + 1] = start + size

    return compiled(sort_wide_segments, (), _RECORDS, _RECORDS, *_SORTING)


@_called
def _make_records(
    values: Array, tags: Array, sign: Any, infinity: Any, records: Array, keys: Array,
    missing: Array,
) -> tuple[Any, Any, int]:  # fmt: skip
    """Fills a column's slot. Returns where its two segments end and start, and how many are NaN."""
    # A float's key is its magnitude, which is flipped if it is negative.
    magnitude = np.uint64(sign - _ONE if infinity else ~np.uint64(0))
    largest, flip = (np.uint64(infinity), magnitude) if infinity else (magnitude, np.uint64(0))
    front, back, n_missing = np.uint64(0), np.uint64(len(records) - 1), 0
    for at in range(len(values)):
        key, tag = np.uint64(values[at] & magnitude), tags[at]
        if key > largest:
            missing[n_missing] = tag
            n_missing += tag >= 0
            continue
        # Without branches, since signs and zeros follow no pattern. What is not kept is
        # overwritten by the next record.
        is_kept = np.uint64(key != 0) & np.uint64(tag >= 0)
        is_negative = np.uint64(values[at] & sign != 0)
        all_bits = np.uint64(-np.int64(is_negative))
        to, key = back + (all_bits & front - back), key ^ flip & all_bits
        if values.itemsize == 8:
            keys[to], records[to] = key, np.uint32(tag)
        else:
            records[to] = key << _HALF | np.uint32(tag)
        front += is_kept & is_negative
        back -= is_kept & ~is_negative
    return np.int64(front), np.int64(back) + 1, n_missing


@_called
def _has_no_negative_or_nan(values: Array, sign: Any, infinity: Any) -> bool:
    largest = values.dtype.type(0)
    for at in range(len(values)):
        largest = max(largest, values[at])
    return largest <= infinity if infinity else largest & sign == 0


@_called
def _make_positive_records(values: Array, tags: Array, records: Array) -> Any:
    """The same with less work, for 32 bits that are neither negative nor NaN."""
    back = np.uint64(len(records) - 1)
    for at in range(len(values)):
        records[back] = np.uint64(values[at]) << _HALF | np.uint32(tags[at])
        back -= np.uint64((values[at] != 0) & (tags[at] >= 0))
    return np.int64(back) + 1


@cache
def record_kernel(word: np.dtype[Any]) -> Callable[..., bool]:
    """Makes the records of columns whose values are given as their bits, in unsigned words.

    ``sign`` is the sign bit, or 0; ``infinity`` is 0 for integers. ``rows`` is empty for dense
    columns. A row whose tag is negative is skipped. Each slot has ``gap`` more places than its
    column has entries. The kernel returns False if a column's rows do not ascend within X.
    """

    def make_records(  # type: ignore[no-untyped-def]
        values, rows, starts, tags, sign, infinity, gap, records, keys, missing, bounds, own_tags
    ):
        slot = n_missing = 0
        for column in range(len(bounds)):
            start, stop = starts[column], starts[column + 1]
            own_rows, previous = rows[start:stop], -1
            for at in range(len(own_rows)):
                if not previous < own_rows[at] < len(tags):
                    return False
                own_tags[at], previous = tags[own_rows[at]], np.int64(own_rows[at])
            end = slot + stop - start + gap
            own_values, its_tags = values[start:stop], own_tags if len(rows) else tags
            if values.itemsize == 4 and _has_no_negative_or_nan(own_values, sign, infinity):
                front = found = 0
                back = _make_positive_records(own_values, its_tags, records[slot:end])
            else:
                filled = records[slot:end], keys[slot:end], missing[n_missing:]
                front, back, found = _make_records(own_values, its_tags, sign, infinity, *filled)
            own = bounds[column]
            own[NEGATIVE], own[NEGATIVE + 1] = slot, slot + front
            own[POSITIVE], own[POSITIVE + 1] = slot + back, end
            own[MISSING], own[MISSING + 1] = n_missing, n_missing + found
            slot, n_missing = end, n_missing + found
        return True

    return compiled(
        make_records,
        (word,),
        *map(reading, (from_dtype(word), types.uint32, types.int64)),
        types.int32[::1],
        *[from_dtype(word)] * 2,
        types.int64,
        *(_RECORDS, _RECORDS, types.uint32[::1], _BOUNDS, types.int32[::1]),
    )
