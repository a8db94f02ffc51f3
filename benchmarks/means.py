"""Scores of means of two groups, and in the settings that are hard on them."""

from functools import partial

import scipy.stats
import torch

import xfscore
from benchmarks.dense import data
from benchmarks.harness import Workload


def welch(setting, n, d):
    X, y = data(setting, n, d, 2)
    y = y % 2
    return {
        "xfscore": partial(xfscore.welch_t, X, y),
        "SciPy": lambda: scipy.stats.ttest_ind(X[y == 1], X[y == 0], equal_var=False),
    }


def after_torch(setting):
    """Products on torch's threads and scores in turns, against one kind after the other."""
    X, y = map(torch.from_numpy, data(setting, 128, 512, 10))
    weights = torch.randn(X.shape[1], X.shape[1])

    def steps(work):
        for _ in range(setting.size(50, 1)):
            work()
            xfscore.fscore(X, y)

    def product():
        return X @ weights

    def apart():
        for _ in range(setting.size(50, 1)):
            product()
        steps(lambda: None)

    return {"xfscore": partial(steps, product), "xfscore after all products": apart}


def many_allowed_classes(setting):
    X, y = data(setting, 3200, 64, 100)

    def updates(stats):
        for start in range(0, len(X), 32):
            stats.update(X[start : start + 32], y[start : start + 32])

    allowed = {"xfscore": setting.size(1_000_000), "xfscore with 100 allowed": 100}
    return {
        name: partial(updates, xfscore.ClassStats(classes=range(size), engine="numba"))
        for name, size in allowed.items()
    }


def by_class(setting):
    X, y = data(setting, 10_000, 8192, 1000)
    return {
        "xfscore": partial(xfscore.fscore, X, y, per_class=True),
        "xfscore without per_class": partial(xfscore.fscore, X, y),
    }


def merging(setting):
    """Each side has met the classes in an order of its own. The result takes 197 MB."""
    X, y = data(setting, 4000, 8192, 1000)
    first, second = xfscore.ClassStats(), xfscore.ClassStats()
    for start in range(0, len(X), 20):
        (first if start % 40 else second).update(X[start : start + 20], y[start : start + 20])
    return {"xfscore": partial(first.merge, second)}


WORKLOADS = [
    Workload("welch_t, 200000 x 512", partial(welch, n=200_000, d=512), {"SciPy": 1}),
    Workload("small welch_t, 150 x 4", partial(welch, n=150, d=4), {"SciPy": 3}),
    Workload(
        "50 fscores of 128 x 512, each after a torch product",
        after_torch,
        {"xfscore after all products": 1 / 1.5},
    ),
    Workload(
        "100 updates of 32 x 64, a million classes allowed",
        many_allowed_classes,
        {"xfscore with 100 allowed": 1 / 1.2},
    ),
    Workload("fscore, per_class, 10000 x 8192, K=1000", by_class),
    Workload("merge, 8192 features, K=1000", merging),
]
