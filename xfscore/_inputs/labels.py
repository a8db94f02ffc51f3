"""Class labels of any kind as small integers, computed where the labels are."""

import datetime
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
from xfscore._core.threads import run_all, spans
from xfscore._inputs import tables

# Labels that are converted by one thread at a time.
_CHUNK = 1 << 18


class Factors(NamedTuple):
    """The classes that occur, sorted, and the entry of a table of ``size`` that each row points to.

    ``keys`` holds the entry of each class. Negative pointers count from the end of the table.
    """

    classes: list[Any]
    keys: list[int]
    size: int
    pointers: Array
    # Whether some rows point to an entry of no class.
    skips: bool
    # For a categorical y: the classes in the order of its categories.
    categories: list[Any] | None = None

    def codes(self, slots: list[int], place: Place) -> Array:
        """For each row the slot of its class, or -1 where the row is left out."""
        if slots == self.keys and not self.skips:
            return place.put(self.pointers, place.index)
        table = np.full(self.size, -1)
        table[self.keys] = slots
        if not isinstance(self.pointers, np.ndarray):
            return place.put(table, place.index)[self.pointers]
        return place.put(_mapped(table.take, self.pointers), place.index)


def _mapped(function: Any, values: np.ndarray) -> np.ndarray:
    """An elementwise function with integer results, on several threads."""
    if len(values) <= _CHUNK:
        return function(values)
    result = np.empty(len(values), np.int64)
    run_all(
        lambda span: np.copyto(result[span], function(values[span])), spans(len(values), _CHUNK)
    )
    return result


def _range(values: Array) -> tuple[int, int]:
    """Bounds on int64 values that include 0."""
    if not isinstance(values, np.ndarray):
        return min(int(values.min()), 0), max(int(values.max()), 0)
    # Seen as unsigned, a negative value is the largest: one pass serves the usual case.
    unsigned = values.view(np.uint64)
    high = int(max(run_all(lambda span: unsigned[span].max(), spans(len(values), 4 * _CHUNK))))
    return (0, high) if high < 2**63 else (int(values.min()), max(int(values.max()), 0))


def _from_numbers(y: Array) -> tuple[Any, Array, bool]:
    """The table's values, each row's pointer into it, and whether any pointer is negative."""
    xp = namespace(y)
    dtype, whole = to_host(y[:0]).dtype if is_tensor(y) else y.dtype, y
    if xp is not np:
        whole = xp.astype(y, xp.int64, copy=False)
    elif dtype != np.int64:
        whole = _mapped(lambda part: part.astype(np.int64), y)
    # Whole numbers in a short range point into the table as they are.
    if np.can_cast(dtype, np.int64) or (whole == y).all():
        low, high = _range(whole)
        if high - low < max(y.shape[0], 1 << 15):
            values = np.arange(high - low + 1)
            if low:
                values[high + 1 :] -= len(values)
            return values.astype(dtype, copy=False), whole, low < 0
    if xp is np:
        return *_by_search(y), False
    values, pointers = xp.unique_inverse(y if dtype.kind == "f" else whole)
    return to_host(values), pointers, False


def _by_search(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``np.unique`` with its inverse, without sorting all rows when a sample shows the classes."""
    values = np.unique(y[:: len(y) // 1024 or 1])
    if len(values) < 512:

        def find(part: np.ndarray) -> np.ndarray:
            found = values[:-1].searchsorted(part)
            return np.where(values[found] == part, found, -1)

        pointers = _mapped(find, y)
        missed = np.flatnonzero(pointers < 0)
    else:
        values, pointers, missed = values[:0], np.empty(len(y), np.int64), np.arange(len(y))
    if len(missed):
        rare, inverse = np.unique(y[missed], return_inverse=True)
        pointers[missed] = len(values) + inverse
        values = np.concatenate([values, rare])
    return values, pointers


def _from_objects(y: list[Any]) -> tuple[list[Any], np.ndarray]:
    try:
        keys = {value: key for key, value in enumerate(dict.fromkeys(y))}
    except TypeError:
        raise ValueError(
            "y holds lists or other containers. Pass one label for each row, and score several "
            "targets one at a time."
        ) from None
    return list(keys), np.fromiter(map(keys.__getitem__, y), np.int64, len(y))


def _from_column(y: Any) -> tuple[Any, Array, bool]:
    """A pandas or Narwhals column, through its own hashing unless it holds plain numbers."""
    if tables.is_pandas(y):
        if isinstance(y.dtype, np.dtype) and y.dtype.kind in "biuf":
            return _from_numbers(y.to_numpy())
        try:
            pointers, values = y.factorize()
        except TypeError:  # Containers as labels, which get their own message.
            return *_from_objects(y.tolist()), False
        return [*values.tolist(), None], pointers, bool(y.hasnans)
    import narwhals.stable.v2 as nw

    simple = y.dtype.is_float() or y.dtype.is_integer() or y.dtype == nw.Boolean
    if simple and y.dtype not in (nw.Int128, nw.UInt128) and not y.null_count():
        return _from_numbers(y.to_numpy())
    if y.implementation.is_pyarrow() and y.dtype == nw.Categorical:
        y = tables.wrap(y.to_native().cast(y.to_native().type.value_type))
    if y.implementation.is_pyarrow() and y.dtype == nw.String:  # Arrow cannot look up views.
        y = tables.wrap(y.to_native().cast("large_string"))
    if y.dtype in (nw.Datetime, nw.Duration):  # Python's objects would lose the nanoseconds.
        return *_by_search(y.to_numpy()), False
    if y.null_count() or y.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return *_from_objects(y.to_list()), False
    values = y.unique().to_list()
    pointers = y.replace_strict(values, list(range(len(values))), return_dtype=nw.Int64)
    return values, pointers.to_numpy(), False


def _factorize(y: Any, place: Place) -> tuple[Any, Array, bool]:
    if not isinstance(y, np.ndarray):
        if not compat.is_array_api_obj(y):
            return _from_column(y)
        here = place.xp is not np and has_scatter(y) and place_of(y) == place
        if here and not str(y.dtype).endswith(("uint64", "complex64", "complex128")):
            return _from_numbers(y)
        y = to_host(y)
    if y.dtype.kind == "c":
        raise TypeError(f"y holds {y.dtype} values. Pass integers, floats or strings as labels.")
    if y.dtype.kind in "OT" or (type(y) is not np.ndarray and np.ma.is_masked(y)):
        return *_from_objects(y.tolist()), False
    y = np.asarray(y)
    return _from_numbers(y) if y.dtype.kind in "biuf" else (*_by_search(y), False)


def _used(pointers: Array, size: int) -> np.ndarray:
    """The entries of the table that some row points to."""
    place = place_of(pointers)
    flags = place.xp.zeros(size, dtype=place.xp.bool, device=place.device)
    step = pointers.shape[0] // (32 * size) if place.xp is np else 0
    if step > 1:  # A sample that shows every entry, or all but an unused 0, spares a pass.
        mark(flags, pointers[::step])
    if step <= 1 or not (flags[1:].all() and (flags[0] or pointers.all())):
        mark(flags, pointers)
    return to_host(flags).nonzero()[0]


def is_null(label: Any) -> bool:
    same = label == label  # pandas.NA gives neither True nor False.
    return label is None or not (same is True or same is np.True_)


def in_order(labels: Any, name: str = "y") -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:
        kinds = {type(label).__name__: label for label in labels}
        shown = " and ".join(f"{label!r} ({kind})" for kind, label in kinds.items())
        raise TypeError(f"{name} mixes labels such as {shown}. Convert them to one type.") from None


def scalar(label: Any) -> Any:
    """A NumPy scalar as a Python one, except for times, which would lose their unit."""
    return label.item() if isinstance(label, np.generic) and label.dtype.kind not in "Mm" else label


def plain(values: Any) -> list[Any]:
    """Labels as Python objects, and dates as NumPy's."""
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OMm":
        return values.tolist()
    # Python's dates equal NumPy's, but have other hashes.
    return [np.datetime64(v) if type(v) is datetime.date else scalar(v) for v in values]


def as_in(y: Any, label: Any) -> Any:
    """A label as y's dtype holds it, so that it matches where ``y == label`` does."""
    if not (isinstance(label, int | float) and abs(label) < 2**128):
        return label
    name = str(y.dtype).lower()
    if name.endswith("bfloat16"):
        return float(namespace(y).asarray(label, dtype=y.dtype))
    for dtype, names in (np.float16, ("float16", "halffloat")), (np.float32, ("float32", "float[")):
        if any(part in name for part in names):
            return float(dtype(label))
    return label


def factors(y: Any, place: Place, ignored: Any, kept: Array | None) -> Factors:
    """The classes of the rows that count: those in ``kept`` whose label is not ``ignored``."""
    (values, pointers, wraps), ignored = _factorize(y, place), as_in(y, ignored)
    size, skips = len(values), wraps
    if kept is not None:
        here = place_of(pointers)
        kept = kept if here == place else to_host(kept)
        pointers = here.xp.where(kept, pointers % size if wraps else pointers, size)
        size, skips = size + 1, True
    used = _used(pointers, size)
    used = used if kept is None else used[used < len(values)]
    keys = used.tolist()
    ordered = isinstance(values, np.ndarray) and values.dtype.kind in "biu"
    labels = plain(
        values[used] if isinstance(values, np.ndarray) else [values[key] for key in keys]
    )
    for key, label in () if ordered else zip(keys, labels, strict=True):
        if is_null(label) and not (ignored is not None and is_null(ignored)):
            nulls = [key for key, label in zip(keys, labels, strict=True) if is_null(label)]
            row = np.isin(to_host(pointers) % size, nulls).argmax()
            raise ValueError(
                f"y is NaN or null in row {row}. Drop the rows without a label, or give them one "
                "and pass it as ignore_index."
            )
    if ignored is not None or not ordered or wraps:
        pairs, ignored = zip(labels, keys, strict=True), None if is_null(ignored) else ignored
        found = {label: key for label, key in pairs if not is_null(label) and label != ignored}
        skips = skips or len(found) < len(labels)
        labels = in_order(found)
        keys = [found[label] for label in labels]
    return Factors(labels, keys, size, pointers, skips)
