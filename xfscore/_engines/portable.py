"""The reference engine: array API only, for any library and device."""

from collections.abc import Iterator

import numpy as np

from xfscore._core.arrays import Array, Place, add_at, take_rows, to_host, widened
from xfscore._core.compressed import canonical, lines_of
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.threads import spans
from xfscore._sums import (
    Comoments,
    Counts,
    Moments,
    Reduction,
    Rows,
    Sums,
    each,
    halves,
    heaviest,
    imprecise,
    merged_into,
    pooled,
    sorted_rows,
)

# Rows that share a shift. Centring them cancels at most this factor, even around an outlier.
TILE = 256
# The products of a small input with its class indicators beat sorting up to this many classes.
FEW_CLASSES = 32


def _budget(place: Place, entries: int) -> int:
    """Entries in a block: few enough for the host's cache, or enough to keep a device busy."""
    return 1 << 17 if place.xp is np else max(1 << 20, entries // 256)


def add_dense(X: Dense, rows: Rows, reduction: Reduction, sums: Sums | None) -> Sums:
    place, (n, d) = X.place, X.shape
    budget = _budget(place, n * d)
    small = place.xp is np and X.view is not None and n * d <= budget
    if small and reduction.classes <= FEW_CLASSES:
        part = _around_zero(X.view, rows, reduction)
        if part is not None:
            return part if sums is None else merged_into(sums, part, place.arange(len(part[0])))
    fresh = sums is None
    sums = reduction.zeros(place, d) if sums is None else sums
    for span, block in X.all_blocks():
        local = rows.part(span)
        order, bounds = sorted_rows(local.codes, reduction.classes)
        for classes, skip, length in _batches(np.diff(to_host(bounds)), max(budget // d, 1)):
            slots = place.put(classes, place.index)
            tiles = _tiles(place, order, bounds, slots, skip, length)
            part = pooled(_sum_tiles(place, block, local, reduction, *tiles))
            sums = merged_into(sums, part, slots, empty=fresh and not skip and not span.start)
    return sums


def _around_zero(X: Array, rows: Rows, reduction: Reduction) -> Sums | None:
    """The sums in a handful of NumPy calls; None unless they are finite and precise as they are."""
    x = widened(X).astype(np.float64)
    member = (rows.codes == np.arange(reduction.classes)[:, None]).astype(np.float64)
    if rows.weights is not None:
        member *= rows.weights
    count, linear = member.sum(axis=1, keepdims=True), member @ x
    shift, extra = np.zeros(linear.shape), []
    if rows.target is not None:
        centre = (member @ rows.target / count)[0, 0]
        t = rows.target - centre
        weighted = member * t
        extra = [shift + centre, shift + weighted.sum(), shift + weighted @ t, weighted @ x]
    if reduction.kind is Counts:
        if x.min() < 0:
            return None
        np.greater(x, 0, out=x)
    else:
        x *= x
    count = count + shift if reduction.omit else count
    sums = reduction.kind(count, shift, linear, member @ x, *extra)
    # A skipped row that overflows here leaves NaN as well.
    return sums if np.isfinite((linear + sums[3]).sum()) and not imprecise(sums).any() else None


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


def _tiles(
    place: Place, order: Array, bounds: Array, slots: Array, skip: int, length: int
) -> tuple[Array, Array, Array]:
    """Row numbers laid out as (row of tile, tile, class), their shape, and which of them count.

    A short tile is padded with its first row.
    """
    xp, tiles = place.xp, -(-length // TILE)
    height = -(-length // tiles)
    start = take_rows(bounds, slots) + skip
    end = xp.minimum(take_rows(bounds, slots + 1), start + length)
    first = start + place.arange(tiles)[:, None] * height
    position = first + place.arange(height)[:, None, None]
    real = position < end
    position = xp.where(real, position, xp.minimum(first, end - 1))
    return take_rows(order, xp.reshape(position, (-1,))), position.shape, real[..., None]


def _sum_tiles(
    place: Place,
    X: Array,
    rows: Rows,
    reduction: Reduction,
    picks: Array,
    shape: Array,
    real: Array,
) -> Sums:
    xp = place.xp

    def gather(array: Array) -> Array:
        taken = take_rows(array, picks)
        taken = widened(taken) if xp is np else taken
        return xp.reshape(xp.astype(taken, place.real, copy=False), (*shape, -1))

    x = gather(X)
    w = (
        xp.astype(real, place.real)
        if rows.weights is None
        else xp.where(real, gather(rows.weights), 0.0)
    )
    t = None if rows.target is None else gather(rows.target)
    if reduction.omit:
        missing = xp.isnan(x)
        x, w = xp.where(missing, 0.0, x), xp.where(missing, 0.0, w)
    uniform = rows.weights is None and not reduction.omit
    count = xp.sum(w, axis=0)
    shift = (x[:1, ...] if uniform else heaviest(w, x))[0, ...]
    if reduction.kind is Counts:
        shift = xp.floor(shift)
        present = xp.where(x < 0, -xp.inf, xp.astype(x > 0, place.real))
        return Counts(count, shift, xp.sum(w * (x - shift), axis=0), xp.sum(w * present, axis=0))
    z = x - shift
    wz = z if uniform else w * z  # The padding equals the shift.
    moments = Moments(count, shift, xp.sum(wz, axis=0), xp.sum(wz * z, axis=0))
    if t is None:
        return moments
    y_shift = heaviest(w, xp.broadcast_to(t, w.shape))[0, ...]
    t = t - y_shift
    fields = y_shift, xp.sum(w * t, axis=0), xp.sum(w * t * t, axis=0), xp.sum(wz * t, axis=0)
    return Comoments(*moments, *(xp.broadcast_to(field, shift.shape) for field in fields))


def sum_entries(X: Compressed, rows: Rows, reduction: Reduction, long: bool) -> Sums:
    """See ``sparse.reduce``."""
    X = canonical(X)
    place, xp, d = X.place, X.place.xp, X.shape[1]
    sums = reduction.zeros(place, d)
    first_cells, skips = rows.codes * d, bool(xp.min(rows.codes) < 0)
    flat = each(lambda field: xp.reshape(field, (-1,)), sums)
    tails = each(lambda field: place.zeros(long * field.shape[0]), flat)

    def add(name: str, cell: Array, values: Array) -> None:
        if long:  # Halves of repeated values add up without rounding.
            values, low = halves(values)
            add_at(getattr(tails, name), cell, low)
        add_at(getattr(flat, name), cell, values)

    for span in spans(X.data.shape[0], _budget(place, 8 * X.data.shape[0])):
        line, across = lines_of(X, span), xp.astype(X.indices[span], place.index)
        row, column = (line, across) if X.by_row else (across, line)
        cell, x = first_cells[row] + column, xp.astype(X.data[span], place.real, copy=False)
        if skips:
            cell, x = xp.where(cell < 0, 0, cell), xp.where(cell < 0, 0.0, x)
        w = 1.0 if rows.weights is None else rows.weights[row]
        t = None if rows.target is None else rows.target[row]
        if reduction.omit:
            missing = w * xp.astype(xp.isnan(x), place.real)
            x = xp.where(xp.isnan(x), 0.0, x)
            add("count", cell, missing)
            if t is not None:
                add("y_linear", cell, missing * t)
                add("y_square", cell, missing * t * t)
        wx = w * x
        add("linear", cell, wx)
        if reduction.kind is Counts:
            add("present", cell, xp.where(x < 0, -xp.inf, w * xp.astype(x > 0, place.real)))
        else:
            add("square", cell, wx * x)
        if t is not None:
            add("cross", cell, wx * t)
    for field, tail in zip(flat, tails, strict=True) if long else ():
        field += tail
    return sums
