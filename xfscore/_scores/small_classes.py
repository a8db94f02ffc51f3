"""The warning that the noise of a small class may decide the ranking by `fscore`.

Each class has one vote in that score. Where a feature is noise, the vote of a class of n_c rows is
about chi-squared on one degree of freedom, over n_c K.
"""

import math
import os
import sys
import warnings
from collections.abc import Callable

import numpy as np

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import Array, namespace, replace_where
from xfscore._reductions.moments import Moments
from xfscore._scores.groups import n_groups
from xfscore._scores.summary import Summary

# Classes that differ in size by less than this factor vote much as in `fisher_score`.
_UNEVEN = 3
# Scores that a device sends sooner than it finds their maximum.
_FEW_SCORES = 1 << 16


def evaluate_and_warn(data: Summary, formula: Callable[[Moments], Array]) -> Array:
    """The F-scores that the formula gives."""
    if data.is_side_by_side:  # Targets of two classes each.
        return data.evaluate(formula)
    if data.omit:
        return _warn_of_columns(data, formula)
    classes = data.classes or []
    if len(classes) == 2:  # Both votes follow the same difference of means.
        return data.evaluate(formula)
    scores, (sizes, top) = data.evaluate_and_fetch(
        formula, lambda scores, count: (count[:, 0], _for_best(scores))
    )
    least, d = sizes.argmin(), scores.shape[0]
    is_uneven = _UNEVEN * sizes[least] * len(classes) < data.tally.weight
    if is_uneven and _best(top) < _noise(sizes[:, None], d)[0]:
        _warn(
            f"Class {classes[least]!r} has {sizes[least]:g} rows and the largest has "
            f"{sizes.max():g}. fscore gives each class one vote, and the noise of this one can "
            "reach the best scores; fisher_score weighs classes by their size."
        )
    return scores


def _warn_of_columns(data: Summary, formula: Callable[[Moments], Array]) -> Array:
    """Where NaN is omitted, each feature has classes of its own size."""
    d, n_classes = math.prod(data.features.shape), len(data.classes or [])

    def with_noise(sums: Moments) -> tuple[Array, Array, Array]:
        xp, count = namespace(sums.count), sums.count
        least = xp.min(xp.where(count > 0, count, xp.inf), axis=0)
        can_score = (n_groups(count) > 1) & (xp.sum(count, axis=0) > n_groups(count))
        return formula(sums), xp.where(can_score, least, xp.nan), _noise(count, d)

    (scores, _, _), (top, least, noise) = data.evaluate_and_fetch(
        with_noise, lambda three, _: three
    )
    usual = data.tally.weight / n_classes if n_classes > 2 else np.fmax.reduce(least)
    columns = np.flatnonzero((_UNEVEN * least < usual) & (_best(top) < noise))
    if len(columns):
        _warn(
            f"Without the omitted rows, a class has as few as {least[columns].min():g} in "
            f"{data.features.describe(columns.tolist())}. fscore gives each class one vote, and "
            "the noise of such a one can reach the best scores; f_classif allows for each "
            "column's number of rows."
        )
    return scores


def _noise(count: Array, d: int) -> Array:
    """The F-score that the best of d features of pure noise exceeds about once in twenty times."""
    xp = namespace(count)
    votes = xp.where(count > 0, 1 / safe_denominator(count), 0.0)
    largest_draw = 2 * math.log(d) + 3
    peak = xp.sum(votes, axis=0) + largest_draw * xp.sqrt(xp.sum(votes * votes, axis=0))
    return peak / safe_denominator(n_groups(count))


def _for_best(scores: Array) -> Array:
    """What `_best` needs of the scores: of very many on a device, only the largest finite one."""
    if isinstance(scores, np.ndarray) or scores.shape[0] <= _FEW_SCORES:
        return scores
    xp = namespace(scores)
    return xp.max(replace_where(scores, ~(scores < xp.inf), 0.0), keepdims=True)


def _best(scores: np.ndarray) -> float:
    """The largest finite score; infinite if none is above 0, since nothing is ranked then."""
    return float(scores.max(initial=0, where=np.isfinite(scores))) or math.inf


def _warn(message: str) -> None:
    """Warns at the first frame outside the package."""
    package, frame, level = os.path.dirname(os.path.dirname(__file__)), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
