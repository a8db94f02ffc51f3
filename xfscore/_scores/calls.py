"""From a caller's input, or from a `Summary`, through a score's formula to its result."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xfscore._core.arrays import Array, is_tensor
from xfscore._inputs import Batch
from xfscore._inputs.many_targets import unstacked
from xfscore._inputs.targets import Tally, Targets
from xfscore._scores import columns
from xfscore._scores import per_target as many
from xfscore._scores import summary as summaries
from xfscore._scores.classes import check_comparable, reject_continuous_y, reject_single_rows
from xfscore._scores.record import Call, Score
from xfscore._scores.results import check_class_order, check_group_order, present, side_by_side
from xfscore._scores.summary import NO_ROWS, Summary
from xfscore._state.settings import Settings
from xfscore._state.update import by_columns, is_lazy, reduce_lazy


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
