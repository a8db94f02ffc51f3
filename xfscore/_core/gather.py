"""Copies of chosen columns of a dense matrix, which leave the other columns where they are."""

from collections.abc import Iterator

import numpy as np

from xfscore._core.arrays import Array, take_rows, to_host, widened
from xfscore._core.matrix import BLOCK_ENTRIES, Dense, joined


def gather_columns(X: Dense, features: np.ndarray, rows: slice | None = None) -> Array:
    """The columns of some features as a new 2-D array, in their own dtype and on their device."""
    place, d = X.place, X.shape[1]
    rows = slice(0, X.shape[0]) if rows is None else rows
    height = rows.stop - rows.start
    positions = features if X.positions is None else to_host(X.positions)[features]
    if place.xp is np and not height * len(positions):
        return np.empty((height, len(positions)))

    def blocks(columns: slice, most_rows: int) -> Iterator[Array]:
        return (joined(block) for _, block in X.blocks(rows, columns, most_rows))

    if place.xp is np and X.view is None and X.by_column and X.divisible:  # Such as a table.
        columns = (np.concatenate(list(blocks(slice(at, at + 1), height))) for at in positions)
        return widened(np.concatenate([column.T for column in columns]).T)
    index = place.put(positions, place.index)
    parts = [_take(block, index) for block in blocks(slice(0, d), max(BLOCK_ENTRIES // d, 1))]
    return parts[0] if len(parts) == 1 else place.xp.concat(parts)


def _take(block: Array, columns: Array) -> Array:
    if not isinstance(block, np.ndarray):
        return take_rows(block.T, columns).T
    # NumPy's take is quicker, but would first copy a block that is not contiguous.
    return widened(block.take(columns, axis=1) if block.flags.c_contiguous else block[:, columns])
