"""The y of a score of bins, as classes. A continuous y is cut into bins, as a column is."""

from decimal import Decimal
from typing import Any

import numpy as np

from xfscore._core.arrays import HOST, Array, namespace
from xfscore._core.matrix import Dense, as_column
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, any_column, labels, tables, targets
from xfscore._inputs.targets import Targets
from xfscore._reductions.bins import BinReduction, BinRows
from xfscore._reductions.edges import find_edges
from xfscore._scores.classes import check_comparable, looks_continuous
from xfscore._scores.summary import NO_ROWS
from xfscore._state.settings import Settings


def read_target(settings: Settings, batch: Batch, bins: int, continuous: bool | None) -> Targets:
    """From a batch with a single target."""
    declared = settings.allowed is not None or continuous is not None
    if continuous or (not declared and _may_hold_fractions(batch.y)):
        found = _as_numbers(batch, settings.ignore_index)
        values, xp = found.rows.target, namespace(found.rows.target)
        if continuous or not xp.all(values == xp.floor(values)):
            return _cut(batch, found, bins)
    return _as_classes(settings, batch, declared)


def _as_classes(settings: Settings, batch: Batch, declared: bool) -> Targets:
    found = settings._replace(target="classes", per_target=False).read_targets(batch)
    if found is None or found.classes is None:
        raise ValueError(NO_ROWS)
    # A concept that is on no row or on all is neutral.
    if not (settings.per_target and found.classes in ([0], [1])):
        check_comparable(found.classes, settings.ignore_index)
    is_time = _holds_times(batch.y)
    numbers = list(range(len(found.classes))) if is_time else found.classes
    if not declared and looks_continuous(numbers, found.tally):
        raise ValueError(
            f"y has {len(numbers)} distinct {'times' if is_time else 'numbers'} in "
            f"{found.tally.rows} rows. Pass continuous=True if they are quantities, or "
            "continuous=False if they are classes."
        )
    return found


def _as_numbers(batch: Batch, ignore_index: Any) -> Targets:
    place, n = batch.X.place, batch.X.shape[0]
    # A device without float64 would round y.
    source = HOST if place.real == place.xp.float32 else place
    weights = None if batch.weights is None else source.put(batch.weights, source.real)
    y, ignored = _times_as_numbers(batch.y, ignore_index)
    without_x = Batch(Dense((n, 1), source, None), y, weights, batch.features)
    if (found := targets.read(without_x, "continuous", ignored, None)) is None:
        raise ValueError(NO_ROWS)
    return found


def _cut(batch: Batch, continuous: Targets, bins: int) -> Targets:
    """y's bins as its classes."""
    place, rows = batch.X.place, BinRows(continuous.rows)
    values: Array = continuous.rows.target
    edges = find_edges(as_column(values), rows, bins, is_levels=np.zeros(1, bool))
    if not (n_edges := int(edges.sizes[0])):
        raise ValueError("y is constant, so no feature can tell anything about it.")
    bin_of_row = BinReduction(edges=edges.table(slice(0, 1))).bins_of(values[None, :])[0, :]
    codes = place.put(namespace(values).where(rows.counts, bin_of_row, -1), place.index)
    classes = list(range(n_edges + 1))
    return Targets(Rows(codes, len(classes), batch.weights), classes, continuous.tally)


def _holds_times(y: Any) -> bool:
    name = str(y.dtype).lower()
    is_time = any(word in name for word in ("date", "time", "duration", "period"))
    return is_time and not _is_coded(name)


def _is_coded(dtype_name: str) -> bool:
    """Whether the dtype is one of categories, whose name may hold that of their values."""
    return any(word in dtype_name for word in ("categor", "dictionary", "enum", "interval"))


def _may_hold_fractions(y: Any) -> bool:
    """Whether y has a dtype of floats, or holds objects that are all numbers, floats among them."""
    name = str(y.dtype).lower()
    if name == "object" and (isinstance(y, np.ndarray) or tables.is_pandas(y)):
        objects = y.tolist()
        types = set(map(type, objects))
        if any(issubclass(kind, str | bytes) for kind in types):
            return False
        return any(isinstance(v, float | np.floating | Decimal) and v == v for v in objects)
    return not _is_coded(name) and any(kind in name for kind in ("float", "double", "decimal"))


def _times_as_numbers(y: Any, ignored: Any) -> tuple[Any, Any]:
    """A y of dates or durations as floats in their order. Any other stays as it is."""
    if not _holds_times(y):
        return y, ignored
    if ignored is not None and not labels.is_null(ignored) and ignored != labels.PADDING:
        raise TypeError(
            f"ignore_index={ignored!r} cannot be used with a continuous y of times. Make those "
            "rows null, and pass ignore_index=numpy.nan."
        )
    values = any_column.read(y).values
    ranks = np.unique(values, return_inverse=True)[1]
    return np.where(values == values, ranks, np.nan), ignored and np.nan
