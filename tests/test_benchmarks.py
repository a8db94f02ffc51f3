"""The benchmark commands, on tiny input on the CPU."""

import csv
import importlib
import re
import warnings

import pytest

from benchmarks import __main__ as runner
from benchmarks import dense, sweep
from benchmarks.harness import Setting, hardware


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("group", [group for groups in runner.GROUPS.values() for group in groups])
def test_each_workload_runs_beside_the_peers_that_its_targets_name(group):
    workloads = importlib.import_module(f"benchmarks.{group}").WORKLOADS
    assert len({workload.name for workload in workloads}) == len(workloads) > 0
    for workload in workloads:
        with warnings.catch_warnings(action="ignore"):  # As in the runner: the peers warn.
            calls = workload.build(Setting(tiny=True))
            for call in calls.values():
                call()
        ours, *peers = calls
        assert ours == "xfscore"
        assert workload.targets.keys() <= set(peers)


def test_the_runner_writes_ratios_targets_and_hardware(tmp_path):
    workload, path = dense.WORKLOADS[0], tmp_path / "results.csv"
    match = f"--match=^{re.escape(workload.name)}$"
    runner.main(["dense", "--tiny", "--budget=0", match, f"--csv={path}"])
    ours, *peers = rows_of(path)
    assert (ours["workload"], ours["call"]) == (workload.name, "xfscore")
    assert {row["hardware"] for row in (ours, *peers)} == {hardware()}
    targets = {row["call"]: float(row["target"]) for row in peers if row["target"]}
    assert targets == pytest.approx(workload.targets, rel=1e-3)
    ratios = [float(row["ms"]) / float(ours["ms"]) for row in peers]
    assert [float(row["ratio"]) for row in peers] == pytest.approx(ratios, rel=2e-3)


def test_the_sweep_ranks_its_draws(tmp_path):
    path = tmp_path / "sweep.csv"
    sweep.main(["--draws=100", "--bytes", "1e3", "2e4", "--budget=0", f"--csv={path}"])
    rows = rows_of(path)
    assert sorted(int(row["seed"]) for row in rows) == list(range(100))
    assert {row["container"] for row in rows} == set(sweep.CONTAINERS)
    ratios = [float(row["ratio"]) for row in rows]
    assert ratios == sorted(ratios)
