"""The hooks that hand over the rows of the chosen layers during one forward pass."""

import inspect
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from xfscore.torch._layers import ChannelDim, Layer, Layers, select_layers
from xfscore.torch._outputs import OutputReader, Pool
from xfscore.torch._pooling import POOLS
from xfscore.torch._targets import BatchTargets, LayerRows
from xfscore.torch._topk import TopKWatcher

Receiver = Callable[[str, LayerRows], None]


@contextmanager
def naming(layer: str) -> Iterator[None]:
    """Puts the layer's name in front of an error's message."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"Layer {layer!r}: {error}",)
        raise


class Recorder:
    """The chosen layers of a model. Its hooks are in place only inside `recording`."""

    def __init__(
        self, model: nn.Module, layers: Layers, channel_dim: ChannelDim, pool: Pool
    ) -> None:
        if not callable(pool) and pool not in POOLS:
            raise ValueError(
                f"pool={pool!r} is unknown. Pass one of {', '.join(map(repr, POOLS))}, or a "
                "function."
            )
        self.layers, self._required = select_layers(model, layers, channel_dim)
        self.readers = {name: OutputReader(layer, pool) for name, layer in self.layers.items()}

    @contextmanager
    def recording(
        self, targets: BatchTargets, names: Collection[str], receive: Receiver
    ) -> Iterator[None]:
        """Gives ``receive`` the rows of the named layers, as soon as each has run."""
        with _EAGER, ExitStack() as cleanup:
            for name in names:
                _Hooks(self.layers[name], self.readers[name], targets, receive).attach(cleanup)
            yield

    def check_called(self, called: Collection[str], advice: str = "") -> None:
        """Refuses layers that were asked for, but have not run."""
        unmet = [group for group in self._required if not any(name in called for name in group)]
        if missing := sorted({name for group in unmet for name in group}):
            raise ValueError(
                f"Layers {missing} were never called in a batch. Choose modules that the model "
                "calls, not containers such as a ModuleList, and count calls from 0." + advice
            )


class _Hooks:
    """The hooks of one layer for one forward pass."""

    def __init__(
        self, layer: Layer, reader: OutputReader, targets: BatchTargets, receive: Receiver
    ) -> None:
        self._layer, self._reader, self._targets, self._receive = layer, reader, targets, receive
        self._calls = 0
        self._watcher: TopKWatcher | None = None

    def attach(self, cleanup: ExitStack) -> None:
        module, register = self._layer.module, cleanup.enter_context
        if self._layer.is_input:
            register(module.register_forward_pre_hook(self._on_input, with_kwargs=True))
            return
        if (watcher := self._reader.watcher()) is not None:
            self._watcher, watching = watcher, register(ExitStack())

            def start_watching(*call: Any) -> None:
                watching.enter_context(watcher)

            register(module.register_forward_pre_hook(start_watching))
            register(module.register_forward_hook(lambda *_: watching.close(), always_call=True))
        register(module.register_forward_hook(self._on_output))

    def _on_input(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not args:
            order = [*inspect.signature(module.forward).parameters, *kwargs]
            given = dict.fromkeys(key for key in order if kwargs.get(key) is not None)
            args = tuple(kwargs[key] for key in given)
        if not args:
            raise ValueError(f"Layer {self._layer.name!r} is called without an argument.")
        self._on_call(args[0])

    def _on_output(self, module: nn.Module, args: Any, output: Any) -> None:
        self._on_call(output)

    def _on_call(self, value: Any) -> None:
        layer, call = self._layer, self._calls
        self._calls += 1
        if call and layer.call is None:
            first, second = (layer._replace(call=number).name for number in (0, 1))
            raise ValueError(
                f"Layer {layer.name!r} is called more than once in a batch. Pass {first!r} or "
                f"{second!r} to choose a call, or keep other passes out of the with block."
            )
        if call == (layer.call or 0):
            with naming(layer.name):
                rows = self._reader.rows(value, self._targets, self._watcher)
            self._receive(layer.name, rows)


class _Eager:
    """Makes compiled code run eagerly, since it never fires a hook that was added later.

    The stance is global: the first thread to come sets it, and the last to leave restores it.
    """

    def __init__(self) -> None:
        self._lock, self._stance, self._users = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            # Nothing is compiled until the compiler is imported, which takes seconds.
            if not self._users and "torch._dynamo" in sys.modules:
                self._stance.enter_context(torch.compiler.set_stance("force_eager"))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stance.close()


_EAGER = _Eager()
