"""Cuts dense X into tasks for the kernels of shifted sums.

Only the cut into row parts changes the order of a sum, and it depends on the input alone. Columns
are shared out by the number of threads.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from xfscore._core.arrays import BFLOAT16, HOST
from xfscore._core.matrix import BLOCK_ENTRIES, Dense, joined
from xfscore._core.rows import Rows
from xfscore._core.threads import get_num_threads, run_all, spans
from xfscore._engines.numba import dense
from xfscore._engines.numba.arguments import TASK_ENTRIES, power_of_two, row_arrays, variant
from xfscore._engines.numba.simd import LANES
from xfscore._reductions.base import Reduction, Sums, map_fields, take_columns

# Columns whose sums, for one class, fit the first-level cache beside the rows.
PANEL = 512
# Row parts that are under way together, so that their memory does not grow with the rows.
WAVE = 8

_ADJACENT = np.empty(0, np.int64)


def _prepare(
    block: Any, rows: Rows, reduction: Reduction, order: dense.Order
) -> Callable[[Sums], Sums]:
    """A function that adds a 2-D array, or a list of its columns, to sums in place.

    It makes one call of a kernel. In class order, a second call adds nothing.
    """
    classes, starts = rows.n_classes, _ADJACENT
    d = len(block) if isinstance(block, list) else block.shape[1]
    if isinstance(block, list) and order != "class":
        starts, X = np.array([column.ctypes.data for column in block]), block[0][:, None]
    else:
        X = joined(block)
        if X.strides[1] != X.itemsize and d > 1:
            if order == "class":
                X = np.ascontiguousarray(X)
            else:
                starts = X.ctypes.data + X.strides[1] * np.arange(d)
    name, n = "bfloat16" if X.dtype == BFLOAT16 else _name(X.dtype), len(X)
    X = X.view(np.uint16) if name in ("float16", "bfloat16") else X
    panel = LANES if len(starts) else min(-(-d // LANES) * LANES, PANEL)
    staged = 8 * len(reduction.fields._fields) * panel
    if order == "class":
        scratch, indices = staged, classes + min(n, dense.SORTED_ROWS) + dense.AHEAD
    else:
        scratch = dense.PACKED_BYTES + classes * staged
        indices = LANES + (n + (n // dense.PACKED_ROWS + 1) * classes if order == "chunk" else 0)
    kernel = dense.kernel(name, X.dtype, *variant(reduction, rows), order)
    staging, index_scratch = (
        np.empty(scratch + 64, np.uint8),
        np.empty(dense.ADDRESSES + indices, np.int64),
    )
    index_scratch[0] = 0

    def add_once(sums: Sums) -> Sums:
        kernel(X, starts, *row_arrays(rows), tuple(sums), panel, staging, index_scratch)
        return sums

    return add_once


def _order(X: Dense, classes: int) -> dense.Order:
    n, d = X.shape
    if n < classes or not (
        X.by_column or d <= 48 or (classes > 1 and classes * d <= 4096 and d < 256)
    ):
        return "class"
    return "chunk" if classes == 1 or (X.by_column and classes <= 32 and d >= 4 * LANES) else "row"


def _name(dtype: np.dtype) -> str:  # type: ignore[type-arg]
    """``dtype.name``, which NumPy takes microseconds to work out."""
    kind = {"f": "float", "i": "int", "u": "uint"}.get(dtype.kind)
    return f"{kind}{8 * dtype.itemsize}" if kind else "bool"


def _row_parts(X: Dense, classes: int, by_class: bool) -> int:
    """How many parts of the rows get sums of their own, which then have to be merged."""
    n, d = X.shape
    # Parts balance the threads, though columns that lie apart are better shared out themselves.
    # They also bound the length of each sum.
    balanced = 1 if X.by_column and X.divisible else min(n * d / (4 * TASK_ENTRIES), WAVE)
    wanted = max(balanced, n / (1 << 18))
    cheap = min(n / (classes * 2048), wanted)
    # Columns that cannot be shared out leave the rows as the only work for a second thread.
    undivided = not X.divisible or d < (2 * LANES if X.by_column and not by_class else PANEL)
    needed = min(n / (classes * 16), n * max(d, LANES) / TASK_ENTRIES, 2) if undivided else 1
    return power_of_two(max(cheap, needed))


def _width(X: Dense, classes: int, parts: int, height: int) -> int:
    """The columns of a task."""
    n, d = X.shape
    if not X.divisible:
        return d
    if X.view is None:
        # A block must have rows enough to repay the staging of its classes.
        width = BLOCK_ENTRIES // (height if X.by_column else min(height, 32 * classes))
        width = width if X.by_column else min(max(width, PANEL // 4), 8 * PANEL)
    else:
        tasks = min(
            -(-get_num_threads() * (4 if X.by_column else 1) // parts),
            n * d // parts // TASK_ENTRIES or 1,
        )
        width = min(max(d // tasks, 0 if X.by_column else PANEL // 4), 32 * PANEL)
    return min(max(-(-width // LANES), 1) * LANES, d)


def _is_one_task(X: Dense) -> bool:
    return X.view is not None and X.shape[0] * max(X.shape[1], LANES) < 2 * TASK_ENTRIES


def as_patch(reduction: Reduction, X: Dense, rows: Rows) -> Callable[[Sums], Sums] | None:
    if not _is_one_task(X):
        return None
    # Copies, since the caller may write to its arrays before an interrupted patch is applied.
    block, rows = np.array(X.view, order="C"), rows.take(np.arange(X.shape[0]))
    return _prepare(block, rows, reduction, "class")


def reduce(reduction: Reduction, X: Dense, rows: Rows) -> Sums:
    return add(reduction, X, rows, None)


def add(reduction: Reduction, X: Dense, rows: Rows, sums: Sums | None) -> Sums:
    (n, d), classes = X.shape, rows.n_classes
    order = _order(X, classes)
    if _is_one_task(X):
        sums = reduction.zeros(HOST, classes, d) if sums is None else sums
        return _prepare(X.view, rows, reduction, order)(sums)
    parts = spans(n, -(-n // _row_parts(X, classes, order == "class")))
    if len(parts) == 1:
        stack = map_fields(
            lambda field: field[None], reduction.zeros(HOST, classes, d) if sums is None else sums
        )
        _add_parts(X, rows, reduction, stack, parts, order)
        return map_fields(lambda field: field[0], stack)
    for wave in spans(len(parts), WAVE):
        size = wave.stop - wave.start
        stack = reduction.zeros(HOST, size * classes, d)
        stack = type(stack)(*(field.reshape(size, classes, -1) for field in stack))
        _add_parts(X, rows, reduction, stack, parts[wave], order)
        pooled = reduction.pool(stack)
        sums = pooled if sums is None else reduction.merge(sums, pooled)
    return sums


def _add_parts(
    X: Dense, rows: Rows, reduction: Reduction, stack: Sums, parts: list[slice], order: dense.Order
) -> None:
    """Adds each part of the rows to its own sums, which are stacked on a first axis."""
    width = _width(X, rows.n_classes, len(parts), parts[0].stop - parts[0].start)
    before = None if reduction.omit else stack.count.copy()

    def run(task: tuple[int, slice]) -> None:
        part, panel = task
        local = take_columns(map_fields(lambda field: field[part], stack), panel)
        if before is not None and panel.start:  # The first panel keeps the count for all.
            local = local._replace(count=before[part].copy())
        for span, block in X.blocks(parts[part], panel, max(BLOCK_ENTRIES // width, 1)):
            _prepare(block, rows.take(span), reduction, order)(local)

    run_all(run, list(product(range(len(parts)), spans(X.shape[1], width))))
