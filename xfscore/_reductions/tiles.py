"""The portable form of shifted sums for dense X.

The work has three sizes:

- A *tile* is up to ``TILE`` rows of one class, summed around one of its own values.
- A *block* is as many tiles as are gathered from X at once. It bounds the memory, and takes only a
  few array operations.
- A *group* is the tiles of some classes of similar size, in several blocks. Laying the tiles out
  and merging them by class takes many operations, and is done once for the group.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from xfscore._core.arithmetic import has_finite_sum
from xfscore._core.arrays import Array, Place, is_floating, put_rows, take_rows, to_host, widened
from xfscore._core.matrix import Dense
from xfscore._core.panels import cut, keep_temporaries
from xfscore._core.rows import Rows, sort_by_class
from xfscore._core.threads import spans
from xfscore._reductions.base import Sums, map_fields, map_sums, take_classes
from xfscore._reductions.shifted import ShiftedReduction, Tiles

# Rows that share a shift. Centring them cancels at most this factor, even around an outlier.
TILE = 256
# The products of a small input with its class indicators beat sorting up to this many classes.
FEW_CLASSES = 32
# The entries of a block in NumPy, which stay in cache.
HOST_BLOCK = 1 << 17
# On a device a block has at least so many entries, and a large X is cut into so many blocks. An
# entry takes about 12 bytes while it is summed, so that a block takes 2.5% of a float32 X.
DEVICE_BLOCK, DEVICE_BLOCKS = 1 << 21, 128
# The sums of the tiles of so many blocks take less memory than one block.
BLOCKS_IN_GROUP = 16


class _Group(NamedTuple):
    """Rows of some classes, as stretches of the list of all rows in class order."""

    classes: np.ndarray
    starts: np.ndarray
    # Descending.
    sizes: np.ndarray
    # Whether an earlier group had rows of the same classes.
    continues: bool


def reduce(reduction: ShiftedReduction, X: Dense, rows: Rows) -> Sums:
    place, (n, d) = X.place, X.shape
    is_small = place.xp is np and X.view is not None and n * d <= HOST_BLOCK
    if is_small and rows.n_classes <= FEW_CLASSES:
        sums = _by_products(reduction, X.view, rows)
        if sums is not None:
            return sums
    if place.xp is np and n * d > 8 * HOST_BLOCK:
        keep_temporaries(32 * HOST_BLOCK)
    block_entries = _block_entries(reduction, X, rows)
    block_rows = max(block_entries // d, 1)
    sums = reduction.zeros_for(rows, place, rows.n_classes, d)
    for span, part in X.all_blocks(least_height=block_rows):
        part_rows = rows.take(span)
        order, bounds = sort_by_class(part_rows.codes, rows.n_classes)
        for group in _groups(to_host(bounds), block_rows):
            layout = _lay_out(place, group, order, part_rows, _tallest_tile(block_rows))
            group_sums = _sum_group(reduction, place, part, layout, block_entries)
            codes = place.put(group.classes, place.index)
            if group.continues or span.start:
                group_sums = reduction.merge(take_classes(sums, codes), group_sums)
            sums = map_fields(partial(_put, codes), sums, group_sums)
    return sums


def _put(codes: Array, field: Array, values: Array) -> Array:
    return put_rows(field, codes, values)


def _block_entries(reduction: ShiftedReduction, X: Dense, rows: Rows) -> int:
    if X.place.xp is np:
        return HOST_BLOCK
    n, d = X.shape
    # A block may always be as large as one field of the sums.
    entries = max(DEVICE_BLOCK, n * d // DEVICE_BLOCKS, rows.n_classes * d)
    has_more_temporaries = reduction.omit or rows.weights is not None
    return entries // 2 if has_more_temporaries else entries


def _tallest_tile(block_rows: int) -> int:
    """A height whose tiles fill a block, unless they would be too short to be worth summing."""
    return TILE if block_rows < TILE // 2 else block_rows // -(-block_rows // TILE)


def _by_products(reduction: ShiftedReduction, X: Array, rows: Rows) -> Sums | None:
    """The sums in a handful of NumPy calls; None unless they are finite and precise as they are."""
    members = (rows.codes == np.arange(rows.n_classes)[:, None]).astype(np.float64)
    if rows.weights is not None:
        members *= rows.weights
    count = np.add.reduce(members, 1, keepdims=True)
    if reduction.omit:
        count = count.repeat(X.shape[1], axis=1)
    sums = reduction.sum_products(members, count, widened(X).astype(np.float64), rows)
    # A skipped row that holds NaN or overflows shows here as well.
    if sums is None or not has_finite_sum(getattr(sums, reduction.probe)):
        return None
    return None if np.count_nonzero(reduction.imprecise(sums)) else sums


def _groups(bounds: np.ndarray, block_rows: int) -> Iterator[_Group]:
    """All rows, the largest classes first. Class c lies between ``bounds`` c and c + 1."""
    sizes, group_rows = np.diff(bounds), max(BLOCKS_IN_GROUP * block_rows, TILE)
    waiting = np.argsort(-sizes)[: np.count_nonzero(sizes)]
    while len(waiting):
        largest = int(sizes[waiting[0]])
        classes = waiting[: max(group_rows // largest, 1)]
        # Each class is padded to the largest. A little padding costs less than another group.
        padding = np.cumsum(largest - sizes[classes])
        is_cheap = padding <= np.cumsum(sizes[classes]) // 32 + block_rows // 8
        classes = classes[: np.count_nonzero(is_cheap)]
        for skipped in range(0, largest, group_rows):
            taken = np.minimum(sizes[classes] - skipped, group_rows)
            yield _Group(classes, bounds[classes] + skipped, taken, continues=skipped > 0)
        waiting = waiting[len(classes) :]


class _Layout(NamedTuple):
    """The rows of a group, with the rows of a tile on axis 0 and the tiles on axis 1.

    The first tiles of all classes come first, then the second ones. A short tile is padded with its
    first row, at the weight 0.
    """

    row_numbers: Array
    # With a last axis of length 1, for the features.
    weights: Array
    target: Array | None
    has_weights: bool
    n_classes: int


def _lay_out(place: Place, group: _Group, order: Array, rows: Rows, tallest: int) -> _Layout:
    xp, largest = place.xp, int(group.sizes[0])
    tiles_in_class = -(-largest // tallest)
    height = -(-largest // tiles_in_class)
    rows_before = np.arange(tiles_in_class)[:, None] * height
    starts = group.starts + np.minimum(rows_before, group.sizes - 1)
    rows_left = group.sizes - rows_before

    in_tile = place.arange(height)[:, None]
    is_real = in_tile < place.put(rows_left.ravel(), place.index)
    positions = place.put(starts.ravel(), place.index) + xp.where(is_real, in_tile, 0)
    row_numbers = _gathered(place, order, positions)
    if rows.weights is None:
        weights = xp.astype(is_real, place.real)
    else:
        weights = xp.where(is_real, _gathered(place, rows.weights, row_numbers), 0.0)
    target = None if rows.target is None else _gathered(place, rows.target, row_numbers)[..., None]
    has_weights = rows.weights is not None
    return _Layout(row_numbers, weights[..., None], target, has_weights, len(group.classes))


def _gathered(place: Place, array: Array, rows: Array) -> Array:
    """``array[rows]``, for row numbers with several axes."""
    taken = take_rows(array, place.xp.reshape(rows, (-1,)))
    return place.xp.reshape(taken, (*rows.shape, *array.shape[1:]))


def _sum_group(
    reduction: ShiftedReduction, place: Place, X: Array, layout: _Layout, block_entries: int
) -> Sums:
    """The sums of each class of a group."""
    xp, (height, n_tiles) = place.xp, layout.row_numbers.shape
    # A block is all columns of several tiles, or some columns of one.
    panels = cut(X.shape[1], block_entries // height)
    tiles_in_block = max(block_entries // (height * panels[0].stop), 1)

    def sum_panel(panel: slice) -> Sums:
        blocks = [
            reduction.sum_tiles(_gather_block(place, X[:, panel], layout, tiles, reduction.omit))
            for tiles in spans(n_tiles, tiles_in_block)
        ]
        return blocks[0] if len(blocks) == 1 else map_fields(lambda *f: xp.concat(f), *blocks)

    sums = map_sums(sum_panel, panels, place)
    if n_tiles == layout.n_classes:
        return sums
    return reduction.pool(
        map_fields(lambda field: xp.reshape(field, (-1, layout.n_classes, field.shape[-1])), sums)
    )


def _gather_block(place: Place, X: Array, layout: _Layout, tiles: slice, omit: bool) -> Tiles:
    xp = place.xp
    x = _as_float(place, _gathered(place, X, layout.row_numbers[:, tiles]))
    weights = layout.weights[:, tiles, :]
    if omit:
        missing = xp.isnan(x)
        x, weights = xp.where(missing, 0.0, x), xp.where(missing, 0.0, weights)
    target = None if layout.target is None else layout.target[:, tiles, :]
    return Tiles(x, weights, target, layout.has_weights, uniform=not (layout.has_weights or omit))


def _as_float(place: Place, x: Array) -> Array:
    """x in a float type that holds it. A device widens it as it computes, and so moves less."""
    xp = place.xp
    if xp is np:
        return widened(x).astype(place.real, copy=False)
    itemsize = getattr(x, "itemsize", 8)
    if itemsize > 1 and is_floating(x):
        return x
    return xp.astype(x, xp.float32 if itemsize <= 2 else place.real)
