"""The Triton engine. Triton itself is imported only for an array that it may be able to take."""

import os
import shutil
import sys
from functools import cache

import array_api_compat as compat

from xfscore._core.forks import delaying_fork
from xfscore._core.matrix import Dense
from xfscore._reductions.comoments import ComomentReduction
from xfscore._reductions.counts import CountReduction
from xfscore._reductions.moments import MomentReduction

SPEEDS_UP = {
    (MomentReduction, Dense): "launch",
    (ComomentReduction, Dense): "launch",
    (CountReduction, Dense): "launch",
}


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def obstacle(X: Dense) -> str | None:
    """Why the engine cannot take X; None if it can."""
    xp, device = X.place.xp, X.place.device
    kind = device.type if compat.is_torch_namespace(xp) else None
    if kind not in (None, "cuda") and _interpreting():
        return _software_obstacle()
    if kind != "cuda" and not compat.is_cupy_namespace(xp):
        return "it takes CUDA tensors and CuPy arrays"
    if _interpreting():
        return "TRITON_INTERPRET is set, which would take X to the host"
    return _software_obstacle() or _device_obstacle(device.index if kind else device.id)


@cache
def _software_obstacle() -> str | None:
    try:
        with delaying_fork():
            import torch  # noqa: F401  Triton launches through it, also for CuPy.
            import triton
    except (ImportError, OSError) as error:
        return f"it needs torch and Triton ({error})"
    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        return f"it needs Triton 3.6 or later, not {triton.__version__}"
    return None


@cache
def _device_obstacle(index: int) -> str | None:
    torch, triton = sys.modules["torch"], sys.modules["triton"]
    if torch.version.cuda is None or not torch.cuda.is_available():
        return "it needs a build of torch that can use this CUDA device"
    if (capability := torch.cuda.get_device_capability(index)) < (7, 5):
        return "it needs compute capability 7.5 or more, not {}.{}".format(*capability)
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "it needs a C compiler: gcc, clang, or one named by CC"
    try:
        with torch.cuda.device(index):
            triton.runtime.driver.active.get_current_target()
    except Exception as error:  # Such as missing Python headers: Triton has no one type for it.
        return f"Triton cannot build its driver ({error})"
    return None
