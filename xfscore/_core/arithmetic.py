"""Arithmetic that formulas and reductions share."""

from math import isfinite, prod

import numpy as np

from xfscore._core.arrays import Array, is_tensor, namespace, place_of, take_rows

# OpenBLAS starts no threads for a product of up to this many.
_SERIAL_MULTIPLICATIONS = 1 << 18
# So few rows are quicker one by one, since a product with a vector does not repack the matrix.
_FEW_ROWS = 3


def safe_denominator(values: Array) -> Array:
    """The values with 1 in place of 0, to divide numerators that are 0 there."""
    if is_tensor(values):  # One operation in place of three.
        return namespace(values).threshold(values, 0, 1)
    return namespace(values).where(values > 0, values, 1.0)


def sum_over_groups(values: Array) -> Array:
    """The sum along axis 0. NumPy's ``sum`` would take twice as long over a few values."""
    xp = namespace(values)
    return np.add.reduce(values) if xp is np else xp.sum(values, axis=0)


def dot_over_groups(a: Array, b: Array) -> Array:
    """The sum of ``a * b`` along axis 0. NumPy does not store the products."""
    xp = namespace(b)
    return np.einsum("i...,i...->...", a, b) if xp is np else xp.sum(a * b, axis=0)


def has_finite_sum(values: Array) -> bool:
    """A quick test that no value is NaN or infinite. It also fails where their sum overflows."""
    xp = namespace(values)
    return isfinite(np.add.reduce(values, None) if xp is np else xp.sum(values))


def serial_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """``a @ b`` of small matrices, in parts that OpenBLAS computes on the calling thread.

    Its own threads would have to wait for cores on which those of torch are still spinning.
    """
    if len(a) <= _FEW_ROWS and b.size <= _SERIAL_MULTIPLICATIONS:
        return (a[:, None] @ b)[:, 0]
    step = max(_SERIAL_MULTIPLICATIONS // (len(a) * b.shape[1]), 1)
    product = a[:, :step] @ b[:step]
    for start in range(step, len(b), step):
        product += a[:, start : start + step] @ b[start : start + step]
    return product


def veltkamp_split(values: Array) -> tuple[Array, Array]:
    """Each float64 as a sum of two with at most 26 significant bits, whose products are exact."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def sum_of_products(a: Array, b: Array) -> Array:
    """`dot_over_groups` of large 3-D arrays, whose products a device need not store either.

    The last axis of ``a`` may have length 1.
    """
    xp = namespace(b)
    if a is b and is_tensor(b):
        return xp.linalg.vector_norm(b, axis=0) ** 2
    # TF32 and autocast would round a matrix product in float32.
    if xp is not np and a.shape[-1] == 1 < b.shape[-1] and b.dtype == xp.float64:
        return (xp.permute_dims(a, (1, 2, 0)) @ xp.permute_dims(b, (1, 0, 2)))[:, 0, :]
    return dot_over_groups(a, b)


def at_heaviest(weights: Array, values: Array) -> Array:
    """The values where the weights are largest along axis 0, which is kept with length 1."""
    if is_tensor(values):
        return values.gather(0, weights.argmax(0, keepdim=True).expand(1, *values.shape[1:]))
    if isinstance(weights, np.ndarray) and weights.shape[1:] == (1,):
        return values[weights.argmax(), None].copy()
    place = place_of(weights)
    xp = place.xp
    heaviest = xp.argmax(weights, axis=0, keepdims=True)
    shape = (1, *values.shape[1:])
    if heaviest.shape[-1] > 1:
        return xp.take_along_axis(values, xp.broadcast_to(heaviest, shape), axis=0)
    # All features share their weights, and whole rows are quicker to pick than entries.
    size = prod(heaviest.shape)
    rows = xp.reshape(heaviest, (-1,)) * size + place.arange(size)
    return xp.reshape(take_rows(xp.reshape(values, (-1, shape[-1])), rows), shape)
