"""Scores that set the spread between the classes' means against that within the classes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xfscore._core.arithmetic import safe_denominator, sum_over_groups
from xfscore._core.arrays import Array, namespace
from xfscore._reductions.moments import MomentReduction, Moments
from xfscore._scores import pvalues, small_classes
from xfscore._scores.contrast import Contrast
from xfscore._scores.decorator import score
from xfscore._scores.groups import check_weights, deviations, n_groups, ratio, sample_variance
from xfscore._scores.results import TestResult
from xfscore._scores.summary import Summary


class Spread(NamedTuple):
    """For each group: n_c, m_c - m, and the sum of squares around m_c."""

    count: Array  # type: ignore[assignment]
    deviation: Array
    scatter: Array

    @classmethod
    def of(cls, groups: Moments, some_empty: bool) -> "Spread":
        deviation, offset = deviations(groups, some_empty)
        return cls(groups.count, deviation, groups.sum_z2 - groups.sum_z * offset)

    def unweighted(self) -> tuple[Array, Array]:
        """The spread between and within the groups, of which each has one vote."""
        variance = sample_variance(self.count, self.scatter)
        return sum_over_groups(self.deviation * self.deviation), sum_over_groups(variance)

    def weighted(self) -> tuple[Array, Array]:
        """The sums of squares between and within the groups."""
        between = self.count * self.deviation * self.deviation
        return sum_over_groups(between), sum_over_groups(self.scatter)


def _compare(
    contrast: Contrast, sums: Moments, parts: Callable[[Spread], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """The ratio of the two ``parts``, and the counts of the groups that were compared."""
    data, xp = contrast.data, namespace(sums.count)
    check_weights(data, sums)
    spread = Spread.of(contrast.groups(sums), data.omit)
    between, within = parts(spread)
    if data.omit or contrast.reference is not None:
        # Without more rows than classes there is no variance to compare with.
        count = sums.count if contrast.reference is None else spread.count
        between = xp.where(sum_over_groups(count) > n_groups(count), between, 0.0)
    return contrast.with_sign(ratio(between, within), spread.deviation), spread.count


@score(MomentReduction, differentiable=True, needs_variance=True)
def fscore(
    data: Summary, *, per_class: bool = False, signed: bool = False, reference: Any = None
) -> Array:
    """The F-score of each feature: how far the class means lie apart, over the class variances.

    ``sum_c (m_c - m)^2 / sum_c v_c``, with class means m_c, sample variances v_c and the mean m of
    all rows: Chen and Lin's F-score for two classes, and Xie's extension for more. A constant
    feature scores 0, and one that is constant only within each class scores infinity. Each class
    has one vote, so that it warns where the noise of a small class can reach the best scores.
    Differentiable in a tensor X.

    Parameters
    ----------
    {X}
    {labels}
    {per_class}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> import xfscore
    >>> X, y = [[1, 0], [2, 5], [3, 1], [5, 4], [6, 0], [7, 2]], [0, 0, 0, 1, 1, 1]
    >>> xfscore.fscore(X, y)
    array([4., 0.])
    """
    contrast = Contrast.of_classes(data, per_class, reference, signed)

    def formula(sums: Moments) -> Array:
        return _compare(contrast, sums, Spread.unweighted)[0]

    if per_class:
        return data.evaluate(formula)
    return small_classes.evaluate_and_warn(data, formula)


@score(MomentReduction, differentiable=True, needs_variance=True, follows_r2=True)
def fisher_score(
    data: Summary, *, per_class: bool = False, signed: bool = False, reference: Any = None
) -> Array:
    """The Fisher score of each feature: the sum of squares between over that within classes.

    ``sum_c n_c (m_c - m)^2 / sum_c (n_c - 1) v_c``, with class sizes n_c, means m_c and sample
    variances v_c. It is what LIBSVM's ``fselect.py`` prints as "F-score". Differentiable in a
    tensor X.

    Parameters
    ----------
    {X}
    {labels}
    {per_class}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> import xfscore
    >>> X, y = [[1, 0], [2, 5], [3, 1], [5, 4], [6, 0], [7, 2]], [0, 0, 0, 1, 1, 1]
    >>> xfscore.fisher_score(X, y)
    array([6., 0.])
    """
    contrast = Contrast.of_classes(data, per_class, reference, signed)
    return data.evaluate(lambda sums: _compare(contrast, sums, Spread.weighted)[0])


@score(MomentReduction, needs_variance=True, follows_r2=True)
def f_classif(
    data: Summary, *, per_class: bool = False, signed: bool = False, reference: Any = None
) -> TestResult:
    """The one-way ANOVA F of each feature, and its p-value.

    ``fisher_score * (n - K) / (K - 1)`` for n rows in K classes, on (K - 1, n - K) degrees of
    freedom. It replaces scikit-learn's function of the same name.

    Parameters
    ----------
    {X}
    {labels}
    {per_class}
    {options}

    Returns
    -------
    {test}

    Examples
    --------
    >>> import xfscore
    >>> X, y = [[1, 0], [2, 5], [3, 1], [5, 4], [6, 0], [7, 2]], [0, 0, 0, 1, 1, 1]
    >>> xfscore.f_classif(X, y)
    TestResult(statistic=array([24.,  0.]), pvalue=array([0.00804989, 1.        ]))
    """
    contrast = Contrast.of_classes(data, per_class, reference, signed)

    def formula(sums: Moments) -> tuple[Array, Array, Array]:
        fisher, count = _compare(contrast, sums, Spread.weighted)
        groups, n = n_groups(count), sum_over_groups(count)
        between_dof, residual_dof = safe_denominator(groups - 1), safe_denominator(n - groups)
        return fisher * (residual_dof / between_dof), between_dof, residual_dof

    statistic, between_dof, residual_dof = data.evaluate(formula)
    return TestResult(statistic, pvalues.f_tail(statistic, between_dof, residual_dof))
