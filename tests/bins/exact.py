"""The scores of bins from their definitions, in fractions and with 40 digits."""

from collections import Counter
from fractions import Fraction
from functools import cache
from math import comb, floor

import mpmath
import numpy as np

from tests.ranks.memo import remembered

SCORES = ["mutual_info", "gain_ratio", "cramers_v"]
MISSING = "missing"
mp = mpmath.mp.clone()
mp.dps = 40


def real(fraction):
    return mp.mpf(fraction.numerator) / fraction.denominator


def is_null(value):
    return value is None or value != value


def cut(values, weights, bins, levels=False):
    """The bin of each value."""
    weight_of = Counter()
    for value, weight in zip(values, weights, strict=True):
        if not is_null(value):
            weight_of[value] += weight
    if levels or len(weight_of) <= bins:
        return [MISSING if is_null(value) else value for value in values]
    n, below, bin_of = sum(weight_of.values()), 0, {}
    for value in sorted(weight_of):
        midrank = below + Fraction(weight_of[value] + 1, 2)
        bin_of[value] = floor(bins * (midrank - Fraction(1, 2)) / n)
        below += weight_of[value]
    return [MISSING if is_null(value) else bin_of[value] for value in values]


@cache
def expected_term(a, b, n):
    """E[k log(k n / (a b))] for the k rows that a bin of a and a class of b share by chance."""
    return sum(
        real(Fraction(comb(a, k) * comb(n - a, b - k), comb(n, b)))
        * k
        * mp.log(mp.mpf(k * n) / (a * b))
        for k in range(max(a + b - n, 1), min(a, b) + 1)
    )


class Table:
    def __init__(self, bins, classes, weights):
        self.cells, self.bins, self.classes = Counter(), Counter(), Counter()
        for own, label, weight in zip(bins, classes, weights, strict=True):
            self.cells[own, label] += Fraction(weight)
            self.bins[own] += Fraction(weight)
            self.classes[label] += Fraction(weight)
        self.n = sum(self.bins.values())

    def entropy(self, sizes):
        return -sum(real(size / self.n) * mp.log(real(size / self.n)) for size in sizes.values())

    def mutual_info(self, adjusted=True):
        if min(len(self.bins), len(self.classes)) < 2:
            return 0.0
        value = self.entropy(self.bins) + self.entropy(self.classes) - self.entropy(self.cells)
        if adjusted:
            assert all(size.denominator == 1 for size in self.cells.values())
            pairs = [(int(a), int(b)) for a in self.bins.values() for b in self.classes.values()]
            value -= sum(expected_term(a, b, int(self.n)) for a, b in pairs) / int(self.n)
        return float(max(value, 0))

    def gain_ratio(self, adjusted=True):
        value = self.mutual_info(adjusted)
        return value and value / float(self.entropy(self.bins))

    def cramers_v(self, adjusted=True):
        r, k, n = len(self.bins), len(self.classes), self.n
        if min(r, k) < 2:
            return 0.0, 1.0
        dof = (r - 1) * (k - 1)
        phi2 = sum(w * w / self.bins[a] / self.classes[b] for (a, b), w in self.cells.items()) - 1
        p = float(mp.gammainc(mp.mpf(dof) / 2, real(phi2 * n / 2), regularized=True))
        if adjusted:
            phi2 = max(phi2 - dof / (n - 1), Fraction(0))
            r, k = (size - (size - 1) ** 2 / (n - 1) for size in (r, k))
        return (float(mp.sqrt(real(phi2 / (min(r, k) - 1)))) if min(r, k) > 1 else 0.0), p


def binned(
    X, y, bins=16, categorical=False, continuous=False, sample_weight=None, ignore_index=None
):
    """The bins of each column, the classes and the weights, of the rows that count."""
    y = np.asarray(y).tolist()
    weights = [1] * len(y) if sample_weight is None else np.asarray(sample_weight).tolist()
    rows = [i for i, label in enumerate(y) if weights[i] > 0 and label != ignore_index]
    weights, y = [Fraction(weights[i]) for i in rows], [y[i] for i in rows]
    columns = np.asarray(X).reshape(len(X), -1)[rows].T.tolist()
    levels = np.broadcast_to(categorical, len(columns))
    each = [cut(column, weights, bins, flag) for column, flag in zip(columns, levels, strict=True)]
    return each, cut(y, weights, bins) if continuous else y, weights


def table(bins, y, weights, nan_policy):
    """``bins`` has one list for a feature, or two for a pair."""
    keys = list(zip(*bins, strict=True))
    rows = [i for i, key in enumerate(keys) if nan_policy == "bin" or MISSING not in key]
    return Table(*([values[i] for i in rows] for values in (keys, y, weights)))


@remembered
def exact(name, X, y, adjusted=True, nan_policy="raise", **options):
    """Of shape (d,), or (2, d) for a test."""
    columns, y, weights = binned(X, y, **options)
    scores = np.array(
        [getattr(table([c], y, weights, nan_policy), name)(adjusted) for c in columns]
    )
    if nan_policy == "propagate":
        scores[[MISSING in column for column in columns]] = np.nan
    return scores.T


@remembered
def jmi(X, y, k, nan_policy="raise", **options):
    columns, y, weights = binned(X, y, **options)

    def information(*features):
        return table([columns[j] for j in features], y, weights, nan_policy).mutual_info()

    def merit(j):
        return round(sum(information(j, s) for s in picks) if picks else information(j), 10)

    picks = []
    while len(picks) < k:
        picks.append(max((j for j in range(len(columns)) if j not in picks), key=merit))
    return picks


def assert_exact(result, expected, tolerance=1e-9):
    """Within the tolerance, of the value itself or of 1: a score may be a small difference."""
    result = np.asarray(result)
    if tolerance > 1e-6 and result.ndim == 2:  # In float32, V is the root of such a difference.
        result, expected = result**2, np.asarray(expected) ** 2
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
