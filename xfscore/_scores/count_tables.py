"""Formulas over tables of counts, of shape (K, bins, d). Empty bins and classes take no part."""

from collections.abc import Callable
from typing import NamedTuple

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import Array, namespace
from xfscore._core.threads import spans
from xfscore._scores.chance import expected_information

# Cells whose temporaries are held at a time, unless a single class has more.
_CELLS = 1 << 20


def entropy(sizes: Array) -> Array:
    """Of the distributions along axis 0."""
    xp = namespace(sizes)
    shares = sizes / safe_denominator(xp.sum(sizes, axis=0))
    return 0.0 - xp.sum(shares * xp.log(safe_denominator(shares)), axis=0)


def _beyond(value: Array, chance: Array) -> Array:
    """The difference, or 0 if it is negative or mere rounding."""
    xp = namespace(value)
    rounding = 1e-5 if value.dtype == xp.float32 else 1e-12
    return xp.where(value > chance * (1 + rounding), value - chance, 0.0)


class Tables(NamedTuple):
    counts: Array
    # Their margins, of shapes (bins, d), (K, d) and (d,).
    bin_sizes: Array
    class_sizes: Array
    total: Array

    @classmethod
    def of(cls, counts: Array) -> "Tables":
        xp = namespace(counts)
        class_sizes = xp.sum(counts, axis=1)
        return cls(counts, xp.sum(counts, axis=0), class_sizes, xp.sum(class_sizes, axis=0))

    def n_bins(self) -> Array:
        return _occupied(self.bin_sizes)

    def dof(self) -> Array:
        xp, bins, classes = namespace(self.total), self.n_bins(), _occupied(self.class_sizes)
        return xp.where(bins > 0, (bins - 1) * (classes - 1), 0.0)

    def _mean_over_cells(self, term: Callable[[Array, Array], Array]) -> Array:
        """The sum of ``term(observed, expected)`` over the total; 0 for a single bin or class.

        Where nothing is expected, nothing is observed.
        """
        xp, (n_classes, n_bins, d) = namespace(self.total), self.counts.shape
        total = safe_denominator(self.total)
        class_shares = (self.class_sizes / total)[:, None, :]
        by_class = [
            xp.sum(term(self.counts[some, ...], class_shares[some, ...] * self.bin_sizes), axis=1)
            for some in spans(n_classes, max(_CELLS // (n_bins * d), 1))
        ]
        mean = xp.sum(xp.concat(by_class), axis=0) / total
        return xp.where((mean > 0) & (self.dof() > 0), mean, 0.0)

    def information(self, adjusted: bool) -> Array:
        xp = namespace(self.total)
        # An empty cell gives 0, or 0 / 0, for which any finite logarithm will do.
        plain = self._mean_over_cells(
            lambda seen, expected: seen * xp.log(xp.where(seen > 0, seen / expected, 1.0))
        )
        if not adjusted:
            return plain
        return _beyond(plain, expected_information(self.bin_sizes, self.class_sizes))

    def gain_ratio(self, adjusted: bool) -> Array:
        return self.information_over(entropy(self.bin_sizes), adjusted)

    def information_over(self, bound: Array, adjusted: bool) -> Array:
        """As a share of an entropy that it cannot exceed."""
        share = self.information(adjusted) / safe_denominator(bound)
        return namespace(share).where(share < 1, share, 1.0)

    def phi_squared(self) -> Array:
        """Pearson's chi-square over the total."""
        return self._mean_over_cells(
            lambda seen, expected: (
                (seen - expected) / safe_denominator(expected) * (seen - expected)
            )
        )

    def cramers_v(self, phi_squared: Array, adjusted: bool) -> Array:
        xp = namespace(self.total)
        free = xp.stack([self.n_bins(), _occupied(self.class_sizes)]) - 1
        if adjusted:  # Bergsma, 2013.
            rest = safe_denominator(self.total - 1)
            phi_squared, free = (
                _beyond(phi_squared, self.dof() / rest),
                _beyond(free, free**2 / rest),
            )
        least = xp.min(free, axis=0)
        square = xp.where(least > 0, phi_squared / safe_denominator(least), 0.0)
        return xp.sqrt(xp.where(square < 1, square, 1.0))


def _occupied(sizes: Array) -> Array:
    xp = namespace(sizes)
    return xp.astype(xp.count_nonzero(sizes > 0, axis=0), sizes.dtype)
