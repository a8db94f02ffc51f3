"""Pearson's r between columns of X, on X's device.

Any X can be correlated with one of its columns by `r_regression`, in a pass over all of it. Of a
dense X, a few columns and their partners are quicker to gather and multiply.
"""

import math
from typing import Any

import numpy as np

from xfscore import _engines, _inputs
from xfscore._core.arrays import HOST, Array, is_tensor, to_host
from xfscore._core.compressed import canonical, look_up
from xfscore._core.gather import gather_columns
from xfscore._core.matrix import Compressed, Dense
from xfscore._inputs import annotated, labels, lazy, tables, targets, vectors
from xfscore._inputs.sparse import is_sparse, sliceable
from xfscore._reductions.comoments import ComomentReduction
from xfscore._redundancy.products import Products
from xfscore._scores.regression import r_regression

# Without a kernel, multiplying all columns with some partners costs about this many passes.
_PRODUCT_COST = 5
# With fewer rows, turning a partner's sums into r takes as long as reading X.
_LONG_COLUMN = 512


class Correlations:
    """Over the rows that count. With ``nan_policy="omit"``, over those that hold both values."""

    def __init__(self, X: Any, y: Any, options: dict[str, Any]) -> None:
        """Of a score's ``options``, the weights, ``ignore_index`` and ``nan_policy`` matter."""
        X, y, weights, _ = annotated.unwrap(X, y, options.get("sample_weight"))
        ignored = None if y is None else options.get("ignore_index")
        ignored = targets.read_label(ignored, "ignore_index")
        self._nan_policy = "omit" if options.get("nan_policy") == "omit" else "propagate"
        # Other sparse formats would be converted in every pass.
        is_other_format = is_sparse(X) and getattr(X, "format", "csr") not in ("csr", "csc")
        self._X = X.tocsr() if is_other_format and hasattr(X, "tocsr") and X.ndim == 2 else X
        self._matrix: Dense | Compressed | None = None
        if lazy.is_lazy(X):
            # The number of rows may be unknown, and the score has compared it.
            y_shape = None if y is None else (1, *np.shape(y)[1:])
            row_axes = _inputs.leading_axes((1, *X.shape[1:]), y_shape)
            self.feature_shape = tuple(X.shape[row_axes:]) or (1,)
            self._weights = _lazy_weights(y, weights, ignored, row_axes)
        else:
            batch = _inputs.read(self._X, y, weights, False)
            self.feature_shape = batch.features.shape
            self._row_shape = (-1,) if y is None else tuple(vectors.with_shape(y).shape)
            with batch.X.place.computing():
                self._matrix = canonical(batch.X) if isinstance(batch.X, Compressed) else batch.X
                self._weights = _weights(batch, ignored)
        # None where X is sparse or lazy, and once a product has been inaccurate.
        self._products: Products | None = None
        if isinstance(self._matrix, Dense):
            with self._matrix.place.computing():
                self._products = Products(self._matrix, self._weights, _kernel(self._matrix))

    @property
    def multiplies(self) -> bool:
        """Whether a few features and many partners take one product, rather than many passes."""
        return self._products is not None

    @property
    def shares_passes(self) -> bool:
        """Whether a pass over all of X serves several partners in about the time of one."""
        products = self._products
        return bool(products and products.kernel and products.X.shape[0] >= _LONG_COLUMN)

    def between(self, features: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """r of each feature (first axis) with each partner, on the host."""
        if (products := self._products) is not None:
            cost_in_passes = _PRODUCT_COST * len(features) / products.X.shape[1]
            if products.kernel is not None or cost_in_passes < len(partners):
                with products.X.place.computing():
                    r = products.correlate(features, partners)
                if np.isfinite(r).all():
                    return r
                self._products = None
        return np.column_stack([self._by_pass(partner)[features] for partner in partners])

    def _by_pass(self, partner: int) -> np.ndarray:
        target, weights = self._column(partner), self._weights
        if self._matrix is not None:
            xp = self._matrix.place.xp
            target = xp.reshape(target, self._row_shape)
            weights = None if weights is None else xp.reshape(weights, self._row_shape)
        options: dict[str, Any] = {"ignore_index": math.nan, "nan_policy": self._nan_policy}
        return to_host(r_regression(self._X, target, sample_weight=weights, **options)).ravel()

    def _column(self, feature: int) -> Any:
        X, matrix = self._X, self._matrix
        if matrix is None:
            if lazy.is_frame(X):
                return X[X.columns[feature]]
            X = X.map_blocks(sliceable, meta=np.empty((0,) * X.ndim, X.dtype))
            column = X[(..., *map(int, np.unravel_index(feature, self.feature_shape)))]
            meta = np.empty((0,) * column.ndim, column.dtype)
            return column.map_blocks(_densified, column.ndim, meta=meta)
        place, index = matrix.place, np.array([feature])
        with place.computing():
            if isinstance(matrix, Dense):
                return gather_columns(matrix, index)[:, 0]
            return look_up(matrix, place.arange(matrix.shape[0]), place.put(index, place.index))


def _densified(chunk: Any, ndim: int) -> Any:
    """A chunk of a column. That of a sparse matrix has kept its second axis."""
    if not is_sparse(chunk):
        return chunk
    values = chunk.toarray() if hasattr(chunk, "toarray") else chunk.todense()
    return values.reshape(values.shape[:ndim])


def _kernel(X: Dense) -> Any:
    """The engine's kernel for products. It reads narrow blocks, which would be slow from a file."""
    if X.stored is not None:
        return None
    return _engines.product_kernel(_engines.choose(ComomentReduction(), X, None))


def _weights(batch: _inputs.Batch, ignored: Any) -> Array | None:
    """The weight of each row, which is 0 where y is ignored."""
    found = None if ignored is None else targets.read(batch, "none", ignored, None)
    if found is None:
        return batch.weights
    place = batch.X.place
    counts = place.xp.astype(found.rows.codes >= 0, place.real)
    return counts if batch.weights is None else counts * batch.weights


def _lazy_weights(y: Any, weights: Any, ignored: Any, row_axes: int) -> Any:
    """`_weights` for a Dask X. A lazy y is not computed apart from it."""
    if ignored is None:
        return weights
    y, weights = _by_row(y, row_axes), _by_row(weights, row_axes)
    weights = to_host(weights) if is_tensor(weights) else weights
    if lazy.is_frame(y):
        counts = y.notnull() if labels.is_null(ignored) else y != ignored
    elif lazy.is_array(y):
        counts = y == y if labels.is_null(ignored) else y != ignored
    else:
        y = vectors.with_shape(y)
        with HOST.computing():
            factors = labels.factors(vectors.flat(y), HOST, ignored, None)
        counts = factors.codes([0] * len(factors.classes), HOST).reshape(y.shape) >= 0
    return counts if weights is None else counts * weights


def _by_row(values: Any, row_axes: int) -> Any:
    """y or the weights without a last axis of length 1, which would broadcast in a product."""
    if np.ndim(values) <= row_axes:
        return values
    if lazy.is_frame(values) or tables.is_pandas(values):
        return values[values.columns[0]]
    return values[..., 0] if lazy.is_array(values) else to_host(values)[..., 0]
