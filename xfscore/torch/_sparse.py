"""Index arithmetic for sparse COO tensors, which torch cannot reshape."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor


def ravel(coordinates: Tensor, shape: Sequence[int]) -> Tensor:
    """The flat indices of coordinates that have a row for each axis."""
    flat = coordinates[0]
    for size, coordinate in zip(shape[1:], coordinates[1:], strict=True):
        flat = flat * size + coordinate
    return flat


def unravel(flat: Tensor, shape: Sequence[int]) -> Tensor:
    """The inverse of `ravel`. torch's own would spend a second on importing SymPy."""
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(flat % size)
        flat = flat // size
    return torch.stack([flat, *reversed(coordinates)])


def sorted_coo(coordinates: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    """A sparse tensor from coordinates that are valid, distinct and in order."""
    return torch.sparse_coo_tensor(
        coordinates, values, tuple(shape), check_invariants=False, is_coalesced=True
    )


def flatten_rows(X: Tensor, axes: int) -> Tensor:
    """A dense or sparse X with its first ``axes`` axes made one."""
    if X.layout == torch.strided:
        return X.flatten(0, axes - 1)
    X = X.to_sparse_coo().coalesce()
    rows = ravel(X.indices()[:axes], X.shape[:axes])
    coordinates = torch.cat([rows[None], X.indices()[axes:]])
    return sorted_coo(coordinates, X.values(), (prod(X.shape[:axes]), *X.shape[axes:]))
