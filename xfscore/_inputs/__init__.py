"""From what callers bring to what the engines take: a matrix, and one label and weight a row."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array, is_tensor, view_tensor
from xfscore._core.matrix import Compressed, Dense
from xfscore._inputs import conversion, dense, sparse, tables, vectors


class Features(NamedTuple):
    """What the columns of the matrix stand for, and in what form the caller wants results."""

    shape: tuple[int, ...]
    names: Any = None
    # "pandas" or "torch" where results are computed in NumPy and then wrapped.
    wrapper: str | None = None

    def describe(self, columns: list[int]) -> str:
        """The first of some columns, as the caller knows them."""
        if self.names is not None:
            shown = [repr(name) for name in tables.pick(self.names, columns[:5])]
        elif len(self.shape) > 1:
            shown = [str(tuple(map(int, np.unravel_index(c, self.shape)))) for c in columns[:5]]
        else:
            shown = [str(column) for column in columns[:5]]
        more = f" and {len(columns) - 5} more" if len(columns) > 5 else ""
        return f"column{'s' * (len(columns) > 1)} {', '.join(shown)}{more}"

    def joined(self, later: "Features") -> "Features":
        """The features of both, which must be the same ones."""
        if self.shape != later.shape:
            raise ValueError(
                f"The features have shape {later.shape}, but the earlier ones have {self.shape}. "
                "Keep separate statistics for different features."
            )
        if self.names is None or self.names is later.names:
            return later
        if later.names is None:
            return later._replace(names=self.names)
        for position, (old, new) in enumerate(zip(self.names, later.names, strict=True)):
            if old != new and str(old) + str(new) != "nannan":
                raise ValueError(
                    f"Column {position} is {new!r}, but it was {old!r} earlier. "
                    "Pass the same columns in the same order."
                )
        return later


class Batch(NamedTuple):
    """X as a matrix, with y and the weights flat. y is None, an array or a table's column."""

    X: Dense | Compressed
    y: Any
    weights: Array | None
    features: Features


def leading_axes(x_shape: tuple[int, ...], y_shape: tuple[int, ...] | None) -> int:
    """How many of X's axes count rows."""
    if not x_shape:
        raise ValueError(
            "X is a single value or object. Pass an array, a table or a nested list, with a row "
            "for each label."
        )
    if y_shape is None or y_shape == x_shape[:1]:
        return 1
    if 0 < len(y_shape) < len(x_shape) and y_shape == x_shape[: len(y_shape)]:
        return len(y_shape)
    if y_shape == (x_shape[0], 1):
        return 1
    remedy = "Pass one label for each row."
    if len(y_shape) > 1 and y_shape[:-1] == x_shape[: len(y_shape) - 1]:
        remedy = "If y is one-hot, pass y.argmax(-1); score several targets one at a time."
    elif len(x_shape) == 2 and y_shape == x_shape[1:]:
        remedy = "If the features are in X's rows, pass X.T."
    raise ValueError(
        f"X has shape {x_shape} and y has shape {y_shape}, but y's axes must be X's leading axes, "
        f"and X must have more. {remedy}"
    )


def read(X: Any, y: Any, sample_weight: Any, keep_tensors: bool) -> Batch:
    """The normal form of a batch. CPU tensors are viewed as NumPy unless ``keep_tensors``."""
    plain = type(X) is np.ndarray
    if not plain:
        tables.check_order(X, y=y, sample_weight=sample_weight)
    y = None if y is None else vectors.shaped(y)
    y_shape = None if y is None else tuple(y.shape)
    wrapper = "torch" if is_tensor(X) and X.is_cpu and not keep_tensors else None
    matrix: Dense | Compressed
    if not plain and sparse.is_sparse(X):
        shape = tuple(X.shape)
        lead = leading_axes(shape, y_shape)
        matrix, names = sparse.read(X, lead, on_host=wrapper is not None), None
    elif not plain and (table := tables.read(X)) is not None:
        matrix, names, wrapper = table
        shape = matrix.shape
        lead = leading_axes(shape, y_shape)
    else:
        X = conversion.as_array(view_tensor(conversion.check_tensor(X)) if wrapper else X)
        shape = tuple(X.shape)
        lead = leading_axes(shape, y_shape)
        matrix, names = dense.read(X, lead), None
    if prod(shape[lead:]) == 0 and shape[0]:
        raise ValueError(f"X has shape {shape}, and so no features. Pass at least one.")
    weights = None
    if sample_weight is not None:
        weights = vectors.shaped(sample_weight, "sample_weight")
        if tuple(weights.shape) not in (shape[:lead], (*shape[:lead], 1), y_shape):
            raise ValueError(
                f"sample_weight has shape {tuple(weights.shape)}, but the rows have shape "
                f"{shape[:lead]}. Pass one weight for each row."
            )
        weights = vectors.numbers(vectors.flat(weights), matrix.place, "sample_weight")
    features = Features(shape[lead:] or (1,), names, wrapper)
    return Batch(matrix, None if y is None else vectors.flat(y), weights, features)
