"""The statistics of all ``torch.distributed`` ranks together.

Each rank pools one share of the K x d cells and hands the result to the others. A cell is thus
computed once, which gives every rank the same bits, and neither a rank's memory nor its traffic
grows with the number of ranks times K d.
"""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from math import prod
from typing import Any, TypeVar

import numpy as np

from xfscore._core.arrays import HOST, Array, Place, is_tensor, place_of
from xfscore._core.extras import require
from xfscore._stats.base import Stats
from xfscore._sums import Sums, columns, each, pooled

S = TypeVar("S", bound=Stats)


class Ranks:
    """A process group whose members fail together."""

    def __init__(self, group: Any, state: Array = None) -> None:
        """``state`` is an array whose GPU is taken for the rank's, unless torch has been told."""
        self.torch = torch = require("torch", "torch")
        self.dist, self.group = torch.distributed, group
        if not (self.dist.is_available() and self.dist.is_initialized()):
            raise RuntimeError(
                "There is no process group to combine. Call torch.distributed.init_process_group "
                "first; in a single process, use the statistics as they are."
            )
        if self.dist.get_rank(group) < 0:
            raise ValueError(
                f"Rank {self.dist.get_rank()} is not in group. Combine on the group's members only."
            )
        self.size = self.dist.get_world_size(group)
        self.device = torch.device("cpu")
        if "cpu:" not in self.dist.get_backend_config(group):
            bound = (group or self.dist.group.WORLD).bound_device_id
            own = state.device.index if is_tensor(state) and state.is_cuda else 0
            self.device = bound or torch.device("cuda", torch.cuda.current_device() or own)

    @contextmanager
    def talking(self) -> Iterator[None]:
        # Objects travel over the current GPU, and gloo's threads cannot fill inference tensors.
        index = -1 if self.device.type == "cpu" else self.device.index
        with self.torch.inference_mode(False), self.torch.cuda.device(index):
            yield

    def gather(self, value: Any) -> list[Any]:
        """The value of each rank."""
        values: list[Any] = [None] * self.size
        with self.talking():
            self.dist.all_gather_object(values, value, self.group)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Local work, whose error is raised on all ranks: the others would wait for this one."""
        try:
            yield
        except Exception as error:
            kinds = (k for k in (ValueError, TypeError, MemoryError) if isinstance(error, k))
            self.gather((next(kinds, RuntimeError), f"{type(error).__name__}: {error}"))
            raise
        for rank, fault in enumerate(self.gather(None)):
            if fault is not None:
                kind, message = fault
                raise kind(f"Rank {rank} failed with {message}")


def _outline(stats: S) -> S:
    """The statistics on the host with one column of sums: enough for ``merge`` to check them."""
    stats._settle()
    outline = object.__new__(type(stats))
    vars(outline).update(vars(stats), _ledger=stats._ledger._replace(table=None))
    if stats._sums is not None:
        first = columns(stats._sums, slice(0, 1))
        outline._sums = each(lambda field: HOST.put(field, HOST.real), first)
    return outline


def _laid_out(stats: Stats, total: Stats, ranks: Ranks) -> list[Array]:
    """For each field, this rank's part of the total's cells, cut into a row for each rank."""
    assert total._features is not None
    classes, d = len(total._ledger.slots), prod(total._features.shape)
    shape, torch = (ranks.size, -(-classes * d // ranks.size)), ranks.torch
    fields = [
        torch.zeros(shape, dtype=torch.float64, device=ranks.device) for _ in stats._kind._fields
    ]
    if stats._ledger.seen()[0]:
        (labels, sums), wire = stats._snapshot(), place_of(fields[0])
        slots = wire.put(np.array([total._ledger.slots[label] for label in labels]), wire.index)
        for cells, field in zip(fields, sums, strict=True):
            _table(cells, classes, d)[slots] = wire.put(field, wire.real)
    return fields


def _table(cells: Array, classes: int, d: int) -> Array:
    return cells.view(-1)[: classes * d].view(classes, d)


def _pool(kind: Callable[..., Sums], fields: list[Array]) -> list[Array]:
    # NumPy adds the rows of every column in one order, so that identical columns stay tied.
    wire = place_of(fields[0])
    place = HOST if fields[0].is_cpu else wire
    with place.computing():
        sums = pooled(kind(*(place.put(field, place.real) for field in fields)))
    return [wire.put(field, wire.real) for field in sums]


def _exchange(stats: Stats, total: Stats, ranks: Ranks) -> list[Array]:
    """The cells of all ranks, pooled."""
    with ranks.together():
        fields = _laid_out(stats, total, ranks)
        spare = ranks.torch.empty_like(fields[0])
    for position, field in enumerate(fields):
        ranks.dist.all_to_all_single(spare, field, group=ranks.group)
        fields[position], spare = spare, field
    with ranks.together():
        shares = _pool(stats._kind, fields)
    for field, share in zip(fields, shares, strict=True):
        ranks.dist.all_gather(list(field), share, ranks.group)
    return fields


def _fill(total: Stats, fields: list[Array], place: Place) -> None:
    assert total._features is not None
    classes, d = len(total._ledger.slots), prod(total._features.shape)
    count, *others = (_table(field, classes, d) for field in fields)
    count = count if total.nan_policy == "omit" else count[:, :1].clone()
    with place.computing():
        total._sums = total._kind(*(place.put(field, place.real) for field in (count, *others)))


def all_reduce(stats: S, group: Any) -> S:
    own = None if stats._sums is None else stats._sums.count
    ranks = Ranks(group, own)
    with ranks.together():
        # Pickled here, where a label that cannot travel is a fault like any other.
        message = pickle.dumps(_outline(stats)), is_tensor(own)
    messages = ranks.gather(message)
    with ranks.together():
        total = reduce(Stats.merge, (pickle.loads(outline) for outline, _ in messages))
    if total._features is None or not total._ledger.seen()[0]:
        return copy.copy(stats)
    total._engine = stats.engine
    if stats._features is not None:
        total._features = total._features._replace(wrapper=stats._features.wrapper)
    with ranks.talking():
        fields = _exchange(stats, total, ranks)
        with ranks.together():
            if own is None:  # A rank without rows gets tensors if the others do.
                own = fields[0] if any(tensor for _, tensor in messages) else np.empty(0)
            _fill(total, fields, place_of(own))
    return total
