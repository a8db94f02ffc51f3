"""Takes the padding from the left of token sequences, where it would shift their positions.

GPT-2 and BERT number positions from the edge of the tensor, RoBERTa from its first token and with
an offset, and BART takes no ``position_ids``. But all agree on a sequence that starts at the edge,
so the tokens are moved there, with all that belongs to them.
"""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xfscore._inputs import many_targets, sparse, vectors
from xfscore.torch._batches import ModelBatch

# Inputs that lie along another sequence, even if their shape happens to be that of the tokens.
_OTHER_SEQUENCES = ("decoder_", "encoder_", "pixel_", "entity_")


def without_left_padding(batch: ModelBatch, may_move_padding: bool) -> list[ModelBatch]:
    """Batches that hold the same rows, each starting with a token.

    Moving the padding to the right keeps the batch whole. But a model or a ``pool`` function that
    reads the last position would then read padding. For those, the padding is cut off instead, in
    one batch for each amount of it.
    """
    if not _has_unnumbered_tokens(batch):
        return [batch]
    mask = batch.mask
    starts = (mask != 0).view(torch.uint8).argmax(1)
    if mask.is_cpu and not starts.any():
        return [batch]
    if any(value is not None and value.shape[:1] != (len(mask),) for value in _row_values(batch)):
        return [batch]  # It is refused later, with the shapes that the caller knows.
    if may_move_padding or not _can_split(batch):
        return [_rotated(batch, starts)]
    starts = starts.cpu()
    if not starts.any():
        return [batch]
    return [_cut(batch, (starts == s).nonzero()[:, 0], s) for s in starts.unique().tolist()]


def _has_unnumbered_tokens(batch: ModelBatch) -> bool:
    mask = batch.mask
    if not isinstance(mask, Tensor) or mask.is_nested or mask.ndim != 2 or not mask.numel():
        return False
    if batch.x.get("position_ids") is not None:
        return False
    return any(_is_per_token(batch.x.get(key), mask) for key in ("input_ids", "inputs_embeds"))


def _is_per_token(value: Any, mask: Tensor) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.shape[:2] == mask.shape


def _has_rows(value: Any) -> bool:
    return isinstance(value, list | tuple | Mapping) or getattr(value, "ndim", 0) > 0


def _can_split(batch: ModelBatch) -> bool:
    """Whether each input has a row for each sample, unlike the image patches of some models."""
    return all(
        not isinstance(value, Mapping) and len(value) == len(batch.mask)
        for value in batch.x.values()
        if _has_rows(value)
    )


def _rotated(batch: ModelBatch, starts: Tensor) -> ModelBatch:
    length = batch.mask.shape[1]
    columns = (torch.arange(length, device=starts.device) + starts[:, None]) % length

    def rotate(value: Any) -> Any:
        index = columns.view(*columns.shape, *[1] * (value.ndim - 2))
        if isinstance(value, Tensor):
            return value.gather(1, index.to(value.device).expand(value.shape))
        return np.take_along_axis(value, index.numpy(force=True), axis=1)

    return _transformed(batch, per_token=rotate, other=lambda value: value)


def _cut(batch: ModelBatch, rows: Tensor, start: int) -> ModelBatch:
    def pick(value: Any) -> Any:
        if not _has_rows(value):
            return value
        if isinstance(value, list | tuple):
            return [value[row] for row in rows.tolist()]
        return value[rows if isinstance(value, Tensor) else rows.numpy()]

    return _transformed(batch, per_token=lambda value: pick(value[:, start:]), other=pick)


def _transformed(
    batch: ModelBatch, per_token: Callable[[Any], Any], other: Callable[[Any], Any]
) -> ModelBatch:
    """The batch with one of two functions applied to each input, to y and to the weights."""

    def apply(value: Any, key: Any = "") -> Any:
        is_per_token = _is_per_token(value, batch.mask)
        if is_per_token and not str(key).startswith(_OTHER_SEQUENCES):
            return per_token(value)
        return other(value)

    x = copy(batch.x) if hasattr(batch.x, "__setitem__") else dict(batch.x)
    for key, value in batch.x.items():
        x[key] = apply(value, key)
    y, weights = _row_values(batch)
    # The last axis of many targets is not that of the tokens, even if it is as long.
    y = other(y) if batch.per_target and y.ndim == 2 else apply(y)
    return batch._replace(x=x, y=y, sample_weight=apply(weights))


def _row_values(batch: ModelBatch) -> tuple[Any, Any]:
    """The labels and the weights, in a form that can be indexed by position."""
    y = many_targets.with_shape(batch.y) if batch.per_target else batch.y
    if batch.per_target and sparse.is_sparse(y):
        y = y.to_dense() if isinstance(y, Tensor) else y.todense()
    return _as_array(y), _as_array(batch.sample_weight)


def _as_array(values: Any) -> Any:
    if values is None or isinstance(values, Tensor):
        return values
    values = vectors.with_shape(values)
    return values.to_numpy() if hasattr(values, "to_numpy") else values
