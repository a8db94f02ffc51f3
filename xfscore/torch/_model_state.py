"""Leaves a model as it was, although a forward pass may change it even in eval mode.

Quantisation observers write to their buffers, dynamic rotary embeddings replace theirs and note
the length that they are for, and an ``Embedding`` with ``max_norm`` rescales its weights.
"""

import operator
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.nn.parameter import is_lazy

# Integer and 8-bit buffers of more entries are taken for the packed weights of a quantised model.
# They are constant, and a copy would double its size.
_PACKED_WEIGHT_ENTRIES = 1 << 18
_CONTAINERS = (dict, list, set, deque)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, after which each module gets its own mode back."""
    modes = [(m, m.training) for _, m in model.named_modules(remove_duplicate=False)]
    try:
        model.eval()
        yield
    finally:
        # Through train(), parents first: some modules do more there than set their flag.
        for module, training in modes:
            if module.training != training:
                module.train(training)


class ModelState:
    """Inside its ``with`` block the model works on copies of its buffers. Then all is put back."""

    def __init__(self, model: nn.Module) -> None:
        modules = list(model.modules())
        # FSDP swaps tensors itself and keeps a record of them, which putting them back would break.
        self._is_sharded = _has_sharded(modules)
        modules = [] if self._is_sharded else modules
        # A lazy module gets its parameters from its first batch, which cannot be undone.
        self._modules = [module for module in modules if not _is_uninitialised(module)]
        self._at_start: list[dict[str, Any]] = []
        self._undo = ExitStack()

    def __enter__(self) -> "ModelState":
        with ExitStack() as undo:
            copies: dict[int, Tensor] = {}
            self._at_start = [_protect(module, copies, undo) for module in self._modules]
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def needs_whole_passes(self) -> bool:
        """Whether the end of a pass may matter to the next one, to judge by the passes so far.

        FSDP finishes its work there, and a model that assigns tensors may carry them forward.
        """
        return self._is_sharded or any(
            value is not before.get(name) and _holds_tensor(value)
            for module, before in zip(self._modules, self._at_start, strict=True)
            for name, value in _attributes(module).items()
        )


def _has_sharded(modules: list[nn.Module]) -> bool:
    fsdp = sys.modules.get("torch.distributed.fsdp")
    kinds = () if fsdp is None else (fsdp.FSDPModule, fsdp.FullyShardedDataParallel)
    return any(isinstance(module, kinds) for module in modules)


def _is_uninitialised(module: nn.Module) -> bool:
    return any(map(is_lazy, (*module.parameters(recurse=False), *module.buffers(recurse=False))))


def _attributes(module: nn.Module) -> dict[str, Any]:
    return vars(module) | dict(module.named_buffers(recurse=False, remove_duplicate=False))


def _holds_tensor(value: Any) -> bool:
    items = value if isinstance(value, tuple | list) else [value]
    return any(isinstance(item, Tensor) for item in items)


def _protect(module: nn.Module, copies: dict[int, Tensor], undo: ExitStack) -> dict[str, Any]:
    """Swaps a module's tensors for ``copies``, which keep ties, and tells ``undo`` the way back.

    Returns the attributes that the module then has.
    """
    containers = [vars(module), *(v for v in vars(module).values() if isinstance(v, _CONTAINERS))]
    # Most are empty: a module has a dozen dicts for hooks.
    undo.callback(_refill, containers, [_items(each) if each else () for each in containers])
    attributes = _attributes(module)
    for name, value in attributes.items():
        if isinstance(value, Tensor) and not _is_constant(value):
            if id(value) not in copies:
                copies[id(value)] = value.clone()
            if isinstance(module, ScriptModule):  # Its tensors are in no container of Python's.
                undo.callback(setattr, module, name, value)
            setattr(module, name, copies[id(value)])
            attributes[name] = copies[id(value)]
    if vars(module).get("max_norm") is not None or "observer_enabled" in attributes:
        for parameter in module.parameters(recurse=False):
            undo.callback(setattr, parameter, "data", parameter.data)
            parameter.data = parameter.data.clone()
    return attributes


def _is_constant(tensor: Tensor) -> bool:
    if isinstance(tensor, nn.Parameter) or tensor.requires_grad:
        return True
    packed = not tensor.is_floating_point() or tensor.element_size() == 1
    return packed and tensor.numel() > _PACKED_WEIGHT_ENTRIES


def _items(container: Any) -> tuple[Any, ...]:
    """What a container holds; for a dict, its keys and then its values."""
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _refill(containers: list[Any], contents: list[tuple[Any, ...]]) -> None:
    """Gives each container its earlier items. An unchanged one, which may be frozen, is skipped."""
    for container, earlier in zip(containers, contents, strict=True):
        if not container and not earlier:
            continue
        now = _items(container)
        if len(now) == len(earlier) and all(map(operator.is_, now, earlier)):
            continue
        container.clear()
        if isinstance(container, dict):
            half = len(earlier) // 2
            container.update(dict(zip(earlier[:half], earlier[half:], strict=True)))
        elif isinstance(container, set):
            container.update(earlier)
        else:
            container.extend(earlier)
