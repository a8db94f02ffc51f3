"""The steps from the moments of a batch to the loss, and back to the lines of its gradient.

A class votes if it has more than one row. For a CPU tensor the arrays are NumPy's, which is the
quicker on small input. On a device each operation is a launch, so they are fused where torch can.
"""

from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xfscore._core.arithmetic import at_heaviest
from xfscore._core.arrays import Array, replace_where
from xfscore._reductions.gradients import Lines
from xfscore._reductions.moments import Moments
from xfscore.torch._moments import single_row_limit

# From this eps on, float32 holds 1 / sqrt(B + W + eps).
_LEAST_EPS_FOR_FLOAT32 = 1e-70


class Ratio(NamedTuple):
    """For each feature: T = B + W + eps, and its loss (W + eps) / T."""

    total: Array
    losses: Array

    @classmethod
    def of(cls, between: Array, within: Array, eps: float) -> "Ratio":
        within = within + eps
        total = between + within
        return cls(total, within / total)

    def mean(self, dtype: torch.dtype) -> Tensor:
        if isinstance(self.losses, Tensor):
            return self.losses.mean(dtype=dtype)
        return torch.scalar_tensor(self.losses.sum() / len(self.losses), dtype=dtype, device="cpu")

    def derivatives(self, factor: Any) -> tuple[Array, Array]:
        """``factor`` times those of the mean: -loss / (d T) in B, and (1 - loss) / (d T) in W."""
        negated = factor * (-1 / len(self.total)) / self.total
        by_between = self.losses * negated
        return by_between, by_between - negated


class Terms(NamedTuple):
    # For each class: whether it has no vote, and its size n_c and n_c - 1, both infinite if so.
    is_small: Array
    size: Array
    dof: Array
    # For each class and feature: m_c - shift, and m_c - m, which is 0 without a vote.
    offset: Array
    deviation: Array
    # The rows in the classes that vote.
    n: Array
    ratio: Ratio
    # Whether at least two classes vote.
    compares: Array

    @classmethod
    def of(cls, sums: Moments, eps: float, weighted: bool) -> "Terms":
        is_small = sums.count <= single_row_limit(sums.count, weighted)
        size = replace_where(sums.count, is_small, inf)
        # Next to nothing, rather than 0, keeps n a safe denominator.
        count = replace_where(sums.count, is_small, 1e-300 if size.dtype.itemsize == 8 else 1e-37)
        n, offset, dof = count.sum(0), sums.sum_z / size, size - 1
        # The shifts are subtracted first, so that a large offset takes no digits.
        centred = sums.shift - at_heaviest(count, sums.shift) + offset
        deviation = _minus_quotient(centred, (count * centred).sum(0), n)
        deviation = replace_where(deviation, is_small, 0.0)
        scatter = _minus_product(sums.sum_z2, sums.sum_z, offset)
        ratio = Ratio.of((deviation * deviation).sum(0), (scatter / dof).sum(0), eps)
        never_votes = is_small if is_small.shape[1] == 1 else is_small.all(1)
        compares = never_votes.sum() < len(size) - 1
        return cls(is_small, size, dof, offset, deviation, n, ratio, compares)

    def loss(self, dtype: torch.dtype) -> Tensor:
        mean = self.ratio.mean(dtype)
        if isinstance(self.compares, Tensor):
            return mean * self.compares
        return mean if self.compares else mean * 0  # A NaN stays one.

    def lines(self, shift: Array, upstream: Tensor, eps: float) -> Lines:
        """The gradient, by the chain rule. In a row x of class c:

        - W has the derivative 2 (x - m_c) / (n_c - 1);
        - B has 2 ((m_c - m) / n_c - sum_k (m_k - m) / n).
        """
        total = self.ratio.total
        factor = upstream if isinstance(total, Tensor) else upstream.item()
        by_between, by_within = self.ratio.derivatives(2 * factor * self.compares)
        pull = _minus_quotient(self.deviation / self.size, self.deviation.sum(0), self.n)
        level = replace_where(by_between * pull, self.is_small, 0.0)
        has_scale = isinstance(total, Tensor) and eps > _LEAST_EPS_FOR_FLOAT32
        scale = total.rsqrt() if has_scale else None
        return Lines(shift, self.offset, level, by_within / self.dof, scale=scale)


def _minus_product(a: Array, b: Array, c: Array) -> Array:
    return torch.addcmul(a, b, c, value=-1) if isinstance(a, Tensor) else a - b * c


def _minus_quotient(a: Array, b: Array, c: Array) -> Array:
    return torch.addcdiv(a, b, c, value=-1) if isinstance(a, Tensor) else a - b / c
