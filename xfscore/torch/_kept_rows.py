"""The rows of a layer, kept for a score that needs all of them at once."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xfscore._core.arrays import place_of, to_host
from xfscore._inputs import labels, many_targets, vectors
from xfscore._state import literals
from xfscore.torch._sparse import flatten_rows
from xfscore.torch._targets import LayerRows


def by_target(y: Any) -> Any:
    """A y of many targets as a dense array of shape (rows, targets)."""
    values = many_targets.read_columns(y)[0].values
    if vectors.is_table(values):
        return values.to_numpy()
    return values.toarray() if hasattr(values, "toarray") else values


class KeptRows(NamedTuple):
    """Rows with a single leading axis, in memory of their own."""

    X: Tensor
    y: Tensor | list[Any] | None
    weights: Tensor | None

    @classmethod
    def of(cls, rows: LayerRows, per_target: bool) -> "KeptRows":
        X, y, weights = rows
        if y is not None:
            X = flatten_rows(X, len(y.shape) - per_target)
            y = _own_copy(by_target(y) if per_target else vectors.flat(y))
        return cls(X.clone(), y, None if weights is None else weights.flatten().clone())

    @classmethod
    def joined(cls, parts: list["KeptRows"]) -> "KeptRows":
        X, weights = torch.cat([part.X.to(parts[-1].X.device) for part in parts]), None
        if any(part.weights is not None for part in parts):
            given = (torch.ones(len(p.X)) if p.weights is None else p.weights for p in parts)
            weights = torch.cat([some.to(X.device, place_of(X).real) for some in given])
        return cls(X, _joined_labels([part.y for part in parts], X.device), weights)

    @property
    def n_targets(self) -> int | None:
        """How many targets each row has; None if it has a single label, or none."""
        if isinstance(self.y, Tensor):
            return self.y.shape[1] if self.y.ndim == 2 else None
        return len(self.y[0]) if self.y and isinstance(self.y[0], list) else None

    def check_follows(self, earlier: "KeptRows") -> None:
        if self.X.shape[1:] != earlier.X.shape[1:]:
            raise ValueError(
                f"The features have shape {tuple(self.X.shape[1:])}, but the earlier ones have "
                f"{tuple(earlier.X.shape[1:])}. Pool them to one shape."
            )
        if len(self.X) and len(earlier.X) and self.n_targets != earlier.n_targets:
            raise ValueError(
                f"y has {self.n_targets} targets, but it had {earlier.n_targets} earlier. Pass the "
                "same targets in the same order."
            )

    def on_host(self) -> "KeptRows":
        return KeptRows._make(v.to("cpu", copy=True) if isinstance(v, Tensor) else v for v in self)

    def state_dict(self) -> dict[str, Any]:
        """Labels such as dates become literals, which ``weights_only`` lets through."""
        y = _each_label(partial(literals.encode, role="label"), self.y)
        return self._replace(y=y).on_host()._asdict()

    @classmethod
    def from_state_dict(cls, state_dict: Mapping[str, Any]) -> "KeptRows":
        rows = cls(**state_dict).on_host()
        return rows._replace(y=_each_label(literals.decode, rows.y))


def _each_label(function: Callable[[Any], Any], y: Any) -> Any:
    """The function applied to each label of a list, or of a list of rows. A tensor stays."""
    if not isinstance(y, list):
        return y
    return [_each_label(function, v) if isinstance(v, list) else function(v) for v in y]


def _own_copy(y: Any) -> Tensor | list[Any]:
    if isinstance(y, Tensor):
        return y.clone()
    if hasattr(y, "to_list"):
        return y.to_list()
    y = to_host(y)
    return labels.normalized(y) if y.ndim == 1 else list(map(labels.normalized, y))


def _joined_labels(parts: list[Any], device: torch.device) -> Any:
    if parts[0] is None:
        return None
    # Tensors of different dtypes would be rounded to a common one.
    if all(isinstance(part, Tensor) for part in parts) and len({p.dtype for p in parts}) == 1:
        return torch.cat([part.to(device) for part in parts])
    lists = (part.tolist() if isinstance(part, Tensor) else part for part in parts)
    return [label for part in lists for label in part]
