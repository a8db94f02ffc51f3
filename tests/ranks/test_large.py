"""Ranks of input that is cut into panels and loads, and that fills the radix sort."""

from functools import cache

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.stats
import torch
import xarray as xr

import xfscore
from tests.backends import DOUBLE, engines_used
from tests.double import counting
from tests.ranks import exact
from tests.ranks.calls import EACH_SCORE, QUICK_LAYOUTS, by_class, score
from tests.samples import ENGINES, peak_bytes, sample, weights_for
from tests.stats.streams import cluster
from xfscore._core import columns
from xfscore._state import dask_columns


@pytest.fixture
def small_panels(monkeypatch):
    """Cuts a small X as a large one would be cut."""
    for name in "_SMALL_LOAD", "_FEWEST_ENTRIES", "_MOST_ENTRIES":
        monkeypatch.setattr(columns, name, 900)
    monkeypatch.setattr(dask_columns, "TASK_ENTRIES", 500)
    monkeypatch.setattr(dask_columns, "STRIP_ENTRIES", 1000)


def expected(name, data, **options):
    weights = np.bincount(data.rows, minlength=len(data.small))
    return exact.exact(name, data.small, data.labels, weights, **options)[..., data.columns]


@pytest.mark.usefixtures("small_panels")
@QUICK_LAYOUTS
@pytest.mark.parametrize("name", ["auc", "kruskal", "spearman"])
def test_many_panels(backend, layout, name):
    data = sample(150, 21, missing=0.03)
    data.small[:, 3], data.small[:, 5] = 0, -data.small[:, 5]
    options = by_class(name) | {"nan_policy": "omit"} | ({"reference": 1} if name == "auc" else {})
    result = score(backend, name, data.X, data.y, layout, **options)
    exact.assert_exact(result, expected(name, data, **options))


@EACH_SCORE
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_numpys_quick_ways_with_weights(name, dtype):
    """So many entries are sorted as keys that hold their positions; integers are counted."""
    data, weights = sample(700, 6, missing=0.05 * (dtype == np.float32)), weights_for(700)
    data.small[:, 1], options = -data.small[:, 1], by_class(name) | {"nan_policy": "omit"}
    function, of_rows = getattr(xfscore, name), np.bincount(data.rows, weights)
    result = function(
        data.array(dtype), data.y, sample_weight=weights, engine="portable", **options
    )
    wanted = exact.exact(name, data.small, data.labels, of_rows, **options)
    exact.assert_exact(result, wanted[..., data.columns])


def unsorted(X, layout):
    """Each entry is stored as two parts, and the entries of a line are in reverse."""
    X = sp.csr_array(X[:, ::-1] if layout == "csr" else X.T[:, ::-1])
    parts = np.stack([X.data - 1, np.ones(X.nnz)], axis=1).ravel()
    X = sp.csr_array((parts, X.shape[1] - 1 - X.indices.repeat(2), 2 * X.indptr), X.shape)
    return X if layout == "csr" else X.T


def with_wide_indices(X):
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


@cache
def wide_sample():
    data = sample(350, 400)
    return data, expected("auc", data, per_class=True)


FORMS = {
    "by column": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "every other column": lambda X: X.repeat(2, axis=1)[:, ::2],
    "big-endian": lambda X: X.astype(">f4"),
    "masked": lambda X: np.ma.masked_array(X.astype(np.int16), False),
    "channels last": lambda X: X.reshape(-1, 20, 20).swapaxes(1, 2).copy().swapaxes(1, 2),
    "frame": lambda X: pd.DataFrame(X).astype({3: "Int32", 7: np.float32}),
    "unsorted CSR": lambda X: unsorted(X, "csr"),
    "unsorted CSC": lambda X: unsorted(X, "csc"),
    "wide indices": lambda X: with_wide_indices(sp.csc_array(X)),
}


@ENGINES
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_x(engine, form, monkeypatch):
    for name in "_SMALL_LOAD", "_FEWEST_ENTRIES", "_MOST_ENTRIES":
        monkeypatch.setattr(columns, name, 9000)
    data, wanted = wide_sample()
    result = xfscore.auc(FORMS[form](data.X), data.y, per_class=True, engine=engine)
    exact.assert_exact(np.reshape(result, (3, -1)), wanted)


@ENGINES
@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_an_index_outside_the_matrix(engine, layout, index):
    X = sp.csr_array(np.ones((6, 4))).asformat(layout)
    X.indices[5] = index
    with pytest.raises(ValueError, match="outside its shape"):
        xfscore.auc(X, np.arange(6) % 2, engine=engine)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("n", [25, 300, 5000, 70_000])
def test_the_radix_sort_on_any_distribution(dtype, n):
    rng = np.random.default_rng(n)
    normal, y = rng.normal(size=n), rng.permutation(np.arange(n) % 3)
    cluster = np.where(rng.random(n) < 0.01, 2.0**62 * rng.random(n), 2**23 + rng.random(n) * 999)
    kinds = [normal * 1e6, rng.poisson(3, n), cluster, np.exp(5 * normal), np.sort(normal) * 2**60]
    X = np.stack([*kinds, -cluster, np.round(normal * 3) * 4096], axis=1).astype(dtype)
    for reference in None, 2:
        options = {"per_class": True, "reference": reference}
        result = xfscore.mann_whitney(X, y, engine="numba", **options)
        exact.assert_exact(result, xfscore.mann_whitney(X, y, engine="portable", **options))
    ranks = scipy.stats.rankdata(X, axis=0)
    wins = ranks[y == 0].sum(axis=0) - (size := np.sum(y == 0)) * (size + 1) / 2
    assert (xfscore.auc(X, y == 0, engine="numba") == wins / (size * (n - size))).all()


@pytest.mark.parametrize("rows", [6, 6000])
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_wide_integers_beside_floats_in_a_table(library, rows):
    order = np.arange(rows)
    data = {"x": order / 2, "time": 2**60 + order, "id": np.uint64(2**63) + order.astype("u8")}
    module = pytest.importorskip(library)
    table = module.table(data) if library == "pyarrow" else module.DataFrame(data)
    assert list(xfscore.auc(table, order >= 3)) == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["dense", "csr", "csc"])
def test_extra_memory_and_threads(layout):
    data = sample(20_000, 800, density=0.5)
    X = data.array(np.float32)
    size = X.nbytes  # Half of the entries take twice the bytes.
    X = X if layout == "dense" else sp.csr_array(X).asformat(layout)
    results = []
    try:
        for threads in 1, 4:
            xfscore.set_num_threads(threads)
            peak = peak_bytes(lambda: results.append(xfscore.kruskal(X, data.y).statistic))
            assert peak < size / 4
    finally:
        xfscore.set_num_threads(None)
    np.testing.assert_array_equal(results[0], results[-1])
    np.testing.assert_allclose(results[0], expected("kruskal", data)[0], rtol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_equal_columns_tie_for_many_targets_whatever_is_beside_them(weighted):
    rng = np.random.default_rng(0)
    X, concepts = rng.integers(9, size=(1000, 65)), rng.random((1000, 12)) < 0.3
    X[:, 32], X[:, 33], X[:, 64] = X[:, 0], rng.integers(10**6, size=1000), X[:, 0]
    options = {"sample_weight": rng.uniform(1, 2, 1000) if weighted else None, "engine": "numba"}
    for values in xfscore.mann_whitney(X, concepts, per_target=True, **options):
        assert (values[:, [32, 64]] == values[:, :1]).all()


@pytest.mark.usefixtures("double")
@EACH_SCORE
def test_x_stays_on_its_device(name):
    data = sample(3000, 20)
    X, y = torch.from_numpy(data.X).to(DOUBLE), torch.from_numpy(data.y).to(DOUBLE)
    with engines_used() as used, counting() as cost:
        getattr(xfscore, name)(X, y, **by_class(name))
    assert used == ["portable"]
    assert cost.downloaded < data.X.nbytes / 5
    assert len(cost.waits) <= 12


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize(
    ("name", "chunks"),
    [("auc", (40, 23)), ("mann_whitney", (150, 2)), ("kruskal", (70, 9)), ("spearman", (40, 23))],
)
def test_dask_is_cut_by_columns(name, chunks):
    data, function, options = sample(150, 23), getattr(xfscore, name), by_class(name)
    X, wanted = da.from_array(data.X, chunks), expected(name, data, **options)
    exact.assert_exact(function(X, da.from_array(data.y, 33), **options), wanted)
    X = X.map_blocks(sp.csr_array)
    exact.assert_exact(function(X, data.y, sample_weight=da.ones(150), **options), wanted)


@pytest.mark.usefixtures("small_panels")
def test_dask_keeps_names_and_axes():
    data = sample(150, 24)
    wanted = expected("auc", data, per_class=True)
    frame = pd.DataFrame(data.X).add_prefix("x").assign(id=range(150))
    labels = dd.from_pandas(pd.DataFrame({"id": range(150), "y": data.y}), 3)
    merged = dd.from_pandas(frame, 4).merge(labels, on="id")
    result = xfscore.auc(merged[list(frame)[:-1]], merged.y, per_class=True)
    exact.assert_exact(result.to_numpy(), wanted)
    assert list(result) == list(frame)[:-1]

    cube = da.from_array(data.X.reshape(150, 6, 4), (50, 4, 3))
    named = xr.DataArray(cube, {"band": list("abcdef")}, ("row", "band", "time"))
    result = xfscore.auc(named, data.y, per_class=True)
    exact.assert_exact(result.to_numpy().reshape(3, -1), wanted)
    assert result.band.to_numpy().tolist() == list("abcdef")

    X = data.X
    X[9, 17] = np.nan
    with pytest.raises(ValueError, match="NaN in column 17"):
        xfscore.kruskal(da.from_array(X, (50, 5)), data.y)


def test_dask_on_workers():
    data = sample(150, 9)
    with cluster(processes=False) as client, client.as_current():
        result = xfscore.kruskal(da.from_array(data.X, (50, 5)), data.y)
    exact.assert_exact(result, expected("kruskal", data))
