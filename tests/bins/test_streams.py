"""`BinnedStats` and `bin_edges`."""

import io
import json
import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import xfscore
from tests.backends import engines_used
from tests.bins import exact
from tests.bins.calls import sample
from tests.ranks.calls import LAYOUTS, stored
from tests.samples import ENGINES
from xfscore import BinnedStats, bin_edges


def counted(X, y, edges, weights=None):
    """The counts by class, bin and feature, with NaN in a last bin."""
    n_bins = max(map(len, edges)) + 2
    counts = np.zeros((y.max() + 1, n_bins, X.shape[1]))
    for (i, j), value in np.ndenumerate(X):
        found = -1 if value != value else sum(value.item() > float(edge) for edge in edges[j])
        counts[y[i], found, j] += 1 if weights is None else weights[i]
    return counts


@LAYOUTS
@pytest.mark.parametrize(
    ("name", "nan_policy"), list(zip(exact.SCORES, ["omit", "propagate", "bin"], strict=True))
)
def test_a_stream_with_the_edges_of_all_rows_equals_one_call(backend, layout, name, nan_policy):
    X, y = sample(missing=True)
    order, weights = y.argsort()[::-1], np.arange(120) % 3 + 0.0
    edges = bin_edges(stored(backend, X, layout), 6, sample_weight=weights)
    stats = BinnedStats(edges, nan_policy=nan_policy, engine=backend.engine)
    with engines_used() as used:
        for rows in np.array_split(order, 3):
            stats.update(stored(backend, X[rows], layout), y[rows], sample_weight=weights[rows])
    assert set(used) == {backend.engine}
    counts = counted(X, y, edges, weights)[:, : None if nan_policy == "bin" else -1]
    np.testing.assert_array_equal(backend.result(stats.counts), counts)
    np.testing.assert_array_equal(backend.result(stats.count), counts.sum(axis=1))
    wanted = exact.exact(name, X, y, sample_weight=weights, nan_policy=nan_policy, bins=6)
    exact.assert_exact(backend.result(getattr(stats, name)()), wanted, backend.tolerance)


@ENGINES
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i8"])
@pytest.mark.parametrize(
    "edges",
    [[], [1, 2, 3], [-2, -1, 0, 1], [0.1, 2, 2, 2.7, 1e300], [-np.inf, 3], np.arange(200) / 41],
    ids=lambda edges: str(len(edges)),
)
def test_a_value_on_an_edge_belongs_to_the_bin_below(engine, dtype, edges):
    X = np.random.default_rng(0).choice([0, 0.1, 1, 2, 2.7, 3, 4, 250], (40, 9)).astype(dtype)
    y = np.arange(40) % 2
    for given in X, sp.csr_array(X):
        stats = BinnedStats(edges, engine=engine).update(given, y)
        np.testing.assert_array_equal(stats.counts, counted(X, y, [edges] * 9)[:, :-1])


def test_edges_do_not_depend_on_the_container():
    X, _ = sample(missing=True)
    wanted = bin_edges(X, 5)
    assert [len(own) for own in wanted[-2:]] == [0, 0]
    assert len(wanted[0]) == 4
    for same in pd.DataFrame(X), sp.csr_array(X), torch.tensor(X), da.from_array(X, 50), X[::-1]:
        assert list(map(list, bin_edges(same, 5))) == list(map(list, wanted))


@pytest.mark.parametrize("options", [{"per_class": True}, {"per_class": True, "reference": 1}, {}])
def test_auc_ties_the_values_of_a_bin(options):
    X, y = sample(missing=True)
    y, edges = y if options else y % 2, [-1, 0, 0.5, 3]
    bins = np.where(np.isnan(X), np.nan, np.searchsorted(edges, X))
    stats = BinnedStats(edges, nan_policy="omit").update(X, y)
    wanted = xfscore.auc(bins, y, nan_policy="omit", **options)
    np.testing.assert_allclose(stats.auc(**options), wanted, atol=1e-12)


def test_each_feature_keeps_its_edges_in_dask_on_disk_and_channels_last(tmp_path):
    import h5py

    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6000, 2, 3, 4)) + np.arange(24).reshape(2, 3, 4), np.arange(6000) % 2
    edges = bin_edges(X[:99], 4)
    channels_last = torch.tensor(X).contiguous(memory_format=torch.channels_last)
    np.testing.assert_array_equal(bin_edges(channels_last, 4), bin_edges(X, 4))
    bins = np.stack(
        [np.searchsorted(e, x) for e, x in zip(edges, X.reshape(-1, 24).T, strict=True)]
    )
    wanted = [[((bins == b) & (y == c)).sum(axis=1) for b in range(4)] for c in range(2)]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        on_disk = file.create_dataset("X", data=X, chunks=(3000, 1, 3, 4))
        for same in X, da.from_array(X, (2500, 1, 2, 4)), on_disk, channels_last:
            counts = np.asarray(BinnedStats(edges).update(same, y).counts)
            np.testing.assert_array_equal(counts, np.reshape(wanted, (2, 4, 2, 3, 4)))


def test_many_small_sparse_batches():
    X, y = sample()
    stats = BinnedStats(edges := bin_edges(X))
    for rows in np.array_split(np.arange(120), 20):
        stats.update(sp.csr_array(X[rows]), y[rows])
    np.testing.assert_array_equal(stats.counts, counted(X, y, edges)[:, :-1])
    with pytest.raises(ValueError, match="NaN or nulls in columns 0, 1"):
        stats.update(sp.csr_array(X[:2] * np.nan), y[:2])


def test_many_targets():
    X, y = sample()
    Y, edges = np.stack([y == 0, y == 1, y > 5], axis=1), bin_edges(X)
    stats = BinnedStats(edges, per_target=True).update(X[:50], Y[:50]).update(X[50:], Y[50:])
    np.testing.assert_allclose(stats.cramers_v(), xfscore.cramers_v(X, Y, per_target=True))
    np.testing.assert_allclose(stats.mutual_info(), xfscore.mutual_info(X, Y, per_target=True))
    np.testing.assert_array_equal(stats.counts[1], counted(X, Y[:, 1] * 1, edges)[:, :-1])
    np.testing.assert_allclose(stats.auc()[0], BinnedStats(edges).update(X, Y[:, 0]).auc())
    assert (stats.auc()[2] == 0.5).all()


def copies(stats):
    stats.save(file := io.BytesIO())
    yield BinnedStats.load(io.BytesIO(file.getvalue()))
    torch.save(stats.state_dict(), file := io.BytesIO())
    other = BinnedStats([0])
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    yield other
    yield pickle.loads(pickle.dumps(stats))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("nan_policy", ["omit", "bin"])
def test_saved_merged_and_continued(shared, nan_policy):
    X, y = sample(missing=True)
    table, edges = pd.DataFrame(X).add_prefix("x"), [0.0, 1.5] if shared else bin_edges(X)
    whole = BinnedStats(edges, nan_policy=nan_policy).update(table, y)
    first = BinnedStats(edges, nan_policy=nan_policy).update(table[y < 1], y[y < 1])
    for rest, again in zip(
        copies(BinnedStats(edges, nan_policy=nan_policy)), copies(first), strict=True
    ):
        total = again.merge(rest.update(table[y >= 1], y[y >= 1]))
        np.testing.assert_array_equal(total.counts, whole.counts)
        pd.testing.assert_series_equal(total.mutual_info(), whole.mutual_info())
        np.testing.assert_equal(total.edges, edges)


def test_a_file_of_format_1():
    stats = BinnedStats.load(Path(__file__).parents[1] / "stats" / "format-1" / "binned.npz")
    np.testing.assert_equal(stats.edges, [[2, 5], [0.5]])
    assert stats.classes.tolist() == ["high", "low"]
    assert stats.counts.T.tolist() == [
        [[0, 2], [1, 1], [2, 0], [0, 0]],
        [[0, 2], [2, 0], [0, 0], [1, 1]],
    ]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("edges", lambda edges: edges[:, ::-1], "sorted"),
        ("edges", lambda edges: edges[:1], "X has 2 features"),
        ("edges", lambda edges: edges[:, :1], "in_bins is float64 of shape"),
        ("in_bins", lambda counts: counts * 2, "contradict"),
        ("in_bins", lambda counts: counts[:, ::-1], "counts NaN"),
    ],
)
def test_files_that_no_data_gives_are_refused(name, change, message):
    arrays = BinnedStats([[1, 2], [1, 3]]).update([[1, 2], [3, 4]], [0, 1]).state_dict()
    assert json.loads(arrays["metadata"].numpy().tobytes())["version"] == 1
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        BinnedStats([0]).load_state_dict(arrays | {name: change(arrays[name].numpy())})


def test_refusals():
    X, y = sample()
    for edges in [2, 1], [0, np.nan], [[0], [2, 1]]:
        with pytest.raises(ValueError, match="sorted, without NaN"):
            BinnedStats(edges)
    with pytest.raises(TypeError, match="bin_edges"):
        BinnedStats(16)
    for given in X, da.from_array(X, 5):
        with pytest.raises(ValueError, match=r"X has 11 features, but edges .* each of 2"):
            BinnedStats([[0], [1]]).update(given, y)
    with pytest.raises(ValueError, match="different edges"):
        BinnedStats([0]).merge(BinnedStats([1]))
    with pytest.raises(TypeError, match="real numbers"):
        bin_edges(pd.DataFrame({"a": ["x", "y"]}))
