"""The F-score in a form that is safe to train on.

A training step calls it on a small batch, where each operation and each wait for the device shows.
So its gradient is written out, and under ``torch.compile`` the pass over X is one operator.
"""

from math import inf
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xfscore._core.arithmetic import at_heaviest
from xfscore._core.arrays import Array, replace_where, untraced
from xfscore._engines import Engine
from xfscore._reductions import gradients
from xfscore._reductions.moments import Moments
from xfscore._state.settings import NanPolicy
from xfscore.torch import _moments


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
    request = _moments.Request(X, y, sample_weight, classes, ignore_index, nan_policy, engine)
    dtype = torch.promote_types(X.dtype, torch.float32)
    if torch.compiler.is_compiling() and _moments.is_traceable(request):
        return _Terms.of(_moments.traced(request), eps, sample_weight is not None).loss(dtype)
    return _eager(request, eps, dtype)


@untraced
def _eager(request: _moments.Request, eps: float, dtype: torch.dtype) -> Tensor:
    with np.errstate(all="ignore"):
        if (found := _moments.eager(request)) is None:
            return gradients.stored(request.X)[0][:0].sum(dtype=dtype)
        return _Loss.apply(*found, eps, dtype)


def _minus_product(a: Array, b: Array, c: Array) -> Array:
    return torch.addcmul(a, b, c, value=-1) if isinstance(a, Tensor) else a - b * c


def _minus_quotient(a: Array, b: Array, c: Array) -> Array:
    return torch.addcdiv(a, b, c, value=-1) if isinstance(a, Tensor) else a - b / c


class _Terms(NamedTuple):
    """The steps from the moments to the loss. A class has a vote if it has more than one row.

    They are NumPy arrays for a CPU tensor, where those are the quicker.
    """

    # For each class: whether it has no vote, and its size n_c and n_c - 1, both infinite if so.
    is_small: Array
    size: Array
    dof: Array
    # For each class and feature: m_c - shift, and m_c - m, which is 0 without a vote.
    offset: Array
    deviation: Array
    # For each feature: the rows in classes with a vote, B + W + eps, and its loss.
    n: Array
    total: Array
    losses: Array
    # Whether at least two classes have a vote.
    compares: Array

    @classmethod
    def of(cls, sums: Moments, eps: float, weighted: bool) -> "_Terms":
        is_small = sums.count <= _moments.single_row(sums.count, weighted)
        size = replace_where(sums.count, is_small, inf)
        # Next to nothing, rather than 0, keeps n a safe denominator.
        count = replace_where(sums.count, is_small, 1e-300 if size.dtype.itemsize == 8 else 1e-37)
        n, offset, dof = count.sum(0), sums.sum_z / size, size - 1
        # The shifts are subtracted first, so that a large offset takes no digits.
        centred = sums.shift - at_heaviest(count, sums.shift) + offset
        deviation = _minus_quotient(centred, (count * centred).sum(0), n)
        deviation = replace_where(deviation, is_small, 0.0)
        scatter = _minus_product(sums.sum_z2, sums.sum_z, offset)
        between, within = (deviation * deviation).sum(0), (scatter / dof).sum(0) + eps
        total = between + within
        never_votes = is_small if is_small.shape[1] == 1 else is_small.all(1)
        compares = never_votes.sum() < len(size) - 1
        return cls(is_small, size, dof, offset, deviation, n, total, within / total, compares)

    def loss(self, dtype: torch.dtype) -> Tensor:
        if not isinstance(self.losses, Tensor):
            return torch.scalar_tensor(
                self.losses.sum() / len(self.losses) * self.compares, dtype=dtype, device="cpu"
            )
        return self.losses.mean(dtype=dtype) * self.compares

    def lines(self, shift: Array, upstream: Tensor, eps: float) -> gradients.Lines:
        """The gradient, by the chain rule. For a row x of class c, and with T = B + W + eps:

        - the loss has the derivatives (1 - loss) / T in W, and -loss / T in B;
        - W has 2 (x - m_c) / (n_c - 1) in x;
        - B has 2 ((m_c - m) / n_c - sum_k (m_k - m) / n) in x.
        """
        factor = upstream if isinstance(self.total, Tensor) else upstream.item()
        common = factor * self.compares * (2 / len(self.total)) / self.total
        by_between = self.losses * common
        slope = (common - by_between) / self.dof
        pull = _minus_quotient(self.deviation.sum(0) / self.n, self.deviation, self.size)
        level = replace_where(by_between * pull, self.is_small, 0.0)
        # With such an eps, float32 holds the scale.
        scale = self.total.rsqrt() if isinstance(self.total, Tensor) and eps > 1e-70 else None
        return gradients.Lines(shift, self.offset, level, slope, scale=scale)


class _Loss(torch.autograd.Function):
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
        ctx.terms = _Terms.of(sums, eps, source.rows.weights is not None)
        return ctx.terms.loss(dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None, None]:
        (values,), source, sums, terms = ctx.saved_tensors, ctx.source, ctx.sums, ctx.terms
        if torch.is_grad_enabled():  # A second derivative follows the terms back to X.
            sums = gradients.attach(values, source, sums)
            terms = _Terms.of(sums, ctx.eps, source.rows.weights is not None)
        with np.errstate(all="ignore"):
            lines = terms.lines(sums.shift, upstream, ctx.eps)
        return gradients.along_lines(values, source, lines), None, None, None, None
