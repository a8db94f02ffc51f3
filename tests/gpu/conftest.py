import sys

import pytest
import torch


@pytest.fixture(autouse=True)
def _give_memory_back():
    # Several processes share the device, and each library keeps what it has once allocated.
    yield
    torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
