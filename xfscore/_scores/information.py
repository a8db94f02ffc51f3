"""Scores of bins. They see any kind of dependence, in columns of any kind.

Each has a formula over counts, which `BinnedStats` shares, and a function that finds the bins.
"""

from functools import partial
from typing import Any

from xfscore._core.arrays import Array, namespace
from xfscore._reductions.bins import BinCounts, BinReduction
from xfscore._scores import pvalues
from xfscore._scores.binned_call import BinnedCall
from xfscore._scores.classes import SCALE_WEIGHTS
from xfscore._scores.count_tables import Tables
from xfscore._scores.decorator import score
from xfscore._scores.record import Call
from xfscore._scores.results import TestResult

_score_of_bins = score(BinReduction, target="classes or continuous", reads_input=True)


def check_weights(data: Any) -> None:
    """Refuses weights that stand for too few rows to tell what chance gives, such as shares."""
    if data.tally.rows > 2 and data.tally.weight <= 2:
        raise ValueError(
            f"sample_weight sums to {data.tally.weight:g}, which is too few rows to correct for "
            f"chance. {SCALE_WEIGHTS}"
        )


def tables_of(data: Any, counts: BinCounts) -> Tables:
    return Tables.of(counts.scored(data.settings.nan_policy))


def chi2_pvalue(chi2: Array, dof: Array) -> Array:
    xp = namespace(dof)
    return pvalues.chi2_tail(chi2, xp.where(dof == 0, 1.0, dof))


def mutual_info_of(data: Any, *, adjusted: bool = True) -> Array:
    if adjusted:
        check_weights(data)
    return data.evaluate(lambda counts: tables_of(data, counts).information(adjusted))


def gain_ratio_of(data: Any, *, adjusted: bool = True) -> Array:
    if adjusted:
        check_weights(data)
    return data.evaluate(lambda counts: tables_of(data, counts).gain_ratio(adjusted))


def cramers_v_of(data: Any, *, adjusted: bool = True) -> TestResult:
    def formula(counts: BinCounts) -> tuple[Array, Array, Array]:
        tables = tables_of(data, counts)
        phi_squared = tables.phi_squared()
        return tables.cramers_v(phi_squared, adjusted), phi_squared * tables.total, tables.dof()

    check_weights(data)
    v, chi2, dof = data.evaluate(formula)
    return TestResult(v, chi2_pvalue(chi2, dof))


@_score_of_bins
def mutual_info(
    call: Call,
    *,
    bins: int = 16,
    categorical: Any = None,
    continuous: bool | None = None,
    adjusted: bool = True,
) -> Array:
    """The mutual information of each feature's bins with y, in nats, beyond what chance gives.

    It sees any dependence that the bins resolve: a shift, a spread, a U shape. Its expectation
    under shuffled labels is taken off, so noise scores about 0 however many levels it has. It is
    at least 0, and at most the entropy of y.

    Parameters
    ----------
    {bins}
    adjusted : bool
        False gives the plain value, as ``sklearn.metrics.mutual_info_score`` does.
    {options of bins}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> import xfscore
    >>> x, y = list("aaabbbbb"), [0, 0, 0, 0, 1, 1, 1, 1]
    >>> xfscore.mutual_info(x, y).round(3), xfscore.mutual_info(x, y, adjusted=False).round(3)
    (array([0.297]), array([0.38]))
    """
    formula = partial(mutual_info_of, adjusted=adjusted)
    return BinnedCall.of(call, bins, categorical, continuous).score(formula)


@_score_of_bins
def gain_ratio(
    call: Call,
    *,
    bins: int = 16,
    categorical: Any = None,
    continuous: bool | None = None,
    adjusted: bool = True,
) -> Array:
    """`mutual_info` over the entropy of the feature's bins, from 0 to 1.

    Of two features that tell as much, it prefers the one with fewer bins. A single bin scores 0.

    Parameters
    ----------
    {bins}
    adjusted : bool
        False takes the plain mutual information, as Quinlan's C4.5 does.
    {options of bins}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> import xfscore
    >>> X = [["a", 1], ["a", 2], ["b", 3], ["b", 4]]
    >>> xfscore.gain_ratio(X, [0, 0, 1, 1], adjusted=False)
    array([1. , 0.5])
    """
    formula = partial(gain_ratio_of, adjusted=adjusted)
    return BinnedCall.of(call, bins, categorical, continuous).score(formula)


@_score_of_bins
def cramers_v(
    call: Call,
    *,
    bins: int = 16,
    categorical: Any = None,
    continuous: bool | None = None,
    adjusted: bool = True,
) -> TestResult:
    """Cramér's V of each feature's bins and y, from 0 to 1, with Bergsma's correction for chance.

    The p-value is that of Pearson's chi-square test, without Yates's correction.

    Parameters
    ----------
    {bins}
    adjusted : bool
        False gives the plain V. The p-value is the same.
    {options of bins}

    Returns
    -------
    {test}

    Examples
    --------
    >>> import xfscore
    >>> v, p = xfscore.cramers_v(list("aaabbbbb"), [0, 0, 0, 0, 1, 1, 1, 1])
    >>> v.round(3), p.round(3)
    (array([0.73]), array([0.028]))
    """
    formula = partial(cramers_v_of, adjusted=adjusted)
    return BinnedCall.of(call, bins, categorical, continuous).score(formula)
