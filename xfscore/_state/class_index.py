"""Which row of the sums each class has."""

from itertools import islice
from typing import Any, NamedTuple

from xfscore._core.many_rows import TargetLabel
from xfscore._inputs import labels


class ClassIndex(NamedTuple):
    """The classes in their order of arrival: a class's position there is its slot.

    An index and the one that `encode` makes of it share their table, so that a new class costs the
    same however many there are. Only the first ``size`` entries belong to this one.
    """

    table: dict[Any, int]
    size: int

    def in_order_of_arrival(self) -> list[Any]:
        return list(islice(self.table, self.size))

    def sorted(self) -> tuple[list[Any], list[int]]:
        """The classes in sorted order, and their slots."""
        classes = sorted(self.in_order_of_arrival())
        return classes, [self.table[label] for label in classes]

    def copy(self) -> "ClassIndex":
        return ClassIndex(dict(islice(self.table.items(), self.size)), self.size)

    def encode(self, classes: list[Any]) -> tuple["ClassIndex", list[int]]:
        """The index that also has these classes, and their slots."""
        table = self.table
        while len(table) > self.size:  # Left by a batch that was refused.
            table.popitem()
        slots: list[Any] = list(map(table.get, classes))
        if None not in slots:
            return self, slots
        slots = [table.setdefault(label, len(table)) for label in classes]
        if self.size:
            # Or they would not sort. Among many targets, each has a type of label of its own.
            first, last = next(iter(table)), next(reversed(table))
            labels.in_order(table if isinstance(last, TargetLabel) else [first, last])
        return ClassIndex(table, len(table)), slots
