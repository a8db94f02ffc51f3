"""The values and indices of a top-k layer, as a sparse tensor over all its latents."""

import operator
from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from xfscore.torch._sparse import unravel

_INDEX_DTYPES = (torch.int16, torch.int32, torch.int64)


def sparse_topk(values: Tensor, indices: Tensor, size: int) -> Tensor:
    """The result of ``torch.topk`` as a sparse X, with a column for each latent.

    Parameters
    ----------
    values : Tensor of shape (..., k)
        The activations that were kept. All others count as 0.
    indices : integer Tensor of the same shape
        The latent of each value, in any order. Values of the same latent add up.
    size : int
        The number of latents.

    Returns
    -------
    sparse COO Tensor of shape (..., size)
        On the device of ``values``. Every score and every ``update`` takes it.

    Examples
    --------
    >>> import torch
    >>> from xfscore.torch import sparse_topk
    >>> values, indices = torch.tensor([[1.0, 0.5, 3.0], [2.0, 4.0, 0.0]]).topk(1)
    >>> sparse_topk(values, indices, 3).to_dense()
    tensor([[0., 0., 3.],
            [0., 4., 0.]])
    """
    _check_pair(values, indices)
    size, k = operator.index(size), values.shape[-1]
    indices, order = indices.long().sort(dim=-1)
    repeats = False
    if indices.numel():
        repeated = (indices[..., 1:] == indices[..., :-1]).any()
        least, most, repeats = torch.stack([*indices.aminmax(), repeated]).tolist()
        if least < 0 or most >= size:
            raise ValueError(
                f"indices has {least if least < 0 else most}, but size is {size}. Pass the number "
                "of all latents as size, and indices from 0 to size - 1."
            )
    rows = values.shape[:-1]
    coordinates = unravel(torch.arange(prod(rows), device=values.device), rows)
    sparse = torch.sparse_coo_tensor(
        torch.cat([coordinates[..., None].expand(-1, -1, k).flatten(1), indices.reshape(1, -1)]),
        values.gather(-1, order).flatten(),
        (*rows, size),
        check_invariants=False,
        is_coalesced=not repeats,
    )
    return sparse.coalesce()


def _check_pair(values: Any, indices: Any) -> None:
    if not isinstance(values, Tensor) or not isinstance(indices, Tensor):
        raise TypeError(
            f"values is a {type(values).__name__} and indices a {type(indices).__name__}. Pass "
            "the two tensors that torch.topk returns."
        )
    if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
        raise TypeError(f"indices holds {indices.dtype}. Pass the values, then integer indices.")
    if values.shape != indices.shape or values.ndim < 2:
        raise ValueError(
            f"values has shape {tuple(values.shape)} and indices {tuple(indices.shape)}. Pass both "
            "with shape (rows, ..., k)."
        )


class TopK(NamedTuple):
    """What a top-k layer returns."""

    values: Tensor
    indices: Tensor


class Latents(NamedTuple):
    """The axis from which a top-k layer picks, and its length."""

    dim: int
    size: int


def as_topk(output: Any) -> TopK | None:
    """The pair, if the output starts with values and as many integers, in either order."""
    if isinstance(output, torch.return_types.topk):
        return TopK(output.values.detach(), output.indices)
    if isinstance(output, torch.return_types.max | torch.return_types.min):
        return None
    if not isinstance(output, Mapping | tuple | list):
        return None
    pair = list(output.values() if isinstance(output, Mapping) else output)[:2]
    if len(pair) < 2 or not all(isinstance(item, Tensor) and not item.is_nested for item in pair):
        return None
    values, indices = pair if pair[0].is_floating_point() else reversed(pair)
    if values.is_floating_point() and indices.dtype in _INDEX_DTYPES:
        return TopK(values.detach(), indices) if values.shape == indices.shape else None
    return None


class TopKWatcher(TorchFunctionMode):
    """Notes the calls of ``torch.topk``, whose results do not show how many latents there are."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[torch.Size, Latents]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is torch.topk or func is Tensor.topk:
            given = dict(zip(("input", "k", "dim"), args, strict=False)) | kwargs
            shape, dim = given["input"].shape, given.get("dim", given.get("axis", -1))
            if shape:
                from_the_end = dim % len(shape) - len(shape)
                self._calls.append((result[1].shape, Latents(from_the_end, shape[dim])))
        return result

    def latents_of(self, pair: TopK) -> Latents | None:
        """From the last call that can have made the pair, whose rows may have been reshaped."""
        wanted = pair.indices.shape
        for shape, latents in reversed(self._calls):
            if shape.numel() == wanted.numel() and shape[latents.dim :] == wanted[latents.dim :]:
                return latents
        return None
