"""The usual labels on a device, small whole numbers, read with a single wait for it.

Each row that counts sets the flag of its label in a table of fixed size. The table travels to the
host together with the number of those rows and a summary of the weights. Whatever is unusual, or
wrong, is left to the general reader.
"""

from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import (
    Array,
    Place,
    has_scatter,
    mark,
    numpy_dtype,
    place_of,
    replace_where,
    to_host_together,
)

# The labels that have a flag. Negative ones count from the end of the table, as indices do.
_LOWEST, _HIGHEST = -128, 2**16 - 1
# The flags of all other labels, and of the rows that do not count.
_TOO_LOW, _TOO_HIGH, _DROPPED = _LOWEST - 1, _HIGHEST + 1, _LOWEST - 2
_FLAGS = _TOO_HIGH + 1 - _DROPPED
_DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"}


class Survey(NamedTuple):
    """The sorted classes, each row's position among them or -1, and the rows that count."""

    classes: list[Any]
    codes: Array
    rows: int
    weight: float


def survey(y: Any, weights: Array | None, ignored: Any, place: Place) -> Survey | None:
    """None if the labels or the weights need the general reader."""
    if not _is_usual(y, ignored, place):
        return None
    xp, labels = place.xp, place.xp.astype(y, place.index, copy=False)
    positions = labels.clip(_TOO_LOW, _TOO_HIGH)
    if numpy_dtype(y).kind == "f":
        positions = replace_where(positions, labels != y, _TOO_HIGH)
        labels = y
    dropped = None if ignored is None else labels == ignored
    if weights is not None:
        dropped = weights == 0 if dropped is None else dropped | (weights == 0)
    totals = []
    if dropped is not None:
        positions = replace_where(positions, dropped, _DROPPED)
        totals.append(xp.sum(dropped))
    if weights is not None:
        totals += [xp.sum(replace_where(weights, dropped, 0.0)), xp.min(weights), xp.max(weights)]
    flags = xp.zeros(_FLAGS, dtype=xp.bool, device=place.device)
    mark(flags, positions)

    flags, *totals = to_host_together(flags, *totals)
    rows = y.shape[0] - (0 if dropped is None else int(totals[0]))
    if not rows or flags[_TOO_LOW] or flags[_TOO_HIGH]:
        return None
    if weights is not None and not (totals[2] >= 0 and totals[3] < np.inf):
        return None
    present = np.append(flags[_LOWEST:].nonzero()[0] + _LOWEST, flags[:_TOO_HIGH].nonzero()[0])
    codes = positions
    if flags[_DROPPED] or (present[0], present[-1]) != (0, len(present) - 1):
        table = np.full(max(present[-1], 0) + 1 - _DROPPED, -1)
        table[present] = np.arange(len(present))
        codes = place.put(table, place.index)[positions]
    weight = rows if weights is None else totals[1]
    return Survey(present.astype(numpy_dtype(y)).tolist(), codes, rows, float(weight))


def _is_usual(y: Any, ignored: Any, place: Place) -> bool:
    """Whether y holds plain numbers at ``place``, which compare exactly with ``ignored``."""
    if place.xp is np or not (has_scatter(y) and place_of(y) == place):
        return False
    exact = ignored is None or (type(ignored) is int and abs(ignored) <= 2**24)
    return exact and str(y.dtype).removeprefix("torch.") in _DTYPES
