"""What the selectors ask of a score function, and how they read what it gives."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import HOST, Array, to_host
from xfscore._inputs import annotated, labels, targets, vectors
from xfscore._scores.lookup import look_up
from xfscore._select import Rule, as_result, in_turns, select, unpack

ScoreFunc = Callable[..., Any]


class Scores(NamedTuple):
    """Arrays whose last axis holds the features. Any others hold classes or targets."""

    values: Array
    pvalues: Array | None = None


def check_callable(score_func: Any) -> None:
    if not callable(score_func):
        raise TypeError(
            f"score_func={score_func!r} is not callable; pass a function such as xfscore.fscore."
        )


def option(score_func: Any, name: str) -> Any:
    """What a ``partial`` gives for a keyword, or None."""
    return look_up(score_func).keywords.get(name)


def allows_nan(score_func: Any) -> bool:
    return option(score_func, "nan_policy") in ("omit", "propagate", "bin")


def needs_y(score_func: Any) -> bool:
    try:
        inspect.signature(score_func).bind(None)
    except (TypeError, ValueError):
        return True
    return False


def is_by_class(score_func: Any) -> bool:
    """Whether the rows of its scores, if they have any, stand for the classes of y."""
    record = look_up(score_func).score
    return (
        record is not None and record.target == "classes" and not option(score_func, "per_target")
    )


@np.errstate(all="ignore")
def classes_of(score_func: Any, X: Any, y: Any, sample_weight: Any) -> list[Any] | None:
    if not is_by_class(score_func):
        return None
    ignored = targets.read_label(option(score_func, "ignore_index"), "ignore_index")
    sample_weight = option(score_func, "sample_weight") if sample_weight is None else sample_weight
    y, sample_weight = (
        annotated.paired(X, y, "y"),
        annotated.paired(X, sample_weight, "sample_weight"),
    )
    kept = None
    if sample_weight is not None:
        weights = vectors.flat(vectors.with_shape(sample_weight))
        kept = vectors.numbers(weights, HOST, "sample_weight") > 0
    return labels.factors(vectors.flat(vectors.with_shape(y)), HOST, ignored, kept).classes


def read_scores(result: Any, n_features: int) -> Scores:
    scores = Scores(*unpack(as_result(result)))
    if tuple(scores.values.shape[-1:]) != (n_features,):
        raise ValueError(
            f"score_func gave scores of shape {tuple(scores.values.shape)} for {n_features} "
            "features. It must give one score per feature, or a row of them for each class."
        )
    return scores


def ranked_by(score_func: Any, values: Array) -> tuple[Array, bool]:
    """The values to rank by, and whether the largest is the best.

    Those of a two-sided score are mirrored at its neutral value, so that a threshold is still in
    the score's own scale: r = -0.9 counts as 0.9, and an AUC of 0.1 as 0.9.
    """
    record = look_up(score_func).score
    if record is None:
        return values, True
    ranked, largest = record.ranked_by(values)
    return (ranked + record.neutral if record.direction == "farther" else ranked), largest


def best_features(scores: Scores, largest: bool, rule: Rule) -> np.ndarray:
    """The features that a rule keeps of scores from `ranked_by`, best first."""
    values, pvalues = scores
    n_features = values.shape[-1]
    count = rule.count(n_features)
    if values.ndim > 1 and count is not None:
        rows = to_host(values).reshape(-1, n_features)
        return in_turns(rows if largest else -rows, count)
    kept = select(values if pvalues is None else (values, pvalues), largest=largest, **vars(rule))
    if values.ndim == 1:
        return to_host(kept)
    features, first = np.unique(to_host(kept) % n_features, return_index=True)
    return features[np.argsort(first)]
