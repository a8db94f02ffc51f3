"""Tensors and CuPy arrays as arguments of a kernel, on their own device and stream.

A CuPy array goes in as a bare pointer, and the kernel runs on CuPy's current stream. Nothing then
has to be ordered between two streams or two allocators, and negative strides, which torch lacks,
work as well.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xfscore._core.arrays import Array, is_tensor
from xfscore._core.forks import delaying_fork

# A thread could launch a kernel that another is still loading, and the interpreter keeps the
# running program in global state.
_LAUNCH = threading.Lock()


class Pointer:
    """What Triton asks of an argument to take it as a pointer."""

    def __init__(self, array: Array) -> None:
        self.array, self.dtype = array, array.dtype

    def data_ptr(self) -> int:
        return self.array.data.ptr


def pointer(array: Array | None) -> Any:
    return array if array is None or is_tensor(array) else Pointer(array)


def strides(array: Array) -> tuple[int, int]:
    """A matrix's strides in entries."""
    if is_tensor(array):
        return array.stride()
    return array.strides[0] // array.itemsize, array.strides[1] // array.itemsize


def packed(array: Array) -> Array:
    """The array without gaps and in row order; itself if it is so."""
    if is_tensor(array):
        return array.resolve_neg().contiguous()
    return sys.modules["cupy"].ascontiguousarray(array)


@contextmanager
def launching(array: Array) -> Iterator[None]:
    """Makes Triton, which asks torch for both, use the array's device and current stream."""
    cuda = sys.modules["torch"].cuda
    if is_tensor(array):
        # The device -1 changes nothing.
        with delaying_fork(), _LAUNCH, cuda.device(array.device if array.is_cuda else -1):
            yield
        return
    device = array.device.id
    handle = sys.modules["cupy"].cuda.get_current_stream(device).ptr
    # 0 and 1 both stand for the legacy default stream, which torch cannot take as an external one.
    stream = cuda.default_stream(device) if handle < 2 else cuda.ExternalStream(handle, device)
    with delaying_fork(), _LAUNCH, cuda.device(device), cuda.stream(stream):
        yield
