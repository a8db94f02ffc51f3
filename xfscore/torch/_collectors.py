"""Where the rows of the layers go: into statistics, or for a score that needs all, into memory."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xfscore._core.arrays import HOST, to_host
from xfscore._inputs import many_targets, vectors
from xfscore._scores.lookup import look_up
from xfscore._scores.record import Score
from xfscore._state.ranks import Ranks
from xfscore._stats.base import JointUpdate, Stats
from xfscore._stats.streams import as_stream
from xfscore.torch._recorder import Receiver, naming
from xfscore.torch._sparse import flatten_rows
from xfscore.torch._targets import Rows


class _Default(int):
    """A number that can be told from the same one given by the caller."""


PADDING = _Default(-100)

_SHARED_KEYWORDS = ("classes", "ignore_index", "nan_policy", "engine", "per_target")


def collector_for(
    score_func: Callable[..., Any],
    names: Collection[str],
    classes: Any,
    ignore_index: Any,
    per_target: bool,
) -> "Collector":
    """The keywords of a ``partial`` override ``classes``, ``ignore_index`` and ``per_target``."""
    score, keywords, is_plain = look_up(score_func)
    if score is None or not is_plain or "sample_weight" in keywords:
        raise TypeError(
            f"score_func={score_func!r} cannot score layers. Pass one of xfscore's scores, or a "
            "functools.partial of one without sample_weight."
        )
    settings = {"ignore_index": ignore_index} | ({} if classes is None else {"classes": classes})
    settings |= {"per_target": per_target} | keywords
    # No class is -100 by accident, but a continuous target can be.
    warn_of_padding = settings["ignore_index"] is PADDING and score.target == "continuous"
    if settings["ignore_index"] is PADDING:
        settings["ignore_index"] = int(PADDING)
    if score.target == "continuous" and settings.get("classes") is not None:
        raise TypeError(f"classes is given, but {score.name} takes a continuous y. Leave it out.")
    _try_options(score_func, score, keywords)
    kind = StreamCollector if score.streams else RowCollector
    return kind(partial(score_func, **settings), score, names, warn_of_padding)


def _try_options(score_func: Any, score: Score, keywords: dict[str, Any]) -> None:
    """Raises now what a wrong keyword of a ``partial`` would raise only after the sweep."""
    options = {name: value for name, value in keywords.items() if name not in _SHARED_KEYWORDS}
    score.check_options(options)
    # Any other option may refer to the caller's labels or features.
    if options and all(isinstance(value, bool) for value in options.values()):
        general = dict.fromkeys(keywords.keys() & {"classes", "ignore_index", "engine"})
        score_func([1, 2, 4, 8], [0, 0, 1, 1], **general, per_target=False)


def _by_target(y: Any) -> Any:
    """A y of many targets as a dense array of shape (rows, targets)."""
    values = many_targets.read_columns(y)[0].values
    if vectors.is_table(values):
        return values.to_numpy()
    return values.toarray() if hasattr(values, "toarray") else values


class Collector(ABC):
    """What is kept of the rows of each layer."""

    def __init__(
        self, score_func: partial[Any], score: Score, names: Collection[str], warn_of_padding: bool
    ) -> None:
        self.score, self._score_func, self._warn_of_padding = score, score_func, warn_of_padding
        self.per_target = bool(score_func.keywords["per_target"])
        self.stats: dict[str, Stats] = {}
        self._start(names)

    @property
    def ignored_label(self) -> int | None:
        """The label that leaves a row out, if integer labels can be set to it."""
        ignored = self._score_func.keywords["ignore_index"]
        is_usable = type(ignored) is int and self.score.target != "continuous"
        is_usable = is_usable and not self.per_target
        return ignored if is_usable else None

    def _check_padding(self, rows: Rows) -> None:
        if not self._warn_of_padding:
            return
        y = _by_target(rows.y) if self.per_target else rows.y
        padding = vectors.numbers(vectors.flat(y), HOST, "y") == PADDING
        padding = padding.reshape(-1, y.shape[-1]).any(axis=1) if self.per_target else padding
        if padding.any() and (rows.weights is None or to_host(rows.weights).ravel()[padding].any()):
            self._warn_of_padding = False
            warnings.warn(
                "y has targets of -100, which are left out as padding. Pass ignore_index=None if "
                "they are real values, or ignore_index=-100 to silence this warning.",
                stacklevel=2,
            )

    @abstractmethod
    def _start(self, names: Collection[str]) -> None: ...

    @abstractmethod
    def adding(self) -> AbstractContextManager[Receiver]:
        """Yields a function that takes a layer's rows. They count once the block has ended well."""

    @abstractmethod
    def scores(self, name: str, group: Any) -> Any: ...

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def state_dict(self, name: str) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, state_dicts: Mapping[str, Any]) -> None:
        """Replaces the rows of all layers, or of none. Those without an entry become empty."""


class StreamCollector(Collector):
    """Statistics for each layer."""

    def _start(self, names: Collection[str]) -> None:
        self._is_adding = False
        for name in names:
            self.stats[name], self._finish = as_stream(self._score_func, keep_classes=True)

    @contextmanager
    def adding(self) -> Iterator[Receiver]:
        update = JointUpdate()

        def add(name: str, rows: Rows) -> None:
            with naming(name):
                self._check_padding(rows)
                update.add(self.stats[name], *rows)

        self._is_adding = True
        try:
            yield add
            update.commit()
        finally:
            self._is_adding = False

    def _to_read(self, name: str) -> Stats:
        """A signal handler may take a checkpoint in the middle of a batch, which then goes on."""
        return copy.copy(self.stats[name]) if self._is_adding else self.stats[name]

    def scores(self, name: str, group: Any) -> Any:
        stats = self._to_read(name)
        return self._finish(stats if group is None else stats.all_reduce(group))

    def reset(self) -> None:
        for stats in self.stats.values():
            stats.reset()

    def state_dict(self, name: str) -> dict[str, Any]:
        return self._to_read(name).state_dict()

    def load(self, state_dicts: Mapping[str, Any]) -> None:
        empty = as_stream(self._score_func, keep_classes=True)[0]
        for name, state_dict in state_dicts.items():
            with naming(name):
                if set(state_dict) == set(_Kept._fields):
                    raise ValueError(
                        "state_dict holds the rows that a rank score keeps, not statistics. Load "
                        "it into a LayerScorer with the score that it was made for."
                    )
                trial = copy.copy(empty)
                trial.load_state_dict(state_dict)
                empty.merge(trial)  # Refuses another nan_policy or ignore_index, and other classes.
        self.reset()
        for name, state_dict in state_dicts.items():
            self.stats[name].load_state_dict(state_dict)


class _Kept(NamedTuple):
    """Rows with a single leading axis, in memory of their own."""

    X: Tensor
    y: Tensor | list[Any] | None
    weights: Tensor | None

    @classmethod
    def of(cls, rows: Rows, per_target: bool) -> "_Kept":
        X, y, weights = rows
        if y is not None:
            X = flatten_rows(X, len(y.shape) - per_target)
            y = _by_target(y) if per_target else vectors.flat(y)
            if hasattr(y, "to_list"):
                y = y.to_list()
            else:
                y = y.clone() if isinstance(y, Tensor) else to_host(y).tolist()
        return cls(X.clone(), y, None if weights is None else weights.flatten().clone())

    @classmethod
    def joined(cls, parts: list["_Kept"]) -> "_Kept":
        device, weights = parts[-1].X.device, None
        labels: list[Any] = [part.y for part in parts]
        y: Any = None
        if all(isinstance(some, Tensor) for some in labels):
            y = torch.cat([some.to(device) for some in labels])
        elif labels[0] is not None:
            lists = (some.tolist() if isinstance(some, Tensor) else some for some in labels)
            y = [label for some in lists for label in some]
        if any(part.weights is not None for part in parts):
            given = (torch.ones(len(p.X)) if p.weights is None else p.weights for p in parts)
            weights = torch.cat([some.to(device) for some in given])
        return cls(torch.cat([part.X.to(device) for part in parts]), y, weights)

    @property
    def n_targets(self) -> int | None:
        """How many targets each row has; None if it has a single label, or none."""
        if isinstance(self.y, Tensor):
            return self.y.shape[1] if self.y.ndim == 2 else None
        return len(self.y[0]) if self.y and isinstance(self.y[0], list) else None

    def check_follows(self, earlier: "_Kept") -> None:
        if self.X.shape[1:] != earlier.X.shape[1:]:
            raise ValueError(
                f"The features have shape {tuple(self.X.shape[1:])}, but the earlier ones have "
                f"{tuple(earlier.X.shape[1:])}. Pool them to one shape."
            )
        if len(self.X) and len(earlier.X) and self.n_targets != earlier.n_targets:
            raise ValueError(
                f"y has {self.n_targets} targets, but it had {earlier.n_targets} earlier. Pass the "
                "same targets in the same order."
            )

    def on_host(self) -> "_Kept":
        return _Kept._make(v.to("cpu", copy=True) if isinstance(v, Tensor) else v for v in self)


class RowCollector(Collector):
    """The rows themselves, on their device, for a score such as ``auc`` that ranks them."""

    def _start(self, names: Collection[str]) -> None:
        self._parts: dict[str, tuple[_Kept, ...]] = {}

    @contextmanager
    def adding(self) -> Iterator[Receiver]:
        added: dict[str, tuple[_Kept, ...]] = {}

        def add(name: str, rows: Rows) -> None:
            with naming(name):
                self._check_padding(rows)
                earlier, part = self._parts.get(name, ()), _Kept.of(rows, self.per_target)
                if earlier:
                    part.check_follows(earlier[-1])
                added[name] = (*earlier, part)

        yield add
        self._parts.update(added)

    def scores(self, name: str, group: Any) -> Any:
        parts = list(self._parts.get(name, ()))
        if group is not None:
            device = parts[-1].X.device if parts else None
            by_rank = Ranks(group).gather([part.on_host() for part in parts])
            parts = [part._replace(X=part.X.to(device)) for some in by_rank for part in some]
        X, y, weights = _Kept.joined(parts)
        return self._score_func(X, y, sample_weight=weights)

    def reset(self) -> None:
        self._parts = {}

    def state_dict(self, name: str) -> dict[str, Any]:
        return _Kept.joined(list(self._parts[name])).on_host()._asdict()

    def load(self, state_dicts: Mapping[str, Any]) -> None:
        for name, state_dict in state_dicts.items():
            if set(state_dict) != set(_Kept._fields):
                raise ValueError(
                    f"state_dict holds statistics of layer {name!r}, but {self.score.name} needs "
                    "its rows. Load it into a LayerScorer with the score that it was made for."
                )
            if (_Kept(**state_dict).n_targets is not None) != self.per_target:
                raise ValueError(
                    f"state_dict was made with per_target={not self.per_target}. Load it into a "
                    "LayerScorer with the same setting."
                )
        self._parts = {name: (_Kept(**rows).on_host(),) for name, rows in state_dicts.items()}
