"""Tables and their columns, from pandas, Polars, Arrow and whatever else Narwhals can wrap."""

import sys
from typing import Any

import numpy as np

from xfscore._core.extras import imported
from xfscore._core.forks import delaying_fork
from xfscore._core.matrix import Compressed, Dense
from xfscore._inputs import arrow_frames, pandas_frames


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def is_pandas_array(value: object) -> bool:
    """Whether the value is a pandas index, categorical or other array, which a Series can hold."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        value, pandas.Index | pandas.api.extensions.ExtensionArray
    )


def as_series(array: Any) -> Any:
    """A pandas index or array as a Series. That of a MultiIndex holds tuples."""
    pandas = sys.modules["pandas"]
    return pandas.Series(array.to_flat_index() if isinstance(array, pandas.MultiIndex) else array)


def wrap(value: Any) -> Any:
    """A Polars, Arrow or other table or column as a Narwhals one; None for anything else."""
    library = type(value).__module__.partition(".")[0]
    if library in ("builtins", "numpy", "torch", "cupy", "h5py", "zarr", "anndata", "xarray"):
        return None  # Without the time that Narwhals takes to import.
    nw = imported("narwhals.stable.v2")
    if library == "pyarrow":
        arrow = sys.modules[library]
        if isinstance(value, arrow.Array):
            value = arrow.chunked_array([value])
        elif isinstance(value, arrow.RecordBatch):
            value = arrow.table(value)
    with delaying_fork():  # Narwhals imports its adapter for the library here.
        wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(
            f"A {type(value).__name__} is a query, not data. Run it first, as with collect()."
        )
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def read(X: Any) -> tuple[Dense | Compressed, Any, str | None] | None:
    """A table's matrix, its column names and the wrapper of its results; None if X is no table."""
    if is_pandas(X):
        frame = X.to_frame() if X.ndim == 1 else X
        return _with_integers(pandas_frames.read(frame), frame), frame.columns, "pandas"
    if is_pandas_array(X):
        return pandas_frames.read(as_series(X).to_frame()), None, None
    if (wrapped := wrap(X)) is None:
        return None
    frame = wrapped.to_frame() if len(wrapped.shape) == 1 else wrapped
    if frame.implementation.is_polars() or frame.implementation.is_pyarrow():
        return _with_integers(arrow_frames.read(frame), frame), frame.columns, None
    return pandas_frames.read(frame.to_pandas()), frame.columns, None


def _with_integers(matrix: Dense | Compressed, frame: Any) -> Dense | Compressed:
    def integers(position: int) -> np.ndarray | None:
        if is_pandas(frame):
            column = frame.iloc[:, position]
            kind = column.dtype.kind
            return column.to_numpy(f"{kind}8", na_value=0) if kind in "iu" else None
        column, nw = frame[:, position], imported("narwhals.stable.v2")
        return column.fill_null(0).to_numpy() if column.dtype in (nw.Int64, nw.UInt64) else None

    return matrix._replace(integers=integers) if isinstance(matrix, Dense) else matrix


def column_values(column: Any) -> np.ndarray:
    """A pandas or Narwhals column in NumPy, with NaN or None for nulls."""
    if not is_pandas(column):
        is_wide = arrow_frames.is_128_bits(column)
        return (column.to_native().cast(float) if is_wide else column).to_numpy()
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    return column.to_numpy(object, na_value=None)


def pick(names: Any, positions: list[int]) -> list[Any]:
    """Some of the column names, as Python objects."""
    return names[positions].tolist() if hasattr(names, "tolist") else [names[i] for i in positions]


def check_indexes(first: Any, other: Any, name: str, reindexed: str, first_name: str = "X") -> None:
    """Refuses pandas indexes with the same labels in different orders. ``reindexed`` mends that."""
    if first.equals(other) or len(first) != len(other) or first.nlevels != other.nlevels:
        return
    if first.isin(other).all() and other.isin(first).all():
        raise ValueError(
            f"{first_name} and {name} have the same index in a different order. Pass {reindexed} "
            f"to pair them by index, or {name}.to_numpy() to pair them by position."
        )
