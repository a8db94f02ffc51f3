"""The portable form of shifted sums for dense X.

The rows are gathered as tiles of one class each. A tile is summed around one of its own values, and
the tiles of a class are then merged.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from xfscore._core.arrays import Array, Place, put_rows, take_rows, to_host, widened
from xfscore._core.matrix import Dense
from xfscore._core.rows import Rows, sort_by_class
from xfscore._core.threads import spans
from xfscore._reductions.base import Sums, map_fields, take_classes
from xfscore._reductions.shifted import ShiftedReduction, Tiles

# Rows that share a shift. Centring them cancels at most this factor, even around an outlier.
TILE = 256
# The products of a small input with its class indicators beat sorting up to this many classes.
FEW_CLASSES = 32


def block_entries(place: Place, entries: int) -> int:
    """Entries in a block: few enough for the host's cache, or enough to keep a device busy."""
    return 1 << 17 if place.xp is np else max(1 << 20, entries // 256)


def reduce(reduction: ShiftedReduction, X: Dense, rows: Rows) -> Sums:
    place, (n, d) = X.place, X.shape
    budget = block_entries(place, n * d)
    small = place.xp is np and X.view is not None and n * d <= budget
    if small and rows.n_classes <= FEW_CLASSES:
        sums = _by_products(reduction, X.view, rows)
        if sums is not None:
            return sums
    sums = reduction.zeros(place, rows.n_classes, d)
    for span, block in X.all_blocks():
        local = rows.take(span)
        order, bounds = sort_by_class(local.codes, rows.n_classes)
        for classes, skip, length in _batches(np.diff(to_host(bounds)), max(budget // d, 1)):
            codes = place.put(classes, place.index)
            picks, is_real = _lay_out(place, order, bounds, codes, skip, length)
            tiles = _gather(place, block, local, reduction.omit, picks, is_real)
            part = reduction.pool(reduction.sum_tiles(tiles))
            if skip or span.start:
                part = reduction.merge(take_classes(sums, codes), part)
            sums = map_fields(partial(_put, codes), sums, part)
    return sums


def _put(codes: Array, field: Array, values: Array) -> Array:
    return put_rows(field, codes, values)


def _by_products(reduction: ShiftedReduction, X: Array, rows: Rows) -> Sums | None:
    """The sums in a handful of NumPy calls; None unless they are finite and precise as they are."""
    members = (rows.codes == np.arange(rows.n_classes)[:, None]).astype(np.float64)
    if rows.weights is not None:
        members *= rows.weights
    count = members.sum(axis=1, keepdims=True)
    if reduction.omit:
        count = count.repeat(X.shape[1], axis=1)
    sums = reduction.sum_products(members, count, widened(X).astype(np.float64), rows.target)
    # A skipped row that holds NaN or overflows shows here as well.
    if sums is None or not np.isfinite(getattr(sums, reduction.probe).sum()):
        return None
    return None if reduction.imprecise(sums).any() else sums


def _batches(sizes: np.ndarray, limit: int) -> Iterator[tuple[np.ndarray, int, int]]:
    """Classes of similar size, with the rows of each to skip and to take: ``limit`` in all."""
    ranked = np.argsort(-sizes)[: np.count_nonzero(sizes)]
    while len(ranked):
        largest = int(sizes[ranked[0]])
        batch = ranked[: max(limit // largest, 1)]
        if len(batch) * largest > limit // 2:  # Below that, padding costs less than another batch.
            batch = batch[sizes[batch] * 3 >= largest * 2]
        for span in spans(largest, limit):
            yield batch, span.start, span.stop - span.start
        ranked = ranked[len(batch) :]


def _lay_out(
    place: Place, order: Array, bounds: Array, codes: Array, skip: int, length: int
) -> tuple[Array, Array]:
    """Row numbers in the order (row of tile, tile, class), and in that shape, which are no padding.

    A short tile is padded with its first row.
    """
    xp, tiles = place.xp, -(-length // TILE)
    height = -(-length // tiles)
    start = take_rows(bounds, codes) + skip
    end = xp.minimum(take_rows(bounds, codes + 1), start + length)
    first = start + place.arange(tiles)[:, None] * height
    position = first + place.arange(height)[:, None, None]
    is_real = position < end
    position = xp.where(is_real, position, xp.minimum(first, end - 1))
    return take_rows(order, xp.reshape(position, (-1,))), is_real


def _gather(place: Place, X: Array, rows: Rows, omit: bool, picks: Array, is_real: Array) -> Tiles:
    xp = place.xp

    def gather(array: Array) -> Array:
        taken = take_rows(array, picks)
        taken = widened(taken) if xp is np else taken
        return xp.reshape(xp.astype(taken, place.real, copy=False), (*is_real.shape, -1))

    x = gather(X)
    if rows.weights is None:
        weights = xp.astype(is_real[..., None], place.real)
    else:
        weights = xp.where(is_real[..., None], gather(rows.weights), 0.0)
    if omit:
        missing = xp.isnan(x)
        x, weights = xp.where(missing, 0.0, x), xp.where(missing, 0.0, weights)
    target = None if rows.target is None else gather(rows.target)
    return Tiles(x, weights, target, uniform=rows.weights is None and not omit)
