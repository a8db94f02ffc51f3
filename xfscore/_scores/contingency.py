"""The 2 x 2 tables of a term's presence, for each class (axis 0) and term (axis 1)."""

from xfscore._core.arithmetic import safe_denominator, veltkamp_split
from xfscore._core.arrays import Array, namespace
from xfscore._reductions.counts import Counts
from xfscore._scores.classes import SCALE_WEIGHTS
from xfscore._scores.contrast import Contrast
from xfscore._scores.summary import Summary


class Tables:
    """The rows of each class and of its base, with and without each term.

    In the class, A = ``present`` have the term and C = ``absent`` lack it. In its base, B and D do.
    ``df`` is A + B, ``df_absent`` is C + D, and ``n`` is all four.
    """

    def __init__(self, contrast: Contrast, sums: Counts) -> None:
        _check_total_weight(contrast.data)
        self.contrast, self.xp = contrast, namespace(sums.count)
        self.count, self.present, self.absent = sums.count, sums.present, sums.absent
        self.df, self.df_absent, self.n = map(self._both, (self.present, self.absent, self.count))

    def _both(self, field: Array) -> Array:
        """The sum over a class and its base."""
        if self.contrast.reference is None:
            return self.xp.sum(field, axis=0)
        return field + self.contrast.base(field)

    def base_present(self) -> Array:
        return self.contrast.base(self.present)

    def base_count(self) -> Array:
        return self.contrast.base(self.count)

    def excess(self) -> Array:
        """AD - BC, which is n times the rows by which A exceeds its expectation."""
        data, a, c = self.contrast.data, self.present, self.absent
        if data.tally.weighted:
            b, d = self.base_present(), self.contrast.base(c)
        else:  # AC is added to both products, which spares B and D and is exact for whole numbers.
            b, d = self.df, self.df_absent
        if data.tally.weight > 2**26 and a.dtype != self.xp.float32:  # Products may pass 2^53.
            return (a * d - c * b) + (_product_error(a, d) - _product_error(c, b))
        return a * d - c * b

    def divergence(self, cells: Array, margin: Array, excess: Array) -> Array:
        """The sum over the classes of P(cell) log(P(cell) / (P(margin) P(class))).

        The cells are ``present`` or ``absent``, with their own margin and excess.
        """
        xp, observed, n = self.xp, cells * self.n, safe_denominator(self.n)
        # The excesses sum to 0. Taking them off makes every term positive, so that nothing cancels.
        terms = observed * log_ratio(observed, margin * self.count, excess) - excess
        return xp.abs(xp.sum(terms, axis=0)) / n / n


def _check_total_weight(data: Summary) -> None:
    """Refuses weights so far from 1 that the product of two cells would leave the range."""
    limits, weight = data.place.xp.finfo(data.place.real), data.tally.weight
    least = float(limits.smallest_normal) ** 0.5 / float(limits.eps)
    if not least < weight < float(limits.max) ** 0.5 / 16:
        raise ValueError(
            f"sample_weight sums to {weight:g}, which is too {'small' if weight < 1 else 'large'} "
            f"to square. {SCALE_WEIGHTS}"
        )


def _product_error(a: Array, b: Array) -> Array:
    """What rounding takes from a * b (Dekker)."""
    (a_high, a_low), (b_high, b_low) = veltkamp_split(a), veltkamp_split(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def log_ratio(observed: Array, expected: Array, excess: Array) -> Array:
    """log(observed / expected) from their difference, precise near 1 too; 0 if either is 0."""
    xp = namespace(observed)
    smaller = xp.minimum(observed, expected)
    return xp.copysign(xp.log1p(xp.abs(excess) / xp.where(smaller > 0, smaller, xp.inf)), excess)
