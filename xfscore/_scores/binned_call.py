"""One call of a score of bins: it reads X, and makes a pass for each target."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array
from xfscore._inputs import Batch, mixed
from xfscore._inputs.many_targets import naming
from xfscore._inputs.targets import Targets
from xfscore._reductions.bins import BinCounts, BinRows, missing_fault
from xfscore._scores.binned import Binned, Panel, Strip
from xfscore._scores.binned_target import read_target
from xfscore._scores.record import Call
from xfscore._scores.results import present
from xfscore._state.checks import refusal
from xfscore._state.settings import Settings
from xfscore._state.update import in_strips, is_lazy


class BinnedSummary:
    """X and one target, with what the scores of bins use of a `Summary`."""

    def __init__(self, settings: Settings, binned: Binned, found: Targets, rows: BinRows) -> None:
        self.settings, self.binned, self.rows, self.place = settings, binned, rows, binned.place
        self.classes, self.tally = found.classes, found.tally

    def evaluate(self, formula: Callable[[BinCounts], Any], progress: bool | None = False) -> Any:
        def of_panel(panel: Panel) -> Sequence[Array]:
            counts = self.binned.count(panel, self.rows)
            values = formula(counts)
            return counts.missing(), *(values if isinstance(values, tuple) else (values,))

        missing, *results = self.binned.map(of_panel, self.rows.n_classes, progress)
        if self.settings.nan_policy == "raise" and (fault := missing_fault(missing)):
            raise refusal(fault, self.binned.features)
        if self.settings.nan_policy == "propagate":
            results = [self.place.xp.where(missing > 0, np.nan, values) for values in results]
        return results[0] if len(results) == 1 else results


class BinnedCall(NamedTuple):
    settings: Settings
    batch: Batch
    binned: Binned
    continuous: bool | None

    @classmethod
    def of(cls, call: Call, bins: int, categorical: Any, continuous: bool | None) -> "BinnedCall":
        if not isinstance(continuous, bool | np.bool_ | None):
            raise TypeError(f"continuous={continuous!r} must be True, False or None.")
        if continuous and call.settings.allowed is not None:
            raise ValueError("classes is given, but continuous=True. Leave one of them out.")
        batch, strips = _read(call)
        binned = Binned(call.settings, batch, strips, bins, categorical)
        return cls(call.settings, batch, binned, continuous)

    def summary(self, several_passes: bool = False) -> BinnedSummary:
        """For a single target."""
        found = read_target(self.settings, self.batch, self.binned.bins, self.continuous)
        self.binned.cut_by(rows := BinRows(found.rows), several_passes)
        return BinnedSummary(self.settings, self.binned, found, rows)

    def score(self, formula: Callable[[Any], Any]) -> Any:
        """The result of a formula that takes a summary, as the caller gets it."""
        place, features = self.binned.place, self.batch.features
        with place.computing():
            if not self.settings.per_target:
                return _of_parts(
                    partial(present, features=features, classes=None), formula(self.summary())
                )
            results = [formula(summary) for summary in self._summaries()]
            names = self.batch.y.names or range(len(results))

            def stacked(*values: Array) -> Array:
                return present(place.xp.stack(values), features, None, names)

            return _of_parts(stacked, *results)

    def _summaries(self) -> Iterator[BinnedSummary]:
        """One for each of many targets. Those that count the same rows share X's edges."""
        y, xp, cut_by = self.batch.y, self.binned.place.xp, None
        for target in range(y.values.shape[1]):
            with naming(target, y.names):
                batch = self.batch._replace(y=y.column(target))
                found = read_target(self.settings, batch, self.binned.bins, self.continuous)
            rows = BinRows(found.rows)
            if cut_by is None or not xp.all(rows.counts == cut_by.counts):
                self.binned.cut_by(cut_by := rows, several_passes=True)
            yield BinnedSummary(self.settings, self.binned, found, rows)


def _read(call: Call) -> tuple[Batch, list[Strip]]:
    settings, X, y, sample_weight = call
    if not is_lazy(X):
        batch, parts = mixed.read(X, y, sample_weight, settings.read_batch)
        return batch, [Strip(slice(0, batch.X.shape[1]), lambda: parts)]

    def strip(features: slice, compute: Callable[[], Any]) -> Strip:
        return Strip(features, lambda: mixed.parts_of(compute(), features.start))

    batch, strips = in_strips(settings, X, y, sample_weight)
    return batch, list(starmap(strip, strips))


def _of_parts(function: Callable[..., Array], *results: Any) -> Any:
    """The function of some arrays; or if they are tests, of their statistics and their p-values."""
    if isinstance(results[0], tuple):
        return type(results[0])(*map(function, *results))
    return function(*results)
