"""Compiles each kernel variant once, and keeps it on disk for later processes."""

import os
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import types

# Numba notices a change only to the file that holds a kernel, not to those that it inlines.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))

_compiling = threading.Lock()

if hasattr(os, "register_at_fork"):
    # A child that is forked in the middle of a compile would inherit Numba's lock, held for ever.
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )

inlined = numba.njit(inline="always", error_model="numpy")


def reading(dtype: Any, axes: int = 1, layout: str = "C") -> Any:
    """The type of an array argument that takes read-only and unaligned arrays too."""
    return types.Array(dtype, axes, layout, readonly=True, aligned=False)


def compiled(function: Any, variant: tuple[object, ...], *arguments: Any) -> Callable[..., Any]:
    # A cache file for each variant, so that processes that compile side by side share no index.
    function.__qualname__ = "_".join(map(str, (function.__name__, *variant, _SOURCES)))
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    with _compiling:
        try:
            return numba.njit([arguments], cache=True, **options)(function)
        except (RuntimeError, OSError):  # Nowhere to write the cache.
            return numba.njit([arguments], **options)(function)
