"""``group=`` with two gloo processes on loopback."""

import gc
import os
import socket
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import xfscore
from tests.pytorch.reference import assert_scores, auc_by_pairs
from xfscore.torch import LayerScorer, score_layers


def worker(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = next(n for _, n in socket.if_nameindex() if n[:2] == "lo")
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=60), 2, rank)
    check(rank)
    # While DDP or a traceback holds the group, gloo's threads outlive it and can abort the exit.
    gc.collect()
    dist.destroy_process_group()


def check(rank):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).eval()
    x, y, world = torch.randn(40, 3), torch.arange(40) // 5, dist.group.WORLD
    wrapped = nn.parallel.DistributedDataParallel(model)
    batches = list(zip(x.split(10), y.split(10), strict=True))
    mine, rows = (batches[3:], slice(30, 40)) if rank else (batches[:3], slice(30))

    assert_scores(score_layers(wrapped, mine, "1")["1"], model(x[rows]), y[rows], 1e-4)
    for share in (mine, [] if rank == 0 else batches):
        scores = score_layers(wrapped, share, ["1", "0"], group=world)
        assert list(scores) == ["0", "1"]
        assert_scores(scores["1"], model(x), y, 1e-4)
        halves = [(inputs, labels % 2) for inputs, labels in share]
        scores = score_layers(wrapped, halves, "1", group=world, score_func=xfscore.auc)
        torch.testing.assert_close(scores["1"], auc_by_pairs(model(x).detach(), y % 2))

    broken = [(x * torch.nan, y)] if rank else mine
    with pytest.raises(ValueError, match="Layer '0': X has NaN"):
        score_layers(wrapped, broken, "0", group=world)
    with pytest.raises(ValueError, match="same layers"):
        score_layers(wrapped, mine, str(rank), group=world)

    scorer = LayerScorer(wrapped, "1")
    with scorer.batch(y[rows]):
        wrapped(x[rows])
    assert_scores(scorer.scores(world)["1"], model(x), y, 1e-4)
    assert_scores(scorer.scores()["1"], model(x[rows]), y[rows], 1e-4)

    expected = model(x)
    fully_shard(model[0], mesh=init_device_mesh("cpu", (2,)))
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    scores = score_layers(model, batches[rank::2], "*", group=world)
    assert_scores(scores["1"], expected, y, 1e-4)
    model(x).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.slow
def test_uneven_ranks_agree_and_fail_together(tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path / "store",), nprocs=2)
