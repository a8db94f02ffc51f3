"""Gives a formula for one target the sums of many, so that every score has ``per_target``.

Targets with the same classes and the same number of rows form a group. The formula sees a group as
a single target with T times as many features, and runs once for all of it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array, namespace, place_of, take_rows
from xfscore._inputs import Batch
from xfscore._inputs.many_targets import naming, unstacked
from xfscore._inputs.targets import Tally, Targets
from xfscore._reductions.base import Reduction, Sums, map_fields, take_classes
from xfscore._scores.results import check_class_order, listed, present
from xfscore._scores.summary import NO_ROWS, Summary, of_batch
from xfscore._state.checks import check_memory
from xfscore._state.settings import Settings

# In a target's slots: a class of a concept that has no rows.
_EMPTY = -1


class Target(NamedTuple):
    number: int
    # As a call with this target alone has them, except that a concept always has 0 and 1.
    classes: list[Any] | None
    # Where the sums of those classes lie among those of all targets.
    slots: list[int]
    tally: Tally
    y_offset: float

    @property
    def is_constant(self) -> bool:
        """Whether it is a concept that is on no row or on all."""
        return _EMPTY in self.slots


def split(classes: list[Any], tally: Tally, y_offset: Any = 0.0) -> list[Target]:
    """The targets that stacked classes stand for."""
    targets, start = [], 0
    for number, labels in enumerate(unstacked(classes, len(tally.each))):
        slots = list(range(start, start + len(labels)))
        start += len(labels)
        if _is_constant_concept(labels):
            slots = [_EMPTY, *slots] if labels[0] else [*slots, _EMPTY]
            kind = type(labels[0])
            labels = [kind(0), kind(1)]
        own = tally.each[number]._replace(declared=True) if tally.declared else tally.each[number]
        offset = y_offset[number] if isinstance(y_offset, tuple) else y_offset
        targets.append(Target(number, None if labels == [None] else labels, slots, own, offset))
    return targets


def _is_constant_concept(labels: list[Any]) -> bool:
    return len(labels) == 1 and isinstance(labels[0], int | float) and labels[0] in (0, 1)


def check(targets: list[Target], names: Any, check_classes: Callable[..., None] | None) -> None:
    """Raises what a call with one of the targets would."""
    for first, *_ in _alike([target for target in targets if not target.is_constant]):
        with naming(first.number, names):
            if not first.slots:
                raise ValueError(NO_ROWS)
            if check_classes is not None:
                check_classes(first.classes, first.tally)


def shared_classes(targets: list[Target], names: Any, need: str) -> list[Any] | None:
    """The classes of all targets, which must be the same ones for what ``need`` names."""
    first = targets[0]
    for other in targets:
        if other.classes != first.classes:
            shown = [
                f"target {target.number if names is None else names[target.number]!r} has "
                f"[{listed(target.classes or [])}]"
                for target in (first, other)
            ]
            raise ValueError(
                f"{need} needs the same classes in all targets, but {' and '.join(shown)}. Score "
                "such targets in separate calls."
            )
    return first.classes


def _alike(targets: list[Target]) -> list[list[Target]]:
    groups: dict[Any, list[Target]] = {}
    for target in targets:
        key = tuple(target.classes or ()), target.tally, target.y_offset
        groups.setdefault(key, []).append(target)
    return list(groups.values())


def _padded(sums: Sums, slots: np.ndarray) -> Sums:
    """The classes at some slots, with zeros for the empty ones."""
    place = place_of(sums.count)
    if len(slots) == sums.count.shape[0] and (slots == np.arange(len(slots))).all():
        return sums
    taken = take_classes(sums, place.put(np.maximum(slots, 0), place.index))
    if slots.min() >= 0:
        return taken
    is_empty = place.put(slots, place.index) < 0

    def emptied(field: Array) -> Array:
        flags = place.xp.reshape(is_empty, (-1,) + (1,) * (field.ndim - 1))
        return place.xp.where(flags, 0.0, field)

    return map_fields(emptied, taken)


def _each(function: Callable[[Array], Array], values: Any) -> Any:
    """The function of an array, or of each of several."""
    return tuple(map(function, values)) if isinstance(values, list | tuple) else function(values)


class SideBySide:
    """The `Summary` of a group. Feature j of its t-th target is the formula's feature t d + j."""

    def __init__(self, source: Callable[[Reduction | None], Summary], slots: np.ndarray) -> None:
        """``source`` gives the stacked sums, in which the group's classes have the (T, K) slots."""
        self.source, self.slots, self.stacked = source, slots, source(None)
        self.is_side_by_side = slots.shape[0] > 1 or slots.min() == _EMPTY

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stacked, name)

    @property
    def omit(self) -> bool:
        """Each feature has its own counts, as where NaN is omitted."""
        return self.is_side_by_side or self.stacked.omit

    def reducing(self, reduction: Reduction) -> "SideBySide":
        real = replace(reduction, omit=self.stacked.omit)
        return SideBySide(lambda _: self.source(real), self.slots)

    def evaluate(self, formula: Callable[[Any], Any]) -> Any:
        if not self.is_side_by_side:
            return self.stacked.evaluate(formula)
        (n_targets, n_classes), xp = self.slots.shape, self.stacked.place.xp

        def folded(width: int, field: Array) -> Array:
            """From (K T, ..., width) to (K, ..., T width)."""
            between = field.shape[1:-1]
            field = xp.reshape(field, (n_classes, n_targets, *field.shape[1:]))
            field = xp.broadcast_to(field, (n_classes, n_targets, *between, width))
            return xp.reshape(xp.moveaxis(field, 1, -2), (n_classes, *between, -1))

        def by_target(sums: Sums) -> Any:
            width = max(field.shape[-1] for field in sums)
            sums = map_fields(partial(folded, width), _padded(sums, self.slots.T.reshape(-1)))
            self._check_range_of_y(sums)
            return _each(partial(unfolded, width), formula(sums))

        def unfolded(width: int, values: Array) -> Array:
            """From (..., T width) to (..., T, width), so that panels join along the last axis."""
            if values.shape[-1] == 1:  # All features share it.
                values = values + self.stacked.place.zeros(n_targets * width)
            return xp.reshape(values, (*values.shape[:-1], n_targets, width))

        results = self.stacked.evaluate(by_target)
        return _each(lambda values: xp.reshape(values, (*values.shape[:-2], -1)), results)

    def _check_range_of_y(self, folded: Sums) -> None:
        """In stacked sums, a target of tiny values would hide behind the others."""
        data = self.stacked
        if data.check_range and data.settings.target == "continuous":
            fault = data.reduction.find_range_fault(folded, data.tally.weight)
            if fault is not None and not fault.columns:
                raise ValueError(fault.message)


def _groups(settings: Settings, targets: list[Target]) -> list[list[Target]]:
    # Targets that skip different rows may differ in which features are NaN.
    may_differ = settings.nan_policy == "propagate" and settings.ignore_index is not None
    groups = []
    for alike in _alike(targets):
        # With more classes a formula has work enough, and can judge their sizes.
        is_joint = len(alike[0].slots) <= 2 and not may_differ
        groups += [alike] if is_joint else [[target] for target in alike]
    return groups


def _summaries(data: Any, targets: list[Target]) -> list[tuple[list[Target], SideBySide]]:
    """The groups, each with its summary."""
    groups = _groups(data.settings, targets)

    def stacked(reduction: Reduction | None) -> Summary:
        """The summary of all targets. A formula may ask for it with a reduction of its own."""
        return data if reduction is None else data.reducing(reduction)

    @cache
    def all_sums(reduction: Reduction | None) -> Sums:
        """Several groups share one pass over X, whose sums are kept."""
        whole, kinds = stacked(reduction), []
        check_memory(whole.reduction, len(data.classes), data.features, data.place)

        def sums_of(panel: slice) -> Sums:
            sums = whole.sums_of(panel)
            kinds.append(type(sums))
            return sums

        fields = whole.map_panels(sums_of)
        return kinds[0](*fields)

    def of_only_group(first: Target, reduction: Reduction | None) -> Summary:
        whole = stacked(reduction)
        return replace(whole, classes=first.classes, tally=first.tally, y_offset=first.y_offset)

    def of_some_slots(first: Target, used: np.ndarray, reduction: Reduction | None) -> Summary:
        return Summary(
            stacked(reduction).settings,
            first.classes,
            first.tally,
            data.features,
            first.y_offset,
            data.place,
            panels=[slice(0, data.panels[-1].stop)],
            sums_of=lambda _: _padded(all_sums(reduction), used),
            check_values=data.check_values,
            check_range=data.check_range,
        )

    def side_by_side(group: list[Target]) -> SideBySide:
        slots = np.array([target.slots for target in group])
        if len(groups) == 1:
            return SideBySide(partial(of_only_group, group[0]), slots)
        used = slots[slots != _EMPTY]
        among_used = np.where(slots == _EMPTY, _EMPTY, used.searchsorted(slots))
        return SideBySide(partial(of_some_slots, group[0], used), among_used)

    return [(group, side_by_side(group)) for group in groups]


def alone(
    batch: Batch, targets: Targets, settings: Settings, graph: Array, target: Target
) -> Summary:
    """The summary of one target, through which gradients flow to ``graph``."""
    rows = targets.rows.of_target(target.number)
    own = Targets(rows, target.classes, target.tally, None, target.y_offset)
    batch = batch._replace(y=batch.y.column(target.number))
    return of_batch(settings._replace(per_target=False), batch, own, graph)


def evaluate(
    data: Summary,
    targets: list[Target],
    formula: Callable[[Any], Any],
    neutral: tuple[float, ...] | None,
    categories: list[Any] | None = None,
    alone: Callable[[Target], Summary] | None = None,
) -> tuple[Any, list[Any] | None]:
    """The formula's result with the targets on a first axis, and the classes of a further one.

    A concept on no row or on all gets the ``neutral`` value of each part, if those are given.
    ``alone`` gives a summary of one target, where they cannot be taken together.
    """
    groups: list[tuple[list[Target], Any]] = []
    together = targets
    if alone is not None:
        groups = [([target], alone(target)) for target in targets if not target.is_constant]
        together = [target for target in targets if target.is_constant]
    groups += _summaries(data, together)
    results: list[list[Array]] = []
    classes = None
    for group, summary in groups:
        result = formula(summary)
        parts = result if isinstance(result, tuple) else (result,)
        if not results and parts[0].ndim > 1:
            classes = shared_classes(targets, data.tally.names, "A result by class")
            for own in unstacked(categories or [], len(targets)):
                check_class_order(data.features, classes, own if len(own) > 1 else None)
        results.append(list(map(partial(_by_target, data, group), parts, neutral or repeat(None))))
    order = np.argsort([target.number for group, _ in groups for target in group])
    joined = [_in_order(parts, order) for parts in zip(*results, strict=True)]
    return type(result)(*joined) if isinstance(result, tuple) else joined[0], classes


def _by_target(data: Summary, group: list[Target], values: Array, neutral: float | None) -> Array:
    """A group's values with its targets on a first axis, and neutral for a constant concept."""
    place = place_of(values)
    xp = place.xp
    values = xp.moveaxis(xp.reshape(values, (*values.shape[:-1], len(group), -1)), -2, 0)
    flags = np.array([target.is_constant for target in group])
    if neutral is None or not flags.any():
        return values
    is_constant = place.put(flags.reshape(-1, *[1] * (values.ndim - 1)), place.index) > 0
    if data.settings.nan_policy == "propagate":
        is_constant = is_constant & ~xp.isnan(values)
    return xp.where(is_constant, neutral, values)


def _in_order(parts: tuple[Array, ...], order: np.ndarray) -> Array:
    if len(parts) == 1:
        return parts[0]
    place = place_of(parts[0])
    # Values that carry gradients are tensors also where the others are NumPy's.
    values = place.xp.concat([place.put(part, place.real) for part in parts])
    return take_rows(values, place.put(order, place.index))


def by_class(data: Summary, sums: Sums, formula: Callable[[Summary, Sums], Array]) -> Array:
    """A property of the statistics, from a formula that treats each class by itself."""
    assert data.classes is not None
    targets, names = split(data.classes, data.tally), data.tally.names
    if data.settings.target == "continuous":
        slots, classes = np.array([target.slots or [_EMPTY] for target in targets])[:, 0], None
    else:
        classes = shared_classes(targets, names, "A statistic by class")
        slots = np.array([target.slots for target in targets])
    stacked = replace(data, classes=(classes or [None]) * len(targets))
    values = formula(stacked, _padded(sums, slots.reshape(-1)))
    values = namespace(values).reshape(values, (*slots.shape, -1))
    return present(values, data.features, classes, names or range(len(targets)))
