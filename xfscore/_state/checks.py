"""The refusals of sums: those that would not fit, and those that show a fault in X."""

from math import prod

from xfscore._core.arrays import Place
from xfscore._inputs import Features
from xfscore._reductions.base import Fault, Reduction, Sums, cell_bytes
from xfscore._state.settings import Settings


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


def check_values(settings: Settings, sums: Sums, features: Features) -> None:
    if fault := settings.reduction.find_fault(sums, settings.nan_policy):
        raise refusal(fault, features)


def refusal(fault: Fault, features: Features) -> ValueError:
    return ValueError(fault.message.format(columns=features.describe(fault.columns)))
