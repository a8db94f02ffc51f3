"""X cut into bins, a panel of whole columns at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xfscore import _engines
from xfscore._core import columns
from xfscore._core.arrays import Array, take_rows
from xfscore._core.columns import Columns, Matrix, StoredColumns
from xfscore._core.compressed import canonical
from xfscore._core.gather import gather_columns
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.panels import CACHED_CELLS, keep_temporaries
from xfscore._core.search import bincount
from xfscore._core.threads import run_all, spans
from xfscore._inputs import Batch
from xfscore._inputs.mixed import Loaded, Part, read_categorical
from xfscore._reductions.bins import BinCounts, BinReduction, BinRows
from xfscore._reductions.edges import find_edges, whole_number_edges
from xfscore._scores.columns import progress_bar, whole_columns
from xfscore._state.checks import check_fits
from xfscore._state.settings import Settings

# Cells of counts that are scored at a time on the host and on a device, unless a column has more.
_HOST_CELLS, _DEVICE_CELLS = 2 * CACHED_CELLS, 1 << 23
# What a column's edges and their temporaries take, in cells. It limits the width of a panel.
_USUAL_CELLS = 16


class Strip(NamedTuple):
    """Features that are in memory together: all of them, unless X is lazy."""

    features: slice
    parts: Callable[[], list[Part]]


class Panel(NamedTuple):
    """Some whole columns in memory, with their edges."""

    features: np.ndarray
    X: Matrix
    reduction: BinReduction

    def take(self, span: slice) -> "Panel":
        return Panel(self.features[span], self.X.columns(span), self.reduction.of_features(span))

    def bins(self) -> Array:
        """The bin of each row, if it is a single column."""
        if isinstance(self.X, Dense):
            return self.reduction.bins_of(self.X.view.T)[0, :]  # type: ignore[union-attr]
        X, place = canonical(self.X), self.X.place
        zero = place.xp.zeros((1, 1), dtype=X.data.dtype, device=place.device)
        absent, stored = (self.reduction.bins_of(v)[0, :] for v in (zero, X.data[None, :]))
        rows = place.xp.astype(X.indices, place.index)
        return absent + place.xp.astype(bincount(rows, stored - absent, X.shape[0]), place.index)


# Gives some arrays with an entry for each column of a panel.
OfPanel: TypeAlias = Callable[[Panel], Sequence[Array]]
# Runs of the columns of a matrix, each with the reduction that has their edges.
_Cuts: TypeAlias = list[tuple[slice, BinReduction]]
# The features of some panels, each with its arrays.
_Results: TypeAlias = list[tuple[np.ndarray, Sequence[Array]]]


def check_bins(bins: Any) -> int:
    if isinstance(bins, bool) or not isinstance(bins, int | np.integer):
        raise TypeError(f"bins={bins!r} is no integer. For edges of your own, use BinnedStats.")
    if bins < 2:
        raise ValueError(f"bins={bins} is below 2. Pass the number of bins for each feature.")
    return int(bins)


class Binned:
    """The columns of a call's X, cut by their values in the rows that count."""

    def __init__(
        self, settings: Settings, batch: Batch, strips: list[Strip], bins: int, categorical: Any
    ) -> None:
        self.bins, self.is_levels = check_bins(bins), read_categorical(categorical, batch.features)
        self.strips, self.place, self.features = strips, batch.X.place, batch.features
        self.engine = _engines.choose(settings.reduction, batch.X, settings.engine)
        # What each feature holds, once it has been read.
        self.kinds = np.empty(len(self.is_levels), object)
        self._rows: Any = None
        self._several_passes = False
        # What is kept for further passes: the cuts by `_key`, and the parts by their first feature.
        self._cuts: dict[tuple[int, int], _Cuts] = {}
        self._loaded: dict[int, Loaded] = {}

    def cut_by(self, rows: BinRows, several_passes: bool = False) -> None:
        """Says which rows the edges are to come from."""
        self._rows, self._several_passes, self._cuts = rows, several_passes, {}

    def count(self, panel: Panel, rows: BinRows) -> BinCounts:
        n_bins, where = panel.reduction.n_bins, self.features.describe(panel.features[:1].tolist())
        what = f"The counts of {rows.n_classes} classes in the {n_bins - 1} bins of {where}"
        check_fits(what, 8 * rows.n_classes * n_bins * len(panel.features), self.place)
        return _engines.reduce(self.engine, panel.reduction, panel.X, rows)  # type: ignore[arg-type]

    def map(self, function: OfPanel, n_classes: int, progress: bool | None = False) -> list[Array]:
        """The function's arrays for all features. A panel's counts of so many classes are small."""
        xp, d = self.place.xp, len(self.is_levels)
        most_cells = (_HOST_CELLS if xp is np else _DEVICE_CELLS) // n_classes
        keep_temporaries(1 << 23)

        def of_panel(panel: Panel) -> _Results:
            width = max(most_cells // panel.reduction.n_bins, 1)
            return self._each(of_narrow, list(map(panel.take, _even(panel.X.shape[1], width))))

        def of_narrow(panel: Panel) -> _Results:
            values = function(panel)
            advance(len(panel.features))
            return [(panel.features, values)]

        with progress_bar(progress, d) as advance:
            of_part = partial(self._of_part, of_panel)
            results = [r for strip in self.strips for r in self._each(of_part, strip.parts())]
        features, values = zip(*results, strict=True)
        if len(results) == 1:
            return list(values[0])
        order = self.place.put(np.concatenate(features).argsort(), self.place.index)
        return [take_rows(xp.concat(parts), order) for parts in zip(*values, strict=True)]

    def column(self, feature: int) -> Panel:
        strip = next(strip for strip in self.strips if feature < strip.features.stop)
        part = next(part for part in strip.parts() if feature in part.features)
        loaded, j = self._load(part), int(part.features.searchsorted(feature))
        X = loaded.matrix.columns(slice(j, j + 1))
        if isinstance(X, Compressed) and X.by_row:
            X = columns.PortableTransposer(X).load(slice(0, 1))
        return self._panels(X, np.array([feature]), loaded.n_levels)[0]

    def _each(self, function: Callable[[Any], _Results], tasks: Sequence[Any]) -> _Results:
        done = run_all(function, tasks) if self.place.xp is np else map(function, tasks)
        return [result for results in done for result in results]

    def _load(self, part: Part) -> Loaded:
        first = int(part.features[0])
        loaded = self._loaded.get(first) or part.load()
        if self._several_passes and len(self.strips) == 1:
            self._loaded[first] = loaded
        self.kinds[part.features] = loaded.kind
        return loaded

    def _of_part(self, of_panel: Callable[[Panel], _Results], part: Part) -> _Results:
        X, _, n_levels = self._load(part)
        # With the edges known beforehand, X is read as it lies.
        has_view = isinstance(X, Dense) and X.view is not None and X.positions is None
        if has_view and (cuts := self._cuts_without_sorting(X, part.features, n_levels)):
            return [r for panel in _cut(X, part.features, cuts) for r in of_panel(panel)]

        def of_columns(span: slice) -> _Results:
            panels = self._panels(whole[span], part.features[span], n_levels)
            return [result for panel in panels for result in of_panel(panel)]

        whole = panels_to_sort(X, self.engine)
        return [result for stage in whole.stages() for result in self._each(of_columns, stage)]

    def _panels(self, X: Matrix, features: np.ndarray, n_levels: int | None) -> list[Panel]:
        """Some whole columns with their edges."""
        X = with_view(X) if isinstance(X, Dense) else X
        if not (cuts := self._cuts_without_sorting(X, features, n_levels)):
            X, shortcut = _engines.by_column(self.engine, X), _engines.near_quantiles(self.engine)
            edges = find_edges(X, self._rows, self.bins, self.is_levels[features], shortcut)
            cuts = [(run, BinReduction(edges=edges.table(run))) for run in edges.runs()]
            self._keep(features, cuts)
        return _cut(X, features, cuts)

    def _cuts_without_sorting(self, X: Matrix, features: np.ndarray, n_levels: int | None) -> _Cuts:
        """Those of an earlier pass, or those of a few whole numbers; otherwise none."""
        if cuts := self._cuts.get(_key(features)):
            return cuts
        if n_levels is not None:
            edges = np.arange(max(n_levels - 1, 0), dtype=np.float64)
        elif (found := whole_number_edges(X, self.bins, self.is_levels[features])) is not None:
            edges = found
        else:
            return []
        self._keep(features, cuts := [(slice(0, len(features)), BinReduction(edges=edges))])
        return cuts

    def _keep(self, features: np.ndarray, cuts: _Cuts) -> None:
        if self._several_passes:
            self._cuts[_key(features)] = cuts


def panels_to_sort(X: Matrix, engine: _engines.Engine) -> Columns | StoredColumns:
    width = partial(columns.panel_width, n_classes=_USUAL_CELLS)
    return whole_columns(X, engine, BinReduction(), width)


def with_view(X: Dense) -> Dense:
    """A panel as one array, whose columns are in the order of the features."""
    X = columns.in_memory(X)
    if X.positions is None:
        return X
    return Dense(X.shape, X.place, gather_columns(X, np.arange(X.shape[1])))


def _key(features: np.ndarray) -> tuple[int, int]:
    return int(features[0]), len(features)


def _even(d: int, most: int) -> list[slice]:
    """The fewest spans of at most that width, about equally wide."""
    n_spans = ceil(d / most)
    return spans(d, ceil(d / n_spans))


def _cut(X: Matrix, features: np.ndarray, cuts: _Cuts) -> list[Panel]:
    return [Panel(features[run], X.columns(run), reduction) for run, reduction in cuts]
