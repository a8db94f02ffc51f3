"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or raise an ImportError that names the extra which installs it."""
    try:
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
