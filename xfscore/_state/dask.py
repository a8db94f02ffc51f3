"""A Dask array as statistics for each chunk, merged in a tree.

X, y and the weights go through one graph, so that a source they share is read once, and no process
holds more of them than it was given.
"""

import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from math import isnan, prod
from typing import Any, NamedTuple, TypeAlias

import dask
import dask.array as da
import numpy as np

from xfscore import _engines
from xfscore._core.arrays import HOST, Array, place_of, to_host
from xfscore._core.threads import spans
from xfscore._inputs import Batch, Features, leading_axes, tables, vectors
from xfscore._inputs.targets import Tally, Targets
from xfscore._reductions.base import map_fields, moved_to
from xfscore._state import state
from xfscore._state.checks import check_memory
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot

# Is shown the targets of all rows, and raises if a score cannot be had of them.
ClassCheck: TypeAlias = Callable[[Targets], None]

# Statistics that one task merges, and which are therefore in memory together.
FAN_IN = 4
# An array of one chunk up to this size is fetched.
SMALL_BYTES = 1 << 25
# With fewer rows than this, it is no surprise if a chunk's labels all differ.
TELLING_ROWS = 32


class _Doubt(Exception):
    """A chunk's labels or weights look wrong. All of them together tell if, and in which row."""


@contextmanager
def _doubting() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise _Doubt(str(error)) from None


@dataclass(frozen=True)
class _Columns:
    """Where a chunk lies among the features. As names, these positions show in its errors."""

    spans: tuple[slice, ...]

    @property
    def shape(self) -> list[int]:
        return [span.stop - span.start for span in self.spans]

    def __getitem__(self, column: int) -> int | tuple[int, ...]:
        inside = np.unravel_index(column, self.shape)
        position = tuple(span.start + int(i) for span, i in zip(self.spans, inside, strict=True))
        return position if len(position) > 1 else position[0]


class _Job(NamedTuple):
    """What every task is told."""

    settings: Settings
    # Those of the whole array.
    features: Features
    # Whether nobody has seen all labels yet, and whether to doubt those that look continuous.
    doubts: bool
    doubts_many_classes: bool


def _extents(chunks: tuple[tuple[int, ...], ...]) -> Iterator[tuple[slice, ...]]:
    """The extent of each chunk, in C order."""
    edges = (pairwise(accumulate(sizes, initial=0)) for sizes in chunks)
    return product(*([slice(*edge) for edge in axis] for axis in edges))


def _unknown(shape: tuple[float, ...]) -> bool:
    return any(map(isnan, shape))


def _stand_in(shape: tuple[int, ...], rows: int | None) -> np.ndarray:
    """An array that takes no memory, for the checks that need a shape only."""
    return np.broadcast_to(0.0, shape if rows is None else (rows, *shape[1:]))


def _check_targets(settings: Settings, batch: Batch, check: ClassCheck | None) -> None:
    """Raises what the labels and weights of all rows give cause for."""
    with batch.X.place.computing():
        targets = settings.read_targets(batch)
    if targets is not None:
        if check is not None:
            check(targets)
        check_memory(settings.reduction, targets.rows.n_classes, batch.features, batch.X.place)


def _doubt_many_classes(job: _Job, n_classes: int, tally: Tally) -> None:
    n = max(tally.rows, tally.weight)
    if job.doubts_many_classes and n >= TELLING_ROWS and 2 * n_classes > n:
        raise _Doubt


def _sum_chunk(X: Any, y: Any, weights: Any, columns: _Columns, job: _Job) -> Snapshot | None:
    for vector in (y, weights):
        if vector is not None and vector.shape[0] != X.shape[0]:
            raise ValueError(
                f"A chunk of X has {X.shape[0]} rows, but that of y or sample_weight has "
                f"{vector.shape[0]}. Call compute_chunk_sizes() on each Dask array."
            )
    settings = job.settings
    batch = settings.read_batch(X, y, weights)
    with batch.X.place.computing():
        with _doubting() if job.doubts else nullcontext():
            targets = settings.read_targets(batch)
        if targets is None:
            return None
        _doubt_many_classes(job, targets.rows.n_classes, targets.tally)
        engine = _engines.choose(settings.reduction, batch.X, settings.engine)
        named = batch._replace(features=batch.features._replace(names=columns))
        part = state.add_targets(state.empty(settings), named, targets, engine)
    return state.snapshot(part._replace(features=batch.features))


def _merge(job: _Job, *parts: Snapshot | None) -> Snapshot | None:
    total = state.merge_snapshots(job.settings, parts)
    if total is not None:
        n_classes, place = total.sums.count.shape[0], place_of(total.sums.count)
        _doubt_many_classes(job, n_classes, total.tally)
        check_memory(job.settings.reduction, n_classes, job.features, place)
    return total


def _tree(parts: list[Any], job: _Job) -> Any:
    merge = dask.delayed(partial(_merge, job), name=f"xfscore-merge-{uuid.uuid4().hex}")
    while len(parts) > 1:
        parts = [merge(*parts[span]) for span in spans(len(parts), FAN_IN)]
    return parts[0]


def _grid(pieces: list[Any], blocks: tuple[int, ...]) -> Any:
    """A Dask array whose chunks are the given objects."""
    cells = np.fromiter(pieces, object, len(pieces)).reshape(blocks)
    return da.from_array(cells, chunks=1, name=False).map_blocks(np.ndarray.item, meta=cells)


def _cut(values: Any, X: Any, lead: int) -> Any:
    """y or the weights, with a chunk for each block of X's rows."""
    if isinstance(values, da.Array):
        known = {axis: X.chunks[axis] for axis in range(lead) if not isnan(X.shape[axis])}
        values = values if values.ndim == lead else values[..., 0]
        return values.rechunk(known) if known else values
    values = vectors.flat(values)
    if lead > 1:
        values = to_host(values).reshape(X.shape[:lead])
    rows = values.iloc if tables.is_pandas(values) else values
    pieces = [rows[span if lead > 1 else span[0]] for span in _extents(X.chunks[:lead])]
    return _grid(pieces, X.numblocks[:lead])


def _reduce(X: Any, y: Any, weights: Any, lead: int, job: _Job) -> list[Any]:
    """The statistics of each block of columns that is not empty."""
    axes, chunks = tuple(range(X.ndim)), X.chunks[lead:]
    columns = [_Columns(extent) for extent in _extents(chunks or ((1,),))]
    arguments = [X, axes]
    for values in (y, weights):
        arguments += [None, None] if values is None else [_cut(values, X, lead), axes[:lead]]
    arguments += [_grid(columns, X.numblocks[lead:]), axes[lead:]] if chunks else [*columns, None]
    # As a blockwise step it fuses with whatever loads a chunk, which then never leaves its task.
    parts = da.blockwise(
        partial(_sum_chunk, job=job),
        axes,
        *arguments,
        token="xfscore-sum",
        align_arrays=False,
        meta=np.empty((0,) * X.ndim, object),
    )
    blocks = parts.to_delayed().reshape(-1, len(columns))
    trees = [_tree(list(blocks[:, i]), job) for i, at in enumerate(columns) if all(at.shape)]
    return list(dask.compute(*trees))


def _side_by_side(
    settings: Settings, parts: list[Any], chunks: tuple[tuple[int, ...], ...]
) -> Snapshot | None:
    """The statistics of all features, from those of the blocks that ``chunks`` cut them into."""
    first, shape = parts[0], tuple(map(sum, chunks))
    if len(parts) == 1 or first is None:
        return first
    place, numbers = place_of(first.sums.count), np.arange(prod(shape)).reshape(shape)
    order = np.concatenate([numbers[extent].ravel() for extent in _extents(chunks)]).argsort()

    def joined(no_rows: Array, *fields: Array) -> Array:
        if no_rows.shape[-1] == 1:  # All features share it.
            return fields[0]
        return place.xp.take(
            place.xp.concat(fields, axis=-1), place.put(order, place.index), axis=-1
        )

    with place.computing():
        no_rows = settings.reduction.zeros(HOST, 0, prod(shape))
        sums = map_fields(joined, no_rows, *(moved_to(part.sums, place) for part in parts))
    return first._replace(sums=sums, features=first.features._replace(shape=shape))


def _paired(X: Any, name: str, values: Any) -> Any:
    """y or the weights in a form that can be cut like X's rows."""
    lazy = isinstance(values, da.Array)
    if values is None or (lazy and not _unknown((*X.shape, *values.shape))):
        return values
    if not _unknown(X.shape):
        return vectors.with_shape(values)
    frames = sys.modules.get("dask.dataframe")
    if frames is not None and isinstance(values, frames.Series):
        plain = values if isinstance(values.dtype, np.dtype) else values.astype(object)
        return _paired(X, name, plain.to_dask_array())
    if lazy and values.numblocks[:1] == X.numblocks[:1] and not _unknown(values.shape[1:]):
        return values
    raise ValueError(
        f"X has shape {X.shape}, with unknown chunk sizes, so that {name} must be a Dask array "
        "that is cut into the same rows. Otherwise, call X.compute_chunk_sizes() first."
    )


def reduce(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any,
    check: ClassCheck | None,
    earlier: Features | None,
) -> Snapshot | None:
    """The statistics of X; None if no row counts.

    Before X is read, ``check`` refuses its labels, and its features must be the ``earlier`` ones.
    """
    if _unknown(X.shape[1:]):
        raise ValueError(
            f"X has shape {X.shape}, with unknown chunk sizes beyond its first axis. Call "
            "X.compute_chunk_sizes() first."
        )
    y, weights = _paired(X, "y", y), _paired(X, "sample_weight", sample_weight)
    doubts = isinstance(y, da.Array) or isinstance(weights, da.Array)
    unknown = _unknown(X.shape)  # Then the first axes are compared chunk by chunk.
    known = [
        _stand_in(v.shape, 1 if unknown else None) if isinstance(v, da.Array) else v
        for v in (X, y, weights)
    ]
    batch = settings.read_batch(*known)
    if batch.X.shape[0] == 0:
        return None
    if earlier is not None:
        earlier.joined(batch.features)
    if not doubts:
        _check_targets(settings, batch, check)
    lead = leading_axes(known[0].shape, None if y is None else tuple(known[1].shape))
    job = _Job(settings, batch.features, doubts, doubts and check is not None)
    parts = None
    with suppress(_Doubt):
        parts = _reduce(X, y, weights, lead, job)
    if parts is None:
        whole = dask.compute(y, weights, traverse=False)
        n = next(len(values) for values in whole if values is not None)
        rows = _stand_in(X.shape, n if unknown else None)
        _check_targets(settings, settings.read_batch(rows, *whole), check)
        parts = _reduce(X, y, weights, lead, job._replace(doubts=False, doubts_many_classes=False))
    return _side_by_side(settings, parts, X.chunks[lead:])


def fetch_if_small(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """X, y and the weights; computed if X is one small chunk, for which a graph would not pay."""
    if X.npartitions == 1 and X.nbytes <= SMALL_BYTES:
        return dask.compute(X, y, sample_weight, traverse=False)
    return X, y, sample_weight
