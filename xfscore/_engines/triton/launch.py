"""Launches the kernels for one block of rows, without waiting for the device."""

from xfscore._core.arrays import Array, Place, is_tensor
from xfscore._engines.triton import kernels, plan
from xfscore._engines.triton.memory import launching, packed, pointer, strides
from xfscore._sums import Counts, Reduction, Rows, Sums, sorted_rows

# Columns that one program merges: two for each thread of four warps.
MERGED_COLUMNS = 256


def add_block(X: Array, place: Place, rows: Rows, reduction: Reduction, sums: Sums) -> None:
    """Adds the rows of a strided matrix to contiguous sums."""
    xp, (n, d), classes, origin = place.xp, X.shape, reduction.classes, pointer(X)
    codes, weights, target = (None if field is None else packed(field) for field in rows)
    weighted, interpreted = weights is not None, is_tensor(X) and not (X.is_cuda or X.is_meta)
    block = plan.Block(n, d, *strides(X), X.itemsize, origin.data_ptr(), weighted, interpreted)
    tiling, cut = plan.plan(block, reduction)
    pieces = cut.pieces(n, classes)
    listing, bounds = (codes, codes) if cut.scan else sorted_rows(codes, classes)
    parts = xp.empty((pieces, len(sums), d), dtype=place.real, device=place.device)
    earlier = sums.count if reduction.omit else xp.asarray(sums.count, copy=True)
    shared = {
        "parts": pointer(parts),
        "bounds": pointer(bounds),
        "n": n,
        "classes": classes,
        "log_length": cut.log_length,
        "scan": int(cut.scan),
        "COUNTS": reduction.kind is Counts,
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
        gap = 1
        while gap == 1 or gap << cut.log_length < n:
            kernels.merge_pieces[(pieces * -(-d // MERGED_COLUMNS),)](
                sums=tuple(map(pointer, sums)), earlier=pointer(earlier), d=d, gap=gap,
                span=gap * plan.FAN_IN, COLUMNS=MERGED_COLUMNS, num_warps=4, **shared,
            )  # fmt: skip
            gap *= plan.FAN_IN
