"""The `Score` record, and the decorator that turns a formula into a public score."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from xfscore._core.arrays import Array, is_tensor, untraced
from xfscore._engines import Engine
from xfscore._inputs import Batch
from xfscore._inputs.many_targets import lists_targets, unstacked
from xfscore._inputs.targets import Tally, TargetKind, Targets
from xfscore._reductions.base import Reduction
from xfscore._scores import columns
from xfscore._scores import per_target as many
from xfscore._scores import summary as summaries
from xfscore._scores.classes import check_comparable, reject_continuous_y, reject_single_rows
from xfscore._scores.docstrings import filled_in
from xfscore._scores.results import check_class_order, check_group_order, present, side_by_side
from xfscore._scores.summary import NO_ROWS, Summary
from xfscore._state.settings import NanPolicy, Settings
from xfscore._state.update import by_columns, fetch_if_small, is_lazy, reduce_lazy

Result = TypeVar("Result", covariant=True)
# Which values are better: higher ones, lower ones, or those farther from the neutral value.
Direction: TypeAlias = Literal["higher", "lower", "farther"]


class Call(NamedTuple):
    """What the formula of a score that reads its own input is given, in place of a `Summary`."""

    settings: Settings
    X: Any
    y: Any
    sample_weight: Any


@dataclass(frozen=True)
class Score:
    """What there is to know about one of xfscore's scores. Its function has it as ``score``.

    Attributes
    ----------
    target : {"classes", "continuous", "classes or continuous", "none"}
        What y is to the score.
    direction : {"higher", "lower", "farther"}
        Which values are better; "farther" is from ``neutral``, on either side.
    neutral : float
        What a feature scores that tells nothing.
    differentiable : bool
        Whether gradients flow to a tensor X.

    Examples
    --------
    >>> import xfscore
    >>> xfscore.r_regression.score.direction, xfscore.text.term_entropy.score.direction
    ('farther', 'lower')
    """

    formula: Callable[..., Any]
    reduction: type[Reduction]
    target: TargetKind = "classes"
    direction: Direction = "higher"
    neutral: float = 0.0
    differentiable: bool = False
    # Whether some class must have several rows.
    needs_variance: bool = False
    # Whether, under its default options, features rank by the share of variance that y explains.
    follows_r2: bool = False
    # What scores a y of several columns that comes without ``per_target``; see `in_one_call`.
    multilabel: Callable[..., Any] | None = None
    # Combines the results of many targets into one, from the arrays that have them on axis 0.
    over_targets: Callable[..., Any] | None = None
    # Whether the formula gets the `Call`, since its options decide how X and y are read.
    reads_input: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles by way of the public function, which has taken the formula's name."""
        return getattr, (next(function for function in SCORES if function.score is self), "score")

    @property
    def name(self) -> str:
        return self.formula.__name__

    @property
    def streams(self) -> bool:
        """Whether it can be computed batch by batch."""
        return self.reduction.mergeable and not self.reads_input

    @property
    def takes_negative(self) -> bool:
        """Whether X may have negative entries."""
        return self.reduction.takes_negative

    def ranked_by(self, values: Array) -> tuple[Array, bool]:
        """The values by which to rank the features, and whether the largest is the best."""
        if self.direction == "farther":
            return abs(values - self.neutral), True
        return values, self.direction == "higher"

    def options(self) -> list[inspect.Parameter]:
        """The keywords that are the formula's own."""
        return list(inspect.signature(self.formula).parameters.values())[1:]

    def check_options(self, options: dict[str, Any]) -> None:
        for name in options:
            if name not in (self.formula.__kwdefaults__ or ()):
                raise TypeError(f"{self.name}() got an unexpected keyword argument {name!r}")


class ScoreFunction(Protocol[Result]):
    """The type of xfscore's scores. ``options`` are a score's own keywords."""

    score: Score
    __name__: str

    def __call__(
        self,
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
    ) -> Result: ...


# All scores, as they were defined. The statistics classes take their methods from here.
SCORES: list[ScoreFunction[Any]] = []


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


def in_one_call(
    record: Score, settings: Settings, X: Any, y: Any, sample_weight: Any, options: dict[str, Any]
) -> Any:
    if record.reads_input:
        return record.formula(Call(settings, X, y, sample_weight), **options)
    if is_lazy(X) and record.streams:
        return _of_lazy(record, settings, X, y, sample_weight, options)
    if is_lazy(X):
        work = partial(_of_batch, record, settings, options)
        return side_by_side(by_columns(settings, X, y, sample_weight, work))
    graph = X if record.differentiable and is_tensor(X) and X.requires_grad else None
    return _of_batch(record, settings, options, settings.read_batch(X, y, sample_weight), graph)


def _of_batch(
    record: Score, settings: Settings, options: dict[str, Any], batch: Batch, graph: Array = None
) -> Any:
    with batch.X.place.computing():
        targets = settings.read_targets(batch)
    if targets is None:
        raise ValueError(NO_ROWS)
    if graph is not None and settings.per_target:
        alone = partial(many.alone, batch, targets, settings, graph)
        together = summaries.of_batch(settings, batch, targets)
        return _finish_many(record, together, options, targets.categories, alone)
    if record.streams:
        data = summaries.of_batch(settings, batch, targets, graph)
    else:
        data = columns.of_batch(settings, batch, targets)
    return finish(record, data, options, targets.categories)


def _of_lazy(
    record: Score, settings: Settings, X: Any, y: Any, sample_weight: Any, options: dict[str, Any]
) -> Any:
    categories = None

    def check(targets: Targets) -> None:
        nonlocal categories
        categories = targets.categories
        check_classes(record, settings, targets.classes, targets.tally)

    snapshot = reduce_lazy(
        settings, X, y, sample_weight, check if record.target == "classes" else None
    )
    return finish(record, summaries.of_snapshot(settings, snapshot), options, categories)


def finish(
    record: Score, data: Summary, options: dict[str, Any], categories: list[Any] | None = None
) -> Any:
    """The score as the caller gets it. ``categories`` is the order of a categorical y."""
    if data.settings.per_target:
        return _finish_many(record, data, options, categories)
    if record.target == "classes":
        check_classes(record, data.settings, data.classes, data.tally)
        if _takes_first_class_as_base(record, options) and len(data.classes or ()) == 2:
            check_group_order(data.classes, categories)
    with data.place.computing():
        result = record.formula(data, **options)

    def presented(values: Array) -> Array:
        if values.ndim > 1:
            check_class_order(data.features, data.classes, categories)
        return present(values, data.features, data.classes)

    return _map_parts(presented, result)


def _finish_many(
    record: Score, data: Summary, options: dict[str, Any], categories: Any, alone: Any = None
) -> Any:
    assert data.classes is not None
    targets, names = many.split(data.classes, data.tally, data.y_offset), data.tally.names
    check = partial(check_classes, record, data.settings) if record.target == "classes" else None
    many.check(targets, names, check)
    if categories is not None and _takes_first_class_as_base(record, options):
        for target, own in zip(targets, unstacked(categories, len(targets)), strict=True):
            check_group_order(target.classes, own if len(own) == 2 else None)
    if options.get("reference") is not None:
        many.shared_classes(targets, names, "reference")
    with data.place.computing():
        formula = partial(record.formula, **options)
        # A test's second part is its p-value.
        neutral = (record.neutral, 1.0) if record.over_targets is None else None
        result, classes = many.evaluate(data, targets, formula, neutral, categories, alone)
        index: Any = names or range(len(targets))
        if record.over_targets is not None:
            result, index = record.over_targets(*result), None
        return _map_parts(lambda values: present(values, data.features, classes, index), result)


def _map_parts(function: Callable[[Array], Any], result: Any) -> Any:
    return type(result)(*map(function, result)) if isinstance(result, tuple) else function(result)


def _takes_first_class_as_base(record: Score, options: dict[str, Any]) -> bool:
    is_signed = record.direction == "farther"
    return is_signed and not options.get("per_class") and options.get("reference") is None


def check_classes(
    record: Score, settings: Settings, classes: list[Any] | None, tally: Tally
) -> None:
    if tally.each:
        check = partial(check_classes, record, settings)
        many.check(many.split(classes or [], tally), tally.names, check)
        return
    check_comparable(classes, settings.ignore_index)
    assert classes is not None
    reject_continuous_y(classes, tally)
    if record.needs_variance:
        reject_single_rows(classes, tally)
