"""Sparse input as CSR or CSC. Those two are used as they are."""

import sys
from math import prod
from typing import Any

import numpy as np

from xfscore._core.arrays import Array, is_tensor, place_of, to_host
from xfscore._core.matrix import Compressed
from xfscore._inputs.dense import check_tensor, refusal


def is_sparse(X: Any) -> bool:
    if is_tensor(X):
        return "sparse" in str(X.layout)
    if isinstance(X, getattr(sys.modules.get("sparse"), "SparseArray", ())):
        return True
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module is not None and module.issparse(X) for module in modules)


def from_coordinates(coordinates: Array, shape: tuple[int, ...], lead: int) -> tuple[Array, Array]:
    """Rows and columns from the coordinates of an array with any number of axes."""
    row = column = coordinates[0] * 0
    for axis, size in enumerate(shape):
        if axis < lead:
            row = row * size + coordinates[axis]
        else:
            column = column * size + coordinates[axis]
    return row, column


def _tensor_parts(X: Array, lead: int, n: int) -> tuple[bool, Array, Array, Array]:
    torch, X = sys.modules["torch"], check_tensor(X).detach()
    if X.dense_dim():
        raise TypeError(
            f"X is a hybrid sparse tensor with {X.dense_dim()} dense axes. "
            "Pass X.to_dense(), or a tensor whose axes are all sparse."
        )
    if X.ndim == 2 and X.layout == torch.sparse_csr:
        return True, X.crow_indices(), X.col_indices(), X.values()
    if X.ndim == 2 and X.layout == torch.sparse_csc:
        return False, X.ccol_indices(), X.row_indices(), X.values()
    X = X.to_sparse_coo().coalesce()
    row, column = from_coordinates(X.indices(), X.shape, lead)
    return True, torch.searchsorted(row, torch.arange(n + 1, device=X.device)), column, X.values()


def read(X: Any, lead: int, on_host: bool = False) -> Compressed:
    """X as a matrix whose rows are its first ``lead`` axes; ``on_host`` views a tensor as NumPy."""
    shape = prod(X.shape[:lead]), prod(X.shape[lead:])
    if is_tensor(X):
        by_row, *parts = _tensor_parts(X, lead, shape[0])
        indptr, indices, data = map(to_host, parts) if on_host else parts
    else:
        if X.dtype.kind not in "biuf":
            raise refusal(f"its dtype is {X.dtype}")
        if hasattr(X, "fill_value"):  # From the package "sparse", as Dask's chunks often are.
            if X.fill_value != 0:
                raise ValueError(
                    f"X has fill_value={X.fill_value}, but absent entries count as 0. "
                    "Pass X.todense()."
                )
            X = X.asformat("coo").reshape(shape).tocsr()
        X = X if tuple(X.shape) == shape else X.tocoo().reshape(shape)
        X = X if X.format in ("csr", "csc") else X.tocsr()
        by_row, indptr, indices, data = X.format == "csr", X.indptr, X.indices, X.data
    place, stored = place_of(data), int(indptr[-1])
    if indptr[0] != 0 or stored > min(len(data), len(indices)) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("X's index pointers do not describe its entries: rebuild the matrix.")
    indices, data = indices[:stored], data[:stored]
    if place.xp is np:
        dtype = {"e": "f", "g": "d"}.get(data.dtype.char, data.dtype.char)
        indices, data = np.ascontiguousarray(indices), np.ascontiguousarray(data, dtype)
        indptr = np.ascontiguousarray(indptr, indices.dtype)
    return Compressed(shape, place, by_row, indptr, indices, data)
