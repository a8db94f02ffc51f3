"""The moments of a training batch, with what their gradient needs."""

from functools import lru_cache
from math import nan
from typing import Any, NamedTuple

from torch import Tensor

from xfscore import _engines
from xfscore._core.arrays import Array, replace_where
from xfscore._core.rows import Rows
from xfscore._engines import Engine
from xfscore._inputs import Batch, known_classes
from xfscore._inputs.known_classes import IGNORED, KnownClasses
from xfscore._reductions import gradients
from xfscore._reductions.moments import MomentReduction, Moments
from xfscore._scores.classes import SCALE_WEIGHTS, reject_continuous_y
from xfscore._state.checks import check_memory, check_values
from xfscore._state.settings import NanPolicy, Settings

# With more classes than this for each row, only those that the batch can hold get sums.
_CLASSES_PER_ROW = 8


class Request(NamedTuple):
    """The caller's arguments."""

    X: Tensor
    y: Any
    sample_weight: Any = None
    classes: Any = None
    ignore_index: Any = None
    nan_policy: NanPolicy = "raise"
    engine: Engine | None = None

    def read(self) -> tuple[Settings, Batch]:
        settings = Settings.read(
            MomentReduction,
            "classes",
            nan_policy=self.nan_policy,
            ignore_index=self.ignore_index,
            classes=self.classes,
            engine=self.engine,
        )
        return settings, settings.read_batch(self.X, self.y, self.sample_weight)

    @property
    def may_wait(self) -> bool:
        """Whether the checks may wait for X's device."""
        return self.nan_policy != "propagate" or self.X.is_cpu


def single_row_limit(count: Array, weighted: bool) -> float:
    """The largest count of a class without variance. Weights may have been rounded to sum to 1."""
    return 1 + weighted * (1e-9 if count.dtype.itemsize == 8 else 1e-4)


class Minibatch(NamedTuple):
    """A request that has been read."""

    X: Tensor
    settings: Settings
    batch: Batch
    engine: Engine
    # None if the labels are known classes on a device, which is not to be waited for.
    rows: Rows | None

    @classmethod
    def of(cls, request: Request) -> "Minibatch | None":
        """None if no row counts."""
        settings, batch = request.read()
        if batch.X.shape[0] == 0:
            return None
        engine = choose_engine(settings, batch)
        if (
            not request.may_wait
            and settings.allowed is not None
            and known_classes.holds_integers(batch.y, batch.X.place)
            and known_classes.are_integers(settings.allowed, settings.ignore_index)
        ):
            return cls(request.X, settings, batch, engine, None)
        if (targets := settings.read_targets(batch)) is None:
            return None
        # A batch of integer labels may well hold few rows of each class.
        if targets.classes and isinstance(targets.classes[0], float):
            reject_continuous_y(targets.classes, targets.tally)
        return cls(request.X, settings, batch, engine, targets.rows)

    def moments(self) -> tuple[Tensor, gradients.Source, Moments]:
        """The values that X holds, their rows and their moments."""
        X, settings, batch, engine, rows = self
        if rows is None:
            rows, sums = with_known_classes(settings, batch, engine, may_wait=False)
        else:
            sums = _reduced(settings, batch, rows, engine)
            _check_weights(sums, rows)
        omit, kernel = settings.reduction.omit, _engines.line_kernel(engine)
        return *gradients.source_of(X, batch, rows, omit, kernel, self.rows is None), sums


def choose_engine(settings: Settings, batch: Batch) -> Engine:
    # A batch is one of many, which repay the loading of a kernel.
    return _engines.choose(settings.reduction, batch.X, settings.engine, _engines.SMALL)


def _reduced(settings: Settings, batch: Batch, rows: Rows, engine: Engine) -> Moments:
    check_memory(settings.reduction, rows.n_classes, batch.features, batch.X.place)
    sums = _engines.reduce(engine, settings.reduction, batch.X, rows)
    check_values(settings, sums, batch.features)
    return sums


def _lacks_weight(sums: Moments) -> Array:
    """Where a class's rows differ, but their weights leave them no variance."""
    return (sums.count <= single_row_limit(sums.count, True)) & (sums.scatter() > 0)


def _check_weights(sums: Moments, rows: Rows) -> None:
    if rows.weights is not None and _lacks_weight(sums).any():
        raise ValueError(
            "The sample_weight of a class sums to 1 or less over several rows, which leaves no "
            f"variance. {SCALE_WEIGHTS}"
        )


_known_classes = lru_cache(8)(KnownClasses.of)


def n_slots_for(n_classes: int, n: int) -> int:
    """How many classes get sums."""
    return n_classes if n_classes <= _CLASSES_PER_ROW * n else n


def with_known_classes(
    settings: Settings, batch: Batch, engine: Engine, may_wait: bool
) -> tuple[Rows, Moments]:
    """Without a wait, and in a shape that no label decides. A refused row makes the sums NaN."""
    place, xp = batch.X.place, batch.X.place.xp
    known = _known_classes(settings.allowed, settings.ignore_index)
    rows = known.at(place).encode(batch.y, batch.weights)
    is_refused = xp.max(rows.codes) > rows.n_classes + IGNORED
    if (n_slots := n_slots_for(rows.n_classes, batch.X.shape[0])) < rows.n_classes:
        # A class takes the slot of its first row in class order, which is below n.
        slots = xp.searchsorted(xp.sort(rows.codes), rows.codes)
        slots = replace_where(slots, rows.codes >= rows.n_classes, n_slots + IGNORED)
        rows = Rows(slots, n_slots, rows.weights)
    sums = _reduced(settings, batch, rows, engine)
    if may_wait:
        _check_weights(sums, rows)
    elif rows.weights is not None:
        is_refused = is_refused | _lacks_weight(sums)
    return rows, sums._replace(sum_z2=replace_where(sums.sum_z2, is_refused, nan))
