"""What the readers of tables share: a matrix made of columns, and the errors that name them."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from xfscore._core.arrays import HOST
from xfscore._core.matrix import BLOCK_ENTRIES, Dense, joined
from xfscore._core.threads import spans
from xfscore._inputs import dense
from xfscore._inputs.conversion import converted, needs_conversion, not_real_error

# Columns by their name and dtype.
Named: TypeAlias = list[tuple[Any, Any]]

# Rows below which a Python call for each column costs more than copying it.
SHORT_COLUMN = 4096
# A table up to this size is converted in one call.
SMALL_BYTES = 1 << 23


def matrix(shape: tuple[int, int], read_column: Callable[[int, slice], np.ndarray]) -> Dense:
    """A matrix whose columns are read one by one, and copied only to reach a common dtype."""
    n, d = shape

    def blocks(rows: slice, columns: slice, height: int) -> Iterator[list[np.ndarray]]:
        for span in spans(rows.stop, height, rows.start):
            arrays = [read_column(position, span) for position in range(d)[columns]]
            arrays = [converted(array) if needs_conversion(array) else array for array in arrays]
            common = np.result_type(*{array.dtype for array in arrays})
            yield [np.ascontiguousarray(array, common) for array in arrays]

    copied_whole = 2 * BLOCK_ENTRIES if n < SHORT_COLUMN else BLOCK_ENTRIES // 4
    if n * d > copied_whole:
        return Dense(shape, HOST, None, blocks, by_column=True)
    whole = joined(next(blocks(slice(0, n), slice(d), n))) if n * d else np.empty(shape)
    return dense.read(whole, 1)


def is_dictionary(dtype: object) -> bool:
    """Whether the dtype is Arrow's for categorical data."""
    return isinstance(dtype, getattr(sys.modules.get("pyarrow"), "DictionaryType", ()))


def is_dictionary_of_numbers(dtype: Any) -> bool:
    if not is_dictionary(dtype):
        return False
    types = sys.modules["pyarrow"].types
    tests = types.is_boolean, types.is_integer, types.is_floating, types.is_decimal
    return any(test(dtype.value_type) for test in tests)


def refuse(others: Named, coded: Named) -> None:
    """Raises for any columns that cannot be scored as numbers.

    ``coded`` are the categorical columns whose categories are numbers.
    """
    if others:
        raise not_real_error(f"it has the {_listed(others + coded)}")
    if coded:
        raise TypeError(
            f"X has the categorical {_listed(coded)}, whose numbers could be quantities or mere "
            "names of levels. For quantities, cast to a numeric dtype, as with astype(float). For "
            "levels, encode them one-hot, as with pandas.get_dummies."
        )


def _listed(columns: Named) -> str:
    shown = ", ".join(f"{name!r} ({dtype})" for name, dtype in columns[:5])
    more = f" and {len(columns) - 5} more" if len(columns) > 5 else ""
    return f"column{'s' * (len(columns) > 1)} {shown}{more}"
