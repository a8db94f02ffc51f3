"""Minimum redundancy, maximum relevance."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Literal

import numpy as np

from xfscore._core.arrays import Array, place_of, to_host, untraced
from xfscore._inputs import lazy
from xfscore._inputs.many_targets import lists_targets
from xfscore._redundancy.correlations import Correlations
from xfscore._redundancy.greedy import pick_features
from xfscore._scores.anova import f_classif
from xfscore._scores.lookup import look_up
from xfscore._select import Rule, as_result, in_turns, unpack
from xfscore._state.settings import NanPolicy


@untraced
def mrmr(
    X: Any,
    y: Any,
    k: int | Literal["all"],
    *,
    score_func: Callable[..., Any] = f_classif,
    max_correlation: float = 0.999,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy | None = None,
) -> Array:
    """The indices of k features that are relevant to y and little correlated with each other.

    The first is the most relevant. Each later one has the largest ``relevance / mean |r|``, over
    Pearson's r with the features picked before it, of which each counts as at least 0.001. Ties go
    to the lower index, and a feature whose score is NaN is never picked.

    Parameters
    ----------
    X : array, table or sparse matrix of shape (n, ...)
        The features, as the scores take them. It stays on its device.
    y : array-like of shape (n,)
        What ``score_func`` takes: by default, the class of each row.
    k : int or "all"
        How many features to pick. A negative ``k`` leaves so many out.
    score_func : callable, default ``xfscore.f_classif``
        The relevance; for a continuous y, ``xfscore.f_regression``. A two-sided score counts by
        its distance from the neutral value. Scores by class or target take turns.
    max_correlation : float, default 0.999
        A feature with a higher absolute r with a pick comes only when no other relevant one is
        left. Features without relevance come last.
    sample_weight, ignore_index, nan_policy : optional
        As in the scores. They hold for the correlations too, also where a ``functools.partial``
        sets them. Under ``"omit"``, each r is over the rows that hold both values.

    Returns
    -------
    array of int
        In the order picked, in X's library and on its device; NumPy positions for a table. With
        several axes of features, flat indices in C order.

    Examples
    --------
    >>> import xfscore
    >>> X = [[1, -1, 3], [2, -2, 2], [3, -3, 1], [5, -5, 7], [6, -6, 6], [7, -7, 5]]
    >>> xfscore.mrmr(X, [0, 0, 0, 1, 1, 1], k=2)
    array([0, 2])
    """
    check_settings(k, max_correlation)
    if not callable(score_func):
        raise TypeError(f"score_func={score_func!r} is not callable. Pass one such as f_classif.")
    options = {
        "sample_weight": sample_weight,
        "ignore_index": ignore_index,
        "nan_policy": nan_policy,
    }
    options = {name: value for name, value in options.items() if value is not None}
    scores, _ = unpack(as_result(score_func(X, y, **options)))
    order = order_of_picks(X, y, k, scores, score_func, max_correlation, options)
    place = place_of(scores)
    with place.computing():
        return place.put(order, place.index)


def check_settings(k: Any, max_correlation: Any) -> None:
    if k is None:
        raise TypeError("k is None. Pass the number of features to pick.")
    Rule(k=k)
    if not (isinstance(max_correlation, Real) and 0 <= float(max_correlation) <= 1):
        raise ValueError(f"max_correlation={max_correlation!r} must be a number from 0 to 1.")


def _one_target(y: Any) -> Any:
    """A stand-in for one of y's targets; None if the rows have a single axis."""
    shape = np.shape(y)
    if len(shape) <= 2:
        return None
    return y[..., 0] if lazy.is_array(y) else np.broadcast_to(0, shape[:-1])


def order_of_picks(
    X: Any,
    y: Any,
    k: Any,
    scores: Array,
    score_func: Callable[..., Any],
    max_correlation: float,
    options: dict[str, Any],
) -> np.ndarray:
    """`mrmr` on the host, given the scores that ``score_func(X, y, **options)`` has returned."""
    record, keywords, _ = look_up(score_func)
    options = keywords | options
    if options.get("per_target") or lists_targets(X, y):
        # A row that one target ignores may count for another. So y only tells the axes of the rows.
        y, options["ignore_index"] = _one_target(y), None
    correlations = Correlations(X, y, options)
    shape = correlations.feature_shape
    if tuple(scores.shape[-len(shape) :]) != shape:
        raise ValueError(
            f"score_func gave scores of shape {tuple(scores.shape)} for features of shape {shape}. "
            "It must give one score per feature, or a row of them for each class."
        )
    relevance = to_host(scores).astype(np.float64).reshape(-1, math.prod(shape))
    if record is not None:
        relevance, largest = record.ranked_by(relevance)
        if not largest:  # The distance from the worst score.
            relevance = np.fmax.reduce(relevance, axis=1, keepdims=True) - relevance

    count = Rule(k=k).count(relevance.shape[1]) or 0
    picks = pick_features(relevance, count, correlations, max_correlation)
    relevance[:, picks] = np.nan
    return np.append(np.array(picks, np.int64), in_turns(relevance, count - len(picks)))
