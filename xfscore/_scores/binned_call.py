"""One call of a score of bins: its targets, which may be continuous, and a pass for each."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import HOST, Array
from xfscore._core.matrix import Dense, as_column
from xfscore._core.rows import Rows
from xfscore._inputs import Batch, any_column, labels, mixed, tables, targets
from xfscore._inputs.many_targets import naming
from xfscore._inputs.targets import Targets
from xfscore._reductions.bins import BinCounts, BinReduction, BinRows, missing_fault
from xfscore._reductions.edges import find_edges
from xfscore._scores.binned import Binned, Panel
from xfscore._scores.classes import check_comparable, looks_continuous
from xfscore._scores.record import Call
from xfscore._scores.results import present
from xfscore._scores.summary import NO_ROWS
from xfscore._state.checks import refusal
from xfscore._state.settings import Settings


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
        batch, strips = mixed.read(call.X, call.y, call.sample_weight, call.settings.read_batch)
        binned = Binned(call.settings, batch, strips, bins, categorical)
        return cls(call.settings, batch, binned, continuous)

    def summary(self, several_passes: bool = False) -> BinnedSummary:
        """For a single target."""
        found = self._read_target(self.batch)
        self.binned.cut_by(rows := BinRows(found.rows), several_passes)
        return BinnedSummary(self.settings, self.binned, found, rows)

    def score(self, formula: Callable[[Any], Any]) -> Any:
        """The result of a formula that takes a summary, as the caller gets it."""
        place, features = self.binned.place, self.batch.features
        with place.computing():
            if not self.settings.per_target:
                results, names = [formula(self.summary())], None
            else:
                results = list(map(formula, self._summaries()))
                names = self.batch.y.names or range(len(results))

            def joined(*values: Array) -> Array:
                if names is None:
                    return present(values[0], features, None)
                return present(place.xp.stack(values), features, None, names)

            if isinstance(results[0], tuple):
                return type(results[0])(*map(joined, *results))
            return joined(*results)

    def _summaries(self) -> Iterator[BinnedSummary]:
        """One for each of many targets. Those that count the same rows share X's edges."""
        y, xp, cut_by = self.batch.y, self.binned.place.xp, None
        for target in range(y.values.shape[1]):
            with naming(target, y.names):
                found = self._read_target(self.batch._replace(y=y.column(target)))
            rows = BinRows(found.rows)
            if cut_by is None or not xp.all(rows.counts == cut_by.counts):
                self.binned.cut_by(cut_by := rows, several_passes=True)
            yield BinnedSummary(self.settings, self.binned, found, rows)

    def _read_target(self, batch: Batch) -> Targets:
        settings = self.settings._replace(target="classes", per_target=False)
        declared = settings.allowed is not None or self.continuous is not None
        may_be_continuous = self.continuous or (not declared and _may_hold_fractions(batch.y))
        if may_be_continuous and (found := self._read_continuous(batch)):
            return found
        found = settings.read_targets(batch)
        if found is None or found.classes is None:
            raise ValueError(NO_ROWS)
        # A concept that is on no row or on all is neutral.
        if not (self.settings.per_target and found.classes in ([0], [1])):
            check_comparable(found.classes, settings.ignore_index)
        if not declared and looks_continuous(found.classes, found.tally):
            raise ValueError(
                f"y has {len(found.classes)} distinct numbers in {found.tally.rows} rows. Pass "
                "continuous=True if they are quantities, or continuous=False if they are classes."
            )
        return found

    def _read_continuous(self, batch: Batch) -> Targets | None:
        """y's bins as its classes; None if it turns out to hold whole numbers, as classes do."""
        place, n = batch.X.place, batch.X.shape[0]
        # A device without float64 would round y.
        source = HOST if place.real == place.xp.float32 else place
        weights = None if batch.weights is None else source.put(batch.weights, source.real)
        y, ignored = _times_as_numbers(batch.y, self.settings.ignore_index)
        alone = Batch(Dense((n, 1), source, None), y, weights, batch.features)
        found = targets.read(alone, "continuous", ignored, None)
        if found is None:
            raise ValueError(NO_ROWS)
        xp, values, rows = source.xp, found.rows.target, BinRows(found.rows)
        if not self.continuous and xp.all(values == xp.floor(values)):
            return None
        edges = find_edges(as_column(values), rows, self.binned.bins, np.zeros(1, bool))
        if not (n_edges := int(edges.sizes[0])):
            raise ValueError("y is constant, so no feature can tell anything about it.")
        bins = BinReduction(edges=edges.table(slice(0, 1))).bins_of(values[None, :])[0, :]  # type: ignore[index]
        codes = place.put(xp.where(rows.counts, bins, -1), place.index)
        classes = list(range(n_edges + 1))
        return Targets(Rows(codes, len(classes), batch.weights), classes, found.tally)


def _may_hold_fractions(y: Any) -> bool:
    """Whether y has a dtype of floats, or holds objects that are all numbers, floats among them."""
    name = str(y.dtype).lower()
    if name == "object" and (isinstance(y, np.ndarray) or tables.is_pandas(y)):
        objects = y.tolist()
        types = set(map(type, objects))
        if any(issubclass(kind, str | bytes) for kind in types):
            return False
        return any(isinstance(v, float | np.floating | Decimal) and v == v for v in objects)
    is_coded = "categor" in name or "dictionary" in name or "interval" in name
    return not is_coded and any(kind in name for kind in ("float", "double", "decimal"))


def _times_as_numbers(y: Any, ignored: Any) -> tuple[Any, Any]:
    """A y of dates or durations as floats in their order. Any other stays as it is."""
    if not any(word in str(y.dtype).lower() for word in ("date", "time", "duration", "period")):
        return y, ignored
    if ignored is not None and not labels.is_null(ignored) and ignored != labels.PADDING:
        raise TypeError(
            f"ignore_index={ignored!r} cannot be used with a continuous y of times. Make those "
            "rows null, and pass ignore_index=numpy.nan."
        )
    values = any_column.read(y).values
    ranks = np.unique(values, return_inverse=True)[1]
    return np.where(values == values, ranks, np.nan), ignored and np.nan
