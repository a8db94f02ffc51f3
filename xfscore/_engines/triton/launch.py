"""Launches the kernels of shifted sums, without waiting for the device."""

from itertools import accumulate

from xfscore._core.arrays import HOST, Array, Place, copied, is_tensor
from xfscore._core.matrix import Dense
from xfscore._core.rows import Rows, sort_by_class
from xfscore._engines.triton import kernels, plan
from xfscore._engines.triton.memory import launching, packed, pointer, strides
from xfscore._reductions.base import Reduction, Sums, map_fields
from xfscore._reductions.counts import Counts

# Columns that one program merges: two for each thread of four warps.
MERGED_COLUMNS = 256


def reduce(reduction: Reduction, X: Dense, rows: Rows) -> Sums:
    n_classes, d = rows.n_classes, X.shape[1]
    no_classes = reduction.zeros_for(rows, HOST, 0, d)
    widths = [field.shape[1] for field in no_classes]
    *fields, zero_count = _zeros(X.place, n_classes, [*widths, 1])
    return add(reduction, X, rows, no_classes._make(fields), zero_count)


def _zeros(place: Place, n_classes: int, widths: list[int]) -> list[Array]:
    """Matrices of zeros from one allocation, each aligned as if it had its own."""
    starts = [0, *accumulate(-(-n_classes * width // 32) * 32 for width in widths)]
    memory = place.zeros(starts[-1])
    return [
        memory[start : start + n_classes * width].reshape(n_classes, width)
        for start, width in zip(starts, widths, strict=False)
    ]


def add(reduction: Reduction, X: Dense, rows: Rows, sums: Sums, count_copy: Array = None) -> Sums:
    """``count_copy`` equals ``sums.count`` in other memory, and spares an operation if given."""
    sums = map_fields(packed, sums)
    for span, block in X.all_blocks():
        local = rows if block.shape == X.shape else rows.take(span)
        add_block(block, X.place, local, reduction, sums, count_copy)
        count_copy = None
    return sums


def add_block(
    X: Array, place: Place, rows: Rows, reduction: Reduction, sums: Sums, count_copy: Array = None
) -> None:
    """Adds the rows of a strided matrix to contiguous sums."""
    xp, (n, d), classes, origin = place.xp, X.shape, rows.n_classes, pointer(X)
    codes, weights, target = (
        None if field is None else packed(field)
        for field in (rows.codes, rows.weights, rows.target)
    )
    weighted, interpreted = weights is not None, is_tensor(X) and not (X.is_cuda or X.is_meta)
    block = plan.Block(n, d, *strides(X), X.itemsize, origin.data_ptr(), weighted, interpreted)
    tiling, cut = plan.plan(block, reduction, classes)
    pieces = cut.pieces(n, classes)
    listing, bounds = (codes, codes) if cut.scan else sort_by_class(codes, classes)
    parts = xp.empty((pieces, len(sums), d), dtype=place.real, device=place.device)
    # A count that all columns share is read from a copy, since one program writes it.
    earlier = sums.count
    if not reduction.omit:
        earlier = copied(sums.count) if count_copy is None else count_copy
    shared = {
        "parts": pointer(parts),
        "bounds": pointer(bounds),
        "n": n,
        "classes": classes,
        "log_length": cut.log_length,
        "scan": int(cut.scan),
        "COUNTS": reduction.fields is Counts,
        "OMIT": reduction.omit,
        "enable_fp_fusion": False,
    }
    with launching(X):
        kernels.sum_pieces[(pieces * -(-d // tiling.columns),)](
            origin, block.row_stride // tiling.group, block.column_stride, pointer(weights),
            pointer(target), pointer(listing), groups=d // tiling.group, pieces=pieces,
            ADJACENT=block.adjacent, GROUP=tiling.group, COLUMNS=tiling.columns, ROWS=tiling.rows,
            DEPTH=tiling.depth, num_warps=tiling.warps, maxnreg=tiling.registers, **shared,
        )  # fmt: skip
        # The levels of the tree, until one spans the pieces of all rows.
        gap = 1
        while gap == 1 or gap << cut.log_length < n:
            kernels.merge_pieces[(pieces * -(-d // MERGED_COLUMNS),)](
                sums=tuple(map(pointer, sums)), earlier=pointer(earlier), d=d, gap=gap,
                span=gap * plan.FAN_IN, COLUMNS=MERGED_COLUMNS, num_warps=4, **shared,
            )  # fmt: skip
            gap *= plan.FAN_IN
