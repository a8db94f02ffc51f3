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
TOLERATED_LOSS = tl.constexpr(16384.0)
# Each pass brings the shift 16 digits closer; only weights far apart need more than two.
MOST_PASSES = tl.constexpr(6)
# The positions of the fields in a tuple of sums. Counts share the first three.
COUNT, SHIFT, SUM_Z, SUM_Z2, Y_SHIFT, Y_SUM_Z, Y_SUM_Z2, CROSS = map(tl.constexpr, range(8))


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
def _load_listing(listing, position, length):
    return tl.load(listing + position, mask=position < length, other=0)


@triton.jit
def _unused_rows(listing, length, code):
    """The rows to skip before the first of a class: often all, where the labels are sorted."""
    first, top = length, length * 0
    while (first == length) & (top < length):
        position = top + tl.arange(0, 512)
        own = _load_listing(listing, position, length) == code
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
def comparable(x):
    """x in the narrowest type that holds it and compares quickly."""
    if x.dtype == tl.bfloat16:
        x = (x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif x.dtype == tl.float16:
        x = x.to(tl.float32)
    elif x.dtype.primitive_bitwidth < 32:
        x = x.to(tl.int32)
    return x


@triton.jit
def _centre(count, shift, sum_z, COUNTS: tl.constexpr):
    """The mean as a shift: finite, and whole for counts."""
    mean = shift + sum_z / tl.where(count > 0, count, 1.0)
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
    # The count and the sums of y are the same for all columns, unless entries are omitted.
    COUNT_COLUMNS: tl.constexpr = COLUMNS if OMIT else 1
    # Without weights a lane counts whole rows, far fewer than 2^24.
    COUNT_TYPE: tl.constexpr = tl.float32 if weights is None else tl.float64

    # The shift is a value that counts, so that equal values sum to exactly zero.
    shift = tl.full((1, COLUMNS), -INF, tl.float64)
    y_shift = tl.full((1, COUNT_COLUMNS), -INF, tl.float64)
    at, missing = length * 0, length
    while (missing != 0) & (at < length):
        entry = _load_listing(listing, at + lane, length)
        x, live, _w, t = _fetch(
            origin, wanted, row_stride, weights, target, entry, at + lane, stretch
        )
        value = comparable(x).to(tl.float64)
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

    passes = tl.full((), MOST_PASSES, tl.int32)
    while passes > 0:
        # Each of ROWS lanes has sums of its own, which are added up after the last row.
        counts = tl.full((ROWS, COUNT_COLUMNS), 0, COUNT_TYPE)
        sums_z = tl.full((ROWS, COLUMNS), 0, tl.float64)
        presents = tl.full((ROWS, COLUMNS), 0, COUNT_TYPE)
        sums_z2, absents = sums_z, sums_z
        y_sums_z = tl.full((ROWS, COUNT_COLUMNS), 0, tl.float64)
        y_sums_z2, crosses = y_sums_z, sums_z
        # The listing is read one step ahead, so that DEPTH loads of X are in flight at once.
        entries = ()
        for k in tl.static_range(DEPTH):
            entries += (_load_listing(listing, k * ROWS + lane, length),)
        for top in _range(0, length, DEPTH * ROWS):
            tiles, following = (), ()
            for k in tl.static_range(DEPTH):
                position = top + k * ROWS + lane
                tile = _fetch(
                    origin, wanted, row_stride, weights, target, entries[k], position, stretch
                )
                tiles += (tile,)
                following += (_load_listing(listing, position + DEPTH * ROWS, length),)
            entries = following
            for k in tl.static_range(DEPTH):
                stored, counted, weight, y = tiles[k]
                narrow = comparable(stored)
                if OMIT:
                    counted = counted & (narrow == narrow)
                    narrow, weight = tl.where(counted, narrow, 0), tl.where(counted, weight, 0.0)
                # z = x - shift, and 0 for an entry that does not count, whose x is 0 already.
                z = tl.fma(
                    tl.where(counted, -1.0, 0.0).to(tl.float64), shift, narrow.to(tl.float64)
                )
                wz = z if weights is None else weight * z
                counts += weight
                sums_z += wz
                if COUNTS:
                    presents += tl.where(narrow < 0, -INF, tl.where(narrow > 0, weight, 0.0))
                    if weights is not None:
                        absents += tl.where(narrow == 0, weight, 0.0)
                else:
                    sums_z2 = tl.fma(wz, z, sums_z2)
                if target is not None:
                    y_z = tl.where(counted, y - y_shift, 0.0)
                    y_wz = y_z if weights is None else weight * y_z
                    y_sums_z += y_wz
                    y_sums_z2 = tl.fma(y_wz, y_z, y_sums_z2)
                    crosses = tl.fma(wz, y_z, crosses)

        count = tl.sum(counts.to(tl.float64), 0, keep_dims=True)
        sum_z = tl.sum(sums_z, 0, keep_dims=True)
        fields = (count, shift, sum_z)
        mean = _centre(count, shift, sum_z, COUNTS)
        if COUNTS:
            fields += (tl.sum(presents.to(tl.float64), 0, keep_dims=True),)
            if weights is not None:
                fields += (tl.sum(absents, 0, keep_dims=True),)
            lost = tl.abs(shift) > TOLERATED_LOSS * (tl.abs(mean) + 1)
        else:
            sum_z2 = tl.sum(sums_z2, 0, keep_dims=True)
            fields += (sum_z2,)
            lost = sum_z * (sum_z / count) > (1 - 1 / TOLERATED_LOSS) * sum_z2
        shift = tl.where(lost, mean, shift)
        if target is not None:
            y_sum_z = tl.sum(y_sums_z, 0, keep_dims=True)
            y_sum_z2 = tl.sum(y_sums_z2, 0, keep_dims=True)
            fields += (y_shift, y_sum_z, y_sum_z2, tl.sum(crosses, 0, keep_dims=True))
            y_lost = y_sum_z * (y_sum_z / count) > (1 - 1 / TOLERATED_LOSS) * y_sum_z2
            y_shift = tl.where(y_lost, _centre(count, y_shift, y_sum_z, False), y_shift)
            lost = lost | y_lost
        passes = tl.where(tl.max(lost.to(tl.int32)) > 0, passes - 1, 0)
        for k in tl.static_range(len(fields)):
            tl.store(parts + (piece * len(fields) + k) * d + column, fields[k], mask=wanted)


@triton.jit
def _moved(sums, shift, y_shift, COUNTS: tl.constexpr):
    """The same sums around other shifts."""
    count, step = sums[COUNT], shift - sums[SHIFT]
    sum_z = sums[SUM_Z] - count * step
    moved = (count, shift, sum_z)
    if COUNTS:
        for k in tl.static_range(SUM_Z + 1, len(sums)):  # Presence does not depend on the shift.
            moved += (sums[k],)
    else:
        moved += (sums[SUM_Z2] - step * (sums[SUM_Z] + sum_z),)
    if len(sums) > CROSS:
        y_step = y_shift - sums[Y_SHIFT]
        y_sum_z = sums[Y_SUM_Z] - count * y_step
        y_sum_z2 = sums[Y_SUM_Z2] - y_step * (sums[Y_SUM_Z] + y_sum_z)
        cross = sums[CROSS] - step * sums[Y_SUM_Z] - y_step * sum_z
        moved += (y_shift, y_sum_z, y_sum_z2, cross)
    return moved


@triton.jit
def _merged(a, b, COUNTS: tl.constexpr):
    """The sums of both, around the mean of the heavier."""
    heavier = ()
    for k in tl.static_range(len(a)):
        heavier += (tl.where(a[COUNT] >= b[COUNT], a[k], b[k]),)
    shift = _centre(heavier[COUNT], heavier[SHIFT], heavier[SUM_Z], COUNTS)
    y_shift = shift
    if len(a) > CROSS:
        y_shift = _centre(heavier[COUNT], heavier[Y_SHIFT], heavier[Y_SUM_Z], False)
    a, b = _moved(a, shift, y_shift, COUNTS), _moved(b, shift, y_shift, COUNTS)
    both = ()
    for k in tl.static_range(len(a)):
        both += (a[k] if k == SHIFT or (k == Y_SHIFT and not COUNTS) else a[k] + b[k],)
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
        cell, filled = code * d + column, wanted & (total[COUNT] > 0)
        count_cell = cell if OMIT else code + column * 0
        state = (tl.load(earlier + count_cell, mask=filled, other=0.0),)
        for k in tl.static_range(1, FIELDS):
            state += (tl.load(sums[k] + cell, mask=filled, other=0.0),)
        state = _merged(state, total, COUNTS)
        writes_count = filled if OMIT else filled & (column == 0)
        tl.store(sums[COUNT] + count_cell, state[COUNT], mask=writes_count)
        for k in tl.static_range(1, FIELDS):
            tl.store(sums[k] + cell, state[k], mask=filled)
    else:
        for k in tl.static_range(FIELDS):
            tl.store(own + k * d, total[k], mask=wanted)
