"""One pass of a model over batches, to score its layers."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from itertools import chain
from typing import Any

import torch
from torch import nn
from tqdm.auto import tqdm

from xfscore._scores.anova import fisher_score
from xfscore._state.ranks import Ranks
from xfscore.torch._backlog import Backlog
from xfscore.torch._batches import ModelBatch, read_batch
from xfscore.torch._collectors import PADDING
from xfscore.torch._layers import ChannelDim, Layers, modules_of
from xfscore.torch._model_state import ModelState, evaluating
from xfscore.torch._outputs import Pool
from xfscore.torch._padding import without_left_padding
from xfscore.torch._recorder import Recorder
from xfscore.torch._scoring import Scoring, check_group
from xfscore.torch._targets import LayerRows


def score_layers(
    model: nn.Module,
    batches: Iterable[Any],
    layers: Layers,
    *,
    score_func: Callable[..., Any] = fisher_score,
    channel_dim: ChannelDim = None,
    pool: Pool = "mean",
    classes: Any = None,
    ignore_index: Any = PADDING,
    per_target: bool = False,
    group: Any = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """The scores of the channels of a model's layers, from one sweep over the batches.

    The model runs eagerly, in eval mode and without gradients, and is left as it was. After the
    first, each forward pass ends with the last layer that is scored. No activations are stored,
    except that a score of ranks or of bins keeps the pooled rows.

    Parameters
    ----------
    model : torch.nn.Module
        It may be compiled, or wrapped for data parallelism.
    batches : iterable
        ``(x, y)`` or ``(x, y, weights)``, for ``model(x)``, or for ``model(**x)`` if x is a mapping
        of its arguments. Or mappings, in which ``labels`` or ``label`` is y, ``sample_weight`` the
        weights, and the rest are the model's keywords. An ``attention_mask`` marks the positions
        that count, and tokens score the same with padding on either side. For a score that needs
        no labels, y may be left out. Tensors move to the model's device. For any other step, use
        `LayerScorer`.
    layers : str, module or module type, or an iterable of them
        Names are without the prefixes of wrappers, and may be globs, in which ``*`` is one
        component and ``**`` any number. ``"name:1"`` is the second call of a module that is called
        several times, and ``"name:input"`` is what it receives.
    score_func : callable
        One of xfscore's scores, or a ``functools.partial`` of one.
    channel_dim : int or dict, optional
        The axis of the output that holds the channels: for all layers, or by name, glob, module or
        type. It may be left out for 2-D outputs, convolutions, batch norms, ``Linear`` and top-k.
    pool : {"mean", "max", "first", "last"} or callable
        How a sample's unmasked positions become one row. With a label for each position, nothing
        is pooled: each unmasked position is a row. A function gets the output and the boolean mask
        or None. It returns y's axes and then those of the features, such as (batch, heads, size).
    classes : array-like, optional
        All labels that may occur. With integer labels on a CUDA device, no batch then waits for it.
    ignore_index : label, optional
        Rows with this label or target are left out. Where the default drops a continuous target,
        a warning says so.
    per_target : bool
        y's last axis lists T targets, such as concepts, and the scores get a first axis of T.
    group : ProcessGroup, optional
        The ranks whose rows to combine, such as ``torch.distributed.group.WORLD``. All of them must
        make this call. By default, the scores are those of this rank.
    progress : bool, optional
        Whether to show a progress bar. By default, a terminal shows one for a long sweep.

    Returns
    -------
    dict
        What ``score_func`` gives for each layer, by name in execution order.

    Examples
    --------
    >>> import torch
    >>> from torch import nn
    >>> from xfscore.torch import score_layers
    >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 2))
    >>> batches = [(torch.randn(16, 3, 4, 4), torch.arange(16) % 2) for _ in range(4)]
    >>> scores = score_layers(model, batches, ["1", nn.Linear], channel_dim=1)
    >>> {name: channels.shape for name, channels in scores.items()}
    {'1': torch.Size([8]), '3': torch.Size([2])}
    """
    check_group(group)
    with nullcontext() if group is None else Ranks(group).together():
        if progress is None and group is not None and torch.distributed.get_rank(group):
            progress = False
        # Beneath the wrappers: DDP's forward pass would wait for ranks that have no more batches.
        model = modules_of(model)[""]
        recorder = Recorder(model, layers, channel_dim, pool)
        scoring = Scoring(recorder, score_func, classes, ignore_index, per_target)
        bar = tqdm(
            batches,
            "Scoring layers",
            unit="batch",
            leave=bool(progress),
            delay=0 if progress else 2,
            disable=None if progress is None else not progress,
        )
        with evaluating(model), torch.no_grad(), ModelState(model) as state, bar:
            _Sweep(model, state, scoring).run(bar)
    if group is None and not scoring.called:
        raise ValueError("batches is empty. Pass at least one, or a new iterator if it is used up.")
    return scoring.scores(group)


class _EndOfPass(Exception):
    """Leaves the model once the last layer that is scored has run."""


class _Sweep:
    """The forward passes. The first runs to its end, and shows how the others may be run.

    Only a whole pass can show that a module is called twice, or that the model carries state from
    one batch to the next.
    """

    def __init__(self, model: nn.Module, state: ModelState, scoring: Scoring) -> None:
        self._model, self._state, self._scoring = model, state, scoring
        self._recorder, self._backlog = scoring.recorder, Backlog(scoring.collector)
        tensor = next(chain(model.parameters(), model.buffers()), None)
        self._device = None if tensor is None else tensor.device
        self._names = list(self._recorder.layers)
        self._may_end_early = self._may_move_padding = False

    def run(self, items: Iterable[Any]) -> None:
        for item in items:
            batch = read_batch(
                item, self._model, self._scoring.needs_labels, self._scoring.collector.per_target
            )
            for part in without_left_padding(batch, self._may_move_padding):
                is_first = not self._scoring.called
                self._forward(part)
                if is_first:
                    self._learn_from_first_pass()
        self._backlog.flush()

    def _forward(self, batch: ModelBatch) -> None:
        targets = self._scoring.read_targets(batch.y, batch.mask, batch.sample_weight)
        called: list[str] = []

        def receive(name: str, rows: LayerRows) -> None:
            self._backlog.add(name, rows)
            called.append(name)
            if self._may_end_early and len(called) == len(self._names):
                raise _EndOfPass

        with suppress(_EndOfPass), self._recorder.recording(targets, self._names, receive):
            batch.run(self._model, self._device)
        self._scoring.note_batch(targets, called)

    def _learn_from_first_pass(self) -> None:
        self._names = self._scoring.called
        self._recorder.check_called(
            self._names, " For a layer that the first batch skips, use LayerScorer."
        )
        self._scoring.check_masks()
        self._may_end_early = not self._state.needs_whole_passes()
        readers = self._recorder.readers
        self._may_move_padding = all(readers[name].saw_positions for name in self._names)
