"""Each kind of statistics, and layer scores, over NCCL: on two GPUs, or on one alone."""

import pytest
import torch
import torch.distributed as dist

import xfscore
from tests.backends import Backend
from tests.pytorch.models import Echo
from tests.pytorch.reference import assert_scores, auc_by_pairs
from tests.samples import sample
from tests.stats.test_distributed import processes
from xfscore.torch import score_layers


def own_rows():
    return slice(dist.get_rank(), None, dist.get_world_size())


def statistics(backend):
    data = sample(classes=2)
    X, y = backend.asarray(data.X[own_rows()]), backend.asarray(data.y[own_rows()])
    for stats, name in [
        (xfscore.CountStats(), "chi2"),
        (xfscore.RegressionStats(), "f_regression"),
    ]:
        data.check(name, backend.result(getattr(stats.update(X, y).all_reduce(), name)()))
    auc = xfscore.BinnedStats(range(9)).update(X, y).all_reduce().auc()
    expected = auc_by_pairs(torch.tensor(data.X), torch.tensor(data.y))
    torch.testing.assert_close(torch.tensor(backend.result(auc)), expected)


def layers(backend):
    data = sample(classes=2)
    X, y, world = backend.asarray(data.X), backend.asarray(data.y), dist.group.WORLD
    batches = [(X[own_rows()], y[own_rows()])]
    scores = score_layers(Echo(), batches, "layer", classes=range(2), group=world)
    assert_scores(scores["layer"], X, y)
    scores = score_layers(Echo(), batches, "layer", score_func=xfscore.auc, group=world)
    torch.testing.assert_close(scores["layer"], auc_by_pairs(X, y))


@pytest.mark.gpu
def test_nccl(tmp_path):
    size = min(max(torch.cuda.device_count(), 1), 2)
    tensors, cupy = (Backend(library, "cuda", "triton") for library in ("torch", "cupy"))
    with processes("nccl", size, tmp_path) as run:
        for check, backend in [(statistics, tensors), (statistics, cupy), (layers, tensors)]:
            assert run(check, *[backend] * size) == [None] * size


@pytest.mark.slow
def test_the_same_checks_over_gloo(tmp_path):
    with processes("gloo", 2, tmp_path) as run:
        for check in (statistics, layers):
            assert run(check, *[Backend("torch", "cpu", "numba")] * 2) == [None] * 2
