"""The command that writes the benchmark results into the manual."""

import importlib
import shutil

import pytest

from benchmarks import __main__ as runner
from benchmarks import records, report

(JOB, (SHOWN, *_)), *_ = report.JOBS.items()


def measured(workload, ms, **others):
    shared = {"group": "dense", "workload": workload, "extra_mb": 3, "target": ""}
    shared |= {"hardware": "Abacus", "software": "Python 3"}
    return [
        shared | {"call": "xfscore", "ms": ms, "ratio": ""},
        *(
            shared | {"call": call.replace("_", " "), "ms": took, "ratio": took / ms}
            for call, took in others.items()
        ),
    ]


@pytest.fixture
def root(tmp_path):
    """A copy of the pages and of the results."""
    shutil.copytree(report.ROOT / "benchmarks/results", tmp_path / "benchmarks/results")
    (tmp_path / "docs/images").mkdir(parents=True)
    for page in report.PAGES:
        shutil.copy(report.ROOT / page, tmp_path / page)
    return tmp_path


def test_it_shows_the_fastest_peer_and_the_worst_losses_of_whatever_was_measured(root):
    calls = measured(SHOWN, 10, slow=90, fast=40, read_once=5) + measured("a win", 1, fast=2)
    for factor in range(2, 9):
        calls += measured(f"lost by {factor}", factor, fast=1)
    records.write(root / "benchmarks/results/cpu.csv", calls)
    (root / "benchmarks/results/sweep.csv").unlink()
    report.main(root)

    page, readme = (
        (root / name).read_text("utf-8") for name in ("docs/benchmarks.md", "README.md")
    )
    assert f"| {JOB} | {SHOWN} | 10 | 3 | fast | 4.0x | 2.0x read once |" in page
    assert "| lost by 5 | 5 | 3 | fast | **0.20x** |" in page
    assert [factor for factor in range(2, 9) if f"lost by {factor}" in page] == [5, 6, 7, 8]
    assert "a win" not in page
    assert "| 9 workloads | Abacus | Python 3 |" in page
    assert "in 2 of 9 workloads. At worst it takes 8.0x the time of fast (lost by 8)" in readme
    assert (root / "docs/images/speed.png").read_bytes().startswith(b"\x89PNG")


def test_the_pages_hold_the_figures_of_the_result_files(root):
    report.main(root)
    for page in report.PAGES:
        current = (root / page).read_text("utf-8")
        assert (report.ROOT / page).read_text("utf-8") == current, "run python -m benchmarks.report"


def test_the_chosen_workloads_exist():
    """Else a renamed one would drop out of the table as if it had not been measured."""
    groups = (importlib.import_module(f"benchmarks.{group}") for group in runner.GROUPS["cpu"])
    names = {workload.name for group in groups for workload in group.WORKLOADS}
    assert {name for chosen in report.JOBS.values() for name in chosen} <= names
