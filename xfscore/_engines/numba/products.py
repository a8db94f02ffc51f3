"""The product of dense X with a few columns, which converts X as it reads it.

BLAS needs a float64 copy of each part of X first, which for few columns takes longer than the
product. Here a tile of ``LANES`` columns goes from X to the first-level cache, and no further.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from math import ceil
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._core.matrix import Dense, joined
from xfscore._core.threads import get_num_threads, run_all, spans
from xfscore._engines.numba import simd
from xfscore._engines.numba.arguments import TASK_ENTRIES, for_fetch
from xfscore._engines.numba.cells import CACHE_LINE, first_cache_line
from xfscore._engines.numba.compiler import compiled, reading
from xfscore._engines.numba.simd import LANES, VECTOR_BYTES, load, multiply_add, splat, store

# The rows of a tile, and the left columns whose running sums fit the registers together.
HEIGHT, GROUP = 32, 3
# Bytes by which a prefetch runs ahead in each row.
AHEAD = 128
# The most columns of a task on row-major X, and the tasks that are aimed at.
_TASK_COLUMNS, _TASKS = 2048, 8
# Entries of the left matrix that are built at a time: more for a table, to repay its calls.
_LEFT_ENTRIES, _TABLE_LEFT_ENTRIES = 1 << 17, 1 << 19
# Entries of X that are copied at a time.
_COPIED_ENTRIES = 1 << 17
# The rows of a task, and of a copy, where X lies by column.
_TALL = 1 << 15


@cache
def _kernel(dtype: str, stored: np.dtype[Any]) -> Callable[..., None]:
    """Adds to ``cells``, for each ``LANES`` columns: w z, w z^2, and z times each of ``left``."""
    itemsize = stored.itemsize

    def add_products(X, shift, weights, left, cells, scratch):  # type: ignore[no-untyped-def]
        (n, d), stride, zero = X.shape, X.strides[0], splat(0.0)
        tile = first_cache_line(scratch)
        for top in range(0, n, HEIGHT):
            height, cell = min(HEIGHT, n - top), np.int64(cells.ctypes.data)
            for first in range(0, d, LANES):
                source = np.int64(X.ctypes.data) + top * stride + first * itemsize
                origin = simd.fetch(np.int64(shift.ctypes.data) + 8 * first, d - first, "float64")
                sum_z = sum_z2 = zero
                for row in range(height):
                    simd.prefetch(source + row * stride + AHEAD)
                    weight, z = weights[np.uint64(top + row)], zero
                    if weight != 0:
                        z = simd.fetch(source + row * stride, d - first, dtype) - origin
                    store(tile + row * VECTOR_BYTES, z)
                    wz = splat(weight) * z
                    sum_z, sum_z2 = sum_z + wz, multiply_add(wz, z, sum_z2)
                store(cell, load(cell) + sum_z)
                store(cell + VECTOR_BYTES, load(cell + VECTOR_BYTES) + sum_z2)
                cell += 2 * VECTOR_BYTES
                for group in range(0, left.shape[1], GROUP):
                    a = b = c = zero
                    factors = np.int64(left.ctypes.data) + top * left.strides[0] + 8 * group
                    for row in range(height):
                        z, at = load(tile + row * VECTOR_BYTES), factors + row * left.strides[0]
                        a = multiply_add(splat(simd.peek(at)), z, a)
                        b = multiply_add(splat(simd.peek(at + 8)), z, b)
                        c = multiply_add(splat(simd.peek(at + 16)), z, c)
                    store(cell, load(cell) + a)
                    store(cell + VECTOR_BYTES, load(cell + VECTOR_BYTES) + b)
                    store(cell + 2 * VECTOR_BYTES, load(cell + 2 * VECTOR_BYTES) + c)
                    cell += GROUP * VECTOR_BYTES

    return compiled(
        add_products,
        (dtype,),
        reading(from_dtype(stored), 2, "A"),
        reading(types.float64),
        reading(types.float64),
        reading(types.float64, 2),
        types.float64[:, :, ::1],
        types.uint8[::1],
    )


def sum_products(
    X: Dense, shift: np.ndarray, weights: np.ndarray, left: Callable[[slice], np.ndarray], m: int
) -> np.ndarray:
    """See `_reductions.products.ProductKernel`. The sums do not depend on the threads."""
    (n, d), padded = X.shape, GROUP * ceil(m / GROUP)
    parts, panels = _tasks(X, n * d * padded // (4 * TASK_ENTRIES))
    is_table = X.view is None and X.by_column
    height = max((_TABLE_LEFT_ENTRIES if is_table else _LEFT_ENTRIES) // m, HEIGHT)
    cells = np.zeros((len(parts), ceil(d / LANES), 2 + padded, LANES))
    shift, weights = np.ascontiguousarray(shift), np.ascontiguousarray(weights)

    def run(task: tuple[int, slice]) -> None:
        part, panel = task
        scratch = np.empty(HEIGHT * VECTOR_BYTES + CACHE_LINE, np.uint8)
        for span in spans(parts[part].stop, height, parts[part].start):
            factors = np.zeros((span.stop - span.start, padded))
            factors[:, :m] = left(span)
            for rows, columns, block in _row_major_blocks(X, span, panel):
                name, block = for_fetch(block)
                _kernel(name, block.dtype)(
                    block,
                    shift[columns],
                    weights[rows],
                    factors[rows.start - span.start :],
                    cells[part, columns.start // LANES :],
                    scratch,
                )

    run_all(run, list(product(range(len(parts)), panels)))
    total = cells[0] if len(parts) == 1 else cells.sum(axis=0)
    return total.transpose(1, 0, 2).reshape(2 + padded, -1)[: 2 + m, :d]


def _tasks(X: Dense, worthwhile: int) -> tuple[list[slice], list[slice]]:
    """Parts of the rows, which get sums of their own, and panels of the columns."""
    (n, d), n_tasks = X.shape, min(max(worthwhile, 1), _TASKS)
    if X.by_column and X.divisible:
        n_parts = max(min(n_tasks, n // _TALL), 1)
        n_panels = ceil(min(worthwhile, get_num_threads()) / n_parts) or 1
        panels = spans(d, simd.whole_lanes(ceil(d / n_panels)))
    else:
        panels = spans(d, _TASK_COLUMNS if X.divisible else d)
        n_parts = max(n_tasks // len(panels), 1)
    return spans(n, ceil(n / n_parts)), panels


def _row_major_blocks(X: Dense, span: slice, panel: slice) -> Iterator[tuple[slice, slice, Any]]:
    """A part of X with its rows and columns: as it lies, or in copies that stay in cache."""
    if X.view is not None and X.view.strides[1] == X.view.itemsize:
        yield span, panel, X.view[span, panel]
        return
    if X.by_column and X.divisible:
        width, height = LANES * max(_COPIED_ENTRIES // (LANES * (span.stop - span.start)), 1), _TALL
    else:
        width, height = panel.stop - panel.start, max(_COPIED_ENTRIES // X.shape[1], HEIGHT)
    for columns in spans(panel.stop, width, panel.start):
        for some in spans(span.stop, height, span.start):
            for rows, block in X.blocks(some, columns, height):
                yield rows, columns, np.ascontiguousarray(joined(block))
