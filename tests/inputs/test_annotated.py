"""AnnData and xarray."""

import pickle

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sparse
import xarray as xr

import xfscore
from tests import oracle
from tests.samples import B_LABELS, KINDS, B, peak_bytes, sample, weights_for

# AnnData sets options that pandas has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:The 'mode.chained_assignment' option")


def names(prefix, count):
    return pd.Index([f"{prefix}{i}" for i in range(count)], dtype=object)


def cells(X, y):
    obs = pd.DataFrame({"type": y}, names("cell", X.shape[0]))
    return anndata.AnnData(X, obs, pd.DataFrame(index=names("gene", X.shape[1])))


def on_disk(adata, folder):
    adata.write_h5ad(folder / "cells.h5ad")
    return anndata.read_h5ad(folder / "cells.h5ad", backed="r")


MATRICES = {
    "dense": np.asarray,
    "csr": sp.csr_matrix,
    "csc": sp.csc_array,
    "dask": lambda X: da.from_array(X, chunks=(11, 4)),
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    ("form", "backed"), [*((form, False) for form in MATRICES), ("dense", True), ("csr", True)]
)
def test_anndata_gives_a_series_by_gene(tmp_path, form, backed, name):
    data, weights = sample(), weights_for(40)
    adata = cells(MATRICES[form](data.X), data.y)
    adata = on_disk(adata, tmp_path) if backed else adata
    result = oracle.function(name)(adata, adata.obs["type"], sample_weight=weights)
    data.check(name, result, sample_weight=weights)
    series = result[0] if isinstance(result, tuple) else result
    assert series.index.equals(adata.var_names)


@pytest.mark.parametrize("form", MATRICES)
def test_anndata_by_class_in_a_stream_and_by_the_name_of_a_column(form):
    y = pd.Categorical.from_codes(B_LABELS, ["T", "B"])
    adata = cells(MATRICES[form](np.hstack([B, 0 * B])), y)
    expected = pd.DataFrame([[4.0, 0.0], [-4.0, 0.0]], ["B", "T"], adata.var_names)
    stats = xfscore.ClassStats().update(adata[:2], "type").update(adata[2:], "type")
    by_class = {"per_class": True, "signed": True}
    pd.testing.assert_frame_equal(xfscore.fscore(adata, "type", **by_class), expected)
    pd.testing.assert_frame_equal(stats.fscore(**by_class), expected)
    with pytest.raises(ValueError, match="Column 0 is 'gene1', but it was 'gene0'"):
        stats.update(adata[:, ::-1], "type")


@pytest.mark.parametrize("form", ["dense", "csr", "csc"])
def test_ranks_of_a_backed_anndata(tmp_path, form):
    adata = on_disk(cells(MATRICES[form](np.hstack([B, 0 * B, -B])), B_LABELS), tmp_path)
    assert xfscore.auc(adata, "type").to_dict() == {"gene0": 1, "gene1": 0.5, "gene2": 0}


def test_the_raw_matrix_of_an_anndata():
    adata = cells(np.hstack([B, 0 * B]), B_LABELS)
    adata.raw = adata.copy()
    scores = xfscore.fscore(adata[:, :1].raw, adata.obs["type"])
    assert scores.to_dict() == pytest.approx({"gene0": 4, "gene1": 0})


def test_anndata_with_labels_in_another_order_or_none():
    adata = cells(B, B_LABELS)
    y = adata.obs["type"].iloc[[0, 3, 1, 4, 2, 5]]
    with pytest.raises(ValueError, match=r"different order.*y\.loc\[X\.obs_names\]"):
        xfscore.fscore(adata, y)
    assert list(xfscore.fscore(adata, y.loc[adata.obs_names])) == pytest.approx([4])
    assert list(xfscore.fscore(adata, pd.Series(B_LABELS))) == pytest.approx([4])
    with pytest.raises(ValueError, match=r"y='kind' is not in X\.obs.*\['type'\]"):
        xfscore.fscore(adata, "kind")
    with pytest.raises(ValueError, match="layers"):
        xfscore.fscore(anndata.AnnData(obs=adata.obs), "type")


def test_a_fault_is_named_by_its_gene():
    with pytest.raises(ValueError, match="column 'gene1'"):
        xfscore.fscore(cells(np.hstack([B, B * np.nan]), B_LABELS), "type")


def trials(values):
    """Trials by channels by times."""
    n, channels, times = values.shape
    coordinates = {
        "trial": np.arange(n),
        "channel": names("C", channels),
        "side": ("channel", np.arange(channels) % 2),
        "time": np.arange(times) / 10,
        "onset": (("trial", "time"), np.zeros((n, times))),
        "subject": 7,
    }
    return xr.DataArray(values, coordinates, ("trial", "channel", "time"), name="volts")


def from_file(X, folder, **options):
    X.to_zarr(folder / "X.zarr", consolidated=False, zarr_format=2)
    return xr.open_dataarray(folder / "X.zarr", engine="zarr", consolidated=False, **options)


ARRAYS = {
    "numpy": lambda X, folder: X,
    "dask": lambda X, folder: X.chunk(trial=11, channel=2),
    "file": from_file,
}


@pytest.mark.parametrize("form", ARRAYS)
def test_a_data_array_keeps_its_other_dimensions(tmp_path, form):
    data = sample(40, 12)
    X = ARRAYS[form](trials(data.X.reshape(40, 3, 4)), tmp_path)
    y = xr.DataArray(np.array(["a", "b", "c"])[data.y], X["trial"].coords)
    like = X.isel(trial=0, drop=True).drop_vars("onset")
    for part in xfscore.f_classif(X, y):
        assert part.dims == ("channel", "time")
        assert part.coords.equals(like.coords)
    by_class = xfscore.ClassStats().update(X[:9], y[:9]).update(X[9:], y[9:]).fscore(per_class=True)
    assert by_class.dims == ("class", "channel", "time")
    assert by_class["class"].values.tolist() == ["a", "b", "c"]
    data.check("fscore", by_class.values.reshape(3, -1), per_class=True)


@pytest.mark.parametrize("form", ["numpy", "dask", "file"])
def test_labels_along_two_dimensions_as_a_coordinate(tmp_path, form):
    data, weights = sample(120, 4), weights_for(120)
    X = trials(data.X.reshape(40, 3, 4))
    rows = "trial", "channel"
    X = X.assign_coords(y=(rows, data.y.reshape(40, 3)), weight=(rows, weights.reshape(40, 3)))
    result = xfscore.r_regression(ARRAYS[form](X, tmp_path), "y", sample_weight="weight")
    assert set(result.coords) == {"time", "subject"}
    data.check("r_regression", result.values, sample_weight=weights)


@pytest.mark.slow
def test_a_sparse_data_array():
    X = xr.DataArray(
        sparse.COO(
            np.array([range(6), [0] * 6]), B[:, 0], (6, 2), sorted=True, has_duplicates=False
        )
    )
    assert xfscore.fscore(X, B_LABELS).values == pytest.approx([4, 0])


def test_a_vector_is_one_feature():
    assert xfscore.fscore(xr.DataArray(B[:, 0]), B_LABELS).values == pytest.approx([4])
    assert xfscore.fscore(B, xr.DataArray(B_LABELS)) == pytest.approx([4])


def test_a_dimension_that_is_called_class_already():
    X = xr.DataArray(B, dims=("row", "class"))
    assert xfscore.fscore(X, B_LABELS, per_class=True).dims == ("class_", "class")


def test_dimensions_and_coordinates_must_pair():
    X = trials(np.tile(B[..., None], (1, 6, 6))).assign_coords(y=("trial", B_LABELS))
    with pytest.raises(ValueError, match=r"y has the dimensions.*X\.transpose\('trial', \.\.\.\)"):
        xfscore.fscore(X.transpose("time", ...), X["y"])
    with pytest.raises(ValueError, match=r"sample_weight has the dimensions \('row',\).*Rename"):
        xfscore.fscore(X, B_LABELS, sample_weight=xr.DataArray(np.ones(6), dims="row"))
    y = X["y"][[0, 3, 1, 4, 2, 5]]
    with pytest.raises(ValueError, match=r"different order.*y\.reindex_like\(X\)"):
        xfscore.fscore(X, y)
    with pytest.raises(ValueError, match=r"different order.*y\.loc\[X\.indexes\['trial'\]\]"):
        xfscore.fscore(X, y.to_series())
    np.testing.assert_allclose(xfscore.fscore(X, y.reindex_like(X)), 4)


def test_a_stream_of_data_arrays_keeps_its_axes(tmp_path):
    X = trials(np.tile(B[..., None], (1, 3, 3)))
    stats = pickle.loads(pickle.dumps(xfscore.ClassStats().update(X, B_LABELS)))
    with pytest.raises(ValueError, match=r"dimensions \('time', 'channel'\)"):
        stats.update(X.transpose("trial", "time", "channel"), B_LABELS)
    with pytest.raises(ValueError, match=r"Along 'channel', position 0 is 'C2'"):
        stats.update(X[:, ::-1], B_LABELS)
    bare = xfscore.ClassStats().update(X.values, B_LABELS)
    assert stats.merge(bare).fisher_score().dims == ("channel", "time")
    assert type(bare.merge(stats).fisher_score()) is np.ndarray
    stats.save(tmp_path / "stats.npz")
    resumed = xfscore.ClassStats.load(tmp_path / "stats.npz").update(X, B_LABELS).fisher_score()
    assert resumed.sel(channel="C1", time=0.1) == pytest.approx(6)


def test_a_data_array_in_a_file_is_never_loaded_whole(tmp_path):
    data = sample(12_000, 500)
    X = from_file(xr.DataArray(data.X, name="X").chunk(dim_0=500), tmp_path)
    peak = peak_bytes(lambda: data.check("fscore", xfscore.fscore(X, data.y).values))
    assert peak < X.nbytes / 3
    assert not np.shares_memory(X[:1].data, X[:1].data)


def test_a_dataset_is_refused():
    with pytest.raises(TypeError, match=r"xarray\.Dataset.*to_dataarray\(\)"):
        xfscore.fscore(xr.Dataset({"x": ("row", B[:, 0])}), B_LABELS)
