"""A Polars frame or an Arrow table, wrapped by Narwhals, as a matrix.

It works on the libraries' own columns and types: wrapping each costs more than reading a short one.
"""

import sys
from typing import Any

import numpy as np

from xfscore._core.extras import imported
from xfscore._core.matrix import Dense
from xfscore._inputs import columnar, dense


def read(frame: Any) -> Dense:
    table, is_polars, (n, d) = frame.to_native(), frame.implementation.is_polars(), frame.shape
    types = table.dtypes if is_polars else table.schema.types
    # One column of each type tells how Narwhals sees it.
    position_of = {kind: position for position, kind in enumerate(types)}
    examples = {kind: frame[:, position] for kind, position in position_of.items()}
    other_types = {kind for kind, column in examples.items() if not _holds_numbers(column)}
    if other_types:
        _check_columns(frame, [at for at, kind in enumerate(types) if kind in other_types])
    wide_types = {kind for kind, column in examples.items() if is_128_bits(column)}
    in_numpy = not wide_types and all(
        column.dtype.is_float() or column.dtype.is_integer() for column in examples.values()
    )
    if is_polars and in_numpy and 0 < 8 * n * d <= columnar.SMALL_BYTES:
        return dense.read(frame.to_numpy(), 1)
    columns = table.get_columns() if is_polars else table.columns

    def read_column(position: int, rows: slice) -> np.ndarray:
        column, length = columns[position], rows.stop - rows.start
        if other_types and types[position] in other_types:  # Null throughout.
            return np.full(length, np.nan)
        column = column if length == n else column.slice(rows.start, length)
        is_wide = wide_types and types[position] in wide_types
        return (column.cast(float) if is_wide else column).to_numpy()

    return columnar.matrix(frame.shape, read_column)


def is_128_bits(column: Any) -> bool:
    """Whether a column holds Polars' widest integers, which it cannot hand to NumPy."""
    nw = imported("narwhals.stable.v2")
    return column.dtype in (nw.Int128, nw.UInt128)


def _holds_numbers(column: Any) -> bool:
    if column.dtype.is_numeric() or column.dtype.is_boolean():
        return True
    # Narwhals knows only one of Arrow's four widths of decimals.
    is_arrow = column.implementation.is_pyarrow()
    return is_arrow and sys.modules["pyarrow"].types.is_decimal(column.to_native().type)


def _check_columns(frame: Any, positions: list[int]) -> None:
    """Refuses these columns, unless they are null throughout."""
    others: columnar.Named = []
    coded: columnar.Named = []
    for column in (frame[:, position] for position in positions):
        if column.null_count() < len(column):
            is_coded = columnar.is_dictionary_of_numbers(getattr(column.to_native(), "type", None))
            (coded if is_coded else others).append((column.name, column.dtype))
    columnar.refuse(others, coded)
