"""A ``torch.distributed`` process group whose members fail together."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat as compat

from xfscore._core.arrays import Array, is_tensor
from xfscore._core.extras import require


def _gpu(array: Array) -> int:
    """The number of the GPU that holds a tensor or a CuPy array; 0 for anything else."""
    if compat.is_cupy_array(array):
        return array.device.id
    return array.device.index if is_tensor(array) and array.is_cuda else 0


class Ranks:
    def __init__(self, group: Any, state: Array = None) -> None:
        """``state`` is an array whose GPU is taken for the rank's, unless torch has been told."""
        self.torch = torch = require("torch", "torch")
        self.dist, self.group = torch.distributed, group
        if not (self.dist.is_available() and self.dist.is_initialized()):
            raise RuntimeError(
                "There is no process group to combine. Call torch.distributed.init_process_group "
                "first; in a single process, use the statistics as they are."
            )
        if self.dist.get_rank(group) < 0:
            raise ValueError(
                f"Rank {self.dist.get_rank()} is not in group. Combine on the group's members only."
            )
        self.size = self.dist.get_world_size(group)
        self.device = torch.device("cpu")
        if "cpu:" not in self.dist.get_backend_config(group):
            bound = (group or self.dist.group.WORLD).bound_device_id
            self.device = bound or torch.device("cuda", torch.cuda.current_device() or _gpu(state))

    @contextmanager
    def talking(self) -> Iterator[None]:
        # Objects travel over the current GPU, and gloo's threads cannot fill inference tensors.
        index = -1 if self.device.type == "cpu" else self.device.index
        with self.torch.inference_mode(False), self.torch.cuda.device(index):
            yield

    def gather(self, value: Any) -> list[Any]:
        """The value of each rank."""
        values: list[Any] = [None] * self.size
        with self.talking():
            self.dist.all_gather_object(values, value, self.group)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Local work, whose error is raised on all ranks: the others would wait for this one."""
        try:
            yield
        except Exception as error:
            kinds = (k for k in (ValueError, TypeError, MemoryError) if isinstance(error, k))
            self.gather((next(kinds, RuntimeError), f"{type(error).__name__}: {error}"))
            raise
        for rank, fault in enumerate(self.gather(None)):
            if fault is not None:
                kind, message = fault
                raise kind(f"Rank {rank} failed with {message}")
