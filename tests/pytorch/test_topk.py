"""Layers that return the values and indices of their largest latents."""

from collections import namedtuple
from functools import partial

import pytest
import torch
from torch import nn

import xfscore
from tests.pytorch.models import Echo, echoed
from tests.pytorch.reference import assert_scores
from xfscore.torch import LayerScorer, score_layers, sparse_topk

pytestmark = pytest.mark.usefixtures("seeded")
Y = torch.arange(12) % 3


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, attention_mask=None):
        return self.function(x)


def densified(x, k, dim=-1):
    values, indices = x.topk(k, dim)
    return torch.zeros_like(x).scatter(dim, indices, values)


def test_sparse_topk_is_the_dense_tensor():
    x = torch.randn(4, 3, 9)
    assert sparse_topk(*x.topk(3, sorted=False), 9).to_dense().equal(densified(x, 3))
    repeats = sparse_topk(torch.tensor([[1.0, 2, 4]]), torch.tensor([[2, 0, 2]]).int(), 3)
    assert repeats.values().tolist() == [2, 5]
    assert sparse_topk(*x[:0].topk(3), 9).shape == (0, 3, 9)
    x = torch.randn(12, 9)
    assert_scores(xfscore.fisher_score(sparse_topk(*x.topk(3), 9), Y), densified(x, 3), Y, 1e-9)


@pytest.mark.parametrize(
    ("indices", "error", "message"),
    [
        (torch.tensor([[0, 5]]), ValueError, "indices has 5, but size is 5"),
        (torch.tensor([[0, -1]]), ValueError, "indices has -1"),
        (torch.tensor([[0.0, 1]]), TypeError, "integer indices"),
        (torch.tensor([0, 1]), ValueError, r"indices \(2,\)"),
        ([[0, 1]], TypeError, "indices a list"),
    ],
)
def test_sparse_topk_refuses(indices, error, message):
    with pytest.raises(error, match=message):
        sparse_topk(torch.ones(1, 2), indices, 5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.topk(32),
        lambda x: tuple(torch.topk(input=x, k=32, dim=1, sorted=False)),
        lambda x: tuple(x.topk(32))[::-1],
        lambda x: namedtuple("Encoded", "top_acts top_indices pre_acts")(*x.topk(32), x),
        lambda x: dict(zip("vi", x.topk(32), strict=True)),
        lambda x: [part.flatten(0, 1) for part in x.view(2, -1, 4096).topk(32)],
        lambda x: sparse_topk(*x.topk(32), 4096),
    ],
)
def test_every_latent_gets_a_score(function):
    x = torch.randn(12, 4096)
    actual = score_layers(Calling(function), zip(x.split(4), Y.split(4), strict=True), "")[""]
    assert_scores(actual, densified(x, 32), Y, 1e-9)


@pytest.mark.parametrize("pool", ["mean", "max", "first", "last", "per position"])
@pytest.mark.parametrize("masked", [False, True])
def test_pooling_equals_that_of_the_dense_latents(pool, masked):
    # Mostly negative, so that an absent entry can be the largest.
    x, mask = torch.randn(12, 2, 3, 6) - 1.5, (torch.rand(12, 2, 3) > 0.5) if masked else None
    y, pool = (torch.randint(3, (12, 2, 3)), "mean") if pool == "per position" else (Y, pool)
    if masked:
        mask[0] = False
    expected = echoed(densified(x, 4).double(), y, mask, pool=pool)
    for model in (Calling(lambda x: x.topk(4)), Calling(lambda x: x.movedim(-1, 1).topk(4, 1))):
        scorer = LayerScorer(model, "", pool=pool)
        with scorer.batch(y, mask):
            model(x)
        torch.testing.assert_close(scorer.scores()[""], expected)


def test_an_unknown_number_of_latents_is_refused_with_a_remedy():
    x = torch.randn(12, 9)
    scored = partial(score_layers, Echo(lambda x: x.topk(3)), [(x, Y)], "layer")
    with pytest.raises(ValueError, match=r"number of latents is unknown.*sparse_topk"):
        scored()
    actual = scored(pool=lambda pair, mask: sparse_topk(*pair, 9))["layer"]
    assert_scores(actual, densified(x, 3), Y)


@pytest.mark.parametrize(
    "model", [nn.MaxPool1d(2, return_indices=True), Calling(lambda x: x.topk(2, dim=2))]
)
def test_indices_of_positions_are_not_latents(model):
    x = torch.randn(12, 3, 8)
    assert_scores(score_layers(model, [(x, Y)], "", channel_dim=1)[""], model(x)[0].mean(2), Y)


@pytest.mark.parametrize("fault", [ValueError, KeyboardInterrupt])
def test_a_failing_layer_leaves_no_function_mode_behind(fault):
    def fail(x):
        raise fault

    with pytest.raises(fault):
        score_layers(Calling(fail), [(torch.ones(12, 2), Y)], "")
    assert not torch.overrides.has_torch_function((Y,))
