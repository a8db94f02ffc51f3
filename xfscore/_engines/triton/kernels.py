"""The two Triton kernels: one sums pieces of a class's rows, the other merges the pieces.

A piece is a stretch of a listing. Either that holds the row numbers in class order, and a piece
lies within one class; or (``scan``) it holds the rows' codes, and each class has a piece for every
stretch, in which it passes over the rows of the others. That spares the sort.

Sizes are run-time values, so that a new n or K compiles nothing. The kernels are compiled without
contraction, so that every column gets the same roundings.
"""

# Triton reads annotations as the types of arguments, and its own have no static meaning.
# mypy: ignore-errors

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
# A piece is summed again around its mean if centring would cancel more than this factor.
TOLERATED = tl.constexpr(16384.0)
# Each pass brings the shift 16 digits closer; only weights far apart need more than two.
PASSES = tl.constexpr(6)


def _plain_range(start, stop, step):
    while start < stop:
        yield start
        start = start + step


# The interpreter of Triton 3.6 cannot take a run-time bound in ``range`` under NumPy 2.4. A
# ``while`` loop would do, but the compiler passes what that carries through shared memory.
_range = _plain_range if triton.knobs.runtime.interpret else tl.range


@triton.jit
def _locate(piece, bounds, n, classes, log_length, scan):
    """A piece's class, its rank there, the class's stretch of the listing, and its pieces' spacing.

    In class order, the pieces of class c are numbered from (bounds[c] >> log_length) +
    min(c, bounds[c]). That leaves room for each without a prefix sum, and gaps, which lie past the
    end of their class.
    """
    zero = piece * 0
    if scan != 0:
        code, rank, spacing = piece % classes, piece // classes, zero + classes
        begin, end = zero, zero + n
    else:
        code, above = zero, zero + classes
        while above - code > 1:
            middle = (code + above) >> 1
            bound = tl.load(bounds + middle)
            reached = (bound >> log_length) + tl.minimum(middle, bound) <= piece
            code, above = tl.where(reached, middle, code), tl.where(reached, above, middle)
        begin, end = tl.load(bounds + code), tl.load(bounds + code + 1)
        rank, spacing = piece - (begin >> log_length) - tl.minimum(code, begin), zero + 1
        # Skipped rows come first and leave a gap before class 0, whose pieces must be empty too.
        end = tl.where(rank < 0, begin + (rank << log_length), end)
    return code, rank, begin, end, spacing


@triton.jit
def _listed(listing, position, length):
    return tl.load(listing + position, mask=position < length, other=0)


@triton.jit
def _unused_rows(listing, length, code):
    """The rows to skip before the first of a class: often all, where the labels are sorted."""
    first, top = length, length * 0
    while (first == length) & (top < length):
        position = top + tl.arange(0, 512)
        own = _listed(listing, position, length) == code
        first = tl.minimum(length, tl.min(tl.where(own, position, length)))
        top += 512
    # Whole lines of the cache, which keeps the loads along a column aligned.
    return tl.where(first == length, length, first // 64 * 64)


@triton.jit
def _fetch(origin, wanted, row_stride, weights, target, entry, position, stretch):
    """A tile of X in its own dtype, which of its rows count, and their weights and targets.

    What does not count is not read, and comes as 0.
    """
    begin, length, code, scan = stretch
    # -scan has all bits set or none: in class order, every entry is of the class.
    live = (position < length) & ((entry.to(tl.int32) ^ code) & -scan == 0)
    row = tl.where(scan == 0, entry, begin + position)
    x = tl.load(origin + row * row_stride, mask=wanted & live, other=0)
    w = live.to(tl.float32)
    if weights is not None:
        w = tl.load(weights + row, mask=live, other=0.0)
    t = w
    if target is not None:
        t = tl.load(target + row, mask=live, other=0.0)
    return x, live, w, t


@triton.jit
def _comparable(x):
    """x in the narrowest type that holds it and compares quickly."""
    if x.dtype == tl.bfloat16:
        x = (x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif x.dtype == tl.float16:
        x = x.to(tl.float32)
    elif x.dtype.primitive_bitwidth < 32:
        x = x.to(tl.int32)
    return x


@triton.jit
def _centre(count, shift, linear, COUNTS: tl.constexpr):
    """The mean as a shift: finite, and whole for counts."""
    mean = shift + linear / tl.where(count > 0, count, 1.0)
    if COUNTS:
        mean = tl.floor(mean)
    return tl.where(tl.abs(mean) < INF, mean, 0.0)


@triton.jit(
    do_not_specialize=[
        "row_groups", "column_stride", "n", "groups", "classes", "pieces", "log_length", "scan"
    ],
    do_not_specialize_on_alignment=["listing", "bounds", "weights", "target"],
)  # fmt: skip
def sum_pieces(
    X, row_groups: tl.int64, column_stride: tl.int64, weights, target, listing, bounds, parts,
    n: tl.int64, groups: tl.int64, classes: tl.int64, pieces: tl.int64, log_length: tl.int64,
    scan: tl.int32, COUNTS: tl.constexpr, OMIT: tl.constexpr, ADJACENT: tl.constexpr,
    GROUP: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Writes the sums of one piece and one block of columns to ``parts``, (pieces, fields, d).

    d and the row stride come in units of ``GROUP``, so the compiler knows how wide to load.
    """
    d, row_stride = groups * GROUP, row_groups * GROUP
    program, blocks = tl.program_id(0).to(tl.int64), (d + (COLUMNS - 1)) // COLUMNS
    # Programs that run at the same time read neighbouring memory, or the same lines of the cache.
    if ADJACENT:
        piece, block = program // blocks, program % blocks
    else:
        piece, block = program % pieces, program // pieces
    code, rank, begin, end, _ = _locate(piece, bounds, n, classes, log_length, scan)
    begin += rank << log_length
    if begin >= end:
        return
    length = tl.minimum(end - begin, (piece * 0 + 1) << log_length).to(tl.int32)
    if (scan != 0) & (classes > 1):
        skipped = _unused_rows(listing + begin, length, code)
        begin, length = begin + skipped, length - skipped
    listing += begin
    stretch = (begin, length, code.to(tl.int32), scan)

    column = block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    wanted, lane = column < d, tl.arange(0, ROWS)[:, None]
    origin = X + (column if ADJACENT else column * column_stride)
    # Sums over rows alone are the same for all columns, unless entries are omitted.
    SHARED: tl.constexpr = COLUMNS if OMIT else 1
    # Without weights a lane counts whole rows, far fewer than 2^24.
    TALLY: tl.constexpr = tl.float32 if weights is None else tl.float64

    # The shift is a value that counts, so that equal values sum to exactly zero.
    shift = tl.full((1, COLUMNS), -INF, tl.float64)
    y_shift = tl.full((1, SHARED), -INF, tl.float64)
    at, missing = length * 0, length
    while (missing != 0) & (at < length):
        entry = _listed(listing, at + lane, length)
        x, live, _w, t = _fetch(
            origin, wanted, row_stride, weights, target, entry, at + lane, stretch
        )
        value = _comparable(x).to(tl.float64)
        if OMIT:
            live = live & (value == value)
        value = tl.where(live, tl.where(tl.abs(value) < INF, value, 0.0), -INF)
        shift = tl.where(shift > -INF, shift, tl.max(value, 0, keep_dims=True))
        if target is not None:
            seen = tl.max(tl.where(live, t, -INF), 0, keep_dims=True)
            y_shift = tl.where(y_shift > -INF, y_shift, seen)
        missing = tl.max((shift == -INF).to(tl.int32))
        at += ROWS
    shift, y_shift = tl.where(shift > -INF, shift, 0.0), tl.where(y_shift > -INF, y_shift, 0.0)
    if COUNTS:
        shift = tl.floor(shift)

    passes = tl.full((), PASSES, tl.int32)
    while passes > 0:
        counts = tl.full((ROWS, SHARED), 0, TALLY)
        linears = tl.full((ROWS, COLUMNS), 0, tl.float64)
        seconds = tl.full((ROWS, COLUMNS), 0, TALLY if COUNTS else tl.float64)
        y_linears = tl.full((ROWS, SHARED), 0, tl.float64)
        y_squares, crosses = y_linears, linears
        # The listing is read one step ahead, so that DEPTH loads of X are in flight at once.
        entries = ()
        for k in tl.static_range(DEPTH):
            entries += (_listed(listing, k * ROWS + lane, length),)
        for top in _range(0, length, DEPTH * ROWS):
            tiles, following = (), ()
            for k in tl.static_range(DEPTH):
                position = top + k * ROWS + lane
                tile = _fetch(
                    origin, wanted, row_stride, weights, target, entries[k], position, stretch
                )
                tiles += (tile,)
                following += (_listed(listing, position + DEPTH * ROWS, length),)
            entries = following
            for k in tl.static_range(DEPTH):
                stored, present, weight, y = tiles[k]
                narrow = _comparable(stored)
                if OMIT:
                    present = present & (narrow == narrow)
                    narrow, weight = tl.where(present, narrow, 0), tl.where(present, weight, 0.0)
                # What is absent is 0 already, so that this masks the difference at no cost.
                z = tl.fma(
                    tl.where(present, -1.0, 0.0).to(tl.float64), shift, narrow.to(tl.float64)
                )
                wz = z if weights is None else weight * z
                counts += weight
                linears += wz
                if COUNTS:
                    seconds += tl.where(narrow < 0, -INF, tl.where(narrow > 0, weight, 0.0))
                else:
                    seconds = tl.fma(wz, z, seconds)
                if target is not None:
                    u = tl.where(present, y - y_shift, 0.0)
                    wu = u if weights is None else weight * u
                    y_linears += wu
                    y_squares = tl.fma(wu, u, y_squares)
                    crosses = tl.fma(wz, u, crosses)

        count = tl.sum(counts.to(tl.float64), 0, keep_dims=True)
        linear = tl.sum(linears, 0, keep_dims=True)
        second = tl.sum(seconds.to(tl.float64), 0, keep_dims=True)
        fields = (count, shift, linear, second)
        mean = _centre(count, shift, linear, COUNTS)
        if COUNTS:
            lost = tl.abs(shift) > TOLERATED * (tl.abs(mean) + 1)
        else:
            lost = linear * (linear / count) > (1 - 1 / TOLERATED) * second
        shift = tl.where(lost, mean, shift)
        if target is not None:
            y_linear = tl.sum(y_linears, 0, keep_dims=True)
            y_square = tl.sum(y_squares, 0, keep_dims=True)
            fields += (y_shift, y_linear, y_square, tl.sum(crosses, 0, keep_dims=True))
            y_lost = y_linear * (y_linear / count) > (1 - 1 / TOLERATED) * y_square
            y_shift = tl.where(y_lost, _centre(count, y_shift, y_linear, False), y_shift)
            lost = lost | y_lost
        passes = tl.where(tl.max(lost.to(tl.int32)) > 0, passes - 1, 0)
        for k in tl.static_range(len(fields)):
            tl.store(parts + (piece * len(fields) + k) * d + column, fields[k], mask=wanted)


@triton.jit
def _moved(sums, shift, y_shift, COUNTS: tl.constexpr):
    """The same sums around other shifts."""
    count, step = sums[0], shift - sums[1]
    linear = sums[2] - count * step
    moved = (count, shift, linear, sums[3] if COUNTS else sums[3] - step * (sums[2] + linear))
    if len(sums) > 4:
        y_step = y_shift - sums[4]
        y_linear = sums[5] - count * y_step
        y_square = sums[6] - y_step * (sums[5] + y_linear)
        moved += (y_shift, y_linear, y_square, sums[7] - step * sums[5] - y_step * linear)
    return moved


@triton.jit
def _merged(a, b, COUNTS: tl.constexpr):
    """The sums of both, around the mean of the heavier."""
    heavy = ()
    for k in tl.static_range(len(a)):
        heavy += (tl.where(a[0] >= b[0], a[k], b[k]),)
    shift = _centre(heavy[0], heavy[1], heavy[2], COUNTS)
    y_shift = shift
    if len(a) > 4:
        y_shift = _centre(heavy[0], heavy[4], heavy[5], False)
    a, b = _moved(a, shift, y_shift, COUNTS), _moved(b, shift, y_shift, COUNTS)
    both = ()
    for k in tl.static_range(len(a)):
        both += (a[k] if k == 1 or k == 4 else a[k] + b[k],)
    return both


@triton.jit(
    do_not_specialize=["n", "d", "classes", "log_length", "scan", "gap", "span"],
    do_not_specialize_on_alignment=["bounds"],
)
def merge_pieces(
    parts, bounds, sums, earlier, n: tl.int64, d: tl.int64, classes: tl.int64,
    log_length: tl.int64, scan: tl.int32, gap: tl.int64, span: tl.int64, COUNTS: tl.constexpr,
    OMIT: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """One level of a tree: merges every ``gap``-th of ``span`` pieces into the first of them.

    The level whose span covers all rows adds to ``sums`` instead. It reads their count from
    ``earlier``, since one block of columns may write a count that the others still need.
    """
    program, blocks = tl.program_id(0).to(tl.int64), (d + (COLUMNS - 1)) // COLUMNS
    piece, column = program // blocks, program % blocks * COLUMNS + tl.arange(0, COLUMNS)
    code, rank, begin, end, spacing = _locate(piece, bounds, n, classes, log_length, scan)
    left = tl.minimum(((end - begin - 1) >> log_length) + 1 - rank, span)
    last = ((n - 1) >> log_length) < span
    if (rank % span != 0) | (left <= tl.where(last, 0, gap)):
        return

    FIELDS: tl.constexpr = len(sums)
    wanted, own = column < d, parts + piece * FIELDS * d + column
    total = ()
    for k in tl.static_range(FIELDS):
        total += (tl.load(own + k * d, mask=wanted, other=0.0),)
    step = piece * 0 + gap
    while step < left:
        part = ()
        for k in tl.static_range(FIELDS):
            part += (tl.load(own + (step * spacing * FIELDS + k) * d, mask=wanted, other=0.0),)
        total = _merged(total, part, COUNTS)
        step += gap

    if last:
        cell, filled = code * d + column, wanted & (total[0] > 0)
        tally = cell if OMIT else code + column * 0
        state = (tl.load(earlier + tally, mask=filled, other=0.0),)
        for k in tl.static_range(1, FIELDS):
            state += (tl.load(sums[k] + cell, mask=filled, other=0.0),)
        state = _merged(state, total, COUNTS)
        tl.store(sums[0] + tally, state[0], mask=filled if OMIT else filled & (column == 0))
        for k in tl.static_range(1, FIELDS):
            tl.store(sums[k] + cell, state[k], mask=filled)
    else:
        for k in tl.static_range(FIELDS):
            tl.store(own + k * d, total[k], mask=wanted)
