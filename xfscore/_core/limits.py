"""The CPUs and the memory that this process may use, in a container or outside one.

Linux sets a container's limits through control groups, in version 1 or 2. A group is a folder, and
is bound by its own limits and by those of each folder above it. They are read once.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil, inf
from pathlib import Path, PurePosixPath

MEMBERSHIPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """The folders that may limit this process. A container sees only some of them."""
    with suppress(OSError):
        for line in os.fsdecode(MEMBERSHIPS.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            group = PurePosixPath(name.lstrip("/"))
            # Version 2 has one tree for all controllers, and so names none.
            if not controllers or controller in controllers.split(","):
                root = GROUPS / controller if controllers else GROUPS
                yield from (root / folder for folder in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in the files; none if they are absent or say "no limit", by "max" or -1."""
    with suppress(OSError):
        words = [word for file in files for word in file.read_text().split()]
        if all(word.isdecimal() for word in words):
            return list(map(int, words))
    return []


@cache
def _cpu_quota() -> float:
    """How many CPUs' worth of time the process gets."""
    cpus = inf
    for group in _groups("cpu"):
        version_1 = group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        match _numbers(group / "cpu.max") or _numbers(*version_1):
            case [quota, period]:
                cpus = min(cpus, quota / period)
    return cpus


def cpu_count() -> int:
    """The CPUs that the process may run on, or its quota rounded up if that is less."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return ceil(min(cpus, _cpu_quota()))


@cache
def host_memory() -> float:
    """The bytes of the machine, or the process's limit if that is less; infinite if unknown."""
    sizes = [inf]
    if hasattr(os, "sysconf"):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for group in _groups("memory"):
        sizes += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(sizes)
