"""Scores of a model's layers, from forward passes that the caller runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from torch import nn

from xfscore._scores.anova import fisher_score
from xfscore._stats.base import Stats
from xfscore.torch._collectors import PADDING
from xfscore.torch._layers import ChannelDim, Layers
from xfscore.torch._outputs import Pool
from xfscore.torch._recorder import Recorder, naming
from xfscore.torch._scoring import Scoring, check_group
from xfscore.torch._targets import LayerRows


class LayerScorer:
    """Scores the channels of a model's layers, inside a loop of your own.

    It records only inside `batch`, and changes neither the model's mode, nor its inputs, nor its
    gradients.

    Parameters
    ----------
    model, layers, score_func, channel_dim, pool, classes, ignore_index, per_target
        As for `score_layers`.

    Examples
    --------
    >>> import torch
    >>> from xfscore.torch import LayerScorer
    >>> model = torch.nn.Sequential(torch.nn.ReLU())
    >>> scorer = LayerScorer(model, "0")
    >>> for x, y in [([[1.0], [2], [5]], [0, 0, 1]), ([[3.0], [6], [7]], [0, 1, 1])]:
    ...     with scorer.batch(y):
    ...         output = model(torch.tensor(x))
    >>> scorer.scores()
    {'0': tensor([6.], dtype=torch.float64)}
    >>> scorer.stats["0"].fscore()
    tensor([4.], dtype=torch.float64)
    """

    def __init__(
        self,
        model: nn.Module,
        layers: Layers,
        *,
        score_func: Callable[..., Any] = fisher_score,
        channel_dim: ChannelDim = None,
        pool: Pool = "mean",
        classes: Any = None,
        ignore_index: Any = PADDING,
        per_target: bool = False,
    ) -> None:
        self._recorder = Recorder(model, layers, channel_dim, pool)
        self._scoring = Scoring(self._recorder, score_func, classes, ignore_index, per_target)
        self._collector = self._scoring.collector
        self._is_recording = False

    def __repr__(self) -> str:
        return f"LayerScorer(layers={list(self._recorder.layers)})"

    @property
    def stats(self) -> dict[str, Stats]:
        """The statistics of each layer, by name. A score of ranks or of bins has none."""
        if not self._collector.score.streams:
            raise AttributeError(
                f"There are no stats, since {self._collector.score.name} needs the rows "
                "themselves. Use scores() and state_dict()."
            )
        self._scoring.check_masks()
        return self._collector.stats

    @contextmanager
    def batch(
        self, y: Any = None, mask: Any = None, *, sample_weight: Any = None
    ) -> Iterator[None]:
        """Record the one forward pass that runs inside this ``with`` block.

        A compiled model runs eagerly inside it. The batch counts once the block has ended; if the
        block raises, no layer keeps it.

        Parameters
        ----------
        y : array-like of shape (batch,) or (batch, positions...)
            A label or target for each sample, or for each position. It may be left out for a score
            that needs none.
        mask : array-like of shape (batch, positions...) or (batch,), optional
            True or 1 where a position counts; False or 0 for padding.
        sample_weight : array-like of shape (batch,) or of y's shape, optional
            How many times each row counts.
        """
        self._check_idle()
        targets = self._scoring.read_targets(y, mask, sample_weight)
        called: list[str] = []
        self._is_recording = True
        try:
            with self._collector.adding() as add:

                def receive(name: str, rows: LayerRows) -> None:
                    add(name, rows)
                    called.append(name)

                with self._recorder.recording(targets, self._recorder.layers, receive):
                    yield
            self._scoring.note_batch(targets, called)
        finally:
            self._is_recording = False

    def _check_idle(self) -> None:
        if self._is_recording:
            raise RuntimeError("A batch is already being recorded. Leave its with block first.")

    def scores(self, group: Any = None) -> dict[str, Any]:
        """The scores of each layer's channels, by name in execution order.

        Parameters
        ----------
        group : ProcessGroup, optional
            The ranks whose rows to combine, such as ``torch.distributed.group.WORLD``. All of them
            must make this call. By default, the scores are those of this rank.
        """
        check_group(group)
        return self._scoring.scores(group)

    def reset(self) -> Self:
        """Forget all batches, and keep the layers and the settings.

        Returns
        -------
        self
        """
        self._check_idle()
        self._collector.reset()
        self._scoring.start_from([])
        return self

    def state_dict(self) -> dict[str, Any]:
        """The batches so far, as a copy that ``torch.load(weights_only=True)`` reads."""
        self._scoring.check_masks()
        recorded = {}
        for name in self._scoring.called:
            with naming(name):
                recorded[name] = self._collector.state_dict(name)
        return {"format": 1, "layers": list(self._recorder.layers), "recorded": recorded}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Replace the batches so far with those of a `state_dict`. A refused one changes nothing.

        Parameters
        ----------
        state_dict : mapping
            From a scorer with the same layers and settings, and a score of the same statistics.
        """
        self._check_idle()
        if set(state_dict) != {"format", "layers", "recorded"}:
            raise ValueError(
                f"state_dict has the keys {list(state_dict)[:5]}. Pass what LayerScorer.state_dict "
                "returned."
            )
        if state_dict["format"] != 1:
            raise ValueError(f"state_dict is in format {state_dict['format']}. Upgrade xfscore.")
        layers, recorded = self._recorder.layers, state_dict["recorded"]
        if {*state_dict["layers"], *recorded} != set(layers):
            raise ValueError(
                f"state_dict is of the layers {list(state_dict['layers'])}, but this scorer has "
                f"{list(layers)}. Make the scorer with the same layers."
            )
        self._collector.load(recorded)
        self._scoring.start_from(list(recorded))
