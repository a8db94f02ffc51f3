"""What the three statistics share: taking in batches, merging, and handing out results."""

import copy
import os
import sys
from collections.abc import Callable
from math import prod
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_args

import numpy as np

from xfscore import _engines, _inputs
from xfscore._core.arrays import (
    Array,
    Place,
    copied,
    is_tensor,
    place_of,
    take_rows,
    to_host,
    untraced,
    writable,
)
from xfscore._core.threads import uninterrupted
from xfscore._engines import ENGINES, Engine
from xfscore._inputs import Batch, Features
from xfscore._inputs.labels import is_null
from xfscore._stats import results
from xfscore._stats.checks import check_choice, check_memory, check_values
from xfscore._stats.ledger import Ledger
from xfscore._sums import Counts, Reduction, Rows, Sums, each, merged, merged_into, moved_to

NanPolicy: TypeAlias = Literal["raise", "propagate", "omit"]


# Rows after which each batch gets sums of its own.
LONG_STREAM = 1 << 20
_POLICIES = get_args(NanPolicy)


def _is_dask(X: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(X, module.Array)


class Stats:
    """Sums per class and feature over all rows seen."""

    _kind: ClassVar[type[Sums]]

    def __init__(
        self,
        *,
        nan_policy: NanPolicy = "raise",
        ignore_index: Any = None,
        classes: Any = None,
        engine: Engine | None = None,
    ) -> None:
        check_choice("nan_policy", nan_policy, _POLICIES)
        check_choice("engine", engine, (None, *ENGINES))
        self._nan_policy, self._engine = nan_policy, engine
        self._ledger = Ledger.new(classes, ignore_index)
        self._features: Features | None = None
        # A row for each slot of the ledger, and maybe spare ones.
        self._sums: Sums | None = None
        self._entries = 0

    @property
    def nan_policy(self) -> NanPolicy:
        """What becomes of NaN in X. It is fixed, since it decides what the statistics hold."""
        return self._nan_policy

    @property
    def engine(self) -> Engine | None:
        """The engine that is forced, if any."""
        return self._engine

    @property
    def ignore_index(self) -> Any:
        """The label whose rows are left out."""
        return self._ledger.ignored

    def __repr__(self) -> str:
        ledger, seen = self._ledger, "empty"
        if self._features is not None:
            classes = len(ledger.slots) - (len(ledger.absent) if ledger.flags is None else 0)
            seen = f"classes={classes}, " * (None not in ledger.slots)
            seen += f"features={self._features.shape}"
        ignored = "" if ledger.ignored is None else f", ignore_index={ledger.ignored!r}"
        return f"{type(self).__name__}({seen}, nan_policy={self.nan_policy!r}{ignored})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Updates write into these arrays, which a copy or a pickle may share or have read-only.
        vars(self).update(state)
        self._sums = self._sums and each(copied, self._sums)
        if self._ledger.flags is not None:
            self._ledger = self._ledger._replace(flags=copied(self._ledger.flags))

    @untraced
    def update(self, X: Any, y: Any, *, sample_weight: Any = None) -> Self:
        """Add a batch of rows.

        Any batching gives the result of one call, and a class may first appear in any batch. A
        batch that is refused leaves the statistics as they were.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n, ...)
            The features. The statistics move to its device.
        y : array-like of shape (n,)
            One label or target for each row; several axes pair with X's leading axes.
        sample_weight : array-like of y's shape, optional
            How many times each row counts.

        Returns
        -------
        self
        """
        return self._add(X, y, sample_weight, screen=False)

    def _add(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        differentiable: bool = False,
        screen: bool = True,
    ) -> Self:
        """``update``, with the options of the functions that score in one call."""
        if _is_dask(X):
            from xfscore._stats import chunked

            return chunked.update(self, X, y, sample_weight, screen)
        batch = self._read(X, y, sample_weight)
        rows = self._absorb(batch, screen)
        if differentiable and rows is not None and is_tensor(X) and X.requires_grad:
            from xfscore._stats import gradients

            self._sums = gradients.attach(X, batch, rows, self._sums, self.nan_policy == "omit")
        return self

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Batch:
        if y is None and self._kind is not Counts:
            raise ValueError("y is None. Pass a label or target for each row of X.")
        return _inputs.read(X, y, sample_weight, self.engine in ("portable", "triton"))

    def _absorb(self, batch: Batch, screen: bool = False) -> Rows | None:
        """Adds a batch, and returns its rows.

        ``screen`` refuses a continuous y before it has claimed sums for each of its values.
        """
        X, place = batch.X, batch.X.place
        if X.shape[0] == 0:
            return None
        features = self._features.joined(batch.features) if self._features else batch.features
        engine = _engines.choose(X, self.engine, self._entries)
        omit = self.nan_policy == "omit"
        with place.computing():
            waits = engine != "triton" or not self._ledger.can_defer(batch)
            ledger, rows = self._enter(batch) if waits else self._ledger.enter_later(batch)
            if rows is None:
                return None
            ledger = ledger if rows.weights is None else ledger._replace(weighted=True)
            ledger = ledger.weighed(rows) if omit else ledger
            if screen:
                self._screen(ledger, rows)
            sums = self._room(len(ledger.slots), features, place)
            classes = len(ledger.slots) if sums is None else sums.count.shape[0]
            reduction = Reduction(self._kind, classes, omit)

            def add(sums: Sums | None, rows: Rows = rows, reduction: Reduction = reduction) -> Sums:
                return _engines.add(engine, X, rows, reduction, sums)

            def keep(sums: Sums) -> None:
                self._ledger, self._features, self._sums = ledger, features, sums
                self._entries += X.work

            # A refused batch must leave no trace. It is added to a copy where that is the smaller
            # thing, and otherwise tried out as a single class first.
            if not waits:
                keep(add(sums))
            elif sums is not None and 4 * classes > X.shape[0]:
                single = rows._replace(codes=place.xp.where(rows.codes < 0, -1, rows.codes * 0))
                trial = add(None, single, reduction._replace(classes=1))
                check_values(trial, features, self.nan_policy)
                with uninterrupted():
                    keep(add(sums))
            else:
                # In a long stream, adding row by row would let rounding errors pile up.
                if sums is not None and self._entries > LONG_STREAM * X.shape[1]:
                    sums = merged(sums, add(None))
                else:
                    sums = add(sums and each(copied, sums))
                check_values(sums, features, self.nan_policy)
                keep(sums)
        return rows

    def _enter(self, batch: Batch) -> tuple[Ledger, Rows | None]:
        return self._ledger.enter(batch)

    def _screen(self, ledger: Ledger, rows: Rows) -> None:
        """Refuses a y that looks continuous."""
        n = rows.codes.shape[0]
        if 2 * len(ledger.slots) > n:
            n = (
                n
                if rows.weights is None
                else max(n, float(place_of(rows.codes).xp.sum(rows.weights)))
            )
            self._check_classes(list(ledger.slots), n, early=True)

    def _check_classes(self, labels: list[Any], n: float, early: bool = False) -> None:
        """Refuses classes that cannot be scored, with n rows in all."""

    def _check_memory(self, classes: int, features: Features, place: Place) -> None:
        reduction = Reduction(self._kind, classes, self.nan_policy == "omit")
        check_memory(reduction, prod(features.shape), place)

    def _room(self, classes: int, features: Features, place: Place) -> Sums | None:
        """The sums at ``place``, with a row for each of ``classes``; None if there are none yet."""
        have = 0 if self._sums is None else self._sums.count.shape[0]
        if classes > have:
            self._check_memory(classes, features, place)
        if self._sums is None:
            return None
        sums = moved_to(self._sums, place)
        if classes <= have:
            return sums if place.xp is np else each(writable, sums)
        # Spare rows keep the copying at a constant cost for each new class.
        spare = max(classes - have, have // 2)
        return each(
            lambda field: place.xp.concat([field, place.zeros(spare, field.shape[1])]), sums
        )

    def _settle(self) -> None:
        """Raises what updates that did not wait for the device would have refused."""
        if self._ledger.flags is not None and self._sums is not None and self._features is not None:
            with place_of(self._sums.count).computing():
                ledger = self._ledger.settled()
                check_values(self._sums, self._features, self.nan_policy)
            self._ledger = ledger

    def _snapshot(self) -> tuple[list[Any], Sums]:
        """The classes that have rows, sorted, and their sums, which must not be written to."""
        self._settle()
        labels, slots = self._ledger.seen()
        if self._sums is None or not labels:
            raise ValueError(
                "There are no rows to score: X was empty, or all rows were ignored or weighed 0."
            )
        if slots == list(range(self._sums.count.shape[0])):
            return labels, self._sums
        place = place_of(self._sums.count)
        with place.computing():
            picks = place.put(np.array(slots), place.index)
            return labels, each(lambda field: take_rows(field, picks), self._sums)

    def merge(self, other: Self) -> Self:
        """The statistics of the rows of both, as a new object on this one's device.

        Parameters
        ----------
        other : statistics of the same type
            With the same features, ``nan_policy`` and ``ignore_index``.
        """
        if type(other) is not type(self):
            raise TypeError(f"Cannot merge {type(other).__name__} into {type(self).__name__}.")
        for name in ("nan_policy", "ignore_index"):
            mine, theirs = getattr(self, name), getattr(other, name)
            if repr(mine) != repr(theirs) and (is_null(mine) or is_null(theirs) or mine != theirs):
                raise ValueError(f"Cannot merge {name}={mine!r} with {theirs!r}: use one setting.")
        self._settle()
        other._settle()
        both = copy.copy(self)
        if other._features is None or not other._ledger.seen()[0]:
            return both
        labels, part = other._snapshot()
        both._features = other._features
        if self._features is not None:
            both._features = self._features.joined(other._features)._replace(
                wrapper=self._features.wrapper
            )
        both._ledger, slots = self._ledger.merged(other._ledger, labels)
        place = place_of((self._sums or part).count)
        with place.computing():
            classes, omit = len(both._ledger.slots), self.nan_policy == "omit"
            sums = both._room(classes, both._features, place)
            empty = sums is None
            sums = sums or Reduction(self._kind, classes, omit).zeros(place, part.shift.shape[1])
            part = moved_to(part, place)
            both._sums = merged_into(sums, part, place.put(np.array(slots), place.index), empty)
        both._entries += other._entries
        return both

    def all_reduce(self, group: Any = None) -> Self:
        """The statistics of all ``torch.distributed`` ranks, as a new object, the same on each.

        Every rank of the group must call it. Ranks may have seen different classes, or no rows. A
        fault on one rank raises on all.

        Parameters
        ----------
        group : ProcessGroup, optional
            The ranks to combine; all of them by default.
        """
        from xfscore._stats import distributed

        return distributed.all_reduce(self, group)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the statistics to an ``.npz`` file without pickle, whole or not at all.

        Parameters
        ----------
        path : path-like
            The file, named exactly so. One that exists is replaced.
        """
        from xfscore._stats import storage

        storage.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. The statistics are in NumPy until a batch moves them.

        Parameters
        ----------
        path : path-like
            The file.
        """
        from xfscore._stats import storage

        return storage.load(cls, path)

    def _at_most(self, count: Array, limit: float) -> Array:
        """``count <= limit``, where weights that were scaled to that sum may have been rounded."""
        if self._ledger.weighted and self._sums is not None:
            place = place_of(self._sums.count)
            limit *= 1 + (1e-4 if place.real == place.xp.float32 else 1e-9)
        return count <= limit

    def _rows_in(self, sums: Sums) -> float:
        """The weight of all rows, omitted entries included."""
        count = self._ledger.weight if self.nan_policy == "omit" else sums.count
        return float(to_host(count).sum())

    def _evaluate(self, formula: Callable[[Any], Array], sums: Sums) -> Array:
        return results.evaluate(formula, sums, taint=self.nan_policy == "propagate")

    def _present(self, values: Array, labels: list[Any] | None = None) -> Array:
        assert self._features is not None
        return results.present(values, self._features, labels)
