"""Compiles each kernel variant once, and keeps it on disk for later processes."""

import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba import types

from xfscore._core.forks import delaying_fork

# Numba notices a change only to the file that holds a kernel, not to those that it inlines.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

# Keeps a thread from taking the files that another is writing for damaged ones.
_compiling = threading.Lock()

inlined = numba.njit(inline="always", error_model="numpy")


def obstacle() -> str | None:
    """Why no kernel can be compiled; None if they can. They cannot run as plain Python."""
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None


def reading(dtype: Any, axes: int = 1, layout: str = "C") -> Any:
    """The type of an array argument that takes read-only and unaligned arrays too."""
    return types.Array(dtype, axes, layout, readonly=True, aligned=False)


def _checksum(files: list[Path]) -> bytes:
    return b"%08x" % zlib.crc32(b"".join(map(Path.read_bytes, sorted(files))))


def _through_cache(function: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    """Loads or compiles a kernel. Cached files that fail their checksum are deleted first.

    Numba checks nothing itself: it raises on a truncated file, and would run damaged machine code.
    """
    kernel = numba.njit(cache=True, **_OPTIONS)(function)
    folder, name = Path(kernel.stats.cache_path), function.__qualname__
    pattern, recorded = f"*.{name}-*.nb[ic]", folder / f"{name}.crc"
    files = list(folder.glob(pattern))
    if not recorded.exists() or recorded.read_bytes() != _checksum(files):
        for file in files:
            file.unlink(missing_ok=True)
    kernel.compile(signature)
    kernel.disable_compile()
    if kernel.stats.cache_misses:
        with suppress(OSError):  # Then the next process compiles again.
            recorded.write_bytes(_checksum(list(folder.glob(pattern))))
    return kernel


def compiled(function: Any, variant: tuple[object, ...], *arguments: Any) -> Callable[..., Any]:
    """The function as a kernel for the given types of arguments. ``variant`` names its files."""
    # A cache file for each variant, so that processes that compile side by side share no index.
    function.__qualname__ = "_".join(map(str, (function.__name__, *variant, _SOURCES)))
    with delaying_fork(), _compiling:
        try:
            return _through_cache(function, arguments)
        except (RuntimeError, OSError):  # Nowhere to write the cache.
            return numba.njit([arguments], **_OPTIONS)(function)
