"""What a formula is given: the classes of the rows, and the sums of X a panel of columns at a time.

The sums of a stream are at hand. Those of one call are computed as the formula asks for them, so
that its options are checked before X is read, and that all K x d sums need never be held at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, ClassVar

import numpy as np

from xfscore import _engines
from xfscore._core.arrays import Array, Place, place_of, to_host_together
from xfscore._core.forks import delaying_fork
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.panels import cut, map_panels
from xfscore._inputs import Batch, Features
from xfscore._inputs.targets import Tally, Targets
from xfscore._reductions.base import (
    Fault,
    Reduction,
    Sums,
    panels_of,
    take_classes,
    take_columns,
    widest_panel,
)
from xfscore._reductions.spread import Spread
from xfscore._state.checks import ORDINARY_WEIGHT, QuickCheck, check_fits, check_memory, refusal
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot

NO_ROWS = "There are no rows to score: X was empty, or all rows were ignored or weighed 0."
# A sparse X of few entries can stand for more cells than could be scored in hours. It is refused if
# their sums are this many times the size of the memory.
_HOPELESS_PARTS = 64
# Up to this many rows, the sums of many targets outweigh their labels.
_FEW_ROWS = 2048


@dataclass
class Summary:
    settings: Settings
    # The sorted labels that have rows, one for each row of the sums; None without classes.
    classes: list[Any] | None
    tally: Tally
    features: Features
    # What has been taken off a continuous y.
    y_offset: float
    place: Place
    panels: list[slice]
    sums_of: Callable[[slice], Sums]
    # Whether the sums have yet to be checked for NaN and the like, and for their range.
    check_values: bool = False
    check_range: bool = True
    # Makes checked sums a differentiable function of X.
    attach_graph: Callable[[Sums], Sums] | None = None
    # What `expect_spread` calls, if anything, and its result.
    spread_of: Callable[[bool], Spread] | None = None
    _spread: Spread | None = None
    # Set by `expect_reference`.
    _reference: int | None = None
    # Set by `evaluate`: the first panel's ``count``.
    _count: Array = None
    # Whether the features are those of several targets: see `per_target.SideBySide`.
    is_side_by_side: ClassVar[bool] = False

    @property
    def reduction(self) -> Reduction:
        return self.settings.reduction

    @property
    def omit(self) -> bool:
        """Whether NaN is left out, so that each feature has its own counts and may lack classes."""
        return self.settings.reduction.omit

    def at_most(self, weight: Array, limit: float) -> Array:
        """``weight <= limit``, where weights that were scaled to that sum may have been rounded."""
        if self.tally.weighted:
            limit *= 1 + (1e-4 if self.place.real == self.place.xp.float32 else 1e-9)
        return weight <= limit

    def expect_reference(self, position: int) -> None:
        """Has the range checked for each class with this one: a third may hide their underflow."""
        self._reference = position

    def expect_spread(self, equal_votes: bool) -> None:
        """Gives the next formula the `Spread` in place of the moments, if that is quicker.

        Only the moments can say what is wrong with an X whose spread is not ordinary.
        """
        if self.spread_of is not None and (spread := self.spread_of(equal_votes)).is_ordinary():
            self._spread = spread

    def evaluate(self, formula: Callable[[Any], Any]) -> Any:
        """A formula's values for all features: an array, or several if it gives a tuple.

        The formula gets the sums of some features, and keeps the features on the last axis of its
        results. In one call, each evaluation is a pass over X.
        """
        return self.evaluate_and_fetch(formula, lambda values, count: ())[0]

    def evaluate_and_fetch(
        self, formula: Callable[[Any], Any], wanted: Callable[[Any, Array], Sequence[Array]]
    ) -> tuple[Any, list[np.ndarray]]:
        """`evaluate`, and on the host what ``wanted`` makes of its result and of ``count``.

        A device is waited for once, for those arrays and the checks together, if the sums are one
        panel and have no fault. Where NaN is omitted, ``count`` is that of some features only.
        """
        spread, self._spread = self._spread, None
        if spread is not None:
            values, self._count = formula(spread), spread.count
        elif len(self.panels) > 1 or self.place.xp is np or not self.reduction.screened:
            values = self._evaluate_panels(formula, self.sums_of)
        else:
            sums = self.sums_of(self.panels[0])
            if quick := self._quick_check(sums):
                values = formula(self._attached(sums))
                if (fetched := quick.run(*wanted(values, sums.count))) is not None:
                    return values, fetched
            values = self._evaluate_panels(formula, lambda panel: sums)
        return values, to_host_together(*wanted(values, self._count))

    def _attached(self, sums: Sums) -> Sums:
        return sums if self.attach_graph is None else self.attach_graph(sums)

    def _quick_check(self, sums: Sums) -> QuickCheck | None:
        if self.check_range:
            return QuickCheck.of(self.reduction, sums, self.tally.weight)
        if self.check_values and self.settings.nan_policy != "propagate":
            return QuickCheck.of(self.reduction, sums, None)
        return None

    def _evaluate_panels(
        self, formula: Callable[[Any], Any], sums_of: Callable[[slice], Sums]
    ) -> Any:
        faults: list[tuple[int, Fault]] = []

        def in_cache(sums: Sums, start: int, panel: slice) -> Sequence[Array]:
            sums = take_columns(sums, panel)
            fault, is_usable = self._inspect(sums)
            if fault is not None:
                faults.append((start + panel.start, fault))
            if faults:  # The other panels are only searched for the columns that share the fault.
                return ()
            values = formula(self._attached(sums))
            values = values if isinstance(values, tuple) else (values,)
            return values if is_usable is None else _with_nan(values, is_usable)

        def in_memory(panel: slice) -> Sequence[Array]:
            sums = sums_of(panel)
            if panel.start == 0:
                self._count = sums.count
            # A graph is attached to the sums of all columns at once.
            parts = panels_of(sums) if self.attach_graph is None else [panel]
            values = map_panels(partial(in_cache, sums, panel.start), parts, self.place)
            if len(self.panels) > 1:
                size = 8 * len(self.panels) * sum(prod(part.shape) for part in values)
                check_fits("The scores of all classes and features", size, self.place)
            return values

        results = self.map_panels(in_memory)
        if faults:
            raise refusal(_first_of(faults), self.features)
        return results[0] if len(results) == 1 else results

    def map_panels(self, function: Callable[[slice], Sequence[Array]]) -> Sequence[Array]:
        return map_panels(function, self.panels, self.place)

    def _inspect(self, sums: Sums) -> tuple[Fault | None, Array | None]:
        """What is wrong with X; under "propagate", also the features that do not get NaN."""
        reduction, policy = self.reduction, self.settings.nan_policy
        quick = self.check_range and self.place.xp is np and self.tally.weight < ORDINARY_WEIGHT
        if quick and reduction.is_ordinary(sums):
            return None, None
        if self.check_values and (fault := reduction.find_fault(sums, policy)):
            return fault, None
        fault = self._find_range_fault(sums) if self.check_range else None
        if policy != "propagate" or (fault is not None and not fault.columns):
            return fault, None
        is_usable = reduction.is_finite(sums)
        if fault is not None:
            place, in_range = place_of(is_usable), np.ones(is_usable.shape[0], np.int8)
            in_range[fault.columns] = 0
            is_usable = is_usable & (place.put(in_range, place.index) > 0)
        return None, is_usable

    def _find_range_fault(self, sums: Sums) -> Fault | None:
        reduction, weight = self.reduction, self.tally.weight
        of_all = reduction.find_range_fault(sums, weight)
        if self._reference is None:
            return of_all
        of_pairs = reduction.find_range_fault_of_pairs(sums, weight, self._reference)
        if of_all is None or of_pairs is None:
            return of_all or of_pairs
        return _first_of([(0, of_all), (0, of_pairs)])


def _with_nan(values: Sequence[Array], is_usable: Array) -> list[Array]:
    """The values with NaN for the other features, unless all features share them."""
    place, width = place_of(values[0]), is_usable.shape[0]
    if place_of(is_usable) != place:  # The sums of a CPU tensor are NumPy's until attached.
        is_usable = place.put(is_usable, place.index) > 0
    xp = place.xp
    return [xp.where(is_usable, v, xp.nan) if v.shape[-1] == width else v for v in values]


def _first_of(faults: list[tuple[int, Fault]]) -> Fault:
    """The fault of the first panel, with the columns of all that share it. Each has its start."""
    message = min(faults)[1].message
    same = [(start, fault) for start, fault in faults if fault.message == message]
    return Fault(message, sorted({start + c for start, fault in same for c in fault.columns}))


def of_snapshot(settings: Settings, snapshot: Snapshot | None, slots: Array = None) -> Summary:
    """``slots`` says where in the sums the classes lie, if they are not in order."""
    if snapshot is None:
        raise ValueError(NO_ROWS)
    classes, sums, tally, features, y_offset = snapshot

    def sums_of(panel: slice) -> Sums:
        part = take_columns(sums, panel)
        return part if slots is None else take_classes(part, slots)

    place, panels = place_of(sums.count), panels_of(sums)
    return Summary(settings, classes, tally, features, y_offset, place, panels, sums_of)


def of_batch(settings: Settings, batch: Batch, targets: Targets, graph: Array = None) -> Summary:
    """``graph`` is the tensor that the batch was read from, if gradients are to flow to it."""
    X, rows, reduction, d = batch.X, targets.rows, settings.reduction, batch.X.shape[1]
    engine = _engines.choose(reduction, X, settings.engine, 0, len(targets.tally.each) or 1)
    # Each panel may take a pass over the file, or over the labels of all targets.
    if X.stored is not None or (settings.per_target and X.shape[0] > _FEW_ROWS):
        panels = cut(d, widest_panel(reduction, rows.n_classes))
    else:
        panels = cut(d, reduction.panel_width(X, rows.n_classes) if graph is None else d)
    if graph is not None:
        check_memory(reduction, rows.n_classes, batch.features, X.place)
    else:
        check_scorable(reduction, batch, rows.n_classes)

    def sums_of(panel: slice) -> Sums:
        return _engines.reduce(engine, reduction, X.columns(panel), rows)

    def attach_graph(sums: Sums) -> Sums:
        with delaying_fork():
            from xfscore._reductions import gradients
        kernel = _engines.line_kernel(engine)
        return gradients.attach(
            *gradients.source_of(graph, batch, rows, reduction.omit, kernel), sums
        )

    return Summary(
        settings,
        targets.classes,
        targets.tally,
        batch.features,
        targets.y_offset,
        X.place,
        panels,
        sums_of,
        check_values=True,
        check_range=not _is_always_in_range(batch, targets),
        attach_graph=None if graph is None else attach_graph,
        spread_of=_engines.spread_kernel(engine, reduction, X, rows) if graph is None else None,
    )


def check_scorable(reduction: Reduction, batch: Batch, n_classes: int) -> None:
    if isinstance(batch.X, Compressed):
        check_memory(reduction, n_classes, batch.features, batch.X.place, _HOPELESS_PARTS)


def _is_always_in_range(batch: Batch, targets: Targets) -> bool:
    """Whether the sums are float64, and all that enters them has the range of float32."""
    X = batch.X
    if targets.tally.weighted or X.place.real == X.place.xp.float32:
        return False
    inputs = [X.view if isinstance(X, Dense) else X.data]
    if targets.tally.each:
        inputs += [] if targets.rows.values is None else [targets.rows.values]
    elif targets.rows.target is not None:
        inputs.append(batch.y)
    return all(getattr(values, "itemsize", 8) <= 4 for values in inputs)
