"""X cut into bins, a panel of whole columns at a time."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xfscore import _engines
from xfscore._core import columns
from xfscore._core.arrays import Array, is_tensor, namespace, take_rows
from xfscore._core.columns import Columns, Matrix, StoredColumns
from xfscore._core.compressed import canonical
from xfscore._core.gather import gather_columns
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.panels import CACHED_CELLS, keep_temporaries
from xfscore._core.search import bincount
from xfscore._core.threads import run_all, spans
from xfscore._inputs import Batch
from xfscore._inputs.mixed import Loaded, Part, Strip, read_categorical
from xfscore._reductions.bins import BinCounts, BinReduction, BinRows
from xfscore._reductions.edges import Edges, find_edges
from xfscore._scores.columns import progress_bar
from xfscore._state.checks import check_fits
from xfscore._state.settings import Settings

# Cells of counts that are scored at a time on the host and on a device, unless a column has more.
_HOST_CELLS, _DEVICE_CELLS = 2 * CACHED_CELLS, 1 << 23
# What a column's edges and their temporaries take, in cells. It limits the width of a panel.
_USUAL_CELLS = 16
# Levels that are whole numbers in so short a range are counted as they are, without a sort.
_SHORT_RANGE = 256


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
        # For several passes: the edges by `_key`, and the encoded parts by their first feature.
        self._edges: dict[tuple[int, int], Edges | np.ndarray] | None = None
        self._loaded: dict[int, Loaded] | None = None

    def cut_by(self, rows: BinRows, several_passes: bool = False) -> None:
        """Says which rows the edges are to come from."""
        self._rows, self._edges = rows, {} if several_passes else None
        if several_passes and len(self.strips) == 1 and self._loaded is None:
            self._loaded = {}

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
            if bar is not None:
                bar.update(len(panel.features))
            return [(panel.features, values)]

        with ExitStack() as stack:
            bar = None if progress is False else stack.enter_context(progress_bar(progress, d))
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
        features = np.array([feature])
        return _panels(features, *self._with_edges(X, features, loaded.n_levels, None))[0]

    def _each(self, function: Callable[[Any], _Results], tasks: Sequence[Any]) -> _Results:
        done = run_all(function, tasks) if self.place.xp is np else map(function, tasks)
        return [result for results in done for result in results]

    def _load(self, part: Part) -> Loaded:
        first = int(part.features[0])
        loaded = (self._loaded or {}).get(first) or part.load()
        if self._loaded is not None:
            self._loaded[first] = loaded
        self.kinds[part.features] = loaded.kind
        return loaded

    def _of_part(self, of_panel: Callable[[Panel], _Results], part: Part) -> _Results:
        X, _, n_levels = self._load(part)

        def of_matrix(matrix: Matrix, features: np.ndarray, edges: Any = None) -> _Results:
            known = self._edges
            if edges is None and known is not None:
                edges = known.get(_key(features))
            matrix, edges = self._with_edges(matrix, features, n_levels, edges)
            if known is not None:
                known[_key(features)] = edges
            return [r for panel in _panels(features, matrix, edges) for r in of_panel(panel)]

        # With the edges known beforehand, X is read as it lies.
        if isinstance(X, Dense) and X.view is not None and X.positions is None:
            edges = (self._edges or {}).get(_key(part.features))
            if edges is None:
                edges = self._whole_numbers(X, part.features, n_levels)
            if isinstance(edges, np.ndarray):
                return of_matrix(X, part.features, edges)

        panels = whole_columns(X, self.engine)
        return [
            result
            for stage in panels.stages()
            for result in self._each(lambda p: of_matrix(panels[p], part.features[p]), stage)
        ]

    def _with_edges(
        self, X: Matrix, features: np.ndarray, n_levels: int | None, edges: Any
    ) -> tuple[Matrix, Edges | np.ndarray]:
        """X in memory, and its edges, unless they are given."""
        X = with_view(X) if isinstance(X, Dense) else X
        if edges is None:
            edges = self._whole_numbers(X, features, n_levels)
        if edges is None:
            X, shortcut = _engines.by_column(self.engine, X), _engines.near_quantiles(self.engine)
            edges = find_edges(X, self._rows, self.bins, self.is_levels[features], shortcut)
        return X, edges

    def _whole_numbers(
        self, X: Matrix, features: np.ndarray, n_levels: int | None
    ) -> np.ndarray | None:
        """Edges for all columns, if X holds so few whole numbers that each has a bin."""
        if n_levels is not None:
            return np.arange(max(n_levels - 1, 0), dtype=np.float64)
        most = self.bins
        if self.is_levels[features].all():
            most = max(most, min(_SHORT_RANGE, X.shape[0] // 16))
        bounds = _bounds(X.view if isinstance(X, Dense) else X.data, min(most, _SHORT_RANGE))
        if bounds is not None and isinstance(X, Compressed):
            bounds = min(bounds[0], 0), max(bounds[1], 0)
        if bounds is None or bounds[1] - bounds[0] >= most or max(map(abs, bounds)) >= 2**24:
            return None
        return np.arange(*bounds, dtype=np.float64)


def whole_columns(X: Matrix, engine: _engines.Engine) -> Columns | StoredColumns:
    def cut(matrix: Matrix) -> Columns:
        transposer = partial(_engines.transposer, engine, BinReduction())
        return Columns(matrix, columns.panel_width(matrix, _USUAL_CELLS), transposer)

    return StoredColumns(X, cut) if isinstance(X, Dense) and X.stored else cut(X)


def with_view(X: Dense) -> Dense:
    """A panel as one array, whose columns are in the order of the features."""
    X = columns.in_memory(X)
    if X.positions is None:
        return X
    return Dense(X.shape, X.place, gather_columns(X, np.arange(X.shape[1])))


def _key(features: np.ndarray) -> tuple[int, int]:
    return int(features[0]), len(features)


def _even(d: int, most: int) -> list[slice]:
    return spans(d, -(-d // -(-d // most)))


def _panels(features: np.ndarray, X: Matrix, edges: Edges | np.ndarray) -> list[Panel]:
    if isinstance(edges, np.ndarray):
        return [Panel(features, X, BinReduction(edges=edges))]
    return [
        Panel(features[run], X.columns(run), BinReduction(edges=edges.table(run)))
        for run in edges.runs()
    ]


def _bounds(values: Any, most: int) -> tuple[int, int] | None:
    """Bounds on integers; None for floats, or as soon as they are known to span ``most``."""
    xp, name = namespace(values), str(values.dtype)
    if name.endswith("bool"):
        return 0, 1
    is_wide_unsigned = is_tensor(values) and not values.dtype.is_signed and values.itemsize > 1
    if "float" in name or is_wide_unsigned or 0 in values.shape:  # torch has no max of those.
        return None
    if xp is not np:
        return int(xp.min(values)), int(xp.max(values))
    low, high = int(values[:16].min()), int(values[:16].max())
    if high - low >= most:
        return None
    if values.ndim == 2 and abs(values.strides[0]) < abs(values.strides[1]):
        values = values.T
    is_least_known = low == 0 and values.dtype.kind == "u"

    def of_block(span: slice) -> tuple[int, int]:
        return 0 if is_least_known else int(values[span].min()), int(values[span].max())

    height = max((1 << 22) * len(values) // values.nbytes, 1)
    lows, highs = zip(*run_all(of_block, spans(len(values), height)), strict=True)
    return min(lows), max(highs)
