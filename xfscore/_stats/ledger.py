"""Which classes have been seen, and which row of the sums each one has."""

from typing import Any, NamedTuple, Self

import array_api_compat as compat
import numpy as np

from xfscore._core.arrays import Array, mark, place_of, to_host, writable
from xfscore._inputs import Batch, labels, vectors
from xfscore._sums import Rows

# Entries of the flags that follow those of the classes.
_IGNORED, _UNKNOWN, _BAD_WEIGHT = range(3)


def positive_rows(weights: Array | None) -> Array | None:
    """Checks the weights. Returns which rows count, or None if all do."""
    if weights is None:
        return None
    xp = place_of(weights).xp
    least = float(xp.min(weights))
    if not (least >= 0 and float(xp.max(weights)) < np.inf):
        host = to_host(weights)
        row = int((np.isfinite(host) & (host >= 0)).argmin())
        raise ValueError(
            f"sample_weight is {host[row]} in row {row}. Weights are counts: pass finite values "
            "of at least 0."
        )
    return None if least > 0 else weights > 0


class Ledger(NamedTuple):
    """The classes' bookkeeping. A batch gives a new ledger, which is kept if all goes well."""

    # The row of the sums for each label, in order of arrival.
    slots: dict[Any, int]
    ignored: Any
    # Whether ``slots`` was given in advance, and those of its classes that have no rows yet.
    fixed: bool = False
    absent: frozenset[Any] = frozenset()
    weighted: bool = False
    # The weight of all rows. Kept only where NaN is omitted, since the counts then miss some.
    weight: Array = 0.0
    # On the device: which slots and faults have occurred unchecked, and the sorted classes.
    flags: Array | None = None
    table: Array | None = None

    @classmethod
    def new(cls, classes: Any, ignored: Any) -> Self:
        if ignored is not None:
            if np.ndim(ignored):
                raise TypeError(f"ignore_index={ignored!r} is not a label. Pass a single one.")
            is_array = hasattr(ignored, "device") and not isinstance(ignored, np.generic)
            (ignored,) = labels.plain([to_host(ignored)[()] if is_array else ignored])
        if classes is None:
            return cls({}, ignored)
        if isinstance(classes, int | str):
            raise TypeError(
                f"classes={classes!r} is one value. Pass all labels, such as range(10)."
            )
        given = to_host(classes) if compat.is_array_api_obj(classes) else classes
        drops_null = ignored is not None and labels.is_null(ignored)
        known = {
            label
            for label in labels.plain(given)
            if (not drops_null if labels.is_null(label) else drops_null or label != ignored)
        }
        if not known or any(map(labels.is_null, known)):
            raise ValueError("classes is empty or holds NaN. Pass every label that may occur in y.")
        slots = {label: slot for slot, label in enumerate(labels.in_order(known, "classes"))}
        return cls(slots, ignored, True, frozenset(slots))

    def seen(self) -> tuple[list[Any], list[int]]:
        """The classes that have rows, sorted, and their slots."""
        found = sorted(self.slots.keys() - self.absent if self.absent else self.slots)
        return found, [self.slots[label] for label in found]

    def admit(self, found: list[Any]) -> tuple[Self, list[int]]:
        """The ledger with these classes, and their slots."""
        slots = list(map(self.slots.get, found))
        if None not in slots:
            ledger = self._replace(absent=self.absent.difference(found)) if self.absent else self
            return ledger, slots  # type: ignore[return-value]
        new = [label for label in found if label not in self.slots]
        if self.fixed:
            raise ValueError(
                f"y has the label {new[0]!r}, which is not in classes. Add it there, or pass it as "
                "ignore_index."
            )
        if self.slots:
            old = next(iter(self.slots))
            if (old is None) != (new[0] is None):
                raise ValueError("y is given for some batches only. Pass it for all or for none.")
            labels.in_order([old, new[0]])
        table = self.slots | {label: slot for slot, label in enumerate(new, len(self.slots))}
        return self._replace(slots=table), [table[label] for label in found]

    def merged(self, other: "Ledger", found: list[Any]) -> tuple[Self, list[int]]:
        ledger, slots = self.admit(found)
        weight = float(self.weight) + float(other.weight)
        return ledger._replace(weighted=self.weighted or other.weighted, weight=weight), slots

    def enter(self, batch: Batch) -> tuple[Self, Rows | None]:
        """The ledger with the batch's classes, and its rows; None if none of them counts."""
        place, kept = batch.X.place, positive_rows(batch.weights)
        if batch.y is None:
            return self.enter_unlabelled(batch, kept)
        factors = labels.factors(batch.y, place, self.ignored, kept)
        if not factors.classes:
            return self, None
        ledger, slots = self.admit(factors.classes)
        return ledger, Rows(factors.codes(slots, place), batch.weights)

    def enter_unlabelled(self, batch: Batch, kept: Array | None) -> tuple[Self, Rows | None]:
        """Like ``enter``, with all kept rows in one class, whose label is None."""
        place, xp = batch.X.place, batch.X.place.xp
        if kept is None:
            codes = xp.zeros(batch.X.shape[0], dtype=place.index, device=place.device)
        elif xp.any(kept):
            codes = xp.astype(kept, place.index) - 1
        else:
            return self, None
        return self.admit([None])[0], Rows(codes, batch.weights)

    def enter_targets(self, batch: Batch) -> tuple[Self, Rows | None]:
        """Like ``enter``, for a continuous y."""
        place, xp, kept = batch.X.place, batch.X.place.xp, positive_rows(batch.weights)
        target = vectors.numbers(batch.y, place, "y")
        if self.ignored is not None:
            ignored = labels.as_in(batch.y, self.ignored)
            wanted = ~xp.isnan(target) if labels.is_null(ignored) else target != ignored
            kept = wanted if kept is None else kept & wanted
        target = target if kept is None else xp.where(kept, target, 0.0)
        if not xp.all(finite := xp.isfinite(target)):
            raise ValueError(
                f"y is NaN, null or infinite in row {to_host(finite).argmin()}. Drop the rows "
                "without a target, or give them a sample_weight of 0."
            )
        ledger, rows = self.enter_unlabelled(batch, kept)
        return ledger, rows and rows._replace(target=target)

    def weighed(self, rows: Rows) -> Self:
        """The ledger with the weight of the rows added."""
        place = place_of(rows.codes)
        xp, kept = place.xp, (rows.codes >= 0) & (rows.codes < len(self.slots))
        added = (
            xp.count_nonzero(kept)
            if rows.weights is None
            else xp.sum(xp.where(kept, rows.weights, 0.0))
        )
        if self.flags is None:
            return self._replace(weight=float(self.weight) + float(added))
        return self._replace(weight=self.weight + xp.astype(added, place.real))

    def can_defer(self, batch: Batch) -> bool:
        """Whether the batch's labels can be entered without waiting for the device."""
        place, y = batch.X.place, batch.y
        if not (self.fixed and compat.is_array_api_obj(y) and place_of(y) == place):
            return False
        if self.table is not None and place_of(self.table) != place:
            return False
        whole = self.table is not None or all(type(c) is int and abs(c) < 2**63 for c in self.slots)
        ignorable = self.ignored is None or (
            type(self.ignored) is int and abs(self.ignored) < 2**63
        )
        return (
            whole
            and ignorable
            and place.xp.isdtype(y.dtype, "integral")
            and y.dtype != place.xp.uint64
        )

    def enter_later(self, batch: Batch) -> tuple[Self, Rows]:
        """Like ``enter``, but faults are only flagged on the device, for ``settled`` to raise."""
        place, xp, weights, classes = (
            batch.X.place,
            batch.X.place.xp,
            batch.weights,
            len(self.slots),
        )
        table, flags = self.table, self.flags
        if table is None:
            table = place.put(np.array(list(self.slots)), place.index)
        if flags is None:
            flags = xp.zeros(classes + 3, dtype=xp.int8, device=place.device)
        y = xp.astype(batch.y, place.index, copy=True)  # A copy is contiguous.
        found = xp.searchsorted(table[:-1], y)
        codes = xp.where(table[found] == y, found, classes + _UNKNOWN)
        if self.ignored is not None:
            codes = xp.where(y == self.ignored, classes + _IGNORED, codes)
        if weights is not None:
            codes = xp.where(weights == 0, classes + _IGNORED, codes)
            codes = xp.where((weights >= 0) & (weights < np.inf), codes, classes + _BAD_WEIGHT)
        flags = writable(flags)
        mark(flags, codes)
        return self._replace(flags=flags, table=table), Rows(codes, weights)

    def settled(self) -> Self:
        """The ledger with its flags read, unless they show a fault."""
        *occurred, _, unknown, bad_weight = to_host(self.flags).tolist()
        if unknown or bad_weight:
            what = (
                "a label that is not in classes"
                if unknown
                else "a negative or non-finite sample_weight"
            )
            raise ValueError(
                f"An earlier batch had {what}. Correct it, and start again with new statistics."
            )
        absent = frozenset(label for label in self.absent if not occurred[self.slots[label]])
        return self._replace(absent=absent, flags=None, weight=float(self.weight))
