"""From a score function to the statistics that compute it batch by batch."""

from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import Any

from xfscore._scores.lookup import look_up
from xfscore._stats import classes  # noqa: F401  Defines the subclasses that are searched below.
from xfscore._stats.base import Stats, without_classes

_SETTINGS = "nan_policy", "ignore_index", "classes", "engine", "per_target"


def _subclasses(base: type[Stats]) -> Iterator[type[Stats]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def as_stream(
    score_func: Any, *, keep_classes: bool = False, **settings: Any
) -> tuple[Stats, Callable[[Stats], Any]]:
    """Empty statistics for one of our scores or a ``partial`` of one, and what finishes them.

    ``settings`` are defaults for the statistics, which the partial's own keywords override. For a
    score that needs no classes, the statistics pool them unless ``keep_classes``.
    """
    score, keywords, is_plain = look_up(score_func)
    if score is None or not is_plain or not score.streams or "sample_weight" in keywords:
        raise TypeError(
            f"score_func={score_func!r} cannot be computed batch by batch. Pass one of xfscore's "
            "scores that needs no ranks, or a functools.partial of one without sample_weight."
        )
    options = {name: value for name, value in keywords.items() if name not in _SETTINGS}
    settings |= {name: value for name, value in keywords.items() if name in _SETTINGS}
    kind = next(c for c in _subclasses(Stats) if vars(c).get("reduction") is score.reduction)
    stats = kind(**settings)
    if score.target == "none" and not keep_classes:
        stats = without_classes(stats)
    return stats, methodcaller(score.name, **options)
