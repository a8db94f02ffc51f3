"""Rank sums by class: what the tests of Mann and Whitney, and of Kruskal and Wallis, need.

Rows are ranked within a *pool*: all rows, or with a reference, each class together with it. For a
pool of weight N whose ties have the weights t and the centred midranks r,

    sum(w r^2) = (N^3 - sum(t^3)) / 12        sum(w r^3) = -sum(t^3 r) / 4

With a reference, t = a + b and N = A + B are split into the class's part and the reference's.
Expanding the cubes leaves terms of the reference alone, which all pools share, and terms for each
entry of the class. So one sort of a column serves all pools, and nothing large is subtracted.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from xfscore._core import columns
from xfscore._core.arithmetic import has_finite_sum
from xfscore._core.arrays import Array, namespace
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows
from xfscore._inputs import Batch
from xfscore._reductions import sorting
from xfscore._reductions.base import Fault, Reduction, Sums
from xfscore._reductions.midranks import Midranks
from xfscore._reductions.sorting import (
    Around,
    Entries,
    RankRows,
    Runs,
    picked,
    sort_with_order,
    sum_by_class,
    total_of,
)


class RankSums(NamedTuple):
    count: Array
    # The weighted sum of each class's centred midranks; NaN for a feature with NaN, unless omitted.
    rank_sum: Array
    # The sums of r^2 and r^3 over the pool: (1, d), or (K, d) with a reference.
    sum_r2: Array
    sum_r3: Array


@dataclass(frozen=True)
class SortingReduction(Reduction):
    """A reduction that sorts each column. Its second field is NaN where X is."""

    mergeable = False

    def prepare(self, batch: Batch, rows: Rows) -> RankRows:
        prepared = RankRows.of(rows)
        if prepared.weighted:
            _check_range(prepared.class_sizes())
        return prepared

    def panel_width(self, X: Dense | Compressed, n_classes: int) -> int:
        return columns.panel_width(X, n_classes)

    def is_finite(self, sums: Sums) -> Array:
        xp = namespace(sums.count)
        return ~xp.any(xp.isnan(sums[1]), axis=0)

    def find_fault(self, sums: Sums, nan_policy: str) -> Fault | None:
        """Infinity is no fault: it has its place in the order."""
        if nan_policy != "raise" or has_finite_sum(sums[1]):
            return None
        message = "X has NaN in {columns}. Pass nan_policy='omit' to leave NaN out, or replace it."
        return Fault.where(~self.is_finite(sums), message)


def _check_range(count: Array) -> None:
    """Refuses weights whose fourth powers leave the range of floats."""
    xp = namespace(count)
    limits = xp.finfo(count.dtype)
    is_large = not float(xp.sum(count)) < float(limits.max) ** 0.25
    if is_large or float(xp.min(count)) < float(limits.smallest_normal) ** 0.25:
        raise ValueError(
            f"sample_weight is too {'large' if is_large else 'small'} to rank by. Weights are "
            "counts: scale them so that their mean is about 1."
        )


@dataclass(frozen=True)
class RankReduction(SortingReduction):
    # The position of the class with which each other is pooled; None pools all rows.
    reference: int | None = None

    fields = RankSums

    def reduce_dense(self, X: Dense, rows: Any) -> RankSums:
        return self._with_count(sorting.reduce_dense(X, rows, partial(self._sums, rows)), rows)

    def reduce_sparse(self, X: Compressed, rows: Any) -> RankSums:
        return self._with_count(sorting.reduce_sparse(X, rows, partial(self._sums, rows)), rows)

    def _with_count(self, sums: RankSums, rows: RankRows) -> RankSums:
        return sums if self.omit else sums._replace(count=rows.class_sizes())

    def _sums(self, rows: RankRows, entries: Entries) -> RankSums:
        n_classes = rows.n_classes
        if self.reference is None:
            rank_sum, sum_r2, sum_r3 = _in_one_pool(entries, n_classes)
        else:
            rank_sum, sum_r2, sum_r3 = _in_pairs(entries, n_classes, self.reference)
        if not self.omit:  # The count is a placeholder of the right width.
            return RankSums(sum_r2, entries.flagged(rank_sum), sum_r2, sum_r3)
        if entries.has_nan is None:
            count = rows.class_sizes() + namespace(rank_sum).zeros_like(rank_sum)
        else:
            count = total_of([sum_by_class(w, entries.codes, n_classes) for w in entries.weights])
        return RankSums(count, rank_sum, sum_r2, sum_r3)


def _in_one_pool(entries: Entries, n_classes: int) -> tuple[Array, Array, Array]:
    ranks = Midranks.of(entries.values, entries.weights)
    rank_sum = sum_by_class(ranks.weighted, ranks.aligned(entries.codes), n_classes)
    return rank_sum, ranks.sum_r2()[None, :], ranks.sum_r3()[None, :]


def _in_pairs(entries: Entries, n_classes: int, reference: int) -> tuple[Array, Array, Array]:
    values, order = sort_with_order(entries.values)
    codes, *weights = (picked(field, order) for field in (entries.codes, *entries.weights))
    xp, ties = namespace(values), Runs.of(values)
    parts = [xp.where(codes == reference, part, 0) for part in weights]
    base, base_weight = Around.of(parts, ties), total_of(parts)
    cubes = base_weight * base.tied * base.tied
    shared_r2 = xp.sum(base_weight * base.rank() ** 2, axis=1)
    shared_r3 = xp.sum(cubes * base.rank(), axis=1)
    cube_rank = Around.of([cubes], ties).rank()

    # By class, and within a class by value.
    narrow = xp.int16 if n_classes < 2**15 else xp.int32  # Which a radix sort takes.
    order = xp.argsort(xp.astype(codes, narrow), axis=1, stable=True)
    values, codes, cube_rank = (picked(field, order) for field in (values, codes, cube_rank))
    base = Around(*(picked(field, order) for field in base))
    weights = [picked(part, order) for part in weights]
    own, weight = Around.of(weights, Runs.of(codes, values), Runs.of(codes)), total_of(weights)

    rank_sum, r2, r3 = (
        sum_by_class(weight * term, codes, n_classes) for term in pair_terms(own, base, cube_rank)
    )
    return rank_sum, shared_r2 + r2 / 12, (shared_r3 + r3) * -0.25


def pair_terms(own: Any, base: Any, cube_rank: Array) -> tuple[Array, Array, Array]:
    """What a unit of weight adds to its class's rank sum, 12 sum(w r^2) and -4 sum(w r^3).

    ``own`` and ``base`` are the weights below, in and above its tie, of its class and of the
    reference. ``cube_rank`` is its centred midrank if each tie weighed b^3.
    The Numba kernel calls this too, with numbers.
    """
    (a_below, a, a_above), (b_below, b, b_above) = own, base
    a_others, b_others = a_below + a_above, b_below + b_above
    base_rank, own_rank = (b_below - b_above) * 0.5, (a_below - a_above) * 0.5
    r2 = a_others * (a_others + 2 * a + 3 * b) + 3 * b_others * (a_others + a + b_others + 2 * b)
    r3 = (a * a + 3 * b * (a + b)) * (own_rank + base_rank) - cube_rank
    return base_rank, r2, r3
