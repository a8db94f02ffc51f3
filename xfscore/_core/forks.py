"""Makes ``fork`` wait while another thread holds a lock that the child would need.

A child has only the thread that forked, so a lock that another thread held stays held for ever.
Python's lock on a module that is being imported is one of these, and Numba's compiler has one too.
"""

# Handlers run in the reverse order of their registration. These two modules take their own locks
# in theirs, which must come after the wait below: the thread that is waited for may need them.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
# The thread of each block that is running under ``delaying_fork``.
_blocks: dict[object, int] = {}


@contextmanager
def delaying_fork() -> Iterator[None]:
    """A block that no other thread can fork in the middle of. Several may run at once."""
    block = object()
    try:
        with _changed:
            _blocks[block] = threading.get_ident()
        yield
    finally:
        with _changed:
            _blocks.pop(block, None)
            _changed.notify_all()


def _wait_for_other_threads() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_blocks.values()) <= {threading.get_ident()})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_other_threads,
        after_in_parent=_changed.release,
        after_in_child=_changed.release,
    )
