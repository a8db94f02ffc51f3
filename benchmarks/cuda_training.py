"""Small batches on a CUDA device: updates, the loss and layer scores."""

from functools import partial
from itertools import repeat

import torch

import xfscore
from benchmarks.cuda_inputs import data, given, row, start
from benchmarks.harness import Workload
from benchmarks.layers import parts_by_hand
from benchmarks.resnet import resnet18
from xfscore.torch import fscore_loss, score_layers


def updates(setting, library, n, d, classes):
    """A thousand, so that the time in ms is that of one update in microseconds."""
    X, y = data(setting, n, d, classes)
    stats = xfscore.ClassStats(classes=range(classes))
    total, squares = X.new_zeros(2, classes, X.shape[1])

    def repeated(call):
        for _ in range(setting.size(1000, 2)):
            call()

    def by_hand():
        total.index_add_(0, y, X)
        squares.index_add_(0, y, X * X)

    return {
        "xfscore": partial(repeated, partial(stats.update, *given(library, X, y))),
        "index_add_": partial(repeated, by_hand),
    }


def loss(setting, dtype, **shape):
    """Forward and backward. By hand it is float32, and unchecked."""
    X, y = data(setting, dtype=dtype, **shape)
    X, classes = X.requires_grad_(), int(y.max()) + 1
    count = torch.bincount(y)[:, None]  # Counted here, since it waits for the device.

    def by_hand(X, y):
        between, within = parts_by_hand(X.float(), y, classes, count)
        return ((within + 1e-6) / (between + within + 1e-6)).mean()

    def step(function):
        return lambda: torch.autograd.grad(function(X, y), X)[0]

    unchecked = partial(fscore_loss, classes=range(classes), nan_policy="propagate")
    return {"xfscore": step(unchecked), "checked": step(fscore_loss), "by hand": step(by_hand)}


def layers(setting, layers, n, classes):
    """Twenty batches of n images through ResNet-18."""
    start(setting)
    n, side, batches = setting.size(n, 8), setting.size(224, 32), setting.size(20, 1)
    model = resnet18().to(setting.device).eval()
    x = torch.randn(n, 3, side, side, device=setting.device)
    y = torch.arange(n, device=setting.device) // 2 % classes

    def scored(**options):
        given = repeat((x, y), batches)
        return score_layers(model, given, layers, channel_dim=1, progress=False, **options)

    @torch.no_grad()
    def bare():
        for _ in range(batches):
            model(x)

    known = partial(scored, classes=range(classes))
    return {"xfscore": known, "without classes": scored, "bare sweep": bare}


WORKLOADS = [
    *(
        row(f"1000 updates, {library}", updates, {}, 256, 768, k, library=library, most={"ms": 100})
        for library, k in [("torch", 10), ("torch", 1000), ("CuPy", 10)]
    ),
    *(
        row(f"fscore_loss, {dtype}", loss, {"by hand": 1}, n, d, k, dtype=getattr(torch, dtype))
        for n, d, k in [(256, 768, 10), (8192, 4096, 100)]
        for dtype in ("float32", "bfloat16")
    ),
    *(
        Workload(
            f"score_layers, ResNet-18, {name}, 20 batches of 256, K={k}",
            partial(layers, layers=chosen, n=256, classes=k),
            {"bare sweep": 1 / 1.1},
        )
        for name, chosen, k in [("4 layers", "layer*", 10), ("convolutions", torch.nn.Conv2d, 1000)]
    ),
]  # fmt: skip
