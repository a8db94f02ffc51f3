"""The F-score in a form that is safe to train on.

A training step calls it on a small batch, where each operation and each wait for the device shows.
So its gradient is written out, in one of three ways:

- under ``torch.compile``, the moments come from one operator, and autograd follows `Terms`;
- a plain minibatch on the host takes the two kernels of `_loss_kernels`;
- any other batch takes an engine's moments, and the lines that `Terms` makes of them.
"""

from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xfscore._core.arithmetic import has_finite_sum
from xfscore._core.arrays import untraced, view_tensor
from xfscore._core.extras import imported
from xfscore._engines import Engine
from xfscore._reductions import gradients
from xfscore._reductions.moments import Moments
from xfscore._state.settings import NanPolicy
from xfscore.torch._loss_terms import Ratio, Terms
from xfscore.torch._moments import Minibatch, Request
from xfscore.torch._moments_operator import is_traceable, traced_moments

# The kernels take a batch of up to so many entries, or one with so few rows in a class.
# Beyond both, the Numba engine reads X more quickly, and the tables of sums are small beside it.
_SMALL_ENTRIES, _FEW_ROWS_PER_CLASS = 1 << 20, 16
# They sum around a class's first row, which may cancel a factor of up to the number of rows.
_MOST_ROWS = 1 << 14


def fscore_loss(
    X: Tensor,
    y: Any,
    *,
    eps: float = 1e-6,
    classes: Any = None,
    sample_weight: Any = None,
    ignore_index: Any = -100,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Tensor:
    """A loss between 0 and 1 that falls as the features' F-scores rise.

    The mean over features of ``(W + eps) / (B + W + eps)``, where `xfscore.fscore` is ``B / W``.
    Classes of one row are left out. With fewer than two classes left, the loss is a zero that is
    attached to the graph.

    Parameters
    ----------
    X : Tensor of shape (n, ...)
        The features.
    y : array-like of shape (n,)
        The class of each row. With several axes, they are X's leading axes.
    eps : float
        A positive variance, below which a feature counts as constant. It bounds the gradient.
    classes : collection of labels, optional
        All labels that may occur, such as ``range(10)``. With integers here and in y, the loss
        compiles as one graph, and under ``nan_policy="propagate"`` it does not wait for a GPU.
        What would have been refused then makes it NaN.
    sample_weight : array-like of y's shape, optional
        How many times each row counts.
    ignore_index : label, optional
        Rows with this label are left out, whatever they hold.
    nan_policy : {"raise", "propagate", "omit"}
        Refuse NaN and infinity in X, give a NaN loss and gradient, or leave NaN entries out.
    engine : {"portable", "numba", "triton"}, optional
        Forces an engine for the forward pass.

    Returns
    -------
    Tensor
        A scalar on X's device: float64 if X is, and otherwise float32.

    Examples
    --------
    >>> import torch
    >>> from xfscore.torch import fscore_loss
    >>> X = torch.tensor([[1.0], [2], [3], [5], [6], [7]], requires_grad=True)
    >>> loss = fscore_loss(X, [0, 0, 0, 1, 1, 1])
    >>> loss.backward()
    >>> loss.detach(), X.grad[:3, 0]
    (tensor(0.2000), tensor([-0.0533,  0.0267,  0.1067]))
    """
    if not isinstance(X, Tensor):
        raise TypeError(f"X is a {type(X).__name__}. Pass a tensor, or use xfscore.fscore.")
    if not 0 < eps < inf:
        raise ValueError(f"eps={eps!r} leaves constant features undefined. Pass a positive number.")
    request = Request(X, y, sample_weight, classes, ignore_index, nan_policy, engine)
    dtype = torch.promote_types(X.dtype, torch.float32)
    if torch.compiler.is_compiling() and is_traceable(request):
        return Terms.of(traced_moments(request), eps, sample_weight is not None).loss(dtype)
    return _eager(request, eps, dtype)


@untraced
def _eager(request: Request, eps: float, dtype: torch.dtype) -> Tensor:
    with np.errstate(all="ignore"):
        if (minibatch := Minibatch.of(request)) is None:
            return _zero(request.X, dtype)
        if _suits_kernels(minibatch):
            X = request.X.to(dtype).contiguous()
            matrix = view_tensor(X).reshape(minibatch.batch.X.shape)
            spread = imported("xfscore.torch._loss_kernels").BatchSpread.of(matrix, minibatch.rows)
            if has_finite_sum(spread.within):  # Else the moments name the fault, or propagate it.
                return _FromSpread.apply(X, spread, eps) if spread.compares else _zero(X, dtype)
        return _FromMoments.apply(*minibatch.moments(), eps, dtype)


def _zero(X: Tensor, dtype: torch.dtype) -> Tensor:
    """A zero that is attached to X's graph."""
    return gradients.stored(X)[0][:0].sum(dtype=dtype)


def _suits_kernels(minibatch: Minibatch) -> bool:
    X, settings, batch, engine, rows = minibatch
    if engine != "numba" or rows is None or rows.weights is not None or settings.reduction.omit:
        return False
    n, d = batch.X.shape
    if X.layout != torch.strided or not X.is_floating_point() or n > _MOST_ROWS:
        return False
    if n * d <= _SMALL_ENTRIES:
        return True
    needs_no_copy = X.is_contiguous() and X.itemsize >= 4
    return needs_no_copy and n <= _FEW_ROWS_PER_CLASS * rows.n_classes


class _FromSpread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, X: Tensor, spread: Any, eps: float) -> Tensor:
        ctx.save_for_backward(X)
        ctx.spread, ctx.eps, ctx.ratio = spread, eps, Ratio.of(spread.between, spread.within, eps)
        return ctx.ratio.mean(X.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (X,), spread = ctx.saved_tensors, ctx.spread
        if torch.is_grad_enabled():  # A second derivative needs the moments.
            matrix = X.reshape(spread.shape)
            minibatch = Minibatch.of(Request(matrix, spread.codes(), ignore_index=-1))
            assert minibatch is not None
            loss = _FromMoments.apply(*minibatch.moments(), ctx.eps, X.dtype)
            (gradient,) = torch.autograd.grad(loss, matrix, upstream, create_graph=True)
            return gradient.view(X.shape), None, None
        gradient = X.new_empty(X.shape)
        matrix, out = (view_tensor(t).reshape(spread.shape) for t in (X.contiguous(), gradient))
        with np.errstate(all="ignore"):
            spread.gradient(matrix, *ctx.ratio.derivatives(upstream.item()), out)
        return gradient, None, None


class _FromMoments(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        source: gradients.Source,
        sums: Moments,
        eps: float,
        dtype: torch.dtype,
    ) -> Tensor:
        ctx.save_for_backward(values)
        ctx.source, ctx.sums, ctx.eps = source, sums, eps
        ctx.terms = Terms.of(sums, eps, source.rows.weights is not None)
        return ctx.terms.loss(dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None, None]:
        (values,), source, sums, terms = ctx.saved_tensors, ctx.source, ctx.sums, ctx.terms
        if torch.is_grad_enabled():  # A second derivative follows the terms back to X.
            sums = gradients.attach(values, source, sums)
            terms = Terms.of(sums, ctx.eps, source.rows.weights is not None)
        with np.errstate(all="ignore"):
            lines = terms.lines(sums.shift, upstream, ctx.eps)
        return gradients.along_lines(values, source, lines), None, None, None, None
