"""Sparse input as CSR or CSC. Those two are used as they are."""

import sys
from math import prod
from typing import Any

import numpy as np

from xfscore._core.arrays import Array, is_tensor, place_of, to_host
from xfscore._core.extras import imported
from xfscore._core.matrix import Compressed
from xfscore._inputs import sparse_checks
from xfscore._inputs.conversion import check_tensor, not_real_error


def is_sparse(X: Any) -> bool:
    if is_tensor(X):
        return "sparse" in str(X.layout)
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return _is_pydata(X) or any(module is not None and module.issparse(X) for module in modules)


def _is_pydata(X: Any) -> bool:
    """Whether X is from the package "sparse", as Dask's chunks often are."""
    return isinstance(X, getattr(sys.modules.get("sparse"), "SparseArray", ()))


def sliceable(X: Any) -> Any:
    """X as it is, or as CSR if it is a sparse matrix whose format may take no slices."""
    has_formats = is_sparse(X) and not (is_tensor(X) or _is_pydata(X))
    return X.tocsr() if has_formats and X.ndim == 2 and X.format not in ("csr", "csc") else X


def read(X: Any, lead: int, on_host: bool = False) -> Compressed:
    """X as a matrix whose rows are its first ``lead`` axes; ``on_host`` views a tensor as NumPy."""
    shape = prod(X.shape[:lead]), prod(X.shape[lead:])
    if is_tensor(X):
        by_row, *parts = _tensor_parts(X, lead)
        return from_parts(shape, by_row, *(map(to_host, parts) if on_host else parts))
    if _is_pydata(X):
        if X.fill_value != 0:
            raise ValueError(
                f"X has fill_value={X.fill_value}, but absent entries count as 0. Pass X.todense()."
            )
        sparse_checks.check_pydata(X)
        # The package's own conversion compiles kernels for seconds in each process.
        X = X.asformat("coo")
        entries = from_coordinates(X.coords.astype(np.int64, copy=False), X.shape, lead)
        X = imported("scipy.sparse").csr_array((X.data, entries), shape)
    elif tuple(X.shape) != shape or X.format not in ("csr", "csc"):
        sparse_checks.check_scipy(X)
        X = (X if tuple(X.shape) == shape else X.tocoo().reshape(shape)).tocsr()
    return from_parts(shape, X.format == "csr", X.indptr, X.indices, X.data)


def from_parts(
    shape: tuple[int, int], by_row: bool, indptr: Array, indices: Array, data: Array
) -> Compressed:
    """A CSR or CSC matrix with its pointers checked, in dtypes that the engines read."""
    if not is_tensor(data) and data.dtype.kind not in "biuf" and data.dtype.name != "bfloat16":
        raise not_real_error(f"its dtype is {data.dtype}")
    stored = sparse_checks.check_compressed(indptr, indices, data, shape[0 if by_row else 1])
    place, indices, data = place_of(data), indices[:stored], data[:stored]
    if place.xp is np:
        index = np.int32 if indices.dtype == np.int32 and stored < 2**31 else np.int64
        indptr, indices = np.ascontiguousarray(indptr, index), np.ascontiguousarray(indices, index)
        # Numba has neither half nor extended precision.
        value = {"e": np.float32, "g": np.float64}.get(data.dtype.char, data.dtype.type)
        data = np.ascontiguousarray(data, value)
    return Compressed(shape, place, by_row, indptr, indices, data)


def from_coordinates(coordinates: Array, shape: tuple[int, ...], lead: int) -> tuple[Array, Array]:
    """Rows and columns from the coordinates of an array with any number of axes."""
    row = column = coordinates[0] * 0
    for axis, size in enumerate(shape):
        if axis < lead:
            row = row * size + coordinates[axis]
        else:
            column = column * size + coordinates[axis]
    return row, column


def _tensor_parts(tensor: Array, lead: int) -> tuple[bool, Array, Array, Array]:
    """Whether a sparse tensor is read by row, and its index pointers, indices and values."""
    torch, X = sys.modules["torch"], check_tensor(tensor).detach()
    if X.dense_dim():
        raise TypeError(
            f"X is a hybrid sparse tensor with {X.dense_dim()} dense axes. "
            "Pass X.to_dense(), or a tensor whose axes are all sparse."
        )
    in_place = X.ndim == 2 and X.layout in (torch.sparse_csr, torch.sparse_csc)
    if not in_place or tensor.requires_grad:  # The gradient is taken over the coordinates.
        sparse_checks.check_torch(X)
    if in_place and X.layout == torch.sparse_csr:
        return True, X.crow_indices(), X.col_indices(), X.values()
    if in_place:
        return False, X.ccol_indices(), X.row_indices(), X.values()
    X = X.to_sparse_coo().coalesce()
    row, column = from_coordinates(X.indices(), X.shape, lead)
    if (row[1:] < row[:-1]).any():
        raise sparse_checks.malformed("it is marked as coalesced, but its entries are not in order")
    indptr = torch.searchsorted(row, torch.arange(prod(X.shape[:lead]) + 1, device=X.device))
    return True, indptr, column, X.values()
