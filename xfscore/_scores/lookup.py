"""From a ``score_func`` as callers pass it, to the record of its score."""

from functools import partial
from typing import Any, NamedTuple

from xfscore._inputs.many_targets import lists_targets
from xfscore._scores.record import SCORES, Score


class Found(NamedTuple):
    # The record of the score, also behind a ``functools.wraps`` wrapper; None for other functions.
    score: Score | None
    # The keywords that a ``functools.partial`` sets.
    keywords: dict[str, Any]
    # Whether a call runs the score with these keywords and nothing else, as a wrapper may not.
    is_plain: bool

    def takes_as_label_matrix(self, X: Any, y: Any) -> bool:
        """Whether y is a 0/1 matrix that the score takes without ``per_target``, as chi2 does."""
        if self.score is None or self.score.multilabel is None or self.keywords.get("per_target"):
            return False
        return lists_targets(X, y)


def look_up(score_func: Any) -> Found:
    if isinstance(score_func, partial):
        score, keywords, is_plain = look_up(score_func.func)
        return Found(score, keywords | score_func.keywords, is_plain and not score_func.args)
    if any(score_func is function for function in SCORES):
        return Found(score_func.score, {}, True)
    if hasattr(score_func, "__wrapped__"):
        return look_up(score_func.__wrapped__)._replace(is_plain=False)
    return Found(None, {}, False)
