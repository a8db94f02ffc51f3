"""Numba kernels that go through sorted records, tie by tie, and add up their ranks.

`_reductions.ranks` has the formulas, and `radix` the records. Without weights, an entry that ties
with no other takes a shortcut.
"""

import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from xfscore._core.arrays import Array
from xfscore._engines.numba.compiler import compiled, inlined, reading
from xfscore._engines.numba.radix import MISSING, NEGATIVE, POSITIVE, key_of, tag_of
from xfscore._reductions.ranks import pair_terms

_called = numba.njit(error_model="numpy")
_ONE = np.uint64(1)
# The place of the zeros among a column's three segments.
_ZEROS = 1
_pair_terms = _called(pair_terms)


class Tags(NamedTuple):
    """What the tags stand for: rows, or without weights and a target, 2^k rows of a class."""

    codes: Array
    weights: Array
    # The weights as exact parts, on a second axis, and the totals of those parts by class.
    parts: Array
    class_parts: Array
    weighted: bool


class Sorted(NamedTuple):
    """A group of sorted columns, as the arguments that both kernels start with."""

    tags: Tags
    records: Array
    # For each column, where its segments lie in ``records``, and its tags of NaN in ``missing``.
    bounds: Array
    missing: Array
    # How many rows count.
    n: int
    # Scratch for `_weigh_later`.
    later: Array


_VECTOR, _MATRIX = types.float64[::1], types.float64[:, ::1]
_TAGS = types.NamedTuple([types.uint32[::1], _VECTOR, _MATRIX, _MATRIX, types.boolean], Tags)
_SORTED = _TAGS, types.uint64[::1], types.int64[:, ::1], types.uint32[::1], types.int64, _VECTOR


class Segment(NamedTuple):
    """Sorted records, with the class and the weight for each tag."""

    records: Array
    codes: Array
    weights: Array


@_called
def _take_off(left: Array, codes: Array, parts: Array, records: Array) -> None:
    """Takes the weights of some records off those of their classes."""
    for part in range(left.shape[1]):
        for at in range(len(records)):
            tag = tag_of(np.uint64(records[at]))
            left[codes[tag], part] -= parts[tag, part]


@_called
def _add_parts(left: Array, totals: Array) -> None:
    totals[:] = 0
    for part in range(left.shape[1]):
        for code in range(len(left)):
            totals[code] += left[code, part]


@_called
def _segments(
    tags: Tags, records: Array, bounds: Array, missing: Array, n: int, left: Array, count: Array,
    classes: Array, zeros: Array,
) -> tuple[Segment, Segment, Segment]:  # fmt: skip
    """A column's negative, zero and positive records. The zeros of a class get one, made here.

    It fills in the weight of each class, ``count``, and that of its ``zeros``. n rows count in all.
    """
    negative = records[bounds[NEGATIVE] : bounds[NEGATIVE + 1]]
    positive = records[bounds[POSITIVE] : bounds[POSITIVE + 1]]
    for part in range(left.shape[1]):
        for code in range(len(left)):
            left[code, part] = tags.class_parts[code, part]
    if len(missing):
        _take_off(left, tags.codes, tags.parts, missing)
    _add_parts(left, count)
    zero, size = records[bounds[NEGATIVE + 1] : bounds[POSITIVE]], 0
    if len(negative) + len(positive) + len(missing) < n:
        _take_off(left, tags.codes, tags.parts, negative)
        _take_off(left, tags.codes, tags.parts, positive)
        _add_parts(left, zeros)
        for code in range(len(left)):
            zero[np.uint64(size)] = code
            size += zeros[code] > 0
    return (
        Segment(negative, tags.codes, tags.weights),
        Segment(zero[:size], classes, zeros),
        Segment(positive, tags.codes, tags.weights),
    )


@_called
def _weigh_later(segments: Any, by_class: bool, totals: Array, later: Array) -> None:
    """For each record, the weight of those after it: of all, or of its class.

    A total less the weight so far would cancel.
    """
    totals[:], position = 0, 0
    for segment in segments:
        position += len(segment.records)
    for side in range(2, -1, -1):
        records, codes, weights = segments[side]
        for at in range(len(records) - 1, -1, -1):
            tag = tag_of(records[at])
            position, pool = position - 1, codes[tag] if by_class else np.uint32(0)
            later[position] = totals[pool]
            totals[pool] += weights[tag]


# The loops below call nothing that takes an array, for which Numba would count references.


@_called
def _in_one_pool(
    segments: Any, weighted: bool, total: float, later: Array, target: Array, rank_sum: Array
) -> tuple[float, float]:
    """Fills in the rank sums, and returns the sums of r^2 and r^3. ``total`` counts the rows.

    With a target, the one rank sum is of the products with it.
    """
    below = sum_r2 = sum_r3 = zero_rank = target_sum = cross = 0.0
    offset, has_target = np.uint64(0), len(target) > 0
    rank_sum[:] = 0
    for side in range(3):
        records, codes, weights = segments[side]
        start, end = np.uint64(0), np.uint64(len(records))
        while start < end:
            # The shortcut takes a run of entries without ties. Then comes one tie, of any size.
            first, rank = start, below + 0.5 - total / 2
            while start + _ONE < end and not weighted:
                record = records[start]
                if key_of(record) == key_of(records[start + _ONE]):
                    break
                if has_target:
                    cross += rank * target[tag_of(record)]
                    target_sum += target[tag_of(record)]
                else:
                    rank_sum[tag_of(record)] += rank
                start, rank = start + _ONE, rank + 1
            run = np.float64(np.int64(start - first))
            of_squares, of_ranks = _consecutive(run, below - total / 2)
            sum_r2, sum_r3, below = sum_r2 + of_squares, sum_r3 + of_ranks, below + run

            stop, tied, target_of_tie = start, 0.0, 0.0
            # With a target the tags are rows, and weights that are all 1 need not be fetched.
            are_rows = has_target and side != _ZEROS
            while stop < end and key_of(records[stop]) == key_of(records[start]):
                tag = tag_of(records[stop])
                weight = 1.0 if are_rows and not weighted else weights[tag]
                if are_rows:
                    target_of_tie += weight * target[tag]
                tied, stop = tied + weight, stop + _ONE
            above = later[offset + stop - _ONE] if weighted else total - below - tied
            rank = (below - above) / 2
            if not has_target:
                for at in range(start, stop):
                    rank_sum[codes[tag_of(records[at])]] += weights[tag_of(records[at])] * rank
            elif side == _ZEROS:
                zero_rank = rank
            cross, target_sum = cross + target_of_tie * rank, target_sum + target_of_tie
            sum_r2 += tied * rank * rank
            sum_r3 += tied * tied * tied * rank
            below, start = below + tied, stop
        offset += end
    if has_target:  # The target adds up to 0, which tells its sum over the zeros.
        rank_sum[0] = cross - zero_rank * target_sum
    return sum_r2, sum_r3 * -0.25


@inlined
def _consecutive(run: float, start: float) -> tuple[float, float]:
    """The sums of r^2 and of r over a run of untied ranks, from ``start`` + 1/2."""
    middle = start + run / 2
    return run * (middle * middle + (run * run - 1) / 12), run * middle


@_called
def _rank_target(tags: Tags, missing: Array, order: Array, tie_stop: Array, target: Array) -> float:
    """y's centred midranks without the missing rows, and the sum of their squares."""
    weights = tags.weights.copy()
    for row in missing:
        weights[row] = 0
    above = below = tied = sum_r2 = 0.0
    for at in range(len(order) - 1, -1, -1):
        target[order[at]] = above
        above += weights[order[at]]
    for at in range(len(order)):
        # The last row of a tie is the last to be overwritten, and holds the weight above it.
        row = order[at]
        target[row] = (below - target[order[tie_stop[at] - 1]]) / 2
        sum_r2 += weights[row] * target[row] ** 2
        tied += weights[row]
        if at + 1 == tie_stop[at]:
            below, tied = below + tied, 0.0
    return sum_r2


@cache
def pool_kernel() -> Callable[..., None]:
    """Ranks all rows together. ``count`` and ``rank_sum`` have a row for each column."""

    def sweep_pool(  # type: ignore[no-untyped-def]
        tags, records, bounds, missing, n, later, target, order, tie_stop, count, rank_sum, sum_r2,
        sum_r3, y_sum_r2,
    ):  # fmt: skip
        n_classes = count.shape[1]
        left, zeros, totals = tags.class_parts.copy(), np.empty(n_classes), np.empty(n_classes)
        classes = np.arange(n_classes).astype(np.uint32)
        for j in range(len(bounds)):
            ranks, nans = target, missing[bounds[j, MISSING] : bounds[j, MISSING + 1]]
            segments = _segments(tags, records, bounds[j], nans, n, left, count[j], classes, zeros)
            if tags.weighted:
                _weigh_later(segments, False, totals, later)
            if len(order) and len(nans):
                ranks = np.empty(len(target))
                y_sum_r2[j] = _rank_target(tags, nans, order, tie_stop, ranks)
            sum_r2[j], sum_r3[j] = _in_one_pool(
                segments, tags.weighted, np.float64(n - len(nans)), later, ranks, rank_sum[j]
            )

    indices = [reading(types.int64)] * 2
    outputs = _MATRIX, _MATRIX, _VECTOR, _VECTOR, _VECTOR
    return compiled(sweep_pool, (), *_SORTED, _VECTOR, *indices, *outputs)


# What is kept for each class during a sweep in pairs: the weight below the tie at hand, in it and
# above it; the weight that did not take the shortcut; and the three sums.
_BELOW, _TIED, _ABOVE, _GENERAL, _RANK_SUM, _R2, _R3, _FIELDS = range(8)


@_called
def _in_pairs(
    segments: Any, weighted: bool, count: Array, later: Array, reference: Any, state: Array,
    tying: Array,
) -> None:  # fmt: skip
    """Ranks each class together with the reference, and leaves the three sums in ``state``.

    ``tying`` has room for the classes that take part in a tie.
    """
    base_size, base_below, base_above = count[reference], 0.0, count[reference]
    # The sum of b^3 so far. What it ends at is only known afterwards, and is made up for then.
    cubes = shared_r2 = shared_r3 = 0.0
    state[:], offset = 0, np.uint64(0)
    for side in range(3):
        records, codes, weights = segments[side]
        start, end = np.uint64(0), np.uint64(len(records))
        while start < end:
            # A single entry of the reference adds 1 to both, so that their difference stays.
            base_rank = base_below - base_size / 2
            difference = base_rank - cubes
            while start + _ONE < end and not weighted:
                code = tag_of(records[start])
                if key_of(records[start]) == key_of(records[start + _ONE]):
                    break
                below = state[code, _BELOW]
                state[code, _RANK_SUM] += state[reference, _BELOW]
                state[code, _R3] += below + difference
                state[code, _BELOW], start = below + 1, start + _ONE
            run = state[reference, _BELOW] - base_below
            of_squares, of_ranks = _consecutive(run, base_rank)
            shared_r2, shared_r3 = shared_r2 + of_squares, shared_r3 + of_ranks
            base_below, cubes = base_below + run, cubes + run

            stop, n_tying = start, np.uint64(0)
            while stop < end and key_of(records[stop]) == key_of(records[start]):
                tag = tag_of(records[stop])
                code = codes[tag]
                if state[code, _TIED] == 0:
                    tying[n_tying] = code
                    n_tying += _ONE
                state[code, _TIED] += weights[tag]
                if weighted:
                    state[code, _ABOVE] = later[offset + stop]
                stop += _ONE
            b = state[reference, _TIED]
            if not weighted:
                base_above = base_size - base_below - b
            elif b > 0:
                base_above = state[reference, _ABOVE]
            base, base_rank = (base_below, b, base_above), (base_below - base_above) / 2
            for at in range(n_tying):
                code = tying[at]
                below, a = state[code, _BELOW], state[code, _TIED]
                above = state[code, _ABOVE] if weighted else count[code] - below - a
                rank, r2, r3 = _pair_terms((below, a, above), base, cubes + b * b * b / 2)
                state[code, _RANK_SUM] += a * rank
                state[code, _R2] += a * r2
                state[code, _R3] += a * r3
                state[code, _GENERAL] += a
                state[code, _BELOW], state[code, _TIED] = below + a, 0
            shared_r2 += b * base_rank * base_rank
            shared_r3 += b * b * b * base_rank
            base_below, cubes, start = base_below + b, cubes + b * b * b, stop
        offset += end
    # What is the same for all single entries of a class.
    for code in range(len(count)):
        size = count[code]
        singles = 0.0 if weighted else size - state[code, _GENERAL]
        r2 = _pair_terms((size - 1, 1.0, 0.0), (base_size, 0.0, 0.0), 0.0)[1]
        r3 = state[code, _R3] - singles * (size - 1) / 2 + size * cubes / 2
        state[code, _RANK_SUM] -= singles * base_size / 2
        state[code, _R2] = shared_r2 + (state[code, _R2] + singles * r2) / 12
        state[code, _R3] = (shared_r3 + r3) * -0.25


@cache
def pairs_kernel() -> Callable[..., None]:
    """Ranks each class together with a reference. All results have a row for each column."""

    def sweep_pairs(  # type: ignore[no-untyped-def]
        tags, records, bounds, missing, n, later, reference, count, rank_sum, sum_r2, sum_r3
    ):
        n_classes = count.shape[1]
        left, zeros, totals = tags.class_parts.copy(), np.empty(n_classes), np.empty(n_classes)
        state, tying = np.empty((n_classes, _FIELDS)), np.empty(n_classes, np.uint32)
        classes = np.arange(n_classes).astype(np.uint32)
        for j in range(len(bounds)):
            nans = missing[bounds[j, MISSING] : bounds[j, MISSING + 1]]
            segments = _segments(tags, records, bounds[j], nans, n, left, count[j], classes, zeros)
            if tags.weighted:
                _weigh_later(segments, True, totals, later)
            _in_pairs(segments, tags.weighted, count[j], later, reference, state, tying)
            for code in range(n_classes):
                rank_sum[j, code] = state[code, _RANK_SUM]
                sum_r2[j, code], sum_r3[j, code] = state[code, _R2], state[code, _R3]

    # The cache is keyed on the sources of this folder, and `pair_terms` lies elsewhere.
    variant = (zlib.crc32(pair_terms.__code__.co_code),)
    return compiled(sweep_pairs, variant, *_SORTED, types.uint64, *[_MATRIX] * 4)
