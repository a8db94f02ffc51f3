"""The choice between a reduction's portable form and the engines that make it faster.

An engine is a package with two names:

- ``obstacle(X)`` says why it cannot take X, or gives None.
- ``SPEEDS_UP`` maps a type of reduction and a form of X to the name of one of its modules, which is
  imported on first use. That has ``reduce(reduction, X, rows)``, which gives the sums.

For quicker streams, the module may also have ``add(reduction, X, rows, sums)``, which adds X to
contiguous sums in place and returns them, and ``as_patch(reduction, X, rows)``, as described below.
For a reduction that takes whole columns, it may have a quicker ``Transposer`` of CSR, and
``prepare(rows)``, whose result it then gets as the rows of each panel. For many targets it may have
``sum_members``, and for moments ``sum_classes``: see `many_shifted` and `spread` in `_reductions`.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from xfscore._core import columns
from xfscore._core.arrays import Array, copied, put_rows, to_host, writable
from xfscore._core.columns import PortableTransposer, Transposer
from xfscore._core.extras import imported
from xfscore._core.many_rows import ManyRows
from xfscore._core.matrix import Compressed, Dense, Stored
from xfscore._core.rows import Rows
from xfscore._engines import numba, triton
from xfscore._inputs import Batch
from xfscore._reductions import many, spread
from xfscore._reductions.base import (
    Reduction,
    Sums,
    map_fields,
    merge_by_panels,
    side_by_side,
    take_classes,
    take_columns,
)
from xfscore._reductions.moments import MomentReduction

Engine: TypeAlias = Literal["portable", "numba", "triton"]
ENGINES = get_args(Engine)
_PACKAGES: dict[Engine, Any] = {"numba": numba, "triton": triton}

# Below this many entries NumPy is done long before Numba has loaded a kernel.
SMALL = 1 << 17
# Rows after which each batch gets sums of its own: adding its rows one by one to sums of so many
# would let rounding errors pile up.
LONG_STREAM = 1 << 20

_log = logging.getLogger("xfscore")


def _obstacle(engine: Engine, reduction: Reduction, X: Dense | Compressed) -> str | None:
    if engine == "portable":
        return None
    package = _PACKAGES[engine]
    if (type(reduction), type(X)) not in package.SPEEDS_UP:
        form = "dense" if isinstance(X, Dense) else "sparse"
        return f"it has no kernel for this score on {form} X"
    return package.obstacle(X)


def choose(
    reduction: Reduction,
    X: Dense | Compressed,
    wanted: Engine | None,
    earlier_rows: int = 0,
    n_targets: int = 1,
) -> Engine:
    """The engine for X, after ``earlier_rows`` in its stream. Independent of other calls."""
    n, on_host = X.shape[0], X.place.xp is np
    fastest: Engine = "numba" if on_host else "triton"
    if wanted is not None:
        if obstacle := _obstacle(wanted, reduction, X):
            raise RuntimeError(f"engine={wanted!r} cannot run here: {obstacle}. Leave engine out.")
        engine, reason = wanted, "asked for"
    elif on_host and X.cost * n_targets * (earlier_rows + n) < SMALL * n:
        engine, reason = "portable", "small input"
    elif obstacle := _obstacle(fastest, reduction, X):
        engine, reason = "portable", f"not {fastest}, since {obstacle}"
    else:
        engine, reason = fastest, "host memory" if on_host else "CUDA memory"
    _log.debug("%s engine for %d x %d (%s)", engine, *X.shape, reason)
    return engine


def _module(engine: Engine, reduction: Reduction, X: Dense | Compressed) -> Any:
    package = _PACKAGES[engine]
    return imported(f"{package.__name__}.{package.SPEEDS_UP[type(reduction), type(X)]}")


def _optional(name: str, engine: Engine, reduction: Reduction, X: Dense | Compressed) -> Any:
    """An engine's optional function, if it has it and X's columns are in the order of the sums."""
    if engine == "portable" or X.positions is not None or X.stored is not None:
        return None
    return getattr(_module(engine, reduction, X), name, None)


def prepare(engine: Engine, reduction: Reduction, batch: Batch, rows: Rows) -> Any:
    """The rows in the form in which `reduce` takes them, for a reduction that is not mergeable."""
    prepared = reduction.prepare(batch, rows)
    module = None if engine == "portable" else _module(engine, reduction, batch.X)
    return module.prepare(prepared) if module and hasattr(module, "prepare") else prepared


def transposer(engine: Engine, reduction: Reduction, X: Compressed) -> Transposer:
    """What copies the columns of a CSR matrix to CSC."""
    return (_optional("Transposer", engine, reduction, X) or PortableTransposer)(X)


def by_column(engine: Engine, X: Dense | Compressed) -> Dense | Compressed:
    """A panel that is to be read more than once: with contiguous columns, if NumPy holds it."""
    if not isinstance(X, Dense) or X.place.xp is not np:
        return X
    X = columns.in_memory(X)
    module = imported(f"{numba.__name__}.dense_transposer") if engine == "numba" else columns
    return X._replace(view=module.by_column(X.view), by_column=True)


def near_quantiles(engine: Engine) -> Any:
    """What the engine has to spare the sort of a whole column, if anything; see `edges`."""
    return imported(f"{numba.__name__}.quantiles").near_quantiles if engine == "numba" else None


def reduce(
    engine: Engine, reduction: Reduction, X: Dense | Compressed, rows: Rows | ManyRows
) -> Sums:
    """The sums of X."""
    if X.stored is not None:
        return _reduce_stored(engine, reduction, X.stored, rows)
    if X.positions is not None and reduction.varies_by_feature:
        reduction = reduction.of_features(to_host(X.positions).argsort())
    if isinstance(rows, ManyRows):
        bare = X._replace(positions=None) if isinstance(X, Dense) else X
        kernel = _optional("sum_members", engine, reduction, bare)
        reduce_one = partial(reduce, engine, reduction)
        tools = many.Tools(reduce_one, engine == "numba", kernel, product_kernel(engine))
        sums = many.reduce(reduction, bare, rows, tools)
    elif engine != "portable":
        sums = _module(engine, reduction, X).reduce(reduction, X, rows)
    elif isinstance(X, Dense):
        sums = reduction.reduce_dense(X, rows)
    else:
        sums = reduction.reduce_sparse(X, rows)
    return sums if X.positions is None else take_columns(sums, X.positions)


def spread_kernel(
    engine: Engine, reduction: Reduction, X: Dense | Compressed, rows: Rows | ManyRows
) -> Callable[[bool], spread.Spread] | None:
    """What gives X's `Spread` for ``equal_votes``, where that is quicker than its moments."""
    kernel = _optional("sum_classes", engine, reduction, X)
    if kernel is None or reduction != MomentReduction() or not isinstance(rows, Rows):
        return None
    return partial(kernel, X, rows) if spread.pays(X, rows) else None


def line_kernel(engine: Engine) -> Any:
    """What the engine has to speed up the backward pass over X, if anything; see `gradients`."""
    return imported(f"{numba.__name__}.lines").evaluate if engine == "numba" else None


def product_kernel(engine: Engine) -> Any:
    """What the engine has for products of dense X with a few columns, if anything."""
    return imported(f"{numba.__name__}.products").sum_products if engine == "numba" else None


def add_in_place(
    engine: Engine, reduction: Reduction, X: Dense | Compressed, rows: Rows, sums: Sums
) -> Sums:
    """``sums`` with X added to its first rows, by an engine that has ``add``."""
    if X.positions is None:
        return _module(engine, reduction, X).add(reduction, X, rows, sums)
    classes = slice(0, rows.n_classes)
    both = reduction.merge(take_classes(sums, classes), reduce(engine, reduction, X, rows))
    return map_fields(lambda field, new: put_rows(writable(field), classes, new), sums, both)


def add(
    engine: Engine,
    reduction: Reduction,
    X: Dense | Compressed,
    rows: Rows | ManyRows,
    sums: Sums,
    slots: Array | None = None,
    earlier_rows: int = 0,
) -> Sums:
    """New sums for the classes of ``rows``: those of X, and of the earlier rows in ``sums``.

    ``slots`` says where in ``sums`` those classes lie, unless they are all of it. The sums and
    the rows must be `ready_to_add`.
    """
    earlier = sums if slots is None else take_classes(sums, slots)
    add_in_place = _optional("add", engine, reduction, X)
    if add_in_place is not None and isinstance(rows, Rows) and earlier_rows < LONG_STREAM:
        own = map_fields(copied, sums) if earlier is sums else earlier
        return add_in_place(reduction, X, rows, own)
    return merge_by_panels(reduction, earlier, reduce(engine, reduction, X, rows))


def as_patch(
    engine: Engine, reduction: Reduction, X: Dense | Compressed, rows: Rows
) -> Callable[[Sums], Sums] | None:
    """A function that adds X to sums in place, if the engine has one that is safe to interrupt.

    It adds all of X or nothing, and once however often it is called.
    """
    prepare = _optional("as_patch", engine, reduction, X)
    return None if prepare is None else prepare(reduction, X, rows)


def _reduce_stored(engine: Engine, reduction: Reduction, X: Stored, rows: Rows | ManyRows) -> Sums:
    """The sums of a matrix on disk, of which one tile or one strip is in memory at a time."""

    def engine_for(part: Dense | Compressed) -> Engine:
        return "portable" if _obstacle(engine, reduction, part) else engine

    def of_tiles(columns: slice) -> Sums:
        sums, of_columns = None, reduction.of_features(columns)
        for span in X.row_tiles:
            own = rows.take(span)
            if isinstance(own, Rows) and not ((own.codes >= 0) & (own.codes < own.n_classes)).any():
                continue
            tile = X.load(span, columns)
            if sums is None:
                sums = reduce(engine_for(tile), of_columns, tile, own)
            else:
                sums = add(engine_for(tile), of_columns, tile, own, sums, None, span.start)
            del tile  # Before the next is loaded.
        return sums

    return side_by_side(reduction, list(map(of_tiles, X.column_tiles)))
