"""The Triton kernels in their compiled form, which needs no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

# With the bytes that one load of X must take. Each kind, option, layout and dtype occurs.
CASES = {
    "Moments,float32,wide": 16,
    "Moments,bfloat16,wide": 16,
    "Moments,float16,even": 16,
    "Moments,float32,narrow": 16,
    "Moments,float64,wide,weights": 16,
    "Moments,float32,wide,omit": 16,
    "Moments,uint16,strided": 2,
    "Moments,int8,odd,weights,omit": 1,
    "Counts,bfloat16,wide": 16,
    "Counts,bool,wide": 8,
    "Counts,bfloat16,wide,weights": 16,
    "Counts,int32,narrow,weights,omit": 16,
    "Counts,uint64,single": 8,
    "Counts,uint8,strided,weights": 1,
    "Comoments,bfloat16,wide": 16,
    "Comoments,float32,wide,weights,omit": 16,
    "Comoments,int64,narrow,weights": 16,
    "Comoments,int16,odd": 2,
    "Comoments,uint32,strided,omit": 4,
}


@pytest.mark.slow
@pytest.mark.parametrize("capability", [75, 90])
def test_each_kernel_compiles_once_with_wide_loads_and_no_spills(capability):
    printed = subprocess.run(
        [
            sys.executable,
            "-W",
            "error",
            "-m",
            "tests.engines.cuda_compile",
            str(capability),
            *CASES,
        ],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    for (case, width), line in zip(CASES.items(), printed.splitlines(), strict=True):
        # One of each serves all sizes and class counts.
        (summing,), (merging,) = json.loads(line).values()
        assert summing["widest load"] >= width, case
        assert summing["spilled"] == merging["spilled"] == 0, case
        assert summing["atomics"] == merging["atomics"] == 0, case
