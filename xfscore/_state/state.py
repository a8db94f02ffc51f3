"""The state of a stream, and the functions that give the next state.

A batch is in or out whole, whatever is raised and whenever. The functions that add rows write to
nothing that the earlier state shows. They reduce the batch for its own classes, check the result,
and return it as the ``patch`` of a new state. The owner commits by one assignment. Only then does
`apply_patch` write into the sums, and if that is interrupted, it can be done again.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xfscore import _engines
from xfscore._core.arrays import Array, Place, copied, namespace, place_of, put_rows, writable
from xfscore._core.matrix import Compressed
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, Features
from xfscore._inputs.targets import Tally, Targets, unchecked_continuous
from xfscore._reductions.base import (
    Reduction,
    Sums,
    alike,
    map_fields,
    map_sums,
    merge_by_panels,
    moved_to,
    panels_of,
    ready_to_add,
    take_classes,
    take_columns,
)
from xfscore._state import deferred, queued
from xfscore._state.checks import check_memory, check_values
from xfscore._state.class_index import ClassIndex
from xfscore._state.deferred import Deferred
from xfscore._state.queued import Queue
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot

# Writes a batch into the sums, in place where their library can, and returns them. Calling it again
# changes nothing.
Patch: TypeAlias = Callable[[Sums], Sums]

# With fewer rows than this for each class, a batch is smaller than the sums of its classes.
_ROWS_PER_CELL = 4


class State(NamedTuple):
    """A state shares its arrays with the next, and is of no use once that has been committed."""

    settings: Settings
    class_index: ClassIndex
    features: Features | None = None
    # A row for each slot, and maybe spare ones. Rows without classes have a single slot.
    sums: Sums = None
    tally: Tally = Tally()
    y_offset: float = 0.0
    patch: Patch | None = None
    deferred: Deferred | None = None
    # Rows that are in the tally and the class index, but not yet in the sums.
    queue: Queue | None = None


def empty(settings: Settings) -> State:
    if not settings.reduction.mergeable:
        raise TypeError("This score needs all rows at once, and cannot be computed batch by batch.")
    return State(settings, ClassIndex({}, 0))


def apply_patch(state: State) -> State:
    """The same state without a patch, which is written into its sums."""
    if state.patch is None:
        return state
    with place_of(state.sums.count).computing():
        return state._replace(sums=state.patch(state.sums), patch=None)


def _put_classes(slots: Array, new: Sums, sums: Sums) -> Sums:
    return map_fields(lambda field, values: put_rows(writable(field), slots, values), sums, new)


def copy(state: State) -> State:
    """A state that shares nothing that can change."""
    sums = state.sums and map_fields(copied, state.sums)
    index, unchecked = state.class_index.copy(), state.deferred and deferred.copy(state.deferred)
    return apply_patch(state._replace(class_index=index, sums=sums, deferred=unchecked))


def add_batch(state: State, batch: Batch) -> State:
    """The state with a batch added. Its sums follow the batch to its device."""
    if batch.X.shape[0] == 0:
        return state
    settings, features = state.settings, _joined(state.features, batch.features)
    n_targets = batch.y.values.shape[1] if settings.per_target else 1
    engine = _engines.choose(
        settings.reduction, batch.X, settings.engine, state.tally.rows, n_targets
    )
    with batch.X.place.computing():
        if engine == "triton" and deferred.is_possible(settings, state.deferred, batch):
            unchecked = deferred.add(settings, state.deferred, batch, engine)
            return state._replace(features=features, deferred=unchecked)
        batch = batch if features is batch.features else batch._replace(features=features)
        if engine == "triton" and _sums_show_bad_y(settings, batch):
            return _add_unchecked_y(state, batch, engine)
        targets = settings.read_targets(batch, None if state.sums is None else state.y_offset)
        return state if targets is None else add_targets(state, batch, targets, engine)


def _sums_show_bad_y(settings: Settings, batch: Batch) -> bool:
    """Whether every entry of a continuous y enters the sums, so that NaN there is refused."""
    if settings.per_target:
        return False
    drops_rows = batch.weights is not None or settings.ignore_index is not None
    return settings.target == "continuous" and not (drops_rows or settings.reduction.omit)


def _add_unchecked_y(state: State, batch: Batch, engine: _engines.Engine) -> State:
    """Spares the wait for a check of y, which is made only if the sums are refused."""
    try:
        return add_targets(state, batch, unchecked_continuous(batch, state.y_offset), engine)
    except ValueError as error:
        refused = error
    state.settings.read_targets(batch)
    raise refused


def add_targets(state: State, batch: Batch, targets: Targets, engine: _engines.Engine) -> State:
    """The part of `add_batch` that follows the reading of the targets."""
    X, rows, reduction = batch.X, targets.rows, state.settings.reduction
    state, listed = _with_slots(state, targets.classes, batch.features, X.place)
    state = _with_capacity(state)
    slots = None if state.sums is None else _slot_array(listed, state.sums, X.place)
    if state.sums is None:
        sums = _engines.reduce(engine, reduction, X, rows)
    elif isinstance(X, Compressed) and queued.can_wait(state.settings, state.sums, X, rows):
        return _enqueued(state, X, targets, slots, engine)
    else:
        earlier, rows = ready_to_add(reduction, state.sums, rows)
        state = state if earlier is state.sums else state._replace(sums=earlier)
        if slots is not None and (patch := _batch_as_patch(state, batch, rows, slots, engine)):
            return state._replace(patch=patch, tally=state.tally.plus(targets.tally))
        sums = _engines.add(engine, reduction, X, rows, earlier, slots, state.tally.rows)
    check_values(state.settings, sums, batch.features)
    return _patched(state, slots, sums, targets.tally, targets.y_offset)


def _enqueued(
    state: State, X: Compressed, targets: Targets, slots: Array | None, engine: _engines.Engine
) -> State:
    if state.queue is not None and not queued.takes(state.queue, state.sums, X):
        state = _without_queue(state)
    rows = targets.rows if slots is None else _at_slots(targets.rows, slots, state.sums)
    queue = queued.append(state.queue, X, rows, engine)
    return state._replace(queue=queue, tally=state.tally.plus(targets.tally))


def _without_queue(state: State) -> State:
    """The same state, with its queue added to new sums."""
    if state.queue is None or state.features is None:
        return state
    with place_of(state.sums.count).computing():
        sums = queued.added_to(state.settings.reduction, state.sums, state.queue)
        check_values(state.settings, sums, state.features)
    return state._replace(sums=sums, queue=None)


def _at_slots(rows: Rows, slots: Array, sums: Sums) -> Rows:
    """The rows with the slots of their classes for codes."""
    codes = namespace(slots).where(rows.codes < 0, -1, slots[rows.codes])
    return rows._replace(codes=codes, n_classes=sums.count.shape[0])


def _batch_as_patch(
    state: State, batch: Batch, rows: Rows, slots: Array, engine: _engines.Engine
) -> Patch | None:
    """For a batch that is smaller than the sums it touches: the batch itself, after a check."""
    X, xp, reduction, sums = batch.X, batch.X.place.xp, state.settings.reduction, state.sums
    if xp is not np or state.settings.per_target or X.shape[0] >= _ROWS_PER_CELL * rows.n_classes:
        return None
    patch = _engines.as_patch(engine, reduction, X, _at_slots(rows, slots, sums))
    if patch is not None:
        as_one_class = rows._replace(codes=np.minimum(rows.codes, 0), n_classes=1)
        trial = _engines.reduce(engine, reduction, X, as_one_class)
        check_values(state.settings, trial, batch.features)
    return patch


def add_snapshot(state: State, part: Snapshot | None, place: Place | None = None) -> State:
    """The state with the rows of a snapshot added: at ``place``, or else where its sums are.

    Its sums are new. The snapshot's classes need not be sorted.
    """
    if part is None:
        return state
    state.settings.check_allowed(part.classes)
    features = _joined(state.features, part.features)
    if place is None:
        place = place_of((state.sums or part.sums).count)
        features = features._replace(wrapper=(state.features or features).wrapper)
    with place.computing():
        if state.sums is not None:
            part = part.with_y_offset(state.y_offset)
        state, slots = _with_slots(state, part.classes, features, place)
        sums = moved_to(part.sums, place)
        if state.sums is not None:
            sums = _merged(state, sums, slots)
        elif sums is part.sums:
            sums = map_fields(copied, sums)
    return _patched(state, None, sums, part.tally, part.y_offset)


def _merged(state: State, sums: Sums, slots: list[int]) -> Sums:
    """The state's sums, merged with further ones at some slots. Temporaries are a panel's size."""
    reduction, place = state.settings.reduction, place_of(sums.count)
    (earlier, sums), n_slots = alike(reduction, state.sums, sums), max(state.class_index.size, 1)
    at = _slot_array(slots, earlier, place)
    if at is None:
        return merge_by_panels(reduction, earlier, sums)

    def of_panel(panel: slice) -> Sums:
        # Copied twice, so that a device does not hold the copy while it merges.
        resized = partial(_resized, reduction, take_columns(earlier, panel), n_slots)
        both = reduction.merge(take_classes(resized(), at), take_columns(sums, panel))
        return _put_classes(at, both, resized())

    larger = earlier if len(slots) < earlier.count.shape[0] else sums
    return map_sums(of_panel, panels_of(larger), place)


def adopt(settings: Settings, part: Snapshot | None) -> State:
    """The state of a snapshot that nobody else holds, whose sums therefore need no copy."""
    state = empty(settings)
    if part is None:
        return state
    state, _ = _with_slots(state, part.classes, part.features, place_of(part.sums.count))
    return _patched(state, None, part.sums, part.tally, part.y_offset)


def merge(state: State, part: Snapshot | None, place: Place | None = None) -> State:
    """Like `add_snapshot`, but the result is a state of its own, and the first stays usable."""
    if part is None:
        return copy(state)
    return add_snapshot(state._replace(class_index=state.class_index.copy()), part, place)


def merge_snapshots(settings: Settings, parts: Iterable[Snapshot | None]) -> Snapshot | None:
    state = empty(settings)
    for part in parts:
        state = add_snapshot(state, part)
    return snapshot(state)


def check_deferred(state: State) -> State:
    """The state with its queued and deferred batches added, which waits for their device."""
    state = _without_queue(state)
    if state.deferred is None or state.features is None:
        return state
    place = place_of(state.deferred.weights)
    with place.computing():
        part = deferred.check(state.settings, state.deferred, state.features)
    # A signal handler may get here in the middle of an update, which goes on with the given state.
    return merge(state._replace(deferred=None), part, place)


def snapshot(state: State) -> Snapshot | None:
    """What a state without a patch or deferred batches holds; None if it has no rows."""
    unsorted, slots = unsorted_snapshot(state)
    if unsorted is None or slots is None:
        return unsorted
    with place_of(slots).computing():
        return unsorted._replace(sums=take_classes(unsorted.sums, slots))


def unsorted_snapshot(state: State) -> tuple[Snapshot | None, Array | None]:
    """`snapshot` without a copy of the sums, and where in them its classes lie, unless in order."""
    state = _without_queue(state)
    if state.sums is None or state.features is None:
        return None, None
    classes, slots = state.class_index.sorted() if state.class_index.size else (None, [0])
    place = place_of(state.sums.count)
    with place.computing():
        chosen = _slot_array(slots, state.sums, place)
    return Snapshot(classes, state.sums, state.tally, state.features, state.y_offset), chosen


def in_order_of_arrival(state: State) -> Snapshot | None:
    """`snapshot` without a copy of the sums, whose classes are then not sorted."""
    part, slots = unsorted_snapshot(state)
    if part is None or slots is None:
        return part
    classes = state.class_index.in_order_of_arrival()
    return part._replace(classes=classes, sums=take_classes(part.sums, slice(0, len(classes))))


def _joined(earlier: Features | None, later: Features) -> Features:
    return later if earlier is None else earlier.joined(later)


def _slot_array(slots: list[int], sums: Sums, place: Place) -> Array | None:
    """The slots on the device; None if they are all rows of the sums, in order."""
    if len(slots) == sums.count.shape[0] and slots == list(range(len(slots))):
        return None
    return place.put(np.array(slots), place.index)


def _with_slots(
    state: State, classes: list[Any] | None, features: Features, place: Place
) -> tuple[State, list[int]]:
    """The state with a slot for each class and its sums at ``place``, and those slots.

    The sums may lack rows for the new slots.
    """
    index, slots, sums = state.class_index, [0], state.sums
    if sums is not None and (classes is None) != (index.size == 0):
        raise ValueError("y is given for some batches only. Pass it for all or for none.")
    if classes is not None:
        index, slots = index.encode(classes)
    if sums is None or index.size > sums.count.shape[0]:
        check_memory(state.settings.reduction, max(index.size, 1), features, place)
    if sums is not None and place_of(sums.count) != place:
        state = _without_queue(state)
        sums = moved_to(state.sums, place)
    return state._replace(class_index=index, features=features, sums=sums), slots


def _with_capacity(state: State) -> State:
    """The state with a row of its sums for each slot."""
    if state.sums is None or state.class_index.size <= (capacity := state.sums.count.shape[0]):
        return state
    # Spare rows keep the copying at a constant cost for each new class.
    capacity = max(state.class_index.size, capacity + capacity // 2)
    return state._replace(sums=_resized(state.settings.reduction, state.sums, capacity))


def _resized(reduction: Reduction, sums: Sums, n_slots: int) -> Sums:
    """A copy of the sums, cut to so many rows or padded with those of empty classes."""
    place, n_kept = place_of(sums.count), min(sums.count.shape[0], n_slots)
    zeros = reduction.zeros(place, n_slots - n_kept, sums[-1].shape[-1])
    parts = alike(reduction, take_classes(sums, slice(0, n_kept)), zeros)
    return map_fields(lambda *fields: place.xp.concat(fields), *parts)


def _patched(state: State, slots: Array | None, sums: Sums, added: Tally, y_offset: float) -> State:
    tally = state.tally.plus(added)
    if slots is None:
        return state._replace(sums=sums, tally=tally, y_offset=y_offset)
    return state._replace(patch=partial(_put_classes, slots, sums), tally=tally, y_offset=y_offset)
