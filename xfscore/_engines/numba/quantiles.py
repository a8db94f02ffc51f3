"""Picks the entries of a long column that lie near its quantiles, so that only those are sorted.

The entries fall into buckets by the leading 16 bits of their distance from a central value, as a
float32. Those buckets ascend with the values, and are narrow at any offset and scale.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from xfscore._engines.numba.compiler import compiled, reading

# The buckets of the two infinities. Those of NaN lie beyond them.
_LOWEST, _HIGHEST = 0x007F, 0xFF80


def near_quantiles(column: np.ndarray, centre: float, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """As `_reductions.edges.NearQuantiles` describes it."""
    picks = np.empty(len(column) + 1, column.dtype)
    sizes, skipped = np.empty((2, 2 * bins), np.int64)
    n_buckets = _kernel(column.dtype)(column, centre, bins, picks, sizes, skipped)
    skipped = skipped[:n_buckets].repeat(sizes[:n_buckets])
    return np.sort(picks[: len(skipped)]), skipped


@cache
def _kernel(dtype: np.dtype[Any]) -> Callable[..., int]:
    """Fills in the picks. For each bucket that they come from, it gives its size, and how many
    entries below it are skipped. It returns the number of those buckets."""

    def pick_near_quantiles(column, centre, bins, picks, sizes, skipped):  # type: ignore[no-untyped-def]
        buckets, counts = np.empty(len(column), np.uint16), np.zeros(1 << 16, np.uint32)
        for i in range(len(column)):
            # Adding 0 turns -0 into 0.
            distance = np.float32(np.float64(column[i]) - centre) + np.float32(0)
            bits = np.float32(distance).view(np.int32)
            buckets[i] = (bits ^ (bits >> 31 | -(1 << 31))) >> 16
        for i in range(len(column)):
            counts[buckets[i]] += np.uint32(1)
        total = np.int64(counts[_LOWEST : _HIGHEST + 1].sum())

        # Wanted are the buckets of the quantiles, the one before each, and the last.
        is_wanted, previous, quantile, below = np.zeros(1 << 16, np.uint8), _LOWEST, 1, 0
        for bucket in range(_LOWEST, _HIGHEST + 1):
            if counts[bucket]:
                below += counts[bucket]
                while quantile < bins and quantile * total < bins * below:
                    is_wanted[previous] = is_wanted[bucket] = 1
                    quantile += 1
                previous = bucket
        is_wanted[previous] = 1

        n_buckets = n_skipped = 0
        for bucket in range(_LOWEST, _HIGHEST + 1):
            if is_wanted[bucket]:
                sizes[n_buckets], skipped[n_buckets] = counts[bucket], n_skipped
                n_buckets += 1
            else:
                n_skipped += counts[bucket]
        n_picks = np.uint64(0)
        for i in range(len(column)):  # Without a branch: the next entry overwrites an unwanted one.
            picks[n_picks] = column[i]
            n_picks += is_wanted[buckets[i]]
        return n_buckets

    kind, integers = from_dtype(dtype), types.int64[::1]
    arguments = reading(kind), types.float64, types.int64, kind[::1], integers, integers
    return compiled(pick_near_quantiles, (dtype,), *arguments)
