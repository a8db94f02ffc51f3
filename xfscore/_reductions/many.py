"""The sums of many targets from one reading of X, stacked along the axis of the classes.

Any reduction can be run for each target in turn, on a part of X that is in memory. Those of xfscore
take products of X with all targets instead, where that is quicker.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from xfscore._core.arrays import Array
from xfscore._core.columns import in_memory
from xfscore._core.many_rows import ManyRows
from xfscore._core.matrix import Compressed, Dense, joined
from xfscore._core.rows import Rows
from xfscore._inputs import Batch
from xfscore._reductions import many_ranks, many_shifted
from xfscore._reductions.base import Reduction, Sums, map_fields, merge_by_panels
from xfscore._reductions.many_shifted import Tools as Tools

# Entries in a block of an X that has to be converted. All targets use it in turn.
_BLOCK_ENTRIES = 1 << 23
# A product with the members of each class beats a pass for each target up to this many classes.
_FEW_CLASSES = 16
# The targets from which products beat a Numba pass for each: in the best cases, and in the others.
_SEVERAL, _MANY = 4, 12
# Rows that are kept prepared, over all targets.
_PREPARED_ROWS = 1 << 22


def prepare(prepare_one: Callable[[Batch, Rows], Any], batch: Batch, rows: ManyRows) -> ManyRows:
    """`Reduction.prepare` for many targets. Each is prepared when it is asked for."""

    @lru_cache(max(_PREPARED_ROWS // batch.X.shape[0], 1))
    def prepared(target: int) -> Any:
        return prepare_one(batch._replace(y=batch.y.column(target)), rows.of_target(target))

    prepared(0)  # Refuses bad weights.
    return rows._replace(prepared=prepared)


def reduce(reduction: Reduction, X: Dense | Compressed, rows: ManyRows, tools: Tools) -> Sums:
    if isinstance(X, Compressed) or X.view is not None:
        return _of_view(reduction, X, rows, tools)
    if not reduction.mergeable:
        return _of_view(reduction, in_memory(X), rows, tools)
    (n, d), sums = X.shape, None
    for span, columns in X.blocks(slice(0, n), slice(0, d), max(_BLOCK_ENTRIES // d, 1)):
        block = joined(columns)
        matrix = Dense(tuple(block.shape), X.place, block, by_column=block is not columns)
        part = _of_view(reduction, matrix, rows.take(span), tools)
        sums = part if sums is None else merge_by_panels(reduction, sums, part)
    return sums


def _of_view(reduction: Reduction, X: Dense | Compressed, rows: ManyRows, tools: Tools) -> Sums:
    if _products_pay(reduction, X, rows, tools):
        if many_shifted.is_possible(reduction, X, rows):
            return many_shifted.reduce(reduction, X, rows, tools)
        is_possible = many_ranks.is_possible(reduction, X, rows)
        if is_possible and (sums := many_ranks.reduce(reduction, X, rows)):
            return sums
    parts = [tools.reduce_one(X, rows.of_target(t)) for t in np.unique(rows.target_of).tolist()]
    xp = X.place.xp

    def by_class(part: Sums) -> Sums:
        """A field that the classes of a target share is repeated for each."""
        n_classes = part.count.shape[0]
        return map_fields(lambda field: xp.broadcast_to(field, (n_classes, *field.shape[1:])), part)

    def stacked(*fields: Array) -> Array:
        return xp.concat(fields)

    return map_fields(stacked, *map(by_class, parts))


def _products_pay(
    reduction: Reduction, X: Dense | Compressed, rows: ManyRows, tools: Tools
) -> bool:
    """Whether products with all targets are quicker than a pass for each."""
    n_targets = rows.n_targets
    if n_targets == 1:
        return False
    has_few_classes = rows.n_classes <= _FEW_CLASSES * n_targets
    if not tools.is_compiled:
        return has_few_classes
    if not reduction.mergeable:
        return n_targets >= _MANY and has_few_classes
    if isinstance(X, Dense) and rows.values is not None:
        return n_targets >= _SEVERAL
    if isinstance(X, Dense) and tools.sum_members is not None and not reduction.omit:
        return n_targets >= (_SEVERAL if rows.is_binary else _MANY)
    return n_targets >= _MANY and rows.n_classes <= 2 * n_targets
