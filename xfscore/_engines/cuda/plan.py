"""How a matrix is cut into the work of programs. It depends on shapes alone, never on a timing."""

from math import gcd
from typing import NamedTuple

from xfscore._sums import Comoments, Reduction


class Shape(NamedTuple):
    """A launch configuration. All but ``few`` are powers of two."""

    # The most columns of a program, and the most entries of a thread in one tile.
    columns: int
    per_thread: int
    warps: int
    # Tiles that are loaded before the first of them is summed.
    depth: int
    # Entries of a piece in one block of columns, where X is large.
    entries: int
    # Up to this many classes, a pass over the codes for each replaces the sort.
    few: int


# ``python -m benchmarks.tune_cuda`` times alternatives to these.
SHAPES = {
    "wide": Shape(columns=128, per_thread=8, warps=4, depth=4, entries=1 << 17, few=1),
    "narrow": Shape(columns=32, per_thread=8, warps=4, depth=4, entries=1 << 17, few=4),
    "strided": Shape(columns=4, per_thread=4, warps=1, depth=4, entries=1 << 14, few=12),
    # The interpreter pays for each operation, whatever its size.
    "interpreted": Shape(columns=1024, per_thread=64, warps=8, depth=1, entries=1 << 22, few=1),
}
# Programs that keep a large device busy.
PROGRAMS = 2048
# Visits to entries that take less time than the launches of a sort.
VISITS = 1 << 25
# The scratch for pieces, beyond one for each class: a share of X, but at least so many bytes.
SCRATCH_SHARE, SCRATCH_FLOOR = 0.025, 1 << 22
# Pieces that one program merges.
FAN_IN = 32


class Plan(NamedTuple):
    """The arguments of the kernels; see there."""

    adjacent: bool
    group: int
    columns: int
    rows: int
    depth: int
    warps: int
    scan: bool
    log_length: int
    pieces: int


def _log_above(value: float) -> int:
    return max(int(value) - 1, 0).bit_length()


def layout(d: int, column_stride: int) -> str:
    """The entry of ``SHAPES`` for a matrix on a device."""
    if column_stride != 1 and d > 1:
        return "strided"
    return "narrow" if d <= SHAPES["narrow"].columns else "wide"


def plan(
    size: tuple[int, int], strides: tuple[int, int], itemsize: int, reduction: Reduction,
    interpreted: bool,
) -> Plan:  # fmt: skip
    """The plan for a matrix with the given strides, in entries."""
    (n, d), classes = size, reduction.classes
    name = layout(d, strides[1])
    shape, adjacent = SHAPES["interpreted" if interpreted else name], name != "strided"
    columns = min(shape.columns, 1 << _log_above(d))
    per_thread = shape.per_thread
    if not interpreted:
        # One load of 16 bytes, unless the sums of that many entries would not fit the registers.
        crowded = reduction.kind is Comoments and reduction.omit
        per_thread = min(per_thread, 16 // itemsize if adjacent else 8, 4 if crowded else 8)
    rows = max(32 * shape.warps * per_thread // columns, 1)
    scan = classes <= shape.few or (classes * n * d <= VISITS and not interpreted)
    sharing = classes if scan else 1

    busy = n * sharing * -(-d // columns) / PROGRAMS
    wanted = min(shape.entries // columns * sharing, n if interpreted else busy)
    scratch = max(SCRATCH_SHARE * n * d * itemsize, SCRATCH_FLOOR)
    affordable = n * sharing * d * 8 * len(reduction.kind._fields) / scratch
    # Below this, the merge of a piece takes longer than its rows.
    least = rows * shape.depth * (1 if interpreted else 8)
    log_length = _log_above(max(wanted, affordable, least))
    stretches = ((n - 1) >> log_length) + 1
    pieces = stretches * classes if scan else stretches + min(classes, n)
    group = gcd(d, strides[0], 16 // itemsize) if adjacent else 1
    return Plan(adjacent, group, columns, rows, shape.depth, shape.warps, scan, log_length, pieces)
