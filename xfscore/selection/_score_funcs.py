"""What the selectors know about a score function."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.utils import Tags

from xfscore import chi2, f_classif, fisher_score, fscore, r_regression, text
from xfscore._select import unpack

ScoreFunc = Callable[..., Any]


def _unwrap(score_func: Any) -> Any:
    return _unwrap(score_func.func) if isinstance(score_func, partial) else score_func


def check_callable(score_func: Any) -> None:
    if not callable(score_func):
        raise TypeError(
            f"score_func={score_func!r} is not callable; pass a function such as xfscore.fscore."
        )


def option(score_func: Any, name: str) -> Any:
    """What a ``partial`` gives for a keyword, or None."""
    return score_func.keywords.get(name) if isinstance(score_func, partial) else None


def tag_input(tags: Tags, score_func: Any) -> Tags:
    """The tags, with the values that the score takes."""
    function = _unwrap(score_func)
    tags.input_tags.allow_nan = option(score_func, "nan_policy") in ("omit", "propagate")
    tags.input_tags.positive_only = (
        function is chi2 or getattr(function, "__module__", None) == text.__name__
    )
    return tags


def compares_classes(score_func: Any) -> bool:
    return _unwrap(score_func) in (fscore, fisher_score, f_classif, chi2)


def needs_y(score_func: Any) -> bool:
    try:
        inspect.signature(score_func).bind(None)
    except (TypeError, ValueError):
        return True
    return False


def orient(score_func: Any, scores: Any) -> tuple[Any, bool]:
    """Return the values to rank by, and whether the largest is the best."""
    function = _unwrap(score_func)
    return (abs(scores) if function is r_regression else scores), function is not text.term_entropy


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
