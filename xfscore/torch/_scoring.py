"""What `LayerScorer` and `score_layers` share: from a batch's arguments to the layers' scores."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from xfscore._state.ranks import Ranks
from xfscore.torch._collectors import collector_for
from xfscore.torch._recorder import Recorder, naming
from xfscore.torch._targets import ADDITIVE_MASK, BatchTargets

_MAX_MASK_MINIMA = 256


class Scoring:
    """A recorder, the collector of its rows, and what is known of the batches so far."""

    def __init__(
        self,
        recorder: Recorder,
        score_func: Callable[..., Any],
        classes: Any,
        ignore_index: Any,
        per_target: bool,
    ) -> None:
        self.recorder = recorder
        self.collector = collector_for(
            score_func, recorder.layers, classes, ignore_index, per_target
        )
        self.needs_labels = self.collector.score.target != "none"
        # The layers that have rows, in the order of their first calls.
        self.called: list[str] = []
        # The least entry of each mask on a device that has not been checked yet.
        self._mask_minima: list[Tensor] = []
        # `_ignored_label_for` keeps its tensor, to spare each batch an operation.
        self._ignored_label: Tensor | None = None

    def read_targets(self, y: Any, mask: Any, sample_weight: Any) -> BatchTargets:
        if y is None and self.needs_labels:
            raise ValueError(
                f"y is None, but {self.collector.score.name} needs labels. Pass a label for each "
                "sample of the batch."
            )
        ignored_label = None if mask is None else self._ignored_label_for(y)
        return BatchTargets(y, mask, sample_weight, ignored_label, self.collector.per_target)

    def _ignored_label_for(self, y: Any) -> Tensor | None:
        """The label that leaves a row out, on y's device, if y can hold it."""
        label = self.collector.ignored_label
        if label is None or not isinstance(y, Tensor) or y.dtype != torch.int64:
            return None
        if self._ignored_label is None or self._ignored_label.device != y.device:
            self._ignored_label = torch.full((), label, device=y.device)
        return self._ignored_label

    def note_batch(self, targets: BatchTargets, called: list[str]) -> None:
        self.called = list(dict.fromkeys([*self.called, *called]))
        if targets.unchecked_minimum is not None:
            self._mask_minima.append(targets.unchecked_minimum)
        if len(self._mask_minima) > _MAX_MASK_MINIMA:
            self._mask_minima = [_least(self._mask_minima)]

    def start_from(self, called: list[str]) -> None:
        """Forgets the batches, after the collector has been emptied or loaded."""
        self.called, self._mask_minima = called, []

    def check_masks(self) -> None:
        """Waits for the device, if a mask has been there since the last check."""
        if self._mask_minima and _least(self._mask_minima) < 0:
            raise ValueError(f"The mask of an earlier batch {ADDITIVE_MASK} Then start again.")
        self._mask_minima = []

    def scores(self, group: Any) -> dict[str, Any]:
        ranks = None if group is None else Ranks(group)
        with nullcontext() if ranks is None else ranks.together():
            self.check_masks()
        called = self.called if ranks is None else self._called_on_any(ranks)
        if not called:
            raise ValueError(
                "No layer has been recorded since the start or the last reset. Run the model "
                "inside `with scorer.batch(y):` first, and choose layers that it calls."
            )
        self.recorder.check_called(called)
        scores = {}
        for name in called:
            with naming(name):
                scores[name] = self.collector.scores(name, group)
        return scores

    def _called_on_any(self, ranks: Ranks) -> list[str]:
        """The layers that any rank has called; one without batches has called none."""
        mine = sorted(self.recorder.layers)
        reports = ranks.gather((mine, self.called))
        for rank, (layers, _) in enumerate(reports):
            if layers != mine:
                raise ValueError(
                    f"layers is {mine} here, but {layers} on rank {rank}. Pass the same layers on "
                    "every rank."
                )
        return list(dict.fromkeys(name for _, called in reports for name in called))


def _least(scalars: list[Tensor]) -> Tensor:
    return torch.stack([scalar.to(scalars[-1].device) for scalar in scalars]).amin()


def check_group(group: Any) -> None:
    if callable(group) or isinstance(group, str):
        raise TypeError(
            f"group is {getattr(group, '__name__', group)!r}, but must be a process group. To "
            "choose the score, pass score_func to LayerScorer or score_layers; for another score "
            "of the same rows, call its method on scorer.stats[name]."
        )
