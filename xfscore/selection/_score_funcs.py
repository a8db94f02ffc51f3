"""What the selectors know about a score function."""

import inspect
from collections.abc import Callable
from typing import Any

from sklearn.utils import Tags

from xfscore._scores.lookup import look_up
from xfscore._select import unpack

ScoreFunc = Callable[..., Any]


def check_callable(score_func: Any) -> None:
    if not callable(score_func):
        raise TypeError(
            f"score_func={score_func!r} is not callable; pass a function such as xfscore.fscore."
        )


def option(score_func: Any, name: str) -> Any:
    """What a ``partial`` gives for a keyword, or None."""
    return look_up(score_func).keywords.get(name)


def tag_input(tags: Tags, score_func: Any) -> Tags:
    """The tags, with the values that the score takes."""
    score = look_up(score_func).score
    tags.input_tags.allow_nan = option(score_func, "nan_policy") in ("omit", "propagate")
    tags.input_tags.positive_only = score is not None and not score.takes_negative
    return tags


def compares_classes(score_func: Any) -> bool:
    score = look_up(score_func).score
    return score is not None and score.target == "classes"


def needs_y(score_func: Any) -> bool:
    try:
        inspect.signature(score_func).bind(None)
    except (TypeError, ValueError):
        return True
    return False


def orient(score_func: Any, scores: Any) -> tuple[Any, bool]:
    """Return the values to rank by, and whether the largest is the best."""
    score = look_up(score_func).score
    return (scores, True) if score is None else score.ranked_by(scores)


def per_feature(result: Any, n_features: int) -> tuple[Any, Any]:
    """Return the scores and the p-values (or None) in what a score function gave."""
    # scikit-learn's selectors take a list as a pair too.
    if isinstance(result, list) and len(result) == 2:
        result = tuple(result) if hasattr(result[0], "__len__") else result
    scores, pvalues = unpack(result)
    if tuple(scores.shape) != (n_features,):
        raise ValueError(
            f"score_func gave scores of shape {tuple(scores.shape)} for {n_features} features. "
            "It must give one score per feature: reduce per-class scores over the classes."
        )
    return scores, pvalues
