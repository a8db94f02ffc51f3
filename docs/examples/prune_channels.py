"""Prune the channels of a small CNN by Fisher score, by weight norm and at random.

    python docs/examples/prune_channels.py

Prints the test accuracy on scikit-learn's digits after pruning the last convolution, as the mean
over a few networks. Nothing is retrained: the last layer is refitted by least squares.
"""

import copy
from collections import OrderedDict

import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression
from torch import nn

import xfscore
from xfscore.torch import score_layers

CHANNELS, KEPT = 64, (64, 32, 16, 12, 8)


def train(x, y):
    model = nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 16, 3, padding=1),
            relu1=nn.ReLU(),
            pool1=nn.MaxPool2d(2),
            conv2=nn.Conv2d(16, CHANNELS, 3, padding=1),
            relu2=nn.ReLU(),
            pool2=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            head=nn.Linear(CHANNELS, 10),
        )
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(20):
        for rows in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    return model.eval()


@torch.no_grad()
def pruned(model, keep, x):
    """A smaller model, with only the channels ``keep`` of conv2."""
    small = copy.deepcopy(model)
    small.conv2.weight = nn.Parameter(model.conv2.weight[keep])
    small.conv2.bias = nn.Parameter(model.conv2.bias[keep])
    small.conv2.out_channels = small.head.in_features = len(keep)
    # The head that best reproduces the full model's logits from the remaining channels.
    fit = LinearRegression().fit(small[:-1](x).double().numpy(), model(x).double().numpy())
    small.head.weight = nn.Parameter(torch.tensor(fit.coef_).float())
    small.head.bias = nn.Parameter(torch.tensor(fit.intercept_).float())
    return small


def main(networks=3):
    digits = load_digits()
    x, y = torch.tensor(digits.images / 16).float()[:, None], torch.tensor(digits.target)
    x, x_test, y, y_test = x[:1200], x[1200:], y[:1200], y[1200:]
    accuracy = {
        name: dict.fromkeys(KEPT, 0.0) for name in ("Fisher score", "weight norm", "random")
    }
    for seed in range(networks):
        torch.manual_seed(seed)
        model = train(x, y)
        batches = zip(x.split(256), y.split(256), strict=True)
        rankings = {
            # After the activation: that is what the next layer sees.
            "Fisher score": score_layers(model, batches, "relu2", channel_dim=1)["relu2"],
            "weight norm": model.conv2.weight.detach().abs().sum((1, 2, 3)),
            "random": torch.rand(CHANNELS),
        }
        for name, scores in rankings.items():
            for k in KEPT:
                predicted = pruned(model, xfscore.select(scores, k=k), x)(x_test).argmax(1)
                accuracy[name][k] += (predicted == y_test).float().mean().item() / networks
    print(f"{'channels kept':<14}", *(f"{k:>6}" for k in KEPT))
    for name, row in accuracy.items():
        print(f"{name:<14}", *(f"{value:6.1%}" for value in row.values()))
    return accuracy


if __name__ == "__main__":
    main()
