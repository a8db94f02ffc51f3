"""Dense input on the host, large and small, in one call and in batches."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn import feature_selection as sklearn

import xfscore
from benchmarks import peers
from benchmarks.harness import Workload


def data(setting, n, d, classes, dtype=np.float32, order="C"):
    """Uniform values in [0, 1), which every score takes, and labels of equally large classes."""
    rng, n, d = np.random.default_rng(0), setting.size(n), setting.size(d, 20)
    X = rng.random(n * d, dtype).reshape((n, d), order=order)
    return X, rng.permutation(np.arange(n) % setting.size(classes, 3))


def large_fscore(setting, library, **shape):
    X, y = data(setting, **shape)
    tensor, labels, classes = torch.from_numpy(X), torch.from_numpy(y), int(y.max()) + 1
    calls = {
        "xfscore": partial(xfscore.fscore, *((tensor, labels) if library == "torch" else (X, y))),
        "scikit-learn": partial(sklearn.f_classif, X, y),
        "index_add_": partial(peers.index_add_fscore, tensor, labels, classes),
        "one-hot matmul": partial(peers.one_hot_fscore, tensor, labels, classes),
        "read once": tensor.sum,
    }
    if classes * len(y) > 2e8:  # The one-hot matrix alone would take gigabytes.
        del calls["one-hot matmul"]
    return calls


def beside_numbagg(setting, **shape):
    import numbagg

    calls = large_fscore(setting, "torch", **shape)
    X, y = (tensor.numpy() for tensor in calls["xfscore"].args)
    count = np.bincount(y)

    def from_groups():
        grouped = {"labels": y, "axis": 0, "num_labels": len(count)}
        mean, variance = numbagg.group_nanmean(X, **grouped), numbagg.group_nanvar(X, **grouped)
        return ((mean - (mean @ count / len(y))[:, None]) ** 2).sum(1) / variance.sum(1)

    return calls | {"numbagg": from_groups}


def beside_scalib(setting, **shape):
    """SCALib's signal-to-noise ratio of int16 traces is `fisher_score` by another name."""
    from scalib.metrics import SNR

    X, y = data(setting, **shape)
    X, y = (X * 1024).astype(np.int16), y.astype(np.uint16)
    classes = int(y.max()) + 1

    def snr():
        sums = SNR(classes)
        sums.fit_u(X, y[:, None])
        return sums.get_snr()[0]

    return {"xfscore": partial(xfscore.fisher_score, X, y), "SCALib": snr}


def drop_in(setting, score, peer=None, wrap=lambda X, y: (X, y), **shape):
    X, y = data(setting, **shape)
    X, y = wrap(X, (y + X[:, 0]).astype(X.dtype) if "regression" in score else y)
    return {
        "xfscore": partial(getattr(xfscore, score), X, y),
        "scikit-learn": partial(getattr(sklearn, peer or score), X, y),
    }


def growth(setting, axis):
    """2 GB against 200 MB."""
    shapes = {"xfscore": [50_000, 1024], "on a tenth": [50_000, 1024]}
    shapes["xfscore"][axis] *= 10
    return {name: partial(xfscore.fscore, *data(setting, *s, 10)) for name, s in shapes.items()}


def frame(X, y, separate=False):
    names = [f"f{j}" for j in range(X.shape[1])]
    columns = {name: X[:, j].copy() for j, name in enumerate(names)}
    return pd.DataFrame(columns, copy=not separate), pd.Series(y).map("class {}".format)


def with_options(setting, *names, **shape):
    clean, y = data(setting, **shape)
    rng, X, options = np.random.default_rng(1), clean, {}
    if "weights" in names:
        options["sample_weight"] = rng.uniform(0.5, 2, len(y))
    if "omit" in names:
        X = np.where(rng.random(X.shape, np.float32) < 0.05, np.float32("nan"), X)
        options["nan_policy"] = "omit"
    if "per_class" in names:
        options["per_class"] = True
    return {
        "xfscore": partial(xfscore.f_classif, X, y, **options),
        "plain xfscore": partial(xfscore.f_classif, clean, y),
        "scikit-learn": partial(sklearn.f_classif, clean, y),
    }


def in_batches(setting, batch, **shape):
    X, y = map(torch.from_numpy, data(setting, **shape))
    batches = list(zip(X.split(batch), y.split(batch), strict=True))

    def stream():
        stats = xfscore.ClassStats()
        for rows, labels in batches:
            stats.update(rows, labels)
        return stats.fscore()

    return {"xfscore": stream, "one call": partial(xfscore.fscore, X, y)}


def updates(setting, classes):
    """100 updates, once every class has been seen."""
    X, y = map(torch.from_numpy, data(setting, 25_600, 768, classes))
    batches = list(zip(X.split(256), y.split(256), strict=True))
    stats = xfscore.ClassStats().update(X, y)

    def ours():
        for rows, labels in batches:
            stats.update(rows, labels)

    def by_hand(total, squares):
        for rows, labels in batches:
            rows = rows.to(total.dtype)
            total.index_add_(0, labels, rows)
            squares.index_add_(0, labels, rows * rows)

    state = torch.zeros(2, int(y.max()) + 1, X.shape[1])
    return {
        "xfscore": ours,
        "index_add_": partial(by_hand, *state),
        "index_add_ in float64": partial(by_hand, *state.double()),
    }


def row(title, build, targets, n, d, classes, **more):
    build = partial(build, n=n, d=d, classes=classes, **more)
    return Workload(f"{title}, {n} x {d}, K={classes}", build, targets)


def large(d, classes):
    """The targets of a large X. Short rows and many classes are allowed more reads."""
    reads = 4 if (d, classes) == (8192, 1000) else 2.5 if d == 16 or classes == 1000 else 1.5
    return {"scikit-learn": 10, "index_add_": 4, "one-hot matmul": 4, "read once": 1 / reads}


FIVE, THREE = {"scikit-learn": 5}, {"scikit-learn": 3}
USUAL = 200_000, 512, 10
fscore = partial(drop_in, score="fscore", peer="f_classif")

WORKLOADS = [
    *(
        row(f"fscore, {library}", large_fscore, large(d, classes), n, d, classes, library=library)
        for n, d in [(200_000, 512), (10_000, 8192), (5_000_000, 16)]
        for classes, library in [(2, "numpy"), (10, "numpy"), (1000, "torch")]
    ),
    row("fscore, torch, all peers", beside_numbagg, {"numbagg": 1}, *USUAL),
    *(row("fisher_score, int16", beside_scalib, {"SCALib": 1}, 200_000, 512, k) for k in (9, 256)),
    Workload("fscore, ten times the rows", partial(growth, axis=0), {"on a tenth": 1 / 12}),
    Workload("fscore, ten times the columns", partial(growth, axis=1), {"on a tenth": 1 / 12}),
    row("fscore, wide", fscore, FIVE, 200, 200_000, 2),
    row("fscore, wide", fscore, FIVE, 200, 200_000, 10),
    row("fscore, column-major", fscore, FIVE, *USUAL, order="F"),
    row("fscore, float64", fscore, FIVE, *USUAL, dtype=np.float64),
    row("f_classif", drop_in, {"scikit-learn": 10}, *USUAL, score="f_classif"),
    row("f_classif, wide", drop_in, FIVE, 200, 200_000, 2, score="f_classif"),
    *(row(s, drop_in, FIVE, *USUAL, score=s) for s in ("chi2", "r_regression", "f_regression")),
    row(
        "f_classif, pandas, string labels",
        drop_in,
        FIVE,
        500_000,
        100,
        10,
        score="f_classif",
        wrap=frame,
    ),
    row(
        "f_classif, pandas by columns, string labels",
        drop_in,
        FIVE,
        500_000,
        100,
        10,
        score="f_classif",
        wrap=partial(frame, separate=True),
    ),
    *(
        row(
            f"f_classif, {name}",
            lambda s, name=name, **shape: with_options(s, name, **shape),
            {"plain xfscore": 0.5},
            *USUAL,
        )
        for name in ("weights", "omit", "per_class")
    ),
    row(
        "f_classif, all three options",
        lambda s, **shape: with_options(s, "weights", "omit", "per_class", **shape),
        {"scikit-learn": 4},
        *USUAL,
    ),
    *(
        row(
            f"small {score}",
            fscore if score == "fscore" else partial(drop_in, score=score),
            THREE,
            *shape,
            dtype=dtype,
        )
        for score in ("fscore", "f_classif", "chi2", "r_regression", "f_regression")
        for *shape, dtype in [
            (150, 4, 3, np.float64),
            (1000, 100, 2, np.float32),
            (1000, 100, 10, np.float64),
        ]
    ),
    row("stream of 4096 rows", in_batches, {"one call": 1 / 1.5}, 102_400, 1024, 10, batch=4096),
    *(
        Workload(
            f"100 updates of 256 x 768, K={k}",
            partial(updates, classes=k),
            {"index_add_ in float64": 1 / 1.5},
        )
        for k in (10, 10_000)
    ),
]
