"""The refusals of sums: those that would not fit, and those that show a fault in X."""

from math import prod
from typing import NamedTuple

import numpy as np

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import Array, Place, place_of, to_host_together
from xfscore._inputs import Features
from xfscore._reductions.base import Fault, Reduction, Sums, cell_bytes
from xfscore._state.settings import Settings

# Up to this weight of all rows, the bounds of `QuickCheck` hold in float32 as well.
ORDINARY_WEIGHT = 1e9


def check_fits(what: str, size: int, place: Place, parts: int = 1) -> None:
    """Refuses ``size`` bytes, unless the device can hold one in ``parts`` of them."""
    if size > 1 << 26 and size > parts * (memory := place.memory()):
        raise MemoryError(
            f"{what} take {size / 1e9:.1f} GB, and the device has {memory / 1e9:.1f} GB. Score the "
            "columns in groups, or if y is continuous, use f_regression."
        )


def check_memory(
    reduction: Reduction, n_classes: int, features: Features, place: Place, parts: int = 1
) -> None:
    d = prod(features.shape)
    what = f"The statistics of K = {n_classes} classes and d = {d} features"
    check_fits(what, cell_bytes(reduction) * n_classes * d, place, parts)


class QuickCheck(NamedTuple):
    """A few numbers that clear ordinary sums on a device, in one wait. Others are then searched."""

    numbers: list[Array]
    # The magnitudes between which they must lie.
    low: float
    high: float

    @classmethod
    def of(cls, reduction: Reduction, sums: Sums, weight: float | None) -> "QuickCheck | None":
        """For `find_fault`, and also for `find_range_fault` if given the ``weight`` of all rows."""
        place = place_of(sums.count)
        xp = place.xp
        if xp is np or not reduction.screened or (weight or 0) > ORDINARY_WEIGHT:
            return None
        limits = xp.finfo(place.real)
        if weight is None:
            totals = [xp.sum(getattr(sums, name)) for name in reduction.screened]
            return cls(totals, 0.0, float(limits.max))
        # No square or product of such sums leaves the range. Zeros do no harm, and count as 1.
        sizes = xp.abs(xp.concat([xp.reshape(field, (-1,)) for field in sums]))
        extremes = [xp.min(safe_denominator(sizes)), xp.max(sizes)]
        return cls(extremes, float(limits.smallest_normal) ** (1 / 4), float(limits.max) ** (1 / 3))

    def run(self, *riders: Array) -> list[np.ndarray] | None:
        """None if the sums may have a fault. Otherwise the riders, which share the transfer."""
        received = to_host_together(*riders, *self.numbers)
        is_clear = all(self.low <= abs(number) <= self.high for number in received[len(riders) :])
        return received[: len(riders)] if is_clear else None


def check_values(settings: Settings, sums: Sums, features: Features) -> None:
    if len(settings.reduction.screened) > 1:  # For one field, the search itself is as quick.
        quick = QuickCheck.of(settings.reduction, sums, None)
        if quick is not None and quick.run() is not None:
            return
    if fault := settings.reduction.find_fault(sums, settings.nan_policy):
        raise refusal(fault, features)


def refusal(fault: Fault, features: Features) -> ValueError:
    return ValueError(fault.message.format(columns=features.describe(fault.columns)))
