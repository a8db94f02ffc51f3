"""What every selector shares: checking X, and taking its columns where they are."""

from typing import Any

import numpy as np
from array_api_compat import device, is_array_api_obj
from scipy.sparse import coo_array, issparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_array, get_tags
from sklearn.utils.validation import validate_data

from xfscore._core.arrays import is_tensor, namespace, to_host
from xfscore._inputs.sparse import is_sparse


def is_foreign(X: Any) -> bool:
    """Whether X is an array, dense or sparse, of a library other than NumPy and SciPy."""
    if isinstance(X, np.ndarray | np.generic) or issparse(X):
        return False
    return is_array_api_obj(X) or is_sparse(X)


def on_host(X: Any) -> Any:
    """A foreign or masked array as a plain NumPy or SciPy one; anything else as it is."""
    if isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "biuf" and np.ma.is_masked(X):
        # scikit-learn would drop the mask, and use what lies beneath it.
        return np.where(X.mask, np.nan, X.data)
    if not is_foreign(X):
        return X
    if not is_sparse(X):
        return to_host(X)
    if not is_tensor(X):
        return X.get()
    X = X.to_sparse_coo().coalesce()
    return coo_array((to_host(X.values()), tuple(to_host(X.indices()))), shape=tuple(X.shape))


def _take_columns(X: Any, columns: np.ndarray) -> Any:
    if is_sparse(X) and not is_tensor(X):
        return X.tocsr()[:, columns]
    xp = namespace(X)
    index = xp.asarray(columns, device=device(X))
    if not is_sparse(X):
        return xp.take(X, index, axis=1)
    # Of PyTorch's sparse layouts only COO has index_select.
    taken = X.to_sparse_coo().index_select(1, index).coalesce()
    return taken.to_sparse(layout=X.layout) if X.layout in (xp.sparse_csr, xp.sparse_csc) else taken


class Selector(SelectorMixin, BaseEstimator):
    """A scikit-learn selector that leaves tensors on their device."""

    def transform(self, X: Any) -> Any:
        """Reduce X to the selected features.

        Parameters
        ----------
        X : array, sparse matrix, table or tensor of shape (n_samples, n_features)
            The rows to reduce.

        Returns
        -------
        array of shape (n_samples, n_selected)
            The kept columns, in their order in X. A tensor keeps its device, dtype and graph.
        """
        columns = self.get_support(indices=True)
        if not is_foreign(X):
            return super().transform(X)
        self._check_tensor(X, reset=False)
        return _take_columns(X, columns)

    def _check_tensor(self, X: Any, *, reset: bool) -> None:
        if X.ndim != 2:
            raise ValueError(
                f"X has shape {tuple(X.shape)}, but {type(self).__name__} needs (rows, features). "
                "Reshape it, or call a score and xfscore.select on it as it is."
            )
        validate_data(self, X, skip_check_array=True, reset=reset)

    def _check_values(self, X: Any) -> None:
        """Refuse the values that this selector cannot score, in scikit-learn's words."""
        tags = get_tags(self).input_tags
        check_array(
            X,
            accept_sparse=True,
            ensure_all_finite="allow-nan" if tags.allow_nan else True,
            ensure_non_negative=tags.positive_only,
            estimator=self,
            input_name="X",
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
