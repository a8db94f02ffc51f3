"""Imports that are put off until they are needed: heavy and optional dependencies."""

from functools import cache
from importlib import import_module
from types import ModuleType

from xfscore._core.forks import delaying_fork


@cache
def imported(module: str) -> ModuleType:
    """The module, for use in place of an import statement within a function.

    A process that is forked in the middle of that statement hangs when it needs the module.
    """
    with delaying_fork():
        return import_module(module)


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or raise an ImportError that names the extra which installs it."""
    try:
        with delaying_fork():
            return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        # A package that is present but broken would not be mended by installing the extra.
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ImportError(
            f"This part of xfscore needs {package}, which is not installed. "
            f"Install it with: pip install 'xfscore[{extra}]'",
            name=package,
        ) from error
