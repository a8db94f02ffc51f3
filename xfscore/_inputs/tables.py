"""pandas, Polars and Arrow tables as a matrix that is read a few columns at a time."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xfscore._arrays import HOST
from xfscore._inputs import dense, sparse
from xfscore._matrix import BLOCK_ENTRIES, Compressed, Dense
from xfscore._threads import spans

_NUMBERS = {
    "boolean",
    "decimal",
    "empty",
    "floating",
    "integer",
    "integer-na",
    "mixed-integer-float",
}


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def wrap(value: Any) -> Any:
    """A Polars, Arrow or other table or column as a Narwhals one; None for anything else."""
    library = type(value).__module__.partition(".")[0]
    if library in ("builtins", "numpy", "torch", "cupy"):
        return None
    import narwhals.stable.v2 as nw

    if library == "pyarrow":
        arrow = sys.modules[library]
        if isinstance(value, arrow.Array):
            value = arrow.chunked_array([value])
        elif isinstance(value, arrow.RecordBatch):
            value = arrow.table(value)
    wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"A {type(value).__name__} is a query, not data: collect it first.")
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def pick(names: Any, positions: list[int]) -> list[Any]:
    return names[positions].tolist() if hasattr(names, "tolist") else [names[i] for i in positions]


def check_order(X: Any, **vectors: Any) -> None:
    """Refuses pandas objects that pair one way by index and another way by position."""
    for name, vector in vectors.items():
        if not (is_pandas(X) and is_pandas(vector)) or X.index.equals(vector.index):
            continue
        if (
            len(X) == len(vector)
            and X.index.isin(vector.index).all()
            and vector.index.isin(X.index).all()
        ):
            raise ValueError(
                f"X and {name} have the same index in a different order. Pass {name}.loc[X.index] "
                f"to pair them by index, or {name}.to_numpy() to pair them by position."
            )


def _refuse(columns: list[tuple[Any, Any]]) -> None:
    if columns:
        shown = ", ".join(f"{name!r} ({dtype})" for name, dtype in columns[:5])
        more = f" and {len(columns) - 5} more" if len(columns) > 5 else ""
        raise dense.refusal(f"it has the column{'s' * (len(columns) > 1)} {shown}{more}")


def _in_blocks(
    frame: Any, cut: Callable[[slice, slice], Any], convert: Callable[[Any], np.ndarray]
) -> Dense:
    n, d = frame.shape
    if n * d <= BLOCK_ENTRIES:
        return dense.read(convert(frame) if d else np.empty((n, 0)), 1)

    def blocks(rows: slice, columns: slice, height: int) -> Iterator[np.ndarray]:
        for span in spans(rows.stop - rows.start, height):
            block = convert(cut(slice(rows.start + span.start, rows.start + span.stop), columns))
            yield dense.native(block)

    return Dense((n, d), HOST, None, blocks, by_column=True)


def _read_pandas(frame: Any) -> Dense | Compressed:
    pandas, dtypes = sys.modules["pandas"], set(frame.dtypes.to_numpy())

    def is_real(dtype: Any) -> bool:
        types = pandas.api.types
        return dtype.kind in "biuf" or (types.is_numeric_dtype(dtype) and dtype.kind != "c")

    def holds_numbers(column: Any) -> bool:
        values = (
            column.cat.categories if isinstance(column.dtype, pandas.CategoricalDtype) else column
        )
        return is_real(values.dtype) or (
            values.dtype == object and pandas.api.types.infer_dtype(values) in _NUMBERS
        )

    if not all(map(is_real, dtypes)):
        _refuse([(name, c.dtype) for name, c in frame.items() if not holds_numbers(c)])
    if dtypes and all(isinstance(t, pandas.SparseDtype) and t.fill_value == 0 for t in dtypes):
        return sparse.read(frame.sparse.to_coo(), 1)
    if not dtypes or not all(isinstance(t, np.dtype) and t.kind != "O" for t in dtypes):
        return _in_blocks(frame, lambda *at: frame.iloc[at], _pandas_floats)
    if len(dtypes) == 1 and frame.size > BLOCK_ENTRIES:
        # A frame that is one array hands out views of it; any other would be copied whole.
        head = frame.iloc[:1]
        if np.shares_memory(head.to_numpy(), head.iloc[:, 0].to_numpy()):
            return dense.read(frame.to_numpy(), 1)
    common = np.result_type(*dtypes)
    return _in_blocks(frame, lambda *at: frame.iloc[at], lambda block: block.to_numpy(common))


def _pandas_floats(frame: Any) -> np.ndarray:
    values = np.empty(frame.shape[::-1])
    for row, (_, column) in zip(values, frame.items(), strict=True):
        row[:] = column.to_numpy(np.float64, na_value=np.nan)
    return values.T


def _read_narwhals(frame: Any) -> Dense:
    import narwhals.stable.v2 as nw

    schema = frame.schema
    others = {name: t for name, t in schema.items() if not (t.is_float() or t.is_integer())}
    _refuse([(name, t) for name, t in others.items() if not (t.is_numeric() or t == nw.Boolean)])

    def convert(block: Any) -> np.ndarray:
        # Nulls would turn these into objects.
        if names := [name for name in block.columns if name in others] if others else None:
            block = block.with_columns(block[name].cast(nw.Float64) for name in names)
        if block.implementation.is_pyarrow():  # Narwhals would transpose it, slowly.
            return np.stack([column.to_numpy() for column in block.to_native().columns]).T
        return block.to_numpy()

    return _in_blocks(frame, lambda *at: frame[at], convert)


def column_values(column: Any) -> np.ndarray:
    """A pandas or Narwhals column in NumPy, with NaN or None for nulls."""
    if is_pandas(column) and column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    return column.to_numpy(object, na_value=None) if is_pandas(column) else column.to_numpy()


def read(X: Any) -> tuple[Dense | Compressed, Any, str | None] | None:
    """A table's matrix, its column names and the wrapper of its results; None if X is no table."""
    if is_pandas(X):
        frame = X.to_frame() if X.ndim == 1 else X
        return _read_pandas(frame), frame.columns, "pandas"
    if (wrapped := wrap(X)) is None:
        return None
    frame = wrapped.to_frame() if len(wrapped.shape) == 1 else wrapped
    return _read_narwhals(frame), frame.columns, None
