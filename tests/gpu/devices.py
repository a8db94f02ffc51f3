"""Large input, streams and waits on a CUDA device, in torch and in CuPy."""

import threading
import warnings
from contextlib import contextmanager

import numpy as np
import torch


def large(backend, data, dtype, order="C"):
    """A sample's matrix, drawn on the device."""
    small = torch.tensor(data.small[:, data.columns], device=backend.device).to(dtype)
    rows = torch.tensor(data.rows, device=backend.device)
    X = small.index_select(0, rows) if order == "C" else small.T.index_select(1, rows).T
    if backend.library == "torch":
        return X
    import cupy

    if dtype == torch.bfloat16:
        import ml_dtypes

        return cupy.from_dlpack(X.view(torch.int16)).view(ml_dtypes.bfloat16)
    return cupy.from_dlpack(X)


def side_stream(backend):
    """Gives a function that makes one new stream current. It does not wait for the default one."""
    if backend.library == "torch":
        stream = torch.cuda.Stream()
        return lambda: torch.cuda.stream(stream)
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    return lambda: stream


def busywork(backend):
    """Gives a function that queues 100 GB of traffic on the current stream."""
    scratch = backend.asarray(np.zeros(1, np.float32)).repeat(1 << 27)

    def queue():
        nonlocal scratch
        for _ in range(100):
            scratch += 1

    return queue


@contextmanager
def _sync_debug_mode(mode):
    with warnings.catch_warnings(action="ignore"):  # The mode is a prototype.
        torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextmanager
def torch_waits():
    """Yields a list that afterwards holds the lines at which torch has waited for the device."""
    waits = []
    with _sync_debug_mode("warn"), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", ".*synchronizing CUDA operation")
        yield waits
    waits += [f"{warning.filename}:{warning.lineno}" for warning in caught]


@contextmanager
def refusing_to_wait(backend):
    """Fails if the block waits for the device. For CuPy, its kernels must be loaded already."""
    if backend.library == "torch":
        with _sync_debug_mode("error"):
            yield
        return
    import cupy

    # The stream stands still until the block has ended, or gives up on a block that waits for it.
    ended, in_time, stream = threading.Event(), [], cupy.cuda.get_current_stream()
    stream.launch_host_func(lambda _: in_time.append(ended.wait(10)), None)
    try:
        yield
    finally:
        ended.set()
        stream.synchronize()
    assert in_time == [True]
