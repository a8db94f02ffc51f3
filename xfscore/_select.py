"""From scores to the indices of the features to keep."""

import math
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj, is_dask_array

from xfscore._core.arrays import place_of


def select(
    scores: Any,
    *,
    k: int | None = None,
    percentile: float | None = None,
    threshold: float | None = None,
    alpha: float | None = None,
    correction: Literal["fdr", "fwe"] | None = None,
    largest: bool = True,
) -> Any:
    """Return the indices of the features that one rule keeps, best first.

    Give exactly one of ``k``, ``percentile``, ``threshold`` and ``alpha``. Ties go to the lower
    index. NaN is never chosen: it ranks last, and a correction does not count it as a test.

    Parameters
    ----------
    scores : array, or a pair (statistic, pvalue) of arrays
        One value per feature, d in all, ranked as given. A pair is ranked by its statistic.
    k : int, optional
        Keep the ``k`` best (all, if ``k > d``). A negative ``k`` drops that many of the worst.
    percentile : float, optional
        Keep the best ``ceil(d * percentile / 100)``.
    threshold : float, optional
        Keep scores ``>= threshold``, or ``<= threshold`` with ``largest=False``.
    alpha : float, optional
        Keep p-values ``<= alpha``, after ``correction``. Needs a pair.
    correction : {"fdr", "fwe"}, optional
        Bound the false discovery rate (Benjamini-Hochberg) or the family-wise error rate
        (Bonferroni) by ``alpha``.
    largest : bool, default True
        Whether higher scores are better.

    Returns
    -------
    array of int
        In the library and on the device of ``scores``; NumPy positions for a list or a Series.
        Scores with several axes give flat indices, in C order.

    Examples
    --------
    >>> import xfscore
    >>> xfscore.select([0.5, 9.0, float("nan"), 2.0], k=2)
    array([1, 3])
    >>> statistic, pvalue = [1.7, 5.0, 6.0], [0.2, 0.03, 0.02]
    >>> xfscore.select((statistic, pvalue), alpha=0.05, correction="fdr")
    array([2, 1])
    """
    check_rule(k, percentile, threshold, alpha, correction)
    values, pvalues = unpack(scores)
    xp = array_namespace(values)
    values = xp.reshape(values, (-1,))
    size = values.shape[0]
    keep = ~xp.isnan(values)

    def reaches(candidates: Any, bar: Any) -> Any:
        return candidates >= bar if largest else candidates <= bar

    count = size
    if k is not None:
        count = max(size + int(k), 0) if k < 0 else int(k)
    elif percentile is not None:
        # 1000 * 1.1 / 100 is 11.000000000000002, which must not become 12.
        count = math.ceil(size * float(percentile) / 100 * (1 - 1e-14))
    elif threshold is not None:
        keep = reaches(values, float(threshold))
    elif alpha is not None:
        keep = _significant(pvalues, keep, float(alpha), correction)

    indices = xp.nonzero(keep)[0]
    values = xp.take(values, indices)
    if 0 < count < values.shape[0]:
        # Sorting values is several times quicker than a stable argsort, so cut the field first.
        last = xp.sort(values, stable=False)[-count if largest else count - 1]
        keep = reaches(values, last)
        indices, values = indices[keep], values[keep]
    order = xp.argsort(values, descending=bool(largest), stable=True)
    return xp.take(indices, order[: min(count, order.shape[0])])


def check_rule(k: Any, percentile: Any, threshold: Any, alpha: Any, correction: Any) -> None:
    """Raise unless the arguments make exactly one valid rule."""
    rules = {"k": k, "percentile": percentile, "threshold": threshold, "alpha": alpha}
    given = {name: value for name, value in rules.items() if value is not None}
    if len(given) != 1:
        got = " and ".join(f"{name}={value!r}" for name, value in given.items()) or "none"
        raise ValueError(f"Give exactly one of k, percentile, threshold and alpha; got {got}.")
    if correction not in (None, "fdr", "fwe"):
        raise ValueError(f"correction={correction!r} is unknown; use None, 'fdr' or 'fwe'.")
    if correction is not None and alpha is None:
        raise ValueError(f"correction={correction!r} applies to p-values; use it with alpha.")

    ((name, value),) = given.items()
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, bool) or not isinstance(number, Real):
        raise TypeError(f"{name}={value!r} is not a number; pass a single int or float.")
    if name == "k" and not isinstance(number, Integral):
        raise TypeError(f"k={value!r} is not an integer; for a share of features use percentile.")
    low, high = {"percentile": (0, 100), "alpha": (0, 1)}.get(name, (-math.inf, math.inf))
    if not low <= float(number) <= high:
        raise ValueError(f"{name}={value!r} is out of range; use a value from {low} to {high}.")


def unpack(scores: Any) -> tuple[Any, Any]:
    """Return the statistic and the p-values (or None) of a score's result, as float arrays."""
    if hasattr(scores, "statistic") and hasattr(scores, "pvalue"):
        scores = scores.statistic, scores.pvalue
    elif not (isinstance(scores, tuple) and len(scores) == 2 and np.ndim(scores[0]) > 0):
        return _as_floats(scores), None
    values, pvalues = _as_floats(scores[0]), _as_floats(scores[1])
    if values.shape != pvalues.shape:
        raise ValueError(
            f"scores pairs a statistic of shape {tuple(values.shape)} with p-values of shape "
            f"{tuple(pvalues.shape)}; pass one p-value for each statistic."
        )
    return values, pvalues


def _as_floats(values: Any) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    elif isinstance(values, np.ndarray) or is_dask_array(values) or not is_array_api_obj(values):
        values = np.asarray(values)
    xp = array_namespace(values)
    if xp.isdtype(values.dtype, "real floating"):
        return values
    if not xp.isdtype(values.dtype, ("integral", "bool")):
        raise TypeError(
            f"scores has dtype {values.dtype}; pass real numbers, or a pair (statistic, pvalue)."
        )
    return _widen(values)


def _widen(values: Any) -> Any:
    place = place_of(values)
    return place.put(values, place.real)


def _significant(pvalues: Any, scored: Any, alpha: float, correction: str | None) -> Any:
    """Flat mask of the tests that pass, among those that are ``scored``."""
    if pvalues is None:
        raise ValueError(
            f"alpha={alpha} needs a pair (statistic, pvalue), as f_classif, chi2 and f_regression "
            "give; for plain scores use k, percentile or threshold."
        )
    xp = array_namespace(pvalues)
    pvalues = xp.reshape(pvalues, (-1,))
    if xp.any((pvalues < 0) | (pvalues > 1)):
        raise ValueError("scores has p-values outside [0, 1]; pass it as (statistic, pvalue).")
    tested = scored & ~xp.isnan(pvalues)
    if correction is None or not (tests := int(xp.count_nonzero(tested))):
        return tested & (pvalues <= alpha)
    # alpha / tests underflows in half precision.
    pvalues = _widen(pvalues)
    if correction == "fdr":
        ranks = xp.arange(1, tests + 1, dtype=pvalues.dtype, device=device(pvalues))
        ordered = xp.sort(pvalues[tested], stable=False)
        bars = ranks / tests * alpha
        return tested & (pvalues <= xp.max(xp.where(ordered <= bars, bars, bars[0])))
    return tested & (pvalues <= alpha / tests)
