"""Sums of products of the centred midranks of each feature and of a continuous y."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import HOST, Array, namespace, place_of, take_rows, to_host
from xfscore._core.compressed import canonical
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, vectors
from xfscore._reductions import sorting
from xfscore._reductions.ranks import SortingReduction
from xfscore._reductions.sorting import Around, Entries, RankRows, Runs, picked, total_of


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
        prepared = super().prepare(batch, rows)
        y = _unrounded(batch, rows)
        order = namespace(y).argsort(y, stable=False)
        ties = Runs.of(take_rows(y, order)[None, :])
        prepared = prepared._replace(target_order=order, target_ties=ties)
        target = _target_ranks([part[None, :] for part in prepared.weights], prepared)
        return prepared._replace(target=target[0, :])

    def reduce_dense(self, X: Dense, rows: Any) -> RankProducts:
        def reduce(entries: Entries) -> RankProducts:
            target = rows.target
            if self.omit and entries.weights[0].ndim == 2:
                target = _target_ranks(entries.weights, rows)
            return self._sums(entries, target, sum_of_squares(entries.weights, target))

        return sorting.reduce_dense(X, rows, reduce)

    def reduce_sparse(self, X: Compressed, rows: Any) -> RankProducts:
        place, xp = X.place, X.place.xp
        y_sum_r2 = sum_of_squares(rows.weights, rows.target)
        padded_target = xp.concat([rows.target, place.zeros(1)])

        def reduce(entries: Entries) -> RankProducts:
            sums = self._sums(entries, picked(padded_target, entries.rows), y_sum_r2)
            if not self.omit:
                return sums
            # y is ranked anew for each column with NaN, which takes all of its rows.
            return sums._replace(cross=xp.where(entries.has_nan, xp.nan, sums.cross))

        sums = sorting.reduce_sparse(X, rows, reduce)
        if not self.omit:
            return sums
        for column in np.flatnonzero(np.isnan(to_host(sums.cross))).tolist():
            again = self.reduce_dense(_written_out(X, column), rows)
            for field, value in zip(sums, again, strict=True):
                field[0, column] = value[0, 0]
        return sums

    def _sums(self, entries: Entries, target: Array, y_sum_r2: Array) -> RankProducts:
        xp, order = namespace(entries.values), entries.order()
        is_sparse = entries.rows is not None
        entries, target = entries.picked(order), picked(target, order)
        weight = total_of(entries.weights)
        rank = Around.of(entries.weights, Runs.of(entries.values)).rank()
        count, sum_r2 = xp.sum(weight, axis=1), xp.sum(weight * rank * rank, axis=1)
        if is_sparse:
            # y's ranks add up to 0, so x's may be shifted. Then the absent rows add nothing.
            is_absent = order == order.shape[1] - 1
            rank = rank - xp.sum(xp.where(is_absent, rank, 0.0), axis=1, keepdims=True)
        cross = self.flagged(xp.sum(weight * rank * target, axis=1), entries)
        fields = count, cross, sum_r2, y_sum_r2 + xp.zeros_like(count)
        return RankProducts(*(field[None, :] for field in fields))


def sum_of_squares(weights: list[Array], ranks: Array) -> Array:
    return namespace(ranks).sum(total_of(weights) * ranks * ranks, axis=-1)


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
