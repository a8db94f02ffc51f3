"""Totals and presence of non-negative features, by class."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xfscore._core.arithmetic import safe_denominator, serial_product, sum_of_products
from xfscore._core.arrays import Array, namespace
from xfscore._core.rows import Rows
from xfscore._reductions import entries, tiles
from xfscore._reductions.base import SLACK, Fault
from xfscore._reductions.shifted import TOLERATED_LOSS, ShiftedReduction, Tiles

# A term is in nearly every row of a class if it is in this share of them.
NEARLY_ALL = 0.99


class Counts(NamedTuple):
    """With z = x - shift: the number of rows, the sum of z, and the number of rows where x > 0.

    The shift is a whole number, which keeps sums of integers exact. A negative x leaves
    ``present`` at -inf or NaN.
    """

    count: Array  # type: ignore[assignment]
    shift: Array
    sum_z: Array
    present: Array

    @property
    def absent(self) -> Array:
        """The number of rows where x = 0."""
        return self.count - self.present

    def total(self) -> Array:
        """The sum of x."""
        return self.count * self.shift + self.sum_z


class WeightedCounts(NamedTuple):
    """`Counts` in which each row counts by its weight.

    ``absent`` is a sum of its own. For a term in nearly every row, ``count - present`` would be
    mostly their rounding errors.
    """

    count: Array  # type: ignore[assignment]
    shift: Array
    sum_z: Array
    present: Array
    absent: Array

    def total(self) -> Array:
        return self.count * self.shift + self.sum_z


def estimate_absent(sums: Counts) -> WeightedCounts:
    """For weighted sums that were saved without ``absent``: 0 where that may be all rounding."""
    count, present, absent = sums.count, sums.present, sums.absent
    is_exact = (count == np.floor(count)) & (present == np.floor(present)) & (absent >= 0)
    return WeightedCounts(*sums, np.where(is_exact | (absent > 2.0**-36 * count), absent, 0.0))


class CountReduction(ShiftedReduction):
    fields = Counts
    probe = "sum_z"
    screened = ("sum_z", "present")
    takes_negative = False
    reduce_dense = tiles.reduce
    reduce_sparse = entries.reduce

    def with_weights(self, sums: Counts | WeightedCounts) -> WeightedCounts:
        return sums if isinstance(sums, WeightedCounts) else WeightedCounts(*sums, sums.absent)

    def centres(self, field: Callable[[str], Array]) -> list[Array]:
        mean = field("shift") + field("sum_z") / safe_denominator(field("count"))
        return [namespace(mean).floor(mean)]

    def around(self, sums: Counts, *shifts: Array) -> Counts:
        (shift,) = shifts
        return sums._replace(shift=shift, sum_z=sums.sum_z - sums.count * (shift - sums.shift))

    def imprecise(self, sums: Counts) -> Array:
        """Where the mean is large and hardly any row is 0, so that the spread may be small."""
        is_large = sums.sum_z > TOLERATED_LOSS * sums.count
        return is_large & (sums.present > NEARLY_ALL * sums.count)

    def imprecise_in_sparse(self, sums: Counts | WeightedCounts, class_weights: Array) -> Array:
        """Stored entries give ``absent`` only as what they leave of the class's weight."""
        if isinstance(sums, WeightedCounts):
            return sums.absent < (1 - NEARLY_ALL) * class_weights
        return self.imprecise(sums)

    def sum_tiles(self, tiles: Tiles) -> Counts | WeightedCounts:
        xp, x = namespace(tiles.x), tiles.x

        def weight_of(flags: Array) -> Array:
            if not tiles.uniform:
                return xp.sum(xp.where(flags, tiles.weights, 0.0), axis=0)
            # Rows are counted in a narrow type, which moves fewer bytes.
            ones = xp.astype(flags & (tiles.weights > 0), xp.int16)
            return xp.astype(xp.sum(ones, axis=0, dtype=xp.int16), tiles.weights.dtype)

        shift = xp.floor(tiles.typical(x))
        sum_z = sum_of_products(tiles.weights, x - shift)
        present = xp.where(xp.any(x < 0, axis=0), -xp.inf, weight_of(x > 0))
        sums = Counts(tiles.total_weight(), shift, sum_z, present)
        return WeightedCounts(*sums, weight_of(x == 0)) if tiles.has_weights else sums

    def sum_products(
        self, members: Array, count: Array, x: Array, rows: Rows
    ) -> Counts | WeightedCounts | None:
        if x.min() < 0:
            return None
        total = serial_product(members, x)
        has_term = np.greater(x, 0, out=x)
        sums = Counts(count, np.zeros(total.shape), total, serial_product(members, has_term))
        return (
            sums
            if rows.weights is None
            else WeightedCounts(*sums, serial_product(members, 1 - has_term))
        )

    def entry_terms(self, x: Array, weights: Array, target: Array | None) -> dict[str, Array]:
        xp = namespace(x)
        present = xp.where(x < 0, -xp.inf, weights * xp.astype(x > 0, x.dtype))
        return {"sum_z": weights * x, "present": present}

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
        miscount = abs(sums.present + sums.absent - sums.count)
        if "absent" in sums._fields and (sums.absent < 0).any():
            yield "a feature is absent from fewer than no rows"
        # A NaN that is not omitted counts as neither.
        if nan_policy != "propagate" and (miscount > SLACK * sums.count).any():
            yield "the rows with and without a feature are not all rows"
        if (sums.total() < -SLACK * abs(sums.sum_z)).any():
            yield "a total is negative"
