"""y and the weights: one value a row, from any library."""

from typing import Any

import array_api_compat as compat
import numpy as np

from xfscore._core.arrays import Array, Place, is_tensor, namespace
from xfscore._inputs import conversion, lazy, sparse, tables


def with_shape(values: Any, name: str = "y") -> Any:
    """The values as an array, a pandas object or a Narwhals one, all of which have a shape."""
    values = lazy.fetched(values)
    if isinstance(values, np.ndarray):
        return np.asarray(values) if isinstance(values, np.matrix) else values
    if sparse.is_sparse(values):
        for_y = "; for one-hot labels, the argmax of each row; for concepts, per_target=True"
        raise ValueError(
            f"{name} is sparse, with shape {tuple(values.shape)}. Pass a dense vector"
            f"{for_y if name == 'y' else ''}."
        )
    if is_tensor(values):
        if values.is_nested:
            raise TypeError(
                f"{name} is a nested tensor. Pass an ordinary one that pairs with the rows: "
                f"torch.cat({name}.unbind()), or {name}.to_padded_tensor(padding) for padded rows."
            )
        return values.detach()
    if compat.is_array_api_obj(values) or tables.is_pandas(values):
        return values
    if tables.is_pandas_array(values):
        return tables.as_series(values)
    if (wrapped := tables.wrap(values)) is not None:
        return wrapped
    conversion.check_array_like(values, name)
    try:
        array = np.asarray(values)
    except ValueError:  # Ragged, which the reader of the labels or numbers then reports.
        return np.fromiter(values, object)
    # From a list, NumPy would turn a NaN among strings into text, and round huge integers.
    lossy = array.dtype.kind in "US" or (array.dtype.kind == "f" and (abs(array) > 2**53).any())
    return np.array(values, dtype=object) if lossy else array


def flat(values: Any) -> Any:
    """What `with_shape` gave, as a 1-D array or as a table's column."""
    if len(values.shape) == 1:
        return values
    if not is_table(values):
        return namespace(values).reshape(values, (-1,))
    if values.shape[1] > 1:
        return values.to_numpy().reshape(-1)
    return values.iloc[:, 0] if tables.is_pandas(values) else values[:, 0]


def is_table(values: Any) -> bool:
    """Whether the values are a frame or a column, of pandas or of Narwhals."""
    return tables.is_pandas(values) or hasattr(values, "to_native")


def numbers(values: Any, place: Place, name: str) -> Array:
    """A flat vector as floats at ``place``, with NaN for nulls."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return place.put(values, place.real)
    try:
        array = conversion.as_array(tables.column_values(values) if is_table(values) else values)
        array = conversion.converted(array) if isinstance(array, np.ndarray) else array
        return place.put(array, place.real)
    except TypeError:
        advice = " For class labels, use fscore or f_classif." if name == "y" else ""
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}.{advice}") from None
