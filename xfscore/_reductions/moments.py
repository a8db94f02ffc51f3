"""The first two moments of each class and feature, for means and variances."""

from collections.abc import Callable, Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np

from xfscore._core.arithmetic import at_heaviest, safe_denominator, serial_product, sum_of_products
from xfscore._core.arrays import Array, namespace, place_of, to_host
from xfscore._core.rows import Rows
from xfscore._reductions import entries, tiles
from xfscore._reductions.base import SLACK, Fault, map_fields, take_columns
from xfscore._reductions.shifted import TOLERATED_LOSS, ShiftedReduction, Tiles

_OUT_OF_RANGE = (
    "X has values too small or too large to square in {columns}. Scale them, or drop them."
)


class Moments(NamedTuple):
    """With weights w and z = x - shift: the sums of w, w z and w z^2.

    Where the values are all equal, the shift is that value, and the sums of z are exactly zero.
    """

    count: Array  # type: ignore[assignment]
    shift: Array
    sum_z: Array
    sum_z2: Array

    def scatter(self) -> Array:
        """The sum of squares around the mean."""
        return self.sum_z2 - self.sum_z * (self.sum_z / safe_denominator(self.count))

    def most_scatter(self) -> Array:
        """`scatter`, plus what rounding and underflow may have taken from it, even in float32."""
        return self.scatter() + SLACK * abs(self.sum_z2) + 1e-36 * (1 + self.count)

    def around(self, shift: Array) -> "Moments":
        step = shift - self.shift
        sum_z = self.sum_z - self.count * step
        return Moments(self.count, shift, sum_z, self.sum_z2 - step * (self.sum_z + sum_z))

    def is_ordinary(self) -> bool:
        """Whether all squares are finite, and far from both underflow and overflow. For NumPy."""
        least, most = np.minimum.reduce, np.maximum.reduce
        has_ordinary_squares = least(self.sum_z2, None) > 1e-260 and most(self.sum_z2, None) < 1e260
        return bool(has_ordinary_squares and most(abs(self.shift), None) < 1e130)

    def imprecise(self) -> Array:
        return self.sum_z * self.sum_z > (1 - 1 / TOLERATED_LOSS) * self.count * self.sum_z2


class MomentReduction(ShiftedReduction):
    fields = Moments
    probe = "sum_z2"
    screened = ("sum_z2",)
    reduce_dense = tiles.reduce
    reduce_sparse = entries.reduce

    def centres(self, field: Callable[[str], Array]) -> list[Array]:
        return [field("shift") + field("sum_z") / safe_denominator(field("count"))]

    def around(self, sums: Moments, *shifts: Array) -> Moments:
        return sums.around(*shifts)

    def imprecise(self, sums: Moments) -> Array:
        return sums.imprecise()

    def sum_tiles(self, tiles: Tiles) -> Moments:
        xp, shift = namespace(tiles.x), tiles.typical(tiles.x)
        z = tiles.x - shift
        wz = tiles.weighted(z)
        return Moments(tiles.total_weight(), shift, xp.sum(wz, axis=0), sum_of_products(wz, z))

    def sum_products(self, members: Array, count: Array, x: Array, rows: Rows) -> Moments:
        sum_x = serial_product(members, x)
        x *= x
        return Moments(count, np.zeros(sum_x.shape), sum_x, serial_product(members, x))

    def entry_terms(self, x: Array, weights: Array, target: Array | None) -> dict[str, Array]:
        wx = weights * x
        return {"sum_z": wx, "sum_z2": wx * x}

    def is_ordinary(self, sums: Moments) -> bool:
        return sums.is_ordinary()

    def find_range_fault(self, sums: Moments, weight: float) -> Fault | None:
        return range_fault(sums, weight)

    def find_range_fault_of_pairs(
        self, sums: Moments, weight: float, reference: int
    ) -> Fault | None:
        xp, (n_classes, d) = namespace(sums.count), sums.shift.shape

        def paired(field: Array) -> Array:
            """Two rows, with a column for each class and feature."""
            both = (xp.broadcast_to(part, (n_classes, d)) for part in (field, field[reference, :]))
            return xp.reshape(xp.stack(list(both)), (2, n_classes * d))

        classes, columns = np.divmod(underflowing(map_fields(paired, sums), weight, None), d)
        columns = np.unique(columns[classes != reference])
        return Fault(_OUT_OF_RANGE, columns.tolist()) if len(columns) else None

    def find_impossible(self, sums: Moments, weight: float, nan_policy: str) -> Iterator[str]:
        yield from super().find_impossible(sums, weight, nan_policy)
        if (sums.most_scatter() < 0).any():
            yield "a variance is negative"


def range_fault(sums: Moments, weight: float, cross: Array = None) -> Fault | None:
    """The features whose squares underflow, or overflow once the classes are taken together."""
    xp = namespace(sums.count)
    between = xp.max(sums.shift, axis=0) - xp.min(sums.shift, axis=0)
    overflows = xp.isinf(4 * (xp.sum(sums.sum_z2, axis=0) + between * between * max(weight, 1)))
    columns = np.union1d(np.flatnonzero(to_host(overflows)), underflowing(sums, weight, cross))
    return Fault(_OUT_OF_RANGE, columns.tolist()) if len(columns) else None


def underflowing(sums: Moments, weight: float, cross: Array) -> np.ndarray:
    """The features that may vary, but by so little that their squares have lost digits.

    ``cross`` is a further sum that is 0 for a constant feature.
    """
    place = place_of(sums.count)
    xp, limits = place.xp, place.xp.finfo(place.real)
    smallest = float(limits.smallest_normal)
    is_flat = xp.sum(sums.sum_z2, axis=0) < 2**13 * smallest * max(weight, 1)
    flat = np.flatnonzero(to_host(is_flat))
    if not len(flat):
        return flat
    if cross is not None:
        sums = sums._replace(sum_z=xp.abs(sums.sum_z) + xp.abs(cross))
    sums = take_columns(sums, place.put(flat, place.index))
    # Beside a shift below this, the least difference from it would square to 0.
    is_tiny = (sums.shift != 0) & (xp.abs(sums.shift) < sqrt(smallest / float(limits.eps)))
    differs = sums.shift != at_heaviest(sums.count, sums.shift)

    def in_some_class(flags: Array) -> Array:
        return xp.any(flags & (sums.count > 0), axis=0)

    varies_within = in_some_class((sums.sum_z != 0) | (sums.sum_z2 != 0))
    return flat[to_host(varies_within | (in_some_class(is_tiny) & in_some_class(differs)))]
