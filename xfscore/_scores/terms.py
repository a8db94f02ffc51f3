"""Scores of terms, from their totals and from their 2 x 2 tables with each class."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import Array
from xfscore._core.choices import check_choice
from xfscore._reductions.counts import CountReduction, Counts
from xfscore._scores.contingency import Tables, log_ratio
from xfscore._scores.contrast import Contrast
from xfscore._scores.decorator import score
from xfscore._scores.groups import n_groups
from xfscore._scores.summary import Summary

Reduce: TypeAlias = Literal["max", "sum", "weighted"] | None


def _from_tables(data: Summary, formula: Callable[[Tables], Array]) -> Array:
    return data.evaluate(lambda sums: formula(Tables(Contrast(data, per_class=True), sums)))


def _by_class(
    data: Summary, formula: Callable[[Tables], Array], reduce: Reduce, reference: Any
) -> Array:
    """A score for each class and term, reduced over the classes other than the reference."""
    check_choice("reduce", reduce, ("max", "sum", "weighted", None))
    contrast, xp = Contrast.of_classes(data, True, reference), data.place.xp

    def reduced(sums: Counts) -> Array:
        values = formula(Tables(contrast, sums))
        if reduce == "max":
            return xp.max(contrast.at_reference(values, -xp.inf), axis=0)
        values = contrast.at_reference(values, 0.0)
        if reduce == "weighted":
            sizes = contrast.at_reference(sums.count, 0.0)
            values = values * (sizes / safe_denominator(xp.sum(sizes, axis=0)))
        return values if reduce is None else xp.sum(values, axis=0)

    return data.evaluate(reduced)


def _correlation(tables: Tables) -> Array:
    xp = tables.xp
    by_term = xp.sqrt(tables.n / safe_denominator(tables.df * tables.df_absent))
    return tables.excess() * by_term / xp.sqrt(safe_denominator(tables.count * tables.base_count()))


@score(CountReduction, target="none")
def term_frequency(data: Summary) -> Array:
    """The sum of each column.

    Parameters
    ----------
    {X}
    {optional labels}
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
    return data.evaluate(lambda sums: data.place.xp.sum(sums.total(), axis=0))


@score(CountReduction, target="none")
def document_frequency(data: Summary) -> Array:
    """The number of rows in which each term is present.

    Parameters
    ----------
    {X}
    {optional labels}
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
    return data.evaluate(lambda sums: data.place.xp.sum(sums.present, axis=0))


@score(CountReduction, target="none")
def tfidf(data: Summary) -> Array:
    """``term_frequency * log(n / df)`` of each term.

    Parameters
    ----------
    {X}
    {optional labels}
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

    def formula(sums: Counts) -> Array:
        tables = Tables(Contrast(data, per_class=True), sums)
        idf = log_ratio(tables.n, tables.df, tables.df_absent)
        return tables.xp.sum(sums.total(), axis=0) * idf

    return data.evaluate(formula)


@score(CountReduction, direction="lower")
def term_entropy(data: Summary) -> Array:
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

    def formula(tables: Tables) -> Array:
        xp, present, df = tables.xp, tables.present, tables.df
        surprise = log_ratio(df, present, tables.base_present())
        entropy = xp.sum(present * surprise, axis=0) / safe_denominator(df)
        # A term in no row gets the worst value, and so does one whose rows are all of one class
        # only because those of the others were omitted.
        classes = n_groups(tables.count)
        worst = xp.where(classes > 1, xp.log(classes), math.log(present.shape[0]))
        return xp.where((df > 0) & (classes > 1), entropy, worst)

    return _from_tables(data, formula)


@score(CountReduction)
def information_gain(data: Summary) -> Array:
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

    def formula(tables: Tables) -> Array:
        excess = tables.excess()
        with_term = tables.divergence(tables.present, tables.df, excess)
        return with_term + tables.divergence(tables.absent, tables.df_absent, -excess)

    return _from_tables(data, formula)


@score(CountReduction)
def expected_cross_entropy(data: Summary) -> Array:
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
    return _from_tables(data, lambda t: t.divergence(t.present, t.df, t.excess()))


@score(CountReduction)
def mutual_information(data: Summary, *, reduce: Reduce = "max", reference: Any = None) -> Array:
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

    def formula(tables: Tables) -> Array:
        xp, expected = tables.xp, tables.df * tables.count
        pointwise = log_ratio(tables.present * tables.n, expected, tables.excess())
        return xp.where((tables.present == 0) & (expected > 0), -xp.inf, pointwise)

    return _by_class(data, formula, reduce, reference)


@score(CountReduction)
def chi_square(data: Summary, *, reduce: Reduce = "max", reference: Any = None) -> Array:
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
    return _by_class(data, lambda tables: _correlation(tables) ** 2, reduce, reference)


@score(CountReduction)
def correlation_coefficient(
    data: Summary, *, reduce: Reduce = "max", reference: Any = None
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
    return _by_class(data, _correlation, reduce, reference)


@score(CountReduction)
def detection_f1(data: Summary, *, reduce: Reduce = "max", reference: Any = None) -> Array:
    """The F1 of "the term is present" as a detector of each class.

    ``2A / (2A + B + C)``: the harmonic mean of its precision and its recall. It suits a rare
    concept and a sparse feature, since the rows that have neither do not count.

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
    >>> text.detection_f1(X, y, reduce=None)[:, 0]
    array([0.75, 0.25, 0.  ])
    """

    def formula(tables: Tables) -> Array:
        return 2 * tables.present / safe_denominator(tables.df + tables.count)

    return _by_class(data, formula, reduce, reference)
