"""Statistics of a model's layers, recorded by hooks."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from xfscore._core.arrays import HOST, to_host
from xfscore._core.choices import check_choice
from xfscore._inputs import vectors
from xfscore._scores.anova import fscore
from xfscore._state.ranks import Ranks
from xfscore._stats.base import Stats
from xfscore._stats.classes import RegressionStats
from xfscore._stats.streams import as_stream
from xfscore.torch._layers import ChannelDim, find
from xfscore.torch._outputs import POOLS, Pool, rows_of


class _Eager:
    """Makes compiled code run eagerly, since it never fires a hook that was added later.

    The stance is global: the first thread to come sets it, and the last to leave restores it.
    """

    def __init__(self) -> None:
        self.lock, self.stance, self.users = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self.lock:
            # Nothing is compiled until the compiler is imported, which takes seconds.
            if not self.users and "torch._dynamo" in sys.modules:
                self.stance.enter_context(torch.compiler.set_stance("force_eager"))
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.stance.close()


_EAGER = _Eager()


class _Default(int):
    """A number that can be told from the same one given by the caller."""


PADDING = _Default(-100)


def copies(*values: Any) -> list[Any]:
    """The values with their tensors copied, since the model and the loader may write to theirs."""
    return [value.clone() if isinstance(value, Tensor) else value for value in values]


@contextmanager
def naming(layer: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"Layer {layer!r}: {error}",)
        raise


def _as_mask(mask: Any, samples: int) -> Tensor:
    mask = torch.as_tensor(mask)
    if mask.shape[:1] != (samples,):
        raise ValueError(
            f"The mask has shape {tuple(mask.shape)}, but y has {samples} samples. Pass a mask "
            "with the samples on axis 0."
        )
    if mask.is_floating_point() and (mask < 0).any():
        raise ValueError(
            "The mask has negative values, as an additive one does. Pass 1 or True for the "
            "positions that count, and 0 or False for padding."
        )
    return mask.bool()


def _has_padding(y: Any, kept: Tensor | None) -> bool:
    padding = vectors.numbers(vectors.flat(y), HOST, "y") == PADDING
    return bool(padding.any() if kept is None else padding[to_host(kept).ravel()].any())


class LayerScorer:
    """Scores the channels of a model's layers, inside a loop of your own.

    It records only inside `batch`, and changes neither the model's mode nor its gradients.

    Parameters
    ----------
    model, layers, score_func, channel_dim, pool, ignore_index
        As for `score_layers`.

    Attributes
    ----------
    stats : dict
        The statistics of each layer by name, from which other scores cost no further sweep.

    Examples
    --------
    >>> import torch
    >>> from xfscore.torch import LayerScorer
    >>> model = torch.nn.Sequential(torch.nn.ReLU())
    >>> scorer = LayerScorer(model, "0")
    >>> for x, y in [([[1.0], [2], [3]], [0, 0, 0]), ([[5.0], [6], [7]], [1, 1, 1])]:
    ...     with scorer.batch(y):
    ...         output = model(torch.tensor(x))
    >>> scorer.scores()
    {'0': tensor([4.], dtype=torch.float64)}
    >>> scorer.stats["0"].fisher_score()
    tensor([6.], dtype=torch.float64)
    """

    def __init__(
        self,
        model: nn.Module,
        layers: str | Iterable[str],
        *,
        score_func: Callable[..., Any] = fscore,
        channel_dim: ChannelDim = None,
        pool: Pool = "mean",
        ignore_index: Any = PADDING,
    ) -> None:
        if not callable(pool):
            check_choice("pool", pool, POOLS)
        self._layers, self._pool = find(model, layers, channel_dim), pool
        self.stats: dict[str, Stats] = {}
        default = ignore_index is PADDING and "ignore_index" not in getattr(
            score_func, "keywords", ()
        )
        ignore_index = int(PADDING) if default else ignore_index
        for name in self._layers:
            self.stats[name], self._finish = as_stream(
                score_func, keep_classes=True, ignore_index=ignore_index
            )
        # A wrong keyword of a partial would otherwise show only after the sweep.
        self._finish(type(self.stats[name])().update([1, 2, 4, 8], [0, 0, 1, 1]))
        # No class is -100 by accident, but a continuous target can be.
        self._watch_padding = default and isinstance(self.stats[name], RegressionStats)
        # The layers that have been called, in their order.
        self._called: dict[str, None] = {}
        self._recording = False
        self._pending: dict[str, list[Any]] = {}

    def __repr__(self) -> str:
        return f"LayerScorer(layers={list(self.stats)})"

    @contextmanager
    def batch(self, y: Any, mask: Any = None) -> Iterator[None]:
        """Record the one forward pass that runs inside this ``with`` block.

        A compiled model runs eagerly inside it. The batch is added when the block ends; if the
        block raises, no layer keeps it.

        Parameters
        ----------
        y : array-like of shape (batch,) or (batch, positions...)
            A label or target for each sample, or for each position.
        mask : array-like of shape (batch, positions...) or (batch,), optional
            True or 1 where a position counts; False or 0 for padding.
        """
        if self._recording:
            raise RuntimeError("A batch is already being recorded. Leave its with block first.")
        if not (y := vectors.shaped(y)).shape:
            raise ValueError(f"y is {y!r}. Pass a label for each sample of the batch.")
        mask = None if mask is None else _as_mask(mask, y.shape[0])
        self._recording = True
        try:
            with _EAGER, ExitStack() as hooks:
                for name, layer in self._layers.items():
                    hook = self._hook(name, y, mask)
                    hooks.enter_context(layer.module.register_forward_hook(hook))
                yield
            # NaN spreads forward, so that the last layer is the one to refuse a batch.
            for name, rows in reversed(self._pending.items()):
                with naming(name):
                    self._record(name, *rows)
            self._called |= dict.fromkeys(self._pending)
        finally:
            self._recording, self._pending = False, {}

    def _hook(self, name: str, y: Any, mask: Tensor | None) -> Callable[..., None]:
        layer, calls = self._layers[name], count()

        def hook(module: nn.Module, inputs: Any, output: Any) -> None:
            call = next(calls)
            if call and layer.call is None:
                raise ValueError(
                    f"Layer {name!r} is called more than once in a batch. Pass '{name}:0' or "
                    f"'{name}:1' to choose a call, or keep other passes out of the with block."
                )
            if call == (layer.call or 0):
                with naming(name):
                    X, kept = rows_of(output, layer, self._pool, tuple(y.shape), mask)
                    self._take(name, X, y, kept)

        return hook

    def _take(self, name: str, X: Tensor, y: Any, kept: Tensor | None) -> None:
        self._pending[name] = copies(X, y, kept)

    def _record(self, name: str, X: Tensor, y: Any, kept: Tensor | None = None) -> None:
        if self._watch_padding and _has_padding(y, kept):
            self._watch_padding = False
            warnings.warn(
                "y has targets of -100, which are left out as padding. Pass ignore_index=None if "
                "they are real values, or ignore_index=-100 to silence this warning.",
                stacklevel=2,
            )
        self.stats[name].update(X, y, sample_weight=kept)

    def scores(self, group: Any = None) -> dict[str, Any]:
        """The scores of each layer's channels, by name in execution order.

        Parameters
        ----------
        group : ProcessGroup, optional
            The ranks whose rows to combine, such as ``torch.distributed.group.WORLD``. All of them
            must make this call. By default, the scores are those of this rank.
        """
        order = list(self._called) if group is None else self._order_in(Ranks(group))
        self._check_called(order)
        scores = {}
        for name in order:
            with naming(name):
                stats = self.stats[name]
                scores[name] = self._finish(stats if group is None else stats.all_reduce(group))
        return scores

    def _check_called(self, called: Iterable[str], advice: str = "") -> None:
        if missing := self._layers.keys() - called:
            raise ValueError(
                f"Layers {sorted(missing)} were never called in a batch. Choose modules that the "
                "model calls, not containers such as a ModuleList, and count calls from 0." + advice
            )

    def _order_in(self, ranks: Ranks) -> list[str]:
        """The layers that any rank has called; one without batches has called none."""
        mine = sorted(self._layers)
        reports = ranks.gather((mine, list(self._called)))
        for rank, (layers, _) in enumerate(reports):
            if layers != mine:
                raise ValueError(
                    f"layers is {mine} here, but {layers} on rank {rank}. Pass the same layers on "
                    "every rank."
                )
        return list(dict.fromkeys(name for _, called in reports for name in called))
