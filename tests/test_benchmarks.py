"""The benchmark commands, on tiny input on the CPU."""

import csv
import importlib

import pytest

from benchmarks import __main__ as runner
from benchmarks import sweep
from benchmarks.harness import hardware


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("group", [group for groups in runner.GROUPS.values() for group in groups])
def test_a_group_writes_each_workload_beside_its_peers(group, tmp_path, monkeypatch):
    if group == "startup":  # Each call takes seconds, so it is made once instead of five times.
        monkeypatch.setattr(runner, "seconds", lambda call, device, budget: call() or 5.0)
    runner.main([group, "--tiny", "--budget=0", f"--csv={tmp_path / 'results.csv'}"])
    rows = rows_of(tmp_path / "results.csv")
    assert {row["hardware"] for row in rows} == {hardware()}
    for workload in importlib.import_module(f"benchmarks.{group}").WORKLOADS:
        ours, *peers = (row for row in rows if row["workload"] == workload.name)
        assert ours["call"] == "xfscore"
        assert {row["call"] for row in peers if row["target"]} == workload.targets.keys()
        for peer in peers:
            ratio = float(peer["ms"]) / float(ours["ms"])
            assert float(peer["ratio"]) == pytest.approx(ratio, rel=2e-3)


def test_the_sweep_ranks_its_draws(tmp_path):
    path = tmp_path / "sweep.csv"
    sweep.main(["--draws=100", "--bytes", "1e3", "2e4", "--budget=0", f"--csv={path}"])
    rows = rows_of(path)
    assert sorted(int(row["seed"]) for row in rows) == list(range(100))
    assert {row["container"] for row in rows} == set(sweep.CONTAINERS)
    ratios = [float(row["ratio"]) for row in rows]
    assert ratios == sorted(ratios)
