"""Batches that are added without waiting for the device, and checked when a result is needed.

Their classes are not known on the host, so they have sums of their own, with a row for each code of
`KnownClasses`. What an update would have refused is tallied on the device.

A batch that has fewer rows than there are classes is added in place. Before that, the earlier value
gets a backup of the rows that may change. If the batch is never committed, that value stays in use,
and restores them.
"""

from typing import NamedTuple

import numpy as np

from xfscore import _engines
from xfscore._core.arrays import Array, added_at, copied, place_of, put_rows, to_host, writable
from xfscore._inputs import Batch, Features, known_classes
from xfscore._inputs.known_classes import BAD_WEIGHT, OTHER_CODES, UNKNOWN, KnownClasses
from xfscore._inputs.targets import Tally
from xfscore._reductions.base import Sums, map_fields, ready_to_add, take_classes
from xfscore._state.checks import check_memory, check_values
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot


class Backup(NamedTuple):
    """The sums at some codes. A code that repeats has the same sums each time."""

    codes: Array
    sums: Sums


class Deferred(NamedTuple):
    classes: KnownClasses
    sums: Sums
    # The weight of the rows with each code.
    weights: Array
    # What batches that were added to this value have overwritten.
    backups: list[Backup]
    # The weight of a row without one, kept on the device to spare each batch an operation.
    one: Array
    rows: int = 0
    weighted: bool = False


def is_possible(settings: Settings, earlier: Deferred | None, batch: Batch) -> bool:
    """Whether the batch's labels can be encoded on its device."""
    place = batch.X.place
    if settings.allowed is None or settings.target == "none" or settings.per_target:
        return False
    if not known_classes.holds_integers(batch.y, place):
        return False
    if earlier is not None:
        return place_of(earlier.weights) == place
    return known_classes.are_integers(settings.allowed, settings.ignore_index)


def add(
    settings: Settings, earlier: Deferred | None, batch: Batch, engine: _engines.Engine
) -> Deferred:
    """``earlier`` with the batch added. It stays valid until the new value is used instead."""
    X, earlier = batch.X, earlier or _empty(settings, batch)
    rows, sums = earlier.classes.encode(batch.y, batch.weights), _restored(earlier)
    if X.shape[0] < rows.n_classes:
        earlier.backups.append(Backup(rows.codes, take_classes(sums, rows.codes)))
    else:
        sums = map_fields(copied, sums)
    sums, rows = ready_to_add(settings.reduction, sums, rows)
    sums = _engines.add_in_place(engine, settings.reduction, X, rows, sums)
    weighted = batch.weights is not None
    added = batch.weights if weighted else X.place.xp.broadcast_to(earlier.one, rows.codes.shape)
    return earlier._replace(
        sums=sums,
        weights=added_at(earlier.weights, rows.codes, added),
        backups=[],
        rows=earlier.rows + X.shape[0],
        weighted=earlier.weighted or weighted,
    )


def _empty(settings: Settings, batch: Batch) -> Deferred:
    place, reduction = batch.X.place, settings.reduction
    classes = KnownClasses.of(settings.allowed or (), settings.ignore_index)
    check_memory(reduction, classes.n_classes, batch.features, place)
    n_codes = classes.n_classes + len(OTHER_CODES)
    sums = reduction.zeros(place, n_codes, batch.X.shape[1])
    return Deferred(classes.at(place), sums, place.zeros(n_codes), [], place.zeros(1) + 1)


def _restored(deferred: Deferred) -> Sums:
    """The sums, without the batches that were added to them but not committed."""
    sums = deferred.sums
    for codes, saved in deferred.backups:
        pairs = zip(sums, saved, strict=True)
        sums = type(sums)(*(put_rows(writable(field), codes, old) for field, old in pairs))
    return sums


def copy(deferred: Deferred) -> Deferred:
    """A value that shares nothing that can change."""
    with place_of(deferred.weights).computing():
        own = deferred._replace(sums=map_fields(copied, deferred.sums))
        return own._replace(sums=_restored(own), backups=[])


def check(settings: Settings, deferred: Deferred, features: Features) -> Snapshot | None:
    """Raises what the updates would have refused. None if no row counted."""
    place, n_classes = place_of(deferred.weights), deferred.classes.n_classes
    by_class, others = np.split(to_host(deferred.weights), [n_classes])
    for code, what in [
        (UNKNOWN, "a label that is not in classes"),
        (BAD_WEIGHT, "a negative or non-finite sample_weight"),
    ]:
        if others[code] != 0:
            raise ValueError(
                f"An earlier batch had {what}. Correct it, and start again with new statistics."
            )
    seen = np.flatnonzero(by_class)
    if not len(seen):
        return None
    # Backups may be those of an update that is still running, whose batch must not be undone.
    committed = copy(deferred) if deferred.backups else deferred
    sums = take_classes(committed.sums, place.put(seen, place.index))
    check_values(settings, sums, features)
    allowed = sorted(settings.allowed or ())
    tally = Tally(deferred.rows, float(by_class.sum()), deferred.weighted, declared=True)
    return Snapshot([allowed[code] for code in seen], sums, tally, features)
