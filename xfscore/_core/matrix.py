"""The two forms in which the engines receive X: dense in blocks, and compressed sparse."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xfscore._core.arrays import Array, Place, place_of

# Entries in a block that has to be copied on the host: a few MB, which stay in cache.
BLOCK_ENTRIES = 1 << 19


class Dense(NamedTuple):
    """An n x d matrix.

    ``view`` is all of it as one strided array, where that needs no copy. Otherwise
    ``read(rows, columns, height)`` yields blocks of at most ``height`` consecutive rows: 2-D
    arrays, or lists of contiguous NumPy columns of one dtype.
    """

    shape: tuple[int, int]
    place: Place
    view: Array | None
    read: Callable[[slice, slice, int], Iterator[Array]] | None = None
    # Whether a column's entries lie closer together than a row's.
    by_column: bool = False
    # Whether reading a part of the columns costs less than reading all.
    divisible: bool = True
    # For columns that are read in their order in memory: the position there of each feature.
    positions: Array | None = None

    @property
    def work(self) -> int:
        return self.shape[0] * self.shape[1]

    def blocks(self, rows: slice, columns: slice, height: int) -> Iterator[tuple[slice, Array]]:
        """The blocks with their rows. A view comes in one piece, whatever the height."""
        if self.read is None:
            yield rows, self.view[rows, columns]  # type: ignore[index]
            return
        top = rows.start
        for block in self.read(rows, columns, height):
            bottom = top + (len(block[0]) if isinstance(block, list) else block.shape[0])
            yield slice(top, bottom), block
            top = bottom

    def all_blocks(self) -> Iterator[tuple[slice, Array]]:
        """All of the matrix as 2-D arrays, with their rows."""
        n, d = self.shape
        height = max(BLOCK_ENTRIES // d, n // 64, 1)
        for rows, block in self.blocks(slice(0, n), slice(0, d), height):
            yield rows, joined(block)


def joined(block: Array | list[Array]) -> Array:
    """A block as a 2-D array."""
    return np.array(block).T if isinstance(block, list) else block


def as_column(values: Array) -> Dense:
    return Dense((values.shape[0], 1), place_of(values), values[:, None])


class Compressed(NamedTuple):
    """CSR (``by_row``) or CSC. A line's indices may be unsorted, and those that repeat add up."""

    shape: tuple[int, int]
    place: Place
    by_row: bool
    indptr: Array
    indices: Array
    data: Array

    @property
    def work(self) -> int:
        """The dense entries that take NumPy about as long."""
        return 8 * self.data.shape[0]
