"""Random draws of score, container, dtype, layout, labels, options, size and class count.

Each draw is timed beside scikit-learn or SciPy, which gets the same X and y and no options. Where
it cannot take X (N-D, bfloat16, sparse), its time includes the conversion that a user would write.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse
import scipy.stats
import torch
from sklearn import feature_selection as sklearn

import xfscore
from benchmarks import records
from benchmarks.harness import side_by_side


def dense(X):
    return X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)


def on_groups(test, X, y):
    X, (_, codes) = dense(X), np.unique(np.asarray(y), return_inverse=True)
    X = X if X.dtype.itemsize > 2 else X.astype(np.float32)  # SciPy would rank in half precision.
    return test(*(X[codes == code] for code in range(codes.max() + 1)))


def spearman(X, y):
    return sklearn.f_regression(scipy.stats.rankdata(dense(X), axis=0), scipy.stats.rankdata(y))


def mutual_info(X, y):
    return sklearn.mutual_info_classif(dense(X), y)


PEERS = {
    xfscore.fscore: sklearn.f_classif,
    xfscore.fisher_score: sklearn.f_classif,
    xfscore.f_classif: sklearn.f_classif,
    xfscore.chi2: sklearn.chi2,
    xfscore.text.information_gain: sklearn.chi2,
    xfscore.r_regression: sklearn.r_regression,
    xfscore.f_regression: sklearn.f_regression,
    xfscore.welch_t: partial(on_groups, partial(scipy.stats.ttest_ind, equal_var=False)),
    xfscore.mann_whitney: partial(on_groups, scipy.stats.mannwhitneyu),
    xfscore.kruskal: partial(on_groups, scipy.stats.kruskal),
    xfscore.spearman: spearman,
    xfscore.mutual_info: mutual_info,
}
TWO_GROUPS, CONTINUOUS = ["welch_t", "mann_whitney"], ["r_regression", "f_regression", "spearman"]
BY_CLASS = ["fscore", "fisher_score", "f_classif", "chi2"]
# The most entries on which a peer ends in about a second, if that is not all that fit in memory.
MOST_ENTRIES = {
    "welch_t": 3e7,
    "mann_whitney": 3e6,
    "kruskal": 3e6,
    "spearman": 3e6,
    "mutual_info": 5e4,
}
ARRAYS = ["numpy", "torch", "memmap"]
CONTAINERS = [*ARRAYS, "numpy", "torch", "pandas", "polars", "arrow", "csr", "csc", "dask"]
DTYPES = ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64"]
LABELS = {
    "int": lambda y: y,
    "int32 from 1": lambda y: (y + 1).astype(np.int32),
    "gappy": lambda y: y * 1_000_003 - 7,
    "float": lambda y: y.astype(float),
    "str": lambda y: np.array([f"class {c}" for c in range(y.max() + 1)])[y],
    "categorical": lambda y: pd.Series(LABELS["str"](y), dtype="category"),
}


class Draw(NamedTuple):
    score: str
    container: str
    dtype: str
    layout: str
    labels: str
    option: str
    n: int
    d: int
    classes: int


def log_uniform(rng, low, high):
    return round(np.exp(rng.uniform(np.log(low), np.log(max(high, low)))))


def itemsize(dtype):
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


def draw(rng, least, most):
    score, container = rng.choice([f.__name__ for f in PEERS]), rng.choice(CONTAINERS)
    dtypes = [t for t in DTYPES if container == "torch" or t != "bfloat16"]
    dtype = rng.choice([t for t in dtypes if container in (*ARRAYS, "pandas") or t != "float16"])
    layout = rng.choice(["C", "C", "F", "strided", "N-D"]) if container in ARRAYS else "-"
    # The cap keeps scikit-learn's float64 copies within 24 GB of memory.
    entries = min(log_uniform(rng, least, most) // itemsize(dtype), 250_000_000)
    # The peers of these scores densify a sparse X, which has ten times its entries.
    entries = min(entries, int(MOST_ENTRIES.get(score, 1e10)) // (10 if "cs" in container else 1))
    widest = entries // 20 if container not in ("pandas", "polars", "arrow") else entries**0.5
    d = log_uniform(rng, 4, min(widest, 200_000))
    n = max(entries // d, 20)
    # scikit-learn's time, and for chi2 its memory, grow with n K.
    classes = log_uniform(rng, 2, min(10_000, n / 10, 3e8 / n))
    classes = 2 if score in TWO_GROUPS else classes
    options = ["-", "-", "-", "weights", "omit"]
    if score in CONTINUOUS:
        return Draw(score, container, dtype, layout, "-", rng.choice(options), n, d, 1)
    option = rng.choice(options + ["per_class"] * (score in BY_CLASS))
    return Draw(score, container, dtype, layout, rng.choice(list(LABELS)), option, n, d, classes)


def values(rng, case, shape):
    pool = rng.random(min(np.prod(shape), 1_000_003), np.float32)
    pool = pool < 0.3 if case.dtype == "bool" else pool * 100
    return np.resize(
        pool.astype(case.dtype.removeprefix("b") if case.dtype == "bfloat16" else case.dtype), shape
    )


def matrix(rng, case, folder):
    n, d = case.n, case.d
    if case.container in ("csr", "csc"):  # As many entries, in a matrix ten times as wide.
        indices = np.arange(0, 10 * d, 10, dtype=np.int32) + rng.integers(0, 10, (n, d), np.int32)
        parts = values(rng, case, n * d), indices.ravel(), np.arange(n + 1, dtype=np.int32) * d
        return scipy.sparse.csr_array(parts, (n, 10 * d)).asformat(case.container)
    stored = {"F": (d, n), "strided": (n, 2 * d), "N-D": (n, 2, d // 2)}.get(case.layout, (n, d))
    X = values(rng, case, stored)
    if case.container in ("pandas", "polars", "arrow"):
        columns = {f"f{j}": column for j, column in enumerate(X.reshape(d, n))}
        table = {"pandas": partial(pd.DataFrame, copy=False), "polars": pl.DataFrame}
        return table.get(case.container, pa.table)(columns)
    if case.container == "dask":
        return dask.array.from_array(X, chunks=("32MB", -1), name=False)
    if case.container == "memmap":
        np.save(Path(folder) / "X.npy", X)
        X = np.load(Path(folder) / "X.npy", mmap_mode="r")
    if case.container == "torch":
        X = torch.from_numpy(X).to(getattr(torch, case.dtype))
    return X.T if case.layout == "F" else X[:, ::2] if case.layout == "strided" else X


def calls(rng, case, folder):
    X, ours = matrix(rng, case, folder), next(f for f in PEERS if f.__name__ == case.score)
    y = rng.random(case.n)
    y = y if case.labels == "-" else LABELS[case.labels](rng.permutation(case.n) % case.classes)
    options = {
        "weights": {"sample_weight": rng.uniform(1, 2, case.n)},
        "omit": {"nan_policy": "omit"},
        "per_class": {"per_class": True},
    }.get(case.option, {})

    def peer():
        flat = X.reshape(case.n, -1) if case.layout == "N-D" else X
        return PEERS[ours](flat.float() if case.dtype == "bfloat16" else flat, y)

    return {"xfscore": partial(ours, X, y, **options), "peer": peer}


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first draw")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--bytes", type=float, nargs=2, default=(1e3, 1e9), help="least and most")
    parser.add_argument("--budget", type=float, default=0.2, help="seconds for each call")
    parser.add_argument("--csv", type=Path, help="where to write the results")
    options, draws = parser.parse_args(arguments), []
    for seed in range(options.seed, options.seed + options.draws):
        rng = np.random.default_rng(seed)
        case = draw(rng, *options.bytes)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            times = side_by_side(calls(rng, case, folder), budget=options.budget)
        ms, peer_ms = (1e3 * took for took in times.values())
        megabytes = case.n * case.d * itemsize(case.dtype) / 1e6
        figures = {"mb": megabytes, "ms": ms, "peer_ms": peer_ms, "ratio": peer_ms / ms}
        draws.append({"seed": seed, **case._asdict(), **figures})
    draws.sort(key=lambda record: record["ratio"])
    print(pd.DataFrame(draws[:25]).to_string(index=False, float_format="{:.3g}".format))
    if options.csv:
        machine = records.machine()
        records.write(options.csv, [record | machine for record in draws])


if __name__ == "__main__":
    main()
