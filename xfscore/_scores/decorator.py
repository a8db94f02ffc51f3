"""The decorator that turns a formula into a public score."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar

from xfscore._core.arrays import untraced
from xfscore._engines import Engine
from xfscore._inputs.many_targets import lists_targets
from xfscore._reductions.base import Reduction
from xfscore._scores.calls import in_one_call
from xfscore._scores.docstrings import filled_in
from xfscore._scores.record import SCORES, Score, ScoreFunction
from xfscore._state.settings import NanPolicy, Settings
from xfscore._state.update import fetch_if_small

Result = TypeVar("Result")


def score(
    reduction: type[Reduction], **traits: Any
) -> Callable[[Callable[..., Result]], ScoreFunction[Result]]:
    """Turns ``formula(data: Summary, *, options)`` into ``function(X, y, *, options, ...)``.

    ``traits`` are the other fields of its `Score`. The formula's docstring is the function's.
    """

    def decorate(formula: Callable[..., Result]) -> ScoreFunction[Result]:
        record = Score(formula, reduction, **traits)

        @untraced
        def function(
            X: Any,
            y: Any = None,
            *,
            classes: Any = None,
            per_target: bool = False,
            sample_weight: Any = None,
            ignore_index: Any = None,
            nan_policy: NanPolicy = "raise",
            engine: Engine | None = None,
            **options: Any,
        ) -> Result:
            record.check_options(options)
            settings = Settings.read(
                reduction,
                record.target,
                nan_policy=nan_policy,
                ignore_index=ignore_index,
                classes=classes,
                engine=engine,
                per_target=per_target,
            )
            data = fetch_if_small(X, y, sample_weight)
            if record.multilabel is not None and not per_target and lists_targets(*data[:2]):
                return record.multilabel(settings._replace(per_target=True), *data, options)
            return in_one_call(record, settings, *data, options)

        signature = _signature(record, inspect.signature(function))
        public: Any = update_wrapper(function, formula, ["__module__", "__name__", "__qualname__"])
        public.__doc__ = formula.__doc__ and filled_in(formula.__doc__)
        public.__signature__, public.score = signature, record
        SCORES.append(public)
        return public

    return decorate


def _signature(record: Score, general: inspect.Signature) -> inspect.Signature:
    """The signature that `help` shows: with the formula's own keywords, and no needless ones."""
    X, y, classes, *shared, _ = general.parameters.values()
    if record.target != "none":
        y = y.replace(default=y.empty)
    own = [classes, *record.options()] if "classes" in record.target else record.options()
    returns = inspect.signature(record.formula).return_annotation
    return inspect.Signature([X, y, *own, *shared], return_annotation=returns)
