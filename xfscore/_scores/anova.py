"""Scores that set the spread between the classes' means against that within the classes."""

from collections.abc import Callable
from typing import Any

from xfscore._core.arithmetic import dot_over_groups, safe_denominator, sum_over_groups
from xfscore._core.arrays import Array, namespace
from xfscore._reductions.moments import MomentReduction, Moments
from xfscore._reductions.spread import Spread
from xfscore._scores import pvalues, small_classes
from xfscore._scores.contrast import Contrast
from xfscore._scores.decorator import score
from xfscore._scores.groups import check_weights, deviations, n_groups, ratio, sample_variance
from xfscore._scores.results import TestResult
from xfscore._scores.summary import Summary


def _comparison(
    contrast: Contrast, equal_votes: bool
) -> Callable[[Moments | Spread], tuple[Array, Array]]:
    """What gives the spread between the groups over that within them, and the groups' counts.

    The groups have one vote each if ``equal_votes``, and otherwise one for each row.
    """
    data = contrast.data
    if not contrast.per_class:
        data.expect_spread(equal_votes)

    def compare(sums: Moments | Spread) -> tuple[Array, Array]:
        if isinstance(sums, Spread):
            return ratio(sums.between, sums.within), sums.count
        check_weights(data, sums)
        groups = contrast.groups(sums)
        deviation, offset = deviations(groups, data.omit)
        scatter = groups.sum_z2 - groups.sum_z * offset
        between = dot_over_groups(deviation if equal_votes else groups.count * deviation, deviation)
        within = sum_over_groups(sample_variance(groups.count, scatter) if equal_votes else scatter)
        if data.omit or contrast.reference is not None:
            # Without more rows than classes there is no variance to compare with.
            count = sums.count if contrast.reference is None else groups.count
            has_variance = sum_over_groups(count) > n_groups(count)
            between = namespace(between).where(has_variance, between, 0.0)
        return contrast.with_sign(ratio(between, within), deviation), groups.count

    return compare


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
    compare = _comparison(Contrast.of_classes(data, per_class, reference, signed), equal_votes=True)

    def formula(sums: Moments) -> Array:
        return compare(sums)[0]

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
    compare = _comparison(contrast, equal_votes=False)
    return data.evaluate(lambda sums: compare(sums)[0])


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
    compare = _comparison(contrast, equal_votes=False)

    def formula(sums: Moments) -> tuple[Array, Array, Array]:
        fisher, count = compare(sums)
        groups, n = n_groups(count), sum_over_groups(count)
        between_dof, residual_dof = safe_denominator(groups - 1), safe_denominator(n - groups)
        return fisher * (residual_dof / between_dof), between_dof, residual_dof

    statistic, between_dof, residual_dof = data.evaluate(formula)
    return TestResult(statistic, pvalues.f_tail(statistic, between_dof, residual_dof))
