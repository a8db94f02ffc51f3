"""Batches that are added without waiting for the device, and checked when a result is needed.

Their classes are not known on the host, so they have sums of their own, with a row for each allowed
class. What an update would have refused is tallied on the device.
"""

from typing import NamedTuple

import array_api_compat as compat
import numpy as np

from xfscore import _engines
from xfscore._core.arrays import Array, add_at, copied, place_of, to_host
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, Features
from xfscore._inputs.targets import Tally
from xfscore._reductions.base import Sums, take_classes
from xfscore._state.checks import check_memory, check_values
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot

# The codes that follow those of the classes.
_IGNORED, _UNKNOWN, _BAD_WEIGHT = range(3)


class Deferred(NamedTuple):
    # The allowed labels, sorted, on the device.
    labels: Array
    sums: Sums
    # The weight of the rows with each code.
    weights: Array
    rows: int
    weighted: bool


def _is_int64(label: object) -> bool:
    return type(label) is int and abs(label) < 2**63


def is_possible(settings: Settings, earlier: Deferred | None, batch: Batch) -> bool:
    """Whether the batch's labels can be encoded on its device."""
    place, y = batch.X.place, batch.y
    if settings.allowed is None or settings.target == "none":
        return False
    if not (compat.is_array_api_obj(y) and place_of(y) == place):
        return False
    if not place.xp.isdtype(y.dtype, "integral") or y.dtype == place.xp.uint64:
        return False
    if earlier is not None:
        return place_of(earlier.labels) == place
    ignored = [] if settings.ignore_index is None else [settings.ignore_index]
    return all(map(_is_int64, [*settings.allowed, *ignored]))


def add(
    settings: Settings, earlier: Deferred | None, batch: Batch, engine: _engines.Engine
) -> Deferred:
    """``earlier`` with the batch added, as a new value."""
    X, place, reduction = batch.X, batch.X.place, settings.reduction
    if earlier is None:
        labels = np.array(sorted(settings.allowed or ()))
        check_memory(reduction, len(labels), batch.features, place)
        sums = reduction.zeros(place, len(labels), X.shape[1])
        earlier = Deferred(
            place.put(labels, place.index), sums, place.zeros(len(labels) + 3), 0, False
        )
    rows = _encode(earlier.labels, settings.ignore_index, batch)
    weights = copied(earlier.weights)
    one = place.xp.ones((), dtype=place.real, device=place.device)
    added = place.xp.broadcast_to(one, rows.codes.shape) if batch.weights is None else batch.weights
    add_at(weights, rows.codes, added)
    return Deferred(
        earlier.labels,
        _engines.add(engine, reduction, X, rows, earlier.sums),
        weights,
        earlier.rows + X.shape[0],
        earlier.weighted or batch.weights is not None,
    )


def _encode(labels: Array, ignored: int | None, batch: Batch) -> Rows:
    place, xp, weights, n_classes = batch.X.place, batch.X.place.xp, batch.weights, labels.shape[0]
    y = xp.astype(batch.y, place.index, copy=True)  # A copy is contiguous.
    found = xp.searchsorted(labels[:-1], y)
    codes = xp.where(labels[found] == y, found, n_classes + _UNKNOWN)
    if ignored is not None:
        codes = xp.where(y == ignored, n_classes + _IGNORED, codes)
    if weights is not None:
        codes = xp.where(weights == 0, n_classes + _IGNORED, codes)
        codes = xp.where((weights >= 0) & (weights < np.inf), codes, n_classes + _BAD_WEIGHT)
    return Rows(codes, n_classes, weights)


def check(settings: Settings, deferred: Deferred, features: Features) -> Snapshot | None:
    """Raises what the updates would have refused. None if no row counted."""
    place, weights = place_of(deferred.labels), to_host(deferred.weights)
    by_class, others = weights[:-3], weights[-3:]
    for code, what in [
        (_UNKNOWN, "a label that is not in classes"),
        (_BAD_WEIGHT, "a negative or non-finite sample_weight"),
    ]:
        if others[code] != 0:
            raise ValueError(
                f"An earlier batch had {what}. Correct it, and start again with new statistics."
            )
    seen = np.flatnonzero(by_class)
    if not len(seen):
        return None
    sums = take_classes(deferred.sums, place.put(seen, place.index))
    check_values(settings, sums, features)
    allowed = sorted(settings.allowed or ())
    tally = Tally(deferred.rows, float(by_class.sum()), deferred.weighted, declared=True)
    return Snapshot([allowed[code] for code in seen], sums, tally, features)
