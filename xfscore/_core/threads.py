"""One thread pool for the host's work, safe under concurrent callers and after ``fork``."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from xfscore._core.limits import cpu_count

Task = TypeVar("Task")
Result = TypeVar("Result")


_chosen_threads: int | None = None


def set_num_threads(n: int | None) -> None:
    """Set how many threads a call uses on the CPU, for the whole process.

    Results do not depend on it. The thread pools of other libraries are left as they are.

    Parameters
    ----------
    n : int or None
        The number of threads, the caller's included. None restores the default, which
        `get_num_threads` describes.

    Examples
    --------
    >>> import xfscore
    >>> xfscore.set_num_threads(1)
    >>> xfscore.get_num_threads()
    1
    >>> xfscore.set_num_threads(None)
    """
    global _chosen_threads
    if isinstance(n, bool) or not isinstance(n, int | np.integer | None):
        raise TypeError(
            f"n={n!r} is no integer. Pass a number of threads, or None for the default."
        )
    if n is not None and n < 1:
        raise ValueError(f"n={n} is below 1. Pass a number of threads, or None for the default.")
    _chosen_threads = None if n is None else int(n)


def get_num_threads() -> int:
    """How many threads a call uses on the CPU, at most.

    Returns
    -------
    int
        What `set_num_threads` has set. By default, the number of CPUs that the process may run on,
        capped by a container's CPU quota and by ``OMP_NUM_THREADS``.
    """
    if _chosen_threads is not None:
        return _chosen_threads
    cpus = cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(limit) or cpus) if limit.isdecimal() else cpus


@lru_cache(maxsize=1)
def _pool(size: int) -> ThreadPoolExecutor:
    """The pool that all callers share. The threads of one of another size end with it."""
    return ThreadPoolExecutor(size, thread_name_prefix="xfscore")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def spans(stop: int, step: int, start: int = 0) -> list[slice]:
    """Consecutive slices of ``step`` items up to ``stop``."""
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def run_all(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """The function's results in the order of the tasks, which run on several threads."""
    if len(tasks) < 2:
        return [function(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = list(enumerate(tasks))[::-1]

    def work() -> None:
        try:
            with np.errstate(all="ignore"):
                while True:
                    try:
                        position, task = waiting.pop()
                    except IndexError:
                        return
                    results[position] = function(task)
        finally:
            waiting.clear()

    # The caller works too, so a busy pool slows a call down but never blocks it.
    helpers, threads = [], get_num_threads()
    with suppress(RuntimeError):  # The pool takes no work once the main thread has ended.
        for _ in range(min(threads, len(tasks)) - 1):
            helpers.append(_pool(threads).submit(copy_context().run, work))
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results
