"""From y and the weights of a batch to its `Rows`: which rows count, and in which class."""

from typing import Any, Literal, NamedTuple, TypeAlias

import array_api_compat as compat
import numpy as np

from xfscore._core.arithmetic import has_finite_sum
from xfscore._core.arrays import HOST, Array, namespace, replace_where, to_host, to_host_together
from xfscore._core.rows import Rows
from xfscore._inputs import (
    Batch,
    annotated,
    device_labels,
    encoding,
    features,
    labels,
    tables,
    vectors,
)

# What y is to a score. With "none", it only says which rows ``ignore_index`` leaves out.
TargetKind: TypeAlias = Literal[
    "classes", "continuous", "none", "classes or none", "classes or continuous"
]


class Tally(NamedTuple):
    """What is known of some rows without looking at X."""

    # The rows that count, and their weight, which is their number if there are no weights.
    rows: int = 0
    weight: float = 0.0
    weighted: bool = False
    # Whether the caller has declared the labels to be classes, however many there are.
    declared: bool = False
    # For many targets: the tally of each, and their names if they have any. The fields above then
    # only say whether there are rows and weights, and whether ``classes=`` was given.
    each: tuple["Tally", ...] = ()
    names: tuple[Any, ...] | None = None

    def plus(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.weight + other.weight,
            self.weighted or other.weighted,
            self.declared or other.declared,
            *(_targets_of_both(self, other) if self.each or other.each else ()),
        )


def _targets_of_both(a: Tally, b: Tally) -> tuple[Any, ...]:
    """``each`` and ``names`` for the rows of both, which must have the same targets."""
    if not (a.each and b.each):
        return a.each or b.each, a.names or b.names
    if len(a.each) != len(b.each):
        raise ValueError(
            f"y has {len(b.each)} targets, but it had {len(a.each)} earlier. Pass the same targets "
            "in the same order."
        )
    if a.names and b.names:
        features.check_same_names(a.names, b.names, "In y, column")
    return tuple(map(Tally.plus, a.each, b.each)), a.names or b.names


class Targets(NamedTuple):
    """The y and the weights of a batch. Code c of ``rows`` stands for ``classes[c]``."""

    # With many targets these are `ManyRows`, and see `many_targets.read` for the other fields.
    rows: Any
    # The sorted labels that have rows; None where y is continuous, absent or not used.
    classes: list[Any] | None
    tally: Tally
    # For a categorical y: the classes in the order of its categories.
    categories: list[Any] | None = None
    # What has been taken off a continuous y, so that a device without float64 resolves it.
    y_offset: Any = 0.0


def read(batch: Batch, kind: TargetKind, ignored: Any, y_offset: float | None) -> Targets | None:
    """The targets of a batch; None if no row counts.

    ``y_offset`` is that of the earlier batches, and None for the first.
    """
    place, n, weights = batch.X.place, batch.X.shape[0], batch.weights
    if n == 0:
        return None
    has_classes = kind in ("classes", "classes or none")
    if has_classes and (found := device_labels.survey(batch.y, weights, ignored, place)):
        tally = Tally(found.rows, found.weight, weighted=weights is not None)
        return Targets(Rows(found.codes, len(found.classes), weights), found.classes, tally)
    kept = _positive(weights)
    if kind == "continuous":
        return _continuous(batch, ignored, kept, y_offset)
    if batch.y is None:
        return _without_classes(batch, kept)
    # Later batches must have the first one's kind of labels anyway.
    factors = labels.factors(batch.y, place, ignored, kept, check_ignored=y_offset is None)
    if not factors.classes:
        return None
    codes = factors.codes(list(range(len(factors.classes))), place)
    kept = codes >= 0 if factors.skips else None
    if kind == "none":
        return _without_classes(batch, kept)
    tally = _tally(n, kept, weights, declared=factors.categories is not None)
    rows = Rows(codes, len(factors.classes), weights)
    return Targets(rows, factors.classes, tally, factors.categories)


def _without_classes(batch: Batch, kept: Array | None, target: Array = None) -> Targets | None:
    place, n = batch.X.place, batch.X.shape[0]
    tally = _tally(n, kept, batch.weights)
    if not tally.rows:
        return None
    if kept is None:
        codes = place.xp.zeros(n, dtype=place.index, device=place.device)
    else:
        codes = place.xp.astype(kept, place.index) - 1
    return Targets(Rows(codes, 1, batch.weights, target), None, tally)


def _tally(n: int, kept: Array | None, weights: Array | None, declared: bool = False) -> Tally:
    rows = n if kept is None else int(namespace(kept).count_nonzero(kept))
    if weights is None:
        return Tally(rows, float(rows), False, declared)
    xp = namespace(weights)
    weight = xp.sum(weights if kept is None else xp.where(kept, weights, 0.0))
    return Tally(rows, float(weight), True, declared)


def _positive(weights: Array | None) -> Array | None:
    """Checks the weights. Returns which rows have one above 0, or None if all do."""
    if weights is None:
        return None
    xp = namespace(weights)
    least, most = to_host_together(xp.min(weights), xp.max(weights))
    if not (least >= 0 and most < np.inf):
        host = to_host(weights)
        row = int((np.isfinite(host) & (host >= 0)).argmin())
        raise ValueError(
            f"sample_weight is {host[row]} in row {row}. Weights are counts: pass finite values "
            "of at least 0."
        )
    return None if least > 0 else weights > 0


def _continuous(
    batch: Batch, ignored: Any, kept: Array | None, y_offset: float | None
) -> Targets | None:
    place = batch.X.place
    # y is rounded to float32 only after its offset has been taken off, on the host.
    source = place if place.xp is np or place.real != place.xp.float32 else HOST
    xp, target = source.xp, vectors.numbers(batch.y, source, "y")
    if kept is not None and source is not place:
        kept = to_host(kept)
    if ignored is not None:
        labels.check_can_occur(ignored, [0.0], "y")
        if labels.is_null(ignored):
            wanted = ~xp.isnan(target)
        else:
            wanted = target != labels.rounded_like(batch.y, float(ignored))
        kept = wanted if kept is None else kept & wanted
    # The sum is the quicker test, but it may overflow.
    counted = target if kept is None else replace_where(target, ~kept, 0.0)
    if not has_finite_sum(counted) and not xp.all(is_fine := xp.isfinite(counted)):
        raise ValueError(
            f"y is NaN, null or infinite in row {to_host(is_fine).argmin()}. Drop the rows "
            "without a target, or give them a sample_weight of 0."
        )
    if y_offset is None and source is not place:
        counted = target if kept is None else target[kept]
        y_offset = float(np.median(counted)) if len(counted) else 0.0
    target = target - y_offset if y_offset else target
    target = target if kept is None else xp.where(kept, target, 0.0)
    if source is not place:
        if 0 < abs(target).max() < np.finfo(np.float32).smallest_normal:
            raise ValueError("y has values too small to square. Scale it up.")
        target = place.put(target, place.real)
        kept = None if kept is None else place.put(kept, place.index) > 0
    targets = _without_classes(batch, kept, target)
    return targets._replace(y_offset=y_offset) if targets and y_offset else targets


def unchecked_continuous(batch: Batch, y_offset: float) -> Targets:
    """The targets where all rows count, without a look at y's values, which may be NaN."""
    target = vectors.numbers(batch.y, batch.X.place, "y")
    targets = _without_classes(batch, None, target - y_offset if y_offset else target)
    assert targets is not None
    return targets._replace(y_offset=y_offset)


def read_label(value: Any, name: str) -> Any:
    """An argument that names one label, such as ``ignore_index``, as the classes hold it."""
    if value is None:
        return None
    if hasattr(value, "as_py"):  # An Arrow scalar.
        value = value.as_py()
    if np.ndim(value):
        raise TypeError(f"{name}={value!r} is not a label. Pass a single one.")
    is_array = hasattr(value, "device") and not isinstance(value, np.generic)
    return labels.normalized([to_host(value)[()] if is_array else value])[0]


def read_classes(classes: Any, ignored: Any) -> list[Any]:
    """The argument ``classes`` as sorted, distinct labels, without the ignored one."""
    if isinstance(classes, int | str):
        raise TypeError(f"classes={classes!r} is one value. Pass all labels, such as range(10).")
    known = set(labels.normalized(_values_of(classes)))
    if ignored is not None and labels.is_null(ignored):
        known = {label for label in known if not labels.is_null(label)}
    elif ignored is not None:
        labels.check_can_occur(ignored, known, "classes", mixed=True)
        known.discard(ignored)
    if not known or any(map(labels.is_null, known)):
        raise ValueError("classes is empty or holds NaN. Pass every label that may occur in y.")
    return labels.in_order(known, "classes")


def _values_of(classes: Any) -> Any:
    """The labels in an array or a column of any library, or any other iterable as it is."""
    if compat.is_array_api_obj(classes):
        return to_host(classes)
    if annotated.is_data_array(classes):
        return classes.to_numpy()
    column = None if tables.is_pandas(classes) else tables.wrap(classes)
    if column is None or not len(column):
        return classes
    encoded = encoding.encode(column, HOST)
    return [encoded.values[position] for position in encoded.used()]
