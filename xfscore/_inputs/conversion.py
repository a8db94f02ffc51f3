"""From array-likes to arrays of real numbers, and the errors for what cannot be converted."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import array_api_compat as compat
import numpy as np

from xfscore._core.arrays import BFLOAT16, Array, is_tensor, namespace

# Objects that NumPy would convert to floats, although they are no real numbers.
_NOT_REAL = str, bytes, np.datetime64, np.timedelta64, np.complexfloating
_ARRAY_PROTOCOLS = "__array__", "__array_interface__", "__array_struct__"
# Methods by which other libraries hand out their data, the most specific first.
_EXPORTS = "collect", "to_table", "to_dataarray", "compute", "to_pandas", "to_numpy"


def not_real_error(what: str) -> TypeError:
    return TypeError(f"X must hold real numbers, but {what}. Drop such columns, or encode them.")


def unknown_container_error(value: Any, name: str) -> TypeError:
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    shown = kind.__name__ if library == "builtins" else f"{library}.{kind.__name__}"
    if export := next((method for method in _EXPORTS if hasattr(kind, method)), None):
        remedy = f"Pass {name}.{export}()."
    elif isinstance(value, str | os.PathLike):
        remedy = "If it names a file, open or load that first."
    elif isinstance(value, Mapping) or hasattr(kind, "keys"):
        remedy = f"Pass one of its members, such as {name}[key], or make a table of them."
    elif name == "X" and (isinstance(value, Iterable) or hasattr(kind, "__getitem__")):
        remedy = (
            "Collect its rows in an array, or pass its batches to the update method of "
            "ClassStats, CountStats or RegressionStats."
        )
    else:
        remedy = "Pass an array, a table or a list."
    return TypeError(f"{name} is of type {shown}, which xfscore cannot read. {remedy}")


def check_array_like(value: Any, name: str) -> None:
    """Refuses containers that NumPy would walk through item by item, or take as one object."""
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        first = value[0] if isinstance(value, list | tuple) and value else None
        if hasattr(first, "shape") and not _has_array_protocol(first):
            raise TypeError(
                f"{name} is a list of {type(first).__name__} objects. Stack them into one, as "
                "scipy.sparse.vstack does for sparse rows."
            )
    elif not (_has_array_protocol(value) or np.isscalar(value) or value is None):
        raise unknown_container_error(value, name)


def _has_array_protocol(value: Any) -> bool:
    return any(hasattr(value, protocol) for protocol in _ARRAY_PROTOCOLS)


def check_tensor(X: Array) -> Array:
    """The tensor, unless it is of a kind that cannot be scored."""
    if X.is_complex() or X.is_quantized or (X.is_floating_point() and X.element_size() == 1):
        raise not_real_error(f"its dtype is {X.dtype}")
    if X.is_nested:
        raise TypeError("X is a nested tensor. Pass its rows in one tensor: torch.cat(X.unbind()).")
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(X).tangent is not None:
        raise NotImplementedError(
            "X is a dual tensor, but the scores have no forward-mode derivative. Use reverse mode, "
            "such as torch.autograd.grad, or pass X.detach() for the score alone."
        )
    return X


def as_array(X: Any) -> Array:
    """X as an array of real numbers or of objects, in its own library if it has one."""
    if is_tensor(X):
        return check_tensor(X).detach().resolve_neg()
    if not isinstance(X, np.ndarray) and compat.is_array_api_obj(X):
        if _is_complex(X):
            raise not_real_error(f"its dtype is {X.dtype}")
        return X
    if type(X) is not np.ndarray and not np.ma.isMaskedArray(X):
        X = _to_numpy(X)
    if X.dtype.kind in "biufO" or X.dtype == BFLOAT16:
        return X
    if X.dtype.name == "bfloat16":  # From the package ml_dtypes.
        return X.view(BFLOAT16)
    raise not_real_error(f"its dtype is {X.dtype}")


def _is_complex(X: Array) -> bool:
    if isinstance(X.dtype, np.dtype):  # CuPy's isdtype raises for bfloat16.
        return X.dtype.kind == "c"
    return namespace(X).isdtype(X.dtype, "complex floating")


def _to_numpy(X: Any) -> np.ndarray:
    if isinstance(X, str):
        raise unknown_container_error(X, "X")
    check_array_like(X, "X")
    has_masks = isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X))
    try:
        return np.ma.asarray(X) if has_masks else np.asarray(X)
    except ValueError as error:
        raise ValueError(f"X is not a rectangular array: {error}") from None


def needs_conversion(array: np.ndarray) -> bool:
    """Whether the array is masked, byte-swapped, or of objects or long doubles."""
    return type(array) is not np.ndarray or not array.dtype.isnative or array.dtype.char in "Og"


def converted(array: np.ndarray) -> np.ndarray:
    """The array in a dtype that the engines read, with NaN where it is masked or null."""
    mask, values = np.ma.getmask(array), np.ma.getdata(array, subok=False)
    if values.dtype.kind == "O":
        return _objects_to_floats(none_where(mask, values) if mask.any() else values)
    dtype = np.float64 if values.itemsize > 8 else values.dtype.newbyteorder("=")
    values = values.astype(dtype, copy=False)
    return np.where(mask, np.nan, values) if mask.any() else values


def none_where(missing: Array, objects: np.ndarray) -> np.ndarray:
    """The objects with None where they are missing, which NumPy converts to NaN."""
    return np.where(missing, np.array(None), objects)


def _objects_to_floats(objects: np.ndarray) -> np.ndarray:
    types = set(map(type, objects.flat))
    if (pandas := sys.modules.get("pandas")) and type(pandas.NA) in types:
        objects = none_where(pandas.isna(objects), objects)
    if not any(issubclass(kind, _NOT_REAL) for kind in types):
        try:
            return objects.astype(np.float64)
        except (TypeError, ValueError):
            pass
    names = ", ".join(sorted(kind.__name__ for kind in types))
    raise not_real_error(f"it holds objects of type {names}")
