"""What a workload is, and how its calls are timed and weighed."""

import ctypes
import gc
import platform
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

Calls = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class Setting:
    """Where the workloads run. ``tiny`` shrinks them, to check the benchmark's own code."""

    device: str = "cpu"
    tiny: bool = False

    def size(self, full: int, tiny: int = 60) -> int:
        return min(full, tiny) if self.tiny else full


class MissingPeer(Exception):
    """A workload needs a package that is not installed."""


@dataclass(frozen=True)
class Workload:
    """One job on one input.

    ``build`` imports its peers, makes the data and returns the calls by name, "xfscore" first.
    ``targets`` holds the least wanted value of peer time / xfscore time, by peer. A peer that is
    timed on a part of the input has the factor that scales it to the whole in ``factors``.
    ``most`` holds the largest wanted "ms" and "extra_mb" of xfscore's own call.
    """

    name: str
    build: Callable[[Setting], Calls]
    targets: dict[str, float] = field(default_factory=dict)
    factors: dict[str, float] = field(default_factory=dict)
    most: dict[str, float] = field(default_factory=dict)

    def calls(self, setting: Setting) -> Calls:
        try:
            return self.build(setting)
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            if not package or find_spec(package):  # A wrong import, not a missing package.
                raise
            raise MissingPeer(f"needs {package}: pip install '.[peers]'") from error


def _synchronize(device: str) -> None:
    if device == "cuda":
        import torch

        torch.cuda.synchronize()


def _once(call: Callable[[], object], device: str) -> float:
    start = time.perf_counter()
    call()
    _synchronize(device)
    return time.perf_counter() - start


def side_by_side(calls: Calls, device: str = "cpu", budget: float = 0.5) -> dict[str, float]:
    """The least seconds of each warm call. One that takes over three seconds is run twice only.

    The calls take three turns each, so that a drift of the machine reaches them all. The least time
    spares the calls that allocate much the stalls of a virtual machine's first touch of memory.
    """
    first = {name: _once(call, device) for name, call in calls.items()}
    # A slow first call may have been compiling, as Numba does in xfscore and in several peers.
    for name in [name for name, took in first.items() if took > 3]:
        first[name] = min(first[name], _once(calls[name], device))
    times = {name: [took] if took > 3 else [] for name, took in first.items()}
    for name in 3 * [name for name in calls if not times[name]]:
        # The OpenMP and BLAS threads of the call before spin for a while, and would take a core.
        time.sleep(budget / 4)
        end = time.perf_counter() + budget / 3
        times[name] += [_once(calls[name], device) for _ in range(2 if first[name] < 0.3 else 1)]
        while time.perf_counter() < end:
            times[name].append(_once(calls[name], device))
    return {name: min(took) for name, took in times.items()}


def seconds(call: Callable[[], object], device: str = "cpu", budget: float = 0.5) -> float:
    return side_by_side({"": call}, device, budget)[""]


def _status(key: str) -> int:
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def peak_bytes(call: Callable[[], object], device: str = "cpu") -> float:
    """Peak memory of a call above what was held before it; NaN for host memory outside Linux."""
    gc.collect()
    if device == "cuda":
        import torch

        torch.cuda.reset_peak_memory_stats()
        pools = [sys.modules["cupy"].get_default_memory_pool()] if "cupy" in sys.modules else []
        for pool in pools:
            pool.free_all_blocks()
        before = torch.cuda.memory_allocated() + sum(pool.total_bytes() for pool in pools)
        call()
        after = torch.cuda.max_memory_allocated() + sum(pool.total_bytes() for pool in pools)
        return after - before
    if platform.libc_ver()[0] != "glibc":
        return float("nan")
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    call()
    return max(_status("VmHWM") - before, 0)
