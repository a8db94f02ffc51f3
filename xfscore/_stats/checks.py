"""The refusals that all statistics share."""

from math import isfinite

import numpy as np

from xfscore._core.arrays import Array, Place, namespace, to_host
from xfscore._inputs import Features
from xfscore._sums import Comoments, Counts, Reduction, Sums


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        options = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is unknown. Pass one of {options}.")


def check_memory(reduction: Reduction, d: int, place: Place) -> None:
    """Refuses sums that the device cannot hold, before they are allocated."""
    kind, classes, omit = reduction
    size = 8 * (len(kind._fields) - (not omit)) * classes * d
    if size > 1 << 26 and size > (memory := place.memory()):
        raise MemoryError(
            f"The statistics of K = {classes} classes and d = {d} features take "
            f"{size / 1e9:.1f} GB, and the device has {memory / 1e9:.1f} GB. Score the "
            "columns in groups, or if y is continuous, use f_regression."
        )


def check_values(sums: Sums, features: Features, nan_policy: str) -> None:
    """Refuses what the sums show of the data: NaN, infinity and negative counts."""
    xp = namespace(sums.count)
    probe = sums.linear if isinstance(sums, Counts) else sums.square

    def faulty(is_fine: Array) -> str:
        return features.describe(np.flatnonzero(~to_host(xp.all(is_fine, axis=0))).tolist())

    if isinstance(sums, Counts) and not xp.min(sums.present) >= 0:
        raise ValueError(
            f"X is negative in {faulty(sums.present >= 0)}, but this score takes counts. "
            "For signed features, use fscore or f_classif."
        )
    if isinstance(sums, Comoments) and not isfinite(float(xp.max(sums.y_square))):
        raise ValueError("y has values too large to square. Scale it down.")
    if nan_policy == "propagate" or isfinite(float(xp.sum(probe))):
        return
    if xp.all(is_fine := xp.isfinite(probe)):
        return
    cause = f"infinity or values too large to square in {faulty(is_fine)}"
    if nan_policy == "omit":
        raise ValueError(f"X has {cause}. Replace them, with NaN to have them left out.")
    raise ValueError(
        f"X has NaN, {cause}. Pass nan_policy='omit' to leave NaN out, or replace them."
    )
