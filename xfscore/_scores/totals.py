"""The chi-squared test of the totals of non-negative features."""

from typing import Any

from xfscore._core.arithmetic import dot_over_groups, safe_denominator, sum_over_groups
from xfscore._core.arrays import Array
from xfscore._reductions.counts import CountReduction, Counts
from xfscore._scores import pvalues
from xfscore._scores.calls import in_one_call
from xfscore._scores.contrast import Contrast
from xfscore._scores.decorator import score
from xfscore._scores.groups import deviations, n_groups
from xfscore._scores.record import Score
from xfscore._scores.results import TestResult
from xfscore._scores.summary import Summary
from xfscore._state.settings import Settings


def _of_label_matrix(
    settings: Settings, X: Any, y: Any, sample_weight: Any, options: dict[str, Any]
) -> TestResult:
    """`chi2` for a 0/1 matrix, each of whose columns is a class. A row may be in several."""
    if any(value is not None and value is not False for value in options.values()):
        raise ValueError(
            f"y is a matrix, and {', '.join(options)} is given. Pass per_target=True to test each "
            "column against its rest, or y.argmax(-1) if y is one-hot."
        )

    def share(data: Summary) -> TestResult:
        """A column's (O - E)^2 / E, and whether it has rows. These add up over the columns."""
        if data.classes != [0, 1]:
            raise ValueError(
                "y is a matrix with other values than 0 and 1. For several targets, pass "
                "per_target=True."
            )

        def formula(sums: Counts) -> tuple[Array, Array]:
            return _terms(sums, True)[0][1, ...], n_groups(sums.count[1:, ...])

        return TestResult(*data.evaluate(formula))

    def summed(terms: Array, has_rows: Array) -> TestResult:
        statistic, dof = sum_over_groups(terms), safe_denominator(sum_over_groups(has_rows) - 1)
        return TestResult(statistic, pvalues.chi2_tail(statistic, dof))

    record = Score(share, CountReduction, over_targets=summed)
    return in_one_call(record, settings, X, y, sample_weight, {})


def _terms(groups: Counts, some_empty: bool) -> tuple[Array, Array]:
    """Each group's ``n_c (m_c - m)^2 / m``, and m_c - m. In means, large totals do not cancel."""
    deviation, offset = deviations(groups, some_empty)
    shares = groups.count / safe_denominator(sum_over_groups(groups.count))
    mean = dot_over_groups(shares, groups.shift + offset)
    # Divided before it is squared, a deviation of any size stays in range.
    return groups.count * (deviation / safe_denominator(mean)) * deviation, deviation


@score(CountReduction, multilabel=_of_label_matrix)
def chi2(
    data: Summary, *, per_class: bool = False, signed: bool = False, reference: Any = None
) -> TestResult:
    """The chi-squared of each non-negative feature's totals by class, and its p-value.

    ``sum_c (O_c - E_c)^2 / E_c`` on K - 1 degrees of freedom, where O_c is the feature's total in
    class c and E_c the share n_c / n of its total in all rows. It replaces scikit-learn's function
    of the same name, and like that takes a 0/1 matrix as y, with a column for each class. For the
    test of a term's presence, see `xfscore.text.chi_square`.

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
        groups = contrast.groups(sums)
        terms, deviation = _terms(groups, data.omit)
        statistic = sum_over_groups(terms)
        dof = safe_denominator(n_groups(groups.count) - 1)
        return contrast.with_sign(statistic, deviation), dof

    statistic, dof = data.evaluate(formula)
    return TestResult(statistic, pvalues.chi2_tail(statistic, dof))
