"""Where whole columns are cut into bins.

A column with at most ``bins`` distinct values, or one of levels, gets a bin for each value.
Otherwise a value's bin is ``floor(bins * (midrank - 1/2) / n)``. The tie that holds the j-th
quantile then lies just below edge j or just above it, so only those ties need to be looked at.

An edge is the largest value of the bin below it. Arrays have a row for each column of X.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xfscore._core.arrays import Array, is_tensor, namespace, place_of, take_rows, to_host
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.search import at, search_rows
from xfscore._core.threads import run_all, spans
from xfscore._reductions.bins import BinRows
from xfscore._reductions.sorting import picked, sort_with_order, sortable, sparse_entries, total_of

# Entries that the host sorts at a time: bare, and with weights, which take many temporaries.
_HOST_ENTRIES, _WEIGHTED_ENTRIES = 3 << 19, 1 << 17
# Columns with fewer edges than this share a table of counts, however they differ.
_FEW_EDGES = 32
# Levels that are whole numbers in so short a range are counted as they are, without a sort.
_SHORT_RANGE = 256
# Picking the entries near the quantiles beats a sort for a column that is at least so long, and has
# at most so many bins, if most entries of a sample of this size differ.
_LONG_COLUMN, _FEW_BINS, _SAMPLE = 3 << 16, 64, 256

# What an engine may offer. From a contiguous column, a finite central value and ``bins``, it picks
# the ties that hold the quantiles, the tie below each and the highest one; and maybe others, but no
# NaN. It gives the picks in order, and for each how many entries below it were not picked.
NearQuantiles: TypeAlias = Callable[[np.ndarray, float, int], tuple[np.ndarray, np.ndarray]]
# Some columns, their edges one after the other, and how many each has.
_Group: TypeAlias = tuple[np.ndarray, Array, np.ndarray]


class Edges(NamedTuple):
    """Column j has ``sizes[j]`` edges, which start at ``values[starts[j]]``."""

    values: Array
    starts: np.ndarray
    sizes: np.ndarray

    def runs(self) -> list[slice]:
        """Runs of columns with about as many edges, so that none widens the counts of others."""
        return _runs(np.frexp(np.maximum(self.sizes, _FEW_EDGES - 1))[1])

    def table(self, columns: slice) -> Array:
        """The edges of some columns as `BinReduction` takes them."""
        place, starts, sizes = place_of(self.values), self.starts[columns], self.sizes[columns]
        if len(sizes) == 1:
            return self.values[int(starts[0]) : int(starts[0] + sizes[0])][None, :]
        slots = np.arange(sizes.max())
        positions = np.where(slots < sizes[:, None], starts[:, None] + slots, -1)
        positions = place.put(positions, place.index)
        is_edge = positions >= 0
        edges = at(self.values, place.xp.where(is_edge, positions, 0))
        return place.xp.where(is_edge, edges, _largest(edges))


class _Sorted(NamedTuple):
    """Columns in ascending order. Entries that do not count have been made the largest."""

    values: Array
    # Shape (columns, 1): how many entries count.
    size: Array
    # The weight before each position, and after the last; None if each entry weighs 1.
    cumulative: Array | None = None

    def take(self, columns: np.ndarray) -> "_Sorted":
        if len(columns) == self.values.shape[0]:
            return self
        place = place_of(self.values)
        index = place.put(columns, place.index)
        return _Sorted._make(None if field is None else take_rows(field, index) for field in self)

    def weight_before(self, positions: Array) -> Array:
        return positions if self.cumulative is None else picked(self.cumulative, positions)


def whole_number_edges(
    X: Dense | Compressed, bins: int, is_levels: np.ndarray
) -> np.ndarray | None:
    """Edges for all columns, if X holds integers in so short a range that each has a bin."""
    most = max(bins, min(_SHORT_RANGE, X.shape[0] // 16)) if is_levels.all() else bins
    bounds = _bounds(X.view if isinstance(X, Dense) else X.data, min(most, _SHORT_RANGE))
    if bounds is not None and isinstance(X, Compressed):
        bounds = min(bounds[0], 0), max(bounds[1], 0)
    if bounds is None or bounds[1] - bounds[0] >= most or max(map(abs, bounds)) >= 2**24:
        return None
    return np.arange(*bounds, dtype=np.float64)


def _bounds(values: Any, most: int) -> tuple[int, int] | None:
    """Bounds on integers; None for floats, or as soon as they are known to span ``most``."""
    xp, name = namespace(values), str(values.dtype)
    if name.endswith("bool"):
        return 0, 1
    is_wide_unsigned = is_tensor(values) and not values.dtype.is_signed and values.itemsize > 1
    if "float" in name or is_wide_unsigned or 0 in values.shape:  # torch has no max of those.
        return None
    if xp is not np:
        return int(xp.min(values)), int(xp.max(values))
    low, high = int(values[:16].min()), int(values[:16].max())
    if high - low >= most:
        return None
    if values.ndim == 2 and abs(values.strides[0]) < abs(values.strides[1]):
        values = values.T
    is_least_known = low == 0 and values.dtype.kind == "u"

    def of_block(span: slice) -> tuple[int, int]:
        return 0 if is_least_known else int(values[span].min()), int(values[span].max())

    height = max((1 << 22) * len(values) // values.nbytes, 1)
    lows, highs = zip(*run_all(of_block, spans(len(values), height)), strict=True)
    return min(lows), max(highs)


def find_edges(
    X: Dense | Compressed,
    rows: BinRows,
    bins: int,
    is_levels: np.ndarray,
    near_quantiles: NearQuantiles | None = None,
) -> Edges:
    """The edges of a panel of whole columns, which has a view or is CSC."""
    starts, sizes = np.zeros((2, X.shape[1]), np.int64)
    values, stored = [], 0
    is_long = _LONG_COLUMN <= X.shape[0] < 2**32 and bins <= _FEW_BINS and rows.weights is None
    if near_quantiles and is_long and isinstance(X, Dense):
        groups = _of_long_columns(X, rows, bins, is_levels, near_quantiles)
    else:
        groups = _by_sorting(X, rows, bins, is_levels)
    for columns, edges, n_edges in groups:
        sizes[columns], starts[columns] = n_edges, stored + n_edges.cumsum() - n_edges
        values.append(edges)
        stored += edges.shape[0]
    return Edges(values[0] if len(values) == 1 else X.place.xp.concat(values), starts, sizes)


def _by_sorting(
    X: Dense | Compressed, rows: BinRows, bins: int, is_levels: np.ndarray
) -> Iterator[_Group]:
    for columns, ordered in _sorted_columns(X, rows):
        for chosen, edges, n_edges in _edges_of(ordered, bins, is_levels[columns]):
            yield columns[chosen], edges, n_edges


def _of_long_columns(
    X: Dense, rows: BinRows, bins: int, is_levels: np.ndarray, near_quantiles: NearQuantiles
) -> Iterator[_Group]:
    view: Array = X.view
    step = max(len(view if rows.kept is None else rows.kept) // _SAMPLE, 1)
    sample = _sort(sortable(view[::step] if rows.kept is None else view[rows.kept[::step]]).T)
    ends_tie = _ends_tie(sample)
    is_spread = ~is_levels & (np.count_nonzero(ends_tie, axis=1) > 0.75 * _SAMPLE)
    for j in np.flatnonzero(is_spread):
        distinct = sample.values[j, :-1][ends_tie[j]]
        column = sortable(view[:, j] if rows.kept is None else view[:, j][rows.kept])
        centre = float(distinct[len(distinct) // 2])
        picks, skipped = near_quantiles(np.ascontiguousarray(column), centre, bins)
        # The entries that were skipped go to the weight of the next pick.
        cumulative = np.arange(len(picks) + 1)
        cumulative[1:] += skipped
        ordered = _Sorted(picks[None, :], np.array([[len(picks)]]), cumulative[None, :])
        yield np.array([j]), *_listed(*_quantile_edges(ordered, bins))
    for run in _runs(is_spread):
        if not is_spread[run.start]:
            for columns, edges, n_edges in _by_sorting(X.columns(run), rows, bins, is_levels[run]):
                yield run.start + columns, edges, n_edges


def _runs(values: np.ndarray) -> list[slice]:
    """The runs of equal neighbours."""
    cuts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    return [slice(*pair) for pair in pairwise(cuts)]


def _listed(candidates: Array, is_edge: Array) -> tuple[Array, np.ndarray]:
    """The edges one after the other, and how many each column has."""
    return candidates[is_edge], to_host(namespace(is_edge).count_nonzero(is_edge, axis=1))


def _largest(like: Array) -> Array:
    place = place_of(like)
    xp = place.xp
    top = xp.inf if xp.isdtype(like.dtype, "real floating") else xp.iinfo(like.dtype).max
    return xp.full((), top, dtype=like.dtype, device=place.device)


def _sorted_columns(X: Dense | Compressed, rows: BinRows) -> Iterator[tuple[np.ndarray, _Sorted]]:
    if isinstance(X, Compressed):
        for columns, entries in sparse_entries(X, rows.pooled):
            yield columns, _sort_weighted(entries.values, entries.weights)
        return
    (n, d), xp = X.shape, X.place.xp
    assert X.view is not None
    entries_at_a_time = _HOST_ENTRIES if rows.weights is None else _WEIGHTED_ENTRIES
    for span in spans(d, max(entries_at_a_time // n, 1) if xp is np else d):
        values, columns = sortable(X.view[:, span].T), np.arange(span.start, span.stop)
        if rows.weights is not None:
            yield columns, _sort_weighted(values, rows.pooled.weights)
        else:
            yield columns, _sort(values if rows.kept is None else take_rows(values.T, rows.kept).T)


def _sort(values: Array) -> _Sorted:
    place, (width, n) = place_of(values), values.shape
    xp, size = place.xp, place.xp.full((width, 1), n, dtype=place.index, device=place.device)
    may_have_nan = xp.isdtype(values.dtype, "real floating")
    if xp is np:
        values = np.array(values, order="C")
        values.sort(axis=1)
        may_have_nan = may_have_nan and np.isnan(values[:, -1]).any()  # NumPy sorts NaN last.
    if may_have_nan:
        is_nan = xp.isnan(values)
        values = xp.where(is_nan, xp.inf, values)
        size = size - xp.count_nonzero(is_nan, axis=1)[:, None]
    return _Sorted(values if xp is np else xp.sort(values, axis=1, stable=False), size)


def _sort_weighted(values: Array, weights: list[Array]) -> _Sorted:
    """``weights`` are the exact parts of each entry's weight, or of each row's."""
    xp = namespace(values)
    counts = (total_of(weights) > 0) & (values == values)
    values = xp.where(counts, values, _largest(values))
    ordered, order = sort_with_order(values)
    running = [
        xp.cumulative_sum(picked(xp.where(counts, part, 0), order), axis=1, include_initial=True)
        for part in weights
    ]
    size = xp.count_nonzero(counts, axis=1)[:, None]
    return _Sorted(ordered, size, sum(running[1:], running[0]))


def _edges_of(ordered: _Sorted, bins: int, is_levels: np.ndarray) -> Iterator[_Group]:
    """The columns that get a bin for each value, and those that are cut at their quantiles."""
    xp, by_value = namespace(ordered.values), is_levels | (bins >= ordered.values.shape[1])
    unsure = np.flatnonzero(~by_value)
    if len(unsure):
        unsure = unsure[~to_host(_shows_many_values(ordered.take(unsure), bins))]
    if len(unsure):
        by_value[unsure] = to_host(xp.count_nonzero(_ends_tie(ordered.take(unsure)), axis=1)) < bins
    for columns in np.flatnonzero(by_value), np.flatnonzero(~by_value):
        if not len(columns):
            continue
        own = ordered.take(columns)
        if by_value[columns[0]]:
            yield columns, *_listed(own.values[:, :-1], _ends_tie(own))
        else:
            yield columns, *_listed(*_quantile_edges(own, bins))


def _shows_many_values(ordered: _Sorted, bins: int) -> Array:
    """Whether ``bins + 1`` evenly spread entries of a column all differ, as they mostly do."""
    place = place_of(ordered.values)
    last = place.xp.where(ordered.size > 0, ordered.size - 1, 0)
    probes = picked(ordered.values, place.arange(bins + 1) * last // bins)
    return place.xp.all(probes[:, 1:] != probes[:, :-1], axis=1)


def _ends_tie(ordered: _Sorted) -> Array:
    """For each position but the last, whether a larger value that counts comes next."""
    place, (values, size, _) = place_of(ordered.values), ordered
    differs = values[:, 1:] != values[:, :-1]
    if place.xp is np and size.min() == values.shape[1]:
        return differs
    return differs & (place.arange(values.shape[1] - 1) < size - 1)


def _quantile_edges(ordered: _Sorted, bins: int) -> tuple[Array, Array]:
    """``bins - 1`` values of each column, and which of them are edges: not all differ."""
    place, (values, size, cumulative) = place_of(ordered.values), ordered
    xp = place.xp
    total = size if cumulative is None else cumulative[:, -1:]
    # With fractional weights, a midrank within rounding of a quantile lies on it.
    is_whole = not xp.isdtype(total.dtype, "real floating")
    slack: Any = 1 if is_whole else 1 - 8 * float(xp.finfo(total.dtype).eps)
    bins_times_quantile = xp.astype(place.arange(bins)[1:], total.dtype) * total
    position = bins_times_quantile // bins if is_whole else bins_times_quantile / bins
    if cumulative is not None:
        position = search_rows(cumulative, position, inclusive=True) - 1
    tie = picked(values, xp.where(position < size, position, size - 1))
    start, stop = search_rows(values, tie), search_rows(values, tie, inclusive=True)
    twice_middle = ordered.weight_before(start) + ordered.weight_before(
        xp.minimum(stop, size) if cumulative is None else stop
    )
    lies_above = bins * twice_middle >= 2 * slack * bins_times_quantile
    # The lowest tie has no value below it. If it reaches so far, it ends a bin itself.
    edges = xp.where(lies_above, picked(values, xp.where(start > 0, start - 1, 0)), tie)
    following = xp.concat([edges[:, 1:], picked(values, size - 1)], axis=1)
    return edges, edges < following
