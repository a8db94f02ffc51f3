"""`many_shifted.sum_members` for dense X: each set of rows is summed from a tile in cache.

A tile is some thousand rows of ``LANES`` columns, shifted and in float64. It is read from X once,
however many sets its rows belong to.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._core.many_rows import ManyRows
from xfscore._core.matrix import Dense
from xfscore._core.threads import get_num_threads, run_all, spans
from xfscore._engines.numba import simd
from xfscore._engines.numba.arguments import TASK_ENTRIES, for_fetch
from xfscore._engines.numba.cells import CACHE_LINE, first_cache_line
from xfscore._engines.numba.compiler import compiled, reading
from xfscore._engines.numba.simd import LANES, VECTOR_BYTES, load, multiply_add, splat, store, where

# The bytes of a tile, and the rows by which a prefetch runs ahead.
TILE_BYTES, AHEAD = 1 << 18, 24
# Memberships that are listed at a time, and the most columns of a task, which may be copied.
_LISTED, _MOST_COLUMNS = 1 << 22, 256


@cache
def _lister(stored: np.dtype[Any]) -> Callable[..., None]:
    """Lists a tile's rows by set: those of set s are ``listed[ends[s] : ends[s + 1]]``.

    A row is in set ``first[t] + code`` for each target t in which its code is at least ``least``,
    and in set 1 + t for each t that ``indices`` has for it. If ``least`` is 1, set 0 has all rows.
    """

    def list_members(codes, first, least, indptr, indices, weights, ends, listed, count):  # type: ignore[no-untyped-def]
        for filling in (False, True):
            for row in range(len(weights)):
                if weights[row] == 0:
                    continue
                if least:
                    if filling:
                        listed[ends[1]] = row
                    ends[1] += 1
                for entry in range(indptr[row], indptr[row + 1]):
                    at = np.uint64(indices[entry] + 2)
                    if filling:
                        listed[np.uint64(ends[at])] = row
                    ends[at] += 1
            for target in range(codes.shape[1]):
                for row in range(len(weights)):
                    if codes[row, target] >= least and weights[row] != 0:
                        at = np.uint64(first[target] + codes[row, target] + 1)
                        if filling:
                            listed[np.uint64(ends[at])] = row
                        ends[at] += 1
            if not filling:  # From the size of each set to where it starts.
                total = 0
                for position in range(len(ends)):
                    ends[position], total = total, total + ends[position]
        for own in range(len(count)):
            for entry in range(np.uint64(ends[own]), np.uint64(ends[own + 1])):
                count[own] += weights[listed[entry]]

    integers = reading(types.int64)
    return compiled(
        list_members,
        (stored.name,),
        reading(from_dtype(stored), 2, "A"),
        integers,
        types.int64,
        integers,
        integers,
        reading(types.float64),
        types.int64[::1],
        types.uint16[::1],
        types.float64[::1],
    )


@cache
def _adder(
    dtype: str, stored: np.dtype[Any], counting: bool, weighted: bool
) -> Callable[..., None]:
    """Adds the rows of X to ``cells``: two vectors for each ``LANES`` columns and each set."""
    itemsize = stored.itemsize

    def add_members(X, shift, weights, ends, listed, cells, scratch):  # type: ignore[no-untyped-def]
        (n, d), stride, zero = X.shape, X.strides[0], splat(0.0)
        tile, cell = first_cache_line(scratch), np.int64(cells.ctypes.data)
        for left in range(0, d, LANES):
            source = np.int64(X.ctypes.data) + left * itemsize
            origin = simd.fetch(np.int64(shift.ctypes.data) + 8 * left, d - left, "float64")
            for row in range(n):
                simd.prefetch(source + (row + AHEAD) * stride + LANES * itemsize - 1)
                x = simd.fetch(source + row * stride, d - left, dtype)
                store(tile + row * VECTOR_BYTES, x - origin)
            for own in range(len(ends) - 1):
                sum_z = other = zero
                for entry in range(np.uint64(ends[own]), np.uint64(ends[own + 1])):
                    z = load(tile + np.int64(listed[entry]) * VECTOR_BYTES)
                    wz = splat(weights[listed[entry]]) * z if weighted else z
                    sum_z = sum_z + wz
                    if counting:
                        sign = where(z > zero, splat(1.0), where(zero > z, splat(np.nan), zero))
                        other = other + sign
                    else:
                        other = multiply_add(wz, z, other)
                store(cell, load(cell) + sum_z)
                store(cell + VECTOR_BYTES, load(cell + VECTOR_BYTES) + other)
                cell += 2 * VECTOR_BYTES

    return compiled(
        add_members,
        (dtype, int(counting), int(weighted)),
        reading(from_dtype(stored), 2, "A"),
        reading(types.float64),
        reading(types.float64),
        reading(types.int64),
        reading(types.uint16),
        types.float64[:, :, :, ::1],
        types.uint8[::1],
    )


def _listed(rows: ManyRows, n_sets: int) -> tuple[np.ndarray, ...]:
    """For the rows of one tile: their weights, the lists of the sets, and the sets' weights."""
    n, n_targets = rows.codes.shape
    weights = np.ones(n) if rows.weights is None else np.ascontiguousarray(rows.weights)
    weights = weights if rows.counted is None else weights * rows.counted
    if rows.is_binary:
        first = np.arange(n_targets)
    else:
        first = np.zeros(n_targets, np.int64)
        first[rows.target_of] = np.arange(rows.n_classes) - rows.code_of
    if rows.is_sparse:
        codes, stored = np.empty((n, 0), np.int8), (rows.codes.indptr, rows.codes.indices)
    else:
        codes, stored = rows.codes, (np.zeros(n + 1), np.empty(0))
    indptr, indices = (array.astype(np.int64) for array in stored)
    ends, count = np.zeros(n_sets + 1, np.int64), np.zeros(n_sets)
    listed = np.empty(n + len(indices) + codes.size, np.uint16)
    lister = _lister(codes.dtype)
    lister(codes, first, int(rows.is_binary), indptr, indices, weights, ends, listed, count)
    return weights, ends, listed, count


def sum_members(X: Dense, rows: ManyRows, shift: np.ndarray, counting: bool) -> list[np.ndarray]:
    (n, d), view = X.shape, X.view
    assert view is not None
    name, view = for_fetch(view)
    add = _adder(name, view.dtype, counting, rows.weights is not None)
    n_sets = 1 + rows.n_targets if rows.is_binary else rows.n_classes
    cells, count = np.zeros((-(-d // LANES), n_sets, 2, LANES)), np.zeros(n_sets)
    height = TILE_BYTES // VECTOR_BYTES
    per_row = 1 + (rows.codes.nnz // n if rows.is_sparse else rows.n_targets)
    tasks = min(4 * get_num_threads(), n * d * per_row // TASK_ENTRIES or 1)
    width = min(simd.whole_lanes(-(-d // tasks)), _MOST_COLUMNS)

    for wave in spans(n, max(_LISTED // (per_row * height), 1) * height):
        tiles = spans(wave.stop, height, wave.start)
        lists = run_all(lambda tile: _listed(rows.take(tile), n_sets), tiles)
        count += sum(own[3] for own in lists)

        def add_panel(panel: slice, tiles: list[slice] = tiles, lists: list[Any] = lists) -> None:
            scratch = np.empty(min(n, height) * VECTOR_BYTES + CACHE_LINE, np.uint8)
            for tile, own in zip(tiles, lists, strict=True):
                block = view[tile, panel]
                block = block if block.strides[1] == block.itemsize else block.copy()
                add(block, shift[0, panel].copy(), *own[:3], cells[panel.start // LANES :], scratch)

        run_all(add_panel, spans(d, width))
    sums = np.empty((2, n_sets, len(cells), LANES))
    by_field = cells.transpose(2, 1, 0, 3)
    run_all(lambda sets: np.copyto(sums[:, sets], by_field[:, sets]), spans(n_sets, 256))
    return [count[:, None], *sums.reshape(2, n_sets, -1)[:, :, :d]]
