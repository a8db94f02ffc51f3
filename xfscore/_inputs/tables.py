"""pandas, Polars and Arrow tables as a matrix that is read a few columns at a time."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xfscore._core.arrays import HOST
from xfscore._core.matrix import BLOCK_ENTRIES, Compressed, Dense, joined
from xfscore._core.threads import spans
from xfscore._inputs import dense, sparse

# Rows below which a Python call for each column costs more than copying it.
_SHORT = 4096
# A table up to this size is converted in one call.
_SMALL_BYTES = 1 << 23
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


def is_arrow_dictionary(dtype: object) -> bool:
    return isinstance(dtype, getattr(sys.modules.get("pyarrow"), "DictionaryType", ()))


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
            and X.index.nlevels == vector.index.nlevels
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


def _by_column(shape: tuple[int, int], read: Callable[[int, slice], np.ndarray]) -> Dense:
    """A table whose columns are read one by one: without a copy, where they are plain."""
    n, d = shape

    def blocks(rows: slice, columns: slice, height: int) -> Iterator[list[np.ndarray]]:
        for span in spans(rows.stop, height, rows.start):
            arrays = [read(column, span) for column in range(d)[columns]]
            arrays = [dense.native(a) if a.dtype.char in "Og" else a for a in arrays]
            common = np.result_type(*{array.dtype for array in arrays})
            yield [np.ascontiguousarray(array, common) for array in arrays]

    if n * d > BLOCK_ENTRIES * (2 if n < _SHORT else 0.25):
        return Dense(shape, HOST, None, blocks, by_column=True)
    whole = joined(next(blocks(slice(0, n), slice(d), n))) if n * d else np.empty(shape)
    return dense.read(whole, 1)


def _in_blocks(frame: Any, dtype: Any) -> Dense:
    """A pandas frame of short columns, many of which pandas copies at a time."""
    if frame.size * dtype.itemsize <= _SMALL_BYTES:
        return dense.read(frame.to_numpy(dtype), 1)

    def blocks(rows: slice, columns: slice, height: int) -> Iterator[np.ndarray]:
        for span in spans(rows.stop, height, rows.start):
            cut = slice(None) if span.stop - span.start == len(frame) else span
            yield dense.native(frame.iloc[cut, columns].to_numpy(dtype))

    return Dense(frame.shape, HOST, None, blocks, by_column=True)


def _read_pandas(frame: Any) -> Dense | Compressed:
    pandas, dtypes = sys.modules["pandas"], set(frame.dtypes.to_numpy())

    def is_real(dtype: Any) -> bool:
        types = pandas.api.types
        return dtype.kind in "biuf" or (types.is_numeric_dtype(dtype) and dtype.kind != "c")

    def holds_numbers(column: Any) -> bool:
        values = (
            column.cat.categories if isinstance(column.dtype, pandas.CategoricalDtype) else column
        )
        inferred = values.dtype == object and pandas.api.types.infer_dtype(values) in _NUMBERS
        return is_real(values.dtype) or inferred or not column.count()

    if not all(map(is_real, dtypes)):
        _refuse([(name, c.dtype) for name, c in frame.items() if not holds_numbers(c)])
    if dtypes and all(isinstance(t, pandas.SparseDtype) and t.fill_value == 0 for t in dtypes):
        return sparse.read(frame.sparse.to_coo(), 1)
    plain = {t for t in dtypes if isinstance(t, np.dtype) and t.kind != "O"}
    if plain == dtypes and len(dtypes) == 1 and frame.size > BLOCK_ENTRIES:
        # A frame that is one array hands out views of it; any other would be copied whole.
        head = frame.iloc[:1]
        if np.shares_memory(head.to_numpy(), head.iloc[:, 0].to_numpy()):
            return dense.read(frame.to_numpy(), 1)
    if plain and plain == dtypes and len(frame) < _SHORT:
        return _in_blocks(frame, np.result_type(*dtypes))
    columns = [c.to_numpy() if c.dtype in plain else c.array for _, c in frame.items()]

    def read(position: int, rows: slice) -> np.ndarray:
        part = columns[position][rows]
        if isinstance(part, np.ndarray):
            return part
        if part.dtype.kind in "biuf":
            return part.to_numpy(np.float64, na_value=np.nan)
        return dense.nulled(part.to_numpy(object), part.isna())

    return _by_column(frame.shape, read)


def _read_narwhals(frame: Any) -> Dense | Compressed:
    import narwhals.stable.v2 as nw

    # The libraries' own columns and types: wrapping each costs more than reading a short one.
    native, library, (n, d) = frame.to_native(), frame.implementation, frame.shape
    if not (library.is_polars() or library.is_pyarrow()):
        return _read_pandas(frame.to_pandas())
    types = native.dtypes if library.is_polars() else native.schema.types
    found = {
        kind: frame[:, at].dtype for kind, at in dict(zip(types, range(d), strict=True)).items()
    }
    odd = {kind for kind, t in found.items() if not (t.is_numeric() or t == nw.Boolean)}
    if odd:
        suspects = (frame[:, at] for at, kind in enumerate(types) if kind in odd)
        _refuse([(c.name, c.dtype) for c in suspects if c.null_count() < n])
    huge = {kind for kind, t in found.items() if t in (nw.Int128, nw.UInt128)}
    plain = not huge and all(t.is_float() or t.is_integer() for t in found.values())
    if plain and library.is_polars() and 0 < 8 * n * d <= _SMALL_BYTES:
        return dense.read(frame.to_numpy(), 1)
    columns = native.get_columns() if library.is_polars() else native.columns

    def read(position: int, rows: slice) -> np.ndarray:
        column, size = columns[position], rows.stop - rows.start
        if odd and types[position] in odd:
            return np.full(size, np.nan)
        column = column if size == n else column.slice(rows.start, size)
        return (column.cast(float) if huge and types[position] in huge else column).to_numpy()

    return _by_column(frame.shape, read)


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
