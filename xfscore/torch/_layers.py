"""From names and globs to the modules of a model."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeAlias

from torch import nn

ChannelDim: TypeAlias = int | Mapping[str, int | None] | None


class Layer(NamedTuple):
    module: nn.Module
    # Which of the module's calls in a batch is meant; None if there must be only one.
    call: int | None
    channel_dim: int | None = None


def modules_of(model: nn.Module) -> dict[str, nn.Module]:
    """The modules by the names that they would have without wrappers. The model itself is ""."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}. Pass a torch.nn.Module.")
    found: dict[str, nn.Module] = {}
    names: dict[str, str] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        above, _, own = path.rpartition(".")
        name = names.get(above, "")
        parallel = isinstance(
            found.get(name), nn.DataParallel | nn.parallel.DistributedDataParallel
        )
        if own != "_orig_mod" and not (parallel and own == "module"):
            name = f"{name}.{own}" if name else own
        names[path], found[name] = name, module
    return found


def _split(pattern: str) -> tuple[str, int | None]:
    numbered = re.fullmatch(r"(.*):(\d+)", pattern)
    return (numbered[1], int(numbered[2])) if numbered else (pattern, None)


def _matches(name: str, glob: str) -> bool:
    if name == glob or not name:
        return name == glob
    return name.count(".") == glob.count(".") and all(
        map(fnmatchcase, name.split("."), glob.split("."))
    )


def find(
    model: nn.Module, layers: str | Iterable[str], channel_dim: ChannelDim
) -> dict[str, Layer]:
    """The layers that the names and globs stand for."""
    modules, found = modules_of(model), {}
    for pattern in [layers] if isinstance(layers, str) else layers:
        if not isinstance(pattern, str):
            raise TypeError(
                f"layers holds a {type(pattern).__name__}. Pass names from model.named_modules()."
            )
        glob, call = _split(pattern)
        names = [name for name in modules if _matches(name, glob)]
        if not names:
            near = get_close_matches(glob, modules, cutoff=0.4) or list(modules)[1:4] or [""]
            raise ValueError(
                f"layers has {pattern!r}, which matches no module. Pass names such as "
                f"{', '.join(map(repr, near))}, or globs in which * is one component."
            )
        for name in names:
            found[name if call is None else f"{name}:{call}"] = Layer(modules[name], call)
    if not found:
        raise ValueError("layers is empty. Pass names from model.named_modules().")
    dims = channel_dim if isinstance(channel_dim, Mapping) else dict.fromkeys(found, channel_dim)
    # A layer's own name comes last, and so overrides a glob.
    for pattern in sorted(dims, key=found.__contains__):
        if (dim := dims[pattern]) is not None and not hasattr(dim, "__index__"):
            raise TypeError(f"channel_dim has {dim!r}. Pass an int, or a dict of them by layer.")
        glob, call = _split(pattern)
        names = [
            name
            for name, layer in found.items()
            if _matches(_split(name)[0], glob) and call in (None, layer.call)
        ]
        if not names:
            raise ValueError(
                f"channel_dim has the key {pattern!r}, which matches none of the layers "
                f"{list(found)}. Remove it, or add it to layers."
            )
        found |= {name: found[name]._replace(channel_dim=dim) for name in names}
    return found
