"""Dense arrays of any layout as a matrix: a view where one exists, else blocks read on demand."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod

import numpy as np

from xfscore._core.arrays import Array, is_tensor, place_of
from xfscore._core.matrix import BLOCK_ENTRIES, Dense
from xfscore._inputs.conversion import converted, needs_conversion

# An array up to this size is copied whole if it cannot be read in place.
_SMALL_ENTRIES = BLOCK_ENTRIES // 4
# Rows of so many strided entries, such as every other column, are quicker to pack than to gather.
_PACKED_WIDTH = 16


def read(X: Array, lead: int) -> Dense:
    """X as a matrix whose rows are its first ``lead`` axes."""
    matrix = _as_matrix(X, lead)
    is_masked = isinstance(X, np.ndarray) and hasattr(X, "mask")
    if not (is_masked and X.dtype.kind in "iu" and X.itemsize == 8):
        return matrix

    def integers(position: int) -> np.ndarray:
        feature = np.unravel_index(position, X.shape[lead:])
        return X[(..., *feature)].filled(0).ravel()

    return matrix._replace(integers=integers)


def _as_matrix(X: Array, lead: int) -> Dense:
    place, shape, strides = place_of(X), tuple(X.shape), _strides(X)
    xp, n, d = place.xp, prod(shape[:lead]), prod(shape[lead:])
    convert = xp is np and needs_conversion(X)
    if strides is None or n * d <= _SMALL_ENTRIES:
        X = converted(X) if convert else X
        X = X if X.shape == (n, d) else xp.reshape(X, (n, d))
        return Dense((n, d), place, X, by_column=_has_strided_rows(X))
    if (len(shape), lead) == (2, 1) and not (convert or _has_strided_rows(X)):
        return Dense((n, d), place, X)

    flat_rows = _flattens_in_place(shape[:lead], strides[:lead])
    flat_columns, positions = _flattens_in_place(shape[lead:], strides[lead:]), None
    if not flat_columns:
        X, positions = _in_memory_order(X, lead)
        flat_columns = positions is not None
    if flat_columns:
        X = xp.reshape(X, (n, d) if flat_rows else (*shape[:lead], d))
        lead = X.ndim - 1
    is_matrix = flat_rows and flat_columns
    by_column = is_matrix and _has_strided_rows(X)
    pack = by_column and xp is np and d >= _PACKED_WIDTH and abs(X.strides[1]) < abs(X.strides[0])
    if is_matrix and not convert and not pack:
        return Dense((n, d), place, X, by_column=by_column, positions=positions)

    def blocks(rows: slice, columns: slice, height: int) -> Iterator[Array]:
        panel = X[..., columns] if flat_columns else X
        # Packing holds a second copy of the block.
        for slab in slabs(panel, lead, rows.start, rows.stop, -(-height // 2) if pack else height):
            slab = converted(slab) if convert else slab
            block = xp.reshape(slab, (-1, columns.stop - columns.start))
            yield _packed(block) if pack else block

    return Dense((n, d), place, None, blocks, by_column and not pack, flat_columns, positions)


def slabs(X: Array, lead: int, start: int, stop: int, height: int) -> Iterator[Array]:
    """Views of X that hold its rows from start to stop, at most ``height`` each.

    The rows are the first ``lead`` axes, flattened. An item is one index of the first axis.
    """
    rows_per_item = prod(X.shape[1:lead])
    while start < stop:
        item, offset = divmod(start, rows_per_item)
        whole_items = 0 if offset else min(stop - start, height) // rows_per_item
        if whole_items:
            end = start + whole_items * rows_per_item
            yield X[item : item + whole_items, ...]
        else:
            end = min(stop, (item + 1) * rows_per_item)
            yield from slabs(X[item, ...], lead - 1, offset, end - item * rows_per_item, height)
        start = end


def _strides(X: Array) -> tuple[int, ...] | None:
    """In entries for a tensor, in bytes for NumPy and CuPy, and None for other libraries."""
    return X.stride() if is_tensor(X) else getattr(X, "strides", None)


def _has_strided_rows(X: Array) -> bool:
    """Whether the entries within a row of a matrix are not adjacent in memory."""
    strides = _strides(X)
    if strides is None or X.shape[1] <= 1:
        return False
    return strides[1] != (1 if is_tensor(X) else X.itemsize)


def _flattens_in_place(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether these axes step through memory like a single one."""
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    return all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))


def _in_memory_order(X: Array, lead: int) -> tuple[Array, Array | None]:
    """X with its feature axes permuted so that they flatten, and where each feature then lies.

    Channels-last images are thus read as they lie, and their sums are reordered instead. If no
    order flattens, the result is X and None.
    """
    place, strides = place_of(X), _strides(X) or ()
    axes = sorted(range(lead, X.ndim), key=lambda axis: -abs(strides[axis]))
    sizes = tuple(X.shape[axis] for axis in axes)
    if not _flattens_in_place(sizes, tuple(strides[axis] for axis in axes)):
        return X, None
    xp, inverse = place.xp, tuple(np.argsort(axes).tolist())
    positions = xp.permute_dims(xp.reshape(place.arange(prod(sizes)), sizes), inverse)
    return xp.permute_dims(X, (*range(lead), *axes)), xp.reshape(positions, (-1,))


def _packed(block: np.ndarray) -> np.ndarray:
    """A contiguous copy. As integers, since NumPy copies the dtype of bfloat16 slowly."""
    return np.ascontiguousarray(block.view(f"u{block.itemsize}")).view(block.dtype)
