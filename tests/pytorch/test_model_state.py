"""A sweep leaves alone the models that change themselves in eval mode."""

import copy

import pytest
import torch
from torch import nn

from tests.pytorch.models import Echo
from tests.pytorch.reference import assert_scores
from xfscore.torch import score_layers

pytestmark = pytest.mark.usefixtures("seeded")
Y = torch.arange(8) % 2


@pytest.mark.parametrize(
    "kind",
    ["MinMaxObserver", "PerChannelMinMaxObserver", "HistogramObserver", "FakeQuantize"],
)
@pytest.mark.parametrize("fails", [False, True])
def test_observers_keep_their_buffers(kind, fails):
    model = nn.Sequential(getattr(torch.ao.quantization, kind)(), nn.Linear(3, 2))
    before, buffers, x = copy.deepcopy(model), list(model.buffers()), torch.randn(8, 3)
    if fails:
        with pytest.raises(ValueError, match="y has shape"):
            score_layers(model, [(x, Y), (x, Y[:3])], "1")
    else:
        assert_scores(score_layers(model, [(x, Y)], "1")["1"], copy.deepcopy(before)(x), Y)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert list(map(id, model.buffers())) == list(map(id, buffers))


def test_an_observer_keeps_its_list():
    model = torch.ao.quantization.RecordingObserver()
    score_layers(model, [(torch.randn(8, 3), Y)], "")
    assert model.get_tensor_value() == []


def test_an_embedding_keeps_the_weights_that_it_would_rescale():
    model = nn.Embedding(8, 3, max_norm=0.1)
    before = copy.deepcopy(model)
    scores = score_layers(model, [(torch.arange(8), Y)], "")
    assert model.weight.equal(before.weight)
    assert_scores(scores[""], before(torch.arange(8)), Y)


class Carrying(Echo):
    """Adds the batch before to each batch, and keeps it only after its layer has run."""

    def __init__(self):
        super().__init__()
        self.register_buffer("carried", None)
        self.steps, self.total = 0, torch.zeros(())

    def forward(self, x):
        self.carried = self.layer(x if self.carried is None else x + self.carried)
        self.steps, self.new = self.steps + 1, True
        self.total += 1


def test_state_is_carried_through_the_sweep_and_no_further():
    model, x = Carrying(), torch.randn(4, 8, 3)
    scores = score_layers(model, [(batch, Y) for batch in x], "layer")
    assert_scores(scores["layer"], x.cumsum(0).flatten(0, 1), Y.repeat(4))
    assert (model.carried, model.steps, model.total, hasattr(model, "new")) == (None, 0, 0, False)


def test_a_sweep_between_forward_and_backward():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).eval(), torch.randn(8, 3)
    loss = model(x).sum()
    score_layers(model, [(x, Y)], "1")
    loss.backward()
    assert model[0].weight.grad.any()


def test_a_lazy_module_stays_initialised():
    model, x = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()), torch.randn(8, 3)
    scores = score_layers(model, [(x, Y)], "1")
    assert_scores(scores["1"], model.eval()(x), Y)
    assert model[0].in_features == 3


def test_a_model_that_was_made_in_inference_mode():
    with torch.inference_mode():
        model, x = nn.BatchNorm1d(3), torch.randn(8, 3)
    assert_scores(score_layers(model, [(x, Y)], "")[""], x, Y)


def test_a_model_can_train_after_a_sweep_in_inference_mode():
    model, x = nn.BatchNorm1d(3), torch.randn(8, 3)
    with torch.inference_mode():
        score_layers(model, [(x, Y)], "")
    model(x).sum().backward()
    assert model.num_batches_tracked == 1
    assert not model.running_mean.is_inference()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_module_gets_its_own_buffers_back():
    model = nn.Sequential(torch.jit.script(nn.BatchNorm1d(3)), nn.Identity())
    buffers = list(model.buffers())
    score_layers(model, [(torch.randn(8, 3), Y)], "1")
    assert [b.data_ptr() for b in model.buffers()] == [b.data_ptr() for b in buffers]
