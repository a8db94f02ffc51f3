"""From a layer's output to rows of channels."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from xfscore._core.arrays import place_of
from xfscore.torch._layers import Layer

Pool: TypeAlias = Literal["mean", "max", "first", "last"] | Callable[[Tensor, Any], Tensor]
POOLS = ("mean", "max", "first", "last")

_CHANNELS_FIRST = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
)


def rows_of(
    output: Any, layer: Layer, pool: Pool, y_shape: tuple[int, ...], mask: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """X, with the channels last and a row for each label; and which rows count, if not all."""
    output = _first_tensor(output).detach()
    mask = None if mask is None else mask.to(output.device)
    if output.is_nested:
        output, mask = _padded(output, y_shape, mask)
    per_sample = y_shape[1:] in ((), (1,))
    if per_sample and callable(pool):
        X = pool(output, mask)
        if not isinstance(X, Tensor) or X.ndim != 2 or len(X) != y_shape[0]:
            got = f"shape {tuple(X.shape)}" if isinstance(X, Tensor) else f"a {type(X).__name__}"
            raise ValueError(f"pool gave {got}. Return a tensor of shape ({y_shape[0]}, channels).")
        return X, _samples(mask)
    X = output.movedim(_channel_dim(output, layer), -1)
    positions = tuple(X.shape[:-1])
    shapes = f"the output has shape {tuple(output.shape)}, with {X.shape[-1]} channels"
    if y_shape != positions and not (per_sample and y_shape[0] == len(X)):
        raise ValueError(
            f"y has shape {y_shape}, but {shapes}. Pass a label for each sample on axis 0, or for "
            f"each position, with shape {positions}. For another layout, pass a function as pool."
        )
    if X.ndim == 2:
        return X, _samples(mask)
    # Where there are as many steps as samples, the shapes cannot show it.
    attention = getattr(layer.module, "self_attn", layer.module)
    if y_shape != positions and not getattr(attention, "batch_first", True):
        raise ValueError(
            "the module has batch_first=False, so its samples lie on axis 1. Pass a function as "
            "pool, such as lambda output, mask: output.mean(0)."
        )
    if mask is not None and mask.ndim == 1:
        mask = mask.view(-1, *[1] * (X.ndim - 2)).expand(positions)
    if mask is not None and mask.shape != positions:
        raise ValueError(
            f"the mask has shape {tuple(mask.shape)}, but {shapes}. Pass a mask of shape "
            f"{positions}, or a function as pool."
        )
    if y_shape == positions:
        return X, mask
    pooled = _pooled(X.flatten(1, -2), pool, None if mask is None else mask.flatten(1))
    return pooled, _samples(mask)


def _first_tensor(output: Any) -> Tensor:
    first = output
    if isinstance(output, Mapping | tuple | list):
        first = next(iter(output.values() if isinstance(output, Mapping) else output), None)
    if not isinstance(first, Tensor):
        raise TypeError(
            f"the output gives a {type(first).__name__}. Choose a layer that returns a tensor, or "
            "a tuple that starts with one."
        )
    return first


def _padded(nested: Tensor, y_shape: tuple[int, ...], mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """``nn.TransformerEncoder`` strips the padding from what its layers see in eval mode."""
    samples = nested.unbind()
    lengths = [len(sample) for sample in samples]
    length = max(*lengths, *y_shape[1:2], *(() if mask is None else mask.shape[1:2]), 1)
    output = nested.to_padded_tensor(0.0, (len(samples), length, *samples[0].shape[1:]))
    ends = torch.tensor(lengths, device=output.device)[:, None]
    real = torch.arange(length, device=output.device) < ends
    return output, real if mask is None else real & mask.view(len(mask), -1)


def _channel_dim(output: Tensor, layer: Layer) -> int:
    dim, shape = layer.channel_dim, tuple(output.shape)
    if len(shape) < 2:
        raise ValueError(
            f"the output has shape {shape}, without an axis of channels. Choose another layer, or "
            "pass a function as pool."
        )
    if dim is None:
        if len(shape) == 2 or isinstance(layer.module, _CHANNELS_FIRST):
            return 1
        if isinstance(layer.module, nn.Linear):
            return -1
        raise ValueError(
            f"a {type(layer.module).__name__} gave shape {shape}, and channel_dim does not say "
            "which axis holds the channels. Pass channel_dim=1 for (batch, channels, ...) or "
            "channel_dim=-1 for (batch, ..., channels), or a dict of them by layer."
        )
    if not 0 < abs(dim) < len(shape):
        raise ValueError(
            f"channel_dim={dim} does not fit the output's shape {shape}. Pass one of the axes "
            "after the first, which holds the samples."
        )
    return dim


def _samples(mask: Tensor | None) -> Tensor | None:
    """The samples that have an unmasked position."""
    return mask if mask is None or mask.ndim == 1 else mask.flatten(1).any(1)


def _pooled(X: Tensor, pool: Pool, mask: Tensor | None) -> Tensor:
    """(samples, positions, channels) without its middle axis."""
    wide = torch.promote_types(X.dtype, torch.float32)
    X = X if X.is_floating_point() else X.to(wide)
    if pool == "max":
        return (X if mask is None else X.masked_fill(~mask[..., None], -torch.inf)).amax(1)
    count: Any = X.shape[1]
    if mask is None:
        picked = X[:, -1 if pool == "last" else 0]
    else:
        # The first position at which the running count reaches its total, or 1.
        counted = mask.cumsum(1)
        count = counted[:, -1:]
        position = (counted < (count if pool == "last" else count.clamp(max=1))).sum(1)
        picked = X[torch.arange(len(X), device=X.device), position]
    if pool != "mean":
        return picked
    # Summed around one of its own values, a constant channel stays constant, and one that barely
    # varies keeps its digits. Trained networks have both.
    around = X - picked.to(wide)[:, None]
    total = (around if mask is None else around.masked_fill_(~mask[..., None], 0)).sum(1)
    return picked + total.to(place_of(X).real) / count
