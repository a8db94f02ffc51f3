"""What the CUDA workloads share. On the CPU, NumPy stands in for CuPy, to check their code."""

import os
import sys
from functools import partial

import torch

from benchmarks.harness import Workload

IMAGENET = 1_281_167, 2048
# In float32 these are 4 GB, and 1 GB for what has to sort.
LARGE, MEDIUM = (500_000, 2048), (250_000, 1024)
# The share of X that a call may take beside it: for moments and counts, and for ranks and bins.
SUMS_MEMORY, SORT_MEMORY = 0.05, 0.25


def start(setting):
    """A seeded generator, on a device that holds nothing of the workload before."""
    if setting.device == "cuda":
        # SciPy takes CuPy arrays only if it finds this when it is first imported.
        os.environ["SCIPY_ARRAY_API"] = "1"
        torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()
    return torch.Generator(setting.device).manual_seed(0)


def data(setting, n, d, classes, dtype=torch.float32, order="C"):
    """Uniform values in [0, 1) and shuffled labels of equally large classes, as tensors."""
    n, d, classes = setting.size(n, 200), setting.size(d, 20), setting.size(classes, 3)
    random = {"generator": start(setting), "device": setting.device}
    X = torch.rand((n, d) if order == "C" else (d, n), dtype=dtype, **random)
    return X if order == "C" else X.T, torch.randperm(n, **random) % classes


def given(library, *tensors):
    """The tensors as they are for "torch", and as views of their memory for "CuPy"."""
    if library == "torch":
        return tensors
    if tensors[0].is_cpu:
        return [tensor.numpy() for tensor in tensors]
    import cupy

    return [cupy.from_dlpack(tensor) for tensor in tensors]


def memory_limit(share, x_bytes, n, cells):
    """The bytes that a call may take beside X: a share of it, and some for each row and sum."""
    return share * x_bytes + 64 * n + 256 * cells


def row(title, build, targets, n, d, classes, *, memory=None, factors=None, most=None, **options):
    """A workload on n x d entries. ``memory`` is the share of dense X for `memory_limit`."""
    most = most or {}
    if memory is not None:
        x_bytes = n * d * options.get("dtype", torch.float32).itemsize
        most = most | {"extra_mb": memory_limit(memory, x_bytes, n, classes * d) / 1e6}
    build = partial(build, n=n, d=d, classes=classes, **options)
    return Workload(f"{title}, {n} x {d}, K={classes}", build, targets, factors or {}, most)
