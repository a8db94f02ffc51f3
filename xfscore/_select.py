"""From scores to the indices of the features to keep."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from array_api_compat import is_array_api_obj, is_dask_array

from xfscore._core.arrays import Array, is_tensor, namespace, place_of, take_rows, to_host

# On the host, rows of more scores than this are quicker to rank one by one than all at once.
_LONG_ROW = 1024


def select(
    scores: Any,
    *,
    k: int | Literal["all"] | None = None,
    percentile: float | None = None,
    threshold: float | None = None,
    alpha: float | None = None,
    correction: Literal["fdr", "fwe"] | None = None,
    largest: bool = True,
    axis: int | None = None,
) -> Any:
    """Return the indices of the features that one rule keeps, best first.

    Give exactly one of ``k``, ``percentile``, ``threshold`` and ``alpha``. Ties go to the lower
    index. NaN is never chosen: it ranks last, and a correction does not count it as a test.

    Parameters
    ----------
    scores : array, pair (statistic, pvalue) of arrays, or dict of either
        One value per feature, d in all, ranked as given. A pair is ranked by its statistic. The
        entries of a dict, such as the scores by layer, are ranked together.
    k : int or "all", optional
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
    axis : int, optional
        The axis that holds the features. ``k`` or ``percentile`` then applies to each class or
        target on the other axes.

    Returns
    -------
    array of int, or dict of them
        In the library and on the device of ``scores``; NumPy positions for a list or a Series.
        Scores with several axes give flat indices, in C order, unless ``axis`` is given. A dict
        gives the indices within each of its entries, which may be none.

    Examples
    --------
    >>> import xfscore
    >>> xfscore.select([0.5, 9.0, float("nan"), 2.0], k=2)
    array([1, 3])
    >>> statistic, pvalue = [1.7, 5.0, 6.0], [0.2, 0.03, 0.02]
    >>> xfscore.select((statistic, pvalue), alpha=0.05, correction="fdr")
    array([2, 1])
    >>> xfscore.select([[1, 5, 3], [4, 0, 2]], k=2, axis=-1)
    array([[1, 2],
           [0, 2]])
    >>> xfscore.select({"conv": [1, 5, 3], "head": [4, 0]}, k=3)
    {'conv': array([1, 2]), 'head': array([0])}
    """
    rule = Rule(k, percentile, threshold, alpha, correction)
    if isinstance(scores, Mapping):
        if axis is not None:
            raise ValueError(
                f"axis={axis} does not apply to a dict, whose entries are ranked together. "
                "Call select on each entry."
            )
        return _across_entries(scores, rule, largest)
    values, pvalues = unpack(scores)
    with place_of(values).computing():
        if axis is None:
            return _flat(values, pvalues, rule, largest)
        return _along_axis(values, rule, largest, axis)


@dataclass
class Rule:
    """The arguments of `select` that say what to keep, checked to make exactly one rule."""

    k: Any = None
    percentile: Any = None
    threshold: Any = None
    alpha: Any = None
    correction: Any = None

    def __post_init__(self) -> None:
        values = {name: getattr(self, name) for name in ("k", "percentile", "threshold", "alpha")}
        given = {name: value for name, value in values.items() if value is not None}
        if len(given) != 1:
            got = " and ".join(f"{name}={value!r}" for name, value in given.items()) or "none"
            raise ValueError(f"Give exactly one of k, percentile, threshold and alpha; got {got}.")
        correction = self.correction
        if correction not in (None, "fdr", "fwe"):
            raise ValueError(f"correction={correction!r} is unknown; use None, 'fdr' or 'fwe'.")
        if correction is not None and self.alpha is None:
            raise ValueError(f"correction={correction!r} applies to p-values; use it with alpha.")
        if isinstance(self.k, str) and self.k == "all":
            self.k, self.percentile = None, 100
        else:
            _check_number(*given.popitem())

    def count(self, size: int) -> int | None:
        """How many of ``size`` features to keep; None where that depends on their scores."""
        if self.k is not None:
            k = int(self.k)
            return max(size + k, 0) if k < 0 else min(k, size)
        if self.percentile is not None:
            # 1000 * 1.1 / 100 is 11.000000000000002, which must not become 12.
            return math.ceil(size * float(self.percentile) / 100 * (1 - 1e-14))
        return None


def _check_number(name: str, value: Any) -> None:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, bool) or not isinstance(number, Real):
        raise TypeError(f"{name}={value!r} is not a number; pass a single int or float.")
    if name == "k" and not isinstance(number, Integral):
        raise TypeError(f"k={value!r} is not an integer; for a share of features use percentile.")
    low, high = {"percentile": (0, 100), "alpha": (0, 1)}.get(name, (-math.inf, math.inf))
    if not low <= float(number) <= high:
        raise ValueError(f"{name}={value!r} is out of range; use a value from {low} to {high}.")


def as_result(returned: Any) -> Any:
    """What a score function gave, with a list of two arrays as a pair, as in scikit-learn."""
    is_pair = isinstance(returned, list) and len(returned) == 2 and hasattr(returned[0], "__len__")
    return tuple(returned) if is_pair else returned


def unpack(scores: Any) -> tuple[Array, Array | None]:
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


def _as_floats(values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    elif isinstance(values, np.ndarray) or is_dask_array(values) or not is_array_api_obj(values):
        values = np.asarray(values)
    xp = namespace(values)
    # The isdtype of NumPy and CuPy raises on bfloat16.
    if str(values.dtype) != "bfloat16":
        if xp.isdtype(values.dtype, "real floating"):
            return values
        if not xp.isdtype(values.dtype, ("integral", "bool")):
            raise TypeError(
                f"scores has dtype {values.dtype}; pass real numbers, or a pair "
                "(statistic, pvalue)."
            )
    return _widen(values)


def _widen(values: Array) -> Array:
    place = place_of(values)
    with place.computing():
        return place.put(values, place.real)


def _is_on_host(values: Array) -> bool:
    return isinstance(values, np.ndarray) or (is_tensor(values) and values.is_cpu)


def _reaches(values: Array, bar: Any, largest: bool) -> Array:
    return values >= bar if largest else values <= bar


def _best_first(values: Array, largest: bool) -> Array:
    """The order of the last axis, with ties by position."""
    return namespace(values).argsort(-values if largest else values, axis=-1, stable=True)


def _flat(values: Array, pvalues: Array | None, rule: Rule, largest: bool) -> Array:
    xp = namespace(values)
    values = xp.reshape(values, (-1,))
    if rule.threshold is not None:
        eligible = _reaches(values, float(rule.threshold), largest)
    elif rule.alpha is not None:
        eligible = _significant(pvalues, ~xp.isnan(values), float(rule.alpha), rule.correction)
    else:
        eligible = ~xp.isnan(values)
    count = rule.count(values.shape[0])

    indices = xp.nonzero(eligible)[0]  # The one wait for a device.
    values = take_rows(values, indices)
    count = indices.shape[0] if count is None else min(count, indices.shape[0])
    if 0 < count < indices.shape[0] and _is_on_host(values):
        # Sorting values is several times quicker than a stable argsort, so narrow the field first.
        last = xp.sort(values, stable=False)[-count if largest else count - 1]
        contenders = _reaches(values, last, largest)
        indices, values = indices[contenders], values[contenders]
    return take_rows(indices, _best_first(values, largest)[:count])


def _significant(
    pvalues: Array | None, scored: Array, alpha: float, correction: str | None
) -> Array:
    """Flat mask of the tests that pass, among those that are ``scored``."""
    if pvalues is None:
        raise ValueError(
            f"alpha={alpha} needs a pair (statistic, pvalue), as f_classif, chi2 and f_regression "
            "give; for plain scores use k, percentile or threshold."
        )
    place = place_of(pvalues)
    xp = place.xp
    pvalues = xp.reshape(pvalues, (-1,))
    if xp.any((pvalues < 0) | (pvalues > 1)):
        raise ValueError("scores has p-values outside [0, 1]; pass it as (statistic, pvalue).")
    tested = scored & ~xp.isnan(pvalues)
    if correction is None or not (tests := int(xp.count_nonzero(tested))):
        return tested & (pvalues <= alpha)
    # alpha / tests underflows in half precision.
    pvalues = _widen(pvalues)
    if correction == "fwe":
        return tested & (pvalues <= alpha / tests)
    ranks = xp.arange(1, tests + 1, dtype=place.real, device=place.device)
    # CUDA divides by a Python number through its reciprocal, and 49 * (1 / 49) is below 1.
    bars = ranks / ranks[-1:] * alpha
    ordered = xp.sort(xp.where(tested, pvalues, xp.inf), stable=False)[:tests]
    return tested & (pvalues <= xp.max(xp.where(ordered <= bars, bars, bars[0])))


def _along_axis(values: Array, rule: Rule, largest: bool, axis: Any) -> Array:
    if isinstance(axis, bool) or not isinstance(axis, Integral):
        raise TypeError(f"axis={axis!r} is not an integer; pass the one axis of the features.")
    if not -values.ndim <= axis < values.ndim:
        raise ValueError(f"axis={axis} is out of range for scores of shape {tuple(values.shape)}.")
    count = rule.count(values.shape[axis])
    if count is None:
        raise ValueError(
            "threshold and alpha keep another number of features in each row, so they take no "
            "axis. Use k or percentile, or call select on each row."
        )
    xp = namespace(values)
    values = xp.moveaxis(values, int(axis), -1)
    *leading, size = values.shape
    rows = xp.reshape(values, (math.prod(leading), size))
    missing = xp.isnan(rows)
    scored = size - to_host(xp.count_nonzero(missing, axis=1))  # The one wait for a device.
    counts = np.minimum(scored, count)
    count = int(counts.min(initial=count))
    if (counts > count).any():
        raise ValueError(
            f"Some rows of scores have {counts.max()} features to keep, but one has only {count} "
            f"that are not NaN. Keep at most {count}, or call select on each row."
        )
    if size > _LONG_ROW and len(counts) and _is_on_host(rows):
        order = xp.stack([_flat(row, None, rule, largest) for row in rows])
    else:
        order = _best_first(xp.where(missing, 0.0, rows), largest)
        if (scored < size).any():  # A second stable sort moves the missing scores to the end.
            row = place_of(rows).arange(len(counts))[:, None]
            flags = xp.astype(missing[row, order], xp.int8)
            order = order[row, _best_first(flags, largest=False)]
    return xp.moveaxis(xp.reshape(order[:, :count], (*leading, count)), -1, int(axis))


def _across_entries(scores: Mapping[Any, Any], rule: Rule, largest: bool) -> dict[Any, Array]:
    """Ranked on the host, since the layers of a model may lie on several devices."""
    if not scores:
        return {}
    values, pvalues = zip(*map(unpack, scores.values()), strict=True)

    def joined(arrays: tuple[Array, ...]) -> np.ndarray:
        return np.concatenate([to_host(array).ravel() for array in arrays])

    tested = rule.alpha is not None and all(entry is not None for entry in pvalues)
    chosen = _flat(joined(values), joined(pvalues) if tested else None, rule, largest)
    indices, start = {}, 0
    for name, entry in zip(scores, values, strict=True):
        place, stop = place_of(entry), start + math.prod(entry.shape)
        with place.computing():
            own = chosen[(start <= chosen) & (chosen < stop)] - start
            indices[name] = place.put(own, place.index)
        start = stop
    return indices


def in_turns(rows: np.ndarray, count: int) -> np.ndarray:
    """``count`` columns of (K, d) scores, as the rows take turns to add their highest new one.

    A row that scores all columns alike, such as that of a reference class, has no preference. It
    gets a turn only when the other rows have nothing left to add.
    """
    prefers = np.fmax.reduce(rows, axis=1) > np.fmin.reduce(rows, axis=1)
    taken: dict[int, None] = {}  # A set that keeps its order.
    for group in rows[prefers], rows[~prefers]:
        queues = deque(iter(select(row, k=count).tolist()) for row in group)
        while queues and len(taken) < count:
            queue = queues.popleft()
            column = next((column for column in queue if column not in taken), None)
            if column is not None:
                taken[column] = None
                queues.append(queue)
    return np.array(list(taken), dtype=np.int64)
