"""``score_layers`` beside the bare sweep of a model, and gradients beside hand-written torch."""

from functools import partial
from itertools import repeat

import torch

import xfscore
from benchmarks.harness import Calls, Setting, Workload
from benchmarks.resnet import resnet18
from xfscore.torch import fscore_loss, score_layers


def _sweep(setting: Setting, batches: int, side: int) -> Calls:
    torch.manual_seed(0)
    model, side = resnet18().to(setting.device).eval(), setting.size(side, 32)
    x = torch.randn(setting.size(16, 8), 3, side, side, device=setting.device)
    y, batches = torch.arange(len(x), device=setting.device) % 4, setting.size(batches, 2)

    @torch.no_grad()
    def bare() -> None:
        for _ in range(batches):
            model(x)

    def scored() -> object:
        return score_layers(model, repeat((x, y), batches), "layer*", channel_dim=1, progress=False)

    return {"xfscore": scored, "bare sweep": bare}


def _first_block(setting: Setting, batches: int) -> Calls:
    """GPT-2's architecture with random weights, which take as long as trained ones."""
    from transformers import GPT2Config, GPT2Model

    torch.manual_seed(0)
    config = GPT2Config(n_embd=setting.size(768, 24), use_cache=False)
    model = GPT2Model(config).to(setting.device).eval()
    x = torch.randint(config.vocab_size, (4, 16), device=setting.device)
    y, batches = torch.arange(4, device=setting.device) % 2, setting.size(batches, 2)

    def scored(layer: str) -> object:
        return score_layers(model, repeat((x, y), batches), layer, channel_dim=-1, progress=False)

    return {"xfscore": partial(scored, "h.0"), "full sweep": partial(scored, "ln_f")}


def parts_by_hand(X, y, classes, count=None):
    """B and W as users write them: in float32, unchecked, and with the classes known."""
    count = torch.bincount(y, minlength=classes)[:, None] if count is None else count
    zeros = X.new_zeros(classes, X.shape[1])
    mean = zeros.index_add(0, y, X) / count
    scatter = zeros.index_add(0, y, X * X) - count * mean * mean
    between = (mean - (count * mean).sum(0) / len(X)).square().sum(0)
    return between, (scatter / (count - 1)).sum(0)


def _gradient(setting: Setting, n: int, d: int, classes: int, as_loss: bool) -> Calls:
    torch.manual_seed(0)
    X = torch.randn(setting.size(n), setting.size(d), device=setting.device, requires_grad=True)
    classes = setting.size(classes, 10)
    y = (torch.randperm(len(X)) % classes).to(setting.device)

    def ours() -> object:
        return torch.autograd.grad(fscore_loss(X, y) if as_loss else xfscore.fscore(X, y).sum(), X)

    def by_hand() -> object:
        between, within = parts_by_hand(X, y, classes)
        if as_loss:
            return torch.autograd.grad(((within + 1e-6) / (between + within + 1e-6)).mean(), X)
        return torch.autograd.grad((between / within).sum(), X)

    return {"xfscore": ours, "torch by hand": by_hand}


_WITHIN_A_TENTH = {"bare sweep": 1 / 1.1}

WORKLOADS = [
    Workload(
        "score_layers, ResNet-18, 4 layers, 2 batches of 16 x 224 x 224",
        partial(_sweep, batches=2, side=224),
        _WITHIN_A_TENTH,
    ),
    # The peak memory of these two should be the same.
    *(
        Workload(
            f"score_layers, ResNet-18, 4 layers, {batches} batches of 16 x 64 x 64",
            partial(_sweep, batches=batches, side=64),
            _WITHIN_A_TENTH,
        )
        for batches in (5, 50)
    ),
    Workload(
        "score_layers, first block of GPT-2, 16 batches of 4 x 16 tokens",
        partial(_first_block, batches=16),
        {"full sweep": 4},
    ),
    *(
        Workload(
            f"{name} forward and backward, {n:,} x {d:,}, K = {classes}",
            partial(_gradient, n=n, d=d, classes=classes, as_loss=name == "fscore_loss"),
            {"torch by hand": 1},
        )
        for name, n, d, classes in [
            ("fscore", 100_000, 512, 10),
            ("fscore_loss", 4096, 1024, 10),
            ("fscore_loss", 256, 768, 100),
            ("fscore_loss", 256, 768, 10),
            ("fscore_loss", 256, 512, 10),
            ("fscore_loss", 64, 256, 10),
        ]
    ),
]
