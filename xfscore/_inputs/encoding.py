"""Dictionary encoding of y: a table of values, and for each row an index into it.

Each container is encoded by its quickest means, and a device array on its device.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from xfscore._core.arrays import (
    Array,
    Place,
    has_scatter,
    is_tensor,
    mark,
    namespace,
    place_of,
    to_host,
)
from xfscore._core.extras import imported
from xfscore._core.threads import run_all, spans
from xfscore._inputs import arrow_frames, columnar, tables, times

# Rows that one thread converts at a time.
_ROWS_PER_TASK = 1 << 18
# Whole numbers that span less than this, or than the number of rows, are their own indices.
_SHORT_RANGE = 1 << 15
# Rows that are sampled to guess the distinct values.
_SAMPLE_ROWS = 1024


class Encoded(NamedTuple):
    """Row i has the label ``values[indices[i]]``.

    The table may hold nulls, values that no row uses, and equal values of different types.
    """

    values: np.ndarray | list[Any]
    indices: Array
    # Negative indices count from the end of the table.
    has_negative: bool = False
    # Whether y is categorical. The table is then in the order of its categories.
    categorical: bool = False
    # Whether rows that do not count have the index ``len(values)``, just beyond the table.
    has_dropped: bool = False

    @property
    def size(self) -> int:
        """The number of positions that an index can refer to."""
        return len(self.values) + self.has_dropped

    def keeping(self, kept: Array) -> "Encoded":
        """The encoding with all rows dropped but those that are flagged."""
        place, beyond = place_of(self.indices), len(self.values)
        kept = kept if place_of(kept) == place else to_host(kept)
        indices = self.indices % beyond if self.has_negative else self.indices
        indices = place.xp.where(kept, indices, beyond)
        return self._replace(indices=indices, has_negative=False, has_dropped=True)

    def used(self) -> np.ndarray:
        """The positions in the table that some row refers to."""
        indices, place, size = self.indices, place_of(self.indices), self.size
        seen = place.xp.zeros(size, dtype=place.xp.bool, device=place.device)
        step = indices.shape[0] // (32 * size) if place.xp is np else 0
        if step > 1:
            # A sample often shows every position, or all but 0 where the labels start at 1.
            mark(seen, indices[::step])
            if seen[1:].all() and (seen[0] or indices.all()):
                return seen[: len(self.values)].nonzero()[0]
        mark(seen, indices)
        return to_host(seen)[: len(self.values)].nonzero()[0]

    def look_up(self, table: np.ndarray, place: Place) -> Array:
        """``table[indices]`` at ``place``, for a table of integers."""
        if isinstance(self.indices, np.ndarray):
            return place.put(_map_in_threads(table.take, self.indices), place.index)
        return place.put(table, place.index)[self.indices]


def encode(y: Any, place: Place) -> Encoded:
    """Encodes a flat y. An array of numbers that is at ``place`` stays there."""
    if not isinstance(y, np.ndarray):
        if tables.is_pandas(y):
            return _encode_pandas(y)
        if not compat.is_array_api_obj(y):
            return _encode_narwhals(y)
        on_device = place.xp is not np and has_scatter(y) and place_of(y) == place
        if on_device and not str(y.dtype).endswith(("uint64", "complex64", "complex128")):
            return _encode_numbers(y)
        y = to_host(y)
    if y.dtype.kind == "c":
        raise TypeError(f"y holds {y.dtype} values. Pass integers, floats or strings as labels.")
    if type(y) is not np.ndarray and np.ma.is_masked(y):
        if y.dtype.kind in "Mm":
            return _encode_sortable(np.ma.filled(y, y.dtype.type("NaT")))
        return _encode_objects(y.tolist())
    if y.dtype.kind in "OT":
        return _encode_objects(y.tolist())
    y = np.asarray(y)
    return _encode_numbers(y) if y.dtype.kind in "biuf" else _encode_sortable(y)


def _map_in_threads(function: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
    """An elementwise function with integer results."""
    if len(y) <= _ROWS_PER_TASK:
        return function(y)
    result = np.empty(len(y), np.int64)
    run_all(lambda span: np.copyto(result[span], function(y[span])), spans(len(y), _ROWS_PER_TASK))
    return result


def _bounds(integers: Array) -> tuple[int, int]:
    """The minimum and the maximum of int64 values and 0."""
    if isinstance(integers, np.ndarray):
        # Seen as unsigned, a negative value is the largest: one pass serves the usual case.
        unsigned, step = integers.view(np.uint64), 4 * _ROWS_PER_TASK
        if len(unsigned) <= step:
            high = int(unsigned.max())
        else:
            high = int(max(run_all(lambda span: unsigned[span].max(), spans(len(unsigned), step))))
        if high < 2**63:
            return 0, high
    return min(int(integers.min()), 0), max(int(integers.max()), 0)


def _encode_numbers(y: Array) -> Encoded:
    xp = namespace(y)
    dtype = to_host(y[:0]).dtype if is_tensor(y) else y.dtype
    if xp is not np:
        integers = xp.astype(y, xp.int64, copy=False)
    elif dtype == np.int64:
        integers = y
    else:
        integers = _map_in_threads(lambda part: part.astype(np.int64), y)
    if np.can_cast(dtype, np.int64) or (integers == y).all():
        low, high = _bounds(integers)
        if high - low < max(y.shape[0], _SHORT_RANGE):
            values = np.arange(high - low + 1)
            if low < 0:  # The table is 0, 1, ..., high, low, ..., -1.
                values[high + 1 :] -= len(values)
            return Encoded(values.astype(dtype, copy=False), integers, has_negative=low < 0)
    if xp is np:
        return _encode_sortable(y)
    values, indices = xp.unique_inverse(integers if dtype.kind in "biu" else y)
    return Encoded(to_host(values), indices)


def _encode_sortable(y: np.ndarray) -> Encoded:
    """Like ``np.unique``, but only the rows whose value is missed by a sample are sorted."""
    common = np.unique(y[:: len(y) // _SAMPLE_ROWS or 1])
    if len(common) >= _SAMPLE_ROWS // 2:
        return Encoded(*np.unique(y, return_inverse=True))

    def find(part: np.ndarray) -> np.ndarray:
        found = common[:-1].searchsorted(part)
        return np.where(common[found] == part, found, -1)

    indices = _map_in_threads(find, y)
    missed = np.flatnonzero(indices < 0)
    if not len(missed):
        return Encoded(common, indices)
    rare, inverse = np.unique(y[missed], return_inverse=True)
    indices[missed] = len(common) + inverse
    return Encoded(np.concatenate([common, rare]), indices)


def _encode_objects(y: list[Any]) -> Encoded:
    try:
        positions = {value: position for position, value in enumerate(dict.fromkeys(y))}
    except TypeError:
        if any(isinstance(value, np.number) for value in y):  # A Decimal cannot compare to these.
            return _encode_objects([v.item() if isinstance(v, np.number) else v for v in y])
        raise ValueError(
            "y holds lists or other containers. Pass one label for each row, or a column for "
            "each target with per_target=True."
        ) from None
    return Encoded(list(positions), np.fromiter(map(positions.__getitem__, y), np.int64, len(y)))


def _encode_pandas(y: Any) -> Encoded:
    if isinstance(y.dtype, np.dtype) and y.dtype.kind in "biuf":
        return _encode_numbers(y.to_numpy())
    if columnar.is_dictionary(getattr(y.dtype, "pyarrow_dtype", None)):
        return _encode_arrow_dictionary(tables.wrap(sys.modules["pyarrow"].array(y)).to_native())
    categorical = y.dtype.name == "category"
    if categorical and len(y.dtype.categories) <= len(y):
        values, indices = [*y.dtype.categories.tolist(), None], y.array.codes.astype(np.int64)
        return Encoded(values, indices, bool(y.hasnans), categorical)
    try:
        indices, values = y.factorize(sort=categorical)
    except TypeError:  # Unhashable labels, which get their own message.
        return _encode_objects(y.tolist())
    return Encoded([*values.tolist(), None], indices, bool(y.hasnans), categorical)


def _encode_narwhals(y: Any) -> Encoded:
    nw = imported("narwhals.stable.v2")
    dtype, is_arrow = y.dtype, y.implementation.is_pyarrow()
    if is_arrow and columnar.is_dictionary(y.to_native().type):
        return _encode_arrow_dictionary(y.to_native())
    is_number = dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean
    if is_number and not arrow_frames.is_128_bits(y) and not y.null_count():
        return _encode_numbers(y.to_numpy())
    if dtype in (nw.Datetime, nw.Duration):
        encoded = _encode_sortable(y.to_numpy())
        if zone := getattr(dtype, "time_zone", None):  # NumPy has been given the times in UTC.
            return encoded._replace(values=[times.in_zone(time, zone) for time in encoded.values])
        return encoded
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        return _encode_objects(y.to_list())
    if is_arrow:  # Arrow cannot look up string views.
        y = tables.wrap(y.to_native().cast("large_string"))
    # An Enum sorts in its own order. A Polars Categorical shows none, and is sorted as text.
    distinct = y.unique().drop_nulls()
    values = distinct.sort().to_list() if dtype == nw.Enum else sorted(distinct.to_list())
    if not values:
        return Encoded([None], np.zeros(len(y), np.int64), categorical=dtype != nw.String)
    indices = y.replace_strict(values, list(range(len(values))), return_dtype=nw.Int64)
    if y.null_count():
        values, indices = [*values, None], indices.fill_null(len(values))
    return Encoded(values, indices.to_numpy(), categorical=dtype != nw.String)


def _encode_arrow_dictionary(y: Any) -> Encoded:
    """In the order of the dictionary; sorted where the chunks do not share one."""
    arrow, compute = imported("pyarrow"), imported("pyarrow.compute")
    y = arrow.chunked_array([chunk for chunk in y.chunks if len(chunk)])
    dictionary = y.chunk(0).dictionary
    shared = all(chunk.dictionary.equals(dictionary) for chunk in y.chunks[1:])
    if arrow.types.is_string_view(dictionary.type):  # Arrow cannot pick from string views.
        y = y.cast(arrow.dictionary(y.type.index_type, arrow.large_string()))
    if shared:
        keys = arrow.chunked_array([chunk.indices for chunk in y.chunks])
    else:
        keys = y.cast(y.type.value_type)
    distinct = keys.unique().drop_null().sort()
    indices = compute.index_in(keys, distinct).fill_null(len(distinct)).to_numpy()
    values = (y.chunk(0).dictionary.take(distinct) if shared else distinct).to_pylist()
    return Encoded([*values, None], indices.astype(np.int64), categorical=True)
