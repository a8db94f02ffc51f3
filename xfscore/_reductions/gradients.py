"""The gradient in a tensor X of anything that is computed from its moments.

The engines have already computed the sums. With the shifts held constant, a row of class c with
weight w and target t gets the gradient

    w * (g_sum_z[c] + 2 * g_sum_z2[c] * (x - shift[c]) + g_cross * (t - y_shift)),

a line in x for each class and feature. `attach` lets autograd find those lines from a formula, and
`along_lines` evaluates them.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import Array, copied, to_host
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, dense, sparse
from xfscore._reductions.base import Sums

_VARYING = ("sum_z", "sum_z2", "cross")
# With fewer entries than this, it does not pay to prepare for float32.
_FEW_ENTRIES = 1 << 14
# The entries of a block: few enough for the host's cache, or enough to keep a device busy.
_HOST_BLOCK, _DEVICE_BLOCK = 1 << 17, 1 << 23


class Source(NamedTuple):
    """What the sums were taken over. No code is negative: those of K..K+2 leave a row out."""

    rows: Rows
    omit: bool
    # Whether some rows may be left out, and so may hold anything.
    skips: bool
    # How many of X's axes count rows. None keeps X in one block, for a compiler to fuse.
    lead: int | None
    # For the stored values of a sparse X: the row and the column of each.
    entries: tuple[Tensor, Tensor] | None = None
    # An engine's quicker way to evaluate the lines on the host; `_by_kernel` calls it.
    kernel: Any = None


class Lines(NamedTuple):
    """The gradient ``w * (level + slope * (x - shift - offset) + cross * target)``.

    ``shift + offset`` is the mean. These four are (K, d), and ``cross`` is (d,).
    """

    shift: Array
    offset: Array
    level: Array
    slope: Array
    cross: Array | None = None
    # For each feature, about the root of the slope's size, if that is at hand.
    scale: Tensor | None = None


def stored(X: Tensor) -> tuple[Tensor, Tensor | None]:
    """The values that X holds, attached to its graph, and their coordinates if it is sparse."""
    if X.layout == torch.strided:
        return X, None
    X = X.to_sparse_coo().coalesce()
    return X.values(), X.indices()


def source_of(
    X: Tensor, batch: Batch, rows: Rows, omit: bool, kernel: Any, own_codes: bool = False
) -> tuple[Tensor, Source]:
    """The values that X holds, and what a backward pass needs to know of the batch read from it.

    ``own_codes`` says that the codes are a new array, and that none is negative.
    """
    # A device is not asked, since that would be a wait.
    skips = own_codes or not X.is_cpu or bool(rows.codes.min() < 0)
    # Copies, since the caller may write to y or the weights before the backward pass.
    codes = rows.codes if own_codes else rows.codes % (rows.n_classes + 1)
    rows = Rows(codes, rows.n_classes, *(v if v is None else copied(v) for v in rows[2:]))
    lead = max(X.ndim - len(batch.features.shape), 1)
    values, coordinates = stored(X)
    entries = None if coordinates is None else sparse.from_coordinates(coordinates, X.shape, lead)
    return values, Source(rows, omit, skips, lead, entries, kernel)


def _as_tensors(fields: Any) -> Any:
    """A named tuple with its NumPy arrays as tensors. Those of a CPU tensor are mostly NumPy's."""
    return type(fields)(*(torch.from_numpy(f) if isinstance(f, np.ndarray) else f for f in fields))


def attach(values: Tensor, source: Source, sums: Sums) -> Sums:
    """The sums as tensors whose gradient flows to the values; unchanged under ``no_grad``."""
    if not torch.is_grad_enabled():
        return sums
    sums = _as_tensors(sums)
    varying = _Summed.apply(values, source, sums)
    return sums._replace(**dict(zip(_VARYING, varying, strict=False)))


class _Summed(torch.autograd.Function):
    """The backward pass uses differentiable operations only, which gives second derivatives."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, source: Source, sums: Sums) -> tuple[Tensor, ...]:
        ctx.save_for_backward(values)
        ctx.source, ctx.sums = source, sums
        # New tensor objects, or the graph would hold its own outputs and never be freed.
        return tuple(getattr(sums, name).detach() for name in _VARYING if name in sums._fields)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        return through_sums(ctx.saved_tensors[0], ctx.source, ctx.sums, *upstream), None, None


def through_sums(
    values: Tensor,
    source: Source,
    sums: Sums,
    g_sum_z: Tensor,
    g_sum_z2: Tensor,
    g_cross: Tensor | None = None,
) -> Tensor:
    """The gradient of the values, from those of their sums."""
    offset, slope = sums.sum_z / safe_denominator(sums.count), 2 * g_sum_z2
    level = torch.addcmul(g_sum_z, slope, offset)
    if g_cross is not None:
        # Each feature may have its own y_shift, but the rows' targets need a common one.
        middle = sums.y_shift[0][sums.count[0].argmax(0, keepdim=True)]
        level = level + g_cross * (middle - sums.y_shift)
        rows = _as_tensors(source.rows)
        target = (rows.target - middle).masked_fill(rows.codes != 0, 0)
        unit = safe_denominator(target.abs().max())  # Brings any target into float32's range.
        source = source._replace(rows=rows._replace(target=target / unit))
        g_cross = g_cross[0] * unit
    lines = Lines(sums.shift, offset, level, slope, g_cross)
    return along_lines(values, source, lines)


def along_lines(values: Tensor, source: Source, lines: Lines) -> Tensor:
    """The gradient of each value, in its dtype. It is differentiable, if autograd is recording."""
    n, (n_classes, d) = source.rows.codes.shape[0], lines.shift.shape
    is_recorded = torch.is_grad_enabled()
    is_plain = values.dtype in (torch.float32, torch.float64) and values.is_contiguous()
    if source.kernel and is_plain and source.entries is None and not is_recorded:
        return _by_kernel(values, source, lines)
    source, lines = source._replace(rows=_as_tensors(source.rows)), _as_tensors(lines)
    if source.entries is not None:
        return _at(_Tables.of(lines, source, False), source, values, *source.entries)
    pays = n * d >= _FEW_ENTRIES and n > 4 * n_classes
    tables = _Tables.of(lines, source, values.dtype != torch.float64 and pays and not is_recorded)
    height = max((_HOST_BLOCK if values.is_cpu else _DEVICE_BLOCK) // d, 1)
    # Recorded block by block, a second derivative would copy all of X for each.
    if source.lead is None or is_recorded or n <= height:
        return _at(tables, source, values.reshape(n, d), slice(None)).reshape(values.shape)
    gradient, top = values.new_empty((n, d)), 0
    for slab in dense.slabs(values, source.lead, 0, n, height):
        x = slab.reshape(-1, d)
        span = slice(top, top := top + len(x))
        _at(tables, source, x, span, out=gradient[span])
    return gradient.view(values.shape)


def _by_kernel(values: Tensor, source: Source, lines: Lines) -> Tensor:
    def on_host(fields: Any) -> list[Any]:
        return [to_host(field) if isinstance(field, Tensor) else field for field in fields]

    shift, offset, level, slope, cross, _ = on_host(lines)
    gradient = values.new_empty(values.shape)
    X, out = (to_host(tensor).reshape(-1, shift.shape[1]) for tensor in (values, gradient))
    with np.errstate(all="ignore"):
        tables = [shift, level - slope * offset, slope]
    source.kernel(X, Rows(*on_host(source.rows)), source.omit, tables, cross, out)
    return gradient


class _Tables(NamedTuple):
    """The lines as ``level + slope * (x - centre) * scale``, in the dtype of the arithmetic."""

    # The centre, the level and the slope, as (K, 3, d), and rows of zeros for the other codes.
    by_class: Tensor
    scale: Tensor | None
    cross: Tensor | None

    @classmethod
    def of(cls, lines: Lines, source: Source, in_float32: bool) -> "_Tables":
        shift, offset, level, slope, cross, scale = lines
        if in_float32 and shift.dtype == torch.float64:
            # Around the rounded mean of its class, x loses no digits to an offset.
            mean = shift + offset
            centre = mean.float()
            level = torch.addcmul(level, slope, centre - mean)
            # The slope goes with 1 / variance, which float32 may not hold. x takes half of it.
            if scale is None:
                scale = safe_denominator(slope.abs().amax(0)).sqrt().clamp(2.0**-126, 2.0**126)
            tables, scale = torch.stack([centre, level, slope / scale], 1).float(), scale.float()
        else:
            level = torch.addcmul(level, slope, offset, value=-1)
            tables, scale = torch.stack([shift, level, slope], 1), None
        if source.skips:
            tables = torch.nn.functional.pad(tables, (0, 0, 0, 0, 0, 3))
        return cls(tables, scale, None if cross is None else cross.to(tables.dtype))


def _at(
    tables: _Tables, source: Source, x: Tensor, row: Any, column: Any = None, out: Any = None
) -> Tensor:
    """The gradient of a block of rows, or of single entries with their rows and columns."""
    codes, _, weights, target = source.rows.take(row)
    dtype, is_block = tables.by_class.dtype, column is None
    if not is_block:
        picked = tables.by_class[codes, :, column]
    elif len(tables.by_class) > 1:
        picked = tables.by_class.index_select(0, codes)
    else:
        picked = tables.by_class
    centre, level, slope = picked.unbind(1)

    def by_row(vector: Array) -> Tensor:
        return vector.to(dtype)[:, None] if is_block else vector.to(dtype)

    # In place: the allocator would hand several temporaries back to the system after each block,
    # and their page faults cost more than the arithmetic.
    writes_out = out is not None and out.dtype == dtype
    gradient = torch.sub(x, centre, out=out if writes_out else None)
    if tables.scale is not None:
        gradient.mul_(tables.scale)
    if source.skips or source.omit:
        gradient.nan_to_num_(0, 0, 0)
    gradient = torch.addcmul(
        level, gradient, slope, out=None if torch.is_grad_enabled() else gradient
    )
    if tables.cross is not None:
        gradient.addcmul_(by_row(target), tables.cross if is_block else tables.cross[column])
    if weights is not None:
        gradient.mul_(by_row(weights))
    if source.omit:
        gradient.masked_fill_(x.isnan(), 0)
    return gradient.to(x.dtype) if out is None or writes_out else out.copy_(gradient)
