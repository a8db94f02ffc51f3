"""The centred midranks of some columns, each ranked as a whole.

An entry's centred midrank is half of the weight below its tie, less half of that above. Arrays here
have a row for each column of X, and that column's entries along it.

All small input is ranked by NumPy, so it has two quicker ways than the array API's.
"""

from typing import NamedTuple

import numpy as np

from xfscore._core.arrays import Array, namespace
from xfscore._reductions.sorting import Around, Runs, picked, sort_with_order, total_of


class Midranks(NamedTuple):
    rank: Array
    # The entry that each rank belongs to; None if the ranks are in the order of the entries.
    order: Array | None
    # Each rank times the weight of its entry.
    weighted: Array

    @classmethod
    def of(cls, values: Array, weights: list[Array], repeatable: bool = False) -> "Midranks":
        """``weights`` are the exact parts of each entry's weight, or of each row's.

        With ``repeatable``, NumPy rounds a column's ranks in one way, whatever is beside it.
        """
        if not isinstance(values, np.ndarray):
            return _portably(values, weights)
        first = weights[0]
        weighs_one = first.ndim == 1 and first.dtype.kind == "i" and (first == 1).all()
        weight = None if weighs_one else total_of(weights)
        repeatable = repeatable and first.dtype.kind == "f"  # Numbers of rows are not rounded.
        if values.dtype.kind in "iu" and not repeatable:
            low, high = values.min(), values.max()
            if (n_levels := int(high) - int(low) + 1) <= values.shape[1]:
                return _by_counting(values - low, n_levels, weight)
        return _of_sorted(*sort_with_order(values, repeatable), weight)

    def aligned(self, of_entries: Array) -> Array:
        """Something that each entry or each row has, in the order of the ranks."""
        return of_entries if self.order is None else picked(of_entries, self.order)

    def of_entries(self) -> Array:
        """The ranks in the order of the entries."""
        if self.order is None:
            return self.rank
        xp = namespace(self.rank)
        if xp is not np:
            return picked(self.rank, xp.argsort(self.order, axis=1, stable=False))
        ranks = np.empty_like(self.rank)
        ranks.reshape(-1)[self.order + _row_starts(*ranks.shape)] = self.rank
        return ranks

    def sum_r2(self) -> Array:
        return sum_of_row_products(self.weighted, self.rank)

    def sum_r3(self) -> Array:
        return sum_of_row_products(self.weighted * self.rank, self.rank)


def sum_of_row_products(a: Array, b: Array) -> Array:
    """``sum(a * b, axis=-1)``."""
    xp = namespace(a)
    return np.einsum("...i,...i->...", a, b) if xp is np else xp.sum(a * b, axis=-1)


def _portably(values: Array, weights: list[Array]) -> Midranks:
    ordered, order = sort_with_order(values)
    weights = [picked(part, order) for part in weights]
    rank = Around.of(weights, Runs.of(ordered)).rank()
    return Midranks(rank, order, total_of(weights) * rank)


def _by_counting(levels: np.ndarray, n_levels: int, weight: np.ndarray | None) -> Midranks:
    """For whole numbers from 0 that are below ``n_levels``. It needs no sort."""
    width = len(levels)
    cells = np.add(levels, _row_starts(width, n_levels), dtype=np.intp, casting="unsafe")
    weights = None if weight is None else np.broadcast_to(weight, cells.shape).reshape(-1)
    of_level = np.bincount(cells.reshape(-1), weights, width * n_levels).reshape(width, n_levels)
    below, above = _below_and_above(of_level)
    rank = ((below - above) * 0.5).take(cells)
    return Midranks(rank, None, rank if weight is None else rank * weight)


def _of_sorted(ordered: np.ndarray, order: np.ndarray, weight: np.ndarray | None) -> Midranks:
    width, n = ordered.shape
    # With the columns laid end to end, each tie is a run from one bound to the next.
    is_bound = np.ones(width * n + 1, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_bound[:-1].reshape(width, n)[:, 1:])
    (bounds,) = is_bound.nonzero()
    starts, stops = bounds[:-1], bounds[1:]

    def spread(of_ties: np.ndarray) -> np.ndarray:
        has_ties = len(of_ties) < width * n
        return (of_ties.repeat(stops - starts) if has_ties else of_ties).reshape(width, n)

    if weight is None:
        rank = spread((starts + stops) * 0.5)
        rank -= _row_starts(width, n) + n / 2
        return Midranks(rank, order, rank)
    weight = picked(weight, order)
    below, above = _below_and_above(weight)
    rank = spread((below.take(starts) - above.take(stops - 1)) * 0.5)
    return Midranks(rank, order, rank * weight)


def _below_and_above(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight before and after each entry of a row. A total less the first would cancel."""
    below, above = np.zeros((2, *weight.shape), weight.dtype)
    weight[:, :-1].cumsum(axis=1, out=below[:, 1:])
    weight[:, :0:-1].cumsum(axis=1, out=above[:, -2::-1])
    return below, above


def _row_starts(n_rows: int, length: int) -> np.ndarray:
    """Where each row of a flattened array starts, as a column."""
    return np.arange(0, n_rows * length, length)[:, None]
