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
from xfscore._engines.numba.arguments import TASK_ENTRIES, power_of_two, row_arrays, variant
from xfscore._reductions import entries
from xfscore._reductions.base import Sums, map_fields
from xfscore._reductions.shifted import ShiftedReduction, SparseKernels


def reduce(reduction: ShiftedReduction, X: Compressed, rows: Rows) -> Sums:
    return entries.reduce(reduction, X, rows, SparseKernels(_sum_entries, dense_tasks.reduce))


def _sum_entries(reduction: ShiftedReduction, X: Compressed, rows: Rows, long: bool) -> Sums:
    (n, d), classes, stored = X.shape, rows.n_classes, len(X.data)
    shares = min(16 * get_num_threads(), stored // (TASK_ENTRIES // 4)) or 1
    if X.by_row:
        # Rows go class by class, so that one class's sums stay in cache. With few classes, parts
        # of the rows stand in for more of them.
        parts = power_of_two(min(16 / classes, stored / (16 * classes * d), stored / TASK_ENTRIES))
        codes = rows.codes
        if parts > 1:
            codes = np.where(codes < 0, -1, codes + np.arange(n) * parts // n * classes)
        lines, bounds = sort_by_class(codes, parts * classes)
        cuts = bounds[np.searchsorted(bounds, np.linspace(bounds[0], bounds[-1], shares + 1))]
        rows = rows._replace(codes=codes)
    else:
        # Threads at neighbouring columns would write to the same lines of the cache.
        parts, lines, shares = 1, np.arange(d), min(shares, max(get_num_threads(), d // 64))
        cuts = np.append(np.searchsorted(X.indptr, np.arange(shares) * stored // shares), d)
    sums = reduction.zeros(HOST, parts * classes, d)
    flat = tuple(field.reshape(-1) for field in sums)
    errors = tuple(np.zeros(long * field.size) for field in flat)
    kernel = sparse.kernel(X.indices.dtype, X.data.dtype, X.by_row, *variant(reduction, rows), long)
    arguments = row_arrays(rows)

    def run(cut: tuple[int, int]) -> bool:
        # The kernel reads before it writes, which would fault each fresh page in twice.
        share: Any = np.s_[:, slice(*cut)]
        if X.by_row:
            share = np.s_[rows.codes[lines[cut[0]]] : rows.codes[lines[cut[1] - 1]] + 1, :]
        sums[2][share] = sums[3][share] = 0
        line = np.zeros(d if X.by_row else n, X.data.dtype)
        return kernel(
            X.indptr, X.indices, X.data, lines[slice(*cut)], *arguments, d, flat, errors, line
        )

    if not all(run_all(run, list(pairwise(np.unique(cuts))))):
        raise outside(X)
    for field, error in zip(flat, errors, strict=True):
        if error.any():
            field += error
    return (
        sums
        if parts == 1
        else map_fields(lambda f: f.reshape(parts, classes, -1).sum(axis=0), sums)
    )
