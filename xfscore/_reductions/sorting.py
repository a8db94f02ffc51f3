"""What the rank reductions share: sorted columns, and the weights around their ties.

A rank is a weight. An entry's centred midrank is half of the weight below its tie, less half of
that above. Arrays here have a row for each column of X, and that column's entries along it.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arithmetic import sum_over_groups
from xfscore._core.arrays import (
    Array,
    Place,
    add_at,
    has_scatter,
    is_floating,
    is_tensor,
    namespace,
    place_of,
    to_host,
    widened,
)
from xfscore._core.columns import in_memory
from xfscore._core.compressed import canonical
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.panels import keep_temporaries
from xfscore._core.rows import Rows
from xfscore._core.search import at
from xfscore._core.threads import spans
from xfscore._reductions.base import Sums, map_fields, take_columns

# Entries that the host sorts at a time, so that their many temporaries stay in its cache.
_HOST_ENTRIES = 1 << 15
# From this many entries, NumPy's sort of keys that hold their positions beats its argsort.
_PACKED_ENTRIES = 1 << 11
# Each part of the weights holds some 35 of their bits. What this many parts leave is rounded.
_MOST_PARTS = 6


class RankRows(NamedTuple):
    """`Rows` as the rank reductions take them: a row that is skipped has the weight 0."""

    codes: Array
    n_classes: int
    weighted: bool
    # Arrays that add up to the weights. The entries of one add up without rounding, so that a
    # difference of its sums is exact, however unequal the weights are.
    weights: list[Array]
    # For each of those parts, its total in each class.
    class_weights: list[Array]
    # For a continuous y: its centred midranks, and the weighted sum of their squares.
    target: Array | None = None
    target_sum_r2: Array = 0.0
    # If NaN is omitted, so that y is ranked anew: the rows in its order, and its ties there.
    target_order: Array | None = None
    target_ties: "Runs | None" = None
    # What an engine's ``prepare`` has added for its kernels.
    for_engine: Any = None

    @classmethod
    def of(cls, rows: Rows) -> "RankRows":
        place = place_of(rows.codes)
        xp, counts = place.xp, (rows.codes >= 0) & (rows.codes < rows.n_classes)
        codes = xp.astype(xp.where(counts, rows.codes, 0), place.index, copy=False)
        if rows.weights is None:
            parts = [xp.astype(counts, place.index)]
        else:
            parts = _exact_parts(xp.where(counts, rows.weights, 0.0))
        totals = [sum_by_class(part[None, :], codes, rows.n_classes)[:, 0] for part in parts]
        return cls(codes, rows.n_classes, rows.weights is not None, parts, totals)

    def class_sizes(self) -> Array:
        """The weight of each class, as (K, 1)."""
        return total_of(self.class_weights)[:, None]


def _exact_parts(weights: Array) -> list[Array]:
    xp = namespace(weights)
    parts: list[Array] = []
    while len(parts) < _MOST_PARTS - 1 and 0 < (size := float(xp.sum(xp.abs(weights)))) < np.inf:
        # Adding a large number rounds to a grid on which all sums up to that size lie.
        parts.append((weights + 4 * size) - 4 * size)
        weights = weights - parts[-1]
    return parts if size == 0 else [*parts, weights]


def total_of(parts: list[Array]) -> Array:
    """The sum of the parts of some weights, as floats."""
    place = place_of(parts[0])
    return place.put(sum(parts[1:], parts[0]), place.real)


def sum_by_class(values: Array, codes: Array, n_classes: int) -> Array:
    """The (K, columns) sums of the entries by their codes."""
    place, width = place_of(values), values.shape[0]
    xp = place.xp
    if n_classes == 1:
        return sum_over_groups(values.T)[None, :]
    if xp is np:
        cells = codes if width == 1 else codes + np.arange(0, width * n_classes, n_classes)[:, None]
        sums = np.bincount(cells.reshape(-1), values.reshape(-1), width * n_classes)
        return np.ascontiguousarray(sums.reshape(width, n_classes).T, values.dtype)
    if not has_scatter(values):
        by_class = [xp.sum(xp.where(codes == c, values, 0), axis=1) for c in range(n_classes)]
        return xp.stack(by_class)
    cells = xp.reshape(codes * width + place.arange(width)[:, None], (-1,))
    sums = xp.zeros(n_classes * width, dtype=values.dtype, device=place.device)
    add_at(sums, cells, xp.reshape(values, (-1,)))
    return xp.reshape(sums, (n_classes, width))


def picked(array: Array, positions: Array) -> Array:
    """The entries of each column at some positions. A 1-D array is shared by all columns."""
    xp = namespace(array)
    if array.ndim == 1 or array.shape[0] == 1:
        return at(array, positions)
    if xp is np and array.flags.c_contiguous:  # Twice as quick as take_along_axis.
        return array.take(positions + np.arange(0, array.size, array.shape[1])[:, None])
    return xp.take_along_axis(array, positions, axis=1)


def sort_with_order(values: Array, repeatable: bool = False) -> tuple[Array, Array]:
    """Each column in ascending order, and the positions that sort it. It must hold no NaN.

    With ``repeatable``, NumPy orders a column's ties in one way, whatever columns are beside it.
    """
    xp, n = namespace(values), values.shape[1]
    if xp is not np or (values.size < _PACKED_ENTRIES and not repeatable):
        order = xp.argsort(values, axis=1, stable=False)
        return picked(values, order), order
    # Integers in the order of the values, whose last bits make way for their positions.
    keys, last_bits = values.astype(np.float64, order="C").view(np.int64), 2 ** n.bit_length() - 1
    if keys.min() < 0:
        keys ^= (keys >> 63) & (2**63 - 1)
    keys &= ~last_bits
    keys |= np.arange(n)
    keys.sort(axis=1)
    order = np.bitwise_and(keys, last_bits, out=keys)
    ordered = picked(values, order)
    # Values that differ in those bits alone may be out of order. A stable sort is quick if few are.
    if descents := np.count_nonzero(ordered[:, 1:] < ordered[:, :-1]):
        mended = ordered.argsort(axis=1, stable=repeatable or 64 * descents < values.size)
        return picked(ordered, mended), picked(order, mended)
    return ordered, order


class Runs(NamedTuple):
    """For each entry, where the run of equal neighbours that it belongs to starts and stops."""

    start: Array
    stop: Array

    @classmethod
    def of(cls, *keys: Array) -> "Runs":
        """The runs in which all the keys are equal."""
        place, (width, length) = place_of(keys[0]), keys[0].shape
        xp = place.xp
        differs = keys[0][:, 1:] != keys[0][:, :-1]
        for key in keys[1:]:
            differs = differs | (key[:, 1:] != key[:, :-1])
        yes = xp.ones((width, 1), dtype=xp.bool, device=place.device)
        is_first = xp.reshape(xp.concat([yes, differs], axis=1), (-1,))
        (bounds,) = xp.nonzero(xp.concat([is_first, yes[0, :]]))
        run = xp.reshape(xp.cumulative_sum(xp.astype(is_first, place.index)), (width, length))
        offset = place.arange(width)[:, None] * length
        return cls(picked(bounds, run - 1) - offset, picked(bounds, run) - offset)


class Around(NamedTuple):
    """For each entry, the weight below its tie, in it and above it."""

    below: Array
    tied: Array
    above: Array

    @classmethod
    def of(cls, weights: list[Array], ties: Runs, within: Runs | None = None) -> "Around":
        """From the parts of the weights: in the whole column, or ``within`` longer runs."""
        xp, parts = namespace(ties.start), []
        for part in weights:
            running = xp.cumulative_sum(part, axis=1, include_initial=True)
            start, stop = (picked(running, bound) for bound in ties)
            if within is None:
                parts.append((start, stop - start, running[:, -1:] - stop))
            else:
                first, last = (picked(running, bound) for bound in within)
                parts.append((start - first, stop - start, last - stop))
        return cls(*(total_of(list(field)) for field in zip(*parts, strict=True)))

    def rank(self) -> Array:
        """The centred midrank."""
        return (self.below - self.above) * 0.5


class Entries(NamedTuple):
    """Some columns, made equally long. Padding, NaN and skipped rows have no weight."""

    values: Array
    codes: Array
    weights: list[Array]
    # The row of each entry, or n for one that stands for no single row; None if X is dense.
    rows: Array | None
    # For each column, whether it has NaN in a row that counts; None if no entry is NaN.
    has_nan: Array | None

    def flagged(self, sums: Array) -> Array:
        """Sums with a place for each column, and NaN there if the column has some."""
        if self.has_nan is None:
            return sums
        xp = namespace(sums)
        return xp.where(self.has_nan, xp.nan, sums)


def reduce_dense(X: Dense, rows: RankRows, reduce: Callable[[Entries], Sums]) -> Sums:
    """The sums of X, from a function that gives those of some columns' entries."""
    (n, d), xp = X.shape, X.place.xp
    view: Array = in_memory(X).view

    def entries(span: slice) -> Entries:
        values = sortable(np.ascontiguousarray(view[:, span].T) if xp is np else view[:, span].T)
        return _without_nan(values, rows.codes, rows.weights, None)

    if xp is np and n * d >= _PACKED_ENTRIES:
        keep_temporaries(1 << 23)
    width = max(_HOST_ENTRIES // n, 1) if xp is np else d
    return _side_by_side([reduce(entries(span)) for span in spans(d, width)])


def reduce_sparse(X: Compressed, rows: RankRows, reduce: Callable[[Entries], Sums]) -> Sums:
    """The same for CSC."""
    reduced = [(columns, reduce(entries)) for columns, entries in sparse_entries(X, rows)]
    place, groups, parts = X.place, [pair[0] for pair in reduced], [pair[1] for pair in reduced]
    if len(parts) == 1:
        return parts[0]
    positions = np.concatenate(groups).argsort()
    return take_columns(_side_by_side(parts), place.put(positions, place.index))


def sparse_entries(X: Compressed, rows: RankRows) -> Iterator[tuple[np.ndarray, Entries]]:
    """Groups of CSC's columns. The absent rows of a class are one entry, a zero of their weight."""
    X = canonical(X)
    indptr = to_host(X.indptr).astype(np.int64)
    for columns in _of_like_size(np.diff(indptr), rows.n_classes, X.place):
        yield columns, _padded(X, rows, indptr[columns], indptr[columns + 1])


def _of_like_size(sizes: np.ndarray, n_classes: int, place: Place) -> Iterator[np.ndarray]:
    """Groups of columns that need little padding to be equally long."""
    lengths = sizes + n_classes
    if lengths.max() * len(sizes) <= _HOST_ENTRIES:
        yield np.arange(len(sizes))
        return
    octaves = np.log2(lengths).astype(int)
    for octave in np.unique(octaves):
        (columns,) = np.nonzero(octaves == octave)
        width = max(_HOST_ENTRIES >> octave, 1) if place.xp is np else len(columns)
        yield from (columns[span] for span in spans(len(columns), width))


def _padded(X: Compressed, rows: RankRows, starts: np.ndarray, stops: np.ndarray) -> Entries:
    place, xp, n_classes, width = X.place, X.place.xp, rows.n_classes, len(starts)
    entry = place.put(starts[:, None], place.index) + place.arange(int((stops - starts).max()))
    is_stored = entry < place.put(stops[:, None], place.index)
    entry = xp.where(is_stored, entry, 0)
    row = xp.astype(picked(X.indices, entry), place.index)
    values, codes = sortable(picked(X.data, entry)), picked(rows.codes, row)
    stored = [xp.where(is_stored, picked(part, row), 0) for part in rows.weights]

    def then_absent(of_stored: Array, of_absent: Array) -> Array:
        return xp.concat([of_stored, xp.broadcast_to(of_absent, (width, n_classes))], axis=1)

    weights = [
        then_absent(part, total - sum_by_class(part, codes, n_classes).T)
        for part, total in zip(stored, rows.class_weights, strict=True)
    ]
    zero = sortable(xp.zeros(1, dtype=X.data.dtype, device=place.device))
    row = then_absent(xp.where(is_stored, row, X.shape[0]), place.arange(1) + X.shape[0])
    codes = then_absent(codes, place.arange(n_classes))
    return _without_nan(then_absent(values, zero), codes, weights, row)


def _without_nan(values: Array, codes: Array, weights: list[Array], rows: Array | None) -> Entries:
    xp = namespace(values)
    is_float = values.dtype.kind == "f" if xp is np else is_floating(values)
    if not is_float or not xp.any(is_nan := xp.isnan(values)):
        return Entries(values, codes, weights, rows, None)
    has_nan = xp.any(is_nan & (total_of(weights) > 0), axis=1)
    weights = [xp.where(is_nan, 0, part) for part in weights]
    return Entries(xp.where(is_nan, 0.0, values), codes, weights, rows, has_nan)


def sortable(values: Array) -> Array:
    """The values in the same order, in a dtype that their library sorts, and sorts quickly."""
    xp = namespace(values)
    if xp is np:
        values = widened(values)
        if values.itemsize >= 4:
            return values
        return values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    if str(values.dtype).endswith("float16"):
        return xp.astype(values, xp.float32)
    if values.dtype == xp.bool or getattr(values, "itemsize", 4) < 4:
        return xp.astype(values, xp.int32)
    if is_tensor(values) and not values.dtype.is_signed:  # torch compares no wide unsigned type.
        if values.itemsize == 4:
            return xp.astype(values, xp.int64)
        return values.view(sys.modules["torch"].int64) ^ -(2**63)
    return values


def _side_by_side(parts: list[Sums]) -> Sums:
    """The sums of all columns, from parts whose fields all have a place for each column."""
    if len(parts) == 1:
        return parts[0]
    return map_fields(lambda *fields: namespace(fields[0]).concat(fields, axis=-1), *parts)
