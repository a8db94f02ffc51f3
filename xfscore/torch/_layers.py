"""From names, globs, modules and module types to the places in a model that are scored."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

from torch import nn

LayerSpec: TypeAlias = str | nn.Module | type[nn.Module]
Layers: TypeAlias = LayerSpec | Iterable[LayerSpec]
ChannelDim: TypeAlias = int | Mapping[Any, int | None] | None


class Layer(NamedTuple):
    """One output or input of a module."""

    path: str
    module: nn.Module
    # Which of the module's calls in a batch is meant; None if there must be only one.
    call: int | None = None
    is_input: bool = False
    channel_dim: int | None = None
    # Whether the model gives reason to expect (steps, batch, channels) here.
    sequence_first: bool = False

    @property
    def name(self) -> str:
        call = "" if self.call is None else f":{self.call}"
        return self.path + call + (":input" if self.is_input else "")


class Selection(NamedTuple):
    """The layers by name, and the groups of names of which the model must call at least one."""

    layers: dict[str, Layer]
    required: list[list[str]]


def modules_of(model: nn.Module) -> dict[str, nn.Module]:
    """The modules by the names that they would have without wrappers. The model itself is ""."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}. Pass a torch.nn.Module.")
    modules: dict[str, nn.Module] = {}
    unwrapped_names: dict[str, str] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        parent_path, _, attribute = path.rpartition(".")
        name = unwrapped_names.get(parent_path, "")
        if not _is_wrapped(modules.get(name), attribute):
            name = f"{name}.{attribute}" if name else attribute
        unwrapped_names[path], modules[name] = name, module
    return modules


def _is_wrapped(parent: nn.Module | None, attribute: str) -> bool:
    """Whether the parent is a compiled or data-parallel wrapper of its child ``attribute``."""
    parallel = isinstance(parent, nn.DataParallel | nn.parallel.DistributedDataParallel)
    return attribute == "_orig_mod" or (parallel and attribute == "module")


def select_layers(model: nn.Module, layers: Layers, channel_dim: ChannelDim) -> Selection:
    """What the arguments ``layers`` and ``channel_dim`` stand for."""
    modules = modules_of(model)
    found: dict[str, Layer] = {}
    required = []
    for spec in _listed(layers):
        matches = _find(spec, modules)
        if not matches:
            raise ValueError(_no_match(spec, modules))
        names = [layer.name for layer in matches]
        found.update(zip(names, matches, strict=True))
        # A search of the whole model also finds modules that never run, such as containers.
        is_search = isinstance(spec, type) or (isinstance(spec, str) and "**" in spec)
        required += [names] if is_search else [[name] for name in names]
    if not found:
        raise ValueError("layers is empty. Pass names from model.named_modules().")
    dims = _channel_dims(channel_dim, found, modules)
    any_sequence_first = any(_batch_first(module) is False for module in modules.values())
    for name, layer in found.items():
        sequence_first = any_sequence_first and not _within_batch_first(layer.path, modules)
        found[name] = layer._replace(channel_dim=dims.get(name), sequence_first=sequence_first)
    return Selection(found, required)


def _listed(layers: Any) -> list[Any]:
    if isinstance(layers, nn.ModuleList | nn.ModuleDict):
        return list(layers.children())
    if isinstance(layers, str | nn.Module | type) or not isinstance(layers, Iterable):
        return [layers]
    return list(layers)


def _find(spec: Any, modules: dict[str, nn.Module]) -> list[Layer]:
    if isinstance(spec, str):
        glob, call, is_input = _parse(spec)
        paths = [glob] if glob in modules else [path for path in modules if _matches(path, glob)]
        return [Layer(path, modules[path], call, is_input) for path in paths]
    if isinstance(spec, nn.Module):
        module = modules_of(spec)[""]
        return [Layer(path, module) for path in modules if modules[path] is module][:1]
    if isinstance(spec, type) and issubclass(spec, nn.Module):
        # A module that is registered twice counts once, under its first name.
        by_identity: dict[int, Layer] = {}
        for path, module in modules.items():
            if isinstance(module, spec):
                by_identity.setdefault(id(module), Layer(path, module))
        return list(by_identity.values())
    raise TypeError(
        f"A layer is given as {spec!r:.60}. Pass a name from model.named_modules(), a glob, a "
        "module or a module type."
    )


def _parse(pattern: str) -> tuple[str, int | None, bool]:
    """The glob, the number of the call, and whether the input is meant."""
    glob, call, is_input = pattern, None, False
    while suffix := re.fullmatch(r"(.*):(\d+|input)", glob):
        glob = suffix[1]
        if suffix[2] == "input":
            is_input = True
        else:
            call = int(suffix[2])
    return glob, call, is_input


def _matches(path: str, glob: str) -> bool:
    return bool(path) and _components_match(path.split("."), glob.split("."))


def _components_match(path: Sequence[str], glob: Sequence[str]) -> bool:
    if not path or not glob:
        return not path and not glob
    if glob[0] == "**":
        # Any number of components; at the end of the glob, at least one.
        rest = glob[1:]
        return not rest or any(_components_match(path[i:], rest) for i in range(len(path)))
    return fnmatchcase(path[0], glob[0]) and _components_match(path[1:], glob[1:])


def _no_match(spec: LayerSpec, modules: dict[str, nn.Module]) -> str:
    if isinstance(spec, type):
        return f"layers has the type {spec.__name__}, but the model has no such module."
    if isinstance(spec, nn.Module):
        return (
            f"layers holds a {type(spec).__name__} that is no part of the model. Pass one of the "
            "model's own modules, not a copy or a slice of one."
        )
    near = get_close_matches(_parse(spec)[0], modules, cutoff=0.4) or list(modules)[1:4] or [""]
    return (
        f"layers has {spec!r}, which matches no module. Pass names such as "
        f"{', '.join(map(repr, near))}, or globs in which * is one component and ** any number."
    )


def _channel_dims(
    channel_dim: ChannelDim, layers: dict[str, Layer], modules: dict[str, nn.Module]
) -> dict[str, int | None]:
    given = channel_dim if isinstance(channel_dim, Mapping) else dict.fromkeys(layers, channel_dim)
    for dim in given.values():
        if dim is not None and not hasattr(dim, "__index__"):
            raise TypeError(f"channel_dim has {dim!r}. Pass an int, or a dict of them by layer.")
    dims: dict[str, int | None] = {}
    # A layer's own name or module comes last, and so overrides a glob or a type.
    for key in sorted(given, key=lambda key: key in layers or isinstance(key, nn.Module)):
        matches = _find(key, modules)
        names = [name for name in layers if any(_covers(m, layers[name]) for m in matches)]
        if not names:
            raise ValueError(
                f"channel_dim has the key {key!r}, which matches none of the layers "
                f"{list(layers)}. Remove it, or add it to layers."
            )
        dims |= dict.fromkeys(names, given[key])
    # "name" covers "name:input" too, unless that has an entry of its own.
    return dims | {name: given[name] for name in layers if name in given}


def _covers(key: Layer, layer: Layer) -> bool:
    """Whether a key of ``channel_dim`` applies: one without a suffix does to all of its module."""
    if key.module is not layer.module or key.call not in (None, layer.call):
        return False
    return layer.is_input or not key.is_input


def _batch_first(module: nn.Module) -> bool | None:
    """What a module says of its layout, if anything."""
    if isinstance(module, nn.TransformerEncoder | nn.TransformerDecoder) and len(module.layers):
        module = module.layers[0]
    declared = getattr(getattr(module, "self_attn", module), "batch_first", None)
    return declared if isinstance(declared, bool) else None


def _within_batch_first(path: str, modules: dict[str, nn.Module]) -> bool:
    """Whether the nearest module around ``path`` that declares a layout is batch-first."""
    while (declared := _batch_first(modules[path])) is None and path:
        path = path.rpartition(".")[0]
    return bool(declared)
