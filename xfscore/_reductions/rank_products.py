"""Sums of products of the centred midranks of each feature and of a continuous y."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import HOST, Array, namespace, place_of, to_host
from xfscore._core.compressed import canonical
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, vectors
from xfscore._reductions import sorting
from xfscore._reductions.midranks import Midranks, sum_of_row_products
from xfscore._reductions.ranks import SortingReduction
from xfscore._reductions.sorting import (
    Around,
    Entries,
    RankRows,
    Runs,
    picked,
    sort_with_order,
    total_of,
)


class RankProducts(NamedTuple):
    """Each has the shape (1, d)."""

    count: Array
    # NaN for a feature with NaN, unless that is omitted.
    cross: Array
    sum_r2: Array
    y_sum_r2: Array


@dataclass(frozen=True)
class RankProductReduction(SortingReduction):
    fields = RankProducts

    def prepare(self, batch: Batch, rows: Rows) -> RankRows:
        prepared, y = super().prepare(batch, rows), _unrounded(batch, rows)[None, :]
        ranks = Midranks.of(y, prepared.weights)
        target, sum_r2 = ranks.of_entries()[0, :], ranks.sum_r2()[0]
        prepared = prepared._replace(target=target, target_sum_r2=sum_r2)
        if not self.omit:
            return prepared
        order = sort_with_order(y)[1] if ranks.order is None else ranks.order
        return prepared._replace(target_order=order[0, :], target_ties=Runs.of(picked(y, order)))

    def reduce_dense(self, X: Dense, rows: Any) -> RankProducts:
        def reduce(entries: Entries) -> RankProducts:
            if not self.omit or entries.has_nan is None:
                return _sums(entries, rows, rows.target)
            target, weight = _target_ranks(entries.weights, rows), total_of(entries.weights)
            count = namespace(weight).sum(weight, axis=1)
            y_sum_r2 = sum_of_row_products(weight * target, target)
            sums = _sums(entries._replace(has_nan=None), rows, target)
            return sums._replace(count=count[None, :], y_sum_r2=y_sum_r2[None, :])

        return sorting.reduce_dense(X, rows, reduce)

    def reduce_sparse(self, X: Compressed, rows: Any) -> RankProducts:
        padded_target = X.place.xp.concat([rows.target, X.place.zeros(1)])

        def reduce(entries: Entries) -> RankProducts:
            return _sums(entries, rows, picked(padded_target, entries.rows))

        sums = sorting.reduce_sparse(X, rows, reduce)
        if not self.omit:
            return sums
        # y is ranked anew for each column with NaN, which takes all of its rows.
        for column in np.flatnonzero(np.isnan(to_host(sums.cross))).tolist():
            again = self.reduce_dense(_written_out(X, column), rows)
            for field, value in zip(sums, again, strict=True):
                field[0, column] = value[0, 0]
        return sums


def _sums(entries: Entries, rows: RankRows, target: Array) -> RankProducts:
    """``target`` has y's rank for each entry or row. The count and y's sum are of all rows."""
    place, length = place_of(target), entries.values.shape[1]
    xp, ranks = place.xp, Midranks.of(entries.values, entries.weights)
    weighted = ranks.weighted
    if entries.rows is not None:
        # y's ranks add up to 0, so x's may be shifted. Then the absent rows, which are the last
        # entry, add nothing.
        is_absent = ranks.aligned(place.arange(length)) == length - 1
        of_absent = xp.sum(xp.where(is_absent, ranks.rank, 0.0), axis=1, keepdims=True)
        weighted = (ranks.rank - of_absent) * ranks.aligned(total_of(entries.weights))
    cross = entries.flagged(sum_of_row_products(weighted, ranks.aligned(target)))[None, :]
    zeros, sum_r2 = place.zeros(*cross.shape), ranks.sum_r2()[None, :]
    return RankProducts(zeros + rows.class_sizes(), cross, sum_r2, zeros + rows.target_sum_r2)


def _target_ranks(weights: list[Array], rows: RankRows) -> Array:
    """y's centred midranks in the order of the rows, under each column's weights."""
    assert rows.target_order is not None
    assert rows.target_ties is not None
    xp, order = namespace(weights[0]), rows.target_order
    ties = Runs(*(xp.broadcast_to(bound, weights[0].shape) for bound in rows.target_ties))
    ranks = Around.of([xp.take(part, order, axis=1) for part in weights], ties).rank()
    return xp.take(ranks, _inverse(order), axis=1)


def _inverse(order: Array) -> Array:
    if not isinstance(order, np.ndarray):
        return namespace(order).argsort(order, stable=False)
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


def _written_out(X: Compressed, column: int) -> Dense:
    """One column of CSC, dense and in its own dtype."""
    part = canonical(X.columns(slice(column, column + 1)))
    values = X.place.xp.zeros(X.shape[0], dtype=X.data.dtype, device=X.place.device)
    values[part.indices] = part.data
    return Dense(part.shape, X.place, values[:, None])


def _unrounded(batch: Batch, rows: Rows) -> Array:
    """Values in the order of y: the target itself, unless floats have made some of y tie."""
    assert rows.target is not None
    place = place_of(rows.target)
    xp = place.xp
    if place.real != xp.float32 and float(xp.max(xp.abs(rows.target))) < 2**53:
        return rows.target
    counts = to_host(rows.codes) >= 0
    y = batch.y
    y = np.array(y.to_list(), object) if hasattr(y, "to_list") else to_host(y)
    if y.dtype.kind not in "iuO":
        y = vectors.numbers(batch.y, HOST, "y")
    levels = np.zeros(len(y), np.int64)
    levels[counts] = np.unique(np.ma.getdata(y)[counts], return_inverse=True)[1]
    return place.put(levels, place.index)
