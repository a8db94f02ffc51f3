"""Copies columns of a CSR matrix to CSC, on several threads, reading each entry once."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._core.compressed import outside
from xfscore._core.matrix import Compressed
from xfscore._core.threads import get_num_threads, run_all
from xfscore._engines.numba import simd
from xfscore._engines.numba.arguments import TASK_ENTRIES
from xfscore._engines.numba.compiler import compiled, reading

# Rows by which the prefetch runs ahead.
_AHEAD = 8
_ASCENDING, _UNSORTED, _OUTSIDE = range(3)


class Transposer:
    """Each part of the rows has its own place in each column, which keeps the rows in order."""

    def __init__(self, X: Compressed) -> None:
        d, stored = X.shape[1], len(X.data)
        n_parts = max(min(get_num_threads(), stored // TASK_ENTRIES, stored // (16 * d)), 1)
        cuts = np.searchsorted(X.indptr, np.arange(1, n_parts) * stored // n_parts)
        self.X, self.parts = X, list(pairwise([0, *cuts.tolist(), X.shape[0]]))
        self.sizes, count = np.zeros((n_parts, d), np.int64), _count_kernel(X.indices.dtype)
        self.order = max(
            self._each(lambda part, indptr: count(indptr, X.indices, self.sizes[part]))
        )
        if self.order == _OUTSIDE:
            raise outside(X)
        # For each row, its first entry that has not been loaded.
        self.cursors = X.indptr[:-1].copy()
        # Each load overwrites the one before, since fresh memory would have to be faulted in.
        self.rows: np.ndarray = np.empty(0, np.int32)
        self.data: np.ndarray = np.empty(0, X.data.dtype)

    def column_sizes(self) -> np.ndarray:
        return self.sizes.sum(axis=0)

    def load(self, span: slice) -> Compressed:
        X, sizes = self.X, self.sizes[:, span]
        if span.start == 0:
            self.cursors[:] = X.indptr[:-1]
        indptr = np.cumulative_sum(sizes.sum(axis=0), include_initial=True)
        places = indptr[:-1] + sizes.cumsum(axis=0) - sizes
        stored = indptr[-1]
        if stored > len(self.rows):
            self.rows = self.data = np.empty(0)  # Before their successors are made.
            room = stored + stored // 32
            self.rows, self.data = np.empty(room, np.int32), np.empty(room, X.data.dtype)
        rows, data = self.rows[:stored], self.data[:stored]
        word = np.dtype(f"u{data.itemsize}")
        scatter = _scatter_kernel(X.indices.dtype, word)

        def of_part(part: int, own_indptr: np.ndarray) -> None:
            source = (
                own_indptr,
                X.indices,
                X.data.view(word),
                self.cursors[slice(*self.parts[part])],
            )
            where = self.parts[part][0], span.start, self.order == _ASCENDING
            scatter(*source, *where, places[part], rows, data.view(word))

        self._each(of_part)
        if len(rows) < 2**31:  # Other kernels take pointers and indices of one type.
            indptr = indptr.astype(np.int32)
        else:
            rows = rows.astype(np.int64)
        return Compressed((X.shape[0], sizes.shape[1]), X.place, False, indptr, rows, data)

    def _each(self, function: Callable[[int, np.ndarray], Any]) -> list[Any]:
        """Calls ``function(part, its index pointers)`` for all parts."""

        def call(part: int) -> Any:
            start, stop = self.parts[part]
            return function(part, self.X.indptr[start : stop + 1])

        return run_all(call, range(len(self.parts)))


@cache
def _count_kernel(index: np.dtype[Any]) -> Callable[..., int]:
    def count_columns(indptr, indices, sizes):  # type: ignore[no-untyped-def]
        descents = 0
        for row in range(len(indptr) - 1):
            previous = np.uint64(0)
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                column = np.uint64(np.int64(indices[at]))
                if column >= np.uint64(len(sizes)):
                    return _OUTSIDE
                sizes[column] += 1
                descents, previous = descents + (column < previous), column
        return _UNSORTED if descents else _ASCENDING

    return compiled(count_columns, (index,), *[reading(from_dtype(index))] * 2, types.int64[::1])


@cache
def _scatter_kernel(index: np.dtype[Any], word: np.dtype[Any]) -> Callable[..., None]:
    def scatter(  # type: ignore[no-untyped-def]
        indptr, indices, data, cursors, first_row, first_column, ascending, places, rows, values
    ):
        rows_ahead, values_ahead = (
            np.int64(rows.ctypes.data) + 32,
            np.int64(values.ctypes.data) + 32,
        )
        for row in range(len(cursors)):
            ahead = np.int64(cursors[min(row + _AHEAD, len(cursors) - 1)])
            for line in range(0, 192, 64):
                simd.prefetch(np.int64(indices.ctypes.data) + ahead * indices.itemsize + line)
                simd.prefetch(np.int64(data.ctypes.data) + ahead * data.itemsize + line)
            at, stop = np.uint64(cursors[row]), np.uint64(indptr[row + 1])
            while at < stop:
                column = np.uint64(np.int64(indices[at]) - first_column)
                if column < np.uint64(len(places)):
                    to = np.uint64(places[column])
                    rows[to], values[to] = first_row + row, data[at]
                    places[column] += 1
                    simd.prefetch(rows_ahead + np.int64(to) * 4)
                    simd.prefetch(values_ahead + np.int64(to) * values.itemsize)
                elif ascending:
                    break
                at += np.uint64(1)
            if ascending:
                cursors[row] = at

    index_type, word_type = from_dtype(index), from_dtype(word)
    return compiled(
        scatter,
        (index, word),
        *map(reading, (index_type, index_type, word_type)),
        *(index_type[::1], types.int64, types.int64, types.boolean),
        *(types.int64[::1], types.int32[::1], word_type[::1]),
    )
