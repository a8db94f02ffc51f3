"""Where the rows of the layers go: into statistics, or for a score that needs all, into memory."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from xfscore._core.arrays import HOST, is_floating, to_host
from xfscore._inputs import vectors
from xfscore._scores.lookup import look_up
from xfscore._scores.record import Score
from xfscore._state.ranks import Ranks
from xfscore._stats.base import JointUpdate, Stats
from xfscore._stats.streams import as_stream
from xfscore.torch._kept_rows import KeptRows, by_target
from xfscore.torch._recorder import Receiver, naming
from xfscore.torch._targets import LayerRows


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
    warn_of_padding = settings["ignore_index"] is PADDING and "continuous" in score.target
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
    # Flags can be tried on made-up rows. Other options may name the caller's labels or features.
    if options and all(isinstance(value, bool) for value in options.values()):
        cleared = dict.fromkeys(keywords.keys() & {"classes", "ignore_index", "engine"})
        score_func([1, 2, 4, 8], [0, 0, 1, 1], **cleared, per_target=False)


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
        has_one_label = self.score.target != "continuous" and not self.per_target
        return ignored if type(ignored) is int and has_one_label else None

    def _check_padding(self, rows: LayerRows) -> None:
        """Warns, once, if the default ``ignore_index`` drops a row of a continuous target."""
        if not self._warn_of_padding:
            return
        y = by_target(rows.y) if self.per_target else rows.y
        may_be_classes = self.score.target != "continuous"
        if may_be_classes and not is_floating(vectors.flat(y)):
            return
        values = vectors.numbers(vectors.flat(y), HOST, "y")
        is_dropped = (values == PADDING).reshape(-1, y.shape[-1] if self.per_target else 1).any(1)
        if rows.weights is not None:
            is_dropped &= to_host(rows.weights).ravel() != 0
        if is_dropped.any() and not (may_be_classes and (values == values.round()).all()):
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


def _in_tensors(result: Any) -> Any:
    """Statistics that have been loaded are NumPy's until their next batch."""
    if isinstance(result, tuple):
        return type(result)(*map(_in_tensors, result))
    return torch.from_numpy(result) if isinstance(result, np.ndarray) else result


class StreamCollector(Collector):
    """Statistics for each layer."""

    def _start(self, names: Collection[str]) -> None:
        self._is_adding = False
        for name in names:
            self.stats[name], self._finish = as_stream(self._score_func, keep_classes=True)

    @contextmanager
    def adding(self) -> Iterator[Receiver]:
        update = JointUpdate()

        def add(name: str, rows: LayerRows) -> None:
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
        return _in_tensors(self._finish(stats if group is None else stats.all_reduce(group)))

    def reset(self) -> None:
        for stats in self.stats.values():
            stats.reset()

    def state_dict(self, name: str) -> dict[str, Any]:
        return self._to_read(name).state_dict()

    def load(self, state_dicts: Mapping[str, Any]) -> None:
        empty = as_stream(self._score_func, keep_classes=True)[0]
        for name, state_dict in state_dicts.items():
            with naming(name):
                if set(state_dict) == set(KeptRows._fields):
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


class RowCollector(Collector):
    """The rows themselves, on their device, for a score such as ``auc`` that ranks them."""

    def _start(self, names: Collection[str]) -> None:
        self._parts: dict[str, tuple[KeptRows, ...]] = {}

    @contextmanager
    def adding(self) -> Iterator[Receiver]:
        added: dict[str, tuple[KeptRows, ...]] = {}

        def add(name: str, rows: LayerRows) -> None:
            with naming(name):
                self._check_padding(rows)
                earlier, part = self._parts.get(name, ()), KeptRows.of(rows, self.per_target)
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
        X, y, weights = KeptRows.joined(parts)
        return self._score_func(X, y, sample_weight=weights)

    def reset(self) -> None:
        self._parts = {}

    def state_dict(self, name: str) -> dict[str, Any]:
        return KeptRows.joined(list(self._parts[name])).state_dict()

    def load(self, state_dicts: Mapping[str, Any]) -> None:
        loaded: dict[str, tuple[KeptRows, ...]] = {}
        for name, state_dict in state_dicts.items():
            if set(state_dict) != set(KeptRows._fields):
                raise ValueError(
                    f"state_dict holds statistics of layer {name!r}, but {self.score.name} needs "
                    "its rows. Load it into a LayerScorer with the score that it was made for."
                )
            rows = KeptRows.from_state_dict(state_dict)
            if (rows.n_targets is not None) != self.per_target:
                raise ValueError(
                    f"state_dict was made with per_target={not self.per_target}. Load it into a "
                    "LayerScorer with the same setting."
                )
            loaded[name] = (rows,)
        self._parts = loaded
