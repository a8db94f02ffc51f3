"""Launches the kernels for one block of rows, without waiting for the device."""

from xfscore._arrays import Array, Place, is_tensor
from xfscore._engines.cuda import kernels, plan
from xfscore._engines.cuda.memory import launching, packed, pointer, strides
from xfscore._sums import Counts, Reduction, Rows, Sums, sorted_rows

# Columns that one program merges.
MERGED_COLUMNS = 256


def add_block(X: Array, place: Place, rows: Rows, reduction: Reduction, sums: Sums) -> None:
    """Adds the rows of a strided matrix to contiguous sums."""
    xp, (n, d), classes, steps = place.xp, X.shape, reduction.classes, strides(X)
    cut = plan.plan((n, d), steps, X.itemsize, reduction, is_tensor(X) and X.is_cpu)
    codes, weights, target = (None if field is None else packed(field) for field in rows)
    listing, bounds = (codes, codes) if cut.scan else sorted_rows(codes, classes)
    parts = xp.empty((cut.pieces, len(sums), d), dtype=place.real, device=place.device)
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
        kernels.sum_pieces[(cut.pieces * -(-d // cut.columns),)](
            pointer(X), steps[0] // cut.group, steps[1], pointer(weights), pointer(target),
            pointer(listing), groups=d // cut.group, pieces=cut.pieces, ADJACENT=cut.adjacent,
            GROUP=cut.group, COLUMNS=cut.columns, ROWS=cut.rows, DEPTH=cut.depth,
            num_warps=cut.warps, **shared,
        )  # fmt: skip
        gap = 1
        while gap == 1 or gap << cut.log_length < n:
            kernels.merge_pieces[(cut.pieces * -(-d // MERGED_COLUMNS),)](
                sums=tuple(map(pointer, sums)), earlier=pointer(earlier), d=d, gap=gap,
                span=gap * plan.FAN_IN, COLUMNS=MERGED_COLUMNS, num_warps=4, **shared,
            )  # fmt: skip
            gap *= plan.FAN_IN
