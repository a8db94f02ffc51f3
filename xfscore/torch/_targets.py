"""The labels, mask and weights of one batch, paired with the rows of each layer."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from xfscore._core.arrays import HOST
from xfscore._inputs import many_targets, vectors

ADDITIVE_MASK = (
    "has negative values, as an additive one does. Pass 1 or True for the positions that count, "
    "and 0 or False for padding."
)


class LayerRows(NamedTuple):
    """What one layer adds to its statistics in one batch. It may share the caller's memory."""

    X: Tensor
    y: Any
    weights: Tensor | None


class BatchTargets:
    """y, the mask and the weights, checked against one another."""

    def __init__(
        self, y: Any, mask: Any, sample_weight: Any, ignored_label: Tensor | None, per_target: bool
    ) -> None:
        """Masked rows get ``ignored_label``, where there is one: that costs less than weights."""
        self.y: Any = many_targets.with_shape(y) if per_target else _read_labels(y)
        y_shape = () if y is None else tuple(self.y.shape)
        # The axes of y that count rows.
        self.shape: tuple[int, ...] = y_shape[:-1] if per_target else y_shape
        self.per_position, self.per_target = len(self.shape) > 1, per_target
        self.mask: Tensor | None = None
        # The least entry of a mask on a device, for a check that does not have to wait now.
        self.unchecked_minimum: Tensor | None = None
        if mask is not None:
            self.mask, self.unchecked_minimum = _read_mask(mask, self.shape)
        self._weights = None if sample_weight is None else _read_weights(sample_weight, self.shape)
        self._ignored_label = ignored_label
        self._last_pairing: tuple[Tensor | None, Any, Tensor | None] | None = None

    def mask_on(self, device: torch.device) -> Tensor | None:
        """The mask, moved once for all the layers on that device."""
        if self.mask is not None:
            self.mask = self.mask.to(device)
        return self.mask

    def rows(self, X: Tensor, mask: Tensor | None) -> LayerRows:
        """X with its labels and weights, which layers with the same mask share."""
        if self._last_pairing is None or self._last_pairing[0] is not mask:
            self._last_pairing = mask, *self._without_masked_rows(mask)
        return LayerRows(X, *self._last_pairing[1:])

    def _without_masked_rows(self, mask: Tensor | None) -> tuple[Any, Tensor | None]:
        y, weights = self.y, self._weights
        if mask is None:
            return y, weights
        if not self.per_position:
            kept = mask if mask.ndim == 1 else mask.flatten(1).any(1)
        elif mask.ndim == 1 or mask.shape == self.shape:
            kept = for_each_position(mask, self.shape)
        else:
            raise ValueError(
                f"the mask has shape {tuple(mask.shape)}, but y has shape {self.shape}. Pass a "
                "mask of y's shape."
            )
        if weights is not None:
            return y, weights.to(kept.device).where(kept, 0)
        if self._ignored_label is not None and y.device == kept.device:
            return y.where(kept, self._ignored_label), None
        return y, kept


def for_each_position(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A value for each sample, repeated over its positions. Other shapes stay as they are."""
    if values.ndim != 1:
        return values
    return values.view(len(values), *[1] * (len(shape) - 1)).expand(shape)


def _read_labels(given: Any) -> Any:
    if given is None:
        return None
    y = vectors.with_shape(given)
    if not y.shape:
        raise ValueError(f"y is {y!r}. Pass a label for each sample of the batch.")
    return vectors.flat(y) if tuple(y.shape[1:]) == (1,) else y


def _read_mask(given: Any, y_shape: tuple[int, ...]) -> tuple[Tensor, Tensor | None]:
    mask = vectors.with_shape(torch.as_tensor(given), "mask")
    if not mask.ndim or (y_shape and len(mask) != y_shape[0]):
        labels = f", but y has {y_shape[0]} samples" if y_shape else ""
        raise ValueError(
            f"The mask has shape {tuple(mask.shape)}{labels}. Pass a mask with the samples on "
            "axis 0."
        )
    minimum = mask.amin() if mask.dtype.is_signed and mask.numel() else None
    if minimum is not None and mask.is_cpu:
        if minimum < 0:
            raise ValueError(f"The mask {ADDITIVE_MASK}")
        minimum = None
    return mask.bool(), minimum


def _read_weights(given: Any, y_shape: tuple[int, ...]) -> Tensor:
    given = vectors.with_shape(given, "sample_weight")
    if isinstance(given, Tensor):
        weights = given
    else:
        numbers = vectors.numbers(vectors.flat(given), HOST, "sample_weight")
        weights = torch.from_numpy(numbers.copy()).view(tuple(given.shape))
    weights = weights[:, 0] if weights.shape[1:] == (1,) else weights
    rows = y_shape or weights.shape[:1]
    if not weights.ndim or weights.shape not in (rows, rows[:1]):
        raise ValueError(
            f"sample_weight has shape {tuple(weights.shape)}, but the rows have shape "
            f"{tuple(rows)}. Pass a weight for each sample, or for each label."
        )
    return for_each_position(weights, rows)
