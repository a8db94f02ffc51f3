"""Which groups a score compares: all classes at once, or each class with a base."""

from typing import Any, NamedTuple

from xfscore._core.arrays import Array, namespace, place_of, sum_of_others
from xfscore._inputs.targets import read_label
from xfscore._reductions.base import Sums, map_fields
from xfscore._scores.results import listed
from xfscore._scores.summary import Summary


class Contrast(NamedTuple):
    """A class's base is the reference class if there is one, and otherwise all other rows."""

    data: Summary
    per_class: bool
    # The position of the reference among the classes.
    reference: int | None = None
    signed: bool = False

    @classmethod
    def of_classes(
        cls, data: Summary, per_class: bool, reference: Any = None, signed: bool = False
    ) -> "Contrast":
        """For a score that can compare any number of classes at once."""
        if not per_class and (signed or reference is not None):
            given = "signed=True" if signed else f"reference={reference!r}"
            raise ValueError(f"{given} compares a class with a base: pass per_class=True as well.")
        return cls(data, per_class, _read_reference(data, reference), signed)

    @classmethod
    def of_two_groups(
        cls, data: Summary, per_class: bool, reference: Any, instead: str
    ) -> "Contrast":
        """For a score of a group and a base. ``instead`` names the test for many classes."""
        position, n_classes = _read_reference(data, reference), len(data.classes or ())
        if per_class:
            return cls(data, True, position)
        if n_classes > 2:
            raise ValueError(
                f"y has {n_classes} classes, but this score compares two groups. Pass "
                f"per_class=True to compare each class with the rest or with a reference, or use "
                f"{instead} to compare all at once."
            )
        return cls(data, False, position or 0)

    def groups(self, sums: Sums) -> Sums:
        """The sums with the groups to compare on axis 0.

        Those are all classes, or a group and its base. With ``per_class``, axis 1 has a pair for
        each class.
        """
        xp = namespace(sums.count)
        if self.per_class and self.reference is None:
            base = self.data.reduction.rest(sums)
        elif self.per_class:
            base = map_fields(self.base, sums)
        elif self.reference == 0:
            return map_fields(lambda field: xp.flip(field, axis=0), sums)
        else:
            return sums
        return map_fields(lambda *pair: xp.stack(xp.broadcast_arrays(*pair)), sums, base)

    def base(self, field: Array) -> Array:
        """For each class, its base's part of a (K, d) field that simply adds up."""
        if self.reference is not None:
            return field[self.reference : self.reference + 1, ...]
        if self.data.tally.weighted:
            return sum_of_others(field)
        return namespace(field).sum(field, axis=0) - field  # Exact, for numbers of rows.

    def with_sign(self, statistic: Array, deviations: Array) -> Array:
        """If ``signed``, the statistic is negated where the first group lies below the second."""
        if not self.signed:
            return statistic
        is_below = deviations[0, ...] < deviations[1, ...]
        return namespace(statistic).where(is_below, -statistic, statistic)

    def at_reference(self, values: Array, replacement: float) -> Array:
        """(K, d) values with another in the row of the reference, if there is one."""
        if self.reference is None or not self.per_class:
            return values
        place = place_of(values)
        is_reference = place.arange(values.shape[0])[:, None] == self.reference
        return place.xp.where(is_reference, replacement, values)


def _read_reference(data: Summary, reference: Any) -> int | None:
    """The position of the reference among the classes."""
    if reference is None:
        return None
    classes, label = data.classes or [], read_label(reference, "reference")
    if label not in classes:
        raise ValueError(
            f"reference={reference!r} is not a class with rows. Pass one of {listed(classes)}."
        )
    if len(classes) > 2:
        data.expect_reference(classes.index(label))
    return classes.index(label)
