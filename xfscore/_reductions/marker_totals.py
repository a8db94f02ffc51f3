"""The totals by class behind the means and shares of `markers`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xfscore._core.arrays import Array, widened
from xfscore._core.columns import in_memory
from xfscore._core.compressed import canonical
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows
from xfscore._reductions.base import Reduction
from xfscore._reductions.moments import MomentReduction


class MarkerTotals(NamedTuple):
    """The weighted sums of x, of x > 0, and of what the fold change compares: x, or expm1(x).

    They go with `RankSums`, which has the count.
    """

    total: Array
    present: Array
    linear_total: Array


@dataclass(frozen=True)
class MarkerTotalReduction(Reduction):
    log1p: bool = False

    fields = MarkerTotals
    mergeable = False

    def reduce_dense(self, X: Dense, rows: Rows) -> MarkerTotals:
        X = in_memory(X)
        return self._of(X, X.view, lambda r, view: r.reduce_dense(X._replace(view=view), rows))

    def reduce_sparse(self, X: Compressed, rows: Rows) -> MarkerTotals:
        X = canonical(X)
        return self._of(X, X.data, lambda r, data: r.reduce_sparse(X._replace(data=data), rows))

    def _of(
        self, X: Dense | Compressed, values: Array, reduce: Callable[..., Array]
    ) -> MarkerTotals:
        """``reduce(reduction, entries)`` gives the sums of X with other entries in its place."""

        def total_of(entries: Array, omit: bool = self.omit) -> Array:
            moments = reduce(MomentReduction(omit), entries)
            return moments.count * moments.shift + moments.sum_z

        xp = X.place.xp
        total, numbers = total_of(values), widened(values) if xp is np else values
        if xp is not np or self.log1p:  # A device may not compare every dtype.
            numbers = X.place.put(numbers, X.place.real)
        present = total_of(xp.astype(numbers > 0, xp.uint8), omit=False)
        return MarkerTotals(total, present, total_of(xp.expm1(numbers)) if self.log1p else total)
