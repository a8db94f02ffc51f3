"""Formulas over counts: classes on axis 0, terms on axis 1."""

import math
from typing import NamedTuple

from xfscore._core.arrays import Array, namespace
from xfscore._stats.formulas import classes_in, deviations
from xfscore._sums import Counts, divisor, halves


def totals(sums: Counts) -> Array:
    return sums.count * sums.shift + sums.linear


def term_frequency(sums: Counts) -> Array:
    return namespace(sums.count).sum(totals(sums), axis=0)


def document_frequency(sums: Counts) -> Array:
    return namespace(sums.count).sum(sums.present, axis=0)


def chi2(sums: Counts, gaps: bool, per_class: bool, signed: bool) -> Array:
    """(observed - expected)^2 / expected, written in means so that large totals do not cancel."""
    xp, count = namespace(sums.count), sums.count
    deviation, _, mean = deviations(sums, gaps)
    between = count * deviation * deviation
    if not per_class:
        return xp.sum(between, axis=0) / divisor(mean)
    n = xp.sum(count, axis=0)
    statistic = between * (n / divisor(n - count)) / divisor(mean)
    return xp.where(deviation < 0, -statistic, statistic) if signed else statistic


class Table(NamedTuple):
    """Rows with and without the term, by class (A and C) and in all; and the rows of each class."""

    having: Array
    lacking: Array
    df: Array
    free: Array
    count: Array  # type: ignore[assignment]
    n: Array
    # Whether products of two cells may pass 2^53.
    large: bool


def table(sums: Counts, weighted: bool, large: bool) -> Table:
    xp, count, having = namespace(sums.count), sums.count, sums.present
    lacking = count - having
    if weighted:  # Two sums of the same fractions may differ in their last digits.
        rounding = max(256 * float(xp.finfo(count.dtype).eps), 2.0**-36)
        whole = (count == xp.floor(count)) & (having == xp.floor(having)) & (lacking >= 0)
        lacking = xp.where(whole | (lacking > rounding * count), lacking, 0.0)
    df, free, n = (xp.sum(field, axis=0) for field in (having, lacking, count))
    return Table(having, lacking, df, free, count, n, large)


def _excess(cells: Table) -> Array:
    """AD - BC."""
    a, b, c, d = cells.having, cells.free, cells.lacking, cells.df
    if cells.large:
        return (a * b - c * d) + (_product_error(a, b) - _product_error(c, d))
    return a * b - c * d


def _product_error(a: Array, b: Array) -> Array:
    """What rounding takes from a * b (Dekker)."""
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def _log_ratio(observed: Array, expected: Array, excess: Array) -> Array:
    """log(observed / expected) from their difference, precise near 1 too; 0 if either is 0."""
    xp = namespace(observed)
    smaller = xp.minimum(observed, expected)
    return xp.copysign(xp.log1p(xp.abs(excess) / xp.where(smaller > 0, smaller, xp.inf)), excess)


def _divergence(cell: Array, margin: Array, excess: Array, cells: Table) -> Array:
    """The sum over classes of P(cell) log(P(cell) / (P(margin) P(class)))."""
    xp, observed = namespace(cell), cell * cells.n
    # The excesses sum to 0. Taking them off makes every term positive, so that nothing cancels.
    terms = observed * _log_ratio(observed, margin * cells.count, excess) - excess
    return xp.abs(xp.sum(terms, axis=0)) / divisor(cells.n) / divisor(cells.n)


def tfidf(sums: Counts, cells: Table) -> Array:
    return term_frequency(sums) * _log_ratio(cells.n, cells.df, cells.free)


def term_entropy(cells: Table) -> Array:
    xp, having, df = namespace(cells.df), cells.having, cells.df
    entropy = xp.sum(having * _log_ratio(df, having, df - having), axis=0) / divisor(df)
    # A term in no row gets the worst value, and so does one whose rows are all of one class only
    # because those of the others were omitted.
    classes = classes_in(cells.count)
    worst = xp.where(classes > 1, xp.log(classes), math.log(having.shape[0]))
    return xp.where((df > 0) & (classes > 1), entropy, worst)


def mutual_information(cells: Table) -> Array:
    xp, expected = namespace(cells.df), cells.df * cells.count
    pointwise = _log_ratio(cells.having * cells.n, expected, _excess(cells))
    return xp.where((cells.having == 0) & (expected > 0), -xp.inf, pointwise)


def expected_cross_entropy(cells: Table) -> Array:
    return _divergence(cells.having, cells.df, _excess(cells), cells)


def information_gain(cells: Table) -> Array:
    excess = _excess(cells)
    with_term = _divergence(cells.having, cells.df, excess, cells)
    return with_term + _divergence(cells.lacking, cells.free, -excess, cells)


def correlation_coefficient(cells: Table) -> Array:
    xp, n = namespace(cells.df), cells.n
    by_term = xp.sqrt(n / divisor(cells.df * cells.free))
    return _excess(cells) * by_term / xp.sqrt(divisor(cells.count * (n - cells.count)))


def chi_square(cells: Table) -> Array:
    return correlation_coefficient(cells) ** 2


def reduced(values: Array, cells: Table, reduce: str | None) -> Array:
    xp = namespace(values)
    if reduce == "weighted":
        return xp.sum(values * (cells.count / divisor(cells.n)), axis=0)
    return values if reduce is None else getattr(xp, reduce)(values, axis=0)
