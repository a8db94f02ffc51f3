"""Takes a panel of whole columns through the kernels of ranks, a few columns at a time."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import BFLOAT16
from xfscore._core.columns import in_memory
from xfscore._core.compressed import canonical
from xfscore._core.matrix import Compressed, Dense
from xfscore._engines.numba import radix, rank_sweeps
from xfscore._engines.numba.dense_transposer import by_column
from xfscore._engines.numba.transposer import Transposer
from xfscore._reductions.base import Sums
from xfscore._reductions.rank_products import RankProductReduction, RankProducts
from xfscore._reductions.ranks import RankReduction, RankSums
from xfscore._reductions.sorting import RankRows, total_of

__all__ = ["Transposer", "prepare", "reduce"]

# Records that go from kernel to kernel together, and stay in the cache meanwhile.
_GROUP_RECORDS = 1 << 15
# Rows and positions are held in 32 bits.
_MOST_ROWS = 2**31 - 1
_NO_ROWS, _NO_ORDER, _NOTHING = np.empty(0, np.uint32), np.empty(0, np.int64), np.empty(0)


class TaggedRows(NamedTuple):
    # The tag of each row, or -1 if it is skipped; and how many are not.
    of_row: np.ndarray
    n_counted: int
    # K if those tags are the codes of the classes, and 0 if they are the numbers of the rows.
    n_codes: int
    tags: rank_sweeps.Tags


def prepare(rows: RankRows) -> RankRows:
    weights, n_classes = total_of(rows.weights), rows.n_classes
    if len(weights) + n_classes > _MOST_ROWS:
        raise ValueError('X has more rows than Numba ranks, 2^31. Pass engine="portable".')
    by_row = rows.weighted or rows.target is not None
    if by_row:
        of_row, codes = np.arange(len(weights)), rows.codes
        parts, weight_of_tag = np.stack(rows.weights, axis=1, dtype=np.float64), weights
    else:
        powers: Any = 2.0 ** np.arange(int(rows.class_sizes().max()).bit_length())
        of_row, codes = rows.codes, np.tile(np.arange(n_classes), len(powers))
        weight_of_tag = powers.repeat(n_classes)
        parts = weight_of_tag.reshape(-1, 1)
    class_parts = np.stack(rows.class_weights, axis=1, dtype=np.float64)
    tagged = TaggedRows(
        np.where(weights > 0, of_row, -1).astype(np.int32),
        int(np.count_nonzero(weights)),
        0 if by_row else n_classes,
        rank_sweeps.Tags(codes.astype(np.uint32), weight_of_tag, parts, class_parts, rows.weighted),
    )
    return rows._replace(for_engine=tagged)


class _Bits(NamedTuple):
    """Values as unsigned words of 32 or 64 bits; see `radix.record_kernel`."""

    words: np.ndarray
    sign: int
    infinity: int

    @classmethod
    def of(cls, values: Any) -> "_Bits":
        dtype, size = values.dtype, values.itemsize
        words = values if dtype.kind == "b" else values.view(f"u{size}")
        # Narrow values go to the top of the word, where their sign bit is the word's.
        shift = 8 * max(4 - size, 0)
        if shift:
            words = np.left_shift(words, shift, dtype=np.uint32)
        if dtype == BFLOAT16:
            return cls(words, 1 << 31, int(np.float32(np.inf).view(np.uint32)))
        infinity = int(dtype.type(np.inf).view(f"u{size}")) << shift if dtype.kind == "f" else 0
        return cls(words, 0 if dtype.kind in "bu" else 1 << (8 * words.itemsize - 1), infinity)


class _Unsorted(Exception):
    """A sparse column's rows do not ascend, or lie outside X."""


class _Columns(NamedTuple):
    """A panel's entries, column after column. Those of column j start at ``starts[j]``."""

    bits: _Bits
    # The row of each entry; empty if X is dense.
    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, X: Dense | Compressed) -> "_Columns":
        n, d = X.shape
        if isinstance(X, Dense):
            bits = _Bits.of(in_memory(X).view)
            bits = bits._replace(words=by_column(bits.words).ravel("F"))
            return cls(bits, _NO_ROWS, np.arange(d + 1) * n)
        if X.indices.dtype != np.int32:
            X = canonical(X)  # Which checks the indices before they are narrowed.
        rows = X.indices.astype(np.int32, copy=False).view(np.uint32)
        return cls(_Bits.of(X.data), rows, X.indptr.astype(np.int64))


def _sorted_groups(
    X: Dense | Compressed, rows: TaggedRows
) -> Iterator[tuple[slice, rank_sweeps.Sorted]]:
    """Groups of columns with their sorted records. Each overwrites the one before."""
    (words, sign, infinity), row_numbers, starts = _Columns.of(X)
    # Beside its entries, a column's slot has room for the zeros of each class, and one to spare.
    d, gap = X.shape[1], len(rows.tags.class_parts) + 1
    slots = starts + gap * np.arange(d + 1)
    cuts = np.unique(np.append(np.searchsorted(slots, np.arange(0, slots[-1], _GROUP_RECORDS)), d))
    largest_group, largest_slot = np.diff(slots[cuts]).max(), np.diff(slots).max()

    is_wide, word = words.itemsize == 8, words.dtype.type
    records, missing = np.empty(largest_group, np.uint64), np.empty(largest_group, np.uint32)
    wide_keys = np.empty(largest_group if is_wide else 0, np.uint64)
    digit_counts = np.empty(2 << radix.DIGIT_BITS, np.uint32)
    # Each of the three steps uses this as scratch, in a dtype of its own.
    spare = np.empty(largest_slot, np.uint64)
    make_records = radix.record_kernel(words.dtype)
    for start, stop in pairwise(cuts.tolist()):
        bounds = np.empty((stop - start, radix.BOUNDS), np.int64)
        source = words, row_numbers, starts[start:], rows.of_row, word(sign), word(infinity), gap
        if not make_records(*source, records, wide_keys, missing, bounds, spare.view(np.int32)):
            raise _Unsorted
        if is_wide:
            radix.wide_sort_kernel()(records, wide_keys, bounds, spare, digit_counts, rows.n_codes)
        else:
            radix.sort_kernel()(records, bounds, spare, digit_counts, rows.n_codes)
        later = spare.view(np.float64)
        group = rank_sweeps.Sorted(rows.tags, records, bounds, missing, rows.n_counted, later)
        yield slice(start, stop), group


def _swept(
    X: Dense | Compressed, rows: TaggedRows, sweep: Callable[..., None], given: Any, outputs: Any
) -> np.ndarray:
    """Has the sweep fill the outputs, whose first axis is the columns. Returns which have NaN."""
    has_nan = np.empty(X.shape[1], bool)
    try:
        for columns, group in _sorted_groups(X, rows):
            sweep(*group, *given, *(output[columns] for output in outputs))
            has_nan[columns] = group.bounds[:, radix.MISSING] != group.bounds[:, radix.MISSING + 1]
    except _Unsorted:
        assert isinstance(X, Compressed)
        return _swept(canonical(X), rows, sweep, given, outputs)
    return has_nan


def reduce(
    reduction: RankReduction | RankProductReduction, X: Dense | Compressed, rows: RankRows
) -> Sums:
    d, n_classes = X.shape[1], rows.n_classes
    count, rank_sum = np.empty((2, d, n_classes))
    if isinstance(reduction, RankReduction) and reduction.reference is not None:
        sum_r2, sum_r3 = np.empty((2, d, n_classes))
        sweep, given = rank_sweeps.pairs_kernel(), [reduction.reference]
        outputs = [count, rank_sum, sum_r2, sum_r3]
    else:
        (sum_r2, sum_r3), y_sum_r2 = np.empty((2, d)), np.full(d, rows.target_sum_r2)
        sweep, given = rank_sweeps.pool_kernel(), _target_arguments(rows)
        outputs = [count, rank_sum, sum_r2, sum_r3, y_sum_r2]
    has_nan = _swept(X, rows.for_engine, sweep, given, outputs)
    if not reduction.omit:
        rank_sum[has_nan] = np.nan

    def by_class(field: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(field.reshape(d, -1).T)

    if isinstance(reduction, RankProductReduction):
        return RankProducts(*map(by_class, (count, rank_sum, sum_r2, y_sum_r2)))
    count = by_class(count) if reduction.omit else rows.class_sizes()
    return RankSums(count, *map(by_class, (rank_sum, sum_r2, sum_r3)))


def _target_arguments(rows: RankRows) -> list[Any]:
    """The target's ranks; if they have to be made anew for a column, also its order and ties."""
    if rows.target_ties is None:
        return [_NOTHING if rows.target is None else rows.target, _NO_ORDER, _NO_ORDER]
    return [rows.target, rows.target_order, rows.target_ties.stop[0]]
