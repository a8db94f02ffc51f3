"""Layer scores that need ranks, for which the rows are kept."""

import datetime as dt
import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import nn

import xfscore
from tests.backends import on
from tests.pytorch.models import Echo, echoed, tokens
from tests.pytorch.reference import auc_by_pairs
from xfscore.torch import LayerScorer, score_layers, sparse_topk

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.mark.parametrize("labels", [lambda y: y, lambda y: y.numpy(), lambda y: y.tolist()])
def test_pooled_rows_in_reused_buffers(labels):
    (x, _, mask), y = tokens(), torch.arange(24) % 2
    y[5], inputs, targets = -100, torch.empty(4, 7, 3), torch.empty(4, dtype=torch.int64)

    def batches():
        for rows in torch.arange(24).split(4):
            inputs.copy_(x[rows]), targets.copy_(y[rows])
            yield {"x": inputs, "attention_mask": mask[rows], "labels": labels(targets)}

    actual = score_layers(Echo(), batches(), "layer", channel_dim=-1, score_func=xfscore.auc)
    torch.testing.assert_close(actual["layer"], auc_by_pairs(x.nanmean(1)[1:], y[1:]))


@pytest.mark.parametrize("sparse", [False, True])
def test_a_label_for_each_position_with_weights_in_some_batches(sparse):
    x, y = torch.randn(6, 5, 9), torch.randint(2, (6, 5))
    model = Echo(lambda x: sparse_topk(*x.topk(3), 9) if sparse else x)
    batches = [(x[:3], y[:3]), (x[3:], y[3:], torch.full((3, 5), 2.0))]
    actual = score_layers(model, batches, "layer", channel_dim=-1, score_func=xfscore.auc)
    rows = [0, 1, 2, 3, 4, 5, 3, 4, 5]
    expected = auc_by_pairs(model(x).to_dense()[rows].flatten(0, 1), y[rows].flatten())
    torch.testing.assert_close(actual["layer"], expected)


def test_a_continuous_target():
    x, y = torch.randn(12, 1), torch.randn(12)
    actual = echoed(x, y, score_func=xfscore.spearman)
    assert [value.item() for value in actual] == pytest.approx(stats.spearmanr(x[:, 0], y))


def test_a_scorer_keeps_whole_batches_and_resumes():
    model = nn.Sequential(nn.Identity(), nn.ReLU(inplace=True))
    x, y = torch.randn(12, 3), torch.arange(12) % 2
    names = [("no", "yes")[label] for label in y]
    new = partial(LayerScorer, model, "*", score_func=xfscore.auc)
    first, second, file = new(), new(), io.BytesIO()
    with first.batch(names[:6]):
        model(x[:6].clone())
    with pytest.raises(ValueError, match="features have shape"), first.batch(names):
        model(torch.ones(12, 2))
    with pytest.raises(ZeroDivisionError), first.batch(names):
        model(x.clone()), 1 / 0
    torch.save(first.state_dict(), file)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    with second.batch(names[6:]):
        model(x[6:].clone())
    expected = {"0": auc_by_pairs(x, y), "1": auc_by_pairs(x.relu(), y)}
    torch.testing.assert_close(second.scores(), expected)

    with pytest.raises(AttributeError, match="auc needs the rows"):
        _ = second.stats
    streaming = LayerScorer(model, "*")
    with streaming.batch(y):
        model(x)
    with pytest.raises(ValueError, match="needs its rows"):
        second.load_state_dict(streaming.state_dict())
    with pytest.raises(ValueError, match="holds the rows"):
        streaming.load_state_dict(second.state_dict())
    with pytest.raises(ValueError, match="No layer has been recorded"):
        second.reset().scores()


DAYS = ["2020-01-01", "2020-01-02"]


@pytest.mark.parametrize(
    "labels",
    [
        list(map(dt.date.fromisoformat, DAYS)) * 6,
        np.array(DAYS * 6, "M8[ns]"),
        pd.Series(pd.to_datetime(DAYS * 6, utc=True)),
        [0.0, np.inf] * 6,
    ],
    ids=["date", "datetime64", "Timestamp", "infinity"],
)
def test_a_checkpoint_holds_labels_of_any_kind(labels):
    x, file = torch.randn(12, 3), io.BytesIO()
    score = partial(xfscore.auc, reference=labels[1])
    scorer = LayerScorer(model := nn.Identity(), "", score_func=score)
    with scorer.batch(labels[:6]):
        model(x[:6])
    torch.save(scorer.state_dict(), file)
    scorer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    with scorer.batch(labels[6:]):
        model(x[6:])
    torch.testing.assert_close(scorer.scores()[""], auc_by_pairs(x, 1 - torch.arange(12) % 2))


def test_batches_of_different_dtypes_are_joined_without_rounding():
    x, large, small = torch.randn(12, 1), torch.arange(6) + 2**30, torch.rand(6)
    actual = score_layers(
        Echo(), [(x[:6], large), (x[6:], small)], "layer", score_func=xfscore.spearman
    )
    expected = stats.spearmanr(x[:, 0], large.tolist() + small.tolist())
    assert actual["layer"].statistic.item() == pytest.approx(expected.statistic)

    # A row of this weight lies above the other class, and one of weight 1 below it.
    heavy = {"x": torch.tensor([[3.0]]), "labels": [0], "sample_weight": torch.tensor([2**24 + 1])}
    batches = [heavy, (torch.tensor([[1.0], [2.0]]), [0, 1])]
    actual = score_layers(Echo(), batches, "layer", score_func=xfscore.auc)
    assert actual["layer"].item() == pytest.approx(1 / (2**24 + 2), rel=1e-8, abs=0)


def test_the_default_warns_where_a_score_of_bins_drops_a_continuous_target():
    x, y = torch.randn(12, 2), torch.tensor([-100.0] + [0, 1] * 5 + [1])
    by_class = echoed(x, y, score_func=xfscore.mutual_info)
    torch.testing.assert_close(by_class, xfscore.mutual_info(x[1:], y[1:]))
    with pytest.warns(UserWarning, match="ignore_index=None"):
        echoed(x, y * torch.linspace(1, 2, 12), score_func=xfscore.mutual_info)


@on(lambda backend: (backend.library, backend.engine) == ("torch", "triton"))
def test_rows_stay_on_their_device(backend):
    x, y = torch.randn(12, 2, 3), torch.arange(12) % 2
    actual = echoed(x.to(backend.device), y.to(backend.device), score_func=xfscore.auc)
    assert actual.device.type == backend.device
    torch.testing.assert_close(actual.cpu(), auc_by_pairs(x.mean(1), y))


@pytest.mark.parametrize("form", [torch.tensor, list])
def test_a_checkpoint_of_many_targets_is_refused_for_one(form):
    model = nn.Identity()
    many, one = (
        LayerScorer(model, "", score_func=xfscore.auc, per_target=flag) for flag in (True, False)
    )
    with many.batch(form([[0, 1], [1, 0]])):
        model(torch.eye(2))
    many.load_state_dict(many.state_dict())
    assert many.scores()[""].tolist() == [[0, 1], [1, 0]]
    with pytest.raises(ValueError, match="3 targets, but it had 2"), many.batch(form([[0, 1, 1]])):
        model(torch.ones(1, 2))
    with pytest.raises(ValueError, match="per_target=True"):
        one.load_state_dict(many.state_dict())
