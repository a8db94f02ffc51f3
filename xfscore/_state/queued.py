"""Small sparse batches, which wait to be summed together.

Adding a batch to the sums costs K d however few entries it stores, since the zeros of a class
change its sums as well. So copies of the batches are kept until they take a good part of the memory
of the sums. That cost is then shared by about as many entries as there are cells.

Only a batch that certainly has no fault may wait. Any other is summed at once, and so refused.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from xfscore import _engines
from xfscore._core.arrays import Array, copied, place_of, to_host
from xfscore._core.compressed import as_csr
from xfscore._core.matrix import Compressed
from xfscore._core.rows import Rows
from xfscore._reductions.base import Reduction, Sums, ready_to_add
from xfscore._state.settings import Settings

# The most memory of the waiting batches: a share of that of the sums, and a number of bytes that
# keeps the positions of their entries within int32.
SHARE_OF_SUMS, MOST_BYTES = 0.5, 1 << 30
# What a batch is taken to need apart from its values. Smaller sums have no queue.
BATCH_BYTES = 1 << 14


class _Batch(NamedTuple):
    """The arrays of a CSR matrix, which unlike a `Compressed` can be pickled, and its rows."""

    indptr: Array
    indices: Array
    data: Array
    rows: Rows


class Queue(NamedTuple):
    # Of one dtype, and on the device of the sums. Their rows have slots for codes.
    batches: tuple[_Batch, ...]
    nbytes: int
    engine: _engines.Engine


def _nbytes(X: Compressed) -> int:
    """About what the copy of a batch takes."""
    return BATCH_BYTES + (4 + X.data.itemsize) * X.data.shape[0] + 24 * X.shape[0]


def _capacity(sums: Sums) -> float:
    return min(SHARE_OF_SUMS * sum(field.nbytes for field in sums), MOST_BYTES)


def can_wait(settings: Settings, sums: Sums, X: Compressed, rows: Rows) -> bool:
    """Whether the batch is small beside the sums, and certain to pass their checks."""
    is_small = 2 * _nbytes(X) <= _capacity(sums) and X.shape[1] < 2**31
    return is_small and not settings.per_target and _is_harmless(settings, X, rows)


def _is_harmless(settings: Settings, X: Compressed, rows: Rows) -> bool:
    place, xp = X.place, X.place.xp
    values = xp.astype(X.data, place.real, copy=False)
    if settings.nan_policy != "raise":
        values = xp.where(xp.isnan(values), 0.0, values)
    arrays = values, X.indices, X.indptr[1:] - X.indptr[:-1], rows.weights, rows.target
    (least, most), (first_index, last_index), (_, longest_line), *of_rows = _ranges(arrays)
    # Products of three such factors leave room to add them up.
    largest_factor = float(xp.finfo(place.real).max) ** 0.25
    # Entries with the same index add up in their own dtype.
    largest_value = min(largest_factor, _largest(xp, X.data.dtype) / max(longest_line, 1))
    return bool(
        max(-least, most) <= largest_value
        and (least >= 0 or settings.reduction.takes_negative)
        and 0 <= first_index <= last_index < X.shape[1 if X.by_row else 0]
        and np.abs(of_rows).max() <= largest_factor
    )


def _ranges(arrays: tuple[Array | None, ...]) -> np.ndarray:
    """The least and largest value of each, or zeros if it has none, in one wait for the device."""
    place = place_of(arrays[0])
    xp, nothing = place.xp, place.zeros(1)
    filled = (nothing if array is None or not array.shape[0] else array for array in arrays)
    bounds = [xp.astype(bound, place.real) for a in filled for bound in (xp.min(a), xp.max(a))]
    return to_host(xp.stack(bounds)).reshape(-1, 2)


def _largest(xp: Any, dtype: Any) -> float:
    """The largest sum that cannot turn into a fault: an infinity, or a negative number."""
    if xp.isdtype(dtype, "real floating"):
        return float(xp.finfo(dtype).max)
    return xp.iinfo(dtype).max if xp.isdtype(dtype, "signed integer") else np.inf


def takes(queue: Queue, sums: Sums, X: Compressed) -> bool:
    """Whether the queue has room for the batch, and holds batches of its dtype."""
    has_room = queue.nbytes + _nbytes(X) <= _capacity(sums)
    return has_room and queue.batches[0].data.dtype == X.data.dtype


def append(queue: Queue | None, X: Compressed, rows: Rows, engine: _engines.Engine) -> Queue:
    """A new queue with a copy of the batch, whose arrays the caller may write to again."""
    X, xp = as_csr(X), X.place.xp
    indptr, indices = (xp.astype(array, xp.int32, copy=True) for array in (X.indptr, X.indices))
    batch = _Batch(indptr, indices, copied(X.data), rows.take(X.place.arange(X.shape[0])))
    if queue is None:
        return Queue((batch,), _nbytes(X), engine)
    return Queue((*queue.batches, batch), queue.nbytes + _nbytes(X), engine)


def added_to(reduction: Reduction, sums: Sums, queue: Queue) -> Sums:
    """New sums, with the rows of the queue."""
    place, n_slots, d = place_of(sums.count), sums.count.shape[0], sums[-1].shape[-1]
    concat, weights, target = place.xp.concat, None, None
    indptrs, indices, data, rows_of_each = zip(*queue.batches, strict=True)
    if any(rows.weights is not None for rows in rows_of_each):
        weights = concat([rows.weights_or_ones() for rows in rows_of_each])
    if rows_of_each[0].target is not None:
        target = concat([rows.target for rows in rows_of_each])
    codes = concat([rows.codes for rows in rows_of_each])
    sums, rows = ready_to_add(reduction, sums, Rows(codes, n_slots, weights, target))

    entries_before = accumulate((values.shape[0] for values in data[:-1]), initial=0)
    ends = [indptr[1:] + before for indptr, before in zip(indptrs, entries_before, strict=True)]
    indptr = concat([indptrs[0][:1], *ends])
    X = Compressed((codes.shape[0], d), place, True, indptr, concat(indices), concat(data))
    return _engines.add(queue.engine, reduction, X, rows, sums)
