"""Pearson's r of some columns of a dense X with others, from products of shifted tiles."""

import numpy as np

from xfscore._core.arrays import Array, to_host
from xfscore._core.gather import gather_columns
from xfscore._core.matrix import Dense
from xfscore._core.threads import spans

# Each column is shifted by the mean of this many rows.
_SHIFT_ROWS = 32
# The sum of squares around that shift may be this many times the one around the true mean.
_MOST_CANCELLATION = 1000
_PANEL_WIDTH = 1024


def correlate(
    X: Dense, features: np.ndarray, partners: np.ndarray, weights: Array | None
) -> np.ndarray:
    """r of each feature (first axis) with each partner, on the host.

    It is NaN where it cannot be had accurately: for missing values, for values whose squares are
    out of range, and if the first rows are far from typical.
    """
    total_weight = X.shape[0] if weights is None else float(X.place.xp.sum(weights))
    of_partners, of_features = slice(len(partners)), slice(len(partners), None)
    results = []
    for panel in spans(len(features), _PANEL_WIDTH):
        columns = np.append(partners, features[panel])
        sum_z, sum_z2, products = _sums(X, columns, len(partners), weights)
        scatter = sum_z2 - sum_z**2 / total_weight
        least = np.maximum(sum_z2 / _MOST_CANCELLATION, np.finfo(sum_z2.dtype).tiny ** 0.5)
        norms = np.sqrt(np.where(scatter > least, scatter, np.nan))
        comoments = products - np.outer(sum_z[of_features], sum_z[of_partners]) / total_weight
        results.append(comoments / np.outer(norms[of_features], norms[of_partners]))
    return np.concatenate(results)


def _sums(
    X: Dense, columns: np.ndarray, n_partners: int, weights: Array | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With z = x - shift: each column's sums of w z and w z^2, and those of w z z_partner.

    The partners are the first of the columns, and get no products of their own.
    """
    place, n = X.place, X.shape[0]
    xp = place.xp
    roots = place.zeros(n) + 1 if weights is None else xp.sqrt(weights)

    def tile(rows: slice, shift: Array) -> Array:
        """z times the root of its weight."""
        z = xp.astype(gather_columns(X, columns, rows), place.real, copy=False)
        z -= shift
        if weights is None:
            return z
        # A row that does not count may hold anything.
        return xp.where(roots[rows, None] > 0, z * roots[rows, None], 0.0)

    first = 0 if weights is None else int(xp.argmax(xp.astype(weights > 0, xp.int8)))
    head = slice(first, min(first + _SHIFT_ROWS, n))
    shift = roots[head] @ tile(head, 0.0) / xp.sum(roots[head] ** 2)
    sum_z = sum_z2 = products = place.zeros()
    for rows in spans(n, max(_tile_entries(X) // len(columns), 1)):
        z = tile(rows, shift)
        sum_z = sum_z + roots[rows] @ z
        sum_z2 = sum_z2 + (np.einsum("ij,ij->j", z, z) if xp is np else xp.sum(z * z, axis=0))
        products = products + z[:, n_partners:].T @ z[:, :n_partners]
    return to_host(sum_z), to_host(sum_z2), to_host(products)


def _tile_entries(X: Dense) -> int:
    """Few enough for the host's cache; or enough to repay a table's calls, or to fill a device."""
    if X.place.xp is not np:
        return 1 << 22
    return 1 << 16 if X.view is not None else 1 << 20
