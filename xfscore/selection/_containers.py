"""Any X that the scores take, as scikit-learn needs it: its names, its columns, or on the host."""

from typing import Any

import numpy as np
from array_api_compat import device, is_array_api_obj
from scipy.sparse import csc_matrix, csr_matrix, issparse

from xfscore import _inputs
from xfscore._core.arrays import is_tensor, namespace, place_of, to_host, widened
from xfscore._core.compressed import canonical
from xfscore._core.extras import imported
from xfscore._core.gather import gather_columns
from xfscore._core.matrix import Compressed
from xfscore._inputs import annotated, conversion, lazy, tables
from xfscore._inputs.sparse import is_sparse


def is_foreign(X: Any) -> bool:
    """Whether X is an array, dense or sparse, of a library other than NumPy and SciPy."""
    if isinstance(X, np.ndarray | np.generic) or issparse(X):
        return False
    return is_array_api_obj(X) or is_sparse(X)


def is_table(X: Any) -> bool:
    """Whether X is a pandas, Polars, Arrow or similar table in memory."""
    return tables.is_pandas(X) or (not lazy.is_lazy(X) and tables.wrap(X) is not None)


def ensure_shape(X: Any) -> Any:
    """X as it is, or as an array if it is nested lists or the like."""
    # A query is refused by `is_table` before it is asked for a shape.
    if hasattr(type(X), "shape") or is_table(X) or hasattr(X, "shape"):
        return X
    return conversion.as_array(X)


def header(X: Any) -> Any:
    """X, or a stand-in from which scikit-learn can read the number and the names of its columns."""
    if lazy.is_frame(X):
        names = X.columns
    elif annotated.is_anndata(X):
        names = X.var_names
    elif annotated.is_data_array(X) and X.dims[1] in X.indexes:
        names = X.indexes[X.dims[1]]
    else:
        return X if is_table(X) else np.empty((0, X.shape[1]))
    return imported("pandas").DataFrame(np.empty((0, len(names))), columns=names)


def in_memory(X: Any, y: Any, other: Any) -> tuple[Any, Any, Any]:
    """X, y and one more value for each row: unwrapped, known to pair up, and computed if lazy."""
    X, y, other, _ = annotated.unwrap(X, y, other)
    if not lazy.is_lazy(X):
        return X, lazy.fetched(y), lazy.fetched(other)
    # In one computation, since another might order the rows differently. What was a frame is
    # fetched by partition, which keeps its dtypes.
    wanted = [
        list(paired.to_delayed(optimize_graph=False).flat)
        if lazy.is_frame(given) and lazy.is_array(paired)
        else paired
        for given, paired in zip((X, y, other), lazy.pair(X, y, other), strict=True)
    ]
    computed = imported("dask").compute(*wanted, optimize_graph=False)
    X, y, other = (
        imported("pandas").concat(values)
        if lazy.is_frame(given) and type(values) is list
        else values
        for given, values in zip((X, y, other), computed, strict=True)
    )
    return X, y, other


def host_matrix(X: Any, columns: np.ndarray | None = None) -> Any:
    """A 2-D X, or some of its columns, as a NumPy array with NaN for nulls or as a SciPy matrix."""
    X = annotated.unwrap(X, None, None).X
    if lazy.is_lazy(X):
        return host_matrix((X if columns is None else take_columns(X, columns)).compute())
    matrix = _inputs.read(X, None, None, False).X
    with matrix.place.computing():
        if isinstance(matrix, Compressed):
            matrix = canonical(matrix)
            # Matrices narrow 64-bit indices, which SVMs and trees refuse. Sparse arrays keep them.
            build = csr_matrix if matrix.by_row else csc_matrix
            parts = matrix.data, matrix.indices, matrix.indptr
            whole = build(tuple(map(to_host, parts)), matrix.shape).tocsr()
            return whole if columns is None else whole[:, columns]
        if columns is None and matrix.view is not None and matrix.positions is None:
            return widened(to_host(matrix.view))
        columns = np.arange(matrix.shape[1]) if columns is None else columns
        return to_host(gather_columns(matrix, columns))


def take_columns(X: Any, columns: np.ndarray) -> Any:
    """Columns of a table, or of an array of any library, in the same kind of container."""
    if tables.is_pandas(X) or lazy.is_frame(X):
        return X.iloc[:, columns.tolist()]
    if is_table(X):
        return tables.wrap(X)[:, columns.tolist()].to_native()
    if isinstance(X, np.ndarray):
        return np.asarray(X)[:, columns]
    if is_sparse(X) and not is_tensor(X):
        return X.tocsr()[:, columns]
    if lazy.is_array(X):
        return X[:, columns]
    xp = namespace(X)
    with place_of(X).computing():
        index = xp.asarray(columns, device=device(X))
        if not is_sparse(X):
            return xp.take(X, index, axis=1)
    # Of PyTorch's sparse layouts only COO has index_select.
    taken = X.to_sparse_coo().index_select(1, index).coalesce()
    return taken.to_sparse(layout=X.layout) if X.layout in (xp.sparse_csr, xp.sparse_csc) else taken


def table_as_array(table: Any) -> Any:
    """A table in NumPy: as objects if it holds more than numbers, and sparse if it is."""
    nw = imported("narwhals.stable.v2")
    frame = nw.from_native(table)
    dtypes = frame.schema.dtypes()
    is_sparse_frame = tables.is_pandas(table) and hasattr(table, "sparse")
    if not is_sparse_frame and all(t.is_integer() and not _is_wide(t) for t in dtypes):
        # The scores read nullable integers as floats, which round them beyond 2^53.
        parts = [column.to_numpy() for column in frame.iter_columns()]
        if all(part.dtype.kind in "iu" for part in parts):
            return np.column_stack(parts)
    try:
        return host_matrix(table)
    except TypeError:
        return frame.to_numpy()


def _is_wide(dtype: Any) -> bool:
    nw = imported("narwhals.stable.v2")
    return dtype in (nw.Int128, nw.UInt128)


def table_in(library: str, table: Any) -> Any:
    """A table as one of "pandas" or "polars", with the same values and the nearest dtypes."""
    nw = imported("narwhals.stable.v2")
    frame = nw.from_native(table)
    if library == "polars":
        return frame.to_polars()
    if tables.is_pandas(table):
        return table
    pandas = imported("pandas")

    def convert(column: Any) -> Any:
        dtype = column.dtype
        if _is_wide(dtype):
            return pandas.array(column.to_list(), dtype=object)
        if column.null_count() and (dtype.is_integer() or dtype == nw.Boolean):
            return pandas.array(column.to_list(), str(dtype) if dtype.is_integer() else "boolean")
        is_plain = dtype.is_numeric() or dtype == nw.Boolean
        return column.to_numpy() if is_plain else column.to_pandas()

    return pandas.DataFrame({column.name: convert(column) for column in frame.iter_columns()})
