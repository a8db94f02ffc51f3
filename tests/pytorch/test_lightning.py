"""A Lightning run that logs scores by epoch, is interrupted, and resumes from its checkpoint."""

import copy
import pickle

import numpy as np
import pytest
import pytorch_lightning as lightning
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch import nn

import xfscore
from tests import oracle
from xfscore.torch import LayerScorer

pytestmark = [
    # Lightning's advice on devices and workers, and its own use of what torch has deprecated.
    pytest.mark.filterwarnings("ignore::UserWarning:pytorch_lightning"),
    pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning"),
]

EPOCHS, BATCHES = 3, 4
X = torch.randn(BATCHES * 8, 5, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()


class Loader:
    """Lightning resumes within an epoch only if the loader can say where it was."""

    position = 0

    def __len__(self):
        return BATCHES

    def __iter__(self):
        self.position %= BATCHES
        while self.position < BATCHES:
            self.position += 1
            yield X.chunk(BATCHES)[self.position - 1], Y.chunk(BATCHES)[self.position - 1]

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Interrupted(Exception):
    pass


class Classifier(lightning.LightningModule):
    def __init__(self, stop_at_step=None):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(5, 3), nn.Tanh(), nn.Linear(3, 2))
        self.trackers = {
            "stats": xfscore.ClassStats(),
            "layers": LayerScorer(self.net, "1", classes=range(2)),
            "ranks": LayerScorer(self.net, "1", score_func=xfscore.auc),
        }
        self.validation = LayerScorer(self.net, "1")
        self.stop_at_step, self.by_epoch, self.hidden = stop_at_step, {}, []

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)

    def on_train_batch_start(self, batch, batch_idx):
        # A run that resumes after an epoch's last batch skips on_train_epoch_end.
        if batch_idx == 0:
            for tracker in self.trackers.values():
                tracker.reset()

    def training_step(self, batch):
        if self.global_step == self.stop_at_step:
            raise Interrupted
        x, y = batch
        with self.trackers["layers"].batch(y), self.trackers["ranks"].batch(y):
            hidden = self.net[:2](x)
        self.trackers["stats"].update(hidden, y)
        self.hidden.append(hidden.detach())
        return nn.functional.cross_entropy(self.net[2](hidden), y)

    def validation_step(self, batch):
        with self.validation.batch(batch[1]):
            self.net(batch[0])

    def on_validation_epoch_end(self):
        self.log("validation", self.validation.scores()["1"].mean())
        self.validation.reset()

    def on_train_epoch_end(self):
        scores = self.by_epoch[self.current_epoch] = {
            "stats": self.trackers["stats"].fisher_score(),
            "layers": self.trackers["layers"].scores()["1"],
            "ranks": self.trackers["ranks"].scores()["1"],
        }
        self.log_dict({name: values.mean() for name, values in scores.items()})

    def on_save_checkpoint(self, checkpoint):
        checkpoint["scores"] = {name: t.state_dict() for name, t in self.trackers.items()}

    def on_load_checkpoint(self, checkpoint):
        for name, tracker in self.trackers.items():
            tracker.load_state_dict(checkpoint["scores"][name])


def fit(model, *callbacks, **options):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        logger=False,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, Loader(), torch.utils.data.DataLoader([(X, Y)], None), **options)
    return trainer.logged_metrics


@pytest.fixture(scope="module")
def uninterrupted():
    model = Classifier()
    return model, fit(model)


def test_each_epoch_is_scored_on_its_own_rows(uninterrupted):
    model, logged = uninterrupted
    for epoch, hidden in enumerate(torch.cat(model.hidden).double().chunk(EPOCHS)):
        fisher = oracle.exact("fisher_score", hidden.numpy(), Y.numpy())
        auc = (hidden[Y == 1][:, None] > hidden[Y == 0]).double().mean((0, 1))
        for name, expected in {"stats": fisher, "layers": fisher, "ranks": auc}.items():
            np.testing.assert_allclose(model.by_epoch[epoch][name], expected, rtol=1e-9)
    assert logged["layers"] == pytest.approx(fisher.mean())
    final = oracle.exact("fisher_score", model.net[:2](X).detach().double().numpy(), Y.numpy())
    assert logged["validation"] == pytest.approx(final.mean())


@pytest.mark.parametrize(
    ("stop_at_step", "saving"),
    [
        pytest.param(BATCHES + 2, {"every_n_train_steps": 1}, id="within an epoch"),
        pytest.param(BATCHES, {"every_n_train_steps": 1}, id="after an epoch's last batch"),
        pytest.param(BATCHES + 2, {"save_on_train_epoch_end": True}, id="between epochs"),
    ],
)
def test_a_resumed_run_gives_the_same_scores(uninterrupted, tmp_path, stop_at_step, saving):
    first, second, saver = (
        Classifier(stop_at_step),
        Classifier(),
        ModelCheckpoint(tmp_path, **saving),
    )
    with pytest.raises(Interrupted):
        fit(first, saver)
    logged = fit(second, ckpt_path=saver.best_model_path, weights_only=True)

    assert len(second.hidden) < EPOCHS * BATCHES
    assert {1, 2} <= set(second.by_epoch)
    expected = uninterrupted[0].by_epoch
    torch.testing.assert_close(first.by_epoch | second.by_epoch, expected, rtol=1e-12, atol=0)
    torch.testing.assert_close(logged, uninterrupted[1])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_the_module_scores_its_own_layers(clone):
    """Lightning copies a module to average its weights, and pickles it to spawn processes."""
    model = Classifier()
    model.training_step((X, Y))
    twin = clone(model)
    twin.training_step((X, Y))
    assert model.trackers["layers"].stats["1"].count[:, 0].sum() == len(X)
    assert twin.trackers["layers"].stats["1"].count[:, 0].sum() == 2 * len(X)
