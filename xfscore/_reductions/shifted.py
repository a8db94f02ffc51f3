"""Reductions that sum the differences z = x - shift, so that no digits cancel later.

Each class and feature has a shift of its own, near its mean. The mean is never held as one number:
the shift and the sum of z together keep the digits that a large offset would take.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from xfscore._core.arithmetic import at_heaviest, has_finite_sum
from xfscore._core.arrays import Array, namespace, place_of, sum_of_others
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows
from xfscore._reductions.base import Fault, Reduction, Sums, map_fields

# Sums around zero serve while centring them cancels no more than this factor.
TOLERATED_LOSS = 512.0


class Tiles(NamedTuple):
    """Rows of X, to be summed along axis 0, with their weights and targets.

    ``x`` may have a narrower float type than the others, which have that of the sums. Padding and
    omitted entries have the weight 0.
    """

    x: Array
    weights: Array
    target: Array | None
    # Whether the caller has given weights.
    has_weights: bool
    # Whether all weights are 1, except those of the padding, which repeats the first row.
    uniform: bool

    def total_weight(self) -> Array:
        return namespace(self.weights).sum(self.weights, axis=0)

    def typical(self, values: Array) -> Array:
        """A value that counts, to shift by: equal values then sum to exactly zero."""
        xp = namespace(values)
        if not self.uniform:
            values = at_heaviest(self.weights, xp.broadcast_arrays(values, self.weights)[0])
        # A view would keep all the values in memory.
        return xp.astype(values[0, ...], self.weights.dtype, copy=True)

    def weighted(self, z: Array) -> Array:
        """w z, for differences from a `typical` value. Those of uniform padding are 0 already."""
        return z if self.uniform else self.weights * z


class SparseKernels(NamedTuple):
    """What an engine brings to the reduction of sparse X; `entries.reduce` describes them."""

    sum_entries: Callable[["ShiftedReduction", Compressed, Rows, bool], Sums]
    reduce_dense: Callable[["ShiftedReduction", Dense, Rows], Sums]


class ShiftedReduction(Reduction):
    """The algebra of shifted sums. Subclasses give the arithmetic of their fields."""

    # The fields that hold shifts. All others add up, once two sets share their shifts.
    shifts: ClassVar[tuple[str, ...]] = ("shift",)
    # A field that is not finite if X was not.
    probe: ClassVar[str]

    @abstractmethod
    def centres(self, field: Callable[[str], Array]) -> list[Array]:
        """New ``shifts``, at the means of the sums whose fields ``field`` gives by name."""

    @abstractmethod
    def around(self, sums: Sums, *shifts: Array) -> Sums:
        """The same sums, restated around other shifts."""

    @abstractmethod
    def imprecise(self, sums: Sums) -> Array:
        """Where sums that were taken around zero need a shift instead. NaN does not count."""

    def imprecise_in_sparse(self, sums: Sums, class_weights: Array) -> Array:
        """Likewise, for sums that were taken from the stored entries alone."""
        return self.imprecise(sums)

    @abstractmethod
    def sum_tiles(self, tiles: Tiles) -> Sums:
        """The sums along axis 0."""

    @abstractmethod
    def sum_products(self, members: Array, count: Array, x: Array, rows: Rows) -> Sums | None:
        """The sums around zero, as NumPy's products with the (K, n) weights of the classes' rows.

        ``x`` may be overwritten. None if they cannot be had this way.
        """

    @abstractmethod
    def entry_terms(self, x: Array, weights: Array, target: Array | None) -> dict[str, Array]:
        """What stored entries add to the sums around zero, by field."""

    def row_terms(self, weights: Array, target: Array | None) -> dict[str, Array]:
        """What rows add to the sums whatever X holds, by field."""
        return {"count": weights}

    def sum_stored(
        self, X: Compressed, rows: Rows, kernels: SparseKernels, compensated: bool
    ) -> tuple[Sums, Array | bool]:
        """`entries.reduce`'s first pass, and the cells that it knows to have lost digits."""
        return kernels.sum_entries(self, X, rows, compensated), False

    def merge(self, a: Sums, b: Sums) -> Sums:
        """Both are restated around the mean of the heavier."""
        xp, a_is_heavier = namespace(a.count), a.count >= b.count
        shifts = self.centres(
            lambda name: xp.where(a_is_heavier, getattr(a, name), getattr(b, name))
        )
        fields = zip(a._fields, self.around(a, *shifts), self.around(b, *shifts), strict=True)
        return type(a)(*(x if name in self.shifts else x + y for name, x, y in fields))

    def pool(self, sums: Sums) -> Sums:
        xp = namespace(sums.count)
        if sums.count.shape[0] > 1:
            sums = self._around_heaviest(sums)
        return map_fields(lambda field: xp.sum(field, axis=0), sums)

    def rest(self, sums: Sums) -> Sums:
        place, count = place_of(sums.count), sums.count
        xp = place.xp

        def except_shifts(function: Callable[[Array], Array], sums: Sums) -> Sums:
            fields = sums._asdict().items()
            return type(sums)(*(f if name in self.shifts else function(f) for name, f in fields))

        rest = except_shifts(sum_of_others, self._around_heaviest(sums))
        # The heaviest class is part of the rest of every other, which therefore lies near its
        # mean. Its own rest may lie anywhere, and gets a shift of its own.
        is_heaviest = place.arange(count.shape[0])[:, None] == xp.argmax(count, axis=0)
        lighter = self.pool(except_shifts(lambda field: xp.where(is_heaviest, 0.0, field), sums))
        return map_fields(lambda own, usual: xp.where(is_heaviest, own, usual), lighter, rest)

    def _around_heaviest(self, sums: Sums) -> Sums:
        """The same sums around one shift for all of axis 0: the mean of its heaviest part."""
        shifts = self.centres(lambda name: at_heaviest(sums.count, getattr(sums, name)))
        return self.around(sums, *shifts)

    def is_finite(self, sums: Sums) -> Array:
        xp = namespace(sums.count)
        return xp.all(xp.isfinite(getattr(sums, self.probe)), axis=0)

    def find_fault(self, sums: Sums, nan_policy: str) -> Fault | None:
        if nan_policy == "propagate" or has_finite_sum(getattr(sums, self.probe)):
            return None
        return super().find_fault(sums, nan_policy)
