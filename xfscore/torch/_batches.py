"""From an item of ``batches`` to a call of the model, with its labels and weights."""

import inspect
from collections import UserDict
from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class ModelBatch(NamedTuple):
    """The model's input x, which is its keywords if ``as_keywords``, and what goes with it."""

    x: Any
    as_keywords: bool
    y: Any = None
    sample_weight: Any = None
    per_target: bool = False

    @property
    def mask(self) -> Any:
        return self.x.get("attention_mask") if isinstance(self.x, Mapping) else None

    def run(self, model: nn.Module, device: torch.device | None) -> None:
        x = _moved(self.x, device)
        if self.as_keywords:
            model(**x)
        else:
            model(x)


def read_batch(item: Any, model: nn.Module, needs_labels: bool, per_target: bool) -> ModelBatch:
    batch = partial(ModelBatch, per_target=per_target)
    if isinstance(item, Mapping):
        keywords = dict(item)
        weights = keywords.pop("sample_weight", None)
        for key in ("labels", "label"):
            if key in keywords:
                return batch(keywords, True, keywords.pop(key), weights)
        if not needs_labels:
            return batch(keywords, True, None, weights)
        problem = f"has the keys {list(item)}"
    elif isinstance(item, tuple | list):
        is_alone = len(item) == 1 and not needs_labels
        if is_alone or len(item) == 2 or _is_weighted_pair(item, per_target):
            return batch(item[0], _takes_keywords(model, item[0]), *item[1:])
        problem = f"is a {type(item).__name__} of {len(item)}"
    elif not needs_labels:
        return batch(item, False)
    else:
        problem = f"is a {type(item).__name__}"
    raise ValueError(
        f"An item of batches {problem}. Pass (x, y), (x, y, weights) with floating-point weights, "
        "or mappings with 'labels' or 'label'. For any other step, use LayerScorer."
    )


def _is_weighted_pair(item: Any, per_target: bool) -> bool:
    """Tells (x, y, weights) from (x, y, index) and (input_ids, mask, labels)."""
    if len(item) != 3:
        return False
    y, weights = item[1], item[2] if isinstance(item[2], Tensor) else np.asarray(item[2])
    if isinstance(weights, Tensor):
        is_float = weights.is_floating_point()
    else:
        is_float = weights.dtype.kind == "f"
    rows = tuple(np.shape(y))[: -1 if per_target else None]
    return is_float and (y is None or tuple(weights.shape) == rows)


def _takes_keywords(model: nn.Module, x: Any) -> bool:
    """Whether x holds the arguments of ``forward``, and is not itself its one argument."""
    if not isinstance(x, Mapping) or not all(isinstance(key, str) for key in x):
        return False
    signature = inspect.signature(model.forward)
    try:
        signature.bind(**x)
    except TypeError:
        # With several keys that fit, the others are a mistake, which the call will name.
        return len(signature.parameters.keys() & x.keys()) > 1
    return True


def _moved(value: Any, device: torch.device | None) -> Any:
    if hasattr(value, "to"):
        return value if device is None else value.to(device)
    if isinstance(value, dict | UserDict):
        value = copy(value)
        for key, item in list(value.items()):
            value[key] = _moved(item, device)
    elif type(value) in (tuple, list) or hasattr(value, "_make"):
        value = getattr(value, "_make", type(value))(_moved(item, device) for item in value)
    return value
