"""Integer labels whose classes are given in advance, encoded without waiting for their device.

Nothing can be raised then, so the rows that would have been refused get codes of their own.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array, Place, has_scatter, is_tensor, place_of, replace_where
from xfscore._core.rows import Rows

# What is added to the number of classes for the code of any other row.
IGNORED, UNKNOWN, BAD_WEIGHT = OTHER_CODES = range(3)
_DTYPES = {"uint8", "uint16", "uint32", "int8", "int16", "int32", "int64"}


def holds_integers(y: Any, place: Place) -> bool:
    """Whether y is an array of integers at ``place``."""
    is_there = has_scatter(y) and place_of(y) == place
    return is_there and str(y.dtype).removeprefix("torch.") in _DTYPES


def are_integers(classes: Collection[Any], ignored: Any) -> bool:
    """Whether `KnownClasses` can hold these labels."""
    labels = classes if ignored is None else [*classes, ignored]
    return all(type(label) is int and abs(label) < 2**62 for label in labels)


class KnownClasses(NamedTuple):
    """The code of each integer as a step function, which a binary search evaluates."""

    n_classes: int
    # Row 0 has the last integer of each step, and row 1 its code.
    steps: Array

    @classmethod
    def of(cls, classes: Collection[int], ignored: int | None) -> "KnownClasses":
        """On the host. A class's code is its position among the sorted classes."""
        n_classes = len(classes)
        labels, codes = np.array(sorted(classes)), np.arange(n_classes)
        if ignored is not None:
            at = labels.searchsorted(ignored)
            labels, codes = (
                np.insert(labels, at, ignored),
                np.insert(codes, at, n_classes + IGNORED),
            )
        # Each label is a step, and so is each gap around them, even if it is empty.
        steps = np.full((2, 2 * len(labels) + 1), n_classes + UNKNOWN, np.int64)
        steps[0, :-1:2], steps[0, 1::2], steps[0, -1] = labels - 1, labels, 2**63 - 1
        steps[1, 1::2] = codes
        return cls(n_classes, steps)

    def at(self, place: Place) -> "KnownClasses":
        return self._replace(steps=place.put(self.steps, place.index))

    def encode(self, y: Array, weights: Array | None) -> Rows:
        place, n_classes = place_of(self.steps), self.n_classes
        y = place.put(y, place.index)
        y = y.contiguous() if is_tensor(y) else y  # Or torch's search warns.
        codes = self.steps[1][place.xp.searchsorted(self.steps[0], y)]
        if weights is not None:
            codes = replace_where(codes, weights == 0, n_classes + IGNORED)
            is_bad = weights.clip(0, place.xp.finfo(place.real).max) != weights
            codes = replace_where(codes, is_bad, n_classes + BAD_WEIGHT)
        return Rows(codes, n_classes, weights)
