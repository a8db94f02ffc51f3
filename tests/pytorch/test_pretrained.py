"""``score_layers`` against the collected activations of published models."""

import numpy as np
import pytest
import torch

from benchmarks.resnet import resnet18
from tests.pytorch.reference import assert_scores, collect
from xfscore.torch import score_layers

pytestmark = pytest.mark.download


def test_resnet():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from sklearn.datasets import load_sample_images

    model = resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    photos = torch.tensor(np.stack(load_sample_images().images)) / 255
    photos = (photos - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    crops = photos.unfold(1, 96, 110).unfold(2, 96, 130)
    x, y = crops.reshape(-1, 3, 96, 96), torch.arange(2).repeat_interleave(20)
    batches = list(zip(x.split(16), y.split(16), strict=True))

    # The in-place ReLU overwrites what bn1 returns.
    layers = ["bn1", "layer?", "layer4.1.relu:1", "fc"]
    scores = score_layers(model, batches, layers, channel_dim={"layer?": 1, "*.*.relu": 1})
    assert list(scores) == ["bn1", "layer1", "layer2", "layer3", layers[2], "layer4", "fc"]
    assert scores.pop("layer4.1.relu:1").equal(scores["layer4"])
    for name, actual in scores.items():
        X = torch.cat(collect(model, name, lambda: [model(x) for x, _ in batches])).double()
        assert_scores(actual, X.mean((2, 3)) if X.ndim == 4 else X, y, 1e-4)
    # The weights do their job in this definition of the network: 985 is ImageNet's daisy.
    assert 985 in model(photos[1:, ::2, ::2].permute(0, 3, 1, 2)).topk(3).indices


TEXTS = [
    "Ada met Charles in London.",
    "It rained.",
    "The old harbour of Lisbon was busy when Maria arrived with her brother.",
    "Nobody answered the door that evening.",
    "Paris is far from Tokyo.",
    "We waited, and waited, and then we went home without a word.",
    "Omar laughed.",
    "The results were unremarkable.",
    "She sent the manuscript to Berlin on Monday.",
    "Why not?",
]
LAYERS = ["embeddings", "transformer.layer.0.attention", "transformer.layer.5"]


@pytest.fixture(scope="module")
def distilbert():
    """The model, the padded batches, and each layer's outputs for each text alone, unpadded."""
    from transformers import AutoModel, AutoTokenizer

    name = "distilbert/distilbert-base-uncased"
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)

    def encode(texts):
        return tokenizer(texts, padding=True, return_token_type_ids=False, return_tensors="pt")

    def each_alone():
        for text in TEXTS:
            model(**encode([text]))

    alone = {layer: [x[0] for x in collect(model, layer, each_alone)] for layer in LAYERS}
    return model.train(), [encode(TEXTS[start : start + 4]) for start in (0, 4, 8)], alone


@pytest.mark.parametrize(
    ("pool", "reduce"), [("mean", lambda x: x.mean(0)), ("last", lambda x: x[-1])]
)
def test_transformer_with_sequence_labels(distilbert, pool, reduce):
    (model, batches, alone), y = distilbert, torch.arange(10) % 2
    for batch, labels in zip(batches, y.split(4), strict=True):
        batch["labels"] = labels
    scores = score_layers(model, batches, LAYERS, channel_dim=-1, pool=pool)
    for name in LAYERS:
        assert_scores(scores[name], torch.stack(list(map(reduce, alone[name]))), y, 1e-3)


def test_transformer_with_token_labels(distilbert):
    model, batches, alone = distilbert
    for batch in batches:
        # Rare or common words. Only the mask keeps the padding out; -100 marks [CLS].
        batch["labels"] = (batch["input_ids"] > 2500).long()
        batch["labels"][:, 0] = -100
    y = torch.cat([batch["labels"][batch["attention_mask"].bool()] for batch in batches])
    scores = score_layers(model, batches, LAYERS, channel_dim=-1)
    for name in LAYERS:
        assert_scores(scores[name], torch.cat(alone[name])[y >= 0], y[y >= 0], 1e-3)
