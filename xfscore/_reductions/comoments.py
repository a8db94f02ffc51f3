"""The moments of each feature and of a continuous target, and their cross product."""

from collections.abc import Callable, Iterator
from math import isfinite
from typing import NamedTuple

import numpy as np

from xfscore._core.arithmetic import safe_denominator, serial_product, sum_of_products
from xfscore._core.arrays import Array, namespace
from xfscore._core.matrix import Compressed, as_column
from xfscore._core.rows import Rows
from xfscore._reductions import entries, tiles
from xfscore._reductions.base import Fault
from xfscore._reductions.moments import MomentReduction, Moments, range_fault, underflowing
from xfscore._reductions.shifted import ShiftedReduction, SparseKernels, Tiles


class Comoments(NamedTuple):
    """The `Moments` of x, those of y over the same rows, and the sum of w z_x z_y."""

    count: Array  # type: ignore[assignment]
    shift: Array
    sum_z: Array
    sum_z2: Array
    y_shift: Array
    y_sum_z: Array
    y_sum_z2: Array
    cross: Array

    @property
    def of_x(self) -> Moments:
        return Moments(self.count, self.shift, self.sum_z, self.sum_z2)

    @property
    def of_y(self) -> Moments:
        return Moments(self.count, self.y_shift, self.y_sum_z, self.y_sum_z2)

    def plus_y(self, offset: float) -> "Comoments":
        """The sums for the target y + offset."""
        return self._replace(y_shift=self.y_shift + offset)


class ComomentReduction(ShiftedReduction):
    fields = Comoments
    shifts = ("shift", "y_shift")
    probe = "sum_z2"
    screened = ("sum_z2", "y_sum_z2")
    reduce_dense = tiles.reduce
    reduce_sparse = entries.reduce

    def centres(self, field: Callable[[str], Array]) -> list[Array]:
        count = safe_denominator(field("count"))
        return [
            field("shift") + field("sum_z") / count,
            field("y_shift") + field("y_sum_z") / count,
        ]

    def around(self, sums: Comoments, *shifts: Array) -> Comoments:
        x, y = sums.of_x.around(shifts[0]), sums.of_y.around(shifts[1])
        step, y_step = x.shift - sums.shift, y.shift - sums.y_shift
        cross = sums.cross - step * sums.y_sum_z - y_step * x.sum_z
        return Comoments(*x, y.shift, y.sum_z, y.sum_z2, cross)

    def imprecise(self, sums: Comoments) -> Array:
        return sums.of_x.imprecise() | sums.of_y.imprecise()

    def sum_tiles(self, tiles: Tiles) -> Comoments:
        xp = namespace(tiles.x)
        shift, y_shift = tiles.typical(tiles.x), tiles.typical(tiles.target)
        z, y_z = tiles.x - shift, tiles.target - y_shift
        wz, y_wz = tiles.weighted(z), tiles.weighted(y_z)
        of_x = shift, xp.sum(wz, axis=0), sum_of_products(wz, z)
        of_y = y_shift, xp.sum(y_wz, axis=0), sum_of_products(y_wz, y_z)
        fields = xp.broadcast_arrays(*of_x, *of_y, sum_of_products(y_z, wz))
        return Comoments(tiles.total_weight(), *fields)

    def sum_products(self, members: Array, count: Array, x: Array, rows: Rows) -> Comoments | None:
        if rows.n_classes > 1:  # As when cells are summed again. Each needs its own shift of y.
            return None
        target: Array = rows.target
        y_shift = (members @ target / count)[0, 0]
        y_z = target - y_shift
        weighted = members * y_z
        sum_x, cross = serial_product(members, x), serial_product(weighted, x)
        x *= x
        zeros = np.zeros(sum_x.shape)
        of_y = zeros + y_shift, zeros + members @ y_z, zeros + weighted @ y_z
        return Comoments(count, zeros, sum_x, serial_product(members, x), *of_y, cross)

    def entry_terms(self, x: Array, weights: Array, target: Array | None) -> dict[str, Array]:
        wx = weights * x
        return {"sum_z": wx, "sum_z2": wx * x, "cross": wx * target}

    def row_terms(self, weights: Array, target: Array | None) -> dict[str, Array]:
        weighted = weights * target
        return {"count": weights, "y_sum_z": weighted, "y_sum_z2": weighted * target}

    def sum_stored(
        self, X: Compressed, rows: Rows, kernels: SparseKernels, compensated: bool
    ) -> tuple[Comoments, Array | bool]:
        """The moments of y are those of all rows, less those of the rows that a feature omits."""
        target: Array = rows.target
        y = kernels.reduce_dense(MomentReduction(), as_column(target), rows._replace(target=None))
        y_shift = y.shift[0, 0] if rows.n_classes == 1 else y.shift[:, 0][rows.codes]
        centred = rows._replace(target=target - y_shift)
        sums = kernels.sum_entries(self, X, centred, compensated)
        sums = sums._replace(
            y_shift=sums.y_shift + y.shift,
            y_sum_z=y.sum_z - sums.y_sum_z,
            y_sum_z2=y.sum_z2 - sums.y_sum_z2,
        )
        return sums, self.omit and entries.mostly_cancelled(sums.y_sum_z2, y.sum_z2)

    def is_ordinary(self, sums: Comoments) -> bool:
        return sums.of_x.is_ordinary() and sums.of_y.is_ordinary()

    def find_fault(self, sums: Comoments, nan_policy: str) -> Fault | None:
        if not isfinite(namespace(sums.count).max(sums.y_sum_z2)):
            return Fault("y has values too large to square. Scale it down.", [])
        return super().find_fault(sums, nan_policy)

    def find_range_fault(self, sums: Comoments, weight: float) -> Fault | None:
        if len(underflowing(sums.of_y, weight, sums.cross)):
            return Fault("y has values too small to square. Scale it up.", [])
        return range_fault(sums.of_x, weight, sums.cross)

    def find_impossible(self, sums: Comoments, weight: float, nan_policy: str) -> Iterator[str]:
        yield from super().find_impossible(sums, weight, nan_policy)
        of_x, of_y = sums.of_x.most_scatter(), sums.of_y.most_scatter()
        if (of_x < 0).any() or (of_y < 0).any():
            yield "a variance is negative"
        centred = sums.cross - sums.sum_z * (sums.y_sum_z / safe_denominator(sums.count))
        if (abs(centred) > np.sqrt(of_x) * np.sqrt(of_y)).any():
            yield "a correlation is beyond 1"
