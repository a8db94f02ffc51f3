"""Scores of the difference between the means of a group, a, and its base, b."""

from typing import Any, NamedTuple

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import Array, namespace
from xfscore._reductions.base import map_fields
from xfscore._reductions.moments import MomentReduction, Moments
from xfscore._scores import pvalues
from xfscore._scores.contrast import Contrast
from xfscore._scores.decorator import score
from xfscore._scores.groups import check_weights, ratio, sample_variance
from xfscore._scores.results import TestResult
from xfscore._scores.summary import Summary


class _Pair(NamedTuple):
    a: Moments
    b: Moments

    @classmethod
    def of(cls, contrast: Contrast, sums: Moments) -> "_Pair":
        groups = contrast.groups(sums)
        return cls(map_fields(lambda f: f[0, ...], groups), map_fields(lambda f: f[1, ...], groups))

    def difference(self) -> Array:
        """m_a - m_b; 0 if either group has no rows."""
        a, b = self
        offsets = a.sum_z / safe_denominator(a.count) - b.sum_z / safe_denominator(b.count)
        both = (a.count > 0) & (b.count > 0)
        return namespace(both).where(both, (a.shift - b.shift) + offsets, 0.0)

    def standardised(self, variance: Array) -> Array:
        """The difference over the root of a variance; 0 where two rows or fewer leave none."""
        xp = namespace(variance)
        difference = xp.where(self.a.count + self.b.count > 2, self.difference(), 0.0)
        deviation = xp.where(variance > 0, xp.sqrt(safe_denominator(variance)), 0.0)
        sign = xp.where(difference < 0, -xp.ones_like(difference), 1.0)
        return sign * ratio(sign * difference, deviation)


@score(MomentReduction, direction="farther", differentiable=True)
def mean_difference(data: Summary, *, per_class: bool = False, reference: Any = None) -> Array:
    """The mean of each feature in a group, less that in its base.

    ``m_a - m_b``, in the feature's own unit. Differentiable in a tensor X.

    Parameters
    ----------
    {X}
    {labels}
    {two groups}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> import xfscore
    >>> xfscore.mean_difference([1, 2, 3, 5, 6, 7], ["before"] * 3 + ["later"] * 3)
    array([4.])
    """
    contrast = Contrast.of_two_groups(data, per_class, reference, instead="f_classif")
    return data.evaluate(lambda sums: _Pair.of(contrast, sums).difference())


@score(
    MomentReduction, direction="farther", differentiable=True, needs_variance=True, follows_r2=True
)
def cohens_d(data: Summary, *, per_class: bool = False, reference: Any = None) -> Array:
    """Cohen's d of each feature: the difference of two means, in pooled standard deviations.

    ``(m_a - m_b) / sqrt(((n_a - 1) v_a + (n_b - 1) v_b) / (n_a + n_b - 2))``. It is infinite for
    a feature that is constant in both groups and differs between them. Differentiable in a
    tensor X.

    Parameters
    ----------
    {X}
    {labels}
    {two groups}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> import xfscore
    >>> xfscore.cohens_d([1, 2, 4, 3, 7, 8, 14], list("aaabbbb"), reference="b")
    array([-1.55188058])
    """
    contrast = Contrast.of_two_groups(data, per_class, reference, instead="f_classif")

    def formula(sums: Moments) -> Array:
        check_weights(data, sums)
        a, b = pair = _Pair.of(contrast, sums)
        residual_dof = safe_denominator(a.count + b.count - 2)
        return pair.standardised((a.scatter() + b.scatter()) / residual_dof)

    return data.evaluate(formula)


@score(MomentReduction, direction="farther", needs_variance=True)
def welch_t(data: Summary, *, per_class: bool = False, reference: Any = None) -> TestResult:
    """Welch's t of each feature, and its two-sided p-value.

    ``(m_a - m_b) / sqrt(v_a / n_a + v_b / n_b)``, on Satterthwaite's degrees of freedom. It does
    not assume that the groups have the same variance. A group of one row has the variance 0 and no
    degree of freedom, so that its p-value is 1.

    Parameters
    ----------
    {X}
    {labels}
    {two groups}
    {options}

    Returns
    -------
    {test}

    Examples
    --------
    >>> import xfscore
    >>> statistic, pvalue = xfscore.welch_t([1, 2, 4, 3, 7, 8, 14], list("aaabbbb"), reference="b")
    >>> statistic.round(4), pvalue.round(4)
    (array([-2.3242]), array([0.0835]))
    """
    contrast = Contrast.of_two_groups(data, per_class, reference, instead="f_classif")

    def formula(sums: Moments) -> tuple[Array, Array]:
        check_weights(data, sums)
        xp = namespace(sums.count)
        a, b = pair = _Pair.of(contrast, sums)
        # The variances of the two means.
        of_a, of_b = (
            sample_variance(g.count, g.scatter()) / safe_denominator(g.count) for g in pair
        )
        # As shares, whose squares cannot overflow.
        share_a, share_b = (part / safe_denominator(of_a + of_b) for part in (of_a, of_b))
        inverse_dof = share_a**2 / safe_denominator(a.count - 1)
        inverse_dof = inverse_dof + share_b**2 / safe_denominator(b.count - 1)
        is_testable = ~(data.at_most(a.count, 1) | data.at_most(b.count, 1))
        dof = xp.where(is_testable, 1 / safe_denominator(inverse_dof), 0.0)
        return pair.standardised(of_a + of_b), dof

    t, dof = data.evaluate(formula)
    square = namespace(t).where(dof == 0, 0.0, t * t)
    return TestResult(t, pvalues.f_tail(square, 1.0, safe_denominator(dof)))
