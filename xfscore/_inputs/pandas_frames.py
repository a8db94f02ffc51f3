"""A pandas frame as a matrix."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from xfscore._core.arrays import HOST
from xfscore._core.matrix import BLOCK_ENTRIES, Compressed, Dense
from xfscore._core.threads import spans
from xfscore._inputs import columnar, dense, sparse
from xfscore._inputs.conversion import converted, none_where

# What pandas infers for a column of objects that are all numbers.
_INFERRED_NUMBERS = {
    "boolean",
    "decimal",
    "empty",
    "floating",
    "integer",
    "integer-na",
    "mixed-integer-float",
}


def read(frame: Any) -> Dense | Compressed:
    dtypes = set(frame.dtypes.to_numpy())
    if not all(map(_is_real, dtypes)):
        _check_columns(frame)
    if dtypes and all(map(_is_sparse_with_zeros, dtypes)):
        return _read_sparse(frame)
    in_numpy = {dtype for dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind in "biuf"}
    if dtypes and in_numpy == dtypes:
        if len(dtypes) == 1 and frame.size > BLOCK_ENTRIES and _is_one_array(frame):
            return dense.read(frame.to_numpy(), 1)
        if len(frame) < columnar.SHORT_COLUMN:
            return _read_short(frame, np.result_type(*dtypes))
    columns = [c.to_numpy() if c.dtype in in_numpy else c.array for _, c in frame.items()]
    return columnar.matrix(frame.shape, lambda position, rows: _to_numpy(columns[position][rows]))


def _is_real(dtype: Any) -> bool:
    is_numeric = sys.modules["pandas"].api.types.is_numeric_dtype
    return dtype.kind in "biuf" or (is_numeric(dtype) and dtype.kind != "c")


def _holds_numbers(values: Any) -> bool:
    if values.dtype == object:
        return sys.modules["pandas"].api.types.infer_dtype(values) in _INFERRED_NUMBERS
    return _is_real(values.dtype)


def _has_numeric_categories(column: Any) -> bool:
    if column.dtype.name == "category":
        return _holds_numbers(column.cat.categories)
    return columnar.is_dictionary_of_numbers(getattr(column.dtype, "pyarrow_dtype", None))


def _check_columns(frame: Any) -> None:
    """Refuses columns of other things than numbers, unless they are null throughout."""
    others: columnar.Named = []
    coded: columnar.Named = []
    for name, column in frame.items():
        if not _holds_numbers(column) and column.count():
            (coded if _has_numeric_categories(column) else others).append((name, column.dtype))
    columnar.refuse(others, coded)


def _is_sparse_with_zeros(dtype: Any) -> bool:
    pandas = sys.modules["pandas"]
    if not (isinstance(dtype, pandas.SparseDtype) and dtype.kind in "biuf"):
        return False
    return pandas.notna(dtype.fill_value) and dtype.fill_value == 0


def _read_sparse(frame: Any) -> Compressed:
    """As CSC. pandas' own conversion finds no common dtype for booleans and numbers."""
    columns = [column.array for _, column in frame.items()]
    indptr = np.cumsum([0, *(column.npoints for column in columns)])
    indices = np.concatenate([column.sp_index.indices for column in columns])
    data = np.concatenate([column.sp_values for column in columns])
    return sparse.from_parts(frame.shape, False, indptr, indices, data)


def _is_one_array(frame: Any) -> bool:
    """Whether ``to_numpy`` gives a view. For any other frame it would copy the whole."""
    head = frame.iloc[:1]
    return np.shares_memory(head.to_numpy(), head.iloc[:, 0].to_numpy())


def _read_short(frame: Any, dtype: Any) -> Dense:
    """A frame of short columns, many of which pandas copies at a time."""
    if frame.size * dtype.itemsize <= columnar.SMALL_BYTES:
        return dense.read(frame.to_numpy(dtype), 1)

    def blocks(rows: slice, columns: slice, height: int) -> Iterator[np.ndarray]:
        for span in spans(rows.stop, height, rows.start):
            # pandas is quicker when it is not asked to slice the rows.
            cut = slice(None) if span.stop - span.start == len(frame) else span
            yield converted(frame.iloc[cut, columns].to_numpy(dtype))

    return Dense(frame.shape, HOST, None, blocks, by_column=True)


def _to_numpy(array: Any) -> np.ndarray:
    """The array behind a column in NumPy, with NaN or None for nulls."""
    if isinstance(array, np.ndarray):
        return array
    if array.dtype.kind in "biuf":
        return array.to_numpy(np.float64, na_value=np.nan)
    return none_where(array.isna(), array.to_numpy(object))
