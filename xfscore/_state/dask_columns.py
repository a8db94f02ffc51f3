"""A Dask array or frame for a score that needs all rows: a task gets some whole columns.

Chunks of whole rows all have to be read before any such task can start. A large X of that kind is
therefore computed in rounds, each for a share of its columns, so that it is never held whole. Each
round takes y and the weights through its own graph, which keeps them with their rows.
"""

import sys
from collections.abc import Callable
from functools import partial
from math import isnan, prod
from typing import Any

import dask
import numpy as np

from xfscore._core.arrays import HOST, namespace
from xfscore._core.threads import spans
from xfscore._inputs import Batch, Features, annotated, lazy, tables
from xfscore._state.dask import Positions, check_targets, described
from xfscore._state.settings import Settings

# The entries of a task, unless one column has more.
TASK_ENTRIES = 1 << 23
# The most rounds, and the entries that a round may hold in any case.
ROUNDS, ROUND_ENTRIES = 8, 1 << 26
# What a chunk of unknown length is taken to have.
_LIKELY_ROWS = 100_000


def by_columns(
    settings: Settings, X: Any, y: Any, sample_weight: Any, work: Callable[[Batch], Any]
) -> list[tuple[Features, Any]]:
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
    step_entries = max(n * prod(X.shape[1:]) // max(features.shape[0], 1), 1)
    round_width = max(ROUND_ENTRIES // step_entries, -(-features.shape[0] // ROUNDS))
    width = max(min(TASK_ENTRIES // step_entries, round_width), 1)
    chunks = X.chunks[axis] if X.ndim > axis else (1,)
    rounds: dict[int, list[Any]] = {}
    for blocks, (extent,) in zip(grid.T, lazy.extents((chunks,)), strict=True):
        for span in spans(extent.stop, width, extent.start):
            within = slice(span.start - extent.start, span.stop - extent.start)
            pieces = blocks if span == extent else [_cut(block, axis, within) for block in blocks]
            task = partial(_work_on, settings, work, _part_of(features, span))
            turn = 0 if max(chunks) <= round_width else span.start // round_width
            rounds.setdefault(turn, []).append(dask.delayed(task)(y, weights, *pieces))
    return [result for tasks in rounds.values() for result in dask.compute(*tasks)]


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
    by_position = block.iloc if tables.is_pandas(block) else block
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
