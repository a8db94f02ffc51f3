"""The number of threads, and a container's limits."""

import os
import threading

import numpy as np
import pytest

import xfscore
from xfscore._core import limits, threads

GB = 10**9


@pytest.fixture(autouse=True)
def container(monkeypatch, tmp_path):
    """A machine of 64 CPUs, and a function that writes the files of its control groups."""

    def forget():
        limits._cpu_quota.cache_clear()
        limits.host_memory.cache_clear()

    def write(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(limits, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(limits, "GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    forget()
    yield write
    forget()
    xfscore.set_num_threads(None)


def version_1(quota, folder="cpu"):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/job/a:b", {"job/cpu.max": "200000 50000", "job/a:b/cpu.max": "max 100000"}, 4),
        ("0::/job", {"other/cpu.max": "100000 100000"}, 64),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/f00", version_1(200000), 2),
        ("2:cpu:/job\n0::/", version_1(-1) | version_1(500000, "cpu/job"), 5),
        ("2:cpu:/", version_1(-1), 64),
    ],
)
def test_threads_follow_a_cpu_quota(container, memberships, files, expected):
    container(memberships, files)
    assert xfscore.get_num_threads() == expected


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/job/step", {"job/memory.max": GB // 10, "job/step/memory.max": "max"}),
        ("4:memory:/docker/f00", {"memory/memory.limit_in_bytes": GB // 10}),
    ],
)
def test_the_memory_error_follows_a_limit(container, memberships, files):
    container(memberships, files)
    with pytest.raises(MemoryError, match=r"has 0\.1 GB"):
        xfscore.ClassStats().update(np.broadcast_to(1.0, (400, 10**5)), np.arange(400) % 100)


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="needs sysconf")
def test_without_a_limit_the_machine_decides(container):
    container("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096})
    assert limits.host_memory() == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def test_a_chosen_number_overrides_the_default(monkeypatch):
    assert xfscore.get_num_threads() == 64
    monkeypatch.setenv("OMP_NUM_THREADS", "4,2")
    assert xfscore.get_num_threads() == 4
    xfscore.set_num_threads(np.int64(70))
    assert xfscore.get_num_threads() == 70
    xfscore.set_num_threads(None)
    assert xfscore.get_num_threads() == 4


@pytest.mark.parametrize("n", [1, 2, 5])
def test_that_many_threads_work(n):
    together = threading.Barrier(n, timeout=60)

    def task(_):
        together.wait()
        return threading.get_ident()

    xfscore.set_num_threads(n)
    assert len(set(threads.run_all(task, range(4 * n)))) == n


@pytest.mark.parametrize(
    ("n", "error"), [(0, ValueError), (-1, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_a_bad_number_of_threads(n, error):
    with pytest.raises(error, match="Pass a number of threads"):
        xfscore.set_num_threads(n)
