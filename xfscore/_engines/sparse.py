"""Sums of a sparse matrix from its stored entries, for any engine.

Sums around zero need no visit to the entries that are not stored. They lose digits only where a
class has a column stored nearly in full around a large mean; such cells are written out, at about
the cost of their stored entries, and summed by the dense engine.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from xfscore._arrays import Array, add_at, to_host
from xfscore._matrix import Compressed, Dense, as_column
from xfscore._sums import (
    Comoments,
    Moments,
    Reduction,
    Rows,
    Sums,
    each,
    halves,
    imprecise,
    sorted_rows,
)
from xfscore._threads import run_all, spans

# Rows of a class beyond which the rounding errors of a plain running sum could show in a score.
LONG = 1 << 14


def reduce(engine: Any, X: Compressed, rows: Rows, reduction: Reduction) -> Sums:
    """The sums of X.

    The engine's ``sum_entries`` sums the stored entries around zero. In ``count``, ``y_linear`` and
    ``y_square`` it sums the NaN entries that it omits, which are taken off the totals here. It is
    told whether the sums are ``long``, and must then make up for their rounding.
    """
    place, xp = X.place, X.place.xp

    def by_class(values: Array) -> Array:
        tally = place.zeros(reduction.classes + 1)
        add_at(tally, rows.codes + 1, values)
        return tally[1:, None]

    count = by_class(place.zeros(X.shape[0]) + 1)
    long = bool(xp.max(count) > LONG)
    if rows.weights is not None:
        count = sum(map(by_class, halves(rows.weights)))
    if rows.target is None:
        sums = engine.sum_entries(X, rows, reduction, long)
    else:
        of_y = Reduction(Moments, 1, False)
        y = engine.add_dense(as_column(rows.target), rows._replace(target=None), of_y, None)
        centred = rows._replace(target=rows.target - y.shift[0, 0])
        sums = engine.sum_entries(X, centred, reduction, long)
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
        _redo(engine, canonical(X), rows, reduction, sums, to_host(found))
    return sums


def _redo(
    engine: Any, X: Compressed, rows: Rows, reduction: Reduction, sums: Sums, found: np.ndarray
) -> None:
    """Replaces the sums of the cells in ``found``. Classes with the same cells share one call."""
    place, xp = X.place, X.place.xp
    order, bounds = sorted_rows(rows.codes, reduction.classes)
    bounds, groups = to_host(bounds).tolist(), defaultdict(list)
    for code in np.flatnonzero(found.any(axis=1)).tolist():
        groups[found[code].nonzero()[0].tobytes()].append(code)
    for members in groups.values():
        codes = place.put(np.array(members), place.index)
        columns = place.put(found[members[0]].nonzero()[0], place.index)
        picks = xp.concat([order[bounds[code] : bounds[code + 1]] for code in members])
        local = rows.part(picks)._replace(codes=xp.searchsorted(codes, rows.codes[picks]))
        cells = _written_out(X, picks, columns)
        exact = engine.add_dense(cells, local, reduction._replace(classes=len(members)), None)
        for field, new in list(zip(sums, exact, strict=True))[0 if reduction.omit else 1 :]:
            field[codes[:, None], columns] = new


def _written_out(X: Compressed, rows: Array, columns: Array) -> Dense:
    """Some rows and columns of X, which are looked up a block at a time."""

    def blocks(part: slice, panel: slice, height: int) -> Iterator[Array]:
        # A look-up makes many temporaries.
        for span in spans(part.stop, max(height // 8, 1), part.start):
            yield _look_up(X, rows[span, None], columns[panel])

    return Dense((rows.shape[0], columns.shape[0]), X.place, None, blocks)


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
