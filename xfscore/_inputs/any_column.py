"""One column of any kind as numbers: in the order of its values, or as the codes of its levels."""

import datetime as dt
import sys
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from xfscore._core.arrays import HOST
from xfscore._core.extras import imported
from xfscore._inputs import arrow_frames, conversion, labels, tables
from xfscore._inputs.encoding import encode

Kind: TypeAlias = Literal["number", "boolean", "date", "duration", "text", "category"]

# The first that fits all objects of a column is its kind. NumPy's durations count as Real.
_KINDS_OF_OBJECTS: list[tuple[Kind, tuple[type, ...]]] = [
    ("boolean", (bool, np.bool_)),
    ("duration", (dt.timedelta, np.timedelta64)),
    ("number", (Real, Decimal, np.bool_)),
    ("date", (dt.date, dt.time, np.datetime64)),
]
# Read as floats, the integers from the first to the second are normal, finite and ascending.
_NORMAL_BITS, _INFINITE_BITS = 1 << 52, 2047 << 52


class Column(NamedTuple):
    # With NaN where the column is null.
    values: np.ndarray
    kind: Kind
    # If the values are the codes of levels: a number that all are below.
    n_levels: int | None = None


class Unreadable(Exception):
    """The column holds what has neither an order nor levels. The message names that."""


def read(column: Any) -> Column:
    """From a 1-D NumPy array, a pandas Series or a Narwhals one."""
    if isinstance(column, np.ndarray):
        return _of_numpy(column)
    if not tables.is_pandas(column):
        return _of_narwhals(column)
    dtype, pandas = column.dtype, sys.modules["pandas"]
    if isinstance(dtype, pandas.ArrowDtype):
        return _of_narwhals(tables.wrap(sys.modules["pyarrow"].array(column)))
    if isinstance(dtype, pandas.CategoricalDtype):
        return _levels(column.array.codes, len(dtype.categories), "category")
    if isinstance(dtype, pandas.PeriodDtype | pandas.DatetimeTZDtype):
        return Column(_ordered(column.astype("int64").to_numpy(), column.isna().to_numpy()), "date")
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return _with_nulls(column.to_numpy(dtype.numpy_dtype, na_value=0), column.isna().to_numpy())
    if dtype.kind in "biufcMm":
        return _of_numpy(column.to_numpy())
    if isinstance(dtype, pandas.StringDtype):
        codes, levels = column.factorize()
        return _levels(codes, len(levels), "text")
    return _of_objects(column)


def _of_numpy(values: np.ndarray) -> Column:
    kind = values.dtype.kind
    if kind in "cV":
        raise Unreadable(f"values of dtype {values.dtype}")
    if kind not in "biufMm":
        return _of_objects(values)
    missing, values = np.ma.getmaskarray(values), np.ma.getdata(values, subok=False)
    if kind in "Mm":
        ticks = _ordered(values.astype(np.int64), missing | np.isnat(values))
        return Column(ticks, "date" if kind == "M" else "duration")
    return _with_nulls(conversion.converted(values), missing)


def _of_narwhals(column: Any) -> Column:
    nw, dtype = imported("narwhals.stable.v2"), column.dtype
    if dtype.is_nested():
        raise Unreadable("lists or other containers")
    if column.null_count() == len(column):
        return Column(np.full(len(column), np.nan), "number" if dtype != nw.String else "text")
    if dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration):
        return _of_numpy(column.to_numpy())
    if dtype.is_boolean() or (dtype.is_integer() and not arrow_frames.is_128_bits(column)):
        filled = column.fill_null(False if dtype.is_boolean() else 0)
        return _with_nulls(filled.to_numpy(), column.is_null().to_numpy())
    return _of_objects(column)


def _with_nulls(values: np.ndarray, missing: np.ndarray) -> Column:
    kind: Kind = "boolean" if values.dtype == bool else "number"
    if values.dtype.kind in "iu" and values.itemsize == 8:
        return Column(_ordered(values, missing), kind)
    return Column(np.where(missing, np.nan, values) if missing.any() else values, kind)


def _ordered(integers: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """64-bit integers; if some are missing, floats in exactly their order, and NaN."""
    if not missing.any():
        return integers
    integers = np.where(missing, integers[missing.argmin()], integers)
    low, high = int(integers.min()), int(integers.max())
    if max(-low, high) <= 2**53:
        floats = integers.astype(np.float64)
    elif high - low < _INFINITE_BITS - _NORMAL_BITS:
        floats = (integers - low + _NORMAL_BITS).view(np.float64)
    else:
        floats = np.unique(integers, return_inverse=True)[1].astype(np.float64)
    floats[missing] = np.nan
    return floats


def _levels(codes: np.ndarray, n_levels: int, kind: Kind) -> Column:
    """From codes that are -1 for nulls."""
    values = codes.astype(np.float32 if n_levels < 2**24 else np.float64)
    values[codes < 0] = np.nan
    return Column(values, kind, n_levels)


def _of_objects(column: Any) -> Column:
    """Only the distinct values are looked at."""
    try:
        encoded = encode(column, HOST)
    except ValueError:
        raise Unreadable("lists or other containers") from None
    table = list(encoded.values)
    present = [
        i for i, value in enumerate(table) if type(value) is str or not labels.is_null(value)
    ]
    types = {type(table[i]) for i in present}
    if any(issubclass(kind, complex | np.complexfloating) for kind in types):
        raise Unreadable("complex numbers")
    ordered = (k for k, bases in _KINDS_OF_OBJECTS if all(issubclass(t, bases) for t in types))
    kind: Kind | None = None if encoded.categorical else next(ordered, None)
    codes = np.full(len(table), -1)
    if kind is None:
        codes[present] = np.arange(len(present))
        is_text = not encoded.categorical and any(issubclass(t, str | bytes) for t in types)
        return _levels(codes[encoded.indices], len(present), "text" if is_text else "category")
    values = labels.normalized([table[i] for i in present])
    try:
        rank_of = {value: rank for rank, value in enumerate(sorted(set(values)))}
    except TypeError:
        raise Unreadable(
            "values that cannot be compared, such as times with and without a zone"
        ) from None
    codes[present] = [rank_of[value] for value in values]
    return _levels(codes[encoded.indices], len(present), kind if present else "number")._replace(
        n_levels=None
    )
