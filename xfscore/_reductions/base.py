"""What a reduction is: the one pass over X, which yields sums by class and feature."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import accumulate, starmap
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from xfscore._core.arrays import HOST, Array, Place, namespace, place_of, take_rows, to_host
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.panels import cached_width, cut, map_panels
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, Features

# A named tuple of float arrays. Each has the classes on its first axis and the features on its
# last, where a length of 1 stands for all features. Axes between, such as bins, are the
# reduction's own. The first field is ``count``, the weight of each class's rows: its shape is
# (K, 1), or (K, d) where NaN is omitted. The last field has all d features.
Sums: TypeAlias = Any

# Sums up to this size are held at once on a device, and for sparse X.
_LARGE_BYTES = 1 << 28
# How far saved sums may contradict each other. They may come from a long stream in float32.
SLACK = 1e-2


def map_fields(function: Callable[..., Array], first: Sums, *others: Sums) -> Sums:
    return type(first)(*starmap(function, zip(first, *others, strict=True)))


def moved_to(sums: Sums, place: Place) -> Sums:
    if place_of(sums.count) == place:
        return sums
    return map_fields(lambda field: place.put(field, place.real), sums)


def take_classes(sums: Sums, classes: slice | Array) -> Sums:
    """Some of the classes: views for a slice, and copies for an array of positions."""
    if isinstance(classes, slice):
        return map_fields(lambda field: field[classes, ...], sums)
    return map_fields(lambda field: take_rows(field, classes), sums)


def take_columns(sums: Sums, columns: slice | Array) -> Sums:
    """Some of the features: views for a slice, and copies for an array of positions."""
    if isinstance(columns, slice) and columns == slice(0, sums[-1].shape[-1]):
        return sums

    def take(field: Array) -> Array:
        if field.shape[-1] == 1:
            return field
        if isinstance(columns, slice):
            return field[..., columns]
        return namespace(field).take(field, columns, axis=-1)

    return map_fields(take, sums)


class Fault(NamedTuple):
    """Why X is refused. The message has ``{columns}`` where the caller's names for them go."""

    message: str
    columns: list[int]

    @classmethod
    def where(cls, flagged: Array, message: str) -> "Fault | None":
        """The fault of the flagged features; None if there are none."""
        columns = np.flatnonzero(to_host(flagged)).tolist()
        return cls(message, columns) if columns else None


@dataclass(frozen=True)
class Reduction(ABC):
    """A kind of sums: its fields, its portable form, how two sets merge and what they reveal.

    A subclass needs ``fields`` and `reduce_dense`. The other defaults suit plain sums.
    """

    # Whether the rows in which a feature is NaN are left out of its sums.
    omit: bool = False

    # The named tuple of the sums.
    fields: ClassVar[Any]
    # Whether the sums of some rows merge with those of others. If not, only one call can score,
    # and X comes in panels of whole columns: see `_core.columns`.
    mergeable: ClassVar[bool] = True
    takes_negative: ClassVar[bool] = True
    nan_policies: ClassVar[tuple[str, ...]] = ("raise", "propagate", "omit")
    # Fields whose totals are finite only if `find_fault` finds nothing. With them, a device is
    # asked once for all checks; see `QuickCheck`.
    screened: ClassVar[tuple[str, ...]] = ()

    @property
    def varies_by_feature(self) -> bool:
        """Whether it has parameters for each feature, so that a part of X needs `of_features`."""
        return False

    def of_features(self, features: slice | np.ndarray) -> Self:
        """The reduction of a matrix whose columns are those features."""
        return self

    def check_features(self, features: Features) -> None:
        """Refuses other features than its parameters are for."""
        return

    def parameters(self) -> dict[str, np.ndarray]:
        """The arrays that are saved with the sums, and that sums must share to be merged."""
        return {}

    def with_parameters(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """With the `parameters` that are among some arrays, which are checked."""
        return self

    def zeros(self, place: Place, n_classes: int, d: int) -> Sums:
        """The sums of no rows."""
        count = place.zeros(n_classes, d if self.omit else 1)
        return self.fields(count, *(place.zeros(n_classes, d) for _ in self.fields._fields[1:]))

    def prepare(self, batch: Batch, rows: Rows) -> Any:
        """If it is not mergeable: what it gets as ``rows``, worked out once for all panels."""
        return rows

    def with_weights(self, sums: Sums) -> Sums:
        """The same sums with the fields that weighted rows have, where those need further ones."""
        return sums

    def zeros_for(self, rows: Rows, place: Place, n_classes: int, d: int) -> Sums:
        """`zeros` to which these rows can be added."""
        zeros = self.zeros(place, n_classes, d)
        return zeros if rows.weights is None else self.with_weights(zeros)

    @abstractmethod
    def reduce_dense(self, X: Dense, rows: Rows) -> Sums:
        """The portable form: the sums of X, through the array API and on X's device."""

    def reduce_sparse(self, X: Compressed, rows: Rows) -> Sums:
        """The portable form for sparse X."""
        raise TypeError("X is sparse, but this score takes dense X only.")

    def merge(self, a: Sums, b: Sums) -> Sums:
        """The sums of the rows of both, which hold the same classes. Neither is changed."""
        return map_fields(lambda x, y: x + y, a, b)

    def pool(self, sums: Sums) -> Sums:
        """All that lies along axis 0, merged. That axis is removed."""
        *_, total = accumulate(_unstack(sums), self.merge)
        return map_fields(lambda field: field[0, ...], total)

    def rest(self, sums: Sums) -> Sums:
        """For each class, the sums of all other classes."""
        classes, xp = _unstack(sums), namespace(sums.count)
        nothing = map_fields(xp.zeros_like, classes[0])
        before = accumulate(classes[:-1], self.merge, initial=nothing)
        after = list(accumulate(classes[:0:-1], self.merge, initial=nothing))[::-1]
        return map_fields(lambda *parts: xp.concat(parts), *map(self.merge, before, after))

    def is_finite(self, sums: Sums) -> Array:
        """For each feature, whether X was free of NaN and infinity."""
        xp = namespace(sums.count)
        total = sum(xp.sum(field, axis=tuple(range(field.ndim - 1))) for field in sums)
        return xp.isfinite(total)

    def is_ordinary(self, sums: Sums) -> bool:
        """A quick test of NumPy sums. Those that pass have no fault, nor one of their range."""
        return False

    def find_fault(self, sums: Sums, nan_policy: str) -> Fault | None:
        """What the sums show to be wrong with X, so that it is refused."""
        if nan_policy == "propagate":
            return None
        cause = "infinity or values too large to square in {columns}"
        if nan_policy == "omit":
            message = f"X has {cause}. Replace them, with NaN to have them left out."
        else:
            message = (
                f"X has NaN, {cause}. Pass nan_policy='omit' to leave NaN out, or replace them."
            )
        return Fault.where(~self.is_finite(sums), message)

    def find_range_fault(self, sums: Sums, weight: float) -> Fault | None:
        """The features whose scores would underflow or overflow; ``weight`` is that of all rows."""
        return None

    def find_range_fault_of_pairs(self, sums: Sums, weight: float, reference: int) -> Fault | None:
        """The same where each class is scored with the one at ``reference``, and no other."""
        return None

    def find_impossible(self, sums: Sums, weight: float, nan_policy: str) -> Iterator[str]:
        """What no rows of this total weight could give, in loaded sums. These are in NumPy."""
        if not (np.isfinite(sums.count).all() and (sums.count >= 0).all()):
            yield "a count is negative or not finite"
        counted = sums.count.sum(axis=0)
        too_few = not self.omit and counted.min() < (1 - SLACK) * weight
        if too_few or counted.max() > (1 + SLACK) * weight:
            yield "the counts contradict the total weight"
        if not (self.omit or sums.count.all()):
            yield "a class has no rows"
        if nan_policy != "propagate" and not _finite_or_overflowed(sums):
            yield "a sum is NaN or infinite"

    def panel_width(self, X: Dense | Compressed, n_classes: int) -> int:
        """How many columns one call reduces and scores at a time."""
        n, d = X.shape
        cheap_to_cut = isinstance(X, Dense) and X.divisible and X.positions is None
        # With few rows in a class, writing all the sums to memory costs as much as reading X.
        if cheap_to_cut and X.place.xp is np and n < 128 * n_classes:
            # Narrow panels read X slowly, which outweighs the cache unless the rows are very few.
            return max(cached_width(n_classes, d), min(8 * n // n_classes, 512))
        return widest_panel(self, n_classes)


def _finite_or_overflowed(sums: Sums) -> bool:
    """Whether all that is not finite stands beside huge sums, whose merging may overflow."""

    def by_feature(test: Callable[[Array], Array]) -> Array:
        found = (test(field).reshape(-1, field.shape[-1]).any(axis=0) for field in sums)
        return reduce(np.logical_or, found)

    if all(np.isfinite(field.sum()) for field in sums):
        return True
    broken = by_feature(lambda field: ~np.isfinite(field))
    # Beside smaller ones, not even the squares of float32 overflow.
    huge = by_feature(lambda field: np.isfinite(field) & (abs(field) > 1e14))
    return bool(huge[broken].all())


def alike(reduction: Reduction, a: Sums, b: Sums) -> tuple[Sums, Sums]:
    """Both with the same fields, though only one may be of weighted rows."""
    return (a, b) if type(a) is type(b) else (reduction.with_weights(a), reduction.with_weights(b))


def ready_to_add(reduction: Reduction, sums: Sums, rows: Any) -> tuple[Sums, Any]:
    """Earlier sums and further rows, such that the sums of those rows have the same fields."""
    if rows.weights is not None:
        return reduction.with_weights(sums), rows
    # The sums of many targets are merged with the earlier ones, which makes them `alike`.
    if type(sums) is reduction.fields or not isinstance(rows, Rows):
        return sums, rows
    return sums, rows._replace(weights=rows.weights_or_ones())


def _unstack(sums: Sums) -> list[Sums]:
    return [take_classes(sums, slice(i, i + 1)) for i in range(sums.count.shape[0])]


@lru_cache(maxsize=32)
def cell_bytes(reduction: Reduction) -> int:
    """The bytes of the sums for one class and feature."""
    return sum(field[..., 1:].nbytes for field in reduction.zeros(HOST, 1, 2))


def widest_panel(reduction: Reduction, n_classes: int) -> int:
    """The most columns whose sums are held at once."""
    return max(_LARGE_BYTES // (n_classes * cell_bytes(reduction)), 1)


def side_by_side(reduction: Reduction, parts: list[Sums]) -> Sums:
    """The sums of all features, from those of consecutive panels of any widths."""
    if len(parts) == 1:
        return parts[0]
    xp = namespace(parts[0].count)

    def join(of_two_columns: Array, *fields: Array) -> Array:
        return fields[0] if of_two_columns.shape[-1] == 1 else xp.concat(fields, axis=-1)

    two_columns, _ = alike(reduction, reduction.zeros(HOST, 1, 2), parts[0])
    return map_fields(join, two_columns, *parts)


def panels_of(sums: Sums) -> list[slice]:
    """The panels in which to work on sums that are held whole."""
    d = sums[-1].shape[-1]
    on_host = isinstance(sums.count, np.ndarray)
    return cut(d, cached_width(sums.count.shape[0], d) if on_host else d)


def map_sums(function: Callable[[slice], Sums], panels: list[slice], place: Place) -> Sums:
    """The sums of all features, from a function that gives those of a panel."""
    types = []

    def of_panel(panel: slice) -> Sums:
        sums = function(panel)
        types.append(type(sums))
        return sums

    fields = map_panels(of_panel, panels, place)
    return types[0](*fields)


def merge_by_panels(reduction: Reduction, a: Sums, b: Sums) -> Sums:
    """``reduction.merge``, with temporaries of a panel's size only."""
    (a, b), panels = alike(reduction, a, b), panels_of(a)
    if len(panels) == 1:
        return reduction.merge(a, b)

    def merge(panel: slice) -> Sums:
        return reduction.merge(take_columns(a, panel), take_columns(b, panel))

    return map_sums(merge, panels, HOST)
