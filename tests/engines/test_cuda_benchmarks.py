"""The code of the CUDA benchmark and of the tuning script, on tiny CPU input."""

import importlib

import numpy as np
import pytest
import torch

from benchmarks import __main__ as runner
from benchmarks import tune_cuda
from benchmarks.harness import Setting, Workload

WORKLOADS = [
    workload
    for group in runner.GROUPS["cuda"]
    for workload in importlib.import_module(f"benchmarks.{group}").WORKLOADS
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Sparse (CSR tensor support|invariant checks)")
@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_a_workload_runs_and_its_peers_compute_the_same(workload):
    results = {name: call() for name, call in workload.build(Setting("cpu", tiny=True)).items()}
    ours = results["xfscore"]
    assert next(iter(results)) == "xfscore"
    assert {*workload.targets} <= {*results}
    if "bfloat16" in workload.name or ours is None:
        return
    if "by hand" in results:
        torch.testing.assert_close(ours, results["by hand"], rtol=1e-3, atol=1e-6)
    if results.get("a call for each") is not None:
        torch.testing.assert_close(ours, torch.stack(results["a call for each"]))
    for peer in results.keys() & {"index_add_", "one-hot matmul", "f_oneway", "scikit-learn"}:
        theirs = np.sort(np.ravel(results[peer]))
        np.testing.assert_allclose(np.sort(np.ravel(ours)), theirs, rtol=1e-3, atol=1e-4)


def test_the_runner_marks_a_missed_limit(monkeypatch):
    monkeypatch.setattr(runner, "side_by_side", lambda *_: {"xfscore": 0.002})
    monkeypatch.setattr(runner, "peak_bytes", lambda *_: 5e6)

    def printed(**most):
        workload = Workload("a", lambda setting: {"xfscore": list}, most=most)
        return runner.line(runner.measure(workload, Setting(), 0))

    assert printed(ms=3, extra_mb=4).endswith("  (MISSES 4 MB)")
    assert printed(ms=1, extra_mb=6).endswith("  (MISSES 1 ms)")
    assert "MISSES" not in printed()


@pytest.mark.slow
def test_the_tuning_script_ends_with_a_table(capsys):
    pytest.importorskip("triton")
    tune_cuda.main(["--tiny", "--budget=0", "--match=strided.*K=2,", "--base=depth=2"])
    *trials, _, heading, summary = capsys.readouterr().out.splitlines()
    assert len(trials) == 2
    assert heading.startswith("input")
    assert "as it is" in summary
