"""Adds the pooled rows of several small batches at once.

An update has a fixed cost, and without ``classes`` it waits for the device. That a fault shows a
few batches late is harmless in a sweep, which it ends anyway.
"""

import torch
from torch import Tensor

from xfscore.torch._collectors import Collector
from xfscore.torch._targets import LayerRows

# The most that is held back for one layer.
_MAX_BATCHES, _MAX_ENTRIES = 32, 1 << 17


class Backlog:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._held: dict[str, list[LayerRows]] = {}

    def add(self, name: str, rows: LayerRows) -> None:
        if name not in self._held:  # A layer's first batch is checked at once.
            self._held[name] = []
            self._add_now(name, rows)
        elif _is_small(rows, self._collector.per_target):
            held = self._held[name]
            room = min(_MAX_BATCHES, _MAX_ENTRIES // max(rows.X.numel(), 1))
            if held and (len(held) >= room or _form(rows) != _form(held[0])):
                self._flush(name)
            # Copied, since the model and the loader may write to their tensors.
            held.append(LayerRows._make(None if part is None else part.clone() for part in rows))
        else:
            self._add_now(name, rows)

    def flush(self) -> None:
        for name in self._held:
            self._flush(name)

    def _flush(self, name: str) -> None:
        if held := self._held[name]:
            fields = zip(*held, strict=True)
            joined = (None if parts[0] is None else torch.cat(parts) for parts in fields)
            self._add_now(name, LayerRows._make(joined))
            held.clear()

    def _add_now(self, name: str, rows: LayerRows) -> None:
        with self._collector.adding() as add:
            add(name, rows)


def _is_small(rows: LayerRows, per_target: bool) -> bool:
    """Whether these are few dense rows, one for each sample, that torch can join to others."""
    joinable = rows.y is None or (
        isinstance(rows.y, Tensor)
        and rows.y.ndim == 1 + per_target
        and rows.y.layout == torch.strided
    )
    return joinable and rows.X.layout == torch.strided and 2 * rows.X.numel() <= _MAX_ENTRIES


def _form(rows: LayerRows) -> list[object]:
    return [None if part is None else (part.shape[1:], part.dtype, part.device) for part in rows]
