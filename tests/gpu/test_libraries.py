"""What MPS and CuPy need, checked with stand-ins that behave as their sources do."""

import sys
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
import torch

from xfscore._core import arrays
from xfscore._state import ranks


@pytest.mark.parametrize(("device", "non_blocking"), [("mps", False), ("cuda", True)])
def test_only_mps_waits_for_an_upload_from_a_temporary(monkeypatch, device, non_blocking):
    place = arrays.place_of(torch.zeros(1))._replace(device=torch.device(device))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, **options: options)
    assert place.put(np.arange(3), place.index) == {"non_blocking": non_blocking}


class CupyLike:
    """As much of a CuPy array as `add_at` uses."""

    def __init__(self, values):
        self.values, self.dtype = values, values.dtype

    def view(self, dtype):
        return CupyLike(self.values.view(dtype))

    def __setitem__(self, indices, value):
        self.values[indices] = value


@pytest.mark.parametrize("dtype", [bool, np.int32, np.int64, np.float32])
def test_cupy_adds_at_repeated_indices_in_any_dtype(monkeypatch, dtype):
    def add_at(array, indices, values):
        assert array.dtype.name in ("int32", "uint32", "uint64", "float16", "float32", "float64")
        np.add.at(array.values, indices, values.astype(array.dtype))

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(add=SimpleNamespace(at=add_at)))
    totals, values = np.zeros(3, dtype), np.array([2, 0, -5, 0]).astype(dtype)
    arrays.add_at(CupyLike(totals), np.array([0, 0, 0, 2]), values)
    assert totals.tolist() == np.array([-3, 0, 0]).astype(dtype).tolist()


def test_nccl_talks_on_the_gpu_of_cupy_sums(monkeypatch):
    nccl = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        get_rank=lambda group: 0,
        get_world_size=lambda group: 2,
        get_backend_config=lambda group: "cuda:nccl",
    )
    monkeypatch.setattr(torch, "distributed", nccl)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(ranks.compat, "is_cupy_array", lambda array: True)
    sums, group = (
        SimpleNamespace(device=SimpleNamespace(id=3)),
        SimpleNamespace(bound_device_id=None),
    )
    assert ranks.Ranks(group, sums).device == torch.device("cuda", 3)


def test_which_dtypes_are_floating():
    floats = [torch.zeros(1, dtype=torch.bfloat16), np.zeros(1, arrays.BFLOAT16), np.zeros(1, "e")]
    floats += [SimpleNamespace(dtype="bfloat16"), strict.zeros(1)]  # CuPy's is that of ml_dtypes.
    others = [torch.arange(1), np.zeros(1, bool), np.zeros(1, complex), strict.arange(1)]
    assert all(map(arrays.is_floating, floats))
    assert not any(map(arrays.is_floating, others))
