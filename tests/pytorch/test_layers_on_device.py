"""Layer scores on a device: the pooling kernel, late checks, and what a batch costs there."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

import xfscore
from tests.backends import DOUBLE
from tests.double import counting
from tests.pytorch.models import Echo, echoed, tokens
from tests.pytorch.reference import assert_scores, auc_by_pairs
from xfscore.torch import LayerScorer, score_layers

pytest.importorskip("triton")
pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture(params=[DOUBLE, pytest.param("cuda", marks=pytest.mark.gpu, id="torch-cuda")])
def device(request):
    return request.getfixturevalue("double") if request.param == DOUBLE else "cuda"


@pytest.mark.parametrize(
    ("pool", "dtype", "channel_dim", "masked"),
    [
        ("mean", torch.float32, 1, False),
        ("mean", torch.bfloat16, -1, True),
        ("max", torch.float16, 1, True),
        ("mean", torch.float64, -1, True),
        ("first", torch.float32, -1, True),
        ("last", torch.float32, 1, True),
    ],
)
def test_pooling_equals_that_on_the_host(device, pool, dtype, channel_dim, masked):
    x, y = (torch.randn(5, 70, 67) - 4).to(dtype), torch.tensor([0, 1, 0, 1, 0])
    x[..., 0], mask = 0.1, None
    if masked:
        mask = torch.rand(5, 70) > 0.5
        mask[4] = False
        x[~mask] = torch.nan
    expected = echoed(x.double(), y, mask, pool=pool)
    x = x.movedim(-1, channel_dim).contiguous()
    batch = [None if part is None else part.to(device) for part in (x, y, mask)]
    with counting() as cost:
        actual = echoed(*batch, pool=pool, channel_dim=channel_dim).cpu()
    if device == DOUBLE:
        uses_kernel = pool in ("mean", "max") and dtype != torch.float64
        assert any(launch.startswith("_pool ") for launch in cost.launches) == uses_kernel
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-12)
    assert actual[0] == 0


def test_the_kernel_s_maximum_shows_a_nan(device):
    x, mask = torch.randn(4, 3, 2), torch.ones(4, 3, dtype=torch.bool)
    x[1, 1, 1] = torch.nan
    with pytest.raises(ValueError, match="X has NaN"):
        echoed(x.to(device), [0, 1, 0, 1], mask.to(device), pool="max")


def test_the_kernel_s_maximum_of_both_infinities_is_no_nan(device):
    x, y, mask = torch.randn(4, 3, 2), torch.arange(4) % 2, torch.ones(4, 3, dtype=torch.bool)
    x[1, :2, 1] = torch.tensor([torch.inf, -torch.inf])
    actual = echoed(x.to(device), y, mask.to(device), pool="max", score_func=xfscore.auc)
    torch.testing.assert_close(actual.cpu(), auc_by_pairs(x.amax(1), y))


def test_left_padding_weights_and_concepts_under_autocast(device):
    ids, mask = torch.randint(9, (6, 4)), torch.arange(4) >= (torch.arange(6) % 2)[:, None]
    concepts, weights = (torch.arange(6)[:, None] < torch.tensor([2, 4])).long(), torch.rand(6) + 1
    model = nn.Embedding(9, 3)
    model.forward = lambda input_ids, attention_mask: model.weight[input_ids]

    def scores(device):
        inputs = {"input_ids": ids.to(device), "attention_mask": mask.long().to(device)}
        batches = [(inputs, concepts.to(device), weights.to(device))] * 2
        model.weight = nn.Parameter(model.weight.detach().to(device))
        with torch.autocast(device, torch.bfloat16):
            return score_layers(model, batches, "", channel_dim=-1, per_target=True)[""].cpu()

    torch.testing.assert_close(scores("cpu"), scores(device), rtol=1e-4, atol=1e-7)


def test_an_additive_mask_is_refused_when_the_rows_are_read(device, monkeypatch):
    monkeypatch.setattr("xfscore.torch._scoring._MAX_MASK_MINIMA", 1)
    x, y, mask = (part[1:7].to(device) for part in tokens())
    scorer = LayerScorer(model := Echo(), "layer", channel_dim=-1, classes=range(3))
    for given in (mask.long() * 10000 - 10000, mask.long()):
        with scorer.batch(y, given):
            model(x.nan_to_num())
    for read in (scorer.scores, scorer.state_dict, lambda: scorer.stats):
        with pytest.raises(ValueError, match="additive"):
            read()
    with scorer.reset().batch(y, mask):
        model(x)
    assert_scores(scorer.scores()["layer"].cpu(), x.cpu().nanmean(1), y.cpu())
    with pytest.raises(ValueError, match="additive"):
        echoed(x.nan_to_num(), y, mask.long() - 1)


def test_a_checkpoint_in_the_middle_of_a_batch(device):
    x, y = torch.randn(8, 2), torch.arange(8) % 2
    scorer = LayerScorer(model := Echo(), "layer", classes=range(2))
    for _ in range(2):
        with scorer.batch(y.to(device)):
            model(x.to(device))
            state = scorer.state_dict()
    assert scorer.stats["layer"].count.tolist() == [[8, 8]] * 2
    with pytest.raises(RuntimeError, match="left out"):  # noqa: PT012
        for _ in range(2):
            with scorer.batch(y.to(device)):
                model(x.to(device))
                scorer.stats["layer"].fisher_score()
    scorer.load_state_dict(state)
    assert scorer.stats["layer"].count.tolist() == [[4, 4]] * 2


def test_sparse_top_k_latents(device):
    x, y = torch.randn(6, 3, 9), torch.arange(6) % 2
    model = nn.Identity()
    model.forward = lambda x: x.topk(2)
    expected = score_layers(model, [(x, y)], "")[""]
    actual = score_layers(model, [(x.to(device), y.to(device))], "")[""]
    torch.testing.assert_close(actual.cpu(), expected)


class Chain(nn.Sequential):
    """Layers that cost nothing themselves."""

    def forward(self, input_ids, x, attention_mask=None):
        return super().forward(x[0])


@pytest.mark.parametrize(
    ("own_loop", "case"),
    [
        *((True, case) for case in ("mean", "masked max", "masked last", "tokens")),
        *((False, case) for case in ("masked mean", "tokens")),
    ],
)
def test_a_batch_does_not_wait_or_copy_the_output(double, own_loop, case):
    model = Chain(nn.Identity())
    x = torch.randn(2, 64, 16).bfloat16().to(double)
    y = (torch.arange(128).view(2, 64) % 2 if case == "tokens" else torch.arange(2)).to(double)
    mask = (torch.arange(64) < torch.tensor([[9], [64]])).long().to(double)
    inputs = {"input_ids": mask, "x": [x], "attention_mask": mask if "masked" in case else None}
    pool = "mean" if case == "tokens" else case.split()[-1]
    options, costs = {"channel_dim": -1, "classes": range(2), "pool": pool}, []

    def batches():
        for number in range(3):
            with counting() if number == 2 else nullcontext() as cost:
                yield inputs, y
        costs.append(cost)

    if own_loop:
        scorer = LayerScorer(model, "*", **options)
        for _ in batches():
            with scorer.batch(y, inputs["attention_mask"]):
                model(**inputs)
    else:
        score_layers(model, batches(), "*", **options)
    (cost,) = costs
    assert not cost.waits
    # Finding and picking the last unmasked position takes three more.
    assert len(cost.operations) <= (18 if case == "masked last" else 15)
    assert cost.largest < x.numel() * x.element_size()
