"""From a score function to the statistics that compute it batch by batch."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

from xfscore import _scores, text
from xfscore._stats import ClassStats, CountStats, RegressionStats
from xfscore._stats.base import Stats

_STATS: dict[object, type[Stats]] = {
    **dict.fromkeys((_scores.fscore, _scores.fisher_score, _scores.f_classif), ClassStats),
    **dict.fromkeys((_scores.r_regression, _scores.f_regression), RegressionStats),
    **dict.fromkeys((_scores.chi2, *(getattr(text, name) for name in text.__all__)), CountStats),
}


def as_stream(score_func: Any, **options: Any) -> tuple[Stats, Callable[[Stats], Any]]:
    """Empty statistics for one of our scores or a ``partial`` of one, and what finishes them.

    ``options`` are defaults for the statistics, which the partial's own keywords override.
    """
    function, keywords = score_func, {}
    if isinstance(score_func, partial) and not score_func.args:
        function, keywords = score_func.func, dict(score_func.keywords)
    if function not in list(_STATS) or "sample_weight" in keywords:
        raise TypeError(
            f"score_func={score_func!r} cannot be computed batch by batch. Pass one of xfscore's "
            "scores, or a functools.partial of one without sample_weight."
        )
    for name in ("nan_policy", "ignore_index", "engine"):
        if name in keywords:
            options[name] = keywords.pop(name)
    return _STATS[function](**options), methodcaller(function.__name__, **keywords)
