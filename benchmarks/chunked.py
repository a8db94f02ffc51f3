"""Input that is not in memory at once: Dask arrays, memory maps and streams."""

import tempfile
from functools import partial

import dask
import dask.array as da
import numpy as np
import scipy.sparse
from sklearn import feature_selection as sklearn

import xfscore
from benchmarks import peers
from benchmarks.dense import data
from benchmarks.harness import Workload


def one_hot(X, y, classes):
    """Sums and squares as matrix products, in X's precision."""
    member = (y[:, None] == np.arange(classes)).astype(X.dtype)
    count, total, squares = dask.compute(member.sum(0)[:, None], member.T @ X, member.T @ (X * X))
    return peers._fscore(count, total, squares)


def dense(setting, chunks, **shape):
    X, y = data(setting, **shape)
    classes, rows = int(y.max()) + 1, setting.size(chunks[0], 20)
    X, y = da.from_array(X, (rows, chunks[1]), name=False), da.from_array(y, rows)
    return {
        "xfscore": partial(xfscore.fscore, X, y),
        "Dask one-hot matmul": partial(one_hot, X, y, classes),
        "scikit-learn": partial(sklearn.f_classif, X, y),
        "Dask, read once": X.sum().compute,
    }


def sparse(setting):
    rng, shape = np.random.default_rng(0), (setting.size(25_000, 20), setting.size(50_000))
    chunk = scipy.sparse.random_array(shape, density=0.002, format="csr", rng=rng)
    chunk = scipy.sparse.csr_matrix(chunk)
    X = da.concatenate([da.from_array(chunk, -1, name=False, asarray=False) for _ in range(8)])
    y = rng.integers(10, size=X.shape[0])
    return {
        "xfscore": partial(xfscore.chi2, X, y),
        "scikit-learn": lambda: sklearn.chi2(X.compute(), y),
    }


def loaded(setting, times):
    """Each chunk is made when it is read, as from a store."""
    block, labels = data(setting, 20_000, 512, 10)

    def lazy(values):
        chunks = ((len(values),) * 10 * times, *values.shape[1:])
        return da.map_blocks(lambda: values.copy(), chunks=chunks, meta=values[:0])

    X, y = lazy(block), lazy(labels)
    return {"xfscore": partial(xfscore.fscore, X, y), "Dask, read once": X.sum().compute}


def mapped(setting, times):
    """The map stays open, so that its pages, which the system can drop, are not counted."""
    block, labels = data(setting, 20_000, 512, 10)
    with tempfile.TemporaryFile() as file:
        for _ in range(10 * times):
            file.write(block)
        file.flush()
        X = np.memmap(file, block.dtype, "r").reshape(-1, block.shape[1])
    return {"xfscore": partial(xfscore.fscore, X, np.tile(labels, 10 * times))}


def streamed(setting, times):
    block, labels = data(setting, 4096, 512, 10)

    def stream():
        stats = xfscore.ClassStats()
        for _ in range(50 * times):
            stats.update(block, labels)
        return stats.fscore()

    return {"xfscore": stream}


def latents(setting, kind, layout):
    """A sparse autoencoder's top 32 latents. The time includes the summing of waiting batches."""
    import torch

    rng, classes = np.random.default_rng(0), setting.size(100, 3)
    n, d = setting.size(2048), setting.size(2**17, 256)
    batches = []
    for _ in range(setting.size(20, 2)):
        columns = np.arange(32) * (d // 32) + rng.integers(d // 32, size=(n, 32))
        values = rng.exponential(size=n * 32).astype(np.float32)
        X = scipy.sparse.csr_array((values, columns.ravel(), np.arange(n + 1) * 32), (n, d))
        X.sum_duplicates()
        y = rng.integers(classes, size=n)
        parts = [torch.from_numpy(part) for part in (columns, values, y)]
        if layout != "SciPy":
            coordinates = torch.from_numpy(np.stack(X.tocoo().coords)).long()
            X = torch.sparse_coo_tensor(
                coordinates, parts[1], (n, d), is_coalesced=True, check_invariants=True
            )
        batches.append((X, y, parts))
    batches *= setting.size(LATENT_BATCHES, 2) // len(batches)

    def stream():
        stats = kind()
        for X, y, _ in batches:
            stats.update(X, y)
        return stats.count

    def index_add():
        sums = torch.zeros((3, classes * d), dtype=torch.float64)
        for _, _, (columns, values, y) in batches:
            cells, x = (y[:, None] * d + columns).ravel(), values.double()
            for field, terms in zip(sums, (x, x * x, (x > 0).double()), strict=True):
                field.index_add_(0, cells, terms)
        return sums

    return {"xfscore": stream, "three index_add_": index_add}


LATENT_BATCHES = 600
FASTER = dict.fromkeys(["Dask one-hot matmul", "scikit-learn"], 1)

WORKLOADS = [
    *(
        Workload(
            f"fscore, Dask, 200000 x 512 in {chunks[0]} x {chunks[1]}, K={classes}",
            partial(dense, chunks=chunks, n=200_000, d=512, classes=classes),
            FASTER,
        )
        for chunks, classes in [((25_000, 512), 10), ((25_000, 512), 200), ((5000, 128), 10)]
    ),
    Workload("chi2, Dask, CSR 200000 x 50000 in 8, K=10", sparse, {"scikit-learn": 1}),
    *(
        Workload(
            f"{kind.__name__}, {LATENT_BATCHES} {layout} batches, 2048 x 32 of 131072, K=100",
            partial(latents, kind=kind, layout=layout),
            {"three index_add_": 1 / 2},
        )
        for kind, layout in [(xfscore.ClassStats, "torch COO"), (xfscore.CountStats, "SciPy")]
    ),
    # The peak memory of each pair should be the same.
    *(
        Workload(f"fscore, {title}, {rows * times} x 512, K=10", partial(build, times=times))
        for title, build, rows in [
            ("Dask from a store", loaded, 200_000),
            ("memory map", mapped, 200_000),
            ("stream", streamed, 204_800),
        ]
        for times in (1, 10)
    ),
]
