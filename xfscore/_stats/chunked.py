"""A Dask array as statistics for each chunk, merged in a tree.

X, y and the weights go through one graph, so that a source they share is read once, and no process
holds more of them than it was given.
"""

import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate, pairwise, product
from math import isnan, prod
from typing import Any, NamedTuple, TypeVar

import dask
import dask.array as da
import numpy as np

from xfscore._core.arrays import Array, place_of, to_host
from xfscore._core.threads import spans
from xfscore._inputs import Batch, Features, leading_axes, tables, vectors
from xfscore._stats.base import Stats
from xfscore._sums import moved_to

S = TypeVar("S", bound=Stats)

# Statistics that one task merges, and which are therefore in memory together.
FAN_IN = 4
# An array of one chunk up to this size is fetched: that is quicker than to build a graph.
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

    # Empty statistics with the caller's settings, and the features of the whole array.
    blank: Stats
    features: Features
    # Whether nobody has seen all labels yet, and whether to doubt those that look continuous.
    doubts: bool
    screen: bool


def _blank(stats: S) -> S:
    return type(stats)(
        nan_policy=stats.nan_policy, ignore_index=stats.ignore_index, engine=stats.engine
    )


def _extents(chunks: tuple[tuple[int, ...], ...]) -> Iterator[tuple[slice, ...]]:
    """The extent of each chunk, in C order."""
    edges = (pairwise(accumulate(sizes, initial=0)) for sizes in chunks)
    return product(*([slice(*edge) for edge in axis] for axis in edges))


def _unknown(shape: tuple[float, ...]) -> bool:
    return any(map(isnan, shape))


def _stand_in(shape: tuple[int, ...], rows: int | None) -> np.ndarray:
    """An array that takes no memory, for the checks that need a shape only."""
    return np.broadcast_to(0.0, shape if rows is None else (rows, *shape[1:]))


def _vet(stats: Stats, batch: Batch, screen: bool) -> None:
    """Raises what ``update`` would for the batch's labels and weights."""
    with batch.X.place.computing():
        ledger, rows = stats._enter(batch)
        if screen and rows is not None:
            stats._screen(ledger, rows)
    stats._check_memory(len(ledger.slots), batch.features, batch.X.place)


def _sum_chunk(X: Any, y: Any, weights: Any, columns: _Columns, job: _Job) -> Stats:
    for vector in (y, weights):
        if vector is not None and vector.shape[0] != X.shape[0]:
            raise ValueError(
                f"A chunk of X has {X.shape[0]} rows, but that of y or sample_weight has "
                f"{vector.shape[0]}. Call compute_chunk_sizes() on each Dask array."
            )
    stats = _blank(job.blank)
    batch = stats._read(X, y, weights)
    screen = job.screen and batch.X.shape[0] >= TELLING_ROWS
    try:
        stats._absorb(batch._replace(features=batch.features._replace(names=columns)), screen)
    except (ValueError, TypeError):
        if job.doubts:
            with _doubting():
                _vet(stats, batch, screen)
        raise
    stats._features = stats._features and batch.features
    return stats


def _merge(job: _Job, *parts: Stats) -> Stats:
    total = reduce(Stats.merge, parts)
    if total._sums is not None:
        labels = list(total._ledger.slots)
        if job.screen and (n := total._rows_in(total._sums)) >= TELLING_ROWS:
            with _doubting():
                total._check_classes(labels, n, early=True)
        job.blank._check_memory(len(labels), job.features, place_of(total._sums.count))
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


def _reduce(X: Any, y: Any, weights: Any, lead: int, job: _Job) -> list[Stats]:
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


def _side_by_side(parts: list[Stats], chunks: tuple[tuple[int, ...], ...]) -> Stats:
    """The statistics of all features, from those of the blocks that ``chunks`` cut them into."""
    whole, shape = parts[0], tuple(map(sum, chunks))
    if len(parts) == 1 or whole._sums is None or whole._features is None:
        return whole
    place, numbers = place_of(whole._sums.count), np.arange(prod(shape)).reshape(shape)
    order = np.concatenate([numbers[extent].ravel() for extent in _extents(chunks)]).argsort()

    def joined(fields: tuple[Array, ...]) -> Array:
        cells = place.xp.concat([place.put(field, place.real) for field in fields], axis=1)
        return place.xp.take(cells, place.put(order, place.index), axis=1)

    # The blocks have met the same labels in the same order, and so agree on their slots.
    counts, *others = zip(*(part._sums or () for part in parts), strict=True)
    with place.computing():
        count = joined(counts) if whole.nan_policy == "omit" else counts[0]
        whole._sums = whole._kind(count, *map(joined, others))
    whole._features = whole._features._replace(shape=shape)
    whole._entries = sum(part._entries for part in parts)
    return whole


def _paired(X: Any, name: str, values: Any) -> Any:
    """y or the weights in a form that can be cut like X's rows."""
    lazy = isinstance(values, da.Array)
    if values is None or (lazy and not _unknown((*X.shape, *values.shape))):
        return values
    if not _unknown(X.shape):
        return vectors.shaped(values)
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


def _add(stats: Stats, whole: Stats) -> None:
    if whole._sums is None or whole._features is None:
        return
    both, place = stats.merge(whole), place_of(whole._sums.count)
    # A merge stays where it is, but an update follows its batch.
    both._features = both._features and both._features._replace(wrapper=whole._features.wrapper)
    with place.computing():
        both._sums = both._sums and moved_to(both._sums, place)
    vars(stats).update(vars(both))


def update(stats: S, X: Any, y: Any, sample_weight: Any, screen: bool = False) -> S:
    """``stats`` with the rows of X added; ``screen`` refuses a continuous y early."""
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
    batch = stats._read(*known)
    if batch.X.shape[0] == 0:
        return stats
    if X.npartitions == 1 and X.nbytes <= SMALL_BYTES:
        X, y, weights = dask.compute(X, y, weights, traverse=False)
        return stats._add(X, y, weights, screen=screen)
    if stats._features is not None:
        stats._features.joined(batch.features)
    if not doubts:
        _vet(stats, batch, screen)
    lead = leading_axes(known[0].shape, None if y is None else tuple(known[1].shape))
    job = _Job(_blank(stats), batch.features, doubts, screen and doubts)
    parts = None
    with suppress(_Doubt):
        parts = _reduce(X, y, weights, lead, job)
    if parts is None:
        whole = dask.compute(y, weights, traverse=False)
        n = next(len(values) for values in whole if values is not None)
        _vet(stats, stats._read(_stand_in(X.shape, n if unknown else None), *whole), screen)
        parts = _reduce(X, y, weights, lead, job._replace(doubts=False, screen=False))
    _add(stats, _side_by_side(parts, X.chunks[lead:]))
    return stats
