"""p-values, from SciPy on the host: the statistics travel there, X never does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial

import numpy as np

from xfscore._core.arrays import Array, place_of, to_host, to_host_together
from xfscore._core.extras import imported
from xfscore._core.threads import run_all, spans

# Pieces of an interpolant, the points that fix each, and its allowed relative error in p.
_PIECES, _POINTS, _ERROR = 96, 8, 1e-12


_are_skipped = ContextVar("are_skipped", default=False)


@contextmanager
def skipped() -> Iterator[None]:
    """For a caller who drops the p-values: arrays of their shape stand in for them."""
    token = _are_skipped.set(True)
    try:
        yield
    finally:
        _are_skipped.reset(token)


def f_tail(statistic: Array, numerator_dof: Array, denominator_dof: Array) -> Array:
    return _tail(imported("scipy.special").fdtrc, statistic, numerator_dof, denominator_dof)


def chi2_tail(statistic: Array, dof: Array) -> Array:
    return _tail(imported("scipy.special").chdtrc, statistic, dof)


def two_sided(z: Array, skewness: Array | None) -> Array:
    """Twice the larger of two tails beyond z: the normal one, and Pearson III's."""
    if _are_skipped.get():
        return z
    place, special = place_of(z), imported("scipy.special")
    size = np.maximum(to_host(z), 0, dtype=np.float64)
    tail = special.ndtr(-size)
    if skewness is not None:
        skew = to_host(skewness).astype(np.float64, copy=False)
        # The right skew fattens the tail beyond 1 or later, and the left one that before.
        differs = np.nonzero(skew * (size - 1) > _ERROR / 100)
        if len(differs[0]):
            tail[differs] = np.maximum(tail[differs], _pearson3_tail(size[differs], skew[differs]))
    return place.put(np.minimum(2 * tail, 1), place.real)


def _pearson3_tail(z: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """P(Z > z) for a gamma variable Z that has mean 0, variance 1 and that skewness."""
    special, tail = imported("scipy.special"), np.empty_like(z)
    # Here the shape is too large for SciPy to resolve z, and Cornish and Fisher's series is exact.
    is_slight = abs(skew) ** 3 * (1 + z) ** 5 < 100 * _ERROR
    g, x = skew[is_slight], z[is_slight]
    tail[is_slight] = special.ndtr(g / 6 * (x * x - 1) - g * g / 144 * x * (7 * x * x - 1) - x)
    for side, gamma_tail in (skew > 0, special.gammaincc), (skew < 0, special.gammainc):
        g, x = skew[chosen := side & ~is_slight], z[chosen]
        tail[chosen] = gamma_tail(4 / (g * g), np.maximum(4 / (g * g) + 2 * x / g, 0))
    return tail


def benjamini_hochberg(pvalues: Array) -> Array:
    """The adjusted p-values along the last axis: the least false discovery rate that keeps each.

    NaN stays NaN, and does not count as a test.
    """
    place, host = place_of(pvalues), to_host(pvalues).astype(np.float64, copy=False)
    order = np.argsort(host, axis=-1)  # NaN comes last.
    tests = np.count_nonzero(~np.isnan(host), axis=-1, keepdims=True)
    scaled = np.take_along_axis(host, order, -1) * (tests / np.arange(1, host.shape[-1] + 1))
    adjusted = np.empty_like(host)
    np.put_along_axis(adjusted, order, np.fmin.accumulate(scaled[..., ::-1], -1)[..., ::-1], -1)
    return place.put(adjusted, place.real)


def _tail(survival: Callable[..., np.ndarray], statistic: Array, *dofs: Array) -> Array:
    """``survival(*dofs, |statistic|)``, on the statistic's device."""
    if _are_skipped.get():
        return statistic
    place = place_of(statistic)
    statistic, *given = to_host_together(statistic, *dofs)
    size = np.abs(statistic, dtype=np.float64)
    given = [dof.astype(np.float64, copy=False) for dof in given]
    if size.size < 4 * _PIECES * _POINTS:
        return place.put(survival(*given, size), place.real)
    # The p-values take the place of the statistics in this copy, a piece at a time.
    flat = size.reshape(-1)
    if all(dof.min() == dof.max() for dof in given):
        piece, interpolant = 1 << 15, _interpolant(partial(survival, *map(np.max, given)), flat)

        def convert(span: slice) -> None:
            flat[span] = interpolant(flat[span])
    else:
        piece, given = 1 << 11, [np.broadcast_to(dof, size.shape) for dof in given]

        def convert(span: slice) -> None:
            flat[span] = survival(*(dof.flat[span] for dof in given), flat[span])

    run_all(convert, spans(len(flat), piece))
    return place.put(flat.reshape(size.shape), place.real)


@cache
def _nodes() -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev points in (-1, 1), and the map from values there to a polynomial."""
    nodes = np.polynomial.chebyshev.chebpts1(_POINTS)
    return nodes, np.linalg.inv(np.vander(nodes))


def _interpolant(
    survival: Callable[[np.ndarray], np.ndarray], sample: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """A function equal to ``survival``, and ten times as fast where most of the sample lies.

    log p is smooth in log(1 + sqrt(statistic)), so polynomial pieces fit it. Each is tested at its
    ends, where it errs most. SciPy serves the values that no sound piece covers.
    """
    sample = sample[:: len(sample) // 2048 or 1]
    sample = np.sort(np.log1p(np.sqrt(sample[(sample > 0) & (sample < np.inf)])))
    low, high = sample[[len(sample) // 200, -1 - len(sample) // 200]] if len(sample) else (0, 0)
    if not high > low:
        return survival
    step, (nodes, fit) = (high - low) / _PIECES, _nodes()

    def log_p(position: np.ndarray) -> np.ndarray:
        return np.log(survival(np.expm1(low + step * position) ** 2))

    pieces = fit @ log_p(np.arange(_PIECES) + (nodes[:, None] + 1) / 2)
    ends = log_p(np.arange(_PIECES + 1.0))
    error = np.maximum(
        abs(np.polyval(pieces, -1) - ends[:-1]), abs(np.polyval(pieces, 1) - ends[1:])
    )
    pieces[:, ~(error < _ERROR)] = np.nan

    def evaluate(statistic: np.ndarray) -> np.ndarray:
        position = (np.log1p(np.sqrt(statistic)) - low) / step
        piece = position.astype(np.intp)
        local = 2 * (position - piece) - 1
        p = pieces[0].take(piece, mode="clip")
        for coefficients in pieces[1:]:
            p *= local
            p += coefficients.take(piece, mode="clip")
        p = np.exp(np.minimum(p, 0, out=p), out=p)
        outside = np.flatnonzero((position < 0) | (position >= _PIECES) | np.isnan(p))
        p[outside] = survival(statistic[outside])
        return p

    return evaluate
