"""Any X that can be cut into bins, as parts that each are a matrix of numbers.

An array is one part. In a table, the plain numeric columns of one dtype form a part, and each other
column is a part of its own, which is encoded when it is loaded.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xfscore import _inputs
from xfscore._core.arrays import to_host
from xfscore._core.columns import unrounded
from xfscore._core.gather import gather_columns
from xfscore._core.matrix import BLOCK_ENTRIES, Compressed, Dense, as_column
from xfscore._core.threads import spans
from xfscore._inputs import Batch, Features, annotated, any_column, arrow_frames, columnar, tables
from xfscore._inputs.any_column import Kind


class Loaded(NamedTuple):
    matrix: Dense | Compressed
    kind: Kind
    # If the matrix holds the codes of levels: a number that all are below.
    n_levels: int | None = None


class Part(NamedTuple):
    # The features that its columns are.
    features: np.ndarray
    load: Callable[[], Loaded]


ReadBatch: TypeAlias = Callable[[Any, Any, Any], Batch]


def parts_of(X: Any, first_feature: int) -> list[Part]:
    """The parts of some columns of a larger X."""
    _, parts = read(X, None, None, partial(_inputs.read, keep_tensors=False))
    return [Part(part.features + first_feature, part.load) for part in parts]


def read(X: Any, y: Any, sample_weight: Any, read_batch: ReadBatch) -> tuple[Batch, list[Part]]:
    """The batch and X's parts. Where X is no matrix, the batch has a stand-in of its shape."""
    found = _columns(X)
    if found is None:
        batch = read_batch(X, y, sample_weight)
        if isinstance(batch.X, Dense) and _masks_huge_integers(X):
            return batch, _unrounded_parts(batch.X)
        loaded = Loaded(batch.X, "boolean" if _holds_booleans(batch.X) else "number")
        return batch, [Part(np.arange(batch.X.shape[1]), lambda: loaded)]
    _, y, sample_weight, _ = annotated.unwrap(X, y, sample_weight)
    batch = read_batch(np.broadcast_to(0.0, (found.n, len(found.plain))), y, sample_weight)
    return batch._replace(features=found.features), list(_parts(found))


def _masks_huge_integers(X: Any) -> bool:
    """Whether X is masked, and so read as floats, which may round its entries."""
    if not (isinstance(X, np.ndarray) and hasattr(X, "mask") and X.dtype.kind in "iu"):
        return False
    values = np.asarray(X)
    return X.itemsize == 8 and max(-int(values.min(initial=0)), values.max(initial=0)) >= 2**53


def _unrounded_parts(X: Dense) -> list[Part]:
    def load(span: slice) -> Loaded:
        values = gather_columns(X, np.arange(span.start, span.stop))
        return Loaded(unrounded(X, span, Dense(values.shape, X.place, values)), "number")

    # Each load may read all of X, so they are few.
    n, d = X.shape
    cuts = spans(d, max(BLOCK_ENTRIES // n, d // 16, 1))
    return [Part(np.arange(span.start, span.stop), partial(load, span)) for span in cuts]


def _holds_booleans(X: Dense | Compressed) -> bool:
    values: Any = X.data if isinstance(X, Compressed) else X.view
    if values is None and isinstance(X, Dense):
        _, values = next(X.blocks(slice(0, 1), slice(0, X.shape[1]), 1), (None, [np.empty(0)]))
    return str((values[0] if isinstance(values, list) else values).dtype).endswith("bool")


class _Columns(NamedTuple):
    n: int
    features: Features
    column: Callable[[int], Any]
    # For each column, its dtype if NumPy holds it as it is, with NaN for nulls; otherwise None.
    plain: list[Any]


def _columns(X: Any) -> _Columns | None:
    """None if X is a matrix of numbers of one dtype, or none of the containers that may not be."""
    if isinstance(X, list | tuple | np.ndarray):
        return _array_columns(X)
    names = None
    if tables.is_pandas(X) or tables.is_pandas_array(X):
        frame = X if tables.is_pandas(X) else tables.as_series(X)
        frame = frame.to_frame() if frame.ndim == 1 else frame
        names, plain = frame.columns if tables.is_pandas(X) else None, _plain_in_pandas(frame)
        wrapper, column = None if names is None else "pandas", lambda j: frame.iloc[:, j]
    elif isinstance(X, str) or (frame := tables.wrap(X)) is None:
        return None
    else:
        frame = frame.to_frame() if len(frame.shape) == 1 else frame
        names, plain = frame.columns, _plain_in_narwhals(frame)
        wrapper, column = None, lambda j: frame.get_column(names[j])  # type: ignore[index]
    if len(set(plain)) <= 1 and all(dtype is not None for dtype in plain):
        return None
    return _Columns(len(frame), Features((len(plain),), names, wrapper), column, plain)


def _array_columns(X: Any) -> _Columns | None:
    """Arrays and nested lists of text, dates or objects."""
    if not isinstance(X, np.ndarray):
        first: Any = X[0] if len(X) else None
        if hasattr(first, "shape") and getattr(first.dtype, "kind", "f") in "biuf":
            return None
        try:
            if np.asarray(X).dtype.kind in "biuf":
                return None
        except ValueError:  # Ragged, which the reader of matrices reports.
            return None
        X = np.array(X, dtype=object)  # NumPy would turn the numbers beside text into text.
    if X.dtype.kind not in "OUSTMm" or X.ndim not in (1, 2) or not X.size:
        return None
    X = np.asarray(X) if isinstance(X, np.matrix) else X.reshape(len(X), -1)
    return _Columns(len(X), Features(X.shape[1:]), lambda j: X[:, j], [None] * X.shape[1])


def _plain_in_pandas(frame: Any) -> list[Any]:
    dtypes = frame.dtypes.tolist()
    distinct = {id(dtype): dtype for dtype in dtypes}.values()
    if all(hasattr(dtype, "fill_value") and dtype.kind in "biuf" for dtype in distinct):
        return ["sparse"] * len(dtypes)
    return [t if isinstance(t, np.dtype) and t.kind in "biuf" else None for t in dtypes]


def _plain_in_narwhals(frame: Any) -> list[Any]:
    def plain(name: str, dtype: Any) -> Any:
        if dtype.is_float():
            return dtype
        if not (dtype.is_integer() or dtype.is_boolean()):
            return None
        column = frame.get_column(name)
        return None if column.null_count() or arrow_frames.is_128_bits(column) else dtype

    return [plain(*pair) for pair in frame.schema.items()]


def _parts(columns: _Columns) -> Iterator[Part]:
    by_dtype: dict[Any, list[int]] = {}
    for j, dtype in enumerate(columns.plain):
        if dtype is None:
            yield Part(np.array([j]), partial(_load_column, columns, j))
        else:
            by_dtype.setdefault(dtype, []).append(j)
    for features in by_dtype.values():
        yield Part(np.array(features), partial(_load_plain, columns, features))


def _load_column(columns: _Columns, j: int) -> Loaded:
    try:
        values, kind, n_levels = any_column.read(columns.column(j))
    except any_column.Unreadable as what:
        raise TypeError(
            f"X has {what} in {columns.features.describe([j])}, which cannot be cut into bins. "
            "Drop it, or make columns of numbers or text from it."
        ) from None
    return Loaded(as_column(values), kind, n_levels)


def _load_plain(columns: _Columns, features: list[int]) -> Loaded:
    def read_column(position: int, rows: slice) -> np.ndarray:
        column = own[position]
        if tables.is_pandas(column):
            return column.to_numpy()[rows]
        return (column if rows.stop - rows.start == columns.n else column[rows]).to_numpy()

    own = [columns.column(j) for j in features]
    is_boolean = read_column(0, slice(0, 1)).dtype == bool
    matrix = columnar.matrix((columns.n, len(own)), read_column)
    return Loaded(matrix, "boolean" if is_boolean else "number")


def _is_mask_by_name(categorical: Any, names: Any) -> bool:
    """Whether it is a boolean Series over the columns, in whatever order."""
    is_mask = tables.is_pandas(categorical) and categorical.dtype == bool
    return is_mask and categorical.index.isin(names).all()


def _listed(categorical: Any) -> list[Any]:
    if hasattr(categorical, "shape") or hasattr(categorical, "to_pylist"):
        return to_host(categorical).reshape(-1).tolist()
    is_several = isinstance(categorical, Iterable) and not isinstance(categorical, str)
    return list(categorical) if is_several else [categorical]


def _is_mask(given: list[Any]) -> bool:
    return bool(given) and all(isinstance(flag, bool | np.bool_) for flag in given)


def without_columns(categorical: Any, names: list[Any], dropped: list[Any]) -> Any:
    """``categorical`` as given for a table with those names, for the table without some."""
    if categorical is None or isinstance(categorical, bool | np.bool_):
        return categorical
    if not _is_mask_by_name(categorical, names):
        categorical = _listed(categorical)
        if _is_mask(categorical) and len(categorical) == len(names) - len(dropped):
            return categorical
    mask = read_categorical(categorical, Features((len(names),), names))
    return [bool(flag) for flag, name in zip(mask, names, strict=True) if name not in dropped]


def read_categorical(categorical: Any, features: Features) -> np.ndarray:
    """The argument ``categorical`` as a flat mask of the features."""
    d = prod(features.shape)
    if categorical is None or isinstance(categorical, bool | np.bool_):
        return np.full(d, bool(categorical))
    if features.names is not None and _is_mask_by_name(categorical, features.names):
        categorical = categorical.index[categorical]
    given = _listed(categorical)
    if _is_mask(given):
        if len(given) != d:
            raise ValueError(
                f"categorical is a mask of {len(given)} entries, but X has {d} features. Pass one "
                "for each, or the names or positions of the columns."
            )
        return np.array(given)
    names = [] if features.names is None else tables.pick(features.names, list(range(d)))
    wanted, known = set(given), set(names)
    mask = np.array([name in wanted for name in names]) if names else np.zeros(d, bool)
    # Beside names that are numbers, a position would be taken for one.
    takes_positions = not any(isinstance(name, int) for name in known)
    for other in wanted - known:
        if not (takes_positions and isinstance(other, int | np.integer) and -d <= other < d):
            raise ValueError(
                f"categorical has {other!r}, which is no column of X. Pass names or positions of "
                "its columns, a mask, or True for all."
            )
        mask[other] = True
    return mask
