"""What the statistics with class labels share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xfscore._core.arrays import Array, namespace
from xfscore._inputs.labels import plain
from xfscore._stats.base import Stats
from xfscore._stats.formulas import classes_in
from xfscore._stats.results import evaluate
from xfscore._sums import Sums, counts


def check_signed(per_class: bool, signed: bool) -> None:
    if signed and not per_class:
        raise ValueError("signed=True compares a class with the rest: pass per_class=True as well.")


class LabelledStats(Stats):
    """Statistics by class."""

    @property
    def classes(self) -> np.ndarray:
        """The labels that have rows, sorted, as a NumPy array of shape (K,)."""
        self._settle()
        labels = self._ledger.seen()[0]
        objects = np.fromiter(labels, object, len(labels))
        if any(isinstance(label, tuple) for label in labels):
            return objects
        array = np.array(labels)
        return array if plain(array) == labels else objects

    @property
    def count(self) -> Array:
        """The rows, or their weight, of each class and feature; shape (K, ...)."""
        return self._by_class(counts)

    def _by_class(self, formula: Callable[[Any], Array]) -> Array:
        labels, sums = self._snapshot()
        return self._present(evaluate(formula, sums), labels)

    def _checked(self) -> tuple[list[Any], Any]:
        """The snapshot, if its classes can be compared."""
        labels, sums = self._snapshot()
        self._check_classes(labels, self._rows_in(sums))
        return labels, sums

    def _check_classes(self, labels: list[Any], n: float, early: bool = False) -> None:
        if not early:
            self._check_labels(labels)
        if 2 * len(labels) > n and any(isinstance(c, float) and c % 1 for c in labels):
            raise ValueError(
                f"y looks continuous: it has fractions, and {len(labels)} distinct values in "
                f"{n:g} rows. For a continuous target, use f_regression."
            )

    def _check_labels(self, labels: list[Any]) -> None:
        if labels[0] is None:
            raise ValueError("This score compares classes, but y is None. Pass the labels.")
        if self.ignore_index is None and -100 in labels and sum(c < 0 for c in labels) == 1:
            raise ValueError(
                "y's only negative class is -100, which PyTorch uses for padding. Pass "
                "ignore_index=-100 to leave those rows out, or relabel the class."
            )
        if len(labels) < 2:
            raise ValueError(
                f"y has one class, {labels[0]!r}, but this score compares classes. Pass rows of at "
                "least two."
            )


def freedom(sums: Sums, per_class: bool) -> tuple[Array, Array]:
    """For each feature, or for all alike: its classes (two against the rest) and its rows."""
    xp = namespace(sums.count)
    classes = classes_in(sums.count)
    return xp.where(classes > 2, 2.0, classes) if per_class else classes, xp.sum(sums.count, axis=0)
