"""What formulas over groups of rows share. The groups lie on axis 0, the features on the last.

Denominators are made safe before they divide, so that gradients are zero, not NaN, at degenerate
features.
"""

from math import inf

from xfscore._core.arithmetic import at_heaviest, dot_over_groups, safe_denominator, sum_over_groups
from xfscore._core.arrays import Array, namespace, replace_where, to_host
from xfscore._reductions.counts import Counts
from xfscore._reductions.moments import Moments
from xfscore._scores.classes import SCALE_WEIGHTS
from xfscore._scores.summary import Summary


def n_groups(count: Array) -> Array:
    """How many groups have rows, for each feature or for all alike."""
    xp = namespace(count)
    return sum_over_groups(xp.astype(count > 0, count.dtype))


def deviations(sums: Moments | Counts, some_empty: bool) -> tuple[Array, Array]:
    """Each group's mean less the mean of all rows, and less its own shift.

    ``some_empty`` says that a feature may lack some groups.
    """
    xp, count = namespace(sums.count), sums.count
    n = sum_over_groups(count)
    if some_empty:
        offset, origin = sums.sum_z / safe_denominator(count), at_heaviest(count, sums.shift)
        n = safe_denominator(n)
    else:
        offset, origin = sums.sum_z / count, sums.shift
    centred = (sums.shift - origin[0, ...]) + offset
    deviation = centred - dot_over_groups(count, centred) / n
    if some_empty:
        deviation = xp.where((count > 0) & (n_groups(count) > 1), deviation, 0.0)
    return deviation, offset


def sample_variance(count: Array, scatter: Array) -> Array:
    """0 for a single row."""
    return scatter / safe_denominator(count - 1)


def ratio(size: Array, spread: Array) -> Array:
    """The quotient of values that are not negative: 0 / 0 is 0, and all else over 0 is infinite."""
    is_flat = spread == 0
    quotient = size / replace_where(spread, is_flat, inf)
    return replace_where(quotient, is_flat & (size > 0), inf)


def check_weights(data: Summary, sums: Moments) -> None:
    """Refuses a class whose weights leave it no variance, although its rows differ."""
    xp = namespace(sums.count)
    if not data.tally.weighted or not xp.any(is_light := data.at_most(sums.count, 1)):
        return
    refused = to_host(xp.any(is_light & (sums.scatter() > 0), axis=1))
    if refused.any():
        raise ValueError(
            f"The sample_weight of class {(data.classes or [None])[refused.argmax()]!r} sums to 1 "
            f"or less over several rows, which leaves no variance. {SCALE_WEIGHTS}"
        )
