"""What the dense and the sparse kernels of shifted sums are told."""

from typing import NamedTuple

import numpy as np

from xfscore._core.rows import Rows
from xfscore._reductions.base import Reduction
from xfscore._reductions.comoments import ComomentReduction
from xfscore._reductions.counts import CountReduction
from xfscore._reductions.moments import MomentReduction

# Entries that are worth waking another thread for.
TASK_ENTRIES = 1 << 19

_ABSENT = np.empty(0)
_PAIRED_AND_COUNTING: dict[type[Reduction], tuple[bool, bool]] = {
    MomentReduction: (False, False),
    ComomentReduction: (True, False),
    CountReduction: (False, True),
}


class Variant(NamedTuple):
    """What is compiled into a kernel."""

    paired: bool
    counting: bool
    weighted: bool
    omit: bool


def variant(reduction: Reduction, rows: Rows) -> Variant:
    return Variant(*_PAIRED_AND_COUNTING[type(reduction)], rows.weights is not None, reduction.omit)


def row_arrays(rows: Rows) -> list[np.ndarray]:
    """The codes, weights and targets. An empty array stands for one that is absent."""
    arrays = rows.codes, rows.weights, rows.target
    return [_ABSENT if array is None else np.ascontiguousarray(array) for array in arrays]


def power_of_two(most: float) -> int:
    """The largest power of two up to ``most``, and at least 1."""
    return 1 << max(int(most).bit_length() - 1, 0)
