"""Counts by class, bin and feature. Each task fills a table of its own, for some of the rows."""

from collections.abc import Callable
from functools import cache
from math import isnan, prod
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._core.compressed import canonical
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows
from xfscore._core.threads import run_all, spans
from xfscore._engines.numba import simd
from xfscore._engines.numba.arguments import TASK_ENTRIES
from xfscore._engines.numba.compiler import compiled, inlined, reading
from xfscore._engines.numba.transposer import Transposer
from xfscore._reductions.bins import BinCounts, BinReduction, BinRows, row_blocks

__all__ = ["Transposer", "reduce"]

# Rows that go through each step together, and stay in the first-level cache.
_CHUNK = 512
# Up to this many edges, comparing a vector of values with all is quicker than to bisect.
_COMPARED_EDGES = 96
# Entries of a block that is converted.
_BLOCK_ENTRIES = 1 << 19
# Into how many tasks the rows are cut at most. It is fixed, so that weights add up in one order.
_MOST_TASKS = 8
# Rows of at least so many bytes are counted row by row.
_LONG_ROW = 8
# Bytes of counts that stay in the first-level cache.
_CACHED_BYTES = 1 << 15
# Rows by which the prefetch runs ahead.
_AHEAD = 4
_NO_WEIGHTS, _NO_ORDER = np.empty(0), np.empty(0, np.int64)


def reduce(reduction: BinReduction, X: Dense | Compressed, rows: Rows | BinRows) -> BinCounts:
    rows = BinRows.of(rows)
    if isinstance(X, Compressed):
        return _reduce_sparse(reduction, canonical(X), rows)
    (n, d), first = X.shape, _first_of_whole_numbers(reduction.edges)
    codes = np.ascontiguousarray(rows.codes, np.int64)
    weights = _NO_WEIGHTS if rows.weights is None else np.ascontiguousarray(rows.weights)
    # Rows that do not count go to a class of their own, which is then dropped.
    shape = (rows.n_classes + 1, d, reduction.n_bins)

    def of_any(span: slice) -> np.ndarray:
        counts = np.zeros(shape)
        for part, block in row_blocks(X, span, max(_BLOCK_ENTRIES // d, _CHUNK)):
            values, edges = _in_kernel_dtype(*reduction.comparable(block))
            _dense_kernel(values.dtype)(values, edges, first, codes[part], weights[part], counts)
        return counts

    def of_bytes(span: slice) -> np.ndarray:
        counts, own = np.zeros(shape, np.uint32), codes[span]
        # One class at a time, if the counts of all would not stay in the cache.
        by_class = counts.nbytes > _CACHED_BYTES and rows.n_classes < 2**15 - 3
        order = own.astype(np.int16).argsort(kind="stable") if by_class else _NO_ORDER
        _byte_kernel()(X.view[span].view(np.uint8), int(first), own, order, counts)  # type: ignore[index]
        return counts

    is_bytes = X.view is not None and X.view.dtype.char in "B?" and X.view.strides[1] == 1
    fits_byte_kernel = rows.weights is None and first >= 0 and d >= _LONG_ROW and n < 2**32
    # A task must outweigh the table that it fills.
    n_tasks = min(max(n * d // max(TASK_ENTRIES, 16 * prod(shape)), 1), _MOST_TASKS)
    parts = run_all(
        of_bytes if is_bytes and fits_byte_kernel else of_any, spans(n, -(-n // n_tasks))
    )
    return BinCounts.of(_by_bin(sum(parts[1:], parts[0])[:-1]))


def _by_bin(counts: np.ndarray) -> np.ndarray:
    """From the kernels' (K, d, bins) to (K, bins, d)."""
    return np.ascontiguousarray(counts.transpose(0, 2, 1), np.float64)


def _first_of_whole_numbers(edges: np.ndarray) -> float:
    """The first edge, if all features share edges that are consecutive integers; else NaN."""
    if edges.ndim > 1 or not len(edges) or not abs(edges[0]) < 2**52 or edges[0] % 1:
        return np.nan
    return float(edges[0]) if (np.diff(edges) == 1).all() else np.nan


def _in_kernel_dtype(values: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integers as int64, in the same order."""
    if values.dtype == np.uint64:
        values, edges = (part.view(np.int64) ^ -(2**63) for part in (values, edges))
    dtype = values.dtype if values.dtype.kind == "f" else np.dtype(np.int64)
    return values.astype(dtype, copy=False), np.ascontiguousarray(edges, dtype)


def _reduce_sparse(reduction: BinReduction, X: Compressed, rows: BinRows) -> BinCounts:
    def of_stored(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        counts = np.zeros((rows.n_classes, X.shape[1], reduction.n_bins))
        indptr, weights = X.indptr.astype(np.int64), weights.astype(np.float64, copy=False)
        for span in spans(len(X.data), _BLOCK_ENTRIES):
            values, edges = _in_kernel_dtype(*reduction.comparable(X.data[span]))
            ends = indptr[1:].clip(span.start, span.stop) - span.start
            entries = np.ascontiguousarray(values), X.indices[span].astype(np.int64), ends, X.by_row
            _sparse_kernel(values.dtype)(*entries, edges, codes, weights, counts)
        return _by_bin(counts)

    return reduction.with_absent(X, rows, of_stored)


@inlined
def _bisect(edges, row, value):  # type: ignore[no-untyped-def]
    """How many edges in a row of the table lie below the value."""
    low, length = 0, edges.shape[1]
    while length > 1:
        half = length >> 1
        low += half * (edges[row, np.uint64(low + half - 1)] < value)
        length -= half
    return low + (length > 0 and edges[row, np.uint64(low)] < value)


@cache
def _dense_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Takes a chunk of rows a column at a time: it copies the values, finds their bins in one of
    three ways, and counts those. ``first`` is what `_first_of_whole_numbers` gives."""

    def count_bins(X, edges, first, codes, weights, counts):  # type: ignore[no-untyped-def]
        (n, d), n_edges, skipped = X.shape, edges.shape[1], len(counts) - 1
        flat, class_size = counts.reshape(-1), d * counts.shape[2]
        values, bins = np.empty(_CHUNK, X.dtype), np.empty(_CHUNK, np.int32)
        class_starts, row_weights = np.empty(_CHUNK, np.uint64), np.ones(_CHUNK)
        for top in range(0, n, _CHUNK):
            height = min(_CHUNK, n - top)
            for i in range(height):
                code = codes[top + i]
                class_starts[i] = class_size * (code if 0 <= code < skipped else skipped)
                if len(weights):
                    row_weights[i] = weights[top + i]
            for j in range(np.uint64(d)):
                own = j if len(edges) > 1 else np.uint64(0)
                for i in range(height):
                    values[i] = X[np.uint64(top + i), j]
                if not isnan(first):
                    for i in range(height):
                        above = np.ceil(np.float64(values[i])) - first
                        bins[i] = np.int32(min(above if above > 0 else 0.0, n_edges))
                elif n_edges <= _COMPARED_EDGES:
                    for i in range(height):
                        bins[i] = 0
                    for e in range(0, n_edges - 2, 3):
                        a, b, c = edges[own, e], edges[own, e + 1], edges[own, e + 2]
                        for i in range(height):
                            bins[i] += (values[i] > a) + (values[i] > b) + (values[i] > c)
                    for e in range(n_edges - n_edges % 3, n_edges):
                        a = edges[own, e]
                        for i in range(height):
                            bins[i] += values[i] > a
                else:
                    for i in range(height):
                        bins[i] = _bisect(edges, own, values[i])
                for i in range(height):
                    bins[i] = bins[i] if values[i] == values[i] else n_edges + 1
                column = flat[j * np.uint64(n_edges + 2) :]
                for i in range(height):
                    column[class_starts[i] + np.uint32(bins[i])] += row_weights[i]

    kind = from_dtype(dtype)
    return compiled(
        count_bins,
        (dtype,),
        *(reading(kind, 2, "A"), reading(kind, 2), types.float64),
        *(reading(types.int64), reading(types.float64), types.float64[:, :, ::1]),
    )


@cache
def _byte_kernel() -> Callable[..., None]:
    """For rows of bytes whose edges are the whole numbers from ``first``, in a given order."""

    def count_bytes(X, first, codes, order, counts):  # type: ignore[no-untyped-def]
        (n, d), skipped, n_bins = X.shape, len(counts) - 1, np.uint64(counts.shape[2])
        flat, last = counts.reshape(-1), counts.shape[2] - 2
        bin_of = np.empty(256, np.uint8)
        for value in range(256):
            bin_of[value] = min(max(value - first, 0), last)
        for position in range(n):
            i = np.uint64(order[position] if len(order) else position)
            code = codes[i] if 0 <= codes[i] < skipped else skipped
            if len(order):  # The processor cannot guess which row comes next.
                ahead = (
                    np.int64(X.ctypes.data) + order[min(position + _AHEAD, n - 1)] * X.strides[0]
                )
                for offset in range(0, d, 64):
                    simd.prefetch(ahead + offset)
            cell = np.uint64(code * d) * n_bins
            for j in range(np.uint64(d)):
                flat[cell + bin_of[X[i, j]]] += np.uint32(1)
                cell += n_bins

    rows = reading(types.int64)
    arguments = reading(types.uint8, 2, "A"), types.int64, rows, rows, types.uint32[:, :, ::1]
    return compiled(count_bytes, (), *arguments)


@cache
def _sparse_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    def count_stored(values, indices, ends, by_row, edges, codes, weights, counts):  # type: ignore[no-untyped-def]
        start = 0
        for line in range(len(ends)):
            for at in range(start, ends[line]):
                row, column = (line, indices[at]) if by_row else (indices[at], line)
                value, found = values[at], edges.shape[1] + 1
                if value == value:
                    found = _bisect(edges, column if len(edges) > 1 else 0, value)
                counts[codes[row], column, found] += weights[row]
            start = ends[line]

    kind, integers = from_dtype(dtype), reading(types.int64)
    return compiled(
        count_stored,
        (dtype,),
        *(reading(kind), integers, integers, types.boolean, reading(kind, 2)),
        *(integers, reading(types.float64), types.float64[:, :, ::1]),
    )
