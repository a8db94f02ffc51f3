"""Checks of a sparse array's structure, which its library's compiled conversions take on trust.

The indices of a CSR or CSC matrix are not converted. They are checked by whatever reads them,
which spares a pass.
"""

import sys
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from xfscore._core.arrays import Array, is_tensor


def malformed(what: str) -> ValueError:
    return ValueError(f"X is a malformed sparse array: {what}. Rebuild it.")


def check_compressed(indptr: Array, indices: Array, data: Array, lines: int) -> int:
    """Checks the pointers to ``lines`` rows or columns, and returns the number of entries."""
    if not (indptr.ndim == indices.ndim == data.ndim == 1):
        raise malformed("its index pointers, indices and values are not all vectors")
    _check_integers(indptr, indices)
    _check_pointers(indptr, lines)
    stored = int(indptr[-1])
    if stored > min(data.shape[0], indices.shape[0]):
        raise malformed("its index pointers reach beyond its entries")
    return stored


def _check_integers(*arrays: Array) -> None:
    if not all(is_tensor(array) or array.dtype.kind in "iu" for array in arrays):
        raise malformed("its indices are not integers")


def _check_pointers(indptr: Array, lines: int) -> None:
    """The pointers lie along the last axis; torch has further axes for batches."""
    if indptr.shape[-1] != lines + 1:
        raise malformed(f"it has {indptr.shape[-1]} index pointers, but needs {lines + 1}")
    if (indptr[..., 0] != 0).any() | (indptr[..., 1:] < indptr[..., :-1]).any():
        raise malformed("its index pointers do not ascend from 0")


def _check_range(indices: Array, size: int) -> None:
    if not prod(indices.shape):
        return
    if isinstance(indices, np.ndarray) and indices.dtype == np.int32 and size <= 2**31:
        is_outside = indices.view(np.uint32).max() >= size  # Negative ones are then the largest.
    else:
        is_outside = (indices.min() < 0) | (indices.max() >= size)
    if is_outside:
        raise malformed("it stores an index outside its shape")


def _check_coordinates(coordinates: Sequence[Array], data: Array, shape: Sequence[int]) -> None:
    if len(coordinates) != len(shape) or any(c.shape != (len(data),) for c in coordinates):
        raise malformed("its coordinates do not match its values in number")
    _check_integers(*coordinates)
    for along_axis, size in zip(coordinates, shape, strict=True):
        _check_range(along_axis, size)


def check_scipy(X: Any) -> None:
    """Checks a SciPy or CuPy array that is about to be converted."""
    if X.format == "coo":
        _check_coordinates(X.coords if hasattr(X, "coords") else (X.row, X.col), X.data, X.shape)
    elif X.format == "csr":  # With one axis.
        _check_range(X.indices[: check_compressed(X.indptr, X.indices, X.data, 1)], X.shape[0])
    elif X.format == "bsr":
        if X.data.ndim != 3 or 0 in X.data.shape[1:] or np.remainder(X.shape, X.blocksize).any():
            raise malformed("its blocks do not fit its shape")
        height, width = np.floor_divide(X.shape, X.blocksize)
        stored = check_compressed(X.indptr, X.indices, X.data[:, 0, 0], height)
        _check_range(X.indices[:stored], width)
    elif X.format == "dia":
        if X.data.ndim != 2 or X.offsets.shape != X.data.shape[:1]:
            raise malformed("its offsets do not match its diagonals in number")
    elif X.format == "lil":
        lengths = list(map(len, X.rows))
        if len(lengths) != X.shape[0] or lengths != list(map(len, X.data)):
            raise malformed("its indices do not match its rows and values in number")


def check_pydata(X: Any) -> None:
    """Checks an array of the package "sparse"."""
    if hasattr(X, "coords"):
        _check_coordinates(X.coords, X.data, X.shape)
    elif hasattr(X, "indptr") and X.ndim == 1:
        _check_coordinates([X.indices], X.data, X.shape)
    elif hasattr(X, "indptr"):
        lines = prod(X.shape[axis] for axis in X.compressed_axes)
        stored = check_compressed(X.indptr, X.indices, X.data, lines)
        if stored != len(X.indices) or stored != len(X.data):
            raise malformed("its index pointers do not reach all its entries")
        _check_range(X.indices, X.size // max(lines, 1))


def check_torch(X: Array) -> None:
    """Checks a sparse tensor that is about to be converted to coordinates."""
    torch = sys.modules["torch"]
    if X.layout == torch.sparse_coo:
        # The documented way to the entries of a tensor that is not coalesced.
        _check_coordinates(X._indices(), X._values(), X.shape)
        return
    by_row = X.layout in (torch.sparse_csr, torch.sparse_bsr)
    indptr = X.crow_indices() if by_row else X.ccol_indices()
    indices = X.col_indices() if by_row else X.row_indices()
    batches, block = X.shape[:-2], X.values().shape[indices.ndim :] or (1, 1)
    if (
        indptr.shape[:-1] != batches
        or indices.shape[:-1] != batches
        or X.values().shape[: indices.ndim] != indices.shape
        or len(block) != 2
        or 0 in block
        or np.remainder(X.shape[-2:], block).any()
    ):
        raise malformed("its index pointers, indices and values do not fit its shape")
    height, width = np.floor_divide(X.shape[-2:], block).tolist()
    _check_pointers(indptr, height if by_row else width)
    if (indptr[..., -1] != indices.shape[-1]).any():
        raise malformed("its index pointers do not end with its entries")
    _check_range(indices, width if by_row else height)
