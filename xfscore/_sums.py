"""What the engines produce: sums per class and feature, and how two sets of them combine.

Every field is a (K, d) array, except that ``count`` is (K, 1) unless NaN is omitted. Values are
summed as differences from a ``shift`` near their mean, so that no digits cancel later. Where the
values are all equal, the shift of moments is that value, and their sums are exactly zero.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from xfscore._core.arrays import Array, Place, namespace, place_of, put_rows, take_rows
from xfscore._core.threads import run_all


class Moments(NamedTuple):
    """With weights w and z = x - shift: the sums of w, w z and w z^2."""

    count: Array  # type: ignore[assignment]
    shift: Array
    linear: Array
    square: Array


class Comoments(NamedTuple):
    """The moments of x, those of the target y over the same rows, and the sum of w z_x z_y."""

    count: Array  # type: ignore[assignment]
    shift: Array
    linear: Array
    square: Array
    y_shift: Array
    y_linear: Array
    y_square: Array
    cross: Array


class Counts(NamedTuple):
    """The sums of w and w z, and of w where x > 0.

    The shift is a whole number, which keeps sums of integers exact. A negative x leaves
    ``present`` at -inf or NaN.
    """

    count: Array  # type: ignore[assignment]
    shift: Array
    linear: Array
    present: Array


Sums: TypeAlias = Moments | Comoments | Counts
S = TypeVar("S", bound=Sums)


class Reduction(NamedTuple):
    """What to sum: the kind, for how many classes, and whether NaN entries are left out."""

    kind: type[Sums]
    classes: int
    omit: bool

    def zeros(self, place: Place, features: int) -> Sums:
        count = place.zeros(self.classes, features if self.omit else 1)
        others = (place.zeros(self.classes, features) for _ in self.kind._fields[1:])
        return self.kind(count, *others)


class Rows(NamedTuple):
    """What goes with each row of X. A row whose code is not in 0..K-1 is skipped.

    Codes lie in -1..K+2. The rows that count have positive, finite weights and finite
    targets. Only ``Comoments`` have a target.
    """

    codes: Array
    weights: Array | None = None
    target: Array | None = None

    def part(self, span: slice | Array) -> "Rows":
        return Rows(*(None if field is None else field[span] for field in self))


def sorted_rows(codes: Array, classes: int) -> tuple[Array, Array]:
    """The row numbers in class order, and the K + 1 positions there that bound the classes."""
    place = place_of(codes)
    xp = place.xp
    # Narrow keys halve the passes of a radix sort, or better.
    narrow = xp.int16 if classes < 2**15 - 2 else xp.int32
    keys = xp.astype(codes, narrow)
    order = xp.argsort(keys, stable=True)
    edges = xp.arange(classes + 1, dtype=narrow, device=place.device)
    return order, xp.searchsorted(take_rows(keys, order), edges)


def each(function: Callable[..., Array], first: S, *others: S) -> S:
    """The function applied field by field."""
    return type(first)(*map(function, first, *others))  # type: ignore[return-value]


def moved_to(sums: S, place: Place) -> S:
    if place_of(sums.count) == place:
        return sums
    return each(lambda field: place.put(field, place.real), sums)


def columns(sums: S, chosen: slice | Array) -> S:
    """Some of the features; a slice gives views."""
    return each(lambda field: field if field.shape[1] == 1 else field[:, chosen], sums)


def column_blocks(sums: Sums) -> list[slice]:
    """The features of large sums on the host in blocks, whose temporaries stay in cache."""
    classes, d = sums.shift.shape
    blocks = d // max((1 << 16) // classes, 128)
    if blocks < 2 or not isinstance(sums.shift, np.ndarray):
        return [slice(0, d)]
    # Freeing one large array makes glibc keep such temporaries for reuse. Otherwise it returns
    # them to the system after each block, which can triple the time.
    np.empty(1 << 23, np.uint8)
    # Of equal widths: NumPy would order the sums of a lone last column differently.
    return [slice(d * i // blocks, d * (i + 1) // blocks) for i in range(blocks)]


def counts(sums: Sums) -> Array:
    """The count for each class and feature."""
    return sums.count + namespace(sums.count).zeros_like(sums.shift)


def divisor(count: Array) -> Array:
    """The count with 1 for 0, to divide sums that are 0 there."""
    return namespace(count).where(count > 0, count, 1.0)


def halves(values: Array) -> tuple[Array, Array]:
    """Each float64 as a sum of two with at most 26 significant bits (Veltkamp's split)."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def heaviest(count: Array, field: Array) -> Array:
    """The field's entries where the count is largest along axis 0, which is kept."""
    place = place_of(count)
    xp, top = place.xp, place.xp.argmax(count, axis=0, keepdims=True)
    if top.shape[-1] > 1:
        return xp.take_along_axis(field, xp.broadcast_to(top, (1, *field.shape[1:])), axis=0)
    # All features agree, and whole rows are quicker to pick.
    size, d = prod(top.shape), field.shape[-1]
    picks = xp.reshape(top, (-1,)) * size + place.arange(size)
    return xp.reshape(take_rows(xp.reshape(field, (-1, d)), picks), (1, *field.shape[1:]))


def _means(sums: Sums, pick: Callable[[str], Array]) -> list[Array]:
    """New shifts for x and y: the means of the fields that ``pick`` gives by name."""
    weight = divisor(pick("count"))
    means = [pick("shift") + pick("linear") / weight]
    if isinstance(sums, Comoments):
        means.append(pick("y_shift") + pick("y_linear") / weight)
    return [namespace(weight).floor(means[0])] if isinstance(sums, Counts) else means


def _moved(count: Array, shift: Array, linear: Array, square: Array, new: Array) -> list[Array]:
    step = new - shift
    moved = linear - count * step
    return [new, moved, square - step * (linear + moved)]


def _around(sums: Any, shifts: list[Array]) -> Any:
    """The same sums around other shifts."""
    count, new = sums.count, shifts[0]
    if isinstance(sums, Counts):
        return sums._replace(shift=new, linear=sums.linear - count * (new - sums.shift))
    fields = [count, *_moved(count, sums.shift, sums.linear, sums.square, new)]
    if isinstance(sums, Comoments):
        fields += _moved(count, sums.y_shift, sums.y_linear, sums.y_square, shifts[1])
        step, y_step = new - sums.shift, shifts[1] - sums.y_shift
        fields.append(sums.cross - step * sums.y_linear - y_step * fields[2])
    return type(sums)(*fields)


def recentred(sums: S) -> S:
    """The same sums around one shift for all of axis 0: the mean of its heaviest part."""
    return _around(sums, _means(sums, lambda name: heaviest(sums.count, getattr(sums, name))))


def pooled(sums: S) -> S:
    """The sums of all parts along axis 0 together, which removes that axis."""
    xp = namespace(sums.count)
    if sums.count.shape[0] > 1:
        sums = recentred(sums)
    return each(lambda field: xp.sum(field, axis=0), sums)


def merged(a: S, b: S) -> S:
    """The sums of the rows of both, which hold the same classes, around the heavier's mean."""
    xp, first = namespace(a.count), a.count >= b.count
    shifts = _means(a, lambda name: xp.where(first, getattr(a, name), getattr(b, name)))
    pairs = zip(a._fields, _around(a, shifts), _around(b, shifts), strict=True)
    return type(a)(*(x if name.endswith("shift") else x + y for name, x, y in pairs))  # type: ignore[return-value]


def merged_into(sums: S, part: S, slots: Array, empty: bool = False) -> S:
    """``sums`` with a part added to the classes at ``slots``, in place where the library can.

    ``empty`` says that those classes have no rows yet.
    """

    def add(sums: S, part: S) -> S:
        both = part if empty else merged(each(lambda field: take_rows(field, slots), sums), part)
        return each(lambda field, values: put_rows(field, slots, values), sums, both)

    blocks = column_blocks(part)
    if len(blocks) == 1:
        return add(sums, part)
    # A count that all columns share must keep its old value for each block.
    shared = sums.count.copy() if sums.count.shape[1] == 1 else None

    def add_block(span: slice) -> None:
        block = columns(sums, span)
        if shared is not None and span.start:
            block = block._replace(count=shared.copy())  # type: ignore[assignment]
        add(block, columns(part, span))

    run_all(add_block, blocks)
    return sums


# Sums around zero serve while the sum of squares is at most this many times the part of it that
# is left after centring, and for counts while their mean is below it.
_TOLERATED = 512.0


def imprecise(sums: Sums) -> Array:
    """Where sums that were taken around zero need a shift instead. NaN does not count."""
    count = sums.count
    if isinstance(sums, Counts):
        return (sums.linear > _TOLERATED * count) & (sums.present > 0.99 * count)
    limit = (1 - 1 / _TOLERATED) * count
    lost = sums.linear * sums.linear > limit * sums.square
    if isinstance(sums, Comoments):
        return lost | (sums.y_linear * sums.y_linear > limit * sums.y_square)
    return lost
