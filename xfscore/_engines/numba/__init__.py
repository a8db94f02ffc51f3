"""The Numba engine: serial kernels that release the GIL, on one pool of threads.

Numba itself is imported with the first module that needs it.
"""

import numpy as np

from xfscore._core.extras import imported
from xfscore._core.matrix import Compressed, Dense
from xfscore._reductions.bins import BinReduction
from xfscore._reductions.comoments import ComomentReduction
from xfscore._reductions.counts import CountReduction
from xfscore._reductions.marker_totals import MarkerTotalReduction
from xfscore._reductions.moments import MomentReduction
from xfscore._reductions.rank_products import RankProductReduction
from xfscore._reductions.ranks import RankReduction

SPEEDS_UP = {
    (BinReduction, Dense): "bin_counts",
    (BinReduction, Compressed): "bin_counts",
    (MomentReduction, Dense): "dense_tasks",
    (MomentReduction, Compressed): "sparse_tasks",
    (ComomentReduction, Dense): "dense_tasks",
    (ComomentReduction, Compressed): "sparse_tasks",
    (CountReduction, Dense): "dense_tasks",
    (CountReduction, Compressed): "sparse_tasks",
    (MarkerTotalReduction, Dense): "marker_totals",
    (MarkerTotalReduction, Compressed): "marker_totals",
    (RankReduction, Dense): "rank_tasks",
    (RankReduction, Compressed): "rank_tasks",
    (RankProductReduction, Dense): "rank_tasks",
    (RankProductReduction, Compressed): "rank_tasks",
}


def obstacle(X: Dense | Compressed) -> str | None:
    if X.place.xp is not np:
        return "it takes NumPy arrays, tables, SciPy matrices and CPU tensors"
    return imported(f"{__name__}.compiler").obstacle()
