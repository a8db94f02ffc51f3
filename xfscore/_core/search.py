"""Searching and counting that the array API standard lacks, by each library's quickest means."""

import sys

import numpy as np

from xfscore._core.arrays import Array, add_at, has_scatter, is_tensor, place_of, take_rows

# From this many targets for each row, a Python call for the row pays in NumPy.
_MANY_TARGETS = 128


def at(values: Array, positions: Array) -> Array:
    """The entries of an array, flattened in C order, at positions of any shape."""
    if isinstance(values, np.ndarray):
        return values.reshape(-1)[positions]
    xp = place_of(values).xp
    flat = take_rows(xp.reshape(values, (-1,)), xp.reshape(positions, (-1,)))
    return xp.reshape(flat, positions.shape)


def count_below(table: Array, rows: Array, targets: Array, inclusive: bool = False) -> Array:
    """For each target, how many entries lie below it in its own row of a table with sorted rows."""
    place, length = place_of(targets), table.shape[1]
    xp = place.xp
    found = xp.zeros(targets.shape, dtype=place.index, device=place.device)
    before_row = rows * length - 1
    for bit in reversed(range(length.bit_length())):
        probe = found + (1 << bit)
        probe = xp.where(probe < length, probe, length)
        entries = at(table, before_row + probe)
        found = xp.where(entries <= targets if inclusive else entries < targets, probe, found)
    return found


def search_rows(table: Array, targets: Array, inclusive: bool = False) -> Array:
    """`count_below` for a row of targets to each row of the table, or a table of one row."""
    place, side = place_of(targets), "right" if inclusive else "left"
    xp, n_rows = place.xp, table.shape[0]
    if is_tensor(targets):
        table = table[0, :] if n_rows == 1 else table
        return sys.modules["torch"].searchsorted(
            table.contiguous(), targets.contiguous(), side=side
        )
    if n_rows == 1:
        found = xp.searchsorted(table[0, :], xp.reshape(targets, (-1,)), side=side)
        return xp.reshape(xp.astype(found, place.index, copy=False), targets.shape)
    if xp is np and (targets.shape[1] >= _MANY_TARGETS or n_rows <= 16):
        return np.array([a.searchsorted(v, side) for a, v in zip(table, targets, strict=True)])
    table = np.ascontiguousarray(table) if xp is np else table
    return count_below(table, place.arange(n_rows)[:, None], targets, inclusive)


def bincount(cells: Array, weights: Array | None, size: int) -> Array:
    """The weight, or the number, of the entries in each of ``size`` cells, as floats.

    The weights broadcast to the shape of the cells.
    """
    place = place_of(cells)
    xp = place.xp
    if weights is not None:
        weights = xp.reshape(xp.broadcast_to(weights, cells.shape), (-1,))
    cells = xp.reshape(cells, (-1,))
    if xp is np:
        return np.bincount(cells, weights, size).astype(np.float64, copy=False)
    if has_scatter(cells):
        if weights is None:  # As integers, which float32 would stop counting at 2^24.
            one = xp.ones(1, dtype=place.index, device=place.device)
            weights = xp.broadcast_to(one, cells.shape)
        sums = xp.zeros(size, dtype=weights.dtype, device=place.device)
        add_at(sums, cells, weights)
        return xp.astype(sums, place.real, copy=False)
    order = xp.argsort(cells)
    running = xp.searchsorted(xp.take(cells, order), place.arange(size + 1))
    if weights is not None:
        running = xp.take(xp.cumulative_sum(xp.take(weights, order), include_initial=True), running)
    return xp.astype(running[1:] - running[:-1], place.real)
