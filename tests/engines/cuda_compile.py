"""Compiles what the Triton engine would launch, for a device that need not be there.

Run as ``python -m tests.engines.cuda_compile CAPABILITY CASE...``, in a process of its own, since
Triton cannot compile where its interpreter is on. A case is ``kind,dtype,layout[,weights][,omit]``.
It prints a line of JSON for each.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from xfscore._core.arrays import place_of
from xfscore._core.rows import Rows
from xfscore._engines.triton import kernels, launch, memory
from xfscore._reductions.comoments import ComomentReduction
from xfscore._reductions.counts import CountReduction
from xfscore._reductions.moments import MomentReduction

REDUCTIONS = {"Moments": MomentReduction, "Comoments": ComomentReduction, "Counts": CountReduction}
WIDTHS = {"wide": 2048, "even": 1000, "odd": 1001, "narrow": 16, "single": 1, "strided": 2048}
# (n, K): one row, sizes that Triton would tell apart, both listings, and more than 2^31 rows.
SIZES = [(1, 1), (16, 16), (257, 3), (1_281_167, 2), (1_281_167, 1000), (2**31 + 5, 17)]


class Compiler:
    """Stands in for a kernel: a launch compiles it and keeps the result."""

    def __init__(self, kernel):
        self.kernel, self.compiled = kernel, {}

    def __getitem__(self, grid):
        def compile_only(*args, **options):
            assert 0 < grid[0] < 2**31
            compiled = self.kernel.warmup(*args, grid=grid, **options)
            self.compiled[compiled.hash] = compiled

        return compile_only


def inspect(compiled):
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    used = {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    loads = re.findall(r"ld\.global[\w.:]*?(?:\.v(\d))?\.b(\d+)", compiled.asm["ptx"])
    # Single 64-bit loads also fetch the row numbers, so they count only where there are no others.
    widths = [int(lanes or 1) * int(bits) // 8 for lanes, bits in loads if lanes or bits != "64"]
    return {
        "registers": used["REG"],
        "spilled": used["STACK"] + used["LOCAL"],
        "widest load": max(widths, default=8),
        "atomics": len(re.findall(r"\b(?:atom|red)\.", compiled.asm["ptx"])),
    }


def compile_case(case):
    """The kernels that a case compiles over all of ``SIZES``. Its tensors take no memory."""
    kind, dtype, layout, *options = case.split(",")
    compilers = {name: Compiler(getattr(kernels, name)) for name in ("sum_pieces", "merge_pieces")}
    with mock.patch.multiple(kernels, **compilers), torch.device("meta"):
        for n, classes in SIZES:
            X = torch.empty(n, WIDTHS[layout], dtype=getattr(torch, dtype))
            X = torch.empty(X.shape[1], n + 1, dtype=X.dtype).T[:n] if layout == "strided" else X
            vector = torch.empty(n, dtype=torch.float64)
            weights = vector if "weights" in options else None
            rows = Rows(vector.long(), classes, weights, vector if kind == "Comoments" else None)
            reduction = REDUCTIONS[kind]("omit" in options)
            place = place_of(X)
            sums = reduction.zeros_for(rows, place, classes, X.shape[1])
            launch.add_block(X, place, rows, reduction, sums)
    return {name: list(compiler.compiled.values()) for name, compiler in compilers.items()}


def pretend(capability):
    """Gives Triton a target, and hands it every array as it is handed a CuPy array."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )

    def pointer(tensor):
        if tensor is None:
            return None
        dtype = tensor.dtype
        if dtype != torch.bfloat16:
            dtype = torch.empty(0, dtype=dtype, device="cpu").numpy().dtype
        return memory.Pointer(SimpleNamespace(dtype=dtype, data=SimpleNamespace(ptr=512)))

    launch.pointer, launch.launching = pointer, lambda X: torch.device("meta")


if __name__ == "__main__":
    pretend(int(sys.argv[1]))
    for case in sys.argv[2:]:
        print(json.dumps({name: list(map(inspect, c)) for name, c in compile_case(case).items()}))
