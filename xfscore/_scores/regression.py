"""Scores of the linear relation between each feature and a continuous target."""

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import Array, namespace, replace_where
from xfscore._reductions.comoments import ComomentReduction, Comoments
from xfscore._scores import pvalues
from xfscore._scores.decorator import score
from xfscore._scores.results import TestResult
from xfscore._scores.summary import Summary

# An |r| from which a fit counts as perfect.
PERFECT = 1 - 1e-15


def _correlation(data: Summary, sums: Comoments, center: bool, force_finite: bool) -> Array:
    """Pearson's r, or the cosine without centring."""
    xp, count = namespace(sums.count), safe_denominator(sums.count) if data.omit else sums.count
    offset, y_offset = sums.sum_z / count, sums.y_sum_z / count
    xx, yy = sums.sum_z2 - sums.sum_z * offset, sums.y_sum_z2 - sums.y_sum_z * y_offset
    xy = sums.cross - sums.sum_z * y_offset
    if not center:
        # In units of about the larger of their mean and spread, so that no square overflows.
        mean, y_mean = sums.shift + offset, sums.y_shift + y_offset + data.y_offset
        unit, y_unit = _unit(mean, xx), _unit(y_mean, yy)
        mean, y_mean = mean / unit, y_mean / y_unit
        xx = xx / unit / unit + sums.count * mean * mean
        yy = yy / y_unit / y_unit + sums.count * y_mean * y_mean
        xy = xy / unit / y_unit + sums.count * mean * y_mean
    is_flat = (xx == 0) | (yy == 0)
    # Two roots, since the product of the two sums of squares would overflow first.
    r = xy / xp.sqrt(safe_denominator(xx)) / xp.sqrt(safe_denominator(yy))
    r = replace_where(replace_where(r, r > 1, 1.0), r < -1, -1.0)
    return replace_where(r, is_flat, 0.0 if force_finite else xp.nan)[0, :]


def _unit(mean: Array, scatter: Array) -> Array:
    xp = namespace(mean)
    deviation = xp.where(scatter > 0, xp.sqrt(safe_denominator(scatter)), 0.0)
    return safe_denominator(xp.maximum(mean, -mean) + deviation)


@score(
    ComomentReduction,
    target="continuous",
    direction="farther",
    differentiable=True,
    follows_r2=True,
)
def r_regression(data: Summary, *, center: bool = True, force_finite: bool = True) -> Array:
    """Pearson's r of each feature with a continuous target.

    ``Sxy / sqrt(Sxx) / sqrt(Syy)``, from the sums of products around the means. It replaces
    scikit-learn's function of the same name. Differentiable in a tensor X.

    Parameters
    ----------
    {X}
    {target}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> import xfscore
    >>> xfscore.r_regression([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 4, 6])
    array([0.88571429])
    """
    return data.evaluate(lambda sums: _correlation(data, sums, center, force_finite))


@score(ComomentReduction, target="continuous", follows_r2=True)
def f_regression(data: Summary, *, center: bool = True, force_finite: bool = True) -> TestResult:
    """The F of a linear fit of a continuous target on each feature, and its p-value.

    ``r^2 / (1 - r^2) * (n - 2)`` on (1, n - 2) degrees of freedom; n - 1 without centring. It
    replaces scikit-learn's function of the same name.

    Parameters
    ----------
    {X}
    {target}
    {options}

    Returns
    -------
    {test}

    Examples
    --------
    >>> import xfscore
    >>> xfscore.f_regression([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 4, 6])
    TestResult(statistic=array([14.56060606]), pvalue=array([0.01884548]))
    """
    xp, n_parameters = data.place.xp, 2 if center else 1
    if data.at_most(data.tally.weight, n_parameters):
        raise ValueError(
            f"f_regression needs more than {n_parameters} rows, but has {data.tally.weight:g}. "
            "Weights are counts: if there are any, scale them so that their mean is about 1."
        )
    largest = float(xp.finfo(data.place.real).max) if force_finite else xp.inf

    def formula(sums: Comoments) -> tuple[Array, Array]:
        size = xp.abs(_correlation(data, sums, center, force_finite))
        residual_dof = sums.count[0, :] - n_parameters
        statistic = size * size / ((1 - size) * (1 + size)) * residual_dof
        statistic = replace_where(statistic, size >= PERFECT, largest)
        if data.omit:
            statistic = xp.where(residual_dof > 0, statistic, 0.0)
        return statistic, safe_denominator(residual_dof)

    statistic, residual_dof = data.evaluate(formula)
    unbounded = replace_where(statistic, statistic == largest, xp.inf)
    return TestResult(statistic, pvalues.f_tail(unbounded, 1.0, residual_dof))
