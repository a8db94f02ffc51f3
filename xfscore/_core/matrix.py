"""The two forms in which the engines receive X: dense in blocks, and compressed sparse."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array, Place, namespace, place_of, widened
from xfscore._core.extras import imported

# Entries in a block that has to be copied on the host: a few MB, which stay in cache.
BLOCK_ENTRIES = 1 << 19


class Stored(NamedTuple):
    """How a matrix on disk is loaded: in pieces that suit its file, and that fit in memory."""

    # Some rows and columns as a matrix in memory, which is sparse if the file is.
    load: Callable[[slice, slice], "Dense | Compressed"]
    # Each pair of these is a tile. Going through all tiles reads the file once.
    row_tiles: list[slice]
    column_tiles: list[slice]
    # Panels of columns that can be loaded with all their rows. Each may take a pass over the file.
    strips: Callable[[], list[slice]]

    def columns(self, panel: slice) -> "Stored":
        def load(rows: slice, columns: slice) -> "Dense | Compressed":
            return self.load(rows, slice(panel.start + columns.start, panel.start + columns.stop))

        def within_panel(cuts: list[slice]) -> list[slice]:
            ends = ((max(cut.start, panel.start), min(cut.stop, panel.stop)) for cut in cuts)
            return [slice(a - panel.start, b - panel.start) for a, b in ends if a < b]

        tiles = within_panel(self.column_tiles)
        return Stored(load, self.row_tiles, tiles, lambda: within_panel(self.strips()))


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
    # For X on disk, dense or sparse: a way to read it that is quicker than dense blocks.
    stored: Stored | None = None
    # For a table or a masked array: a column of 64-bit integers by its position, which its blocks
    # may hold as rounded floats. It gives 0 for nulls, and None for a column of another type.
    integers: Callable[[int], np.ndarray | None] | None = None

    @property
    def cost(self) -> int:
        return self.shape[0] * self.shape[1]

    def columns(self, panel: slice) -> "Dense":
        """A panel of the features, as a matrix of its own."""
        (n, d), width = self.shape, panel.stop - panel.start
        if width == d:
            return self
        if self.positions is None and self.view is not None:
            return self._replace(shape=(n, width), view=self.view[:, panel])

        def read_part(rows: slice, columns: slice, height: int) -> Iterator[Array]:
            wanted = slice(panel.start + columns.start, panel.start + columns.stop)
            if self.positions is None and self.divisible:
                yield from (block for _, block in self.blocks(rows, wanted, height))
                return
            # Whole rows are read, and so fewer at a time.
            picks = wanted if self.positions is None else self.positions[wanted]
            for _, block in self.blocks(rows, slice(0, d), max(height * width // d, 1)):
                yield _take_columns(joined(block), picks)

        stored = self.stored and self.stored.columns(panel)
        return Dense(
            (n, width), self.place, None, read_part, self.by_column, self.divisible, None, stored
        )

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

    def all_blocks(self, least_height: int = 1) -> Iterator[tuple[slice, Array]]:
        """All of the matrix as 2-D arrays, with their rows."""
        n, d = self.shape
        height = max(BLOCK_ENTRIES // d, n // 64, least_height)
        for rows, block in self.blocks(slice(0, n), slice(0, d), height):
            yield rows, joined(block)


def joined(block: Array | list[Array]) -> Array:
    """A block as a 2-D array."""
    return np.array(block).T if isinstance(block, list) else block


def _take_columns(block: Array, columns: slice | Array) -> Array:
    if isinstance(columns, slice) or isinstance(block, np.ndarray):
        return block[:, columns]
    return namespace(block).take(block, columns, axis=1)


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
    def cost(self) -> int:
        """Cost estimate: a stored entry is about 8 dense ones."""
        return 8 * self.data.shape[0]

    @property
    def positions(self) -> None:
        """The columns are in the order of the features; see `Dense`."""

    @property
    def stored(self) -> None:
        """It is in memory; see `Dense`."""

    def to_scipy(self) -> Any:
        """On the host: as SciPy's matrix, over the same arrays. The indices must be in range."""
        sparse = imported("scipy.sparse")
        kind = sparse.csr_array if self.by_row else sparse.csc_array
        return kind((widened(self.data), self.indices, self.indptr), shape=self.shape)

    def columns(self, panel: slice) -> "Compressed":
        """A panel of the features. For CSR, that takes a pass over all indices and a copy."""
        xp, shape = self.place.xp, (self.shape[0], panel.stop - panel.start)
        if shape == self.shape:
            return self
        if not self.by_row:
            indptr = self.indptr[panel.start : panel.stop + 1]
            entries = slice(int(indptr[0]), int(indptr[-1]))
            parts = indptr - indptr[0], self.indices[entries], self.data[entries]
            return Compressed(shape, self.place, False, *parts)

        def in_panel(start: int) -> Array:
            indices = self.indices[start : start + step]
            # Indices outside X go to the first or the last panel, where they are refused.
            from_start = indices >= panel.start if panel.start else True
            before_stop = indices < panel.stop if panel.stop < self.shape[1] else True
            return xp.nonzero(from_start & before_stop)[0] + start

        stored = self.data.shape[0]
        step = max(8 * BLOCK_ENTRIES, stored // 8)  # So that the masks are small beside X.
        entries = xp.concat([in_panel(start) for start in range(0, max(stored, 1), step)])
        indptr = xp.searchsorted(entries, xp.astype(self.indptr, entries.dtype))
        indptr = xp.astype(indptr, self.indices.dtype)
        parts = indptr, self.indices[entries] - panel.start, self.data[entries]
        return Compressed(shape, self.place, True, *parts)
