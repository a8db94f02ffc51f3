"""The shifted sums of many targets, as products with X.

All classes share one shift for each column, which makes every sum a product. That loses digits
only where a class lies far from the shift beside its own spread. The sums show where, and `repair`
takes those cells again, around shifts of their own.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from xfscore._core.arrays import Array, namespace, take_rows
from xfscore._core.many_rows import ManyRows
from xfscore._core.matrix import Compressed, Dense
from xfscore._reductions.base import Reduction, Sums, map_fields
from xfscore._reductions.comoments import ComomentReduction, Comoments
from xfscore._reductions.counts import CountReduction, Counts
from xfscore._reductions.entries import mostly_cancelled
from xfscore._reductions.moments import MomentReduction, Moments
from xfscore._reductions.products import (
    common_shift,
    has_products,
    members,
    row_weights,
    sum_products,
)
from xfscore._reductions.repair import ReduceOne, repair

# An engine's form of `sum_members`, for dense X and without ``omit``.
MemberKernel: TypeAlias = Callable[[Dense, ManyRows, Array, bool], list[Array]]


def is_possible(reduction: Reduction, X: Dense | Compressed, rows: ManyRows) -> bool:
    place = X.place
    if type(reduction) not in (MomentReduction, ComomentReduction, CountReduction):
        return False
    if not has_products(place):
        return False
    if isinstance(reduction, CountReduction) and rows.weights is not None:
        return False
    if isinstance(X, Dense):
        return True
    return place.xp is np and not (reduction.omit and np.isnan(X.data.astype(np.float32)).any())


def reduce(
    reduction: Reduction,
    X: Dense | Compressed,
    rows: ManyRows,
    reduce_one: ReduceOne,
    kernel: MemberKernel | None = None,
) -> Sums:
    xp = X.place.xp
    # Sparse X that gets here stores no NaN to omit.
    omit = reduction.omit and isinstance(X, Dense)
    if rows.values is None:
        sums, lost = _by_class(reduction, X, rows, omit, kernel)
    else:
        sums, lost = _comoments(X, rows, omit)
    lost = lost | reduction.imprecise(sums)  # type: ignore[attr-defined]
    if rows.ragged:  # NaN reaches all products, also those of targets that skip its row.
        lost = lost | ~xp.isfinite(sums[2] + sums[3])

    def written_out(name: str, field: Array) -> Array:
        shape = rows.n_classes, 1 if name == "count" and not reduction.omit else X.shape[1]
        return field if field.shape == shape else field + X.place.zeros(*shape)

    sums = type(sums)(*map(written_out, sums._fields, sums))
    repair(reduction, X, rows, reduce_one, sums, xp.broadcast_to(lost, sums.shift.shape))
    return sums


def sum_members(
    X: Dense | Compressed, rows: ManyRows, shift: Array, counting: bool, omit: bool = False
) -> list[Array]:
    """The sums of w, w z and w z^2 over each set of `members`; if ``counting``, of w, w x and of
    w where x > 0.
    """
    xp = X.place.xp

    def terms(z: Array) -> Iterator[Array]:
        z = yield from _omitting(z, omit)
        yield z
        if counting:
            yield xp.where(z < 0, xp.nan, xp.astype(z > 0, z.dtype))
        else:
            z *= z
            yield z

    def lefts(span: slice) -> list[Any]:
        return [members(rows.take(span))] * (2 + omit)

    m = 1 if rows.is_sparse else rows.n_classes
    products, totals = sum_products(X, shift, rows.counted, lefts, terms, m)
    return products if omit else [totals[0], *products]


def _omitting(z: Array, omit: bool) -> Any:
    """Under ``omit``, yields the term that counts the values. Returns z with 0 for NaN then."""
    if not omit:
        return z
    xp = namespace(z)
    is_missing = xp.isnan(z)
    yield xp.astype(~is_missing, z.dtype)
    return xp.where(is_missing, 0.0, z)


def _by_class(
    reduction: Reduction,
    X: Dense | Compressed,
    rows: ManyRows,
    omit: bool,
    kernel: MemberKernel | None,
) -> tuple[Sums, Array | bool]:
    """The sums, whose fields may have to be broadcast, and the cells known to have lost digits."""
    place, xp, counting = X.place, X.place.xp, isinstance(reduction, CountReduction)
    shift = place.zeros(1, X.shape[1]) if counting else common_shift(X, rows.counted)
    if kernel is not None and isinstance(X, Dense) and not omit:
        fields = kernel(X, rows, shift, counting)
    else:
        fields = sum_members(X, rows, shift, counting, omit)
    kind: Any = Counts if counting else Moments
    if not rows.is_binary:
        return kind(fields[0], shift, *fields[1:]), False

    total, on = (kind(fields[0][s], shift, *(f[s] for f in fields[1:])) for s in np.s_[:1, 1:])
    off = map_fields(lambda whole, part: whole - part, total, on)
    if counting:  # Rows are counted exactly.
        off = off._replace(
            sum_z=xp.where((off.present == 0) & (total.sum_z < np.inf), 0, off.sum_z)
        )
        lost = (off.present > 0) & mostly_cancelled(off.sum_z, total.sum_z)
    else:
        lost = mostly_cancelled(off.scatter(), total.sum_z2)
    if rows.weights is not None or omit:
        lost = lost | mostly_cancelled(off.count, total.count)
    order = place.put(rows.binary_order(), place.index)

    def stacked(of_off: Array, of_on: Array) -> Array:
        return take_rows(xp.concat([of_off, of_on]), order)

    fields = [stacked(off[i], on[i]) for i in (0, 2, 3)]
    return kind(fields[0], shift, *fields[1:]), stacked(lost, xp.zeros_like(lost))


def _comoments(X: Dense | Compressed, rows: ManyRows, omit: bool) -> tuple[Comoments, bool]:
    place, xp, n_targets = X.place, X.place.xp, rows.n_targets
    y_shift = _typical_targets(rows)
    # Targets that count the same rows share the moments of X.
    shared = n_targets if rows.ragged else 1
    y_sum_z2 = place.zeros(n_targets, 1)
    # Where all weights are 1, the squares are summed as they are made, which leaves one row.
    sums_squares = isinstance(X, Dense) and rows.weights is None and not (rows.ragged or omit)

    def lefts(span: slice) -> list[Array]:
        part = rows.take(span)
        weights = row_weights(part) * (part.codes == 0) if rows.ragged else row_weights(part)
        y_z = xp.astype(part.values, place.real) - y_shift
        is_plain = not rows.ragged and rows.weights is None and rows.counted is None
        weighted = y_z if is_plain else weights * y_z
        linear = xp.concat([weights, weighted], axis=1)
        if omit:
            return [xp.concat([linear, weighted * y_z], axis=1), weights, linear]
        y_sum_z2[:, 0] += xp.einsum("nt,nt->t", weighted, y_z)
        return [place.zeros(1, 1) + 1 if sums_squares else weights, linear]

    def terms(z: Array) -> Iterator[Array]:
        z = yield from _omitting(z, omit)
        yield xp.einsum("nd,nd->d", z, z)[None, :] if sums_squares else z * z
        yield z

    shift = common_shift(X, rows.counted)
    products, totals = sum_products(X, shift, rows.counted, lefts, terms, n_targets)
    # The sums of w, w z_y and w z_y^2, which depend on the feature only where it omits rows.
    of_y = products[0] if omit else xp.concat([totals[1], y_sum_z2])
    sum_z2, linear = products[-2:]
    sums = Comoments(
        of_y[:shared],
        shift,
        linear[:shared],
        sum_z2,
        y_shift.T,
        of_y[shared:-n_targets],
        of_y[-n_targets:],
        linear[shared:],
    )
    if rows.n_classes < n_targets:  # The others have no rows here.
        targets = place.put(rows.target_of, place.index)
        sums = map_fields(lambda f: take_rows(f, targets) if f.shape[0] > 1 else f, sums)
    return sums, False


def _typical_targets(rows: ManyRows) -> Array:
    """Shape (1, T): a shift for each continuous target."""
    place, xp, values = rows.place, rows.place.xp, rows.values
    assert values is not None
    if not rows.ragged:
        return common_shift(Dense(values.shape, place, values), rows.counted)
    sizes = xp.clip(xp.count_nonzero(rows.codes == 0, axis=0), 1, None)
    return xp.sum(values, axis=0, keepdims=True) / sizes  # A skipped row has the value 0.
