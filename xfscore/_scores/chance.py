"""The mutual information that shuffled labels have on average.

With the labels shuffled, a bin of a rows and a class of b, among N, share a hypergeometric number n
of rows, with the mean m = a b / N. The expectation is the sum of E[n log(n / m)] / N over all cells
(Vinh, Epps and Bailey, 2010). A cell's term is summed over n where m is small. Otherwise it comes
from the series of n log(n / m) around m, whose error is below 1e-6 m, so that the total's is below
1e-6 nats.

It is worked out on the host, once for each distinct size: the margins travel there, X never does.
"""

import numpy as np

from xfscore._core.arrays import Array, place_of, to_host_together
from xfscore._core.threads import spans

# The series is used from this mean, unless there are so few rows that the sum is short anyway.
_LARGE_MEAN, _FEW_ROWS = 40, 400
# Cells whose distributions are held at a time.
_CELLS = 512
# Margins that differ by less than this share are the same but for rounding.
_ROUNDING = 1e-12


def expected_information(bin_sizes: Array, class_sizes: Array) -> Array:
    """For each feature, from the (bins, d) and (K, d) margins of its table."""
    place = place_of(bin_sizes)
    a, b = (m.astype(np.float64, copy=False) for m in to_host_together(bin_sizes, class_sizes))
    total = b.sum(axis=0)
    # Weights that sum to no whole number are scaled to the nearest.
    n = np.maximum(np.rint(total), 1)
    if (n != total).any():
        scale = n / np.where(total > 0, total, 1)
        a, b = a * scale, b * scale
    if (abs(b - b[:, :1]) <= _ROUNDING * b).all():
        by_bin = np.zeros(a.shape)
        for whole, share in _neighbours(a):
            sizes, position = _distinct(np.minimum(whole, n[0]))
            by_bin += share * _of_any_sizes(sizes[:, None], b[:, 0], n[0]).sum(axis=1)[position]
    else:  # NaN is omitted, and each feature has its own rows.
        by_bin, (bins, features) = np.zeros(a.shape), np.nonzero(a)
        for own in b:
            by_bin[bins, features] += _of_any_sizes(a[bins, features], own[features], n[features])
    return place.put(by_bin.sum(axis=0) / n, place.real)


def _distinct(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``np.unique`` with the inverse, for whole sizes. Small ones need no sort."""
    if (largest := sizes.max()) < 8 * sizes.size:
        whole, occurs = sizes.astype(int), np.zeros(int(largest) + 1, bool)
        occurs[whole] = True
        return np.flatnonzero(occurs).astype(np.float64), (occurs.cumsum() - 1).take(whole)
    return np.unique(sizes, return_inverse=True)


def _of_any_sizes(a: np.ndarray, b: np.ndarray, n: np.ndarray) -> np.ndarray:
    """E[n log(n / m)] of each cell. Between whole sizes, it is interpolated."""
    a, b, n = np.broadcast_arrays(a, b, n)
    mean, terms = a / n * b, np.zeros(a.shape)
    if (is_large := (mean >= _LARGE_MEAN) & (n > _FEW_ROWS)).any():
        terms[is_large] = _series(a[is_large], b[is_large], n[is_large])
    if (is_small := ~is_large & (mean > 0)).any():
        a, b, n = a[is_small], b[is_small], n[is_small]
        terms[is_small] = sum(
            a_share * b_share * _summed_once(np.minimum(whole_a, n), np.minimum(whole_b, n), n)
            for whole_a, a_share in _neighbours(a)
            for whole_b, b_share in _neighbours(b)
        )
    return terms


def _neighbours(sizes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray | float]]:
    """The whole numbers around each size, with their shares in it."""
    below = np.floor(sizes)
    excess = sizes - below
    return [(below, 1 - excess), (below + 1, excess)] if excess.any() else [(below, 1.0)]


def _series(a: np.ndarray, b: np.ndarray, n: np.ndarray) -> np.ndarray:
    """From the central moments up to the fourth."""
    p, q = a / n, b / n
    mean, spread_p, spread_q = p * b, p * (1 - p), q * (1 - q)
    variance = n * spread_p * spread_q / (1 - 1 / n)
    third = (1 - 2 * p) * (1 - 2 * q) / (1 - 2 / n)  # This and the next are over the variance.
    excess = 1 + 1 / n - 6 * (spread_p + spread_q) + 6 * variance / n * (5 - 6 / n)
    fourth = excess / ((1 - 2 / n) * (1 - 3 / n)) + 3 * variance
    return variance / mean * (1 / 2 + (fourth / mean / 12 - third / 6) / mean)


def _summed_once(a: np.ndarray, b: np.ndarray, n: np.ndarray) -> np.ndarray:
    """`_summed`, once for all cells that have the same three sizes."""
    base = int(n.max()) + 1
    if len(n) <= _CELLS or base**3 >= 2**53:
        return _summed(a, b, n)
    keys, position = np.unique((n * base + a) * base + b, return_inverse=True)
    return _summed(keys // base % base, keys % base, keys // base**2)[position]


def _summed(a: np.ndarray, b: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Over the distribution, whose probabilities follow from their ratios, for whole sizes."""
    mean, terms = a / n * b, np.empty(len(a))
    lowest = np.maximum(a + b - n, 0)
    lengths = np.minimum(np.minimum(a, b), np.ceil(mean + 7 * np.sqrt(mean) + 9)) - lowest + 1
    order = lengths.argsort()
    for cells in (order[span] for span in spans(len(a), _CELLS)):
        own_a, own_b, own_mean = a[cells], b[cells], mean[cells]
        shared = lowest[cells] + np.arange(lengths[cells[-1]])[:, None]
        outside = n[cells] - own_a - own_b + shared
        ratios = (own_a - shared + 1) * (own_b - shared + 1) / np.maximum(shared * outside, 1)
        ratios[0] = 1
        # Beyond the largest possible n, a ratio of 0 has made them all 0.
        odds = np.cumprod(ratios, axis=0)
        logs = np.log(np.maximum(shared, 1) / np.where(own_mean > 0, own_mean, 1))
        terms[cells] = (odds * shared * logs).sum(axis=0) / odds.sum(axis=0)
    return terms
