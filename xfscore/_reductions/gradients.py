"""The sums as a differentiable function of a tensor X, so that autograd can follow the formulas.

The engines have already computed the sums. With the shifts held constant, a row of class c with
weight w and target t gets the gradient

    w * (g_sum_z[c] + 2 * g_sum_z2[c] * (x - shift[c]) + g_cross * (t - y_shift)).
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import place_of
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, dense, sparse
from xfscore._reductions.base import Sums, map_fields

_VARYING = ("sum_z", "sum_z2", "cross")


class _Source(NamedTuple):
    """What the sums were taken over."""

    sums: Any
    # The code of a row that is left out is K.
    rows: Rows
    omit: bool
    # Whether some entries are left out, and so may hold anything.
    leaves_out: bool
    # How many of X's axes count rows.
    lead: int
    # For the stored values of a sparse X: the row and the column of each.
    entries: tuple[Tensor, Tensor] | None


def stored(X: Tensor) -> tuple[Tensor, Tensor | None]:
    """The values that X holds, attached to its graph, and their coordinates if it is sparse."""
    if X.layout == torch.strided:
        return X, None
    X = X.to_sparse_coo().coalesce()
    return X.values(), X.indices()


def attach(X: Tensor, batch: Batch, rows: Rows, sums: Any, omit: bool) -> Sums:
    """The sums of X's rows as tensors whose gradient flows to X; unchanged under ``no_grad``."""
    if not torch.is_grad_enabled():
        return sums
    place, leaves_out = place_of(X), omit or bool((rows.codes < 0).any())
    sums = map_fields(lambda field: place.put(field, place.real), sums)
    # Copies, since the caller may write to y or the weights before the backward pass.
    rows = Rows(
        place.put(rows.codes % (rows.n_classes + 1), place.index),
        rows.n_classes,
        *(
            v if v is None else place.put(v, place.real).clone()
            for v in (rows.weights, rows.target)
        ),
    )
    lead = max(X.ndim - len(batch.features.shape), 1)
    values, coordinates = stored(X)
    entries = None if coordinates is None else sparse.from_coordinates(coordinates, X.shape, lead)
    varying = _Summed.apply(values, _Source(sums, rows, omit, leaves_out, lead, entries))
    return sums._replace(**dict(zip(_VARYING, varying, strict=False)))


class _Summed(torch.autograd.Function):
    """The backward pass uses differentiable operations only, which gives second derivatives."""

    @staticmethod
    def forward(ctx: Any, X: Tensor, source: _Source) -> tuple[Tensor, ...]:
        ctx.save_for_backward(X)
        ctx.source, sums = source, source.sums
        # New tensor objects, or the graph would hold its own outputs and never be freed.
        return tuple(getattr(sums, name).detach() for name in _VARYING if name in sums._fields)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        (X,), source = ctx.saved_tensors, ctx.source
        n, (classes, d) = len(source.rows.codes), source.sums.shift.shape
        if source.entries is not None:
            return _Line(source, False, *upstream).at(X, *source.entries), None
        # Recorded block by block, a second derivative would copy all of X for each.
        if n * d < 1 << 16 or torch.is_grad_enabled():
            line = _Line(source, False, *upstream)
            return line.at(X.reshape(n, d), slice(None)).reshape(X.shape), None
        line = _Line(source, X.dtype != torch.float64 and n > 4 * classes, *upstream)
        # Blocks that stay in the host's cache, or that keep a device busy.
        height = max((1 << (17 if X.is_cpu else 22)) // d, 1)
        gradient, top = X.new_empty((n, d)), 0
        for slab in dense.slabs(X, source.lead, 0, n, height):
            x = slab.reshape(-1, d)
            span = slice(top, top := top + len(x))
            line.at(x, span, out=gradient[span])
        return gradient.view(X.shape), None


class _Line:
    """The gradient as ``level + slope * (x * scale + start)``, with tables by class and feature.

    ``narrow`` spends some work on the tables, so that float32 serves for the entries.
    """

    def __init__(
        self,
        source: _Source,
        narrow: bool,
        level: Tensor,
        square: Tensor,
        cross: Tensor | None = None,
    ) -> None:
        sums, (codes, n_classes, weights, target) = source.sums, source.rows
        centre, slope, scale = sums.shift, 2 * square, sums.shift.new_ones(sums.shift.shape[1])
        dtype = torch.float32 if narrow else centre.dtype
        if narrow:
            # Around the rounded mean of its class, x loses no digits to an offset.
            centre = (
                (sums.shift + sums.sum_z / safe_denominator(sums.count)).float().to(centre.dtype)
            )
            level = level + slope * (centre - sums.shift)
            # The slope goes with 1 / variance, which float32 may not hold. A power of two hands
            # half of its exponent to x, and rounds nothing.
            scale = slope.abs().amax(0).log2().nan_to_num(0, 0, 0).div(2).round()
            scale = scale.clamp(-126, 126).exp2()
            centre, slope = centre * scale, slope / scale
        if cross is not None and target is not None:
            # Each feature may have its own y_shift, but the rows' targets need a common one.
            middle = sums.y_shift[0, sums.count[0].argmax()]
            level = level + cross * (middle - sums.y_shift)
            target = torch.where(codes == 0, target - middle, 0)
            unit = safe_denominator(target.abs().max())  # Brings any target into float32's range.
            self.cross, target = (cross[0] * unit).to(dtype), (target / unit).to(dtype)
        tables = torch.stack([-centre, slope, level]).to(dtype)
        if source.leaves_out:
            tables = torch.nn.functional.pad(tables, (0, 0, 0, 1))
        self.tables, self.scale, self.source = tables.unbind(), scale.to(dtype), source
        self.rows = Rows(codes, n_classes, None if weights is None else weights.to(dtype), target)

    def at(self, x: Tensor, row: Any, column: Any = None, out: Any = None) -> Tensor:
        """The gradient of a block of rows, or of single entries with their rows and columns."""
        codes, _, weights, target = self.rows.take(row)
        block = column is None
        if block:
            weights, target = (v if v is None else v[:, None] for v in (weights, target))
            column = slice(None)

        def spread(table: Tensor) -> Tensor:
            if not block:
                return table[codes, column]
            return table.index_select(0, codes) if len(table) > 1 else table

        # In place, with one temporary at a time: the allocator would hand several back to the
        # system after each block, and their page faults cost more than the arithmetic.
        start, slope, level = self.tables
        direct = out is not None and out.dtype == start.dtype
        gradient = torch.addcmul(spread(start), x, self.scale[column], out=out if direct else None)
        if self.source.leaves_out:
            gradient.nan_to_num_(0, 0, 0)
        gradient.mul_(spread(slope)).add_(spread(level))
        if target is not None:
            gradient.addcmul_(target, self.cross[column])
        if weights is not None:
            gradient.mul_(weights)
        if self.source.omit:
            gradient.masked_fill_(x.isnan(), 0)
        return gradient.to(x.dtype) if out is None or direct else out.copy_(gradient)
