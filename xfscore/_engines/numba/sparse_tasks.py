"""Cuts sparse X into tasks for the kernel of shifted sums."""

from itertools import pairwise
from typing import Any

import numpy as np

from xfscore._core.arrays import HOST
from xfscore._core.compressed import outside
from xfscore._core.matrix import Compressed
from xfscore._core.rows import Rows, sort_by_class
from xfscore._core.threads import get_num_threads, run_all
from xfscore._engines.numba import dense_tasks, sparse
from xfscore._engines.numba.arguments import COUNTS, TASK_ENTRIES, Variant, power_of_two, row_arrays
from xfscore._reductions import entries
from xfscore._reductions.base import Sums, map_fields
from xfscore._reductions.shifted import ShiftedReduction, SparseKernels

# Rows are summed class by class, a class by one thread. Fewer classes than this are cut into parts.
ENOUGH_CLASSES = 16
# Stored entries for each cell of a part, beside which its sums cost little.
ENTRIES_PER_CELL = 16
# Threads take tasks as they finish others, which evens out lines of unequal length.
TASKS_PER_THREAD = 16
# The columns of a task in CSC. With fewer, threads would write to the same lines of the cache.
FEWEST_COLUMNS = 64


def reduce(reduction: ShiftedReduction, X: Compressed, rows: Rows) -> Sums:
    return entries.reduce(reduction, X, rows, SparseKernels(_sum_entries, dense_tasks.reduce))


def _row_parts(X: Compressed, classes: int) -> int:
    """How many parts of the rows get sums of their own."""
    if not X.by_row:
        return 1
    stored, cells = len(X.data), classes * X.shape[1]
    worthwhile = min(stored / (ENTRIES_PER_CELL * cells), stored / TASK_ENTRIES)
    return power_of_two(min(ENOUGH_CLASSES / classes, worthwhile))


def _tasks(X: Compressed, rows: Rows) -> list[np.ndarray]:
    """The lines of each task. No two tasks write to the same cell."""
    d, stored, threads = X.shape[1], len(X.data), get_num_threads()
    n_tasks = max(min(TASKS_PER_THREAD * threads, 4 * stored // TASK_ENTRIES), 1)
    if X.by_row:  # In class order, so that one class's sums stay in cache.
        lines, bounds = sort_by_class(rows.codes, rows.n_classes)
        cuts = bounds[np.searchsorted(bounds, np.linspace(bounds[0], bounds[-1], n_tasks + 1))]
    else:
        lines, n_tasks = np.arange(d), min(n_tasks, max(threads, d // FEWEST_COLUMNS))
        cuts = np.append(np.searchsorted(X.indptr, np.arange(n_tasks) * stored // n_tasks), d)
    return [lines[start:stop] for start, stop in pairwise(np.unique(cuts))]


def _sum_entries(reduction: ShiftedReduction, X: Compressed, rows: Rows, compensated: bool) -> Sums:
    (n, d), classes = X.shape, rows.n_classes
    parts = _row_parts(X, classes)
    if parts > 1:  # Each part has classes of its own.
        part_of_row = np.arange(n) * parts // n
        codes = np.where(rows.codes < 0, -1, rows.codes + part_of_row * classes)
        rows = rows._replace(codes=codes, n_classes=parts * classes)
    sums = reduction.zeros(HOST, rows.n_classes, d)
    flat = tuple(field.reshape(-1) for field in sums)
    errors = tuple(np.zeros(field.size if compensated else 0) for field in flat)
    variant, of_rows = Variant.of(reduction, rows), row_arrays(rows)
    kernel = sparse.kernel(X.indices.dtype, X.data.dtype, X.by_row, variant, compensated)

    def run(lines: np.ndarray) -> bool:
        own: Any = np.s_[:, lines[0] : lines[-1] + 1]
        if X.by_row:
            own = np.s_[rows.codes[lines[0]] : rows.codes[lines[-1]] + 1, :]
        # The kernel reads before it writes, which would fault each fresh page in twice.
        sums.sum_z[own] = (sums.present if variant.kind == COUNTS else sums.sum_z2)[own] = 0
        merged = np.zeros(d if X.by_row else n, X.data.dtype)
        return kernel(X.indptr, X.indices, X.data, lines, *of_rows, d, flat, errors, merged)

    if not all(run_all(run, _tasks(X, rows))):
        raise outside(X)
    for field, error in zip(flat, errors, strict=True):
        if error.any():
            field += error
    if parts == 1:
        return sums
    return map_fields(lambda field: field.reshape(parts, classes, -1).sum(axis=0), sums)
