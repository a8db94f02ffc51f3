"""The `Spread` of row-major X: each class is summed, and then folded into the sums over all.

The means of the classes are taken from that of the first, which keeps their digits beside a large
offset, and their squares are summed by Welford's method.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._core.arrays import Array
from xfscore._core.matrix import Dense
from xfscore._core.rows import Rows, sort_by_class
from xfscore._core.threads import get_num_threads, run_all, spans
from xfscore._engines.numba import cells, dense, simd
from xfscore._engines.numba.arguments import MOMENTS, TASK_ENTRIES, Variant, for_fetch
from xfscore._engines.numba.cells import COUNT, SHIFT, SUM_Z, SUM_Z2
from xfscore._engines.numba.compiler import compiled, inlined, reading
from xfscore._engines.numba.simd import LANES, VECTOR_BYTES, load, multiply_add, splat, store, where
from xfscore._reductions.spread import Spread

# A cell has the moments of one class, and then these sums over the classes so far. MEAN weighs
# the classes by their rows, and VOTED_MEAN and SQUARES by their votes.
ORIGIN, MEAN, VOTED_MEAN, SQUARES, WITHIN, FINEST, CELL_BYTES = range(
    SUM_Z2 + VECTOR_BYTES, SUM_Z2 + 8 * VECTOR_BYTES, VECTOR_BYTES
)
# The columns that are read of each row at a time, and the fewest of a task.
PANEL, NARROWEST_TASK = 512, 64


@inlined
def _clear(address: int, n_bytes: int) -> None:
    for offset in range(0, n_bytes, VECTOR_BYTES):
        store(address + offset, splat(0.0))


@inlined
def _finer(finest: Any, difference: Any) -> Any:
    size = simd.absolute(difference)
    return where(size == splat(0.0), finest, where(finest > size, size, finest))


@inlined
def _fold(cell: int, shares: Array, is_first: bool) -> None:
    """Adds a cell's class to its sums over the classes, and makes room for the next."""
    sum_z = load(cell + SUM_Z)
    # Not by the reciprocal of the count: the means of whole numbers stay exact where they can.
    offset = sum_z / splat(simd.peek(cell + COUNT))
    if is_first:
        store(cell + ORIGIN, load(cell + SHIFT))
        store(cell + FINEST, splat(np.inf))
    mean = (load(cell + SHIFT) - load(cell + ORIGIN)) + offset
    step, voted_step = mean - load(cell + MEAN), mean - load(cell + VOTED_MEAN)
    scatter = load(cell + SUM_Z2) - sum_z * offset
    store(cell + MEAN, multiply_add(splat(shares[0]), step, load(cell + MEAN)))
    store(cell + VOTED_MEAN, multiply_add(splat(shares[1]), voted_step, load(cell + VOTED_MEAN)))
    squares = multiply_add(splat(shares[2]) * voted_step, voted_step, load(cell + SQUARES))
    store(cell + SQUARES, squares)
    store(cell + WITHIN, multiply_add(splat(shares[3]), scatter, load(cell + WITHIN)))
    store(cell + FINEST, _finer(_finer(load(cell + FINEST), sum_z), mean))
    _clear(cell, ORIGIN)


@cache
def _kernel(dtype: str, stored: np.dtype[Any]) -> Callable[..., None]:
    itemsize, plain = stored.itemsize, Variant(MOMENTS, weighted=False, omit=False)
    add = cells.adder(dtype, plain, follows_order=True, prefetches_in_order=True)

    def sum_classes(X, by_class, bounds, shares, votes, out, scratch):  # type: ignore[no-untyped-def]
        d, stride, staged = X.shape[1], X.strides[0], cells.first_cache_line(scratch)
        unused, many_rows = shares[0], splat(cells.MANY_ROWS)
        for left in range(0, d, PANEL):
            width = min(PANEL, d - left)
            ahead = dense.rows_ahead(width * itemsize)
            _clear(staged, -(-width // LANES) * CELL_BYTES)
            for code in range(len(shares)):
                first, end = bounds[code], bounds[code + 1]
                while first < end:
                    size = dense.group_size(end - first)
                    for column in range(0, width, LANES):
                        cell = staged + column // LANES * CELL_BYTES
                        add(
                            cell, np.int64(X.ctypes.data) + (left + column) * itemsize, stride,
                            width - column, by_class, first, size, unused, many_rows, unused,
                            ahead,
                        )  # fmt: skip
                        if first + size == end:
                            _fold(cell, shares[code], code == 0)
                    first += size
            for column in range(0, width, LANES):
                cell, lanes = staged + column // LANES * CELL_BYTES, width - column
                gap = load(cell + VOTED_MEAN) - load(cell + MEAN)
                between = multiply_add(splat(votes) * gap, gap, load(cell + SQUARES))
                at, apart = np.int64(out.ctypes.data) + 8 * (left + column), out.strides[0]
                simd.store_first(at, lanes, between)
                simd.store_first(at + apart, lanes, load(cell + WITHIN))
                simd.store_first(at + 2 * apart, lanes, load(cell + FINEST))

    return compiled(
        sum_classes,
        (dtype,),
        reading(from_dtype(stored), 2, "A"),
        reading(types.int64),
        reading(types.int64),
        reading(types.float64, 2),
        types.float64,
        types.float64[:, :],
        types.uint8[::1],
    )


def sum_classes(X: Dense, rows: Rows, equal_votes: bool) -> Spread:
    """Each class must have rows."""
    assert X.view is not None
    (n, d), (name, view) = X.shape, for_fetch(X.view)
    by_class, bounds = sort_by_class(rows.codes, rows.n_classes)
    by_class = np.concatenate([by_class, np.zeros(dense.AHEAD, np.int64)])  # For the prefetch.
    count = np.diff(bounds).astype(np.float64)
    votes = np.ones(len(count)) if equal_votes else count
    votes_so_far = votes.cumsum()
    # For each class: its part in the two means so far, the weight of its square, and v.
    shares = np.stack(
        [
            count / count.cumsum(),
            votes / votes_so_far,
            votes * (votes_so_far - votes) / votes_so_far,
            1 / np.maximum(count - 1, 1) if equal_votes else np.ones(len(count)),
        ],
        axis=1,
    )
    kernel, out = _kernel(name, view.dtype), np.empty((3, d))

    def run(columns: slice) -> None:
        scratch = np.empty(PANEL // LANES * CELL_BYTES + cells.CACHE_LINE, np.uint8)
        kernel(
            view[:, columns], by_class, bounds, shares, votes_so_far[-1], out[:, columns], scratch
        )

    tasks = max(min(get_num_threads(), n * d // TASK_ENTRIES), 1)
    run_all(run, spans(d, max(simd.whole_lanes(-(-d // tasks)), NARROWEST_TASK)))
    return Spread(count[:, None], *out)
