"""The stand-in for a GPU refuses and counts what CUDA would."""

import numpy as np
import pytest
import torch

from tests.double import counting


def test_it_does_not_mix_with_the_host(double):
    host = torch.arange(3.0)
    here = host.to(double)
    for mixed in (lambda: here + host, lambda: host[here.long()], lambda: host[0].add_(here[0])):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
    with pytest.raises(TypeError, match="cannot be read by NumPy"):
        np.asarray(here)
    assert (here * host[2]).tolist() == [0, 2, 4]


def test_views_share_memory_and_empty_holds_rubbish(double):
    X = torch.empty(2, 2, device=double)
    X.T[0] = torch.tensor([1.0, 2.0], device=double)
    assert X.nan_to_num(-1).tolist() == [[1, -1], [2, -1]]


WAITS = {
    "item": lambda x: x[0].item(),
    "truth": lambda x: bool(x[0]),
    "download": lambda x: x.cpu(),
    "tolist": lambda x: x.tolist(),
    "mask": lambda x: x[x > 0],
    "host indices": lambda x: x[torch.arange(2)],
    "unique": lambda x: x.unique(),
    "upload": lambda x: torch.ones(2).to(x.device),
    "literal": lambda x: torch.tensor([1.0], device=x.device),
}


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("call", WAITS)
def test_what_waits(double, call, inference):
    x = torch.arange(4.0, device=double)
    with torch.inference_mode(inference), counting() as cost:
        WAITS[call](x)
    assert len(cost.waits) == 1


@pytest.mark.parametrize("inference", [False, True])
def test_operations_and_bytes(double, inference):
    X, rows = torch.ones(10, 4, device=double), torch.arange(2, device=double)
    with torch.inference_mode(inference), counting() as cost:
        X.reshape(4, 10).T.float() + 1
        X[rows]
        torch.ones(2).to(double, non_blocking=True)
    assert [event.split()[0] for event in cost.operations] == ["add", "index", "upload"]
    assert (cost.waits, cost.largest) == ([], 160)
    assert cost.bytes == 2 * 160 + (2 * 32 + 16) + 8


def test_the_backward_pass_is_counted(double):
    x = torch.arange(3.0, device=double, requires_grad=True)
    total = x.exp().sum()
    with counting() as cost:
        total.backward()
    assert "mul" in [event.split()[0] for event in cost.operations]
    torch.testing.assert_close(x.grad.cpu(), torch.arange(3.0).exp())


def test_torch_does_not_take_it_for_an_accelerator(double):
    assert not torch.accelerator.is_available()
