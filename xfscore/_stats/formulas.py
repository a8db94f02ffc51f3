"""Formulas over moments: classes on axis 0, features on the last axis.

Divisors are made safe before they divide, so that gradients are zero, not NaN, at degenerate
features. ``gaps`` says that a feature may lack some classes.
"""

from typing import NamedTuple

from xfscore._core.arrays import Array, namespace, place_of, sum_of_others
from xfscore._sums import Comoments, Counts, Moments, divisor, each, heaviest, pooled, recentred


def classes_in(count: Array) -> Array:
    """How many classes have rows, for each feature or for all alike."""
    xp = namespace(count)
    return xp.sum(xp.astype(count > 0, count.dtype), axis=0)


def scatter_of(sums: Moments) -> Array:
    """The sum of squares around each class's mean."""
    return sums.square - sums.linear * (sums.linear / divisor(sums.count))


def deviations(sums: Moments | Counts, gaps: bool) -> tuple[Array, Array, Array]:
    """m_c - m; and on the way, each class's mean less its shift, and the mean m."""
    xp, count = namespace(sums.count), sums.count
    total = xp.sum(count, axis=0)
    offset = sums.linear / (divisor(count) if gaps else count)
    reference = heaviest(count, sums.shift)[0, ...] if gaps else sums.shift[0, ...]
    centred = (sums.shift - reference) + offset
    mean = xp.sum(count * centred, axis=0) / (divisor(total) if gaps else total)
    deviation = centred - mean
    if gaps:
        deviation = xp.where((count > 0) & (classes_in(count) > 1), deviation, 0.0)
    return deviation, offset, reference + mean


class Spread(NamedTuple):
    """For each class: n_c, m_c - m, and the sum of squares around m_c."""

    count: Array  # type: ignore[assignment]
    deviation: Array
    scatter: Array


def spread(sums: Moments, gaps: bool, per_class: bool = False) -> Spread:
    """The spread of the classes, or of each against the rest."""
    xp, count = namespace(sums.count), sums.count
    sums = against_rest(sums) if per_class else sums
    deviation, offset, _ = deviations(sums, gaps)
    if gaps:  # Without more rows than classes there is no variance to compare with.
        deviation = xp.where(xp.sum(count, axis=0) > classes_in(count), deviation, 0.0)
    return Spread(sums.count, deviation, sums.square - sums.linear * offset)


def variance(count: Array, scatter: Array) -> Array:
    """The sample variance; 0 for a single row."""
    return scatter / divisor(count - 1)


def ratio(between: Array, within: Array) -> Array:
    """The quotient, where 0 / 0 is 0 and any other value over 0 is infinite."""
    xp, flat = namespace(within), within == 0
    quotient = xp.where(flat, 0.0, between / xp.where(flat, 1.0, within))
    return xp.where(flat & (between > 0), xp.inf, quotient)


def fscore_parts(classes: Spread) -> tuple[Array, Array]:
    """The numerator and the denominator of the F-score."""
    xp, (count, deviation, scatter) = namespace(classes.count), classes
    return xp.sum(deviation * deviation, axis=0), xp.sum(variance(count, scatter), axis=0)


def fisher_parts(classes: Spread) -> tuple[Array, Array]:
    xp, (count, deviation, scatter) = namespace(classes.count), classes
    return xp.sum(count * deviation * deviation, axis=0), xp.sum(scatter, axis=0)


def against_rest(sums: Moments) -> Moments:
    """Each class and all other rows, as two classes on a new axis 0."""
    place = place_of(sums.count)
    xp, near = place.xp, recentred(sums)
    count, linear, square = map(sum_of_others, (near.count, near.linear, near.square))
    rest = Moments(count, near.shift, linear, square)
    # Every rest holds the heaviest class, and so lies near its mean, except that class's own.
    top = place.arange(sums.count.shape[0])[:, None] == xp.argmax(sums.count, axis=0)
    without = each(lambda field: xp.where(top, 0.0, field), sums)._replace(shift=sums.shift)
    rest = each(lambda own, usual: xp.where(top, own, usual), pooled(without), rest)
    return each(lambda *sides: xp.stack(xp.broadcast_arrays(*sides)), sums, rest)


def correlation(sums: Comoments, center: bool, degenerate: float) -> Array:
    """Pearson's r, or the cosine without centring; ``degenerate`` where either has no length."""
    xp, count = namespace(sums.count), sums.count
    offset, y_offset = sums.linear / divisor(count), sums.y_linear / divisor(count)
    xx, yy = sums.square - sums.linear * offset, sums.y_square - sums.y_linear * y_offset
    xy = sums.cross - sums.linear * y_offset
    if not center:
        mean, y_mean = sums.shift + offset, sums.y_shift + y_offset
        xx, yy = xx + count * mean * mean, yy + count * y_mean * y_mean
        xy = xy + count * mean * y_mean
    flat = (xx == 0) | (yy == 0)
    # Two roots, since the product of the two sums of squares would overflow first.
    r = xy / xp.sqrt(xp.where(flat, 1.0, xx)) / xp.sqrt(xp.where(flat, 1.0, yy))
    return xp.where(flat, degenerate, xp.where(xp.abs(r) > 1, xp.sign(r), r))[0, :]


def fit_statistic(r: Array, spare: Array, largest: float) -> Array:
    """The F of a correlation with ``spare`` degrees of freedom; ``largest`` for a perfect fit."""
    xp = namespace(r)
    size = xp.abs(r)
    return xp.where(size >= 1 - 1e-15, largest, r * r / ((1 - size) * (1 + size)) * spare)
