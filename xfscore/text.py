"""Scores of terms, and of any other feature that is a non-negative count or strength.

A term is present in a row where X is above 0. For a term and a class, A counts the class's rows
with the term, B the other rows with it, C the class's rows without it and D the other rows without
it; df = A + B. Logarithms are natural. A term in no row scores 0, except in `term_entropy`.
`xfscore.CountStats` gives all of these scores from one pass.
"""

from typing import Any

from xfscore._core.arrays import Array, untraced
from xfscore._docs import documented
from xfscore._engines import Engine
from xfscore._stats import CountStats, NanPolicy
from xfscore._stats.counts import Reduce

__all__ = [
    "chi_square",
    "correlation_coefficient",
    "document_frequency",
    "expected_cross_entropy",
    "information_gain",
    "mutual_information",
    "term_entropy",
    "term_frequency",
    "tfidf",
]


@untraced
@documented
def term_frequency(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """The sum of each column.

    Parameters
    ----------
    {X}
    y : array-like of shape (n,), optional
        Labels, which only say which axes are rows, and which rows ``ignore_index`` leaves out.
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> from xfscore import text
    >>> X, y = [2, 1, 1, 0, 1, 0, 0, 0, 0, 0], list("aaaabbbbcc")
    >>> text.term_frequency(X, y)
    array([5.])
    """
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight, screen=False).term_frequency()


@untraced
@documented
def document_frequency(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """The number of rows in which each term is present.

    Parameters
    ----------
    {X}
    y : array-like of shape (n,), optional
        Labels, which only say which axes are rows, and which rows ``ignore_index`` leaves out.
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> from xfscore import text
    >>> X, y = [2, 1, 1, 0, 1, 0, 0, 0, 0, 0], list("aaaabbbbcc")
    >>> text.document_frequency(X, y)
    array([4.])
    """
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight, screen=False).document_frequency()


@untraced
@documented
def tfidf(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """``term_frequency * log(n / df)`` of each term.

    Parameters
    ----------
    {X}
    y : array-like of shape (n,), optional
        Labels, which only say which axes are rows, and which rows ``ignore_index`` leaves out.
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> from xfscore import text
    >>> X, y = [2, 1, 1, 0, 1, 0, 0, 0, 0, 0], list("aaaabbbbcc")
    >>> text.tfidf(X, y)
    array([4.58145366])
    """
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight, screen=False).tfidf()


@untraced
@documented
def term_entropy(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """The entropy of the class among the rows with each term. **Lower is better.**

    ``-sum_c P(c|t) log P(c|t)``, with P(c|t) = A / df. A term in no row scores log K, the worst.
    All terms that are confined to one class tie at 0, however rare: `information_gain` tells them
    apart.

    Parameters
    ----------
    {X}
    {labels}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> from xfscore import text
    >>> X, y = [2, 1, 1, 0, 1, 0, 0, 0, 0, 0], list("aaaabbbbcc")
    >>> text.term_entropy(X, y)
    array([0.56233514])
    """
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight).term_entropy()


@untraced
@documented
def mutual_information(
    X: Any,
    y: Any,
    *,
    reduce: Reduce = "max",
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """The pointwise mutual information of each term and class.

    ``log P(t|c) - log P(t)``, with P(t|c) = A / n_c and P(t) = df / n. It is -inf for a class that
    lacks the term, and so are the sums then. All terms that are confined to the same class tie,
    however rare: `information_gain` tells them apart.

    Parameters
    ----------
    {X}
    {labels}
    {reduce}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> from xfscore import text
    >>> X, y = [2, 1, 1, 0, 1, 0, 0, 0, 0, 0], list("aaaabbbbcc")
    >>> text.mutual_information(X, y, reduce=None)[:, 0]
    array([ 0.62860866, -0.47000363,        -inf])
    """
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight).mutual_information(reduce=reduce)


@untraced
@documented
def information_gain(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """What each term's presence or absence tells about the class, in nats.

    ``H(class) - H(class | term present or absent)``.

    Parameters
    ----------
    {X}
    {labels}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> from xfscore import text
    >>> X, y = [2, 1, 1, 0, 1, 0, 0, 0, 0, 0], list("aaaabbbbcc")
    >>> text.information_gain(X, y)
    array([0.22314355])
    """
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight).information_gain()


@untraced
@documented
def chi_square(
    X: Any,
    y: Any,
    *,
    reduce: Reduce = "max",
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """The chi-squared statistic of each term's presence against each class.

    ``n (AD - BC)^2 / ((A + B)(C + D)(A + C)(B + D))``, without continuity correction; 0 for a term
    in every row.

    Parameters
    ----------
    {X}
    {labels}
    {reduce}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> from xfscore import text
    >>> X, y = [2, 1, 1, 0, 1, 0, 0, 0, 0, 0], list("aaaabbbbcc")
    >>> text.chi_square(X, y, reduce=None)[:, 0]
    array([3.40277778, 0.625     , 1.66666667])
    """
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight).chi_square(reduce=reduce)


@untraced
@documented
def correlation_coefficient(
    X: Any,
    y: Any,
    *,
    reduce: Reduce = "max",
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """The square root of `chi_square`, with the sign of AD - BC.

    It is positive for the terms that speak for a class, and negative for those that speak against
    it.

    Parameters
    ----------
    {X}
    {labels}
    {reduce}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> from xfscore import text
    >>> X, y = [2, 1, 1, 0, 1, 0, 0, 0, 0, 0], list("aaaabbbbcc")
    >>> text.correlation_coefficient(X, y, reduce=None)[:, 0]
    array([ 1.84466197, -0.79056942, -1.29099445])
    """
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight).correlation_coefficient(reduce=reduce)


@untraced
@documented
def expected_cross_entropy(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """The part of `information_gain` that comes from each term's presence.

    ``P(t) sum_c P(c|t) log(P(c|t) / P(c))``, with P(t) = df / n.

    Parameters
    ----------
    {X}
    {labels}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> from xfscore import text
    >>> X, y = [2, 1, 1, 0, 1, 0, 0, 0, 0, 0], list("aaaabbbbcc")
    >>> text.expected_cross_entropy(X, y)
    array([0.14158223])
    """
    stats = CountStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    return stats._add(X, y, sample_weight).expected_cross_entropy()
