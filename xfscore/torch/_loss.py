"""The F-score in a form that is safe to train on."""

from math import inf
from typing import Any

import torch
from torch import Tensor

from xfscore._core.arrays import namespace, untraced
from xfscore._engines import Engine
from xfscore._stats import ClassStats, NanPolicy, formulas, gradients
from xfscore._sums import each


@untraced
def fscore_loss(
    X: Tensor,
    y: Any,
    *,
    eps: float = 1e-6,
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
    stats = ClassStats(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)
    stats._add(X, y, None, differentiable=True, screen=False)
    dtype = torch.promote_types(X.dtype, torch.float32)
    sums: Any = stats._sums
    sizes = [] if sums is None else namespace(sums.count).max(sums.count, axis=1).tolist()
    if sum(size > 1 for size in sizes) < 2:
        return gradients.stored(X)[0][:0].sum(dtype=dtype)

    def formula(sums: Any) -> Any:
        xp, gaps = namespace(sums.count), stats.nan_policy == "omit" or min(sizes) < 2
        if gaps:
            several = sums.count > 1
            sums = each(lambda field: xp.where(several, field, 0.0), sums)
        between, within = formulas.fscore_parts(formulas.spread(sums, gaps))
        within = within + eps
        return within / (between + within)

    return torch.as_tensor(stats._evaluate(formula, sums).mean(), dtype=dtype, device=X.device)
