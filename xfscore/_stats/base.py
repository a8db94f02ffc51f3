"""What the statistics classes share: taking in batches, merging, saving, and their scores."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING, Any, ClassVar, Self

from xfscore._core.arrays import Array, to_host, untraced
from xfscore._core.extras import imported, require
from xfscore._engines import Engine
from xfscore._inputs import Features
from xfscore._inputs.targets import TargetKind
from xfscore._reductions.base import Reduction
from xfscore._scores import per_target as many
from xfscore._scores import summary
from xfscore._scores.calls import finish
from xfscore._scores.record import SCORES, Score, ScoreFunction
from xfscore._scores.results import present
from xfscore._state import state as states
from xfscore._state.distributed import all_reduce
from xfscore._state.settings import NanPolicy, Settings
from xfscore._state.snapshot import Snapshot
from xfscore._state.state import State
from xfscore._state.update import update


class Stats:
    """Sums per class and feature over all rows seen: the base of the statistics classes."""

    # A subclass has a method for each score over its reduction.
    reduction: ClassVar[type[Reduction]]
    target: ClassVar[TargetKind] = "classes"

    def __init_subclass__(cls) -> None:
        for function in SCORES:
            if function.score.reduction is vars(cls).get("reduction") and function.score.streams:
                setattr(cls, function.__name__, _method(cls, function))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def __init__(
        self,
        *,
        nan_policy: NanPolicy = "raise",
        ignore_index: Any = None,
        classes: Any = None,
        engine: Engine | None = None,
        per_target: bool = False,
    ) -> None:
        settings = Settings.read(
            self.reduction,
            self.target,
            nan_policy=nan_policy,
            ignore_index=ignore_index,
            classes=classes,
            engine=engine,
            per_target=per_target,
        )
        # Assigning to this is the one way in which statistics change.
        self._state = states.empty(settings)

    @classmethod
    def _holding(cls, state: State) -> Self:
        stats = cls.__new__(cls)
        stats._state = state
        return stats

    def _current(self) -> State:
        """The state, with the patch of its last batch applied."""
        self._state = state = states.apply_patch(self._state)
        return state

    def _checked(self) -> State:
        """Raises what updates that did not wait for the device would have refused."""
        self._state = states.check_deferred(self._current())
        return self._current()

    def _snapshot(self) -> Snapshot | None:
        return states.snapshot(self._checked())

    def _by_class(
        self, formula: Callable[[summary.Summary, Any], Array], features: Features | None = None
    ) -> Array:
        """A property: a formula's values for sums that may hold anything.

        ``features`` says what the last axis of the values stands for, if not for those of X.
        """
        snapshot = self._snapshot()
        data = summary.of_snapshot(self._state.settings, snapshot)
        assert snapshot is not None
        data.features = features or data.features
        with data.place.computing():
            if self.per_target:
                return many.by_class(data, snapshot.sums, formula)
            values = formula(data, snapshot.sums)
            values = values[0, :] if self.target == "continuous" else values
            return present(values, data.features, data.classes)

    @property
    def nan_policy(self) -> NanPolicy:
        """What becomes of NaN in X. It is fixed, since it decides what the statistics hold."""
        return self._state.settings.nan_policy

    @property
    def engine(self) -> Engine | None:
        """The engine that is forced, if any."""
        return self._state.settings.engine

    @property
    def ignore_index(self) -> Any:
        """The label whose rows are left out."""
        return self._state.settings.ignore_index

    @property
    def per_target(self) -> bool:
        """Whether y's last axis lists targets, for each of which a result has a row."""
        return self._state.settings.per_target

    def __repr__(self) -> str:
        state = self._state
        # Deferred batches may have brought any of the allowed classes.
        n_classes = len(state.settings.allowed or ()) if state.deferred else state.class_index.size
        parts = [f"classes={n_classes}"] if n_classes else []
        if self.per_target:
            parts = [f"targets={len(state.tally.each)}"]
        parts.append("empty" if state.features is None else f"features={state.features.shape}")
        parts.append(f"nan_policy={self.nan_policy!r}")
        if self.ignore_index is not None:
            parts.append(f"ignore_index={self.ignore_index!r}")
        return f"{type(self).__name__}({', '.join(parts)})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_state": self._current()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # Updates write into the arrays, which a copy or a pickle may share or have read-only.
        vars(self).update(attributes, _state=states.copy(attributes["_state"]))

    @untraced
    def update(self, X: Any, y: Any, *, sample_weight: Any = None) -> Self:
        """Add a batch of rows.

        Any batching gives the result of one call, and a class may first appear in any batch. A
        batch is in or out whole, whatever is raised and whenever.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n, ...)
            The features. The statistics move to its device.
        y : array-like of shape (n,)
            One label or target for each row; several axes pair with X's leading axes. With
            ``per_target``, a further axis lists the targets.
        sample_weight : array-like of shape (n,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        self._state = update(self._current(), X, y, sample_weight)
        self._current()
        return self

    def reset(self) -> Self:
        """Forget all rows and their features, and keep the settings.

        Returns
        -------
        self
        """
        self._state = states.empty(self._state.settings)
        return self

    def merge(self, other: Self) -> Self:
        """The statistics of the rows of both, as a new object on this one's device.

        Parameters
        ----------
        other : statistics of the same type
            With the same features, targets, ``nan_policy`` and ``ignore_index``.
        """
        if type(other) is not type(self):
            raise TypeError(f"Cannot merge {type(other).__name__} into {type(self).__name__}.")
        self._state.settings.check_mergeable(other._state.settings)
        part = states.in_order_of_arrival(other._checked())
        return self._holding(states.merge(self._checked(), part))

    def all_reduce(self, group: Any = None) -> Self:
        """The statistics of all ``torch.distributed`` ranks, as a new object, the same on each.

        Every rank of the group must call it. Ranks may have seen different classes, or no rows. A
        fault on one rank raises on all.

        Parameters
        ----------
        group : ProcessGroup, optional
            The ranks to combine; all of them by default.
        """
        settings, sums = self._state.settings, (self._state.deferred or self._state).sums
        total = all_reduce(self._kind(), settings, self._snapshot, group, sums and sums.count)
        return self._holding(states.add_snapshot(states.empty(settings), total))

    def save(self, path: str | os.PathLike[str] | IO[bytes]) -> None:
        """Write the statistics to an ``.npz`` file without pickle, whole or not at all.

        Parameters
        ----------
        path : path-like or binary file object
            The file, named exactly so; one that exists is replaced. A file object is written at
            its position and left open, and is yours to discard if that fails.
        """
        arrays = _files().to_arrays(self._kind(), self._state.settings, self._snapshot())
        imported("xfscore._core.archive").write(path, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str] | IO[bytes]) -> Self:
        """Read what `save` wrote. The statistics are in NumPy until a batch moves them.

        Parameters
        ----------
        path : path-like or binary file object
            The file. A file object is read from its position to its end, and left open.

        Raises
        ------
        ValueError
            If the file is damaged, foreign, of another class or in a newer format.
        """
        archive, like = imported("xfscore._core.archive"), Settings.read(cls.reduction, cls.target)
        settings, snapshot = _files().from_arrays(
            cls._kind(), like, archive.read(path), archive.describe(path)
        )
        return cls._holding(states.adopt(settings, snapshot))

    def state_dict(self) -> dict[str, Any]:
        """What `save` writes, as CPU tensors that ``torch.load(weights_only=True)`` reads."""
        files = _files()
        arrays = files.to_arrays(self._kind(), self._state.settings, self._snapshot())
        return {name: require("torch", "torch").tensor(array) for name, array in arrays.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Replace the rows and the settings, except ``engine``, with those of a `state_dict`.

        Parameters
        ----------
        state_dict : mapping
            Its tensors may be on any device. The statistics are in NumPy until a batch moves them.
        """
        files = _files()
        arrays = {name: to_host(values) for name, values in state_dict.items()}
        settings, snapshot = files.from_arrays(
            self._kind(), self._state.settings, arrays, "state_dict"
        )
        self._state = states.add_snapshot(states.empty(settings), snapshot)

    @classmethod
    def _kind(cls) -> str:
        """The name under which files know the class. A user's subclass has its base's."""
        return next(base for base in cls.__mro__ if "reduction" in vars(base)).__name__


def _files() -> Any:
    return imported("xfscore._state.files")  # Its own imports take a while.


def _method(owner: type[Stats], function: ScoreFunction[Any]) -> Callable[..., Any]:
    """The method of a score, with the score's own keywords."""
    record = function.score

    def method(self: Stats, **options: Any) -> Any:
        return score_of(self, record, options)

    method.__name__, method.__qualname__ = record.name, f"{owner.__name__}.{record.name}"
    first_line = (function.__doc__ or "").partition("\n")[0]
    method.__doc__ = f"{first_line}\n\nThe function `.{record.name}` has the details."
    self = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    method.__signature__ = inspect.Signature([self, *record.options()])  # type: ignore[attr-defined]
    return method


def score_of(stats: Stats, record: Score, options: dict[str, Any]) -> Any:
    state = stats._checked()
    data = summary.of_snapshot(state.settings, *states.unsorted_snapshot(state))
    return finish(record, data, options)


def without_classes(stats: Stats) -> Stats:
    """Empty statistics like these, which pool the classes, for the scores that need none."""
    return stats._holding(states.empty(stats._state.settings._replace(target="none")))


class JointUpdate:
    """Adds a batch to each of several statistics: to all of them, or to none."""

    def __init__(self) -> None:
        # Each owner with its state before the batch, and after it.
        self._steps: list[tuple[Stats, State, State]] = []

    @untraced
    def add(self, stats: Stats, X: Any, y: Any, sample_weight: Any) -> None:
        """Reduces and checks the batch now, so that X is free to change before `commit`."""
        before = stats._current()
        self._steps.append((stats, before, update(before, X, y, sample_weight)))

    def commit(self) -> None:
        if any(stats._state is not before for stats, before, _ in self._steps):
            raise RuntimeError(
                "The statistics were used while a batch was being added, so it was left out. Use "
                "them before or after the batch."
            )
        owners, states = [step[0] for step in self._steps], [step[2] for step in self._steps]
        # One call into C, during which no signal handler runs.
        list(map(setattr, owners, ["_state"] * len(owners), states))
        for stats in owners:
            stats._current()
