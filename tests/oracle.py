"""Every score from its definition, in exact rational arithmetic; logarithms and roots to 60 digits.

Nothing here shares code or method with the package.
"""

import math
from fractions import Fraction

import mpmath
import numpy as np

mpmath.mp.dps = 60

CLASS_SCORES = ["fscore", "fisher_score", "f_classif"]
TERM_SCORES = [
    "term_frequency",
    "document_frequency",
    "tfidf",
    "term_entropy",
    "mutual_information",
    "information_gain",
    "chi_square",
    "correlation_coefficient",
    "expected_cross_entropy",
    "detection_f1",
]
TWO_GROUP_SCORES = ["mean_difference", "cohens_d", "welch_t"]
COUNT_SCORES = ["chi2", *TERM_SCORES]
REGRESSION_SCORES = ["r_regression", "f_regression"]
SCORES = [*CLASS_SCORES, *COUNT_SCORES, *REGRESSION_SCORES]


def function(name):
    import xfscore

    return getattr(xfscore.text if name in TERM_SCORES else xfscore, name)


def _real(value):
    return mpmath.mpf(value.numerator) / value.denominator


def _log(value):
    return mpmath.log(_real(Fraction(value))) if value else -mpmath.inf


def _size(rows):
    return sum((w for _, w in rows), Fraction(0))


def _total(rows):
    return sum((w * x for x, w in rows), Fraction(0))


def _compare(name, groups):
    n, k = sum(map(_size, groups)), len(groups)
    if k < 2 or (n <= k and name != "chi2"):
        return 0
    total = sum(map(_total, groups))
    if name == "chi2":
        expected = [total * _size(rows) / n for rows in groups]
        return total and sum(
            (_total(r) - e) ** 2 / e for r, e in zip(groups, expected, strict=True)
        )
    between = within = 0
    for rows in groups:
        size, mean = _size(rows), _total(rows) / _size(rows)
        scatter = sum(w * (x - mean) ** 2 for x, w in rows)
        between += (mean - total / n) ** 2 * (1 if name == "fscore" else size)
        within += scatter / (size - 1) if name == "fscore" and scatter else scatter
    if within == 0:
        return math.inf if between else 0
    return between / within * ((n - k) / (k - 1) if name == "f_classif" else 1)


def _base(by_class, label, reference):
    if reference is not None:
        return by_class[reference]
    return [row for other, rows in by_class.items() if other != label for row in rows]


def _two_groups(name, a, b):
    if not (a and b):
        return 0
    sizes, means = (_size(a), _size(b)), (_total(a) / _size(a), _total(b) / _size(b))
    difference = means[0] - means[1]
    if name == "mean_difference":
        return difference
    if sum(sizes) <= 2 or difference == 0:
        return 0
    scatters = [
        sum(w * (x - m) ** 2 for x, w in rows) for rows, m in zip((a, b), means, strict=True)
    ]
    if name == "cohens_d":
        variance = sum(scatters) / (sum(sizes) - 2)
    else:
        variance = sum(s and s / (n - 1) / n for s, n in zip(scatters, sizes, strict=True))
    return _real(difference) / mpmath.sqrt(_real(variance)) if variance else difference * math.inf


def _against_base(name, by_class, signed, reference):
    for label, own in by_class.items():
        rest = _base(by_class, label, reference)
        if name in TWO_GROUP_SCORES:
            yield _two_groups(name, own, rest)
            continue
        value = _compare(name, [rows for rows in (own, rest) if rows])
        classes = sum(map(bool, by_class.values())) if reference is None else 2
        if name != "chi2" and _size(own + rest) <= classes:
            value = 0
        below = value and _total(own) / _size(own) < _total(rest) / _size(rest)
        yield -value if signed and below else value


def _entropy(sizes):
    return -sum(_real(s / sum(sizes)) * _log(s / sum(sizes)) for s in sizes if s)


def _cell(name, a, b, c, d):
    n = a + b + c + d
    if name == "detection_f1":
        return _real(a and 2 * a / (2 * a + b + c))
    if name == "mutual_information":
        return _log(a / (a + c) / ((a + b) / n)) if a + b and a + c else 0
    margins = (a + b) * (c + d) * (a + c) * (b + d)
    chi = margins and n * (a * d - b * c) ** 2 / margins
    return _real(chi) if name == "chi_square" else mpmath.sqrt(_real(chi)) * np.sign(a * d - b * c)


def _term(name, groups, reduce="max"):
    sizes = [_size(rows) for rows in groups]
    having = [_size([row for row in rows if row[0] > 0]) for rows in groups]
    n, df, tf = sum(sizes), sum(having), sum(map(_total, groups))
    classes = sum(size > 0 for size in sizes)
    if name in ("term_frequency", "document_frequency", "tfidf"):
        return {"term_frequency": tf, "document_frequency": df}.get(
            name, df and _real(tf) * _log(n / df)
        )
    if name == "term_entropy":
        return (
            math.log(len(groups)) if classes < 2 else _entropy(having) if df else math.log(classes)
        )
    if name == "information_gain":
        lacking = [size - a for size, a in zip(sizes, having, strict=True)]
        return n and _entropy(sizes) - sum(
            _real(sum(s) / n) * _entropy(s) for s in (having, lacking)
        )
    pairs = list(zip(having, sizes, strict=True))
    if name == "expected_cross_entropy":
        return sum(_real(a / n) * _log(a / df / (size / n)) for a, size in pairs if a)
    cells = [_cell(name, a, df - a, size - a, n - size - df + a) for a, size in pairs]
    if reduce == "weighted":
        return sum(_real(size / n) * cell for size, cell in zip(sizes, cells, strict=True) if size)
    return cells if reduce is None else {"max": max, "sum": sum}[reduce](cells)


def _regress(name, rows, center=True):
    n = sum(w for _, _, w in rows)
    if n == 0:
        return 0
    mx, my = (sum(row[i] * row[2] for row in rows) / n if center else 0 for i in (0, 1))
    xx = sum(w * (x - mx) ** 2 for x, _, w in rows)
    yy = sum(w * (y - my) ** 2 for _, y, w in rows)
    xy = sum(w * (x - mx) * (y - my) for x, y, w in rows)
    if xx == 0 or yy == 0:
        return 0
    square, spare = xy * xy / (xx * yy), n - 1 - center
    if name == "r_regression":
        return mpmath.sqrt(_real(square)) * np.sign(xy)
    return (
        0 if spare <= 0 else np.finfo(float).max if square == 1 else square / (1 - square) * spare
    )


def exact(
    name, X, y, *, sample_weight=None, ignore_index=None, nan_policy=None, per_class=False,
    signed=False, reference=None, **options,
):  # fmt: skip
    """A score of a matrix, or the statistic of a test. NaN entries are always left out."""
    X, y = np.asarray(X, np.float64), np.asarray(y).tolist()
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    kept = [i for i, label in enumerate(y) if weights[i] > 0 and label != ignore_index]
    values = []
    for column in X.reshape(len(y), -1).T:
        rows = [
            (Fraction(column[i]), y[i], Fraction(weights[i]))
            for i in kept
            if not np.isnan(column[i])
        ]
        if name in REGRESSION_SCORES:
            values.append(_regress(name, [(x, Fraction(t), w) for x, t, w in rows], **options))
            continue
        by_class = {label: [] for label in sorted({y[i] for i in kept})}
        for x, label, w in rows:
            by_class[label].append((x, w))
        if name in TERM_SCORES:
            values.append(_term(name, list(by_class.values()), **options))
        elif per_class:
            values.append(list(_against_base(name, by_class, signed, reference)))
        elif name in TWO_GROUP_SCORES:
            base = by_class.pop(min(by_class) if reference is None else reference)
            values.append(_two_groups(name, *by_class.values(), base))
        else:
            values.append(_compare(name, [rows for rows in by_class.values() if rows]))
    return np.array(values, dtype=object).astype(np.float64).T


def two_pass(name, X, y, sample_weight=None):
    """fscore, f_classif, chi2 or r_regression of a matrix too large for ``exact``, in long double.

    NaN entries are left out. The sums are pairwise and centred, in case long double is float64.
    """
    X = np.asarray(X.T, np.longdouble, order="C")
    w = ~np.isnan(X) * np.asarray(1 if sample_weight is None else sample_weight, np.longdouble)
    X = np.nan_to_num(X)

    def moments(x, w):
        size = w.sum(axis=1, keepdims=True)
        mean = (w * x).sum(axis=1, keepdims=True) / size
        return size, mean, x - mean

    _, mean, X = moments(X, w)
    n, rest, X = moments(X, w)
    if name == "r_regression":
        t = moments(moments(np.asarray(y, np.longdouble), w)[2], w)[2]
        xy, xx, yy = ((w * a * b).sum(axis=1) for a, b in ((X, t), (X, X), (t, t)))
        return (xy / np.sqrt(xx) / np.sqrt(yy)).astype(np.float64)
    classes, between, within = np.unique(y), 0, 0
    for label in classes:
        x_c, w_c = (values.compress(y == label, axis=1) for values in (X, w))
        size, deviation, z = moments(x_c, w_c)
        scatter = (w_c * z * z).sum(axis=1, keepdims=True)
        between += deviation**2 * (1 if name == "fscore" else size)
        within += scatter / (size - 1) if name == "fscore" else scatter
    scale = (n - len(classes)) / (len(classes) - 1) if name == "f_classif" else 1
    return (between / (mean + rest if name == "chi2" else within) * scale)[:, 0].astype(np.float64)


def f_tail(statistic, between, within):
    """P(F > statistic), from the incomplete beta function."""
    x = within / (within + between * mpmath.mpf(abs(statistic)))
    return float(mpmath.betainc(within / 2, between / 2, 0, x, regularized=True))


def chi2_tail(statistic, freedom):
    return float(mpmath.gammainc(freedom / 2, abs(statistic) / 2, regularized=True))


def floor(name, n):
    """About what noise scores."""
    if name in ("f_classif", "f_regression", "chi2", "chi_square", "welch_t"):
        return 1
    return n**-0.5 if name in ("r_regression", "cohens_d", "mean_difference") else 1 / n


def assert_close(name, result, expected, n, tolerance=1e-9):
    """The accuracy promise: |error| <= tolerance * (|exact| + floor). Takes a pair's statistic."""
    actual = np.asarray(result[0] if isinstance(result, tuple) else result)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * floor(name, n))


def assert_exact(name, result, X, y, tolerance=1e-9, **options):
    assert_close(name, result, exact(name, X, y, **options), len(y), tolerance)
