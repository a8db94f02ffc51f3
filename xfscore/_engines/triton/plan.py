"""How a matrix is cut into the work of programs. It depends on the layout, never on a timing."""

from typing import NamedTuple

from xfscore._reductions.base import Reduction
from xfscore._reductions.moments import Moments

# All that a thread can have. Left to itself, the assembler takes fewer and spills.
REGISTERS = 255


class Config(NamedTuple):
    """A launch configuration. The first five are powers of two."""

    # The most columns of a program, and the most entries of a thread in one tile.
    columns: int
    per_thread: int
    warps: int
    # Tiles that are loaded before the first of them is summed.
    depth: int
    # Entries of a piece in one block of columns, where X is large.
    entries: int
    # Up to this many classes, a pass over the codes for each replaces the sort.
    scan_classes: int
    # A thread's registers for plain moments. Fewer let more warps wait for memory at once.
    registers: int = REGISTERS


# ``python -m benchmarks.tune_cuda`` times alternatives to these.
CONFIGS = {
    "wide": Config(128, 8, warps=4, depth=4, entries=1 << 17, scan_classes=1, registers=168),
    "narrow": Config(32, 8, warps=4, depth=4, entries=1 << 17, scan_classes=4, registers=168),
    "strided": Config(4, 4, warps=1, depth=4, entries=1 << 14, scan_classes=12),
}
# The interpreter pays for each operation, whatever its size.
INTERPRETED = Config(1024, 64, warps=8, depth=1, entries=1 << 22, scan_classes=1)
# Programs that keep a large device busy.
PROGRAMS = 2048
# A scan visits each entry once a class. Up to this many visits, that beats launching a sort.
SCAN_VISITS = 1 << 25
# The scratch for pieces, beyond one for each class: a share of X, but at least so many bytes.
SCRATCH_SHARE, SCRATCH_FLOOR = 0.025, 1 << 22
# Pieces that one program merges.
FAN_IN = 32


class Block(NamedTuple):
    """What a plan depends on. Strides count entries."""

    n: int
    d: int
    row_stride: int
    column_stride: int
    itemsize: int
    address: int
    weighted: bool
    interpreted: bool

    @property
    def adjacent(self) -> bool:
        return self.column_stride == 1 or self.d == 1

    @property
    def layout(self) -> str:
        """The block's entry in ``CONFIGS``."""
        if not self.adjacent:
            return "strided"
        return "narrow" if self.d <= CONFIGS["narrow"].columns else "wide"


class Tiling(NamedTuple):
    """What is compiled into the summing kernel. It does not depend on n or K."""

    # Entries in one load.
    group: int
    columns: int
    rows: int
    depth: int
    warps: int
    registers: int


class Cut(NamedTuple):
    """The pieces, of up to 2^log_length rows; see the kernels."""

    scan: bool
    log_length: int

    def pieces(self, n: int, classes: int) -> int:
        stretches = ((n - 1) >> self.log_length) + 1
        return stretches * classes if self.scan else stretches + min(classes, n)


def _ceil_log2(value: float) -> int:
    return max(int(value) - 1, 0).bit_length()


def plan(block: Block, reduction: Reduction, classes: int) -> tuple[Tiling, Cut]:
    config = INTERPRETED if block.interpreted else CONFIGS[block.layout]
    tiling = _tiling(block, reduction, config)
    return tiling, _cut(block, reduction, classes, config, tiling)


def _tiling(block: Block, reduction: Reduction, config: Config) -> Tiling:
    columns = min(config.columns, 1 << _ceil_log2(max(block.d, 4)))
    # Where each entry has a count or an address of its own, a thread's registers hold four.
    group = min(config.per_thread, 16 // block.itemsize, 4 if reduction.omit else 8)
    is_aligned = block.d % group == block.row_stride % group == block.address % 16 == 0
    if not (is_aligned and block.adjacent):
        group = 1
    per_thread = group if group > 1 else min(config.per_thread, 4, 16 // block.itemsize)
    rows = 32 * config.warps * (config.per_thread if block.interpreted else per_thread) // columns
    plain = reduction.fields is Moments and not (reduction.omit or block.weighted)
    registers = config.registers if plain and group * block.itemsize == 16 else REGISTERS
    return Tiling(group, columns, max(rows, 1), config.depth, config.warps, registers)


def _cut(block: Block, reduction: Reduction, classes: int, config: Config, tiling: Tiling) -> Cut:
    n, d, step = block.n, block.d, tiling.rows * tiling.depth
    scan = classes <= config.scan_classes or (
        classes * n * d <= SCAN_VISITS and not block.interpreted
    )
    pieces_per_stretch = classes if scan else 1
    length: float = config.entries // tiling.columns * pieces_per_stretch
    if not block.interpreted:
        # Smaller input gets shorter pieces, down to where merging one takes as long as its rows.
        length = max(
            min(length, n * pieces_per_stretch * -(-d // tiling.columns) / PROGRAMS), 8 * step
        )
    # Longer pieces are fewer, and their sums take less scratch.
    scratch = max(SCRATCH_SHARE * n * d * block.itemsize, SCRATCH_FLOOR)
    length = max(length, n * pieces_per_stretch * d * 8 * len(reduction.fields._fields) / scratch)
    # The kernel counts a piece's rows in float32.
    return Cut(scan, min(_ceil_log2(length), 24))
