"""One thread pool for the host's work, safe under concurrent callers and after ``fork``."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np

Task = TypeVar("Task")
Result = TypeVar("Result")


def thread_count() -> int:
    """The CPUs that this process may use, capped by ``OMP_NUM_THREADS``."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(limit) or cpus) if limit.isdecimal() else cpus


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="xfscore")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back until the block has run."""
    if threading.current_thread() is not threading.main_thread() or not callable(
        handler := signal.getsignal(signal.SIGINT)
    ):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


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
    helpers = []
    with suppress(RuntimeError):  # The pool takes no work once the main thread has ended.
        for _ in range(min(thread_count(), len(tasks)) - 1):
            helpers.append(_pool().submit(work))
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results
