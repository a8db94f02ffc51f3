"""The benchmark commands, on tiny input on the CPU."""

import csv
import importlib
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import __main__ as runner
from benchmarks import dense, error_rates, harness, records, sweep
from benchmarks.harness import MissingPeer, Setting, Workload


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def calls_of(workload):
    try:
        return workload.calls(Setting(tiny=True))
    except MissingPeer as reason:
        pytest.skip(str(reason))


def all_workloads():
    for group in runner.GROUPS["cpu"]:
        yield from importlib.import_module(f"benchmarks.{group}").WORKLOADS


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # As in the runner: the peers warn.
@pytest.mark.parametrize("workload", list(all_workloads()), ids=lambda workload: workload.name)
def test_a_workload_runs_beside_the_peers_that_its_targets_name(workload):
    results = {name: call() for name, call in calls_of(workload).items()}
    ours, *peers = results
    assert ours == "xfscore"
    assert workload.targets.keys() <= set(peers)
    for peer in results.keys() & {"numbagg", "SCALib"}:
        np.testing.assert_allclose(results[peer], results[ours], rtol=1e-3)


def test_no_two_workloads_share_their_rows_of_the_file():
    names = [workload.name for workload in all_workloads()]
    assert len(set(names)) == len(names)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a group of made-up workloads into one file, and gives its workloads and calls."""

    def run(group, builds, *arguments):
        workloads = [Workload(name, build) for name, build in builds.items()]
        monkeypatch.setitem(
            sys.modules, f"benchmarks.{group}", SimpleNamespace(WORKLOADS=workloads)
        )
        runner.main([group, "--budget=0", f"--csv={tmp_path / 'cpu.csv'}", *arguments])
        return [f"{row['workload']}/{row['call']}" for row in rows_of(tmp_path / "cpu.csv")]

    return run


def beside(peer):
    return lambda setting: {"xfscore": list, peer: list}


@pytest.mark.slow
def test_a_run_replaces_only_what_it_measured(run):
    run("one", {"a": beside("old"), "b": beside("old"), "gone": beside("old")})
    run("two", {"c": beside("old")})
    rows = run("one", {"a": beside("new"), "b": beside("new")}, "--match=a")
    assert rows == ["a/xfscore", "a/new", "b/xfscore", "b/old", "c/xfscore", "c/old"]


def test_a_workload_without_its_peer_is_skipped_and_keeps_its_rows(run, capsys):
    run("one", {"a": beside("old")})
    rows = run("one", {"a": lambda _: importlib.import_module("no_such.peer"), "b": beside("new")})
    assert rows == ["a/xfscore", "a/old", "b/xfscore", "b/new"]
    assert "skipped, needs no_such: pip install '.[peers]'" in capsys.readouterr().out


def test_a_wrong_import_is_not_taken_for_a_missing_peer(run):
    with pytest.raises(ModuleNotFoundError):
        run("one", {"a": lambda _: importlib.import_module("xfscore._no_such")})


def test_the_time_to_compile_is_not_taken_for_that_of_a_call(monkeypatch):
    clock, durations = SimpleNamespace(now=0), iter([20])

    def call():
        clock.now += next(durations, 1)

    fake = SimpleNamespace(perf_counter=lambda: clock.now, sleep=lambda seconds: None)
    monkeypatch.setattr(harness, "time", fake)
    assert harness.seconds(call) == 1


def test_the_runner_writes_ratios_targets_and_hardware(tmp_path):
    workload, path = dense.WORKLOADS[0], tmp_path / "results.csv"
    match = f"--match=^{re.escape(workload.name)}$"
    runner.main(["dense", "--tiny", "--budget=0", match, f"--csv={path}"])
    ours, *peers = rows_of(path)
    assert (ours["workload"], ours["call"]) == (workload.name, "xfscore")
    assert {row["hardware"] for row in (ours, *peers)} == {records.hardware()}
    assert f"numpy {np.__version__}," in ours["software"]
    targets = {row["call"]: float(row["target"]) for row in peers if row["target"]}
    assert targets == pytest.approx(workload.targets, rel=1e-3)
    ratios = [float(row["ms"]) / float(ours["ms"]) for row in peers]
    assert [float(row["ratio"]) for row in peers] == pytest.approx(ratios, rel=2e-3)


@pytest.mark.slow
def test_the_error_rates_are_printed(capsys):
    error_rates.main(["--runs=2"])
    _, *rows = capsys.readouterr().out.splitlines()
    assert [all(0 <= int(count) <= 2 for count in row.split()[-2:]) for row in rows] == [True] * 2


@pytest.mark.slow
def test_the_sweep_ranks_its_draws(tmp_path):
    path = tmp_path / "sweep.csv"
    sweep.main(["--draws=100", "--bytes", "1e3", "2e4", "--budget=0", f"--csv={path}"])
    rows = rows_of(path)
    assert sorted(int(row["seed"]) for row in rows) == list(range(100))
    assert {row["container"] for row in rows} == set(sweep.CONTAINERS)
    ratios = [float(row["ratio"]) for row in rows]
    assert ratios == sorted(ratios)
