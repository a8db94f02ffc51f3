"""The statistics of some rows, in the form in which they are scored, saved and handed on."""

from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import place_of
from xfscore._inputs import Features
from xfscore._inputs.targets import Tally
from xfscore._reductions.base import Sums


class Snapshot(NamedTuple):
    """The sums have been checked, and must not be written to."""

    # The sorted labels that have rows, one for each row of the sums. None where y is continuous,
    # absent or not used: the sums then have a single row.
    classes: list[Any] | None
    sums: Sums
    tally: Tally
    features: Features
    # What has been taken off a continuous y; see `Targets`.
    y_offset: Any = 0.0

    def with_y_offset(self, y_offset: Any) -> "Snapshot":
        """The same statistics, with another offset taken off y."""
        if y_offset == self.y_offset:
            return self
        step = np.subtract(self.y_offset, y_offset).tolist()
        if isinstance(step, list):  # One for each target.
            place, of_classes = (
                place_of(self.sums.count),
                [[step[t]] for t, _ in self.classes or ()],
            )
            step = place.put(np.array(of_classes), place.real)
        return self._replace(sums=self.sums.plus_y(step), y_offset=y_offset)
