"""From what callers bring to what the engines take: a matrix, and one label and weight a row."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array, is_tensor, view_tensor
from xfscore._core.matrix import Compressed, Dense
from xfscore._inputs import annotated, conversion, dense, lazy, sparse, stored, tables, vectors
from xfscore._inputs.features import Features


class Batch(NamedTuple):
    """X as a matrix, with y and the weights flat. y is None, an array or a table's column."""

    X: Dense | Compressed
    y: Any
    weights: Array | None
    features: Features


class ShapeError(ValueError):
    """y's axes are not X's leading ones."""

    x_shape: tuple[int, ...]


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
    remedies = [channels_first_remedy(x_shape, y_shape)]
    if len(y_shape) > 1 and y_shape[:-1] == x_shape[: len(y_shape) - 1]:
        remedies.append("For several targets, pass per_target=True; if y is one-hot, y.argmax(-1).")
    elif len(x_shape) == 2 and y_shape == x_shape[1:]:
        remedies.append("If the features are in X's rows, pass X.T.")
    remedy = " ".join(remedies).strip() or "Pass one label for each row."
    error = ShapeError(
        f"X has shape {x_shape} and y has shape {y_shape}, but y's axes must be X's leading axes, "
        f"and X must have more. {remedy}"
    )
    error.x_shape = x_shape
    raise error


def channels_first_remedy(x_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> str:
    """What to do if X is (batch, channels, positions...) and y has a label for each position."""
    positions = x_shape[2:]
    if not positions or y_shape not in ((x_shape[0], *positions), (x_shape[0], 1, *positions)):
        return ""
    squeezed = " and y[:, 0]" if len(y_shape) == len(x_shape) else ""
    return (
        "If X has its channels on axis 1 and y a label for each position, put the channels last: "
        f"pass X.movedim(1, -1), or numpy.moveaxis(X, 1, -1){squeezed}."
    )


def read(X: Any, y: Any, sample_weight: Any, keep_tensors: bool) -> Batch:
    """The normal form of a batch. CPU tensors are viewed as NumPy unless ``keep_tensors``."""
    annotate = None
    if sample_weight is not None and tables.is_pandas(y) and tables.is_pandas(sample_weight):
        in_order = "sample_weight.loc[y.index]"
        tables.check_indexes(y.index, sample_weight.index, "sample_weight", in_order, "y")
    if type(X) is not np.ndarray and not is_tensor(X):
        if lazy.is_frame(y) or lazy.is_frame(sample_weight):  # Their index is compared with X's.
            y, sample_weight = lazy.fetched(y), lazy.fetched(sample_weight)
        X, y, sample_weight, annotate = annotated.unwrap(X, y, sample_weight)
    y = None if y is None else vectors.with_shape(y)
    y_shape = None if y is None else tuple(y.shape)
    matrix, row_shape, features = _read_matrix(X, y_shape, keep_tensors)
    if 0 in features.shape and row_shape[0]:
        shape = row_shape + features.shape
        raise ValueError(f"X has shape {shape}, and so no features. Pass at least one.")
    weights = None
    if sample_weight is not None:
        weights = vectors.with_shape(sample_weight, "sample_weight")
        if tuple(weights.shape) not in (row_shape, (*row_shape, 1), y_shape):
            raise ValueError(
                f"sample_weight has shape {tuple(weights.shape)}, but the rows have shape "
                f"{row_shape}. Pass one weight for each row."
            )
        weights = vectors.numbers(vectors.flat(weights), matrix.place, "sample_weight")
    features = features if annotate is None else annotate(features)
    return Batch(matrix, None if y is None else vectors.flat(y), weights, features)


def _read_matrix(
    X: Any, y_shape: tuple[int, ...] | None, keep_tensors: bool
) -> tuple[Dense | Compressed, tuple[int, ...], Features]:
    """X as a matrix, the shape of the axes that count rows, and the features."""
    on_host = is_tensor(X) and X.is_cpu and not keep_tensors
    is_numpy = type(X) is np.ndarray
    reader: Callable[[Any, int], Dense | Compressed]
    if not is_numpy and sparse.is_sparse(X):
        reader = partial(sparse.read, on_host=on_host)
    elif on_host:
        X, reader = view_tensor(conversion.check_tensor(X)), dense.read
    elif not is_numpy and (table := tables.read(X)) is not None:
        matrix, names, wrapper = table
        leading_axes(matrix.shape, y_shape)
        return matrix, matrix.shape[:1], Features(matrix.shape[1:], names, wrapper)
    elif not is_numpy and stored.is_stored(X):
        reader = stored.read
    else:
        X, reader = conversion.as_array(X), dense.read
    shape = tuple(X.shape)
    lead = leading_axes(shape, y_shape)
    features = Features(shape[lead:] or (1,), wrapper="torch" if on_host else None)
    return reader(X, lead), shape[:lead], features
