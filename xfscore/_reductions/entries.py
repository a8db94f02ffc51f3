"""Shifted sums of a sparse matrix, from its stored entries.

Sums around zero need no visit to the entries that are not stored. They lose digits only in a cell
(a class and a column) that is stored nearly in full. Such cells are written out, at about the cost
of their stored entries, and summed again as dense X.
"""

from collections import defaultdict

import numpy as np

from xfscore._core.arithmetic import veltkamp_split
from xfscore._core.arrays import Array, add_at, to_host
from xfscore._core.compressed import canonical, lines_of, look_up, only, written_out
from xfscore._core.matrix import Compressed, as_column
from xfscore._core.rows import Rows, sort_by_class
from xfscore._core.threads import run_all, spans
from xfscore._reductions import tiles
from xfscore._reductions.base import Sums, map_fields, take_classes
from xfscore._reductions.shifted import TOLERATED_LOSS, ShiftedReduction, SparseKernels

# Rows of a class beyond which the rounding errors of a plain running sum could show in a score.
MOST_UNCOMPENSATED = 1 << 14
# Rows of a class that is too small for a dense reduction of its own.
TINY_CLASS = 16
# Cells of tiny classes that are summed again at a time.
CELLS_AT_ONCE = 1 << 13
# On a device at least so many entries are summed at a time, in at most so many blocks.
DEVICE_BLOCK, DEVICE_BLOCKS = 1 << 20, 32


def _sum_entries(reduction: ShiftedReduction, X: Compressed, rows: Rows, compensated: bool) -> Sums:
    """The portable form of the first pass."""
    X = canonical(X)
    place, xp, d, stored = X.place, X.place.xp, X.shape[1], X.data.shape[0]
    sums = reduction.zeros(place, rows.n_classes, d)
    flat = map_fields(lambda field: xp.reshape(field, (-1,)), sums)
    low_halves = map_fields(lambda field: place.zeros(field.shape[0] if compensated else 0), flat)
    first_cell_of_row, skips_rows = rows.codes * d, bool(xp.min(rows.codes) < 0)

    step = tiles.HOST_BLOCK if xp is np else max(DEVICE_BLOCK, stored // DEVICE_BLOCKS)
    for span in spans(stored, step):
        line, index = lines_of(X, span), xp.astype(X.indices[span], place.index)
        row, column = (line, index) if X.by_row else (index, line)
        cell, x = first_cell_of_row[row] + column, xp.astype(X.data[span], place.real, copy=False)
        if skips_rows:
            cell, x = xp.where(cell < 0, 0, cell), xp.where(cell < 0, 0.0, x)
        weights = 1.0 if rows.weights is None else rows.weights[row]
        target = None if rows.target is None else rows.target[row]
        terms = {}
        if reduction.omit:
            terms = reduction.row_terms(weights * xp.astype(xp.isnan(x), place.real), target)
            x = xp.where(xp.isnan(x), 0.0, x)
        for name, values in (terms | reduction.entry_terms(x, weights, target)).items():
            if compensated:  # Halves have so few digits that repeated ones add up exactly.
                values, low = veltkamp_split(values)
                add_at(getattr(low_halves, name), cell, low)
            add_at(getattr(flat, name), cell, values)
    if compensated:
        for field, low in zip(flat, low_halves, strict=True):
            field += low
    return sums


_PORTABLE = SparseKernels(_sum_entries, tiles.reduce)


def reduce(
    reduction: ShiftedReduction, X: Compressed, rows: Rows, kernels: SparseKernels = _PORTABLE
) -> Sums:
    """The sums of X.

    ``kernels.sum_entries`` adds up the ``entry_terms`` of the stored entries, and the ``row_terms``
    of the NaN entries that it omits, which are taken off the totals afterwards. Where classes
    have many rows, it is asked for ``compensated`` sums, which make up for their rounding.
    """
    place, xp = X.place, X.place.xp

    def by_class(values: Array) -> Array:
        totals = place.zeros(rows.n_classes + 1)
        add_at(totals, rows.codes + 1, values)
        return totals[1:, None]

    count = by_class(place.zeros(X.shape[0]) + 1)
    compensated = bool(xp.max(count) > MOST_UNCOMPENSATED)
    if rows.weights is not None:
        count = sum(map(by_class, veltkamp_split(rows.weights)))
    sums, already_lost = reduction.sum_stored(X, rows, kernels, compensated)
    sums = sums._replace(count=count - sums.count)  # So far it was that of the omitted rows.
    if rows.weights is not None:
        sums = reduction.with_weights(sums)

    def find_imprecise(classes: slice) -> Array:
        part = take_classes(sums, classes)
        found = reduction.imprecise_in_sparse(part, count[classes])
        if reduction.omit:
            found |= mostly_cancelled(part.count, count[classes]) | already_lost
        return found

    step = max(tiles.HOST_BLOCK // X.shape[1], 1) if xp is np else rows.n_classes
    imprecise = xp.concat(run_all(find_imprecise, spans(rows.n_classes, step)))
    if xp.any(imprecise):
        needed = xp.any(imprecise, axis=1)[rows.codes] if X.by_row else xp.any(imprecise, axis=0)
        second_pass = _SecondPass(reduction, canonical(only(X, needed)), rows, kernels, sums)
        second_pass.replace(to_host(imprecise))
    return sums


def mostly_cancelled(difference: Array, total: Array) -> Array:
    """Where so little is left of a total that the rest is mostly rounding."""
    return difference * TOLERATED_LOSS < total


class _SecondPass:
    """Sums some cells again, as dense X and around their means, and writes them into the sums."""

    def __init__(
        self,
        reduction: ShiftedReduction,
        X: Compressed,
        rows: Rows,
        kernels: SparseKernels,
        sums: Sums,
    ) -> None:
        self.reduction, self.X, self.rows, self.sums = reduction, X, rows, sums
        self.reduce_dense = kernels.reduce_dense
        self.order, self.bounds = sort_by_class(rows.codes, rows.n_classes)
        self.host_bounds = to_host(self.bounds)

    def replace(self, cells: np.ndarray) -> None:
        """``cells`` flags them, with shape (K, d)."""
        sizes = np.diff(self.host_bounds)
        is_tiny = sizes <= TINY_CLASS
        codes, columns = np.nonzero(cells & is_tiny[:, None])
        for span in spans(len(codes), CELLS_AT_ONCE):
            self._single_cells(codes[span], columns[span], int(sizes[is_tiny].max()))
        classes_by_columns = defaultdict(list)
        for code in np.flatnonzero(cells.any(axis=1) & ~is_tiny).tolist():
            classes_by_columns[cells[code].nonzero()[0].tobytes()].append(code)
        for classes in classes_by_columns.values():
            self._rectangle(classes, cells[classes[0]].nonzero()[0])

    def _single_cells(self, codes: Array, columns: Array, height: int) -> None:
        """Cells of tiny classes, which may be many: each becomes a class of one dense column."""
        place, xp, n_cells = self.X.place, self.X.place.xp, len(codes)
        codes, columns = (place.put(axis[:, None], place.index) for axis in (codes, columns))
        position, end = self.bounds[codes] + place.arange(height), self.bounds[codes + 1]
        picks = self.order[xp.minimum(position, end - 1)]
        cell_codes = xp.where(position < end, place.arange(n_cells)[:, None], -1)
        # With a spare class, since engines order the sums of a single one differently.
        rows = self.rows.take(xp.reshape(picks, (-1,)))._replace(
            codes=xp.reshape(cell_codes, (-1,)), n_classes=n_cells + 1
        )
        values = as_column(xp.reshape(look_up(self.X, picks, columns), (-1,)))
        exact = self.reduce_dense(self.reduction, values, rows)
        self._write(codes, columns, take_classes(exact, slice(0, n_cells)))

    def _rectangle(self, classes: list[int], columns: Array) -> None:
        """The same columns of several classes."""
        place, xp, bounds = self.X.place, self.X.place.xp, self.host_bounds
        codes, columns = place.put(np.array(classes), place.index), place.put(columns, place.index)
        picks = xp.concat([self.order[int(bounds[c]) : int(bounds[c + 1])] for c in classes])
        rows = self.rows.take(picks)
        rows = rows._replace(codes=xp.searchsorted(codes, rows.codes), n_classes=len(classes))
        exact = self.reduce_dense(self.reduction, written_out(self.X, picks, columns), rows)
        self._write(codes[:, None], columns, exact)

    def _write(self, codes: Array, columns: Array, exact: Sums) -> None:
        for name, field in self.sums._asdict().items():
            if name != "count" or self.reduction.omit:
                field[codes, columns] = getattr(exact, name)
