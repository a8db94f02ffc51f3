"""The statistics of all ``torch.distributed`` ranks together.

Each rank pools one share of the K x d cells and hands the result to the others. A cell is thus
computed once, which gives every rank the same bits, and neither a rank's memory nor its traffic
grows with the number of ranks times K d.
"""

import pickle
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from xfscore._core.arrays import HOST, Array, Place, is_tensor, place_of
from xfscore._reductions.base import Reduction, Sums, alike, moved_to, take_columns
from xfscore._state.ranks import Ranks
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot
from xfscore._state.state import merge_snapshots


def _outline(own: Snapshot | None) -> Snapshot | None:
    """The snapshot with one column of sums, on the host: enough to check that the ranks agree."""
    return own and own._replace(sums=moved_to(take_columns(own.sums, slice(0, 1)), HOST))


def _cells(total: Snapshot, outline_field: Array) -> tuple[int, ...]:
    """The shape in which a field travels. One that all features share is repeated for each."""
    return (*outline_field.shape[:-1], prod(total.features.shape))


def _laid_out(own: Snapshot | None, total: Snapshot, ranks: Ranks) -> list[Array]:
    """For each field, this rank's part of the total's cells, cut into a row for each rank."""
    torch, shapes = ranks.torch, [_cells(total, field) for field in total.sums]
    # Fields with more axes than K x d are cut between cells, so that a cell stays on one rank.
    n_cells = shapes[0][0] * shapes[0][-1]
    share = -(-n_cells // ranks.size)
    fields = [
        torch.zeros((ranks.size, share, *shape[1:-1]), dtype=torch.float64, device=ranks.device)
        for shape in shapes
    ]
    if own is not None:
        wire, slot_of = place_of(fields[0]), {c: i for i, c in enumerate(total.classes or [None])}
        slots = wire.put(np.array([slot_of[c] for c in own.classes or [None]]), wire.index)
        sums = own._replace(sums=moved_to(own.sums, wire)).with_y_offset(total.y_offset).sums
        for cells, shape, field in zip(fields, shapes, sums, strict=True):
            _as_field(cells, shape)[slots] = field
    return fields


def _as_field(cells: Array, shape: tuple[int, ...]) -> Array:
    """A view of the cells of all ranks, with the shape of a field."""
    n_classes, *between, d = shape
    return cells.flatten(0, 1)[: n_classes * d].view(n_classes, d, *between).movedim(1, -1)


def _pool(reduction: Reduction, total: Snapshot, fields: list[Array]) -> list[Array]:
    # NumPy adds the rows of every column in one order, so that identical columns stay tied.
    wire = place_of(fields[0])
    place = HOST if fields[0].is_cpu else wire
    with place.computing():
        stacked = total.sums._make(field.movedim(1, -1) for field in fields)
        pooled = reduction.pool(moved_to(stacked, place))
    return [field.movedim(-1, 0).contiguous() for field in moved_to(pooled, wire)]


def _exchange(
    reduction: Reduction, own: Snapshot | None, total: Snapshot, ranks: Ranks
) -> list[Array]:
    """The cells of all ranks, pooled."""
    with ranks.together():
        own = own and own._replace(sums=alike(reduction, own.sums, total.sums)[0])
        fields = _laid_out(own, total, ranks)
        # Each field is received into the one that was sent before it, if that has its shape.
        spares = {field.shape: ranks.torch.empty_like(field) for field in fields}
    for position, field in enumerate(fields):
        ranks.dist.all_to_all_single(spares[field.shape], field, group=ranks.group)
        fields[position], spares[field.shape] = spares[field.shape], field
    with ranks.together():
        shares = _pool(reduction, total, fields)
    for field, share in zip(fields, shares, strict=True):
        ranks.dist.all_gather(list(field), share, ranks.group)
    return fields


def _fill(reduction: Reduction, total: Snapshot, fields: list[Array], place: Place) -> Sums:
    no_rows, _ = alike(reduction, reduction.zeros(HOST, 0, prod(total.features.shape)), total.sums)
    widths = (field.shape[-1] for field in no_rows)
    whole = (
        _as_field(cells, _cells(total, outline))[..., :width].contiguous()
        for cells, outline, width in zip(fields, total.sums, widths, strict=True)
    )
    with place.computing():
        return moved_to(total.sums._make(whole), place)


def all_reduce(
    kind: str, settings: Settings, snapshot: Callable[[], Snapshot | None], group: Any, like: Array
) -> Snapshot | None:
    """The rows of all ranks. ``snapshot`` gives this rank's, and may raise.

    ``kind`` names the statistics' class, and ``like`` is an array on their device, or None.
    """
    ranks = Ranks(group, like)
    with ranks.together():
        own = snapshot()
        # Pickled here, where a label that cannot travel is a fault like any other.
        message = pickle.dumps((kind, settings, _outline(own))), is_tensor(like)
    messages = ranks.gather(message)
    with ranks.together():
        reports = [pickle.loads(report) for report, _ in messages]
        first_kind, first_settings, _ = reports[0]
        for other_kind, other_settings, _ in reports:
            if other_kind != first_kind:
                raise TypeError(f"Cannot merge {other_kind} into {first_kind}.")
            first_settings.check_mergeable(other_settings)
        total = merge_snapshots(settings, [outline for _, _, outline in reports])
    if total is None:
        return None
    if own is not None:
        total = total._replace(features=total.features._replace(wrapper=own.features.wrapper))
    with ranks.talking():
        fields = _exchange(settings.reduction, own, total, ranks)
        with ranks.together():
            if like is None:  # A rank without rows gets tensors if the others do.
                like = fields[0] if any(has_tensors for _, has_tensors in messages) else np.empty(0)
            return total._replace(sums=_fill(settings.reduction, total, fields, place_of(like)))
