"""Many targets in one call beside a loop of single calls, and permutation tests."""

from functools import partial
from itertools import repeat

import numpy as np
import scipy.sparse as sp
import torch

import xfscore
from benchmarks.harness import Calls, Setting, Workload
from benchmarks.resnet import resnet18
from xfscore.torch import score_layers


def _normal(n: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n, d), np.float32)


def _loop(function, X, Y, most=None):
    """The calls for the first targets, each of which is at hand as a contiguous vector."""
    columns = np.ascontiguousarray(Y[:, :most].T)
    return lambda: [function(X, y) for y in columns]


def _continuous(setting: Setting) -> Calls:
    X = _normal(setting.size(20_000), setting.size(2000))
    Y = np.random.default_rng(1).standard_normal((len(X), setting.size(100, 20)))
    X64 = X.astype(np.float64)

    def products() -> object:
        blocks = (slice(top, top + 256) for top in range(0, len(X), 256))
        return sum(Y[rows].T @ X[rows].astype(np.float64) for rows in blocks)

    return {
        "xfscore": partial(xfscore.r_regression, X, Y, per_target=True),
        "loop": _loop(xfscore.r_regression, X, Y, 20),
        "bare float64 products": products,
        "one product, X in float64 already": lambda: Y.T @ X64,
    }


def _concepts(setting: Setting) -> Calls:
    X, n_concepts = _normal(setting.size(100_000, 600), setting.size(1024)), setting.size(1000)
    # Five on each row: one from each fifth of the concepts.
    fifth = n_concepts // 5
    on = np.random.default_rng(1).integers(fifth, size=(len(X), 5)) + fifth * np.arange(5)
    Y = sp.csr_array((np.ones(on.size, bool), on.ravel(), np.arange(0, on.size + 1, 5)))
    return {
        "xfscore": partial(xfscore.f_classif, X, Y, per_target=True),
        "loop": _loop(xfscore.f_classif, X, Y[:, :10].toarray()),
    }


def _label_sets(setting: Setting, with_scalib: bool) -> Calls:
    rng, n, n_classes = np.random.default_rng(0), setting.size(200_000), setting.size(256, 4)
    X = rng.integers(-2048, 2048, (n, setting.size(512)), np.int16)
    Y = rng.integers(n_classes, size=(n, 16), dtype=np.uint16)
    ours = {"xfscore": partial(xfscore.fisher_score, X, Y, per_target=True)}
    if not with_scalib:
        return ours | {"loop": _loop(xfscore.fisher_score, X, Y)}
    from scalib.metrics import SNR

    def snr() -> object:
        statistics = SNR(n_classes)
        statistics.fit_u(X, Y)
        return statistics.get_snr()

    return ours | {"SCALib": snr}


def _ranks(setting: Setting) -> Calls:
    X = _normal(setting.size(20_000), setting.size(256))
    Y = np.random.default_rng(1).random((len(X), 100)) < 0.3
    return {
        "xfscore": partial(xfscore.auc, X, Y, per_target=True),
        "loop": _loop(xfscore.auc, X, Y, 5),
    }


def _two_groups(setting: Setting) -> tuple[np.ndarray, np.ndarray]:
    X = _normal(setting.size(200), setting.size(20_000))
    return X, np.arange(len(X)) % 2


def _permutations(setting: Setting) -> Calls:
    from nilearn.mass_univariate import permuted_ols

    (X, y), count = _two_groups(setting), setting.size(999, 9)
    options = {"n_perm": count, "random_state": 0, "verbose": 0}
    return {
        "xfscore": partial(xfscore.permutation_test, xfscore.f_classif, X, y, permutations=count),
        "nilearn": partial(permuted_ols, y[:, None].astype(float), X, **options),
    }


def _permutations_of(setting: Setting, function) -> Calls:
    (X, y), count = _two_groups(setting), setting.size(199, 9)
    shuffled = np.random.default_rng(1).permuted(np.tile(y[:, None], 10), axis=0)
    return {
        "xfscore": partial(xfscore.permutation_test, function, X, y, permutations=count),
        "loop": _loop(function, X, shuffled),
    }


def _layers(setting: Setting) -> Calls:
    torch.manual_seed(0)
    model, side = resnet18().eval(), setting.size(64, 32)
    x = torch.randn(setting.size(32, 8), 3, side, side)
    Y = torch.rand(len(x), 50) < 0.2
    Y[:, 0] = torch.arange(len(x)) % 4 == 0

    def sweep(y, per_target: bool) -> object:
        batches = repeat((x, y), setting.size(5, 2))
        return score_layers(model, batches, "layer*", channel_dim=1, per_target=per_target)

    return {"xfscore": partial(sweep, Y, True), "one concept": partial(sweep, Y[:, 0], False)}


_LABEL_SETS = "per_target, fisher_score, 16 label sets, K=256, 200000 x 512 int16"

WORKLOADS = [
    Workload(
        "per_target, r_regression, 100 targets, 20000 x 2000",
        _continuous,
        {"loop": 4, "bare float64 products": 1 / 1.3},
        {"loop": 100 / 20},
    ),
    Workload(
        "per_target, f_classif, 1000 sparse concepts, 5 on each row, 100000 x 1024",
        _concepts,
        {"loop": 20},
        {"loop": 1000 / 10},
    ),
    Workload(_LABEL_SETS, partial(_label_sets, with_scalib=False), {"loop": 1}),
    Workload(f"{_LABEL_SETS}, beside SNR", partial(_label_sets, with_scalib=True), {"SCALib": 1}),
    Workload("per_target, auc, 100 concepts, 20000 x 256", _ranks, {"loop": 1}, {"loop": 100 / 5}),
    Workload(
        "per_target, score_layers, ResNet-18, 50 concepts, 5 batches of 32 x 64 x 64",
        _layers,
        {"one concept": 1 / 1.2},
    ),
    Workload(
        "permutation_test, f_classif, 999 shuffles, 200 x 20000", _permutations, {"nilearn": 8}
    ),
    *(
        Workload(
            f"permutation_test, {function.__name__}, 199 shuffles, 200 x 20000",
            partial(_permutations_of, function=function),
            {"loop": 1},
            {"loop": 199 / 10},
        )
        for function in (xfscore.welch_t, xfscore.auc)
    ),
]
