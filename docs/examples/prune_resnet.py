"""Prune a pretrained ResNet-18 across its layers: by Fisher score, by weight norm and at random.

    pip install transformers scikit-learn
    python docs/examples/prune_resnet.py

Downloads the model, which was trained on ImageNet, and uses its first three stages to classify
scikit-learn's 8 x 8 handwritten digits, enlarged to 32 x 32. The 896 channels inside those six
residual blocks compete with one another, so the layers keep different shares. The network is not
retrained: after pruning, a linear classifier is fitted to its features of 400 digits. Prints the
accuracy on 800 others.
"""

import copy

import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from transformers import ResNetModel

import xfscore
from xfscore.torch import score_layers

MODEL = "microsoft/resnet-18"
# The first of each block's two convolutions, with its batch norm and its ReLU.
LAYERS = "encoder.stages.*.layers.*.layer.0"
PERCENT_KEPT = (50, 25, 10)
TRAIN, TEST = slice(0, 400), slice(-800, None)


def digits():
    data = load_digits()
    x = torch.tensor(data.images / 4 - 2).float()[:, None]
    x = nn.functional.interpolate(x, size=32, mode="bilinear").expand(-1, 3, -1, -1)
    return x, torch.tensor(data.target)


def prune(model, kept):
    """Removes all but the ``kept`` channels of each layer, also from the next layer's weights."""
    for name, channels in kept.items():
        layer, following = model.get_submodule(name.removesuffix(".0"))
        # A convolution needs a channel. Where none is kept, one stays and is switched off.
        is_on = len(channels) > 0
        channels = channels if is_on else [0]
        norm = layer.normalization
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            values.data = values[channels] * is_on
        layer.convolution.weight.data = layer.convolution.weight[channels]
        following.convolution.weight.data = following.convolution.weight[:, channels]
    return model


def accuracy(model, x, y):
    train, test = (model(x[rows]).pooler_output.flatten(1).double() for rows in (TRAIN, TEST))
    classifier = make_pipeline(StandardScaler(), RidgeClassifier(alpha=100))
    return classifier.fit(train, y[TRAIN]).score(test, y[TEST])


@torch.no_grad()
def main():
    torch.manual_seed(0)
    model, (x, y) = ResNetModel.from_pretrained(MODEL), digits()
    del model.encoder.stages[3]  # It would see a single pixel.
    results = {"unpruned": accuracy(model, x, y)}
    print(f"Unpruned: {results['unpruned']:.1%}")

    batches = zip(x[TRAIN].split(200), y[TRAIN].split(200), strict=True)
    fisher = score_layers(model, batches, LAYERS, channel_dim=1)
    weights = {name: model.get_submodule(name).convolution.weight for name in fisher}
    norms = {name: weight.abs().sum((1, 2, 3)) for name, weight in weights.items()}
    rankings = {
        "Fisher score": fisher,
        # Unlike the scores, the norms have another scale in each layer.
        "weight norm": {name: values / values.mean() for name, values in norms.items()},
        "random": {name: torch.rand(len(values)) for name, values in fisher.items()},
    }
    print(f"{'channels kept':<14}", *(f"{percent:>5}%" for percent in PERCENT_KEPT))
    for method, scores in rankings.items():
        results[method] = {}
        for percent in PERCENT_KEPT:
            kept = xfscore.select(scores, percentile=percent)  # A dict of indices by layer.
            results[method][percent] = accuracy(prune(copy.deepcopy(model), kept), x, y)
        print(f"{method:<14}", *(f"{value:6.1%}" for value in results[method].values()))
    return results


if __name__ == "__main__":
    main()
