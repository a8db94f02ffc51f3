"""AnnData and xarray: containers that put names on the axes of some other array."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xfscore._inputs import tables
from xfscore._inputs.features import Features


class Unwrapped(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    # Gives the features of the bare X the names that its container had for them.
    annotate: Callable[[Features], Features]


def is_anndata(value: object) -> bool:
    anndata = sys.modules.get("anndata")
    return anndata is not None and isinstance(value, anndata.AnnData | anndata.Raw)


def is_data_array(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray)


def holds_dask(X: object) -> bool:
    """Whether X is an AnnData or a DataArray around a Dask array."""
    return "dask.array" in sys.modules and hasattr(_peek(X), "__dask_graph__")


def _peek(X: Any) -> Any:
    """An array of the type that the container holds, without loading or copying its data."""
    if is_data_array(X):
        return None if X.chunks is None else X.data
    if not is_anndata(X) or getattr(X, "isbacked", False):
        return None
    return X[:0].X if getattr(X, "is_view", False) else X.X


def unwrap(X: Any, y: Any, sample_weight: Any) -> Unwrapped:
    """The arrays within X, y and the weights, once their rows are known to pair up."""
    y, weights = paired(X, y, "y"), paired(X, sample_weight, "sample_weight")
    if is_data_array(X):
        return Unwrapped(_data_of(X), y, weights, partial(_with_coordinates, X))
    if not is_anndata(X):
        return Unwrapped(X, y, weights, _unchanged)
    if (data := X.X) is None:
        raise ValueError("X is an AnnData whose X is None. Pass one of its layers.")
    return Unwrapped(data, y, weights, lambda bare: Features(bare.shape, X.var_names, "pandas"))


def _unchanged(features: Features) -> Features:
    return features


def paired(X: Any, values: Any, name: str) -> Any:
    """y or the weights, checked against the names that X has for its rows."""
    if values is None or type(values) is np.ndarray:
        return values
    if isinstance(values, str):
        values = _look_up(X, values, name)
    if is_data_array(X) and is_data_array(values) and values.dims != X.dims[: values.ndim]:
        reorder = f"X.transpose({', '.join(map(repr, values.dims))}, ...)"
        remedy = f"Pass {reorder}" if set(values.dims) <= set(X.dims) else "Rename them"
        raise ValueError(
            f"{name} has the dimensions {values.dims}, which are not the leading ones of X's "
            f"{X.dims}. {remedy}, or pass {name}.to_numpy() to pair the axes by position."
        )
    for ours, theirs in zip(_indexes(X), _indexes(values), strict=False):
        if ours is not None and theirs is not None:
            tables.check_indexes(ours, theirs, name, _reindexed(X, values, name))
    return values.data if is_data_array(values) else values


def _look_up(X: Any, key: str, name: str) -> Any:
    """The column of an AnnData's ``obs``, or the coordinate of a DataArray."""
    if not (is_data_array(X) or (is_anndata(X) and hasattr(X, "obs"))):
        return key
    where, members = ("X.coords", X.coords) if is_data_array(X) else ("X.obs", X.obs)
    if key not in members:
        raise ValueError(f"{name}={key!r} is not in {where}, which has {list(members.keys())}.")
    return members[key]


def _indexes(value: Any) -> list[Any]:
    """The pandas index, or None, of each axis that may count rows."""
    if tables.is_pandas(value):
        return [value.index]
    if is_data_array(value):
        return [value.indexes.get(dimension) for dimension in value.dims]
    return [value.obs_names] if is_anndata(value) else []


def _reindexed(X: Any, values: Any, name: str) -> str:
    """The expression that puts the values in X's order."""
    if is_data_array(X) and is_data_array(values):
        return f"{name}.reindex_like(X)"
    if is_data_array(X):
        return f"{name}.loc[X.indexes[{X.dims[0]!r}]]"
    return f"{name}.loc[X.{'obs_names' if is_anndata(X) else 'index'}]"


def _data_of(X: Any) -> Any:
    """The array behind a DataArray; a stand-in where xarray has yet to read it from a file."""
    if X.chunks is not None or X.size == 0:
        return X.data
    corner = (slice(1),) * X.ndim
    first, second = X.variable[corner].data, X.variable[corner].data
    # Two reads from a file give two copies. ``X.data`` would load the whole of it.
    is_on_disk = isinstance(first, np.ndarray) and not np.shares_memory(first, second)
    return _VariableOnDisk(X.variable) if is_on_disk else X.data


class _VariableOnDisk:
    """An xarray variable with the interface of an h5py array."""

    def __init__(self, variable: Any) -> None:
        self.variable, self.shape, self.dtype = variable, variable.shape, variable.dtype
        preferred = variable.encoding.get("preferred_chunks", {})
        self.chunks = tuple(preferred.get(dimension, 1) for dimension in variable.dims)

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        return self.variable[index].to_numpy()


def _with_coordinates(X: Any, features: Features) -> Features:
    xarray, blank = sys.modules["xarray"], np.broadcast_to(False, features.shape)
    lead = max(X.ndim - len(features.shape), 1)
    coordinates = X.coords.to_dataset().drop_dims(X.dims[:lead], errors="ignore").coords
    dimensions = X.dims[lead:] or ("feature",)  # A vector is one feature.
    template = xarray.DataArray(blank, coordinates, dimensions)
    names = template.indexes.get(dimensions[0]) if len(dimensions) == 1 else None
    return Features(features.shape, names, "xarray", template)
