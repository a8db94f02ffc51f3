"""A Dask array or frame for a score that needs all rows, cut into strips of whole columns.

Chunks of whole rows all have to be read before any column is whole. A large X is therefore computed
several times, for one strip each, so that it is never held whole.

- `by_columns` leaves the work to Dask's tasks. Each strip takes y and the weights through its own
  graph, which keeps them with their rows.
- `in_strips` hands the strips to the caller, who may go over them more than once, as `jmi` does.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from math import isnan, prod
from typing import Any

import dask
import numpy as np

from xfscore._core.arrays import HOST, namespace, to_host
from xfscore._core.threads import spans
from xfscore._inputs import Batch, Features, annotated, lazy, sparse, tables
from xfscore._state.dask import Positions, check_targets, described
from xfscore._state.settings import Settings

# The entries of a task, unless one column has more.
TASK_ENTRIES = 1 << 23
# The most strips, and the entries that a strip may hold in any case.
STRIPS, STRIP_ENTRIES = 8, 1 << 26
# What a chunk of unknown length is taken to have.
_LIKELY_ROWS = 100_000


def _widths(n: int, features: Features) -> tuple[int, int]:
    """The widths of a task and of a strip, along the first axis of the features."""
    entries = max(n * prod(features.shape[1:]), 1)
    strip_width = max(STRIP_ENTRIES // entries, -(-features.shape[0] // STRIPS), 1)
    return max(min(TASK_ENTRIES // entries, strip_width), 1), strip_width


def by_columns(
    settings: Settings, X: Any, y: Any, sample_weight: Any, work: Callable[[Batch], Any]
) -> list[tuple[Features, Any]]:
    """For each block of X's columns: its features, and what ``work`` makes of it in a task."""
    X, y, sample_weight, annotate = annotated.unwrap(X, y, sample_weight)
    data, stand_in, axis = described(settings, X, y, sample_weight)
    if not (lazy.is_array(data.y) or lazy.is_array(data.weights)):
        with HOST.computing():
            check_targets(settings, stand_in, None)
    features, X = annotate(stand_in.features), data.X
    # Blocks are cut along two axes: the first of the rows, and the first of the features.
    grid = _delayed_chunks(X, axis).reshape(X.numblocks[0], -1)
    y, weights = (_whole(values) for values in data[1:])
    n = sum(_LIKELY_ROWS if isnan(size) else size for size in X.chunks[0])
    width, strip_width = _widths(n * prod(X.shape[1:axis]), features)
    chunks = X.chunks[axis] if X.ndim > axis else (1,)
    strips: dict[int, list[Any]] = {}
    for blocks, (extent,) in zip(grid.T, lazy.extents((chunks,)), strict=True):
        for span in spans(extent.stop, width, extent.start):
            within = slice(span.start - extent.start, span.stop - extent.start)
            pieces = blocks if span == extent else [_cut(block, axis, within) for block in blocks]
            task = partial(_work_on, settings, work, _part_of(features, span))
            # Where the chunks are narrow, Dask holds few at a time by itself.
            strip = 0 if max(chunks) <= strip_width else span.start // strip_width
            strips.setdefault(strip, []).append(dask.delayed(task)(y, weights, *pieces))
    return [result for tasks in strips.values() for result in dask.compute(*tasks)]


def in_strips(
    settings: Settings, X: Any, y: Any, sample_weight: Any
) -> tuple[Batch, list[tuple[slice, Callable[[], Any]]]]:
    """A batch with a stand-in for X; and for each strip, its features and what computes it."""
    X, y, sample_weight, annotate = annotated.unwrap(X, y, sample_weight)
    if any(map(lazy.is_shuffled, (X, y, sample_weight))):
        raise ValueError(
            "The rows come through a Dask shuffle (merge, set_index, sort_values, ...), which may "
            "order them differently each time that some columns are computed. Call "
            "frame = frame.persist() first, and take X and y from that."
        )
    is_frame = lazy.is_frame(X)
    X = X.to_frame() if is_frame and X.ndim == 1 else X
    y, sample_weight = lazy.fetched(y), lazy.fetched(sample_weight)
    shape: Any = (np.nan, len(X.columns)) if is_frame else X.shape
    if isnan(shape[0]):  # Each strip is then compared with y.
        shape = (0 if y is None else y.shape[0] if hasattr(y, "shape") else len(y), *shape[1:])
    batch = settings.read_batch(np.broadcast_to(0.0, shape), y, sample_weight)
    features, n = annotate(batch.features), batch.X.shape[0]
    if is_frame:
        features = features._replace(names=X.columns, wrapper="pandas")
    axis, inner = max(len(shape) - len(features.shape), 1), prod(features.shape[1:])

    def compute(span: slice) -> Any:
        if is_frame:
            strip = X.iloc[:, list(range(span.start, span.stop))].compute()
            annotated.unwrap(strip, y, sample_weight)  # Refuses an index in another order.
        else:
            strip = (X[(slice(None),) * axis + (span,)] if X.ndim > 1 else X).compute()
            strip = strip if sparse.is_sparse(strip) else to_host(strip)
        if strip.shape[0] != shape[0]:
            raise ValueError(
                f"X has {strip.shape[0]} rows and y has {shape[0]}. Pass one label for each row."
            )
        return strip if strip.ndim == 2 and axis == 1 else strip.reshape((n, -1))

    strips: list[tuple[slice, Callable[[], Any]]] = []
    for span in (cuts := spans(features.shape[0], _widths(n, features)[1])):
        own = partial(compute, span)
        kept = cache(own) if len(cuts) == 1 else own
        strips.append((slice(span.start * inner, span.stop * inner), kept))
    return batch._replace(features=features), strips


def _delayed_chunks(array: Any, cut_axis: int) -> np.ndarray:
    """The chunks, joined along all axes but the first and ``cut_axis``."""
    joined = {
        axis: -1 for axis in range(1, array.ndim) if axis != cut_axis and array.numblocks[axis] > 1
    }
    return (array.rechunk(joined) if joined else array).to_delayed(optimize_graph=False)


def _whole(values: Any) -> Any:
    """y or the weights as one node of the graph."""
    if lazy.is_array(values):
        return dask.delayed(_stacked)(*_delayed_chunks(values, 0).flat)
    return None if values is None else dask.delayed(values, traverse=False)


@dask.delayed
def _cut(block: Any, axis: int, span: slice) -> Any:
    """Some columns of a block, copied so that the block can be freed."""
    by_position = block.iloc if tables.is_pandas(block) else sparse.sliceable(block)
    part = by_position[(slice(None),) * axis + (span,)]
    return part.copy() if hasattr(part, "copy") else part


def _stacked(*blocks: Any) -> Any:
    """The blocks, one below the other."""
    first, scipy = blocks[0], sys.modules.get("scipy.sparse")
    if len(blocks) == 1:
        return first
    if tables.is_pandas(first):
        return sys.modules["pandas"].concat(blocks)
    if scipy is not None and scipy.issparse(first):
        return scipy.vstack(blocks)
    if any(map(np.ma.isMaskedArray, blocks)):
        return np.ma.concatenate(blocks)
    return namespace(first).concat(blocks, axis=0)


def _part_of(features: Features, span: slice) -> Features:
    """The features within a span of their first axis. Those without names get their positions."""
    extent = span, *(slice(0, size) for size in features.shape[1:])
    positions = Positions(extent)
    names = positions if features.names is None else features.names[span]
    template = None if features.template is None else features.template[span]
    return features._replace(shape=tuple(positions.shape), names=names, template=template)


def _work_on(
    settings: Settings,
    work: Callable[[Batch], Any],
    features: Features,
    y: Any,
    weights: Any,
    *pieces: Any,
) -> tuple[Features, Any]:
    batch = settings.read_batch(_stacked(*pieces), y, weights)
    if batch.features.names is None:  # Or else the chunks are frames, which know their names.
        batch = batch._replace(features=features)
    return batch.features, work(batch)
