"""Tables of mixed columns: the scores, `rank`, its picture, and the selectors."""

import datetime as dt
import tracemalloc
from decimal import Decimal
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import scipy.stats
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mutual_info_score

import xfscore
import xfscore.plot
from tests.backends import engines_used
from tests.bins import exact
from tests.bins.calls import sample
from tests.samples import ENGINES
from xfscore.selection import SelectByRedundancy, SelectByScore, SelectByValidation
from xfscore.torch import score_layers

N = 90
rng = np.random.default_rng(0)
Y = rng.integers(3, size=N)
# About 40 distinct values, which the columns below hold in the same order or as levels.
V = rng.integers(20, size=N) * (1 + Y)
IS_NULL = rng.random(N) < 0.1 * (1 + Y)
DAY = dt.datetime(2024, 1, 1)

# For each column: its kind, a value for each number, and its Arrow type.
COLUMNS = {
    "float": ("number", lambda v: v / 7, pa.float64()),
    "single": ("number", lambda v: v / 4, pa.float32()),
    "small": ("number", int, pa.int8()),
    "huge": ("number", lambda v: 2**62 + v, pa.int64()),
    "spread": ("number", lambda v: 2**64 - 60 + v if v else 0, pa.uint64()),
    "decimal": ("number", lambda v: Decimal(10**18 + v) / 100, pa.decimal128(30, 2)),
    "date": ("date", lambda v: (DAY + dt.timedelta(v)).date(), pa.date32()),
    "time": ("date", lambda v: dt.time(1, v), pa.time64("us")),
    "instant": ("date", lambda v: DAY + dt.timedelta(microseconds=v), pa.timestamp("ns")),
    "zoned": ("date", lambda v: DAY.replace(minute=v, tzinfo=dt.UTC), pa.timestamp("us", "UTC")),
    "duration": ("duration", lambda v: dt.timedelta(v), pa.duration("us")),
    "text": ("text", lambda v: f"level {v}", pa.string()),
    "bytes": ("text", lambda v: bytes([v]), pa.binary()),
    "category": ("category", str, pa.dictionary(pa.int32(), pa.string())),
    "flag": ("boolean", lambda v: v > 20, pa.bool_()),
}
NULLABLE = {pa.int8(): pd.Int8Dtype(), pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
CONTAINERS = {
    "arrow": lambda table: pa.concat_tables([table[:40], table[40:]]),
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(types_mapper=NULLABLE.get),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


def mixed(nulls=True):
    def column(convert, kind):
        pairs = zip(V.tolist(), IS_NULL, strict=True)
        return pa.array([None if null and nulls else convert(v) for v, null in pairs], kind)

    return pa.table({name: column(*rest) for name, (_, *rest) in COLUMNS.items()})


def expected(name, nulls=True, **options):
    X = np.stack([V > 20 if name == "flag" else V for name in COLUMNS], axis=1).astype(float)
    X[IS_NULL & nulls] = np.nan
    is_levels = [kind in ("text", "category") for kind, *_ in COLUMNS.values()]
    return exact.exact(name, X, Y, categorical=is_levels, **options)


@ENGINES
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("nan_policy", ["raise", "bin", "omit"])
def test_columns_of_every_kind(engine, container, nan_policy):
    nulls = nan_policy != "raise"
    with engines_used() as used:
        table = CONTAINERS[container](mixed(nulls))
        result = xfscore.gain_ratio(table, Y, nan_policy=nan_policy, engine=engine, adjusted=False)
    assert used == [engine]
    exact.assert_exact(result, expected("gain_ratio", nulls, nan_policy=nan_policy, adjusted=False))
    if "pandas" in container:
        assert result.index.tolist() == list(COLUMNS)


def test_other_columns_of_pandas():
    table = pd.DataFrame(
        {
            "period": pd.period_range("2020-01", periods=60, freq="M")[V],
            "objects": pd.Series([int(v) if v % 2 else float(v) for v in V], dtype=object),
            "sparse": pd.arrays.SparseArray(V),
            "nullable": pd.array(V / 3, "Float32"),
            "intervals": pd.interval_range(0, 60)[V],
            "codes": pd.Categorical(V, range(70)),
            "mixture": [int(v) if v else "?" for v in V],
        }
    )
    levels = [False] * 4 + [True] * 3
    wanted = exact.exact("mutual_info", np.stack([V] * 7, 1), Y, categorical=levels, adjusted=False)
    exact.assert_exact(xfscore.mutual_info(table, Y, adjusted=False), wanted)
    exact.assert_exact(
        xfscore.mutual_info(table.to_numpy()[:, [1, 6]], Y, adjusted=False), wanted[[1, 6]]
    )
    rows = [[int(v), str(v)] for v in V]
    exact.assert_exact(xfscore.mutual_info(rows, Y, adjusted=False), wanted[[1, 6]])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("categorical", ["b", ["b"], [1], [False, True, False], np.array([-2])])
def test_categorical_by_name_position_or_mask(library, categorical):
    result = xfscore.mutual_info(
        library({"a": V, "b": V, "c": V * 1.0}), Y, categorical=categorical
    )
    wanted = exact.exact("mutual_info", np.stack([V] * 3, 1), Y, categorical=[False, True, False])
    exact.assert_exact(result, wanted)


def test_a_mask_with_an_index_goes_by_name():
    table = pd.DataFrame({"a": V, "b": V})
    result = xfscore.mutual_info(table, Y, categorical=pd.Series({"b": True, "a": False}))
    pd.testing.assert_series_equal(result, xfscore.mutual_info(table, Y, categorical="b"))


@pytest.mark.parametrize("container", CONTAINERS)
def test_rank(container):
    table = CONTAINERS[container](mixed().append_column("y", pa.array(Y)))
    ranked = xfscore.rank(table, "y")
    assert type(ranked) is type(table)
    assert table.shape[1] == len(COLUMNS) + 1
    ranked = ranked if "pandas" in container else ranked.to_pandas()
    information = expected("mutual_info", nan_policy="bin") / scipy.stats.entropy(np.bincount(Y))
    order, pvalue = (
        np.argsort(-information, kind="stable"),
        expected("cramers_v", nan_policy="bin")[1],
    )
    assert ranked.feature.tolist() == [list(COLUMNS)[j] for j in order]
    assert ranked.kind.tolist() == [COLUMNS[name][0] for name in ranked.feature]
    exact.assert_exact(ranked.information, information[order])
    np.testing.assert_allclose(ranked.pvalue, pvalue[order], 1e-9)
    np.testing.assert_allclose(
        ranked.adjusted_pvalue, scipy.stats.false_discovery_control(pvalue)[order]
    )
    np.testing.assert_allclose(ranked.missing, IS_NULL.mean())
    bins = ranked.set_index("feature").bins
    assert (bins["flag"], bins["text"]) == (3, len(set(V[~IS_NULL])) + 1)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_categorical_refers_to_the_table_with_its_target(library):
    table = library({"y": Y, "a": V, "b": V})
    wanted = xfscore.rank(library({"a": V, "b": V}), Y, categorical=[False, True])
    for categorical in (
        ["b", "y"],
        [2],
        [True, False, True],
        [False, True],
        pd.Series({"b": True, "y": True, "a": False}),
        {"b": None}.keys(),
        iter("b"),
        pa.array(["b"]),
    ):
        assert xfscore.rank(table, "y", categorical=categorical).equals(wanted)


def test_rank_of_arrays_with_named_weights_and_missing_targets():
    X, y = sample()
    weights, target = np.arange(120) % 3, np.where(np.arange(120) < 9, np.nan, X[:, 0] + y)
    table = pd.DataFrame(X).assign(y=target, w=weights)
    ranked = xfscore.rank(table, "y", sample_weight="w", ignore_index=np.nan)
    rows = np.arange(120).repeat(weights)[9:]
    for same in X[rows], sp.csr_array(X[rows]), torch.tensor(X[rows]):
        pd.testing.assert_frame_equal(xfscore.rank(same, target[rows]), ranked, check_dtype=False)


def test_titanic(shared_data):
    table = pd.read_csv(shared_data / "titanic.csv")
    ranked = xfscore.rank(table.assign(name=[f"No. {i}" for i in range(891)]), "survived")
    assert ranked.feature[:5].tolist() == ["alive", "who", "adult_male", "sex", "fare"]
    wanted = {"alive": 0.99916, "who": 0.24639, "adult_male": 0.24029, "sex": 0.22572, "name": 0}
    wanted |= {"fare": 0.0985, "class": 0.08557, "pclass": 0.08557, "deck": 0.07596, "age": 0.02088}
    found = ranked.set_index("feature").information
    assert found[list(wanted)].round(5).to_dict() == wanted
    assert found["name"] == 0


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_what_rank_refuses(library):
    table = library({"a": [1, 2, 3, 4], "tags": [[1], [2], [], [3, 4]], "y": [0, 0, 1, 1]})
    with pytest.raises(TypeError, match="lists or other containers in column 'tags'"):
        xfscore.rank(table, "y")
    with pytest.raises(ValueError, match="y='Y' names 0 columns of X, which has 'a', 'tags', 'y'"):
        xfscore.rank(table, "Y")
    with pytest.raises(ValueError, match="y has shape"):
        xfscore.rank(table, [0, 1])


def test_nulls_and_reordered_indexes_are_refused_by_the_scores():
    table = CONTAINERS["pandas"](mixed())[["text", "huge"]]
    with pytest.raises(ValueError, match="nulls in columns 'text', 'huge'"):
        xfscore.mutual_info(table, Y)
    with pytest.raises(ValueError, match="same index in a different order"):
        xfscore.rank(table, pd.Series(Y)[::-1])


def test_progress(capsys):
    xfscore.rank(mixed(), Y)
    assert capsys.readouterr().err == ""
    xfscore.rank(mixed(), Y, progress=True)
    assert "15/15" in capsys.readouterr().err


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_picture_of_a_ranking(container):
    ranked = xfscore.rank(CONTAINERS[container](mixed()), Y)
    ax = xfscore.plot.ranking(ranked, top=4, ax=Figure().subplots())
    best = (ranked if "pandas" in container else ranked.to_pandas())[:4]
    assert [label.get_text() for label in ax.get_yticklabels()] == best.feature.tolist()
    assert [bar.get_width() for bar in ax.patches] == best.information.tolist()


def test_a_column_of_many_levels_does_not_widen_the_others():
    n = 40_000
    X = np.random.default_rng(0).integers(5, size=(n, 200), dtype=np.int32)
    X[:, 100], y = np.arange(n), X[:, 3] % 4
    tracemalloc.start()
    result = xfscore.mutual_info(X, y, categorical=True, engine="portable")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.argmax(), result[100]) == (3, 0)
    assert peak < 4 * n * 200 * 8 / 8  # An eighth of the counts, were all columns that wide.


def test_dask_disk_and_annotated_containers(tmp_path, monkeypatch):
    import anndata
    import h5py
    import xarray

    monkeypatch.setattr("xfscore._state.dask_columns.STRIP_ENTRIES", 300)
    (X, y), names = sample(), list("abcdefghijk")
    wanted = exact.exact("mutual_info", X, y)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        on_disk = file.create_dataset("X", data=X, chunks=(50, 4))
        exact.assert_exact(xfscore.mutual_info(on_disk, y), wanted)
    lazy = da.from_array(X, (50, 4))
    exact.assert_exact(xfscore.mutual_info(lazy, da.from_array(y, 30)), wanted)
    labelled = xarray.DataArray(lazy, {"gene": names}, ["cell", "gene"])
    assert xfscore.mutual_info(labelled, y).sel(gene="c") == pytest.approx(wanted[2])
    cells = anndata.AnnData(sp.csr_array(X), {"type": y}, pd.DataFrame(index=names))
    assert xfscore.rank(cells, "type").feature[0] == names[wanted.argmax()]
    table = CONTAINERS["pandas"](mixed())[["float", "text", "instant", "category"]].assign(y=Y)
    frame = dd.from_pandas(table, npartitions=3)
    pd.testing.assert_frame_equal(xfscore.rank(frame, "y"), xfscore.rank(table, "y"))
    assert xfscore.jmi(lazy, y, 3).tolist() == xfscore.jmi(X, y, 3).tolist()
    with pytest.raises(ValueError, match="same index in a different order"):
        xfscore.rank(frame, table.y[::-1])
    with pytest.raises(ValueError, match="persist"):
        xfscore.rank(frame.shuffle("text"), "y")


@pytest.mark.parametrize("container", ["pandas", "polars"])
@pytest.mark.parametrize("method", ["score", "jmi"])
def test_selectors_hand_the_columns_back_as_they_came(container, method):
    table, score = CONTAINERS[container](mixed()), partial(xfscore.mutual_info, nan_policy="bin")
    if method == "jmi":
        selector = SelectByRedundancy(14, "jmi", score_func=score)
    else:
        selector = SelectByScore(score, k=14)
    as_objects = selector.fit_transform(table, Y)
    kept, names = (
        selector.set_output(transform=container).transform(table),
        selector.get_feature_names_out(),
    )
    assert as_objects.shape == kept.shape == (N, 14)
    assert kept.equals(table[list(names)])
    exact.assert_exact(selector.scores_, expected("mutual_info", nan_policy="bin"))


@pytest.mark.parametrize("continuous", [False, True])
def test_a_search_scores_its_splits_with_the_named_levels(continuous):
    table = pd.DataFrame({"noise": rng.normal(size=N), "code": Y * 2, "v": V})
    model, y = (Ridge(), Y + rng.random(N) / 9) if continuous else (LogisticRegression(), Y)
    score = partial(xfscore.mutual_info, categorical=["code"], bins=4)
    search = SelectByValidation(model, score_func=score, cv=2, random_state=0).fit(table, y)
    assert search.get_support()[1]


@pytest.mark.parametrize("continuous", [False, True])
def test_layers(continuous):
    X, y = (torch.tensor(values) for values in sample())
    X, y = X[:, :8], y + X[:, 0].abs() if continuous else y
    model = torch.nn.Sequential(torch.nn.ReLU())
    batches = [(X[:50], y[:50]), (X[50:], y[50:])]
    scores = score_layers(model, batches, ["0"], score_func=xfscore.mutual_info)
    wanted = exact.exact("mutual_info", X.relu().numpy(), y.numpy(), continuous=continuous)
    exact.assert_exact(scores["0"], wanted)


@pytest.mark.parametrize("n", [60, 50_000])
def test_masked_integers_that_floats_would_round(n):
    rng = np.random.default_rng(0)
    y, mask = np.arange(n) % 2, rng.random((n, 4, 3)) < 0.1
    small = rng.integers(0, 3, mask.shape) + y[:, None, None] * np.arange(12).reshape(4, 3) % 5
    X = np.ma.array(small + 2**60 * (np.arange(3) > 0), mask=mask).transpose(0, 2, 1)
    columns = np.ma.array(small, mask=mask).transpose(0, 2, 1).reshape(n, -1).T
    expected = [mutual_info_score(x.compressed(), y[~x.mask]) for x in columns]
    found = xfscore.mutual_info(X, y, adjusted=False, nan_policy="omit", engine="portable")
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-12)
