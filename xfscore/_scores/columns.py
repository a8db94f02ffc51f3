"""The `Summary` for a reduction that cannot be merged, and so takes whole columns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from xfscore import _engines
from xfscore._core.arrays import Array, namespace
from xfscore._core.columns import Columns, Matrix, StoredColumns, unrounded
from xfscore._core.extras import imported
from xfscore._core.matrix import Dense
from xfscore._core.panels import map_panels
from xfscore._inputs import Batch
from xfscore._inputs.targets import Targets
from xfscore._reductions import many
from xfscore._reductions.base import Reduction, Sums
from xfscore._scores.summary import Summary, check_scorable
from xfscore._state.settings import Settings

# Seconds of work after which a progress bar shows by itself.
_PATIENCE = 2


@dataclass(kw_only=True)
class ColumnSummary(Summary):
    batch: Batch
    columns: Columns | StoredColumns
    engine: _engines.Engine
    # What `_engines.prepare` has made of the rows.
    rows: Any
    # Whether to show a progress bar; None shows one on a terminal, if the work is long.
    progress: bool | None = False

    def reducing(
        self,
        reduction: Reduction,
        extend: Callable[[Sums, Matrix], Sums] | None = None,
    ) -> "ColumnSummary":
        """The same X under other parameters of its reduction, such as a reference class.

        ``extend`` gets a panel's sums and its columns, and may give the formula further fields.
        """
        if extend is None and reduction == self.reduction:
            return self

        def sums_of(panel: slice) -> Sums:
            X = self.columns[panel]
            X = X if extend is None else _engines.by_column(self.engine, X)
            sums = _engines.reduce(
                self.engine, reduction, unrounded(self.batch.X, panel, X), self.rows
            )
            return sums if extend is None else extend(sums, X)

        return replace(self, settings=self.settings._replace(reduction=reduction), sums_of=sums_of)

    def map_panels(self, function: Callable[[slice], Sequence[Array]]) -> Sequence[Array]:
        if len(self.panels) == 1 and not self.progress:
            return function(self.panels[0])

        def full_width(panel: slice) -> Sequence[Array]:
            # Among panels of several widths, a last axis of 1 could be one column or all.
            width = panel.stop - panel.start
            parts = [namespace(p).broadcast_to(p, (*p.shape[:-1], width)) for p in function(panel)]
            advance(width)
            return parts

        with progress_bar(self.progress, self.batch.X.shape[1]) as advance:
            return map_panels(full_width, self.panels, self.place, self.columns.stages())


@contextmanager
def progress_bar(progress: bool | None, n_features: int) -> Iterator[Callable[[int], object]]:
    """Gives a function that is told how many more features are done.

    With ``progress`` None, the bar shows only on a terminal, and once the work has proved long.
    """
    if progress is False:
        yield lambda done: None
        return
    with imported("tqdm.auto").tqdm(
        desc="Scoring features",
        total=n_features,
        unit="feature",
        leave=bool(progress),
        delay=0 if progress else _PATIENCE,
        disable=False if progress else None,
    ) as bar:
        yield bar.update


def whole_columns(
    X: Matrix, engine: _engines.Engine, reduction: Reduction, width: Callable[[Matrix], int]
) -> Columns | StoredColumns:
    """X in panels of whole columns. ``width`` says how wide, for X or for a strip of it."""

    def cut(part: Matrix) -> Columns:
        transposer = partial(_engines.transposer, engine, reduction)
        return Columns(part, width(part), transposer)

    return StoredColumns(X, cut) if isinstance(X, Dense) and X.stored else cut(X)


def of_batch(settings: Settings, batch: Batch, targets: Targets) -> ColumnSummary:
    X, reduction, n_classes = batch.X, settings.reduction, targets.rows.n_classes
    engine = _engines.choose(reduction, X, settings.engine)
    check_scorable(reduction, batch, n_classes)
    with X.place.computing():
        columns = whole_columns(
            X, engine, reduction, lambda part: reduction.panel_width(part, n_classes)
        )
        prepare = partial(_engines.prepare, engine, reduction)
        prepare = partial(many.prepare, prepare) if settings.per_target else prepare
        rows = prepare(batch, targets.rows)
    return ColumnSummary(
        settings,
        targets.classes,
        targets.tally,
        batch.features,
        targets.y_offset,
        X.place,
        columns.panels,
        lambda panel: _engines.reduce(engine, reduction, unrounded(X, panel, columns[panel]), rows),
        check_values=True,
        batch=batch,
        columns=columns,
        engine=engine,
        rows=rows,
    )
