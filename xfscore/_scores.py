"""The scores in one call: each is one update of its statistics, and one formula."""

from typing import Any

from xfscore._core.arrays import Array, untraced
from xfscore._docs import documented
from xfscore._engines import Engine
from xfscore._stats import ClassStats, CountStats, NanPolicy, RegressionStats, TestResult


@untraced
@documented
def fscore(
    X: Any,
    y: Any,
    *,
    per_class: bool = False,
    signed: bool = False,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """The F-score of each feature: how far the class means lie apart, over the class variances.

    ``sum_c (m_c - m)^2 / sum_c v_c``, with class means m_c, sample variances v_c and the mean m of
    all rows: Chen and Lin's F-score for two classes, and Xie's extension for more. A constant
    feature scores 0, and one that is constant only within each class scores infinity. Each class
    has one vote, so that with more than two a very small class raises a warning. Differentiable in
    a tensor X.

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
    stats = ClassStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight, differentiable=True).fscore(
        per_class=per_class, signed=signed
    )


@untraced
@documented
def fisher_score(
    X: Any,
    y: Any,
    *,
    per_class: bool = False,
    signed: bool = False,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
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
    stats = ClassStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight, differentiable=True).fisher_score(
        per_class=per_class, signed=signed
    )


@untraced
@documented
def f_classif(
    X: Any,
    y: Any,
    *,
    per_class: bool = False,
    signed: bool = False,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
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
    stats = ClassStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight).f_classif(per_class=per_class, signed=signed)


@untraced
@documented
def chi2(
    X: Any,
    y: Any,
    *,
    per_class: bool = False,
    signed: bool = False,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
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
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight).chi2(per_class=per_class, signed=signed)


@untraced
@documented
def r_regression(
    X: Any,
    y: Any,
    *,
    center: bool = True,
    force_finite: bool = True,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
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
    stats = RegressionStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight, differentiable=True).r_regression(
        center=center, force_finite=force_finite
    )


@untraced
@documented
def f_regression(
    X: Any,
    y: Any,
    *,
    center: bool = True,
    force_finite: bool = True,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> TestResult:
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
    stats = RegressionStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight).f_regression(center=center, force_finite=force_finite)
