"""The statistics of a Dask array or frame: those of each chunk, merged in a tree.

X, y and the weights go through one graph, so that a source they share is read once, and no process
holds more of them than it was given.

Labels and weights that are in memory are checked before X is read. Lazy ones are seen only a chunk
at a time, which cannot tell a row's number, nor whether y is continuous. A task that suspects a
fault therefore stops the pass with `_SuspectTargets`. They are then fetched and checked whole, and
if they are sound, the pass starts again.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isnan, prod
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import dask
import dask.array as da
import numpy as np

from xfscore import _engines
from xfscore._core.arrays import HOST, Array, place_of, to_host
from xfscore._core.threads import spans
from xfscore._inputs import Batch, Features, lazy, leading_axes, many_targets, tables, vectors
from xfscore._inputs.targets import Tally, Targets
from xfscore._reductions.base import alike, map_fields, moved_to
from xfscore._state import state
from xfscore._state.checks import check_memory
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot

# Is shown the targets of all rows, and raises if a score cannot be had of them.
ClassCheck: TypeAlias = Callable[[Targets], None]

# Statistics that one task merges, and which are therefore in memory together.
FAN_IN = 4
# An array of one chunk up to this size is fetched, which is quicker than to build a graph.
SMALL_BYTES = 1 << 25
# With fewer rows than this, it is no surprise if a chunk's labels all differ.
MIN_ROWS_TO_SUSPECT = 32


class _SuspectTargets(Exception):
    """Some labels or weights look wrong."""


class _Job(NamedTuple):
    """What every task is told."""

    settings: Settings
    # Those of the whole array.
    features: Features
    # Whether all labels and weights have been checked together, and whether a `ClassCheck` is yet
    # to see them.
    targets_checked: bool
    class_check_due: bool


@dataclass(frozen=True)
class Positions:
    """Where a chunk's features lie in the whole array. They serve as its column names in errors."""

    extent: tuple[slice, ...]

    @property
    def shape(self) -> list[int]:
        return [span.stop - span.start for span in self.extent]

    def flat(self, shape: tuple[int, ...]) -> np.ndarray:
        """Among all features, of that shape."""
        return np.arange(prod(shape)).reshape(shape)[self.extent].ravel()

    def __getitem__(self, column: int) -> int | tuple[int, ...]:
        inside = np.unravel_index(column, self.shape)
        position = tuple(span.start + int(i) for span, i in zip(self.extent, inside, strict=True))
        return position if len(position) > 1 else position[0]


def _suspect_continuous_y(job: _Job, n_classes: int, tally: Tally) -> None:
    """Stops the pass before a continuous y has claimed sums for each of its values."""
    if job.class_check_due and not tally.declared:
        n = tally.rows * max(len(tally.each), 1)
        if n >= MIN_ROWS_TO_SUSPECT and 2 * n_classes > n:
            raise _SuspectTargets


def _suspect_class_order(job: _Job, y: Any, features: Features) -> None:
    """A result without labels is ambiguous if y's categories have an order of their own."""
    if job.class_check_due and features.wrapper != "pandas" and tables.is_pandas(y):
        for dtype in y.dtypes if y.ndim == 2 else [y.dtype]:
            categories = getattr(dtype, "categories", None)
            if categories is not None and not categories.is_monotonic_increasing:
                raise _SuspectTargets


def _reduce_chunk(X: Any, y: Any, weights: Any, positions: Positions, job: _Job) -> Snapshot | None:
    for vector in (y, weights):
        if vector is not None and vector.shape[0] != X.shape[0]:
            raise ValueError(
                f"A chunk of X has {X.shape[0]} rows, but that of y or sample_weight has "
                f"{vector.shape[0]}. Select the same rows of each, or if they are only cut "
                "differently, call compute_chunk_sizes() on each Dask array."
            )
    settings = job.settings
    if settings.reduction.varies_by_feature:
        own = settings.reduction.of_features(positions.flat(job.features.shape))
        settings = settings._replace(reduction=own)
    batch = settings.read_batch(X, y, weights)
    features = batch.features
    _suspect_class_order(job, y, features)
    if features.names is None:
        batch = batch._replace(features=features._replace(names=positions))
    with batch.X.place.computing():
        try:
            targets = settings.read_targets(batch)
        except (ValueError, TypeError) as error:
            if job.targets_checked:
                raise
            raise _SuspectTargets from error
        if targets is None:
            return None
        _suspect_continuous_y(job, targets.rows.n_classes, targets.tally)
        engine = _engines.choose(settings.reduction, batch.X, settings.engine)
        part = state.add_targets(state.empty(settings), batch, targets, engine)
    return state.snapshot(part._replace(features=features))


def _merge(job: _Job, *parts: Snapshot | None) -> Snapshot | None:
    total = state.merge_snapshots(job.settings, parts)
    if total is not None:
        n_classes, place = total.sums.count.shape[0], place_of(total.sums.count)
        _suspect_continuous_y(job, n_classes, total.tally)
        check_memory(job.settings.reduction, n_classes, job.features, place)
    return total


def _merge_tree(parts: list[Any], job: _Job) -> Any:
    merge = dask.delayed(partial(_merge, job), name=f"xfscore-merge-{uuid.uuid4().hex}")
    while len(parts) > 1:
        parts = [merge(*parts[span]) for span in spans(len(parts), FAN_IN)]
    return parts[0]


def _as_chunks(pieces: list[Any], blocks: tuple[int, ...]) -> Any:
    """A Dask array whose chunks are the given objects."""
    cells = np.fromiter(pieces, object, len(pieces)).reshape(blocks)
    return da.from_array(cells, chunks=1, name=False).map_blocks(np.ndarray.item, meta=cells)


def _cut_like_rows(values: Any, X: Any, row_axes: int) -> Any:
    """y or the weights, with a chunk for each block of X's rows."""
    if isinstance(values, da.Array):
        known = {axis: X.chunks[axis] for axis in range(row_axes) if not isnan(X.shape[axis])}
        values = values if values.ndim == row_axes else values[..., 0]
        return values.rechunk(known) if known else values
    values, extents = vectors.flat(values), lazy.extents(X.chunks[:row_axes])
    if row_axes > 1:
        values = to_host(values).reshape(X.shape[:row_axes])
        pieces = [values[extent] for extent in extents]
    else:
        by_position = values.iloc if tables.is_pandas(values) else values
        pieces = [by_position[rows] for (rows,) in extents]
    return _as_chunks(pieces, X.numblocks[:row_axes])


def _cut_targets(y: Any, X: Any, row_axes: int) -> Any:
    """Like `_cut_like_rows` for a y whose last axis lists targets. Each chunk has them all."""
    if isinstance(y, da.Array):
        known = {axis: X.chunks[axis] for axis in range(row_axes) if not isnan(X.shape[axis])}
        y = y.rechunk(known | {row_axes: -1})
        # The graph then sees the axes of the rows only. Chunks are handed on as they are.
        axes = tuple(range(y.ndim))
        meta = np.empty((0,) * row_axes)
        return da.blockwise(itemgetter(0), axes[:-1], y, axes, meta=meta, align_arrays=False)
    extents = lazy.extents(X.chunks[:row_axes])
    y = y.tocsr() if hasattr(y, "tocsr") else y
    by_position = y.iloc if tables.is_pandas(y) else y
    pieces = [by_position[(*extent, slice(None))] for extent in extents]
    return _as_chunks(pieces, X.numblocks[:row_axes])


def _run_pass(data: lazy.Paired, row_axes: int, job: _Job) -> Snapshot | None:
    """Reads X once."""
    X, axes = data.X, tuple(range(data.X.ndim))
    feature_chunks = X.chunks[row_axes:]
    blocks = [Positions(extent) for extent in lazy.extents(feature_chunks or ((1,),))]
    # Pairs of an argument and its axes, which are None for one that every task gets whole.
    arguments = [X, axes]
    cut_y = _cut_targets if job.settings.per_target else _cut_like_rows
    for values, cut in (data.y, cut_y), (data.weights, _cut_like_rows):
        if values is None:
            arguments += [None, None]
        else:
            arguments += [cut(values, X, row_axes), axes[:row_axes]]
    if feature_chunks:
        arguments += [_as_chunks(blocks, X.numblocks[row_axes:]), axes[row_axes:]]
    else:
        arguments += [blocks[0], None]
    # As a blockwise step it fuses with whatever loads a chunk, which then never leaves its task.
    parts = da.blockwise(
        partial(_reduce_chunk, job=job),
        axes,
        *arguments,
        token="xfscore-sum",
        align_arrays=False,
        meta=np.empty((0,) * X.ndim, object),
    )
    parts_by_block = zip(blocks, parts.to_delayed().reshape(-1, len(blocks)).T, strict=True)
    trees = [_merge_tree(list(column), job) for block, column in parts_by_block if all(block.shape)]
    return _join_features(job.settings, dask.compute(*trees), feature_chunks)


def _join_features(
    settings: Settings, parts: tuple[Any, ...], chunks: tuple[tuple[int, ...], ...]
) -> Snapshot | None:
    """The statistics of all features, from those of the blocks that ``chunks`` cut them into."""
    first, shape = parts[0], tuple(map(sum, chunks))
    if len(parts) == 1 or first is None:
        return first
    place, numbers = place_of(first.sums.count), np.arange(prod(shape)).reshape(shape)
    order = np.concatenate([numbers[extent].ravel() for extent in lazy.extents(chunks)]).argsort()

    def joined(template: Array, *fields: Array) -> Array:
        if template.shape[-1] == 1:  # All features share this field.
            return fields[0]
        side_by_side = place.xp.concat(fields, axis=-1)
        return place.xp.take(side_by_side, place.put(order, place.index), axis=-1)

    with place.computing():
        no_rows = settings.reduction.zeros(HOST, 0, prod(shape))
        templates, _ = alike(settings.reduction, no_rows, first.sums)
        sums = map_fields(joined, templates, *(moved_to(part.sums, place) for part in parts))
    return first._replace(sums=sums, features=first.features._replace(shape=shape))


def _shaped(values: Any, name: str) -> Any:
    return values if values is None or lazy.is_array(values) else vectors.with_shape(values, name)


def _stand_in(values: Any, rows: int | None) -> Any:
    """For a Dask array, one that takes no memory: of its shape, but with ``rows`` if given."""
    if not lazy.is_array(values):
        return values
    return np.broadcast_to(0.0, values.shape if rows is None else (rows, *values.shape[1:]))


def check_targets(settings: Settings, batch: Batch, check: ClassCheck | None) -> None:
    """Checks the labels and weights of all rows, in a batch whose X is a stand-in."""
    targets = settings.read_targets(batch)
    if targets is not None:
        if check is not None:
            check(targets)
        check_memory(settings.reduction, targets.rows.n_classes, batch.features, batch.X.place)


def described(
    settings: Settings, X: Any, y: Any, sample_weight: Any
) -> tuple[lazy.Paired, Batch, int]:
    """X paired with its y and weights, a batch of stand-ins for them, and the axes of its rows."""
    data = lazy.pair(X, y, sample_weight, settings.per_target)
    is_many = settings.per_target and not lazy.is_array(data.y)
    shaped_y = many_targets.with_shape(data.y) if is_many else _shaped(data.y, "y")
    data = lazy.Paired(data.X, shaped_y, _shaped(data.weights, "sample_weight"))
    # An unknown number of rows is compared chunk by chunk.
    is_counted = not lazy.has_unknown_size(data.X.shape)
    shapes = lazy.Paired(*(_stand_in(values, None if is_counted else 1) for values in data))
    batch = settings.read_batch(*shapes)
    y_shape = None if y is None else tuple(shapes.y.shape)[: -1 if settings.per_target else None]
    row_axes = leading_axes(shapes.X.shape, y_shape)
    if y_shape is not None and len(y_shape) > row_axes:
        # A y of shape (n, 1) would pair with two axes of a chunk that has the shape (n, 1, ...).
        is_flattened = not (settings.per_target or lazy.is_array(data.y))
        data = data._replace(y=vectors.flat(data.y) if is_flattened else data.y[:, 0])
    return data, batch, row_axes


def reduce(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any,
    check: ClassCheck | None,
    earlier: Features | None,
) -> Snapshot | None:
    """The statistics of X; None if no row counts.

    ``check`` can refuse the labels early, and the features must be the ``earlier`` ones.
    """
    data, batch, row_axes = described(settings, X, y, sample_weight)
    if batch.X.shape[0] == 0:
        return None
    if earlier is not None:
        earlier.joined(batch.features)
    job = _Job(settings, batch.features, targets_checked=False, class_check_due=check is not None)
    if lazy.is_array(data.y) or lazy.is_array(data.weights):
        try:
            return _run_pass(data, row_axes, job)
        except _SuspectTargets:
            y, sample_weight = dask.compute(y, sample_weight, traverse=False)
        is_counted = not lazy.has_unknown_size(data.X.shape)
        rows = _stand_in(data.X, None if is_counted else len(sample_weight if y is None else y))
        batch = settings.read_batch(rows, y, sample_weight)
    with HOST.computing():
        check_targets(settings, batch, check)
    return _run_pass(data, row_axes, job._replace(targets_checked=True, class_check_due=False))


def fetch_if_small(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """X, y and the weights; computed if X is an array of one small chunk."""
    if lazy.is_array(X) and X.npartitions == 1 and 0 < X.nbytes <= SMALL_BYTES:
        return dask.compute(*lazy.pair(X, y, sample_weight, keep_frame=True), traverse=False)
    return X, y, sample_weight
