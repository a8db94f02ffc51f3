"""X as panels of whole columns, for the reductions that need all rows of a feature at once.

Some forms of X are costly to cut by columns: CSR, and what is read by rows. They
are copied a *load* at a time, which is a run of panels and a small share of X.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Protocol, TypeAlias

import numpy as np

from xfscore._core.arrays import Array, add_at, to_host
from xfscore._core.compressed import lines_of, outside
from xfscore._core.matrix import BLOCK_ENTRIES, Compressed, Dense, joined
from xfscore._core.panels import CACHED_CELLS
from xfscore._core.threads import get_num_threads, spans

Matrix: TypeAlias = Dense | Compressed

# Into how many loads a large X is cut, and the entries of a load that is never too large.
_LOADS, _SMALL_LOAD = 8, 1 << 20
# The least and the most entries of a panel on the host, unless a single column has more.
_FEWEST_ENTRIES, _MOST_ENTRIES = 1 << 16, 1 << 20
# On a device, each panel costs the same number of launches, so large X gets large panels.
_DEVICE_PANELS = 256
# Columns of float32 in a line of the cache.
_CACHE_LINE = 16
# Entries that are transposed at a time, and stay in the cache meanwhile.
_TRANSPOSED_ENTRIES = 1 << 14


class Transposer(Protocol):
    """Copies columns of a CSR matrix to CSC."""

    def column_sizes(self) -> np.ndarray:
        """The stored entries of each column."""

    def load(self, span: slice) -> Compressed:
        """Some columns as CSC. It may overwrite the load before, whose span this one follows."""


class PortableTransposer:
    def __init__(self, X: Compressed) -> None:
        self.X = X

    def column_sizes(self) -> np.ndarray:
        X, xp = self.X, self.X.place.xp
        sizes = xp.zeros(X.shape[1], dtype=X.place.index, device=X.place.device)
        self._check(X)
        for span in spans(X.data.shape[0], max(_SMALL_LOAD, X.data.shape[0] // 64)):
            indices = xp.astype(X.indices[span], X.place.index)
            add_at(sizes, indices, xp.ones_like(indices))
        return to_host(sizes)

    def load(self, span: slice) -> Compressed:
        part, xp = self.X.columns(span), self.X.place.xp
        self._check(part)
        order = xp.argsort(part.indices, stable=True)
        edges = xp.astype(part.place.arange(part.shape[1] + 1), part.indices.dtype)
        indptr = xp.astype(xp.searchsorted(part.indices[order], edges), edges.dtype)
        rows = xp.astype(lines_of(part, slice(0, order.shape[0])), edges.dtype)[order]
        return Compressed(part.shape, part.place, False, indptr, rows, part.data[order])

    def _check(self, part: Compressed) -> None:
        xp, indices = part.place.xp, part.indices
        if indices.shape[0] and (xp.min(indices) < 0 or xp.max(indices) >= part.shape[1]):
            raise outside(self.X)


def _entries(X: Matrix) -> int:
    return X.shape[0] * X.shape[1] if isinstance(X, Dense) else X.data.shape[0]


def _load_entries(X: Matrix) -> int:
    return max(_entries(X) // _LOADS, _SMALL_LOAD)


def _panel_entries(X: Matrix) -> int:
    if X.place.xp is not np:
        return max(_entries(X) // _DEVICE_PANELS, _MOST_ENTRIES)
    return min(max(_entries(X) // (16 * get_num_threads()), _FEWEST_ENTRIES), _MOST_ENTRIES)


def panel_width(X: Matrix, n_classes: int) -> int:
    """How many whole columns to take at a time. A sparse panel may be cut further."""
    (n, d), on_host = X.shape, X.place.xp is np
    width = (CACHED_CELLS if on_host else _panel_entries(X)) // n_classes
    if _entries(X) < 2 * _FEWEST_ENTRIES:  # Threads would mostly wait for each other.
        return max(width, 1)
    if isinstance(X, Dense):
        width = min(width, _panel_entries(X) // n)
    if on_host and isinstance(X, Dense) and not X.by_column:
        # Whole lines of the cache, unless the panels of all threads would be much of X.
        width = max(width, min(d // (_LOADS * get_num_threads()), _CACHE_LINE))
        width -= width % _CACHE_LINE if width > _CACHE_LINE else 0
    return max(width, 1)


class Columns:
    """The panels of X in memory, each at most ``width`` columns wide. Sparse ones come as CSC."""

    def __init__(
        self, X: Matrix, width: int, transposer: Callable[[Compressed], Transposer]
    ) -> None:
        self._load: Callable[[slice], Matrix] = X.columns
        self._held: tuple[slice, Matrix] | None = None
        if isinstance(X, Dense):
            self._stages = [spans(load.stop, width, load.start) for load in self._dense_loads(X)]
        else:
            self._stages = self._sparse_stages(X, width, transposer(X) if X.by_row else None)
        self.panels = [panel for stage in self._stages for panel in stage]

    def _dense_loads(self, X: Dense) -> list[slice]:
        n, d = X.shape
        if X.positions is None and (X.view is not None or (X.by_column and X.divisible)):
            return [slice(0, d)]
        self._load = lambda span: in_memory(X.columns(span))
        return spans(d, max(_load_entries(X) // n, 1))

    def _sparse_stages(
        self, X: Compressed, width: int, transposer: Transposer | None
    ) -> list[list[slice]]:
        if transposer is not None:
            self._load = transposer.load
        everything = slice(0, X.shape[1])
        if _entries(X) <= _FEWEST_ENTRIES:
            return [spans(everything.stop, width)]
        if transposer is None:
            ends, loads = to_host(X.indptr)[1:], [everything]
        else:
            ends = transposer.column_sizes().cumsum()
            loads = _by_entries(ends, everything, _load_entries(X))
        return [_sparse_panels(X, ends, load, width) for load in loads]

    def stages(self) -> Iterator[list[slice]]:
        """The panels of each load in turn. While they are worked on, the load is held."""
        for panels in self._stages:
            span = slice(panels[0].start, panels[-1].stop)
            self._held = span, self._load(span)
            yield panels
            self._held = None

    def __getitem__(self, panel: slice) -> Matrix:
        span, load = self._held or (panel, self._load(panel))
        return load.columns(_moved(panel, -span.start))


class StoredColumns:
    """The same for X on disk. Its ``panels`` are the strips that are read, and then cut further."""

    def __init__(self, X: Dense, cut: Callable[[Matrix], Columns]) -> None:
        assert X.stored is not None
        self._load, self._cut = partial(X.stored.load, slice(0, X.shape[0])), cut
        self._held: tuple[slice, Columns] | None = None
        self.panels = X.stored.strips()

    def stages(self) -> Iterator[list[slice]]:
        for strip in self.panels:
            self._held = strip, self._cut(self._load(strip))
            for panels in self._held[1].stages():
                yield [_moved(panel, strip.start) for panel in panels]
            self._held = None

    def __getitem__(self, panel: slice) -> Matrix:
        strip, columns = self._held or (panel, self._cut(self._load(panel)))
        return columns[_moved(panel, -strip.start)]


def _moved(panel: slice, offset: int) -> slice:
    return slice(panel.start + offset, panel.stop + offset)


def _by_entries(ends: np.ndarray, span: slice, entries: int) -> list[slice]:
    """Cuts a span into parts of about so many entries. Column j's entries end at ``ends[j]``."""
    before = ends[span.start - 1] if span.start else 0
    marks = np.arange(int(before) + entries, ends[span.stop - 1], entries)
    cuts = {span.start, *(np.searchsorted(ends, marks) + 1).tolist(), span.stop}
    return [slice(*pair) for pair in pairwise(sorted(cuts))]


def _sparse_panels(X: Compressed, ends: np.ndarray, load: slice, width: int) -> list[slice]:
    parts = _by_entries(ends, load, _panel_entries(X))
    return [panel for part in parts for panel in spans(part.stop, width, part.start)]


def in_memory(X: Dense) -> Dense:
    """X with a view, which is a copy if it had none. Its columns keep their ``positions``."""
    if X.view is not None:
        return X
    (n, d), view = X.shape, None
    blocks = X.blocks(slice(0, n), slice(0, d), n if X.by_column else max(BLOCK_ENTRIES // d, 1))
    if X.place.xp is not np:
        view = X.place.xp.concat([block for _, block in blocks])
        return Dense(X.shape, X.place, view, positions=X.positions)
    for rows, block in blocks:
        view = _written(view, rows, joined(block), n)
    return Dense(X.shape, X.place, view, by_column=X.by_column, positions=X.positions)


def is_by_column(view: np.ndarray) -> bool:
    return view.flags.f_contiguous or abs(view.strides[0]) == view.itemsize


def by_column(view: np.ndarray) -> np.ndarray:
    """The matrix with contiguous columns, which is a copy if it had none."""
    if is_by_column(view):
        return view
    (n, d), copy = view.shape, np.empty(view.shape, view.dtype, order="F")
    for span in spans(n, max(_TRANSPOSED_ENTRIES // d, 64)):
        copy[span] = view[span]
    return copy


def unrounded(X: Matrix, panel: slice, part: Matrix) -> Matrix:
    """A panel of X in the same order, without the ties that floats make of a table's integers."""
    if not isinstance(X, Dense) or X.integers is None or not isinstance(part, Dense):
        return part
    part = in_memory(part)
    view: Array = part.view
    if view.dtype != np.float64:
        return part
    for column in np.flatnonzero(np.fmax(np.fmax.reduce(view), -np.fmin.reduce(view)) >= 2**53):
        if (exact := X.integers(panel.start + int(column))) is not None:
            view = np.array(view, order="F") if view is part.view else view
            levels = np.unique(exact, return_inverse=True)[1]
            view[:, column] = np.where(np.isnan(view[:, column]), np.nan, levels)
    return part._replace(view=view)


def _written(whole: Array | None, rows: slice, block: np.ndarray, n: int) -> np.ndarray:
    """The array of all n rows, with a block in it."""
    if len(block) == n:
        return block
    if whole is None:
        whole = np.empty((n, block.shape[1]), block.dtype)
    elif whole.dtype != block.dtype:  # A block of integers is of floats if some are missing.
        whole = whole.astype(np.result_type(whole, block), copy=False)
    whole[rows] = block
    return whole
