"""The shifted sums of many targets, as products with X.

All classes share one shift for each column, which makes every sum a product. That loses digits
only where a class lies far from the shift beside its own spread. The sums show where, and `repair`
takes those cells again, around shifts of their own.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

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
    ProductKernel,
    common_shift,
    has_products,
    members,
    row_weights,
    sum_products,
)
from xfscore._reductions.repair import ReduceOne, repair

# An engine's form of `sum_members`, for dense X and without ``omit``.
MemberKernel: TypeAlias = Callable[[Dense, ManyRows, Array, bool], list[Array]]
# Beyond this many targets, converting X costs little beside their products, which BLAS then takes.
_KERNEL_TARGETS = 128
# The rows for each target that repay putting a kernel's sums in order.
_KERNEL_ROWS = 8


class Tools(NamedTuple):
    """What an engine brings."""

    reduce_one: ReduceOne
    # Whether a pass of `reduce_one` takes far less than one of NumPy.
    is_compiled: bool = False
    sum_members: MemberKernel | None = None
    sum_products: ProductKernel | None = None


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


def reduce(reduction: Reduction, X: Dense | Compressed, rows: ManyRows, tools: Tools) -> Sums:
    xp = X.place.xp
    # Sparse X that gets here stores no NaN to omit.
    omit = reduction.omit and isinstance(X, Dense)
    if rows.values is None:
        sums, lost = _by_class(reduction, X, rows, omit, tools.sum_members)
    elif tools.sum_products and isinstance(X, Dense) and _suits_kernel(rows, omit):
        sums, lost = _comoments_by_kernel(X, rows, tools.sum_products), False
    else:
        sums, lost = _comoments(X, rows, omit), False
    lost = lost | reduction.imprecise(sums)  # type: ignore[attr-defined]
    if rows.ragged:  # NaN reaches all products, also those of targets that skip its row.
        lost = lost | ~xp.isfinite(sums[2] + sums[3])

    def written_out(name: str, field: Array) -> Array:
        shape = rows.n_classes, 1 if name == "count" and not reduction.omit else X.shape[1]
        return field if field.shape == shape else field + X.place.zeros(*shape)

    sums = type(sums)(*map(written_out, sums._fields, sums))
    repair(reduction, X, rows, tools.reduce_one, sums, xp.broadcast_to(lost, sums.shift.shape))
    return sums


def sum_members(
    X: Dense | Compressed, rows: ManyRows, shift: Array, counting: bool, omit: bool = False
) -> list[Array]:
    """The sums of w, w z and w z^2 over each set of `members`.

    If ``counting``, the last is that of w where x > 0, and NaN where some x is negative.
    """
    xp = X.place.xp

    def terms(z: Array) -> Iterator[Array]:
        if omit:
            is_present, z = _without_nan(z)
            yield is_present
        yield z
        if counting:
            yield xp.where(z < 0, xp.nan, xp.astype(z > 0, z.dtype))
        else:
            z *= z
            yield z

    def lefts(span: slice) -> list[Any]:
        return [members(rows.take(span))] * (3 if omit else 2)

    m = 1 if rows.is_sparse else rows.n_classes
    products, totals = sum_products(X, shift, rows.counted, lefts, terms, m)
    return products if omit else [totals[0], *products]


def _without_nan(z: Array) -> tuple[Array, Array]:
    """1 for each value and 0 for each NaN; and z with 0 for NaN."""
    xp = namespace(z)
    is_missing = xp.isnan(z)
    return xp.astype(~is_missing, z.dtype), xp.where(is_missing, 0.0, z)


def _by_class(
    reduction: Reduction,
    X: Dense | Compressed,
    rows: ManyRows,
    omit: bool,
    kernel: MemberKernel | None,
) -> tuple[Sums, Array | bool]:
    """The sums, whose fields may have to be broadcast, and the cells known to have lost digits."""
    counting = isinstance(reduction, CountReduction)
    shift = X.place.zeros(1, X.shape[1]) if counting else common_shift(X, rows.counted)
    if kernel is not None and isinstance(X, Dense) and not omit:
        fields = kernel(X, rows, shift, counting)
    else:
        fields = sum_members(X, rows, shift, counting, omit)
    count, sum_z, last = fields
    sums = Counts(count, shift, sum_z, last) if counting else Moments(count, shift, sum_z, last)
    if not rows.is_binary:
        return sums, False
    return _with_complements(sums, rows, counts_are_exact=rows.weights is None and not omit)


def _with_complements(sets: Any, rows: ManyRows, counts_are_exact: bool) -> tuple[Sums, Array]:
    """The sums of both classes of binary targets, and the cells that have lost digits.

    ``sets`` has the sums of all rows, and then those of each target's code 1. Code 0 is the rest.
    """
    place, xp, shift = rows.place, rows.place.xp, sets.shift

    def combined(function: Callable[..., Array], *parts: Any) -> Any:
        """`map_fields` for all but the shift, which is the same for all classes."""
        names = [name for name in sets._fields if name != "shift"]
        fields = {name: function(*(getattr(part, name) for part in parts)) for name in names}
        return type(sets)(shift=shift, **fields)

    total, on = combined(lambda field: field[:1], sets), combined(lambda field: field[1:], sets)
    off = combined(lambda whole, part: whole - part, total, on)
    if isinstance(sets, Counts):  # Rows are counted exactly.
        is_zero = (off.present == 0) & (total.sum_z < np.inf)
        off = off._replace(sum_z=xp.where(is_zero, 0, off.sum_z))
        lost = (off.present > 0) & mostly_cancelled(off.sum_z, total.sum_z)
    else:
        lost = mostly_cancelled(off.scatter(), total.sum_z2)
    if not counts_are_exact:
        lost = lost | mostly_cancelled(off.count, total.count)
    order = place.put(rows.binary_order(), place.index)

    def stacked(of_off: Array, of_on: Array) -> Array:
        return take_rows(xp.concat([of_off, of_on]), order)

    return combined(stacked, off, on), stacked(lost, xp.zeros_like(lost))


def _comoments(X: Dense | Compressed, rows: ManyRows, omit: bool) -> Comoments:
    """With z_y = y - its shift, each term of X is multiplied with some of w, w z_y and w z_y^2:

    - under ``omit``, whether x is present, with all three;
    - z^2 with w;
    - z with w and w z_y.
    """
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
        if omit:
            is_present, z = _without_nan(z)
            yield is_present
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
    return sums


def _suits_kernel(rows: ManyRows, omit: bool) -> bool:
    most_targets = min(_KERNEL_TARGETS, rows.codes.shape[0] // _KERNEL_ROWS)
    return not (omit or rows.ragged) and rows.n_targets <= most_targets


def _comoments_by_kernel(X: Dense, rows: ManyRows, kernel: ProductKernel) -> Comoments:
    """`_comoments` on the host, for targets that all count the same rows."""
    values, weights = rows.values, row_weights(rows)
    assert values is not None
    shift, y_shift = common_shift(X, rows.counted), _typical_targets(rows)
    # By the first row of each span, so that they can be added in order.
    y_sums: dict[int, Array] = {}

    def weighted_targets(span: slice) -> Array:
        y_z = values[span] - y_shift
        weighted = weights[span] * y_z
        y_sums[span.start] = [np.einsum("nt->t", weighted), np.einsum("nt,nt->t", weighted, y_z)]
        return weighted

    of_x = kernel(X, shift[0], weights[:, 0], weighted_targets, rows.n_targets)
    y_sum_z, y_sum_z2 = np.sum([y_sums[start] for start in sorted(y_sums)], axis=0)[:, :, None]
    count = weights.sum(keepdims=True)
    return Comoments(count, shift, of_x[:1], of_x[1:2], y_shift.T, y_sum_z, y_sum_z2, of_x[2:])


def _typical_targets(rows: ManyRows) -> Array:
    """Shape (1, T): a shift for each continuous target."""
    place, xp, values = rows.place, rows.place.xp, rows.values
    assert values is not None
    if not rows.ragged:
        return common_shift(Dense(values.shape, place, values), rows.counted)
    sizes = xp.clip(xp.count_nonzero(rows.codes == 0, axis=0), 1, None)
    return xp.sum(values, axis=0, keepdims=True) / sizes  # A skipped row has the value 0.
