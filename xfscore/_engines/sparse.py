"""Sums of a sparse matrix from its stored entries, for any engine.

Sums around zero need no visit to the entries that are not stored. They lose digits only where a
class has a column stored nearly in full around a large mean; such cells are written out, at about
the cost of their stored entries, and summed by the dense engine.
"""

from typing import Any

import numpy as np

from xfscore._arrays import Array, add_at, to_host
from xfscore._matrix import BLOCK_ENTRIES, Compressed, as_column
from xfscore._sums import (
    Comoments,
    Moments,
    Reduction,
    Rows,
    Sums,
    each,
    imprecise,
    sorted_rows,
)
from xfscore._threads import run_all, spans


def reduce(engine: Any, X: Compressed, rows: Rows, reduction: Reduction) -> Sums:
    """The sums of X.

    The engine's ``sum_entries`` sums the stored entries around zero. In ``count``, ``y_linear`` and
    ``y_square`` it sums the NaN entries that it omits, which are taken off the totals here.
    """
    place, xp = X.place, X.place.xp
    if rows.target is None:
        tally = place.zeros(reduction.classes + 1)
        weights = place.zeros(X.shape[0]) + 1 if rows.weights is None else rows.weights
        add_at(tally, rows.codes + 1, weights)
        count = tally[1:, None]
        sums = engine.sum_entries(X, rows, reduction)
    else:
        of_y = Reduction(Moments, 1, False)
        y = engine.add_dense(as_column(rows.target), rows._replace(target=None), of_y, None)
        count = y.count
        sums = engine.sum_entries(X, rows._replace(target=rows.target - y.shift[0, 0]), reduction)
        sums = sums._replace(
            y_shift=sums.y_shift + y.shift,
            y_linear=y.linear - sums.y_linear,
            y_square=y.square - sums.y_square,
        )
    sums = sums._replace(count=count - sums.count)

    def redone(classes: slice) -> Array:
        part = each(lambda field: field[classes], sums)
        found = imprecise(part)
        if reduction.omit:  # What is left after taking off nearly everything is noise.
            found |= part.count * 1024 < count[classes]
            if isinstance(part, Comoments):
                found |= part.y_square * 1024 < y.square
        return found

    step = max((1 << 17) // X.shape[1], 1) if xp is np else reduction.classes
    found = xp.concat(run_all(redone, spans(reduction.classes, step)))
    if xp.any(found):
        _redo(engine, canonical(X), rows, reduction, sums, *xp.nonzero(found))
    return sums


def _redo(
    engine: Any, X: Compressed, rows: Rows, reduction: Reduction, sums: Sums, codes: Array,
    columns: Array,
) -> None:  # fmt: skip
    """Replaces the sums of some cells: each is one class of a dense matrix of one column."""
    place, xp = X.place, X.place.xp
    order, bounds = sorted_rows(rows.codes, reduction.classes)
    sizes = bounds[codes + 1] - bounds[codes]
    ends = xp.cumulative_sum(sizes)
    host_ends = np.concatenate([[0], to_host(ends)])
    cuts = np.unique(np.searchsorted(host_ends, np.arange(0, host_ends[-1], BLOCK_ENTRIES)))
    for first, last in zip(cuts.tolist(), [*cuts[1:].tolist(), len(host_ends) - 1], strict=True):
        if first == last:
            continue
        position = place.arange(int(host_ends[last] - host_ends[first])) + int(host_ends[first])
        cell = xp.searchsorted(ends, position, side="right")
        row = order[bounds[codes[cell] + 1] - (ends[cell] - position)]
        values = as_column(_look_up(X, row, columns[cell]))
        local = rows.part(row)._replace(codes=cell - first)
        exact = engine.add_dense(values, local, reduction._replace(classes=last - first), None)
        for field, new in list(zip(sums, exact, strict=True))[0 if reduction.omit else 1 :]:
            field[codes[first:last], columns[first:last]] = new[:, 0]


def _look_up(X: Compressed, rows: Array, columns: Array) -> Array:
    """``X[rows, columns]`` of a canonical matrix, by bisection within each line."""
    place, xp = X.place, X.place.xp
    line, wanted = (rows, columns) if X.by_row else (columns, rows)
    start = xp.astype(X.indptr[line], place.index)
    last = xp.astype(X.indptr[line + 1], place.index) - 1
    at = start
    for bit in reversed(range(int(xp.max(last - start)).bit_length())):
        probe = xp.minimum(at + (1 << bit), last)
        at = xp.where(X.indices[probe] <= wanted, probe, at)
    at = xp.minimum(at, last)
    stored = (start <= last) & (X.indices[at] == wanted)
    return xp.where(stored, xp.astype(X.data[at], place.real), 0.0)


def lines_of(X: Compressed, span: slice) -> Array:
    """The row (CSR) or column (CSC) of each stored entry in a span."""
    xp = X.place.xp
    if xp is np:
        return np.arange(len(X.indptr) - 1).repeat(np.diff(X.indptr.clip(span.start, span.stop)))
    position = xp.arange(span.start, span.stop, dtype=X.indptr.dtype, device=X.place.device)
    return xp.searchsorted(X.indptr, position, side="right") - 1


def outside(X: Compressed) -> ValueError:
    return ValueError(f"X stores an index outside its shape {X.shape}: rebuild the matrix.")


def canonical(X: Compressed) -> Compressed:
    """X with ascending, distinct indices in each line. Copied only if it has to change."""
    place, xp, stored = X.place, X.place.xp, X.data.shape[0]
    lines, width = X.shape if X.by_row else X.shape[::-1]
    if stored == 0:
        return X
    if xp.min(X.indices) < 0 or xp.max(X.indices) >= width:
        raise outside(X)
    descents = sum(
        xp.count_nonzero(X.indices[span] >= X.indices[span.start + 1 : span.stop + 1])
        for span in spans(stored - 1, max(1 << 22, stored // 32))
    )
    starts = X.indptr[1:][(X.indptr[1:] > X.indptr[:-1]) & (X.indptr[1:] < stored)]
    if descents == xp.count_nonzero(X.indices[starts - 1] >= X.indices[starts]):
        return X
    keys, inverse = xp.unique_inverse(lines_of(X, slice(0, stored)) * width + X.indices)
    data = xp.zeros(keys.shape[0], dtype=X.data.dtype, device=place.device)
    add_at(data, inverse, X.data)
    indptr = xp.searchsorted(keys, place.arange(lines + 1) * width)
    return X._replace(indptr=indptr, indices=keys % width, data=data)
