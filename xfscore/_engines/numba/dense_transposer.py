"""Copies a dense panel so that each of its columns is contiguous."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._core import columns
from xfscore._engines.numba import simd
from xfscore._engines.numba.compiler import compiled, reading

# Rows by which the prefetch runs ahead.
_AHEAD = 32


def by_column(view: np.ndarray) -> np.ndarray:
    """`_core.columns.by_column`, with a kernel for values of 32 and 64 bits."""
    if view.itemsize < 4 or columns.is_by_column(view):
        return columns.by_column(view)
    words = view.view(f"u{view.itemsize}")
    copy = np.empty(words.shape[::-1], words.dtype)
    scratch = np.empty((simd.LANES, simd.LANES), words.dtype), np.empty(simd.LANES, np.int64)
    _kernel(words.dtype)(words, copy, *scratch)
    return copy.view(view.dtype).T


@cache
def _kernel(word: np.dtype[Any]) -> Callable[..., None]:
    """Copies the columns of X to the rows of ``columns``."""
    lanes, name, size = simd.LANES, word.name, word.itemsize

    def transpose(X, columns, tile, addresses):  # type: ignore[no-untyped-def]
        (n, d), (row_step, column_step) = X.shape, X.strides
        # Squares go through the registers, if the rows are contiguous.
        height, width = n - n % lanes, d - d % lanes if column_step == size else 0
        first = np.int64(X.ctypes.data)
        for top in range(0, height if width else 0, lanes):
            for row in range(lanes):
                addresses[row] = first + (top + row) * row_step
            for left in range(0, width, lanes):
                for row in range(lanes):
                    ahead = addresses[row] + _AHEAD * row_step + left * size
                    for offset in range(0, lanes * size + 1, 64):
                        simd.prefetch(ahead + offset)
                simd.transpose(
                    np.int64(addresses.ctypes.data), left * size, np.int64(tile.ctypes.data), name
                )
                for column in range(lanes):
                    for row in range(lanes):
                        columns[np.uint64(left + column), np.uint64(top + row)] = tile[column, row]
        # What is left is copied column by column, for a few rows at a time.
        for top in range(height if width == d else 0, n, lanes):
            left, bottom = width if top < height else 0, min(top + lanes, n)
            for row in range(top + _AHEAD, bottom + _AHEAD):
                simd.prefetch(first + row * row_step + left * column_step)
                simd.prefetch(first + row * row_step + (d - 1) * column_step)
            for j in range(np.uint64(left), np.uint64(d)):
                for i in range(np.uint64(top), np.uint64(bottom)):
                    columns[j, i] = X[i, j]

    written = from_dtype(word)[:, ::1]
    arguments = reading(from_dtype(word), 2, "A"), written, written, types.int64[::1]
    return compiled(transpose, (word,), *arguments)
