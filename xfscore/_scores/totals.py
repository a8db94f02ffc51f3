"""The chi-squared test of the totals of non-negative features."""

from typing import Any

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import Array, namespace
from xfscore._reductions.counts import CountReduction, Counts
from xfscore._scores import pvalues
from xfscore._scores.contrast import Contrast
from xfscore._scores.groups import deviations, n_groups
from xfscore._scores.record import score
from xfscore._scores.results import TestResult
from xfscore._scores.summary import Summary


@score(CountReduction)
def chi2(
    data: Summary, *, per_class: bool = False, signed: bool = False, reference: Any = None
) -> TestResult:
    """The chi-squared of each non-negative feature's totals by class, and its p-value.

    ``sum_c (O_c - E_c)^2 / E_c`` on K - 1 degrees of freedom, where O_c is the feature's total in
    class c and E_c the share n_c / n of its total in all rows. It replaces scikit-learn's function
    of the same name. For the test of a term's presence, see `xfscore.text.chi_square`.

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
    >>> xfscore.chi2(X, y).statistic
    array([6., 0.])
    """
    contrast = Contrast.of_classes(data, per_class, reference, signed)

    def formula(sums: Counts) -> tuple[Array, Array]:
        """``sum_c n_c (m_c - m)^2 / m``: written in means, large totals do not cancel."""
        xp, groups = namespace(sums.count), contrast.groups(sums)
        deviation, offset = deviations(groups, data.omit)
        shares = groups.count / safe_denominator(xp.sum(groups.count, axis=0))
        mean = xp.sum(shares * (groups.shift + offset), axis=0)
        # Divided before it is squared, a deviation of any size stays in range.
        relative = deviation / safe_denominator(mean)
        statistic = xp.sum(groups.count * relative * deviation, axis=0)
        dof = safe_denominator(n_groups(groups.count) - 1)
        return contrast.with_sign(statistic, deviation), dof

    statistic, dof = data.evaluate(formula)
    return TestResult(statistic, pvalues.chi2_tail(statistic, dof))
