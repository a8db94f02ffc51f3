"""The F-score in a form that is safe to train on."""

from math import inf
from typing import Any

import torch
from torch import Tensor

from xfscore._core.arrays import namespace, untraced
from xfscore._engines import Engine
from xfscore._reductions import gradients
from xfscore._reductions.base import map_fields
from xfscore._reductions.moments import MomentReduction, Moments
from xfscore._scores import summary
from xfscore._scores.anova import Spread
from xfscore._scores.classes import reject_continuous_y
from xfscore._state.settings import NanPolicy, Settings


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
    settings = Settings.read(
        MomentReduction, "classes", nan_policy=nan_policy, ignore_index=ignore_index, engine=engine
    )
    dtype, batch = torch.promote_types(X.dtype, torch.float32), settings.read_batch(X, y, None)
    targets = settings.read_targets(batch)
    if targets is None:
        return gradients.stored(X)[0][:0].sum(dtype=dtype)
    # A batch of integer labels may well hold few rows of each class.
    if targets.classes and isinstance(targets.classes[0], float):
        reject_continuous_y(targets.classes, targets.tally)
    data = summary.of_batch(settings, batch, targets, X if X.requires_grad else None)

    def formula(sums: Moments) -> tuple[Any, Any]:
        xp, has_several = namespace(sums.count), sums.count > 1
        some_empty = data.omit or not xp.all(has_several)
        if some_empty:
            sums = map_fields(lambda field: xp.where(has_several, field, 0.0), sums)
        between, within = Spread.of(sums, some_empty).unweighted()
        return (within + eps) / (between + within + eps), sums.count

    with data.place.computing():
        losses, count = data.evaluate(formula)
    xp = namespace(count)
    if xp.count_nonzero(xp.any(count > 1, axis=1)) < 2:
        return gradients.stored(X)[0][:0].sum(dtype=dtype)
    return torch.as_tensor(losses.mean(), dtype=dtype, device=X.device)
