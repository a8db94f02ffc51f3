"""The rank scores and `markers`."""

import contextlib
import io
from functools import lru_cache, partial

import anndata
import numpy as np
import pandas as pd
import scipy.sparse
import scipy.stats
from sklearn.metrics import roc_auc_score

import xfscore
from benchmarks.harness import Workload

# The slow peers get one column in this many.
SHARE = 25
ILLICO = "illico"
SCANPY, SCIPY, SKLEARN = (
    f"{name} (from 1/{SHARE} of the columns)" for name in ("scanpy", "SciPy", "roc_auc_score")
)

SHAPES = {
    "dense": (50_000, 1000),
    "counts": (50_000, 1000),
    "wide": (200, 200_000),
    "CSR": (100_000, 5000),
    "CSC": (100_000, 5000),
    "small": (150, 4),
    "medium": (1000, 100),
}


@lru_cache(maxsize=1)
def matrix(setting, kind):
    """float32: exponential values; counts of mean 1.5; or 5% of log1p values, of all sizes."""
    rng, (n, d) = np.random.default_rng(0), SHAPES[kind]
    n, d = setting.size(n, 200), setting.size(d, 2 * SHARE)
    if kind not in ("CSR", "CSC"):
        X = rng.standard_exponential((n, d), np.float32)
        return np.floor(2 * X) if kind == "counts" else X
    cells = np.cumsum(rng.geometric(0.05, n * d // 20)) - 1
    cells = cells[cells < n * d]
    indptr = np.searchsorted(cells, np.arange(n + 1) * d).astype(np.int32)
    values = np.log1p(rng.standard_exponential(len(cells), np.float32))
    X = scipy.sparse.csr_matrix((values, (cells % d).astype(np.int32), indptr), (n, d))
    return X.asformat(kind.lower())


def labels(setting, n, n_classes):
    return np.random.default_rng(1).permutation(np.arange(n) % setting.size(n_classes, 20))


def annotated(X, y):
    return anndata.AnnData(X, obs=pd.DataFrame({"y": pd.Categorical(y.astype(str))}))


def beside_illico(setting, kind, n_classes, reference):
    import illico
    import loguru

    loguru.logger.disable("illico")
    X = matrix(setting, kind)
    y = labels(setting, X.shape[0], n_classes)
    data, base = annotated(X, y), None if reference is None else str(reference)

    def theirs():
        with contextlib.redirect_stderr(io.StringIO()):  # Its progress bar.
            threads = xfscore.get_num_threads()
            return illico.asymptotic_wilcoxon(data, False, "y", base, n_threads=threads)

    ours = partial(xfscore.mann_whitney, X, y, per_class=True, reference=reference)
    return {"xfscore": ours, ILLICO: theirs}


def beside_scanpy(setting, kind):
    import scanpy

    X = matrix(setting, kind)
    y = labels(setting, X.shape[0], 20)
    part = annotated(X[:, ::SHARE].copy(), y)
    return {
        "xfscore": partial(xfscore.markers, annotated(X, y), "y", log1p=True, progress=False),
        SCANPY: partial(scanpy.tl.rank_genes_groups, part, "y", method="wilcoxon"),
    }


def scipys(name, X, y):
    if name == "spearman":  # Given a matrix, spearmanr would correlate all pairs of its columns.
        return scipy.stats.pearsonr(*map(partial(scipy.stats.rankdata, axis=0), (X, y[:, None])))
    groups = [X[y == label] for label in np.unique(y)]
    if name == "kruskal":
        return scipy.stats.kruskal(*groups, axis=0)
    return scipy.stats.mannwhitneyu(*groups, method="asymptotic")


def beside_scipy(setting, name, kind, n_classes):
    X = matrix(setting, kind)
    n, is_large = X.shape[0], kind == "dense"
    y = labels(setting, n, n_classes) if n_classes else np.random.default_rng(1).random(n)
    part, calls = X[:, ::SHARE].copy() if is_large else X, {}
    calls["xfscore"] = partial(getattr(xfscore, name), X, y)
    if name == "auc":
        return calls | {SKLEARN: lambda: [roc_auc_score(y, column) for column in part.T]}
    return calls | {SCIPY if is_large else "SciPy": partial(scipys, name, part, y)}


def workload(name, kind, n_classes, detail, build, peer, target):
    form = {"CSR": "CSR 5%, ", "CSC": "CSC 5%, ", "counts": "counts, "}.get(kind, "")
    size = "{} x {}".format(*SHAPES[kind]) + (f", K={n_classes}" if n_classes else "")
    targets = {peer: target}
    factors = {peer: SHARE} if peer in (SCANPY, SCIPY, SKLEARN) else {}
    return Workload(f"{name}, {form}{size}{detail}", partial(build, kind=kind), targets, factors)


def with_illico(kind, n_classes, target, references=(None, 0)):
    for reference in references:
        build = partial(beside_illico, n_classes=n_classes, reference=reference)
        detail = "" if reference is None else ", reference"
        yield workload("mann_whitney", kind, n_classes, detail, build, ILLICO, target)


def with_scipy(name, kind, n_classes, peer, target):
    build = partial(beside_scipy, name=name, n_classes=n_classes)
    return workload(name, kind, n_classes, "", build, peer, target)


WORKLOADS = [
    *with_illico("dense", 20, 4),
    *with_illico("dense", 2000, 2),
    workload("markers", "dense", 20, "", beside_scanpy, SCANPY, 20),
    with_scipy("kruskal", "dense", 20, SCIPY, 10),
    with_scipy("spearman", "dense", 0, SCIPY, 10),
    with_scipy("auc", "dense", 2, SKLEARN, 20),
    *with_illico("counts", 20, 2),
    *with_illico("wide", 2, 2, [None]),
    *with_illico("CSR", 20, 4),
    workload("markers", "CSR", 20, "", beside_scanpy, SCANPY, 20),
    *with_illico("CSC", 20, 4),
    *(
        with_scipy(name, kind, n_classes, "SciPy", 3)
        for kind in ("small", "medium")
        for name, n_classes in (("mann_whitney", 2), ("kruskal", 3), ("spearman", 0))
    ),
]
