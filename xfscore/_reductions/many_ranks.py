"""The rank sums of many targets that count the same rows: X is ranked once, and multiplied."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array, place_of, take_rows
from xfscore._core.extras import imported
from xfscore._core.many_rows import ManyRows
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows
from xfscore._reductions import sorting
from xfscore._reductions.base import Reduction, Sums
from xfscore._reductions.midranks import Midranks
from xfscore._reductions.products import has_products, members, row_weights, sum_products
from xfscore._reductions.rank_products import RankProductReduction, RankProducts
from xfscore._reductions.ranks import RankReduction, RankSums
from xfscore._reductions.sorting import Entries, RankRows

# The most entries of a left matrix for sparse X, which is held for all rows at once.
_LEFT_ENTRIES = 1 << 25


class _Ranked(NamedTuple):
    # The centred midranks of each row, or their products with a left matrix.
    values: Array
    sum_r2: Array
    sum_r3: Array
    # NaN for a column that has some, and otherwise 0.
    nan_or_zero: Array


def is_possible(reduction: Reduction, X: Dense | Compressed, rows: ManyRows) -> bool:
    place = X.place
    in_one_pool = type(reduction) is RankReduction and reduction.reference is None
    if rows.ragged or not (in_one_pool or type(reduction) is RankProductReduction):
        return False
    if not has_products(place):
        return False
    if rows.is_sparse and rows.weights is not None:
        return False
    fits = rows.is_sparse or X.shape[0] * rows.n_classes <= _LEFT_ENTRIES
    return isinstance(X, Dense) or (place.xp is np and fits and rows.weights is None)


def reduce(reduction: Reduction, X: Dense | Compressed, rows: ManyRows) -> Sums | None:
    """None if X has NaN to omit, so that y or the classes differ from column to column."""
    place, xp = X.place, X.place.xp
    if rows.weights is not None:  # The rest of a heavy class would be mostly rounding.
        rows = rows._replace(ragged=True)
    if rows.values is None:
        ranked, count = _products(X, rows, lambda span: members(rows.take(span)))
    else:
        y = xp.stack([rows.of_target(target).target for target in range(rows.n_targets)]).T
        weighted = row_weights(rows) * y
        ranked, _ = _products(X, rows, lambda span: weighted[span, :])
    if reduction.omit and xp.any(xp.isnan(ranked.nan_or_zero)):
        return None
    zeros = place.zeros(rows.n_classes, X.shape[1])
    products = ranked.values + ranked.nan_or_zero
    if rows.values is not None:
        count, y_sum_r2 = xp.sum(row_weights(rows)), xp.sum(weighted * y, axis=0)[:, None]
        return RankProducts(zeros + count, products, zeros + ranked.sum_r2, zeros + y_sum_r2)
    if rows.is_binary:
        order = place.put(rows.binary_order(), place.index)
        count, products = (
            take_rows(xp.concat([field[:1] - field[1:], field[1:]]), order)
            for field in (count, products)
        )
    count = zeros + count if reduction.omit else count
    return RankSums(count, products, zeros + ranked.sum_r2, zeros + ranked.sum_r3)


def _products(
    X: Dense | Compressed, rows: ManyRows, left: Callable[[slice], Any]
) -> tuple[_Ranked, Array]:
    """The products of a left matrix with the midranks, and the sums of its columns."""
    place, xp, n = X.place, X.place.xp, X.shape[0]
    codes = place.arange(n) * 0 if rows.counted is None else xp.where(rows.counted, 0, -1)
    as_one_class = RankRows.of(Rows(codes, 1, rows.weights))
    if isinstance(X, Dense):
        ranked = sorting.reduce_dense(X, as_one_class, _midranks)
        ranks, shift = Dense(X.shape, place, ranked.values), place.zeros(1, X.shape[1])
        m = 1 if rows.is_sparse else rows.n_classes
        (products,), (totals,) = sum_products(
            ranks, shift, None, lambda span: [left(span)], lambda z: [z], m
        )
        return ranked._replace(values=products), totals

    whole = left(slice(0, n))
    totals = whole.sum(0)[:, None]

    def of_columns(entries: Entries) -> _Ranked:
        """Less the rank of the absent rows, which comes last, the ranks are as sparse as X."""
        assert entries.rows is not None
        ranked = _midranks(entries)
        ranks, of_absent = ranked.values.T, ranked.values[-1:]
        column, position = np.nonzero(entries.rows < n)
        stored = (ranks - of_absent.T)[column, position], (column, entries.rows[column, position])
        products = imported("scipy.sparse").csr_array(stored, shape=(len(ranks), n)) @ whole
        products = products if isinstance(products, np.ndarray) else products.toarray()
        return ranked._replace(values=products.T + totals * of_absent)

    return sorting.reduce_sparse(X, as_one_class, of_columns), totals


def _midranks(entries: Entries) -> _Ranked:
    """With the entries in their given order, on the first axis."""
    ranks = Midranks.of(entries.values, entries.weights, repeatable=True)
    zeros = place_of(entries.values).zeros(entries.values.shape[0])
    sums = ranks.sum_r2(), ranks.sum_r3(), entries.flagged(zeros)
    return _Ranked(ranks.of_entries().T, *(field[None, :] for field in sums))
