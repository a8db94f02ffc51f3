"""X on disk, as a matrix that is loaded a tile at a time.

A dense X is anything with a shape, a NumPy dtype and slices, such as an array of h5py or zarr. A
sparse X is CSR or CSC in AnnData's format.
"""

import threading
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from math import prod
from typing import Any

import array_api_compat as compat
import numpy as np

from xfscore._core.arrays import HOST
from xfscore._core.compressed import canonical
from xfscore._core.extras import imported
from xfscore._core.matrix import Compressed, Dense, Stored, joined
from xfscore._core.threads import spans
from xfscore._inputs import conversion, dense, sparse, sparse_checks

# Rows that a tile should have, to repay the merging of its sums.
_TILE_ROWS = 1024
_LEAST_TILE_BYTES = 1 << 22


def _tile_bytes(total: int) -> int:
    """A small share of X, but enough to repay a call to the engine."""
    return min(max(total // 32, _LEAST_TILE_BYTES), 1 << 26)


def _strip_bytes(total: int) -> int:
    """What to load across the grain of a file, where each load may read all of it."""
    return min(max(total // 10, _tile_bytes(total)), 1 << 30)


def is_stored(X: Any) -> bool:
    if isinstance(X, np.ndarray | np.generic) or compat.is_array_api_obj(X):
        return False
    has_slices = hasattr(X, "__getitem__") and bool(getattr(X, "shape", None))
    return has_slices and isinstance(getattr(X, "dtype", None), np.dtype)


def read(X: Any, lead: int) -> Dense:
    """X as a matrix whose rows are its first ``lead`` axes."""
    if X.dtype.kind not in "biufO" and X.dtype.name != "bfloat16":
        raise conversion.not_real_error(f"its dtype is {X.dtype}")
    shape = prod(X.shape[:lead]), prod(X.shape[lead:])
    if 0 in shape:
        return dense.read(np.empty(shape), 1)
    is_sparse = getattr(X, "format", None) in ("csr", "csc") and hasattr(X, "group")
    file = _SparseFile(X) if is_sparse else _DenseFile(X, lead)
    # Not every library may be called from several threads, and h5py would only queue them.
    lock = threading.Lock()

    def load(rows: slice, columns: slice) -> Dense | Compressed:
        with lock:
            return file.load(rows, columns)

    def blocks(rows: slice, columns: slice, height: int) -> Iterator[np.ndarray]:
        share = (columns.stop - columns.start) / shape[1]
        most_rows = max(int(shape[0] * _strip_bytes(file.nbytes) / (file.nbytes * share)), 1)
        for slab in _slabs(rows, file.row_tiles, most_rows):
            yield from _dense_blocks(load(slab, columns), height)

    stored = Stored(load, file.row_tiles, file.column_tiles, cache(file.strips))
    return Dense(shape, HOST, None, blocks, stored=stored)


def _slabs(rows: slice, tiles: list[slice], most: int) -> Iterator[slice]:
    """The rows in pieces of at most ``most``, each within one tile."""
    for tile in tiles:
        yield from spans(min(tile.stop, rows.stop), most, max(tile.start, rows.start))


def _dense_blocks(X: Dense | Compressed, height: int) -> Iterator[np.ndarray]:
    n, d = X.shape
    if isinstance(X, Dense):
        for span in spans(n, height):
            yield from (joined(block) for _, block in X.blocks(span, slice(0, d), height))
        return
    X, scipy = canonical(X), imported("scipy.sparse")
    build = scipy.csr_array if X.by_row else scipy.csc_array
    by_row = build((X.data, X.indices, X.indptr), (n, d)).tocsr()
    for span in spans(n, height):
        yield by_row[span].toarray()


def _whole_chunks(size: float, chunk: int) -> int:
    """The size rounded down to a multiple of the chunk, and at least one."""
    return max(int(size // chunk), 1) * chunk


class _DenseFile:
    """Tiles are cut along the first axis of the rows and the first axis of the features."""

    def __init__(self, X: Any, lead: int) -> None:
        self.X, self.lead = X, lead
        # The rows and the columns in one step along these two axes.
        self.row_step, self.column_step = prod(X.shape[1:lead]), prod(X.shape[lead + 1 :])
        self.n, self.d = prod(X.shape[:lead]), prod(X.shape[lead:])
        self.nbytes = self.n * self.d * X.dtype.itemsize

        chunks = [*_chunk_shape(X), 1]  # A vector is one column.
        chunk_height = min(chunks[0] * self.row_step, self.n)
        self.chunk_width = min(chunks[lead] * self.column_step, self.d)
        entries = _tile_bytes(self.nbytes) / X.dtype.itemsize
        least_height = _whole_chunks(min(_TILE_ROWS, self.n), chunk_height)
        width = min(_whole_chunks(entries / least_height, self.chunk_width), self.d)
        height = max(_whole_chunks(entries / width, chunk_height), least_height)
        self.row_tiles, self.column_tiles = spans(self.n, height), spans(self.d, width)

    def strips(self) -> list[slice]:
        width = self.d * _strip_bytes(self.nbytes) / self.nbytes
        step = self.chunk_width if self.chunk_width <= width else self.column_step
        return spans(self.d, _whole_chunks(width, step))

    def load(self, rows: slice, columns: slice) -> Dense:
        outer_rows, rows = _covering(rows, self.row_step)
        outer_columns, columns = _covering(columns, self.column_step)
        index = outer_rows, *[slice(None)] * (self.lead - 1), outer_columns
        values = conversion.as_array(self.X[index[: len(self.X.shape)]])
        values = values.reshape((outer_rows.stop - outer_rows.start) * self.row_step, -1)
        return dense.read(values[rows, columns], 1)


def _covering(span: slice, step: int) -> tuple[slice, slice]:
    """The steps that cover a span, and where the span lies in them."""
    first = span.start // step
    inside = slice(span.start - first * step, span.stop - first * step)
    return slice(first, -(-span.stop // step)), inside


def _chunk_shape(X: Any) -> list[int]:
    """The blocks in which X is stored; single entries where it is contiguous, or does not tell."""
    chunks = getattr(X, "chunks", None)
    if isinstance(chunks, tuple) and all(isinstance(size, int | np.integer) for size in chunks):
        return list(map(int, chunks))
    return [1] * len(X.shape)


class _SparseFile:
    """A line is a row of CSR, or a column of CSC. Tiles are runs of whole lines."""

    def __init__(self, X: Any) -> None:
        self.by_row = X.format == "csr"
        self.n_lines, self.line_length = X.shape if self.by_row else X.shape[::-1]
        self.indptr = X.group["indptr"][...]
        self.indices, self.data = X.group["indices"], X.group["data"]
        stored = sparse_checks.check_compressed(self.indptr, self.indices, self.data, self.n_lines)
        self.entry_bytes = self.indices.dtype.itemsize + self.data.dtype.itemsize
        self.nbytes = max(stored, 1) * self.entry_bytes
        self.runs = _cut_evenly(self.indptr, _tile_bytes(self.nbytes) // self.entry_bytes)
        across = [slice(0, self.line_length)]
        self.row_tiles = self.runs if self.by_row else across
        self.column_tiles = across if self.by_row else self.runs

    def strips(self) -> list[slice]:
        if not self.by_row:
            return self.runs
        counts = np.zeros(self.line_length + 1, np.int64)
        for run in self.runs:
            indices = self.indices[self._entries(run)].clip(0, self.line_length - 1)
            counts[1:] += np.bincount(indices.astype(np.intp), minlength=self.line_length)
        # The pieces of a strip are held beside the whole.
        return _cut_evenly(counts.cumsum(), _strip_bytes(self.nbytes) // (2 * self.entry_bytes))

    def _entries(self, lines: slice) -> slice:
        return slice(int(self.indptr[lines.start]), int(self.indptr[lines.stop]))

    def load(self, rows: slice, columns: slice) -> Compressed:
        lines, across = (rows, columns) if self.by_row else (columns, rows)
        runs = _slabs(lines, self.runs, self.n_lines)
        X = _stacked([self._load_lines(run).columns(across) for run in runs])
        return X if self.by_row else X._replace(shape=X.shape[::-1], by_row=False)

    def _load_lines(self, lines: slice) -> Compressed:
        """The lines as the rows of a CSR matrix."""
        entries, shape = self._entries(lines), (lines.stop - lines.start, self.line_length)
        indptr = self.indptr[lines.start : lines.stop + 1] - entries.start
        return sparse.from_parts(shape, True, indptr, self.indices[entries], self.data[entries])


def _cut_evenly(indptr: np.ndarray, entries: int) -> list[slice]:
    """Runs of lines that have about so many entries each."""
    starts = np.searchsorted(indptr[:-1], np.arange(0, int(indptr[-1]), entries))
    return [slice(*run) for run in pairwise(np.unique([0, *starts, len(indptr) - 1]).tolist())]


def _stacked(parts: list[Compressed]) -> Compressed:
    """CSR matrices, one below the other."""
    if len(parts) == 1:
        return parts[0]
    lengths = np.concatenate([np.diff(part.indptr) for part in parts])
    indptr = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
    indices = np.concatenate([part.indices for part in parts])
    data = np.concatenate([part.data for part in parts])
    return sparse.from_parts((len(lengths), parts[0].shape[1]), True, indptr, indices, data)
