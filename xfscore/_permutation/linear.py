"""The root of R^2 under many shuffles, as one matrix product.

It is the length of each standardised feature within the span of the centred y. That span has an
orthonormal basis, and shuffling y shuffles the basis's rows.
"""

from collections.abc import Iterator

import numpy as np

from xfscore._core.arrays import Array
from xfscore._core.matrix import Dense
from xfscore._core.panels import keep_temporaries
from xfscore._core.threads import spans
from xfscore._reductions.products import common_shift, sum_products

# The entries of one product: few enough for the host's cache, or enough to fill a device.
_HOST_ENTRIES, _DEVICE_ENTRIES = 1 << 18, 1 << 24
_NARROWEST_PANEL = 128


def basis_of_classes(sizes: np.ndarray) -> np.ndarray:
    """For each class, what its rows hold in K - 1 orthonormal vectors that sum to 0."""
    roots = np.sqrt(sizes)[:, None]
    return np.linalg.qr(roots, mode="complete").Q[:, 1:] / roots


def basis_of_numbers(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each value of y, what its rows hold in the centred y of length 1."""
    centred = values - values[len(values) // 2]
    centred -= np.average(centred, weights=sizes)
    return (centred / (np.sqrt(sizes @ centred**2) or 1))[:, None]


class Projection:
    def __init__(self, X: Dense, codes: np.ndarray, basis: np.ndarray) -> None:
        """``basis`` has a row for each code. Rows of X with the code -1 are ignored."""
        place, xp, is_counted = X.place, X.place.xp, codes >= 0
        self.X = X
        # Shape (rank, n).
        self.vectors = np.where(is_counted, basis.T[:, codes], 0.0)
        self.counted = None if is_counted.all() else place.put(codes, place.index) >= 0
        self.shift = common_shift(X, self.counted)

        one = place.zeros(1, 1) + 1
        left = place.put(np.vstack([is_counted, self.vectors]).T, place.real)
        (linear, sum_z2), _ = sum_products(
            X,
            self.shift,
            self.counted,
            lambda rows: [left[rows, :], one],
            lambda z: [z, xp.einsum("nd,nd->d", z, z)[None, :]],
            left.shape[1],
            with_totals=False,
        )
        sum_z = linear[0, :]
        scatter = sum_z2[0, :] - sum_z * (sum_z / int(is_counted.sum()))
        # 1 over the length of each centred column, and 0 for a constant one.
        self.scale = xp.where(scatter > 0, 1 / xp.sqrt(scatter), 0.0)
        self.observed = self._lengths(linear[1:, :] * self.scale)[0, :]

    def shuffled(self, picks: np.ndarray) -> Iterator[tuple[slice, Array]]:
        """Panels of the features, each with its lengths as (shuffles, panel)."""
        place, (n, d) = self.X.place, self.X.shape
        left = place.put(self.vectors.take(picks, axis=1).reshape(-1, n), place.real).T
        keep_temporaries(1 << 23)
        entries = _HOST_ENTRIES if place.xp is np else _DEVICE_ENTRIES
        for panel in spans(d, max(entries // left.shape[1], _NARROWEST_PANEL)):
            yield panel, self._lengths(self._coordinates(left, panel))

    def _coordinates(self, left: Array, panel: slice) -> Array:
        """``left.T`` times a standardised panel. The scale goes to whichever has fewer entries."""
        (n, m), scale = left.shape, self.scale[panel]

        def terms(z: Array) -> list[Array]:
            if n < m:
                z *= scale
            return [z]

        (product,), _ = sum_products(
            self.X.columns(panel),
            self.shift[:, panel],
            self.counted,
            lambda rows: [left[rows, :]],
            terms,
            m,
            with_totals=False,
        )
        if n >= m:
            product *= scale
        return product

    def _lengths(self, coordinates: Array) -> Array:
        """From (rank * shuffles, features), which may be overwritten, to (shuffles, features)."""
        xp, rank = self.X.place.xp, len(self.vectors)
        if rank == 1:
            return xp.abs(coordinates, out=coordinates)
        by_vector = xp.reshape(coordinates, (rank, -1, coordinates.shape[1]))
        return xp.sqrt(xp.einsum("ksd,ksd->sd", by_vector, by_vector))
