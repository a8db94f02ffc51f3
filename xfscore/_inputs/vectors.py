"""y and the weights: one value a row, from any library."""

from typing import Any

import array_api_compat as compat
import numpy as np

from xfscore._core.arrays import Array, Place, is_tensor, namespace
from xfscore._inputs import dense, sparse, tables


def shaped(values: Any) -> Any:
    """The values as an array, a pandas object or a Narwhals one, all of which have a shape."""
    if hasattr(values, "__dask_graph__") and not tables.is_pandas(values):
        values = values.compute()
    if isinstance(values, np.ndarray):
        return np.asarray(values) if isinstance(values, np.matrix) else values
    if sparse.is_sparse(values):
        raise ValueError(
            f"y or sample_weight is sparse, with shape {tuple(values.shape)}. Pass a dense vector; "
            "for one-hot labels, the argmax of each row."
        )
    if is_tensor(values):
        return values.detach()
    if compat.is_array_api_obj(values) or tables.is_pandas(values):
        return values
    if hasattr(values, "factorize"):  # A pandas index, categorical or other array.
        import pandas

        return pandas.Series(values)
    if (wrapped := tables.wrap(values)) is not None:
        return wrapped
    try:
        array = np.asarray(values)
    except ValueError:  # Ragged, which the reader of the labels or numbers then reports.
        return np.fromiter(values, object)
    # NumPy would turn a NaN among strings into text, and round integers beyond 2^63.
    lossy = array.dtype.kind in "US" or (array.dtype.kind == "f" and (abs(array) > 2**53).any())
    return np.array(values, dtype=object) if lossy else array


def flat(values: Any) -> Any:
    """What ``shaped`` gave, as a 1-D array or as a table's column."""
    if len(values.shape) == 1:
        return values
    if tables.is_pandas(values):
        return values.iloc[:, 0] if values.shape[1] == 1 else values.to_numpy().reshape(-1)
    if hasattr(values, "get_column"):
        return values[:, 0] if values.shape[1] == 1 else values.to_numpy().reshape(-1)
    return namespace(values).reshape(values, (-1,))


def numbers(values: Any, place: Place, name: str) -> Array:
    """A flat vector as floats at ``place``, with NaN for nulls."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return place.put(values, place.real)
    try:
        if tables.is_pandas(values) or hasattr(values, "to_native"):
            values = tables.column_values(values)
        values = dense.as_array(values)
        return place.put(dense.native(values) if namespace(values) is np else values, place.real)
    except TypeError:
        advice = " For class labels, use fscore or f_classif." if name == "y" else ""
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}.{advice}") from None
