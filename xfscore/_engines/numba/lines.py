"""The backward pass over X in one sweep: a line in x for each class and feature."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from xfscore._core.rows import Rows
from xfscore._core.threads import run_all, spans
from xfscore._engines.numba.arguments import TASK_ENTRIES, row_arrays
from xfscore._engines.numba.compiler import compiled, reading


@cache
def _kernel(dtype: np.dtype) -> Callable[..., None]:
    def along_lines(
        X: Any, codes: Any, weights: Any, target: Any, tables: Any, cross: Any, omit: bool, out: Any
    ) -> None:
        for i in range(len(X)):
            x, gradient, code = X[i], out[i], codes[i]
            if code >= len(tables[0]):
                gradient[:] = 0
                continue
            shift, level, slope = tables[0][code], tables[1][code], tables[2][code]
            w, t = weights[i] if len(weights) else 1.0, target[i] if len(target) else 0.0
            for j in range(len(x)):
                value = w * (level[j] + slope[j] * (x[j] - shift[j]) + cross[j] * t)
                gradient[j] = 0.0 if omit and np.isnan(x[j]) else value

    entry, vector = numba.from_dtype(dtype), reading(types.float64)
    tables = types.UniTuple(reading(types.float64, 2), 3)
    inputs = reading(entry, 2), reading(types.int64), vector, vector, tables, vector, types.boolean
    return compiled(along_lines, (dtype,), *inputs, types.Array(entry, 2, "C"))


def evaluate(
    X: np.ndarray, rows: Rows, omit: bool, tables: list[np.ndarray], cross: Any, out: np.ndarray
) -> None:
    """Writes ``w * (level + slope * (x - shift) + cross * target)``, or 0 for a row left out.

    ``tables`` are the shift, the level and the slope. X is contiguous, in float32 or float64.
    """
    kernel, (n, d) = _kernel(X.dtype), X.shape
    by_class = tuple(map(np.ascontiguousarray, tables))
    cross = np.zeros(d) if cross is None else np.ascontiguousarray(cross)

    def sweep(span: slice) -> None:
        kernel(X[span], *row_arrays(rows.take(span)), by_class, cross, omit, out[span])

    run_all(sweep, spans(n, max(TASK_ENTRIES // d, 1)))
