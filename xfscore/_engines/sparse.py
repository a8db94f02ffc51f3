"""Sums of a sparse matrix from its stored entries, for any engine.

Sums around zero need no visit to the entries that are not stored. They lose digits only where a
class has a column stored nearly in full around a large mean; such cells are written out, at about
the cost of their stored entries, and summed by the dense engine.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from xfscore._core.arrays import Array, add_at, to_host
from xfscore._core.compressed import canonical, look_up, only, written_out
from xfscore._core.matrix import Compressed, as_column
from xfscore._core.threads import run_all, spans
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

# Rows of a class beyond which the rounding errors of a plain running sum could show in a score.
LONG = 1 << 14
# Rows of a class that is too small for a call of its own.
TINY = 16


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
        lines = xp.any(found, axis=1)[rows.codes] if X.by_row else xp.any(found, axis=0)
        _redo(engine, canonical(only(X, lines)), rows, reduction, sums, to_host(found))
    return sums


def _redo(
    engine: Any, X: Compressed, rows: Rows, reduction: Reduction, sums: Sums, found: np.ndarray
) -> None:
    """Replaces the sums of the cells in ``found``. Classes with the same cells share one call."""
    place, xp = X.place, X.place.xp
    order, bounds = sorted_rows(rows.codes, reduction.classes)
    edges, groups = to_host(bounds), defaultdict(list)
    sizes = np.diff(edges)

    def replace(codes: Array, columns: Array, exact: Sums) -> None:
        for field, new in list(zip(sums, exact, strict=True))[0 if reduction.omit else 1 :]:
            field[codes, columns] = new

    # Tiny classes may be many. Each of their cells becomes a class of one dense column.
    tiny = [place.put(axis, place.index) for axis in np.nonzero(found & (sizes <= TINY)[:, None])]
    for span in spans(tiny[0].shape[0], 1 << 13):
        codes, columns = (axis[span, None] for axis in tiny)
        position = bounds[codes] + place.arange(int(sizes[sizes <= TINY].max()))
        picks = order[xp.minimum(position, bounds[codes + 1] - 1)]
        cells = xp.where(position < bounds[codes + 1], place.arange(codes.shape[0])[:, None], -1)
        local = rows.part(xp.reshape(picks, (-1,)))._replace(codes=xp.reshape(cells, (-1,)))
        values = as_column(xp.reshape(look_up(X, picks, columns), (-1,)))
        # A spare class, since engines order the sums of a single one differently.
        exact = engine.add_dense(values, local, reduction._replace(classes=len(codes) + 1), None)
        replace(codes, columns, each(lambda field: field[:-1], exact))
    for code in np.flatnonzero(found.any(axis=1) & (sizes > TINY)).tolist():
        groups[found[code].nonzero()[0].tobytes()].append(code)
    for members in groups.values():
        codes = place.put(np.array(members), place.index)
        columns = place.put(found[members[0]].nonzero()[0], place.index)
        picks = xp.concat([order[int(edges[code]) : int(edges[code + 1])] for code in members])
        local = rows.part(picks)._replace(codes=xp.searchsorted(codes, rows.codes[picks]))
        cells = written_out(X, picks, columns)
        exact = engine.add_dense(cells, local, reduction._replace(classes=len(members)), None)
        replace(codes[:, None], columns, exact)
