"""The table of markers, and its dot plot."""

import anndata
import dask.array as da
import matplotlib.figure
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import scipy.stats

import xfscore
import xfscore.plot
from benchmarks import rank_pvalues
from tests.backends import engines_used
from tests.ranks import exact
from tests.ranks.calls import LAYOUTS, stored
from tests.samples import ENGINES
from xfscore._scores.pvalues import benjamini_hochberg

COLUMNS = ["label", "feature", "auc", "statistic", "pvalue", "adjusted_pvalue", "mean"]
COLUMNS += ["mean_base", "present", "present_base", "log2_fold_change"]
rng = np.random.default_rng(0)
Y = np.arange(30) % 3
X = rng.poisson(0.6 + 3 * (Y[:, None] == np.arange(6) % 4)) / 2
NAMES = list("uvwxyz")


def by_class(table, column):
    return table.pivot(index="label", columns="feature", values=column).to_numpy()


def weighted_means(values, weights, reference):
    """Those of the classes, and of their bases, without the rows in which X is NaN."""
    members = np.arange(3)[:, None] == Y
    bases = ~members if reference is None else members[[reference] * 3]
    return [
        (rows @ np.nan_to_num(weights * values)) / (rows @ weights) for rows in (members, bases)
    ]


@LAYOUTS
@pytest.mark.parametrize("everything", [False, True])
def test_each_column_from_its_definition(backend, layout, everything):
    reference = 1 if everything == (layout == "dense") else None
    values, weights, options = X.copy(), np.ones(30), {"reference": reference}
    if everything:
        values[[2, 7, 9], [0, 0, 4]], weights = np.nan, 0.5 + np.arange(30) % 4
        options |= {"nan_policy": "omit", "sample_weight": weights}
    with engines_used() as used:
        matrix = stored(backend, values, layout)
        table = xfscore.markers(matrix, Y, log1p=everything, engine=backend.engine, **options)
    assert used == [backend.engine]
    assert list(table) == COLUMNS

    z, p = exact.exact("mann_whitney", values, Y, per_class=True, **options)
    weights = weights[:, None] * ~np.isnan(values)
    linear = weighted_means(np.expm1(values) if everything else values, weights, reference)
    expected = [
        exact.exact("auc", values, Y, per_class=True, **options),
        *(z, p, scipy.stats.false_discovery_control(p, axis=1)),
        *weighted_means(values, weights, reference),
        *weighted_means(values > 0, weights, reference),
        np.log2(linear[0] / linear[1]),
    ]
    for column, wanted in zip(COLUMNS[2:], expected, strict=True):
        tolerance = {"rtol": 10 * backend.tolerance, "atol": backend.tolerance / 10}
        np.testing.assert_allclose(by_class(table, column), wanted, **tolerance, err_msg=column)
    assert table.label.is_monotonic_increasing
    assert table.groupby("label").auc.is_monotonic_decreasing.all()


@ENGINES
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_the_means_of_expm1_at_any_size(engine, layout):
    sizes = np.geomspace(1e-300, 709.7, 500)
    values = np.concatenate([sizes, np.linspace(0.01, 40, 500)])
    pairs = np.stack([values, np.full(1000, np.log(2))])
    table = xfscore.markers(layout(pairs), [0, 1], log1p=True, engine=engine)
    changes = by_class(table, "log2_fold_change")[0]
    np.testing.assert_allclose(changes, np.log2(np.expm1(values)), rtol=1e-12, atol=1e-12)
    # With 3 beside a value of 0 or less, the mean is positive.
    triples = np.vstack([pairs * [[-1], [2]], pairs[1]])
    table = xfscore.markers(layout(triples), [0, 0, 1], log1p=True, engine=engine)
    wanted = np.log2((np.expm1(-values) + 3) / 2)
    np.testing.assert_allclose(by_class(table, "log2_fold_change")[0], wanted, atol=1e-12)
    for bad in 709.8, 1e300, np.inf, -np.inf:
        with pytest.raises(ValueError, match="infinity or values too large for log1p"):
            xfscore.markers(layout([[bad], [1.0]]), [0, 1], log1p=True, engine=engine)


@ENGINES
def test_long_columns_with_rows_that_do_not_count(engine):
    rng = np.random.default_rng(0)
    values, y = rng.poisson(1, (70_001, 2)).astype(np.float32), rng.integers(-1, 2, 70_001)
    values[y < 0] = np.nan
    table = xfscore.markers(values, y, ignore_index=-1, engine=engine)
    for column, of in ("mean", values.astype(float)), ("present", values > 0):
        np.testing.assert_allclose(by_class(table, column), [of[y == c].mean(0) for c in (0, 1)])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_labels_and_weights_by_the_name_of_a_column(library):
    weights, columns = 1 + np.arange(30) % 4, dict(zip(NAMES, X.T, strict=True))
    table = library({"type": Y, **columns, "cells": weights})
    wanted = xfscore.markers(library(columns), Y, sample_weight=weights)
    assert xfscore.markers(table, "type", sample_weight="cells").equals(wanted)


def test_fold_changes():
    y, counts = list("aaabbb"), np.array([0, 0, 30, 4, 5, 6])
    for values, log1p in (counts, False), (np.log1p(counts), True):
        table = xfscore.markers(values, y, log1p=log1p)
        assert table.log2_fold_change.tolist() == pytest.approx([1, -1])
    edges = np.array([[0, 0, 0, 1, 2, 3], [0] * 6, [-1, -2, 1, 1, 1, 1], [-1] * 6]).T
    changes = by_class(xfscore.markers(edges, y), "log2_fold_change")
    np.testing.assert_equal(changes, [[-np.inf, 0, np.nan, np.nan], [np.inf, 0, np.nan, np.nan]])


def test_top_keeps_the_best_with_the_pvalues_adjusted_over_all():
    whole = xfscore.markers(X, Y, names=iter(NAMES))
    best = whole.groupby("label").head(2).reset_index(drop=True)
    pd.testing.assert_frame_equal(xfscore.markers(X, Y, names=NAMES, top=2), best)
    pd.testing.assert_frame_equal(xfscore.markers(X, Y, names=NAMES, top=99), whole)


def test_containers_give_the_same_table_in_their_library(tmp_path):
    labels = np.array(["b", "c", "a"])[Y]
    expected = xfscore.markers(X, labels, names=NAMES)
    frame = pd.DataFrame(X, columns=NAMES)
    for other, kind in (pl.from_pandas(frame), pl.DataFrame), (pa.table(frame), pa.Table):
        table = xfscore.markers(other, labels)
        assert isinstance(table, kind)
        pd.testing.assert_frame_equal(table.to_pandas(), expected)
        assert xfscore.markers(other, Y).to_pandas().label.unique().tolist() == [0, 1, 2]
    obs, var = pd.DataFrame({"type": labels}, np.arange(30).astype(str)), pd.DataFrame(index=NAMES)
    plain = [part.astype(object).set_axis(part.index.astype(object)) for part in (obs, var)]
    plain[0]["type"] = pd.Categorical(labels, pd.Index(["a", "b", "c"], dtype=object))
    anndata.AnnData(sp.csr_matrix(X), *plain).write_h5ad(tmp_path / "cells.h5ad")
    on_disk = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    for data in (
        anndata.AnnData(sp.csr_matrix(X), obs, var),
        anndata.AnnData(da.from_array(X, chunks=(11, 4)), obs, var),
        on_disk,
    ):
        pd.testing.assert_frame_equal(xfscore.markers(data, "type"), expected, check_dtype=False)
    on_disk.file.close()


def test_classes_come_in_the_order_of_their_categories():
    y = pd.Categorical.from_codes(Y, ["2", "10", "1"])
    table = xfscore.markers(X, y, top=1)
    assert (table.label.tolist(), table.feature.tolist()) == (
        ["2", "10", "1"],
        xfscore.auc(X, Y, per_class=True).argmax(axis=1).tolist(),
    )


def test_bad_input():
    for top in 0, True, 1.5:
        with pytest.raises(ValueError, match=f"top={top}"):
            xfscore.markers(X, Y, top=top)
    with pytest.raises(ValueError, match="2 entries for 6 features"):
        xfscore.markers(X, Y, names=["a", "b"])
    with pytest.raises(ValueError, match="looks continuous"):
        xfscore.markers(X, np.arange(30) / 7)
    frame = pd.DataFrame(X, columns=NAMES)
    with pytest.raises(ValueError, match="too large for log1p=True in column 'w'"):
        xfscore.markers(frame.assign(w=1000), Y, log1p=True)
    with pytest.raises(ValueError, match=r"infinity .* column 'w'"):
        xfscore.markers(frame.assign(w=np.inf), Y)
    with pytest.raises(ValueError, match="NaN in column 'w'"):
        xfscore.markers(frame.assign(w=np.nan), Y)
    last = xfscore.markers(frame.assign(w=np.nan), Y, nan_policy="propagate").iloc[5]
    assert last.feature == "w"
    assert last.iloc[2:].isna().all()


@ENGINES
def test_two_infinite_means_have_no_fold_change(engine):
    table = xfscore.markers(X + 1000, Y, log1p=True, nan_policy="propagate", engine=engine)
    assert table.log2_fold_change.isna().all()


def test_the_progress_bar(capsys):
    xfscore.markers(X, Y)
    assert capsys.readouterr().err == ""
    xfscore.markers(X, Y, progress=True)
    assert "6/6" in capsys.readouterr().err


def test_adjusted_pvalues_leave_nan_out():
    p = np.array([0.01, np.nan, 0.04, 0.03, 1])
    np.testing.assert_allclose(benjamini_hochberg(p), [0.04, np.nan, 0.16 / 3, 0.16 / 3, 1])


def test_the_markers_of_blood_cells(shared_data):
    cells, types = rank_pvalues.load(shared_data / "pbmc.npz")
    genes = np.load(shared_data / "pbmc.npz")["genes"]
    table = xfscore.markers(cells, types, names=genes, top=3).set_index("label")
    assert table.feature["CD19+ B"].tolist() == ["CD79A", "CD79B", "PTPRCAP"]
    assert table.auc["CD19+ B"].tolist() == pytest.approx([0.989274, 0.879252, 0.825898], abs=1e-6)
    assert table.feature["CD56+ NK"].tolist() == ["NKG7", "GNLY", "CD7"]


def test_the_pvalues_hold_their_level_on_blood_cells(shared_data):
    false, _, true = rank_pvalues.compare(*rank_pvalues.load(shared_data / "pbmc.npz"), runs=20)
    assert false[0] <= 1 < 6 < false[1]
    assert true[2] < 0.8 * true[1] < 0.95 * true[1] < true[0]


@pytest.fixture
def ax():
    return matplotlib.figure.Figure(layout="constrained").subplots()


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_pandas, pa.table])
def test_the_dots_show_shares_and_scaled_means(ax, convert):
    names = ["$u_", "v", "w", "x", "y", "z"]  # Not valid as mathematics.
    table = xfscore.markers(X[:, :4], np.array(["$a", "b", "c"])[Y], names=names[:4])
    assert xfscore.plot.markers(convert(table), top=1, ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert texts(ax.get_xticklabels()) == names[:3]
    assert texts(ax.get_yticklabels()) == ["$a", "b", "c"]
    dots, members = ax.collections[0], np.arange(3)[:, None] == Y
    x, y = dots.get_offsets().T.astype(int)
    means, shares = members @ X / 10, members @ np.sign(X) / 10
    np.testing.assert_allclose(
        dots.get_sizes() / dots.get_sizes().max(), shares[y, x] / shares.max()
    )
    scaled = (means - means.min(axis=0)) / np.ptp(means, axis=0)
    np.testing.assert_allclose(dots.get_array(), scaled[y, x])


def test_pairs_that_the_table_lacks_are_marked(ax):
    table = xfscore.markers(X[:, :3], Y, names=NAMES[:3], top=1)
    xfscore.plot.markers(table, features=["w", "u"], ax=ax)
    assert texts(ax.get_xticklabels()) == ["w", "u"]
    assert [len(ax.collections[i].get_offsets()) for i in (0, -1)] == [2, 4]


def test_what_cannot_be_drawn(ax):
    table = xfscore.markers(X, Y, names=NAMES)
    for wrong, options, message in [
        (X, {}, "must have the columns"),
        (table, {"features": ["q"]}, "'q', which is not in the table"),
        (table, {"top": 0}, "positive integer"),
        (table.assign(auc=0.5), {}, "nothing to draw"),
        (table.assign(feature="same"), {}, "same name"),
    ]:
        with pytest.raises(ValueError, match=message):
            xfscore.plot.markers(wrong, ax=ax, **options)
