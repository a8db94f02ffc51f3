"""Takes some cells of the sums of many targets again, from their own rows and columns alone."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from xfscore._core.arrays import Array, take_rows, to_host
from xfscore._core.many_rows import ManyRows
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows
from xfscore._core.threads import spans
from xfscore._reductions.base import Reduction, Sums

# An engine's sums for a single target.
ReduceOne: TypeAlias = Callable[[Dense | Compressed, Rows], Sums]

# Classes of up to this many rows are taken together, and as many rows as this at a time.
_SMALL_CLASS, _SMALL_ROWS = 64, 4096
# Entries of X that are gathered at a time.
_GATHERED = 1 << 22


def repair(
    reduction: Reduction,
    X: Dense | Compressed,
    rows: ManyRows,
    reduce_one: ReduceOne,
    sums: Sums,
    lost: Array,
) -> None:
    """Overwrites the cells that ``lost`` flags, and maybe others of their classes."""
    place, xp = X.place, X.place.xp
    classes = np.flatnonzero(to_host(xp.any(lost, axis=1)))
    if not len(classes):
        return
    flagged = dict(zip(classes, to_host(lost[place.put(classes, place.index)]), strict=True))
    if isinstance(X, Compressed):
        needed = np.flatnonzero(lost.any(axis=0))
        by_column = X.to_scipy()[:, needed].tocsc()

    for group in _groups(rows, classes):
        columns = np.flatnonzero(np.any([flagged.pop(c) for c in group], axis=0))
        picks, own_rows = _rows_of(rows, group)
        if isinstance(X, Dense):
            # Whole rows are quicker to gather than many of their entries.
            columns = np.arange(X.shape[1]) if 4 * len(columns) > X.shape[1] else columns
            exact = _of_dense(reduction, X, picks, columns, own_rows, reduce_one)
        else:
            part = by_column[:, needed.searchsorted(columns)][picks, :]
            arrays = part.indptr, part.indices, part.data
            exact = reduce_one(Compressed(part.shape, place, False, *arrays), own_rows)
        cells = place.put(np.array([*group])[:, None], place.index), place.put(columns, place.index)
        for name, field in sums._asdict().items():
            if name != "count" or reduction.omit:
                field[cells] = getattr(exact, name)
            else:
                field[cells[0][:, 0]] = exact.count
    if flagged:  # The classes that are left have no rows in this part of X.
        empty = place.put(np.array([*flagged]), place.index)
        for field in sums:
            field[empty] = 0


def _groups(rows: ManyRows, classes: np.ndarray) -> Iterator[dict[int, np.ndarray]]:
    """The classes with their row numbers: each large one alone, and small ones together."""
    targets, position = np.unique(rows.target_of[classes], return_inverse=True)
    codes: Any = rows.codes[:, rows.place.put(targets, rows.place.index)]
    codes = codes.T.tocsr() if rows.is_sparse else np.ascontiguousarray(to_host(codes).T)
    counted = True if rows.counted is None else to_host(rows.counted)
    small: dict[int, np.ndarray] = {}
    for number, at in zip(classes, position, strict=True):
        column = codes[at : at + 1].toarray()[0] if rows.is_sparse else codes[at]
        members = np.flatnonzero((column == rows.code_of[number]) & counted)
        if len(members) > _SMALL_CLASS:
            yield {number: members}
        elif len(members):
            small[number] = members
        if len(small) * _SMALL_CLASS >= _SMALL_ROWS:
            yield small
            small = {}
    if small:
        yield small


def _rows_of(rows: ManyRows, group: dict[int, np.ndarray]) -> tuple[Array, Rows]:
    """The row numbers of some classes, one class after the other, and their `Rows`."""
    place, sizes = rows.place, [len(members) for members in group.values()]
    picks = place.put(np.concatenate([*group.values()]), place.index)
    codes = place.put(np.arange(len(group)).repeat(sizes), place.index)
    weights, values = None if rows.weights is None else rows.weights[picks], None
    if rows.values is not None:
        targets = place.put(rows.target_of[[*group]].repeat(sizes), place.index)
        values = place.xp.astype(rows.values[picks, targets], place.real)
    return picks, Rows(codes, len(group), weights, values)


def _of_dense(
    reduction: Reduction,
    X: Dense,
    picks: Array,
    columns: np.ndarray,
    rows: Rows,
    reduce_one: ReduceOne,
) -> Sums:
    place, view, sums = X.place, X.view, None
    assert view is not None
    is_all, on_host = len(columns) == X.shape[1], place.xp is np

    def gathered(picks: Array) -> Any:
        if on_host and not is_all:
            return view[picks[:, None], columns]
        block = take_rows(view, picks)
        return block if is_all else take_rows(block.T, place.put(columns, place.index)).T

    width = len(columns) if on_host else X.shape[1]
    for span in spans(picks.shape[0], max(_GATHERED // width, 1)):
        block = gathered(picks[span])
        part = reduce_one(Dense(tuple(block.shape), place, block), rows.take(span))
        sums = part if sums is None else reduction.merge(sums, part)
    return sums
