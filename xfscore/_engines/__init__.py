"""Segmented reductions behind one signature, and the choice between them.

An engine is a module with ``add_dense(X, rows, reduction, sums)``, which returns ``sums`` (zeros
for None) with the rows of X added, and may change them in place. One that takes sparse X also has
``sum_entries``, which ``sparse.reduce`` describes.
"""

import importlib
import logging
from functools import cache
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from xfscore._core.matrix import Compressed, Dense
from xfscore._engines import sparse
from xfscore._sums import Reduction, Rows, Sums, each, merged_into

Engine: TypeAlias = Literal["portable", "numba", "triton"]
ENGINES = get_args(Engine)

# Below this many entries NumPy is done long before Numba has loaded a kernel.
SMALL = 1 << 17

_log = logging.getLogger("xfscore")


@cache
def _module(engine: Engine) -> Any:
    return importlib.import_module(f"{__name__}.{engine}")


def _obstacle(engine: Engine, X: Dense | Compressed) -> str | None:
    if engine == "numba" and X.place.xp is not np:
        return "it takes NumPy arrays, tables, SciPy matrices and CPU tensors"
    if engine == "triton":
        return "it takes dense X" if isinstance(X, Compressed) else _module(engine).obstacle(X)
    return None


def choose(X: Dense | Compressed, wanted: Engine | None, earlier: int) -> Engine:
    """The engine for X, after ``earlier`` work in its stream. No other call has a say."""
    engine: Engine
    if wanted is not None:
        if obstacle := _obstacle(wanted, X):
            raise RuntimeError(f"engine={wanted!r} cannot run here: {obstacle}. Leave engine out.")
        engine, reason = wanted, "asked for"
    elif X.place.xp is np:
        small = earlier + X.work < SMALL
        engine, reason = ("portable", "small input") if small else ("numba", "host memory")
    elif obstacle := _obstacle("triton", X):
        engine, reason = "portable", f"not triton, since {obstacle}"
    else:
        engine, reason = "triton", "CUDA memory"
    _log.debug("%s engine for %d x %d (%s)", engine, *X.shape, reason)
    return engine


def add(
    engine: Engine, X: Dense | Compressed, rows: Rows, reduction: Reduction, sums: Sums | None
) -> Sums:
    """``sums`` with the rows of X added. They may be changed in place; None stands for zeros."""
    module, xp = _module(engine), X.place.xp
    if isinstance(X, Dense) and X.positions is None:
        return module.add_dense(X, rows, reduction, sums)
    if sums is not None:
        # These forms yield sums of their own: for the classes in the batch only.
        kept = rows.codes[(rows.codes >= 0) & (rows.codes < reduction.classes)]
        slots = xp.sort(xp.unique_values(kept))
        codes = xp.where(rows.codes < 0, -1, xp.searchsorted(slots, rows.codes))
        reduction = reduction._replace(classes=slots.shape[0])
        return merged_into(sums, add(engine, X, rows._replace(codes=codes), reduction, None), slots)
    if isinstance(X, Compressed):
        return sparse.reduce(module, X, rows, reduction)
    part = module.add_dense(X, rows, reduction, None)
    return each(lambda f: f if f.shape[1] == 1 else xp.take(f, X.positions, axis=1), part)
