"""A y whose last axis lists T targets, read into `ManyRows`.

Each target is read as a y of its own would be. A matrix of 0 and 1, or of finite numbers for a
continuous score, gives the same without a loop over its columns.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xfscore import _inputs
from xfscore._core.arrays import (
    HOST,
    Array,
    Place,
    is_tensor,
    namespace,
    place_of,
    to_host,
    widened,
)
from xfscore._core.compressed import canonical
from xfscore._core.many_rows import ManyRows, TargetLabel, sparse_codes
from xfscore._core.matrix import Compressed
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, annotated, labels, sparse, tables, targets, vectors
from xfscore._inputs.targets import Tally, TargetKind, Targets

# A matrix of concepts on the host is taken as sparse if at most one entry in this many is 1, and
# it has at least so many entries.
_SPARSE_BELOW, _SPARSE_FROM = 16, 1 << 16


class Columns(NamedTuple):
    """The y of a batch with many targets."""

    # Shape (n, T): an array, a table, or the sparse codes of concepts.
    values: Any
    names: tuple[Any, ...] | None

    def column(self, target: int) -> Any:
        if sparse.is_sparse(self.values):
            return self.values[:, [target]].toarray()[:, 0]
        if tables.is_pandas(self.values):
            return self.values.iloc[:, target]
        return self.values[:, target]


@contextmanager
def naming(target: int, names: tuple[Any, ...] | None) -> Iterator[None]:
    """Says in an error which target it is about."""
    try:
        yield
    except (ValueError, TypeError) as error:
        name = target if names is None else names[target]
        raise type(error)(f"Target {name!r}: {error}") from None


def with_shape(y: Any) -> Any:
    """Like `vectors.with_shape`, for a y that may be sparse, and must have an axis of targets."""
    if is_tensor(y) and sparse.is_sparse(y) and y.ndim == 2:  # It cannot be cut into rows.
        y = _from_sparse(y)
    if y is not None and not (sparse.is_sparse(y) or annotated.is_data_array(y)):
        y = vectors.with_shape(y)
    if y is None or len(y.shape) < 2 or y.shape[-1] == 0:
        given = "is None" if y is None else f"has shape {tuple(y.shape)}"
        raise ValueError(
            f"per_target=True takes a y whose last axis lists the targets, but y {given}. Pass a "
            "column for each target, or leave per_target out."
        )
    return y


def lists_targets(X: Any, y: Any) -> bool:
    """Whether y is a matrix with a row for each row of X, and not a label for each position."""
    if isinstance(y, list | tuple):
        is_matrix = len(y) > 0 and isinstance(y[0], list | np.ndarray) and np.size(y[0]) > 1
    else:
        shape: Any = getattr(y, "shape", ())
        is_matrix = len(shape) == 2 and (shape[1] > 1 or sparse.is_sparse(y))
    return is_matrix and len(X.shape if hasattr(X, "shape") else np.shape(X)) <= 2


def read_columns(y: Any) -> tuple[Columns, Any]:
    """y as `Columns`, and a single target of its shape and with the names that it has for rows."""
    y = with_shape(y)
    if sparse.is_sparse(y):
        return Columns(_from_sparse(y), None), np.broadcast_to(0, y.shape[:-1])
    if vectors.is_table(y):
        columns = Columns(y, tuple(tables.pick(y.columns, list(range(y.shape[1])))))
        return columns, columns.column(0)
    first, names = y[..., 0], None
    if annotated.is_data_array(y):
        index = y.indexes.get(y.dims[-1])
        y, names = vectors.with_shape(y.data), None if index is None else tuple(index.tolist())
    return Columns(namespace(y).reshape(y, (prod(first.shape), y.shape[-1])), names), first


def read_batch(X: Any, y: Any, sample_weight: Any, keep_tensors: bool) -> Batch:
    """A batch whose y is `Columns`."""
    columns, first = read_columns(y)
    try:
        batch = _inputs.read(X, first, sample_weight, keep_tensors)
    except _inputs.ShapeError as error:
        shape = (*first.shape, columns.values.shape[1])
        remedy = _inputs.channels_first_remedy(error.x_shape, shape[:-1])
        raise ValueError(
            f"X has shape {error.x_shape} and y has shape {shape}. With per_target=True, y's last "
            f"axis lists the targets, and its others must be X's leading axes. {remedy}".strip()
        ) from None
    return batch._replace(y=columns)


def _from_sparse(y: Any) -> Any:
    """The sparse codes of concepts. A matrix of other values is written out."""
    matrix = canonical(sparse.read(y, len(y.shape) - 1))
    on_host = map(to_host, (matrix.indptr, matrix.indices, matrix.data))
    rows = Compressed(matrix.shape, HOST, matrix.by_row, *on_host).to_scipy()
    if not np.isin(rows.data, (0, 1)).all():
        return rows.toarray()
    ones = rows.tocsr(copy=True)
    ones.eliminate_zeros()
    return sparse_codes(ones.indptr, ones.indices, ones.shape)


def read(batch: Batch, kind: TargetKind, ignored: Any, y_offset: Any) -> Targets | None:
    """Like `targets.read`. The classes are `TargetLabel`, and ``y_offset`` has one for each."""
    shared = targets.read(batch._replace(y=None), "none", None, None)
    if shared is None:
        return None
    place, (values, names) = batch.X.place, batch.y
    counted = None if shared.tally.rows == batch.X.shape[0] else shared.rows.codes >= 0
    is_sparse = sparse.is_sparse(values)
    if is_sparse and (kind in ("continuous", "none") or place.xp is not np or ignored in (0, 1)):
        values, is_sparse = values.toarray(), False
    matrix = values if is_sparse else _as_numbers(values, place)

    found = None
    if matrix is not None and kind == "continuous" and not y_offset:
        found = _continuous(matrix, place, ignored, batch.weights, counted)
    elif matrix is not None and kind in ("classes", "classes or none"):
        found = _concepts(matrix, place, ignored, batch.weights, counted)
    if found is None:
        return _one_by_one(batch._replace(y=Columns(values, names)), kind, ignored, y_offset)
    tally = shared.tally._replace(each=(shared.tally,) * values.shape[1], names=names)
    return Targets(*found, tally)


def _as_numbers(values: Any, place: Place) -> Array | None:
    """An array of real numbers of one dtype, at ``place`` or in NumPy; None if y is not one."""
    if tables.is_pandas(values):
        dtype, *others = set(values.dtypes)
        values = values.to_numpy() if isinstance(dtype, np.dtype) and not others else None
    elif is_tensor(values) and place_of(values) == place:
        is_usual = not values.is_complex() and (values.dtype.is_signed or values.itemsize == 1)
        return values if is_usual else None
    elif hasattr(values, "device") and not isinstance(values, np.ndarray):
        values = widened(to_host(values))
    return values if type(values) is np.ndarray and values.dtype.kind in "biuf" else None


def _continuous(
    values: Array, place: Place, ignored: Any, weights: Array | None, counted: Array | None
) -> tuple[ManyRows, list[TargetLabel]] | None:
    """None unless all values are finite, and none is ignored."""
    xp, (n, n_targets) = place.xp, values.shape
    if ignored is not None and not isinstance(ignored, int | float):
        return None
    if ignored is not None and (values == labels.rounded_like(values, float(ignored))).any():
        return None
    if place.real == xp.float32 or not namespace(values).all(namespace(values).isfinite(values)):
        return None
    values = values if place_of(values) == place else place.put(values, place.real)
    codes = xp.broadcast_to(xp.zeros(1, dtype=xp.int8, device=place.device), (n, n_targets))
    numbers = np.arange(n_targets)
    rows = ManyRows(place, codes, numbers, 0 * numbers, weights, counted, values=values)
    return rows, [TargetLabel(target, None) for target in range(n_targets)]


def _concepts(
    matrix: Any, place: Place, ignored: Any, weights: Array | None, counted: Array | None
) -> tuple[ManyRows, list[TargetLabel]] | None:
    """None unless the matrix holds only 0 and 1, and neither of them is ignored."""
    if ignored is not None and (not isinstance(ignored, int | float) or ignored in (0, 1)):
        return None
    is_sparse = sparse.is_sparse(matrix)
    dtype = int if is_sparse else to_host(matrix[:0, :]).dtype
    zero_and_one = labels.normalized(np.arange(2).astype(dtype))
    codes = matrix if is_sparse else _ones(matrix, place)
    if codes is None:
        return None
    kept = codes if counted is None else codes[counted]
    on = to_host(kept.sum(0) if sparse.is_sparse(kept) else place.xp.count_nonzero(kept, axis=0))
    target_of, code_of = np.nonzero(np.stack([on < kept.shape[0], on > 0], axis=1))
    classes = map(
        TargetLabel, target_of.tolist(), (zero_and_one[code] for code in code_of.tolist())
    )
    return ManyRows(place, codes, target_of, code_of, weights, counted), list(classes)


def _ones(matrix: Array, place: Place) -> Any:
    """The codes of a dense matrix of 0 and 1; None for any other."""
    xp = namespace(matrix)
    if xp is np and not np.isin(matrix[:4], (0, 1)).all():
        return None
    is_one = matrix if matrix.dtype == xp.bool else matrix == 1
    if is_one is not matrix and xp.count_nonzero(is_one) != xp.count_nonzero(matrix):
        return None
    if xp is not np:
        return xp.astype(is_one, xp.int8)
    if place.xp is not np:
        return place.put(is_one, place.xp.int8)
    if is_one.size < max(_SPARSE_FROM, _SPARSE_BELOW * np.count_nonzero(is_one)):
        return is_one.view(np.int8)
    row, concept = np.divmod(np.flatnonzero(is_one), is_one.shape[1])
    return sparse_codes(row.searchsorted(np.arange(len(is_one) + 1)), concept, is_one.shape)


def _one_by_one(batch: Batch, kind: TargetKind, ignored: Any, y_offset: Any) -> Targets | None:
    place, xp, y = batch.X.place, batch.X.place.xp, batch.y
    n, n_targets = y.values.shape
    # A stream's earlier batches give the offsets. That of a target that they lacked is None.
    offsets = list(y_offset) if isinstance(y_offset, tuple) else [y_offset] * n_targets
    offsets += [None] * (n_targets - len(offsets))
    skipped = Targets(Rows(place.arange(n) * 0 - 1, 0, target=place.zeros(n)), [], Tally())
    each: list[Targets] = []
    for target, offset in enumerate(offsets[:n_targets]):
        with naming(target, y.names):
            own = targets.read(batch._replace(y=y.column(target)), kind, ignored, offset) or skipped
        size = own.rows.n_classes
        narrow = xp.int8 if size < 2**7 else xp.int16 if size < 2**15 else xp.int32
        # A device may give skipped rows a code beyond the classes.
        codes = own.rows.codes if xp is np else xp.where(own.rows.codes < size, own.rows.codes, -1)
        each.append(own._replace(rows=own.rows._replace(codes=xp.astype(codes, narrow))))
    fullest = max((own.tally for own in each), key=lambda tally: tally.weight)
    if not fullest.rows:
        return None

    codes = xp.stack([own.rows.codes for own in each]).T
    counted = None if all(own.tally.rows == n for own in each) else xp.any(codes >= 0, axis=1)
    n_counted = n if counted is None else int(xp.count_nonzero(counted))
    sizes = [own.rows.n_classes for own in each]
    rows = ManyRows(
        place,
        codes,
        np.arange(n_targets).repeat(sizes),
        np.concatenate([np.arange(size) for size in sizes]),
        batch.weights,
        counted,
        ragged=any(own.tally.rows != n_counted for own in each),
        values=xp.stack([own.rows.target for own in each]).T if kind == "continuous" else None,
    )
    tallies = tuple(own.tally for own in each)
    classes = [[None] if own.classes is None else own.classes for own in each]
    categories = [own.categories or sorted_ for own, sorted_ in zip(each, classes, strict=True)]
    taken_off = tuple(own.y_offset or offsets[t] or 0.0 for t, own in enumerate(each))
    return Targets(
        rows,
        stacked(classes),
        fullest._replace(declared=False, each=tallies, names=y.names),
        None if categories == classes else stacked(categories),
        taken_off if any(taken_off) else 0.0,
    )


def stacked(classes: list[list[Any]]) -> list[TargetLabel]:
    """The classes of each target as one list."""
    return [TargetLabel(target, label) for target, own in enumerate(classes) for label in own]


def unstacked(classes: list[TargetLabel], n_targets: int) -> list[list[Any]]:
    """The inverse of `stacked`."""
    each: list[list[Any]] = [[] for _ in range(n_targets)]
    for target, label in classes:
        each[target].append(label)
    return each
