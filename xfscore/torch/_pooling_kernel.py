"""Mean and max pooling on CUDA: one pass over the output, in one launch, with no scratch memory.

The mean is summed in float64, in which equal values of a narrower type add up without rounding.
A constant channel thus stays constant, whatever the lengths of the samples.
"""

# Triton reads annotations as the types of arguments, and its own have no static meaning.
# mypy: ignore-errors

import torch
import triton
import triton.language as tl
from torch import Tensor

from xfscore._engines.triton.kernels import comparable
from xfscore._engines.triton.memory import launching

INF = tl.constexpr(float("inf"))


def pool_with_kernel(X: Tensor, pool: str, mask: Tensor | None) -> Tensor:
    """(samples, positions, channels), with any strides, as (samples, channels) in float64."""
    samples, positions, channels = X.shape
    rows = X.new_empty((samples, channels), dtype=torch.float64)
    # A tile is long in the direction in which the entries are adjacent.
    tile = (16, 64) if X.stride(2) <= X.stride(1) else (64, 16)
    mask = None if mask is None else mask.contiguous().view(torch.uint8)
    with launching(X):
        _pool[(samples * triton.cdiv(channels, tile[1]),)](
            X, mask, rows, positions, channels, *X.stride(),
            MAX=pool == "max", POSITIONS=tile[0], CHANNELS=tile[1], enable_fp_fusion=False,
        )  # fmt: skip
    return rows


@triton.jit(do_not_specialize=["positions"])
def _pool(
    X, mask, rows, positions, channels, sample_stride, position_stride, channel_stride,
    MAX: tl.constexpr, POSITIONS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Each program pools CHANNELS channels of one sample."""
    program, tiles = tl.program_id(0).to(tl.int64), (channels + CHANNELS - 1) // CHANNELS
    sample = program // tiles
    channel = program % tiles * CHANNELS + tl.arange(0, CHANNELS)
    columns = X + sample * sample_stride + channel[None, :] * channel_stride
    total = tl.zeros((POSITIONS, CHANNELS), tl.float64)
    largest = tl.full((POSITIONS, CHANNELS), -INF, tl.float32)
    count = tl.zeros((POSITIONS,), tl.float64)
    start = program * 0
    while start < positions:
        position = start + tl.arange(0, POSITIONS)
        counts = position < positions
        if mask is not None:
            counts = tl.load(mask + sample * positions + position, mask=counts, other=0) != 0
        wanted = counts[:, None] & (channel < channels)[None, :]
        values = tl.load(columns + position[:, None] * position_stride, mask=wanted, other=0.0)
        values = comparable(values)
        if MAX:
            largest = tl.where(wanted & (values > largest), values, largest)
            # Comparisons pass over a NaN, so the total takes those, and nothing else.
            values = tl.where(values == values, 0.0, values)
        total += values.to(tl.float64)
        count += tl.where(counts, 1.0, 0.0).to(tl.float64)
        start += POSITIONS
    result = tl.sum(total, 0)
    if MAX:
        result = tl.where(result == result, tl.max(largest, 0).to(tl.float64), result)
    else:
        length = tl.sum(count, 0)
        result = result / tl.where(length > 0, length, 1.0)
    tl.store(rows + sample * channels + channel, result, mask=channel < channels)
