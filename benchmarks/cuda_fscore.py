"""``fscore`` on a CUDA device, in each layout, beside the bandwidth and hand-written torch."""

from functools import partial

import torch

import xfscore
from benchmarks import peers
from benchmarks.cuda_inputs import IMAGENET, LARGE, SUMS_MEMORY, data, given, row

# A copy reads and writes, so half its time is that of one read at the same bandwidth.
READ = "read at copy bandwidth"
# The host is timed on this share of the rows.
HOST, HOST_SHARE = "host + scikit-learn", 32


def on_host(X, y):
    from sklearn.feature_selection import f_classif

    return f_classif(X.cpu().float().numpy(), y.cpu().numpy())


def with_peers(ours, X, y):
    classes = int(y.max()) + 1
    return {
        "xfscore": ours,
        READ: partial(torch.empty_like(X).copy_, X),
        "index_add_": partial(peers.index_add_fscore, X, y, classes),
        "one-hot matmul": partial(peers.one_hot_fscore, X, y, classes),
    }


def embeddings(setting, library, **shape):
    X, y = data(setting, **shape)
    part = max(len(y) // HOST_SHARE, 20)
    host = {HOST: partial(on_host, X[:part], y[:part])}
    return with_peers(partial(xfscore.fscore, *given(library, X, y)), X, y) | host


def layout(setting, library="torch", **shape):
    X, y = data(setting, **shape)
    return with_peers(partial(xfscore.fscore, *given(library, X, y)), X, y)


def activations(setting, channels_last, **shape):
    X, y = data(setting, **shape)
    side = setting.size(14, 2)
    images = X.view(len(X), -1, side, side)
    if channels_last:
        images = X.view(len(X), side, side, -1).permute(0, 3, 1, 2)
    return with_peers(partial(xfscore.fscore, images, y), X, y)


def cupy_alone(setting, **shape):
    X, y = given("CuPy", *data(setting, **shape))
    classes = range(int(y.max()) + 1)
    from scipy.stats import f_oneway

    return {
        "xfscore": partial(xfscore.f_classif, X, y, engine="portable"),
        "f_oneway": lambda: f_oneway(*(X[y == label] for label in classes), axis=0),
    }


fscore_row = partial(row, memory=SUMS_MEMORY, factors={READ: 0.5, HOST: HOST_SHARE})
HEADLINE = {READ: 0.75, "index_add_": 3, "one-hot matmul": 3, HOST: 100}
AWKWARD = {READ: 0.4, "index_add_": 1, "one-hot matmul": 1}
NARROW, WIDE, IMAGES = (50_000_000, 16), (1000, 1_000_000), (20_000, 256 * 14 * 14)

WORKLOADS = [
    *(
        fscore_row(
            f"fscore, {library}, {dtype}", embeddings, HEADLINE, *IMAGENET, classes,
            library=library, dtype=getattr(torch, dtype),
        )
        for library, dtype in [("torch", "float32"), ("torch", "bfloat16"), ("CuPy", "float32")]
        for classes in (2, 10, 1000)
    ),
    *(
        fscore_row("column-major", layout, AWKWARD, *LARGE, classes, order="F")
        for classes in (2, 5, 8, 12, 1000)
    ),
    fscore_row("column-major, CuPy", layout, AWKWARD, *LARGE, 10, order="F", library="CuPy"),
    *(fscore_row("narrow", layout, AWKWARD, *NARROW, classes) for classes in (2, 10)),
    *(fscore_row("wide", layout, AWKWARD, *WIDE, classes) for classes in (2, 10)),
    fscore_row("N-D", activations, AWKWARD, *IMAGES, 10, channels_last=False),
    fscore_row("channels last", activations, AWKWARD, *IMAGES, 10, channels_last=True),
    fscore_row("CuPy without Triton", cupy_alone, {"f_oneway": 2}, *LARGE, 10),
]  # fmt: skip
