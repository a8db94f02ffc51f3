"""The code of the CUDA benchmark and of the tuning script, on tiny CPU input."""

import numpy as np
import pytest
import torch

from benchmarks import cuda, tune_cuda
from benchmarks.harness import Setting


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Sparse (CSR tensor support|invariant checks)")
@pytest.mark.parametrize("workload", cuda.WORKLOADS, ids=lambda workload: workload.name)
def test_a_workload_runs_and_its_peers_compute_the_same(workload):
    results = {name: call() for name, call in workload.build(Setting("cpu", tiny=True)).items()}
    assert next(iter(results)) == "xfscore"
    assert workload.targets.keys() <= results.keys()
    if "by hand" in results and "bfloat16" not in workload.name:
        torch.testing.assert_close(results["xfscore"], results["by hand"], rtol=1e-3, atol=1e-6)
    if "bfloat16" not in workload.name and results["xfscore"] is not None:
        for peer in results.keys() & {"index_add_", "one-hot matmul", "f_oneway", "scikit-learn"}:
            ours, theirs = (np.sort(np.ravel(results[name])) for name in ("xfscore", peer))
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_the_tuning_script_ends_with_a_table(capsys):
    pytest.importorskip("triton")
    tune_cuda.main(["--tiny", "--budget=0", "--match=strided.*K=2,", "--base=depth=2"])
    *trials, _, heading, summary = capsys.readouterr().out.splitlines()
    assert len(trials) == 2
    assert heading.startswith("input")
    assert "as it is" in summary
