"""The rank scores from their definitions, by counting pairs in rational arithmetic.

Nothing here sorts, or shares code with the package. Roots and tails are taken to 60 digits.
"""

import math
from fractions import Fraction

import mpmath
import numpy as np

from tests.ranks.memo import remembered

mpmath.mp.dps = 60

CLASS_SCORES = ["auc", "mann_whitney", "kruskal"]
SCORES = [*CLASS_SCORES, "spearman"]


def _real(value):
    return mpmath.mpf(value.numerator) / value.denominator


def _size(rows):
    return sum((w for _, w in rows), Fraction(0))


def _midranks(rows):
    """For each of the (value, weight) pairs, half the weight below it less half of that above."""
    weight_of = {}
    for x, w in rows:
        weight_of[x] = weight_of.get(x, 0) + w
    rank_of = {x: sum(w * ((x > v) - (x < v)) for v, w in weight_of.items()) / 2 for x in weight_of}
    return [rank_of[x] for x, _ in rows]


def _moment(rows, ranks, power):
    return sum(w * r**power for (_, w), r in zip(rows, ranks, strict=False))


def pearson3_tail(z, skewness):
    shape = 4 / mpmath.mpf(skewness) ** 2
    edge = max(shape + 2 * mpmath.mpf(z) / skewness, 0)
    if shape < 1e4:
        bounds = (edge, mpmath.inf) if skewness > 0 else (0, edge)
        return mpmath.gammainc(shape, *bounds, regularized=True)
    if shape > 1e40:
        return mpmath.ncdf(-z)

    def density(x):  # mpmath's series would not end.
        at = shape + 2 * x / skewness
        log = (shape - 1) * mpmath.log(at) - at - mpmath.loggamma(shape)
        return mpmath.sqrt(shape) * mpmath.exp(log)

    nodes, weights = np.polynomial.legendre.leggauss(40)
    half = 20 / (3 + mpmath.mpf(z))  # Of an interval beyond which nothing is left.
    return half * sum(w * density(z + half * (x + 1)) for x, w in zip(nodes, weights, strict=True))


def _auc(a, b):
    wins = sum(v * w * ((x > y) + Fraction(x == y, 2)) for x, v in a for y, w in b)
    return wins / _size(a) / _size(b) if a and b else 0.5


def _mann_whitney(a, b, method="skew"):
    m, n, ranks = _size(a), _size(a + b), _midranks(a + b)
    if not (a and b and n > 1 and any(ranks)):
        return 0, 1
    total = _moment(a, ranks, 1)
    deviation = mpmath.sqrt(_real(m * (n - m) / (n - 1) * _moment(a + b, ranks, 2) / n))
    corrected = _real(max(abs(total) - Fraction(1, 2), Fraction(0))) / deviation
    tail, third = mpmath.ncdf(-corrected), _moment(a + b, ranks, 3) / n
    if method == "skew" and n > 2 and third and n != 2 * m and total:
        skewness = _real(m * (n - m) * (n - 2 * m) / (n - 1) / (n - 2) * third) / deviation**3
        tail = max(tail, pearson3_tail(corrected, skewness if total > 0 else -skewness))
    return _real(total) / deviation, min(2 * tail, 1)


def _kruskal(*groups, signed=False):
    groups = [group for group in groups if group]
    rows = [row for group in groups for row in group]
    n, ranks = _size(rows), _midranks(rows)
    if len(groups) < 2 or n <= 1 or not any(ranks):
        return 0, 1
    rank_of = dict(zip((x for x, _ in rows), ranks, strict=True))
    sums = [sum(w * rank_of[x] for x, w in group) for group in groups]
    between = sum(total**2 / _size(group) for total, group in zip(sums, groups, strict=True))
    h = _real((n - 1) * between / _moment(rows, ranks, 2))
    tail = mpmath.gammainc(mpmath.mpf(len(groups) - 1) / 2, h / 2, mpmath.inf, regularized=True)
    return -h if signed and sums[0] < 0 else h, tail


def _spearman(rows):
    xs, ys = [(x, w) for x, _, w in rows], [(y, w) for _, y, w in rows]
    x_ranks, y_ranks = _midranks(xs), _midranks(ys)
    if not (any(x_ranks) and any(y_ranks)):
        return 0, 1
    cross = sum(w * a * b for (_, w), a, b in zip(xs, x_ranks, y_ranks, strict=True))
    square = cross**2 / _moment(xs, x_ranks, 2) / _moment(ys, y_ranks, 2)
    dof = _size(xs) - 2
    tail = mpmath.betainc(_real(dof) / 2, 0.5, 0, _real(1 - square), True) if dof > 0 else 1
    return math.copysign(1, cross) * mpmath.sqrt(_real(square)), tail


def _of_column(name, rows, classes, per_class=False, reference=None, **options):
    if name == "spearman":
        return _spearman(rows)
    groups = {label: [(x, w) for x, y, w in rows if y == label] for label in classes}
    if name == "kruskal" and not per_class:
        return _kruskal(*groups.values())
    function = {"auc": _auc, "mann_whitney": _mann_whitney, "kruskal": _kruskal}[name]
    if not per_class:
        base = classes[0] if reference is None else reference
        return function(groups[next(c for c in classes if c != base)], groups[base], **options)

    def base_of(label):
        if reference is None:
            return [(x, w) for x, y, w in rows if y != label]
        return [] if label == reference else groups[reference]

    return [function(groups[label], base_of(label), **options) for label in classes]


@remembered
def exact(name, X, y, sample_weight=None, ignore_index=None, nan_policy="raise", **options):
    """The score of each column; for a test, the statistic and the p-value on a first axis."""
    y = np.asarray(y).tolist()
    weights = [1] * len(y) if sample_weight is None else np.asarray(sample_weight).tolist()
    kept = [i for i, w in enumerate(weights) if w and y[i] != ignore_index]
    classes, results = sorted({y[i] for i in kept}), []
    for column in np.asarray(X).T.tolist():
        rows = [(column[i], y[i], Fraction(weights[i])) for i in kept if column[i] == column[i]]
        values = np.array(_of_column(name, rows, classes, **options), object).astype(float).T
        results.append(
            values if nan_policy == "omit" or len(rows) == len(kept) else values * np.nan
        )
    return np.stack(results, axis=-1)


def assert_exact(result, expected, tolerance=1e-9):
    """Within the tolerance, with a floor for statistics that cancel to about 0."""
    if not isinstance(result, tuple):
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance / 1e3)
        return
    np.testing.assert_allclose(result[0], expected[0], rtol=tolerance, atol=tolerance / 10)
    np.testing.assert_allclose(result[1], expected[1], rtol=10 * tolerance, atol=1e-37)
