"""One pass of a model over batches, to score its layers."""

from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import copy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from xfscore._scores.anova import fscore
from xfscore._state.ranks import Ranks
from xfscore.torch._layers import ChannelDim, modules_of
from xfscore.torch._outputs import Pool
from xfscore.torch._scorer import PADDING, LayerScorer, copies, naming


def score_layers(
    model: nn.Module,
    batches: Iterable[Any],
    layers: str | Iterable[str],
    *,
    score_func: Callable[..., Any] = fscore,
    channel_dim: ChannelDim = None,
    pool: Pool = "mean",
    ignore_index: Any = PADDING,
    group: Any = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """The scores of the channels of a model's layers, from one sweep that stores no activations.

    The model runs eagerly, in eval mode and without gradients, and is left as it was.

    Parameters
    ----------
    model : torch.nn.Module
        It may be compiled, or wrapped for data parallelism.
    batches : iterable
        ``(x, y)`` pairs, for ``model(x)``; or mappings, in which ``labels`` or ``label`` is y, the
        rest are the model's keywords, and ``attention_mask`` marks the positions that count.
        It does so in an ``x`` that is a mapping, too. Tensors move to the model's device. For any
        other step, use `LayerScorer`.
    layers : str or iterable of str
        Module names or globs, in which ``*`` is one component, without the prefixes of wrappers.
        ``"name:1"`` is the second call of a module that is called several times.
    score_func : callable
        One of xfscore's scores, or a ``functools.partial`` of one.
    channel_dim : int or dict, optional
        The axis of the output that holds the channels, for all layers or by name or glob. It may
        be left out for 2-D outputs, convolutions, batch norms and ``Linear``.
    pool : {"mean", "max", "first", "last"} or callable
        How a sample's unmasked positions become one row. A function gets the output and the
        boolean mask or None, and returns shape (batch, channels). With a label for each position,
        nothing is pooled: each unmasked position is a row.
    ignore_index : label, optional
        Rows with this label or target are left out. Where the default drops a continuous target,
        a warning says so.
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
    >>> from torch import Tensor, nn
    >>> from xfscore.torch import score_layers
    >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 2))
    >>> batches = [(torch.randn(16, 3, 4, 4), torch.arange(16) % 2) for _ in range(4)]
    >>> scores = score_layers(model, batches, ["1", "3"], channel_dim=1)
    >>> {name: channels.shape for name, channels in scores.items()}
    {'1': torch.Size([8]), '3': torch.Size([2])}
    """
    with nullcontext() if group is None else Ranks(group).together():
        if progress is None and group is not None and torch.distributed.get_rank(group):
            progress = False
        # Beneath the wrappers: DDP's forward pass would wait for ranks that have no more batches.
        model = modules_of(model)[""]
        scorer = _Grouping(
            model,
            layers,
            score_func=score_func,
            channel_dim=channel_dim,
            pool=pool,
            ignore_index=ignore_index,
        )
        _sweep(model, batches, scorer, progress)
    if group is None and not scorer._called:
        raise ValueError("batches is empty. Pass at least one, or a new iterator if it is used up.")
    return scorer.scores(group)


class _Grouping(LayerScorer):
    """Adds the pooled rows of several small batches at once.

    An update has a fixed cost and waits for the device. That a fault shows a few batches late is
    harmless in a sweep, which it ends anyway. The first batch is checked at once.
    """

    BATCHES, ENTRIES = 32, 1 << 17

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._held: dict[str, list[list[Tensor]]] = {name: [] for name in self.stats}

    def _take(self, name: str, X: Tensor, y: Any, kept: Tensor | None) -> None:
        small = isinstance(y, Tensor) and X.ndim == 2 and X.numel() < self.ENTRIES
        if not (small and name in self._called):
            self._called[name] = None
            return self._record(name, X, y, kept)
        held, part = self._held[name], [t for t in copies(X, y, kept) if t is not None]
        if held and (
            len(held) >= min(self.BATCHES, self.ENTRIES // max(X.numel(), 1))
            or _form(part) != _form(held[0])
        ):
            self._release(name)
        return held.append(part)

    def _release(self, name: str) -> None:
        if held := self._held[name]:
            self._record(name, *map(torch.cat, zip(*held, strict=True)))
            held.clear()

    def release_all(self) -> None:
        for name in self._held:
            with naming(name):
                self._release(name)


def _form(tensors: list[Tensor]) -> list[object]:
    return [(tensor.shape[1:], tensor.dtype, tensor.device) for tensor in tensors]


def _sweep(
    model: nn.Module, batches: Iterable[Any], scorer: _Grouping, progress: bool | None
) -> None:
    first = next(chain(model.parameters(), model.buffers()), None)
    device = None if first is None else first.device
    bar = tqdm(
        batches,
        "Scoring layers",
        unit="batch",
        leave=bool(progress),
        delay=0 if progress else 2,
        disable=None if progress is None else not progress,
    )
    with _evaluating(model), torch.no_grad(), bar:
        for batch in bar:
            inputs, keywords, y = _unpacked(batch)
            inputs, keywords = _moved((inputs, keywords), device)
            named = inputs[0] if inputs and isinstance(inputs[0], Mapping) else keywords
            with scorer.batch(y, named.get("attention_mask")):
                model(*inputs, **keywords)
            scorer._check_called(
                scorer._called, " For a layer that the first batch skips, use LayerScorer."
            )
    scorer.release_all()


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(m, m.training) for _, m in model.named_modules(remove_duplicate=False)]
    try:
        model.eval()
        yield
    finally:
        # Through train(), parents first: some modules do more there than set their flag.
        for module, training in modes:
            if module.training != training:
                module.train(training)


def _unpacked(batch: Any) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
    """The model's arguments and keywords, and y."""
    if isinstance(batch, Mapping):
        keywords = dict(batch)
        for key in ("labels", "label"):
            if key in keywords:
                return (), keywords, keywords.pop(key)
        what = f"has the keys {list(batch)}"
    elif isinstance(batch, tuple | list):
        if len(batch) == 2:
            return (batch[0],), {}, batch[1]
        what = f"is a {type(batch).__name__} of {len(batch)}"
    else:
        what = f"is a {type(batch).__name__}"
    raise ValueError(
        f"An item of batches {what}. Pass (x, y) pairs, or mappings with 'labels' or 'label'. For "
        "any other step, use LayerScorer."
    )


def _moved(value: Any, device: torch.device | None) -> Any:
    if hasattr(value, "to"):
        return value if device is None else value.to(device)
    if isinstance(value, dict | UserDict):
        value = copy(value)
        for key, item in list(value.items()):
            value[key] = _moved(item, device)
    elif type(value) in (tuple, list) or hasattr(value, "_make"):
        value = getattr(value, "_make", type(value))(_moved(item, device) for item in value)
    return value
