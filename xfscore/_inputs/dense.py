"""Dense arrays of any layout as a matrix: a view where one exists, else blocks read on demand."""

import sys
from collections.abc import Iterator
from math import prod
from typing import Any

import array_api_compat as compat
import numpy as np

from xfscore._core.arrays import BFLOAT16, Array, is_tensor, namespace, place_of
from xfscore._core.matrix import BLOCK_ENTRIES, Dense

_NOT_REAL = str, bytes, np.datetime64, np.timedelta64, np.complexfloating


def refusal(what: str) -> TypeError:
    return TypeError(f"X must hold real numbers, but {what}. Drop such columns, or encode them.")


def check_tensor(X: Array) -> Array:
    if X.is_complex() or X.is_quantized or (X.is_floating_point() and X.element_size() == 1):
        raise refusal(f"its dtype is {X.dtype}")
    return X


def as_array(X: Any) -> Array:
    """X as an array of real numbers, in its own library if it has one."""
    if is_tensor(X):
        return check_tensor(X).detach().resolve_neg()
    if not isinstance(X, np.ndarray) and compat.is_array_api_obj(X):
        if namespace(X).isdtype(X.dtype, "complex floating"):
            raise refusal(f"its dtype is {X.dtype}")
        return X
    if type(X) is not np.ndarray and not np.ma.isMaskedArray(X):
        try:
            masked = isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X))
            X = np.ma.asarray(X) if masked else np.asarray(X)
        except ValueError as error:
            raise ValueError(f"X is not a rectangular array: {error}") from None
    if X.dtype.kind in "biufO" or X.dtype == BFLOAT16:
        return X
    if X.dtype.name == "bfloat16":
        return X.view(BFLOAT16)
    raise refusal(f"its dtype is {X.dtype}")


def nulled(objects: np.ndarray, missing: Array) -> np.ndarray:
    """Objects with None where they are missing, which NumPy reads as NaN."""
    return np.where(missing, np.array(None), objects)


def native(block: np.ndarray) -> np.ndarray:
    """A block of a NumPy array that the engines cannot read as it is."""
    mask, block = np.ma.getmask(block), np.ma.getdata(block, subok=False)
    if block.dtype.kind == "O":
        block, mask = nulled(block, mask) if mask.any() else block, np.False_
        kinds = set(map(type, block.flat))
        if (pandas := sys.modules.get("pandas")) and type(pandas.NA) in kinds:
            block = nulled(block, pandas.isna(block))
        try:
            # NumPy would read numbers into these.
            if any(issubclass(kind, _NOT_REAL) for kind in kinds):
                raise TypeError
            block = block.astype(np.float64)
        except (TypeError, ValueError):
            names = ", ".join(sorted(kind.__name__ for kind in kinds))
            raise refusal(f"it holds objects of type {names}") from None
    dtype = np.float64 if block.itemsize > 8 else block.dtype.newbyteorder("=")
    block = block.astype(dtype, copy=False)
    return np.where(mask, np.nan, block) if mask.any() else block


def _strides(X: Array) -> tuple[int, ...] | None:
    return X.stride() if is_tensor(X) else getattr(X, "strides", None)


def _apart(X: Array) -> bool:
    """Whether a matrix's columns are not adjacent in memory."""
    strides = _strides(X)
    return bool(strides and X.shape[1] > 1 and strides[1] != (1 if is_tensor(X) else X.itemsize))


def _joinable(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether these axes step through memory like a single one."""
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    return all(axes[i][1] == size * stride for i, (size, stride) in enumerate(axes[1:]))


def slabs(X: Array, lead: int, start: int, stop: int, height: int) -> Iterator[Array]:
    """Pieces of X that hold its rows from start to stop, at most ``height`` each."""
    inner = prod(X.shape[1:lead])
    while start < stop:
        item, skipped = divmod(start, inner)
        whole = 0 if skipped else min(stop - start, height) // inner
        if whole:
            end = start + whole * inner
            yield X[item : item + whole, ...]
        else:
            end = min(stop, (item + 1) * inner)
            yield from slabs(X[item, ...], lead - 1, skipped, end - item * inner, height)
        start = end


def _in_memory_order(X: Array, lead: int) -> tuple[Array, Array | None]:
    """X with its feature axes permuted, if that joins them, and where each feature then lies.

    Channels-last images are read as they lie, and their sums are reordered instead.
    """
    place, strides = place_of(X), _strides(X) or ()
    axes = sorted(range(lead, X.ndim), key=lambda axis: -abs(strides[axis]))
    sizes = tuple(X.shape[axis] for axis in axes)
    if not _joinable(sizes, tuple(strides[axis] for axis in axes)):
        return X, None
    xp, back = place.xp, tuple(np.argsort(axes).tolist())
    positions = xp.permute_dims(xp.reshape(place.arange(prod(sizes)), sizes), back)
    return xp.permute_dims(X, (*range(lead), *axes)), xp.reshape(positions, (-1,))


def _packed(block: np.ndarray) -> np.ndarray:
    """A contiguous copy. As integers, since NumPy copies the dtype of bfloat16 slowly."""
    return np.ascontiguousarray(block.view(f"u{block.itemsize}")).view(block.dtype)


def read(X: Array, lead: int) -> Dense:
    """X as a matrix whose rows are its first ``lead`` axes."""
    place, shape, strides = place_of(X), tuple(X.shape), _strides(X)
    xp, n, d = place.xp, prod(shape[:lead]), prod(shape[lead:])
    plain = xp is not np or (
        type(X) is np.ndarray and X.dtype.isnative and X.dtype.char not in "Og"
    )
    if strides is None or n * d <= BLOCK_ENTRIES // 4:  # Small enough to copy, if it must be.
        X = X if plain else native(X)
        X = X if X.shape == (n, d) else xp.reshape(X, (n, d))
        return Dense((n, d), place, X, by_column=_apart(X))

    rows_join, positions = _joinable(shape[:lead], strides[:lead]), None
    columns_join = _joinable(shape[lead:], strides[lead:])
    if not columns_join:
        X, positions = _in_memory_order(X, lead)
        columns_join = positions is not None
    if columns_join:
        X = xp.reshape(X, (n, d) if rows_join else (*shape[:lead], d))
        lead = X.ndim - 1
    by_column = rows_join and columns_join and _apart(X)
    # Rows with gaps, such as every other column, are quicker to close up than to gather.
    gaps = by_column and xp is np and d >= 16 and abs(X.strides[1]) < abs(X.strides[0])
    if plain and rows_join and columns_join and not gaps:
        return Dense((n, d), place, X, by_column=by_column, positions=positions)

    def blocks(rows: slice, columns: slice, height: int) -> Iterator[Array]:
        chosen = X[..., columns] if columns_join else X
        for slab in slabs(chosen, lead, rows.start, rows.stop, -(-height // 2) if gaps else height):
            block = xp.reshape(slab if plain else native(slab), (-1, columns.stop - columns.start))
            yield _packed(block) if gaps else block

    return Dense((n, d), place, None, blocks, by_column and not gaps, columns_join, positions)
