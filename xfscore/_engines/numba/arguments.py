"""What the dense and the sparse kernels of shifted sums are told."""

from typing import NamedTuple

import numpy as np

from xfscore._core.arrays import BFLOAT16
from xfscore._core.rows import Rows
from xfscore._reductions.base import Reduction
from xfscore._reductions.comoments import ComomentReduction, Comoments
from xfscore._reductions.counts import CountReduction, Counts, WeightedCounts
from xfscore._reductions.moments import MomentReduction, Moments

# Entries that are worth waking another thread for.
TASK_ENTRIES = 1 << 19

# The kinds of reduction. They are numbers, which the compiler can compare.
MOMENTS, COMOMENTS, COUNTS = range(3)

_KINDS: dict[type[Reduction], int] = {
    MomentReduction: MOMENTS,
    ComomentReduction: COMOMENTS,
    CountReduction: COUNTS,
}
_NOT_GIVEN = np.empty(0)


class Variant(NamedTuple):
    """What is compiled into a kernel."""

    kind: int
    weighted: bool
    omit: bool

    @classmethod
    def of(cls, reduction: Reduction, rows: Rows) -> "Variant":
        return cls(_KINDS[type(reduction)], rows.weights is not None, reduction.omit)

    @property
    def n_fields(self) -> int:
        if self.kind == COUNTS:
            return len(WeightedCounts._fields if self.weighted else Counts._fields)
        return len(Comoments._fields if self.kind == COMOMENTS else Moments._fields)


def row_arrays(rows: Rows) -> list[np.ndarray]:
    """The codes, weights and targets. An empty array stands for one that is not given."""
    arrays = rows.codes, rows.weights, rows.target
    return [_NOT_GIVEN if array is None else np.ascontiguousarray(array) for array in arrays]


def for_fetch(X: np.ndarray) -> tuple[str, np.ndarray]:
    """The name of X's dtype for `simd.fetch`, and X in a dtype that Numba knows."""
    if X.dtype == BFLOAT16:
        return "bfloat16", X.view(np.uint16)
    # NumPy takes microseconds to work out ``dtype.name``.
    kind = {"f": "float", "i": "int", "u": "uint"}.get(X.dtype.kind)
    name = f"{kind}{8 * X.itemsize}" if kind else "bool"
    return name, X.view(np.uint16) if name == "float16" else X


def power_of_two(most: float) -> int:
    """The largest power of two up to ``most``, and at least 1."""
    return 1 << max(int(most).bit_length() - 1, 0)
