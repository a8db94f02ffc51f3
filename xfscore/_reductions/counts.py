"""Totals and presence of non-negative features, by class."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xfscore._core.arithmetic import safe_denominator, sum_of_products
from xfscore._core.arrays import Array, namespace
from xfscore._reductions import entries, tiles
from xfscore._reductions.base import SLACK, Fault
from xfscore._reductions.shifted import TOLERATED_LOSS, ShiftedReduction, Tiles


class Counts(NamedTuple):
    """With weights w and z = x - shift: the sums of w and w z, and of w where x > 0.

    The shift is a whole number, which keeps sums of integers exact. A negative x leaves
    ``present`` at -inf or NaN.
    """

    count: Array  # type: ignore[assignment]
    shift: Array
    sum_z: Array
    present: Array

    def total(self) -> Array:
        """The sum of w x."""
        return self.count * self.shift + self.sum_z


def _presence(x: Array, weights: Array) -> Array:
    xp = namespace(x)
    return xp.where(x < 0, -xp.inf, weights * xp.astype(x > 0, x.dtype))


class CountReduction(ShiftedReduction):
    fields = Counts
    probe = "sum_z"
    screened = ("sum_z", "present")
    takes_negative = False
    reduce_dense = tiles.reduce
    reduce_sparse = entries.reduce

    def centres(self, field: Callable[[str], Array]) -> list[Array]:
        mean = field("shift") + field("sum_z") / safe_denominator(field("count"))
        return [namespace(mean).floor(mean)]

    def around(self, sums: Counts, *shifts: Array) -> Counts:
        (shift,) = shifts
        return sums._replace(shift=shift, sum_z=sums.sum_z - sums.count * (shift - sums.shift))

    def imprecise(self, sums: Counts) -> Array:
        """Where the mean is large and hardly any row is 0, so that the spread may be small."""
        return (sums.sum_z > TOLERATED_LOSS * sums.count) & (sums.present > 0.99 * sums.count)

    def sum_tiles(self, tiles: Tiles) -> Counts:
        xp, x = namespace(tiles.x), tiles.x
        shift = xp.floor(tiles.typical(x))
        sum_z = sum_of_products(tiles.weights, x - shift)
        if tiles.uniform:  # Rows are counted in a narrow type, which moves fewer bytes.
            has_term = xp.astype((x > 0) & (tiles.weights > 0), xp.int16)
            present = xp.astype(xp.sum(has_term, axis=0, dtype=xp.int16), shift.dtype)
        else:
            present = xp.sum(xp.where(x > 0, tiles.weights, 0.0), axis=0)
        present = xp.where(xp.any(x < 0, axis=0), -xp.inf, present)
        return Counts(tiles.total_weight(), shift, sum_z, present)

    def sum_products(self, members: Array, count: Array, x: Array, target: Array) -> Counts | None:
        if x.min() < 0:
            return None
        total = members @ x
        np.greater(x, 0, out=x)
        return Counts(count, np.zeros(total.shape), total, members @ x)

    def entry_terms(self, x: Array, weights: Array, target: Array | None) -> dict[str, Array]:
        return {"sum_z": weights * x, "present": _presence(x, weights)}

    def find_fault(self, sums: Counts, nan_policy: str) -> Fault | None:
        xp = namespace(sums.count)
        if xp.min(sums.present) >= 0:
            return super().find_fault(sums, nan_policy)
        return Fault.where(
            ~xp.all(sums.present >= 0, axis=0),
            "X is negative in {columns}, but this score takes counts. For signed features, use "
            "fscore or f_classif.",
        )

    def find_impossible(self, sums: Counts, weight: float, nan_policy: str) -> Iterator[str]:
        yield from super().find_impossible(sums, weight, nan_policy)
        if ((sums.present < 0) | (sums.present > (1 + SLACK) * sums.count)).any():
            yield "a feature is present in fewer than no rows, or in more than all"
        if (sums.total() < -SLACK * abs(sums.sum_z)).any():
            yield "a total is negative"
