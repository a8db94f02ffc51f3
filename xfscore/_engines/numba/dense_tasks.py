"""Cuts dense X into tasks for the kernels of shifted sums.

Only the cut into row parts changes the order of a sum, and it depends on the input alone. Columns
are shared out by the number of threads.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from xfscore._core.arrays import HOST
from xfscore._core.matrix import BLOCK_ENTRIES, Dense, joined
from xfscore._core.rows import Rows
from xfscore._core.threads import get_num_threads, run_all, spans
from xfscore._engines.numba import dense
from xfscore._engines.numba.arguments import (
    TASK_ENTRIES,
    Variant,
    for_fetch,
    power_of_two,
    row_arrays,
)
from xfscore._engines.numba.members import sum_members as sum_members  # For many targets.
from xfscore._engines.numba.simd import LANES, whole_lanes
from xfscore._engines.numba.spread import sum_classes as sum_classes
from xfscore._reductions.base import Reduction, Sums, map_fields, take_columns

# Columns whose sums, for one class, fit the first-level cache beside the rows.
PANEL = 512
# Row parts that are under way together, so that their memory does not grow with the rows.
WAVE = 8
# Rows that are added to the same sums one after another, where merging more parts is cheap.
LONGEST_SUM = 1 << 18
# Rows of each class in a part, beside which merging costs nothing, and less than a thread gains.
CHEAP_MERGE_ROWS, BEARABLE_MERGE_ROWS = 2048, 16
# Rows of each class in a copied block that repay the staging of its sums.
STAGING_ROWS = 32
# The columns of a task on row-major X, and the most where its blocks are copied.
NARROWEST_TASK, WIDEST_TASK, WIDEST_COPY = PANEL // 4, 32 * PANEL, 8 * PANEL
# Short rows are read as they come. So are medium ones, if the sums have few enough cells.
SHORT_ROW, MEDIUM_ROW, STAGED_CELLS = 48, 256, 4096
# Up to this many classes, a sorted chunk has enough rows of each to add them in groups.
CHUNK_CLASSES = 32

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
    name, X = for_fetch(X)
    panel = LANES if len(starts) else min(whole_lanes(d), PANEL)
    variant = Variant.of(reduction, rows)
    order = "narrow" if order == "row" and panel == LANES else order
    kernel = dense.kernel(name, X.dtype, variant, order)
    scratch = dense.scratch_for(order, len(X), classes, panel, variant.n_fields)

    def add_once(sums: Sums) -> Sums:
        kernel(X, starts, *row_arrays(rows), tuple(sums), panel, *scratch)
        return sums

    return add_once


def _order(X: Dense, classes: int) -> dense.Order:
    n, d = X.shape
    all_sums_stay_in_cache = classes > 1 and classes * d <= STAGED_CELLS and d < MEDIUM_ROW
    rows_are_cheap_to_jump_between = not (X.by_column or d <= SHORT_ROW or all_sums_stay_in_cache)
    if n < classes or rows_are_cheap_to_jump_between:
        return "class"
    one_sort_serves_many_columns = X.by_column and classes <= CHUNK_CLASSES and d >= 4 * LANES
    return "chunk" if classes == 1 or one_sort_serves_many_columns else "row"


def _row_parts(X: Dense, classes: int, by_class: bool) -> int:
    """How many parts of the rows get sums of their own, which then have to be merged."""
    n, d = X.shape
    # Parts balance the threads, though columns that lie apart are better shared out themselves.
    for_balance = 1 if X.by_column and X.divisible else min(n * d / (4 * TASK_ENTRIES), WAVE)
    for_accuracy = n / LONGEST_SUM
    parts = min(max(for_balance, for_accuracy), n / (classes * CHEAP_MERGE_ROWS))
    # Columns that cannot be shared out leave the rows as the only work for a second thread.
    fewest_to_share = 2 * LANES if X.by_column and not by_class else 2 * NARROWEST_TASK
    if not X.divisible or d < fewest_to_share:
        worthwhile = min(n / (classes * BEARABLE_MERGE_ROWS), n * max(d, LANES) / TASK_ENTRIES)
        parts = max(parts, min(worthwhile, 2))
    return power_of_two(parts)


def _width(X: Dense, classes: int, parts: int, height: int) -> int:
    """The columns of a task, for row parts of ``height`` rows."""
    n, d = X.shape
    if not X.divisible:
        return d
    if X.view is None and X.by_column:
        width = BLOCK_ENTRIES // height
    elif X.view is None:
        width = BLOCK_ENTRIES // min(height, STAGING_ROWS * classes)
        width = min(max(width, NARROWEST_TASK), WIDEST_COPY)
    else:
        tasks_for_each_thread, narrowest = (4, 0) if X.by_column else (1, NARROWEST_TASK)
        wanted = -(-get_num_threads() * tasks_for_each_thread // parts)
        worthwhile = max(n * d // parts // TASK_ENTRIES, 1)
        width = min(max(d // min(wanted, worthwhile), narrowest), WIDEST_TASK)
    return min(whole_lanes(width), d)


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
        sums = reduction.zeros_for(rows, HOST, classes, d) if sums is None else sums
        return _prepare(X.view, rows, reduction, order)(sums)
    parts = spans(n, -(-n // _row_parts(X, classes, order == "class")))
    if len(parts) == 1:
        sums = reduction.zeros_for(rows, HOST, classes, d) if sums is None else sums
        _add_parts(X, rows, reduction, map_fields(lambda field: field[None], sums), parts, order)
        return sums
    for wave in spans(len(parts), WAVE):
        size = wave.stop - wave.start
        stack = reduction.zeros_for(rows, HOST, size * classes, d)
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
    earlier_count = None if reduction.omit else stack.count.copy()

    def run(task: tuple[int, slice]) -> None:
        part, panel = task
        local = take_columns(map_fields(lambda field: field[part], stack), panel)
        if earlier_count is not None and panel.start:  # The first panel keeps the count for all.
            local = local._replace(count=earlier_count[part].copy())
        for span, block in X.blocks(parts[part], panel, max(BLOCK_ENTRIES // width, 1)):
            _prepare(block, rows.take(span), reduction, order)(local)

    run_all(run, list(product(range(len(parts)), spans(X.shape[1], width))))
