"""Pearson's r of some columns of a dense X with others, from products of shifted tiles."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xfscore._core.arrays import Array, take_rows, to_host
from xfscore._core.gather import gather_columns
from xfscore._core.matrix import Dense
from xfscore._core.threads import spans
from xfscore._reductions.products import ProductKernel

# Each column is shifted by the mean of this many rows.
_SHIFT_ROWS = 32
# The sum of squares around that shift may be this many times the one around the true mean.
_MOST_CANCELLATION = 1000
_PANEL_WIDTH = 1024
# A kernel reads all of X in less time than it takes to gather more than this share of the columns.
_GATHERED_SHARE = 1 / 2


class _Sums(NamedTuple):
    """On the host, with weights w and z = x - shift."""

    # The sums of w z and of w z^2: for the partners, and then for the features.
    sum_z: np.ndarray
    sum_z2: np.ndarray
    # Shape (partners, features): the sums of w z_partner z_feature.
    products: np.ndarray


class Products:
    def __init__(self, X: Dense, weights: Array | None, kernel: ProductKernel | None) -> None:
        self.X, self.weights, self.kernel = X, weights, kernel
        self.total_weight = X.shape[0] if weights is None else float(X.place.xp.sum(weights))
        self.shift = _mean_of_first_rows(X, weights)

    def correlate(self, features: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """r of each feature (first axis) with each partner, on the host.

        It is NaN where it cannot be had accurately: for missing values, for values whose squares
        are out of range, and if the first rows are far from typical.
        """
        if self.kernel is not None:
            return self._r(self._sums_by_kernel(self.kernel, features, partners))
        panels = spans(len(features), _PANEL_WIDTH)
        return np.concatenate([self._r(self._sums(features[panel], partners)) for panel in panels])

    def _r(self, sums: _Sums) -> np.ndarray:
        sum_z, sum_z2, r = sums
        of_partners, of_features = slice(len(r)), slice(len(r), None)
        mean_z = sum_z / self.total_weight
        scatter = sum_z2 - sum_z * mean_z
        least = np.maximum(sum_z2 / _MOST_CANCELLATION, np.finfo(sum_z2.dtype).tiny ** 0.5)
        norms = np.sqrt(np.where(scatter > least, scatter, np.nan))
        r = r - np.outer(sum_z[of_partners], mean_z[of_features])
        r /= np.outer(norms[of_partners], norms[of_features])
        return r.T

    def _shifted(self, columns: np.ndarray, rows: slice, scale: Array | None) -> Array:
        """z for some rows and columns, times a factor for each row of X."""
        place, xp = self.X.place, self.X.place.xp
        z = xp.astype(gather_columns(self.X, columns, rows), place.real, copy=False)
        z -= take_rows(self.shift, place.put(columns, place.index))
        # A row that does not count may hold anything.
        return z if scale is None else xp.where(scale[rows, None] > 0, z * scale[rows, None], 0.0)

    def _sums(self, features: np.ndarray, partners: np.ndarray) -> _Sums:
        place, n, columns = self.X.place, self.X.shape[0], np.append(partners, features)
        xp = place.xp
        roots = place.zeros(n) + 1 if self.weights is None else xp.sqrt(self.weights)
        sum_z = sum_z2 = products = place.zeros()
        for rows in spans(n, max(_tile_entries(self.X) // len(columns), 1)):
            z = self._shifted(columns, rows, None if self.weights is None else roots)
            sum_z = sum_z + roots[rows] @ z
            sum_z2 = sum_z2 + (np.einsum("ij,ij->j", z, z) if xp is np else xp.sum(z * z, axis=0))
            products = products + z[:, : len(partners)].T @ z[:, len(partners) :]
        return _Sums(to_host(sum_z), to_host(sum_z2), to_host(products))

    def _sums_by_kernel(
        self, kernel: ProductKernel, features: np.ndarray, partners: np.ndarray
    ) -> _Sums:
        X, columns = self.X, np.append(partners, features)
        (n, d), weights = X.shape, self.weights

        def gathered(rows: slice, some: slice, height: int) -> Iterator[Array]:
            yield gather_columns(X, columns[some], rows)

        def left(rows: slice) -> Array:
            return self._shifted(partners, rows, weights)

        if len(columns) < _GATHERED_SHARE * d or X.positions is not None:
            source = Dense((n, len(columns)), X.place, None, gathered, X.by_column)
            shift, wanted = self.shift[columns], np.arange(len(columns))
        else:
            source, shift, wanted = X, self.shift, columns
        ones_or_weights = np.ones(n) if weights is None else weights
        sums = kernel(source, shift, ones_or_weights, left, len(partners)).take(wanted, axis=1)
        return _Sums(sums[0], sums[1], sums[2:, len(partners) :])


def _mean_of_first_rows(X: Dense, weights: Array | None) -> Array:
    """The mean of each column over a few rows, from the first that counts."""
    place, xp, (n, d) = X.place, X.place.xp, X.shape
    first = 0 if weights is None else int(xp.argmax(xp.astype(weights > 0, xp.int8)))
    head = slice(first, min(first + _SHIFT_ROWS, n))
    x = xp.astype(gather_columns(X, np.arange(d), head), place.real, copy=False)
    if weights is None:
        return xp.mean(x, axis=0)
    return weights[head] @ xp.where(weights[head, None] > 0, x, 0.0) / xp.sum(weights[head])


def _tile_entries(X: Dense) -> int:
    """Few enough for the host's cache; or enough to repay a table's calls, or to fill a device."""
    if X.place.xp is not np:
        return 1 << 22
    return 1 << 16 if X.view is not None else 1 << 20
