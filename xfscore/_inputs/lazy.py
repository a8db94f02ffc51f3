"""Dask arrays and frames: cuts y and the weights like X's rows, and keeps each row with its own.

Rows are paired by position, and Dask promises no order of the rows after a shuffle (``merge``,
``set_index``, ``sort_values``, ``drop_duplicates``, ...): each run may give another. Two
collections agree only if they come from the same run: from tasks with the same keys in one graph.

Dask's optimiser gives each selection of a frame's columns a shuffle of its own. So a frame and its
series are taken before they are optimised apart. ``.values`` has optimised already: it is traced
back to its frame if y shows the way, and is otherwise refused unless the shuffles are still shared.
"""

import sys
import uuid
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise, product
from math import isnan, nan
from operator import getitem, methodcaller
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.extras import imported
from xfscore._inputs import annotated

# How the keys start of the tasks that leave rows in no set order. Dask has no way to ask for that.
_SHUFFLES = ("diskshuffle-", "p2pshuffle-", "hashjoinp2p-", "taskshuffle-", "simpleshuffle-")
# These joins order rows by partition. That matters with Parquet, whose files Dask groups into
# partitions according to the columns that are read.
_JOINS, _PARQUET = ("broadcastjoin-", "blockwisemerge-"), "read_parquet-"


class Paired(NamedTuple):
    """X as a Dask array. y and the weights are None, in memory, or Dask arrays of the same rows.

    The chunks of what was a frame or a series are its partitions, with their names and dtypes.
    """

    X: Any
    y: Any
    weights: Any


def is_array(value: object) -> bool:
    arrays = sys.modules.get("dask.array")
    return isinstance(value, getattr(arrays, "Array", ()))


def is_frame(value: object) -> bool:
    """Whether it is a Dask frame, series or index."""
    frames = sys.modules.get("dask.dataframe")
    # While another thread is importing it, the module may lack its classes.
    return isinstance(value, (getattr(frames, "DataFrame", ()), getattr(frames, "Series", ())))


def is_lazy(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__") and (is_array(value) or is_frame(value))


def has_unknown_size(shape: tuple[float, ...]) -> bool:
    return any(map(isnan, shape))


def extents(chunks: tuple[tuple[int, ...], ...]) -> Iterator[tuple[slice, ...]]:
    """The slices that cut out each chunk, in C order."""
    edges = (pairwise(accumulate(sizes, initial=0)) for sizes in chunks)
    return product(*([slice(*edge) for edge in axis] for axis in edges))


def _tasks(graph: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Each task with its name, also those that were fused into another. Stored data is no task."""
    is_task = imported("dask.core").istask
    for key, task in graph.items():
        # A persisted frame has aliases whose target is its data, named after its last step.
        if is_task(task) and not hasattr(task, "target"):
            yield str(key[0] if isinstance(key, tuple) else key), task
            for argument in getattr(task, "args", ())[:1]:
                if isinstance(argument, dict):
                    yield from _tasks(argument)


def _reorderings(values: Any) -> set[str]:
    """The steps towards a collection that may order its rows differently in another computation."""
    if not is_lazy(values):
        return set()
    graph = values.__dask_graph__()
    names: set[str] = set()
    # A frame's tasks are in plain layers. The others are an array's, and costly to spell out.
    for layer in getattr(graph, "layers", {"all": graph}).values():
        if not isinstance(layer, imported("dask.blockwise").Blockwise):
            names.update(name for name, _ in _tasks(layer))
    reads_parquet = any(name.startswith(_PARQUET) for name in names)
    steps = _SHUFFLES + _JOINS if reads_parquet else _SHUFFLES
    return {name for name in names if name.startswith(steps)}


def is_shuffled(values: Any) -> bool:
    """Whether another computation may give the rows in another order."""
    return bool(_reorderings(values))


def _unpaired() -> ValueError:
    return ValueError(
        "The rows of X cannot be paired with those of y or sample_weight: they come through a Dask "
        "shuffle (merge, set_index, sort_values, ...) that is not computed once for all of them, "
        "and each computation may order the rows differently. Pass columns of one Dask frame as "
        "they are, as in fscore(frame[columns], frame['y']), without .values, to_dask_array() or "
        "compute(). Or call frame = frame.persist() first, which fixes the order."
    )


def fetched(values: Any) -> Any:
    """y or the weights in memory, for an X that is not computed together with them."""
    if not hasattr(type(values), "__dask_graph__"):
        return values
    if _reorderings(values):
        raise _unpaired()
    return values.compute()


def _as_array(pieces: list[Any], part: int | None, rows: tuple[float, ...], *width: int) -> Any:
    """A Dask array whose chunks are the delayed pieces of one graph, or an item of each."""
    name, origin = f"xfscore-partition-{uuid.uuid4().hex}", (0,) * len(width)
    layer = {
        (name, i, *origin): piece.key if part is None else (getitem, piece.key, part)
        for i, piece in enumerate(pieces)
    }
    graph = imported("dask.highlevelgraph").HighLevelGraph.from_collections(name, layer, pieces[:1])
    chunks = (rows, *((size,) for size in width))
    return imported("dask.array").Array(graph, name, chunks, meta=np.empty((0, *origin)))


def _width(frame: Any) -> tuple[int, ...]:
    return (len(frame.columns),) if frame.ndim == 2 else ()


def _as_tuple(*partitions: Any) -> tuple[Any, ...]:
    return partitions


def _by_partition(frames: list[Any], optimise: bool) -> list[Any]:
    """Frames and series with a common source as Dask arrays, for which that source runs once."""
    together = imported("dask.dataframe").map_partitions(
        _as_tuple, *frames, meta=(None, object), align_dataframes=False, enforce_metadata=False
    )
    tuples = together.to_delayed(optimize_graph=optimise)
    return [_as_array(tuples, i, (nan,) * len(tuples), *_width(f)) for i, f in enumerate(frames)]


def _shares_partitions(X: Any, values: Any) -> bool:
    return (
        is_frame(values)
        and values.npartitions == X.npartitions
        and values.divisions == X.divisions
        and not X.__dask_graph__().keys().isdisjoint(values.__dask_graph__())
    )


def _pair_with_frame(X: Any, y: Any, weights: Any) -> Paired:
    dask, pandas = imported("dask"), imported("pandas")
    X = X.to_frame() if X.ndim == 1 else X
    given, shuffles = [values for values in (y, weights) if values is not None], _reorderings(X)
    if all(_shares_partitions(X, values) for values in given):
        if any(_reorderings(values) != shuffles for values in given):
            raise _unpaired()
        # Optimising saves reading other columns, but does not promise to keep a shuffle shared.
        arrays = iter(_by_partition([X, *given], optimise=not (shuffles and given)))
        return Paired(*(None if values is None else next(arrays) for values in (X, y, weights)))
    # Labels from elsewhere are paired by position, which takes a pass to count X's rows.
    if shuffles:
        raise _unpaired()
    y, weights, pieces = fetched(y), fetched(weights), X.to_delayed()
    first, *others = indexes = dask.compute(*(piece.index for piece in pieces))
    # This refuses labels that have X's index in another order.
    _, y, weights, _ = annotated.unwrap(pandas.DataFrame(index=first.append(others)), y, weights)
    return Paired(_as_array(pieces, None, tuple(map(len, indexes)), *_width(X)), y, weights)


def _same_row_chunks(X: Any, values: Any) -> bool:
    """Whether y or the weights can be cut like X within one graph."""
    if not is_array(values) or has_unknown_size(values.shape[1:]):
        return False
    if has_unknown_size(X.shape):
        return values.numblocks[:1] == X.numblocks[:1]
    return not has_unknown_size(values.shape)


def _series_as_array(values: Any) -> Any:
    if not is_frame(values):
        return values
    pieces = values.to_delayed()
    return _as_array(pieces, None, (nan,) * len(pieces), *_width(values))


def _pair_with_array(X: Any, y: Any, weights: Any) -> Paired:
    if has_unknown_size(X.shape[1:]):
        raise ValueError(
            f"X has shape {X.shape}, with unknown chunk sizes beyond its first axis. Call "
            "X.compute_chunk_sizes() first."
        )
    vectors = [y, weights]
    if has_unknown_size(X.shape):
        as_arrays = list(map(_series_as_array, vectors))
        if all(values is None or _same_row_chunks(X, values) for values in as_arrays):
            vectors = as_arrays
        elif _reorderings(X):
            raise _unpaired()
        else:
            X = X.copy().compute_chunk_sizes()
    vectors = [values if _same_row_chunks(X, values) else fetched(values) for values in vectors]
    shuffles = _reorderings(X)
    if any(values is not None and _reorderings(values) != shuffles for values in vectors):
        raise _unpaired()
    return Paired(X, *vectors)


def _frame_behind(X: Any, y: Any) -> Any:
    """The frame whose ``.values`` X is, if those are columns of a frame that y comes from.

    The columns are guessed, and the guess is proved: Dask names an array by a hash of its recipe.
    """
    if not (X.ndim == 2 and (last_task := X.dask.get((X.name, 0)))):
        return None
    arguments = (a for _, task in _tasks({X.name: last_task}) for a in getattr(task, "args", ()))
    selections = [argument for argument in arguments if isinstance(argument, list)]
    for step in y.expr.walk():
        if step.ndim != 2:
            continue
        frame = imported("dask.dataframe").DataFrame(step)
        names = list(frame.columns)
        for columns in (*selections, [name for name in names if name not in y.expr.columns], names):
            fits = len(columns) == X.shape[1] and set(map(repr, columns)) <= set(map(repr, names))
            if fits and frame[columns].values.name == X.name:
                return frame[columns]
    return None


def _as_series(values: Any) -> Any:
    """A Dask frame of one column as that column. Anything else stays as it is."""
    return values[values.columns[0]] if is_frame(values) and _width(values) == (1,) else values


def pair(X: Any, y: Any, weights: Any, keep_frame: bool = False) -> Paired:
    """A Dask array or frame with its y and weights, which must then be computed in one graph.

    A y that is a frame of one column becomes that column, unless ``keep_frame``.
    """
    y, weights = y if keep_frame else _as_series(y), _as_series(weights)
    if is_frame(X):
        return _pair_with_frame(X, y, weights)
    at_odds = is_frame(y) and ((y.npartitions,) != X.numblocks[:1] or _reorderings(y))
    if at_odds and (frame := _frame_behind(X, y)) is not None:
        paired = _pair_with_frame(frame, y, weights)
        values = paired.X.map_blocks(methodcaller("to_numpy"), meta=np.empty((0, 0), X.dtype))
        return paired._replace(X=values)
    return _pair_with_array(X, y, weights)
