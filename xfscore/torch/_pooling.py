"""From (samples, positions..., channels) to a row for each sample, without a copy of the whole."""

from math import ceil, prod
from typing import Any

import torch
from torch import Tensor

from xfscore._core.arrays import place_of
from xfscore._core.extras import imported
from xfscore._core.matrix import Dense
from xfscore._engines.triton import obstacle
from xfscore.torch._sparse import ravel, sorted_coo, unravel

POOLS = ("mean", "max", "first", "last")

# Without the kernel, pooling needs a scratch copy, and so works through the samples in blocks:
# of this many entries, or larger ones if there would be too many.
_BLOCK_ENTRIES, _MAX_BLOCKS = 1 << 21, 16


def pooled(X: Tensor, pool: str, mask: Tensor | None) -> Tensor:
    """Pools the unmasked positions. A sample that has none gets a row of no meaning."""
    mask = None if mask is None else mask.flatten(1)
    if X.layout != torch.strided:
        return _pooled_sparse(X.coalesce(), pool, mask)
    X = X.flatten(1, -2)
    if not X.numel():
        return X.new_zeros(len(X), X.shape[-1])
    if pool in ("first", "last"):
        return _picked(X, pool, mask)
    if pool == "max" and mask is None:
        return X.amax(1)
    if _kernel_can_pool(X):
        return imported("xfscore.torch._pooling_kernel").pool_with_kernel(X, pool, mask)
    blocks = min(ceil(X.numel() / _BLOCK_ENTRIES), _MAX_BLOCKS, len(X))
    masks: Any = [None] * blocks if mask is None else mask.tensor_split(blocks)
    rows = list(map(_mean if pool == "mean" else _masked_max, X.tensor_split(blocks), masks))
    return torch.cat(rows) if blocks > 1 else rows[0]


def _kernel_can_pool(X: Tensor) -> bool:
    if X.is_cpu or X.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return False
    return obstacle(Dense((X.shape[1], X.shape[2]), place_of(X), X[0])) is None


def _position(mask: Tensor, pool: str) -> Tensor:
    """The first or the last unmasked position of each sample."""
    # Of equal maxima, argmax gives the first.
    return (mask.view(torch.uint8) if pool == "first" else mask.cumsum(1)).argmax(1)


def _picked(X: Tensor, pool: str, mask: Tensor | None) -> Tensor:
    if mask is None:
        return X[:, 0 if pool == "first" else -1]
    return X.gather(1, _position(mask, pool)[:, None, None].expand(-1, 1, X.shape[2]))[:, 0]


def _masked_max(X: Tensor, mask: Tensor) -> Tensor:
    X = X if X.is_floating_point() else X.to(place_of(X).real)
    return X.masked_fill(~mask[..., None], -torch.inf).amax(1)


def _mean(X: Tensor, mask: Tensor | None) -> Tensor:
    real = place_of(X).real
    X = X if X.is_floating_point() else X.to(real)
    # Summed around one of its own values, a constant channel stays constant, and one that barely
    # varies keeps its digits. Trained networks have both.
    shift = _picked(X, "first", mask).to(torch.promote_types(X.dtype, torch.float32))
    deviations = X - shift[:, None]
    if mask is None:
        return shift + deviations.sum(1).to(real) / X.shape[1]
    total = deviations.masked_fill_(~mask[..., None], 0).sum(1)
    return shift + total.to(real) / mask.sum(1, keepdim=True)


def _pooled_sparse(X: Tensor, pool: str, mask: Tensor | None) -> Tensor:
    """Pools a coalesced COO tensor, in time that follows its stored entries."""
    (samples, *positions, channels), values = X.shape, X.values()
    sample, channel = X.indices()[0], X.indices()[-1]
    position = ravel(X.indices()[1:-1], positions)
    if mask is None:
        mask = torch.ones(samples, prod(positions), dtype=torch.bool, device=X.device)
    if pool in ("first", "last"):
        is_pooled = position == _position(mask, pool)[sample]
    else:
        is_pooled = mask[sample, position]
    values = values[is_pooled].to(place_of(values).real)
    cells, cell_of_value, stored = torch.unique(
        (sample * channels + channel)[is_pooled], return_inverse=True, return_counts=True
    )
    indices = unravel(cells, (samples, channels))
    lengths, empty = mask.sum(1)[indices[0]], values.new_zeros(len(cells))
    if pool == "max":
        result = empty.scatter_reduce(0, cell_of_value, values, "amax", include_self=False)
        # A position without an entry holds a 0.
        result = torch.where(stored < lengths, result.clamp(min=0), result)
    else:
        result = empty.index_add(0, cell_of_value, values)
        result = result / lengths if pool == "mean" else result
    return sorted_coo(indices, result, (samples, channels))
