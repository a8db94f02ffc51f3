"""Input on a CUDA device. On the CPU, NumPy stands in for CuPy, to check this code."""

import os
import sys
from functools import partial
from itertools import repeat

import torch

import xfscore
from benchmarks import peers
from benchmarks.harness import Workload
from benchmarks.layers import parts_by_hand
from benchmarks.resnet import resnet18
from xfscore.torch import fscore_loss, score_layers

# A copy reads and writes, so half its time is that of one read at the same bandwidth.
READ = "read at copy bandwidth"
# The host is timed on this share of the rows.
HOST, HOST_SHARE = "host + scikit-learn", 32


def start(setting):
    """A seeded generator, on a device that holds nothing of the workload before."""
    if setting.device == "cuda":
        # SciPy takes CuPy arrays only if it finds this when it is first imported.
        os.environ["SCIPY_ARRAY_API"] = "1"
        torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()
    return torch.Generator(setting.device).manual_seed(0)


def data(setting, n, d, classes, dtype=torch.float32, order="C"):
    """Uniform values in [0, 1) and shuffled labels of equally large classes, as tensors."""
    n, d, classes = setting.size(n, 200), setting.size(d, 20), setting.size(classes, 3)
    random = {"generator": start(setting), "device": setting.device}
    X = torch.rand((n, d) if order == "C" else (d, n), dtype=dtype, **random)
    return X if order == "C" else X.T, torch.randperm(n, **random) % classes


def as_cupy(tensor):
    if tensor.is_cpu:
        return tensor.numpy()
    import cupy

    return cupy.from_dlpack(tensor)


def on_host(score, X, y):
    from sklearn import feature_selection

    return getattr(feature_selection, score)(X.cpu().float().numpy(), y.cpu().numpy())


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
    given = map(as_cupy, (X, y)) if library == "CuPy" else (X, y)
    part = max(len(y) // HOST_SHARE, 20)
    host = {HOST: partial(on_host, "f_classif", X[:part], y[:part])}
    return with_peers(partial(xfscore.fscore, *given), X, y) | host


def other_score(setting, score, **shape):
    X, y = data(setting, **shape)
    target = y + X[:, 0].double() if score is xfscore.f_regression else y
    return {"xfscore": partial(score, X, target), "fscore": partial(xfscore.fscore, X, y)}


def layout(setting, **shape):
    X, y = data(setting, **shape)
    return with_peers(partial(xfscore.fscore, X, y), X, y)


def activations(setting, channels_last, **shape):
    X, y = data(setting, **shape)
    side = setting.size(14, 2)
    images = X.view(len(X), -1, side, side)
    if channels_last:
        images = X.view(len(X), side, side, -1).permute(0, 3, 1, 2)
    return with_peers(partial(xfscore.fscore, images, y), X, y)


def cupy_alone(setting, **shape):
    X, y = map(as_cupy, data(setting, **shape))
    classes = range(int(y.max()) + 1)
    from scipy.stats import f_oneway

    return {
        "xfscore": partial(xfscore.f_classif, X, y, engine="portable"),
        "f_oneway": lambda: f_oneway(*(X[y == label] for label in classes), axis=0),
    }


def sparse(setting, library, n, d, classes):
    """Counts in CSR, with one entry in each hundredth of a row."""
    values, y = data(setting, n, 100, classes)
    from scipy.sparse import csr_matrix
    from sklearn.feature_selection import chi2

    (n, stored), gap = values.shape, setting.size(d // 100, 5)
    index = {"dtype": torch.int32, "device": setting.device}
    columns = (values * gap).int().clamp(max=gap - 1) + torch.arange(stored, **index) * gap
    parts = (values * 1000 % 5).floor().ravel() + 1, columns.ravel()
    parts, shape = (*parts, torch.arange(n + 1, **index) * stored), (n, stored * gap)
    host = csr_matrix(tuple(part.cpu().numpy() for part in parts), shape=shape)
    if library == "torch":
        given = torch.sparse_csr_tensor(*parts[::-1], shape, check_invariants=False), y
    elif setting.device == "cuda":
        import cupyx.scipy.sparse

        given = cupyx.scipy.sparse.csr_matrix(host), as_cupy(y)
    else:
        given = host, as_cupy(y)
    return {
        "xfscore": partial(xfscore.chi2, *given),
        "scikit-learn": partial(chi2, host, y.cpu().numpy()),
    }


def updates(setting, n, d, classes):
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
        "xfscore": partial(repeated, partial(stats.update, X, y)),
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


def row(title, build, targets, n, d, classes, **more):
    build = partial(build, n=n, d=d, classes=classes, **more)
    factors = {READ: 0.5, HOST: HOST_SHARE}
    return Workload(f"{title}, {n} x {d}, K={classes}", build, targets, factors)


IMAGENET = 1_281_167, 2048
HEADLINE = {READ: 0.75, "index_add_": 3, "one-hot matmul": 3, HOST: 100}
AWKWARD = {READ: 0.4, "index_add_": 1, "one-hot matmul": 1}
SCORES = xfscore.f_classif, xfscore.chi2, xfscore.f_regression
TERM_SCORES = xfscore.text.information_gain, xfscore.text.chi_square

WORKLOADS = [
    *(
        row(
            f"fscore, {library}, {dtype}", embeddings, HEADLINE, *IMAGENET, classes,
            library=library, dtype=getattr(torch, dtype),
        )
        for library, dtype in [("torch", "float32"), ("torch", "bfloat16"), ("CuPy", "float32")]
        for classes in (2, 10, 1000)
    ),
    *(
        row(
            f"{score.__name__}, {dtype}", other_score, {"fscore": 1 / 1.5}, *IMAGENET, 1000,
            score=score, dtype=getattr(torch, dtype),
        )
        for score in (*SCORES, *TERM_SCORES)
        for dtype in ("float32", "bfloat16")
    ),
    *(row("narrow", layout, AWKWARD, 50_000_000, 16, classes) for classes in (2, 10)),
    *(row("wide", layout, AWKWARD, 1000, 1_000_000, classes) for classes in (2, 10)),
    *(row("column-major", layout, AWKWARD, *IMAGENET, k, order="F") for k in (2, 10, 1000)),
    row("N-D", activations, AWKWARD, 20_000, 256 * 14 * 14, 10, channels_last=False),
    row("channels last", activations, AWKWARD, 20_000, 256 * 14 * 14, 10, channels_last=True),
    row("CuPy without Triton", cupy_alone, {"f_oneway": 2}, 500_000, 2048, 10),
    *(
        row(f"sparse chi2, {name}", sparse, {"scikit-learn": 20}, 10**6, 100_000, 20, library=name)
        for name in ("torch", "CuPy")
    ),
    *(row("1000 updates (target 100 ms)", updates, {}, 256, 768, k) for k in (10, 1000)),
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
