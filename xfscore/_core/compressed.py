"""Operations on the lines of a compressed matrix: its rows for CSR, its columns for CSC."""

from collections.abc import Iterator

import numpy as np

from xfscore._core.arrays import Array, add_at, take_rows
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import sort_by_class
from xfscore._core.threads import spans


def written_out(X: Compressed, rows: Array, columns: Array) -> Dense:
    """Some rows and columns of X, which are looked up a block at a time."""

    def blocks(part: slice, panel: slice, height: int) -> Iterator[Array]:
        # An eighth of the height, since a look-up makes many temporaries.
        for span in spans(part.stop, max(height // 8, 1), part.start):
            yield look_up(X, rows[span, None], columns[panel])

    return Dense((rows.shape[0], columns.shape[0]), X.place, None, blocks)


def look_up(X: Compressed, rows: Array, columns: Array) -> Array:
    """``X[rows, columns]`` of a canonical matrix, by bisection within each line."""
    place, xp = X.place, X.place.xp
    line, wanted = (rows, columns) if X.by_row else (columns, rows)
    start = xp.astype(X.indptr[line], place.index)
    last = xp.astype(X.indptr[line + 1], place.index) - 1
    # Steps of halving length lead to the last entry of the line whose index is not too large.
    position = start
    for bit in reversed(range(int(xp.max(last - start)).bit_length())):
        further = xp.minimum(position + (1 << bit), last)
        position = xp.where(X.indices[further] <= wanted, further, position)
    position = xp.minimum(position, last)
    is_stored = (start <= last) & (X.indices[position] == wanted)
    return xp.where(is_stored, xp.astype(X.data[position], place.real), 0.0)


def lines_of(X: Compressed, span: slice) -> Array:
    """The row (CSR) or column (CSC) of each stored entry in a span."""
    xp = X.place.xp
    if xp is np:
        return np.arange(len(X.indptr) - 1).repeat(np.diff(X.indptr.clip(span.start, span.stop)))
    position = xp.arange(span.start, span.stop, dtype=X.indptr.dtype, device=X.place.device)
    return xp.searchsorted(X.indptr, position, side="right") - 1


def as_csr(X: Compressed) -> Compressed:
    """X by row, at the cost of a sort if it is not. Its indices must lie within its shape."""
    if X.by_row:
        return X
    order, indptr = sort_by_class(X.indices, X.shape[0])
    columns = lines_of(X, slice(0, X.data.shape[0]))
    return Compressed(X.shape, X.place, True, indptr, columns[order], take_rows(X.data, order))


def outside(X: Compressed) -> ValueError:
    return ValueError(f"X stores an index outside its shape {X.shape}: rebuild the matrix.")


def _is_ascending(X: Compressed) -> bool:
    """Whether an index fails to exceed the one before it only where a line starts."""
    xp, stored = X.place.xp, X.data.shape[0]
    descents = sum(
        xp.count_nonzero(X.indices[span] >= X.indices[span.start + 1 : span.stop + 1])
        for span in spans(stored - 1, max(1 << 22, stored // 32))  # In blocks, to save memory.
    )
    ends = X.indptr[1:]
    starts = ends[(ends > X.indptr[:-1]) & (ends < stored)]  # Each once, and not the first.
    return bool(descents == xp.count_nonzero(X.indices[starts - 1] >= X.indices[starts]))


def canonical(X: Compressed) -> Compressed:
    """X with ascending, distinct indices in each line. Copied only if it has to change."""
    place, xp, stored = X.place, X.place.xp, X.data.shape[0]
    lines, width = X.shape if X.by_row else X.shape[::-1]
    if stored == 0:
        return X
    if xp.min(X.indices) < 0 or xp.max(X.indices) >= width:
        raise outside(X)
    if _is_ascending(X):
        return X
    keys, inverse = xp.unique_inverse(lines_of(X, slice(0, stored)) * width + X.indices)
    data = xp.zeros(keys.shape[0], dtype=X.data.dtype, device=place.device)
    add_at(data, inverse, X.data)
    indptr = xp.searchsorted(keys, place.arange(lines + 1) * width)
    return X._replace(indptr=indptr, indices=keys % width, data=data)


def only(X: Compressed, kept: Array) -> Compressed:
    """X with all lines emptied but those flagged, unless that would copy most of it."""
    place, xp = X.place, X.place.xp
    sizes = xp.where(kept, xp.astype(X.indptr[1:] - X.indptr[:-1], place.index), 0)
    indptr = xp.cumulative_sum(sizes, include_initial=True)
    if 2 * (stored := int(indptr[-1])) > X.data.shape[0] or stored == 0:
        return X
    line = lines_of(X._replace(indptr=indptr), slice(0, stored))
    source = place.arange(stored) - indptr[line] + X.indptr[line]
    return X._replace(indptr=indptr, indices=X.indices[source], data=X.data[source])
