"""Small models and batches for the tests of layer scores."""

from collections import OrderedDict

import torch
from torch import nn

from tests.pytorch.reference import collect
from xfscore.torch import score_layers


def cnn():
    return nn.Sequential(
        OrderedDict(
            conv=nn.Conv2d(2, 4, 3),
            norm=nn.BatchNorm2d(4),
            relu=nn.ReLU(inplace=True),
            drop=nn.Dropout(),
            flat=nn.Flatten(),
            head=nn.Linear(64, 3),
        )
    )


def images():
    """x, y and their uneven batches. The channels are as many as the rows and the columns."""
    x, y = torch.randn(30, 2, 6, 6), torch.arange(30) % 3
    return x, y, list(zip(x.split(8), y.split(8), strict=True))


def output_of(model, name, batches):
    return torch.cat(collect(model, name, lambda: [model(x) for x, _ in batches]))


class Echo(nn.Module):
    """Its layer returns x, in whatever ``wrap`` makes of it."""

    def __init__(self, wrap=lambda x: x):
        super().__init__()
        self.layer, self.wrap = nn.Identity(), wrap

    def forward(self, x, attention_mask=None):
        return self.layer(self.wrap(x))


def echoed(x, y, mask=None, **options):
    batch = {"x": x, "labels": y, "attention_mask": mask}
    return score_layers(Echo(), [batch], "layer", **{"channel_dim": -1} | options)["layer"]


def tokens():
    """Sequences padded with NaN on either side, the first of them throughout."""
    x, y, position = torch.randn(24, 7, 3), torch.arange(24) % 3, torch.arange(7)
    mask = (position >= torch.randint(3, (24, 1))) & (position < torch.randint(3, 8, (24, 1)))
    mask[0] = False
    return x.masked_fill(~mask[..., None], torch.nan), y, mask
