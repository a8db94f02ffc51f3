"""Many targets in streams, merged, on Dask and in files."""

import io
import json
import pickle
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import xfscore
from tests.backends import on
from tests.targets.cases import (
    D,
    N,
    as_parts,
    assert_same,
    concepts,
    continuous,
    features,
    label_sets,
    one_by_one,
    stats_for,
    targets_for,
)
from xfscore import ClassStats, RegressionStats

X = features()
FORMAT_2 = Path(__file__).parents[1] / "stats" / "format-2"
each_reduction = pytest.mark.parametrize(
    "function", [xfscore.f_classif, xfscore.chi2, xfscore.f_regression], ids=lambda f: f.__name__
)
BATCHES = np.s_[:1, 1:4, 4:30, 30:]


def score(stats, function, **options):
    return getattr(stats, function.__name__)(**options)


@each_reduction
def test_any_batching(backend, function):
    Y, stats = targets_for(function), stats_for(function, engine=backend.engine)
    for rows in BATCHES:
        stats.update(backend.asarray(X[rows]), Y[rows])
    assert_same(score(stats, function), one_by_one(function, X, Y), 10 * backend.tolerance)


@each_reduction
@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_merged_saved_and_continued(function, nan_policy):
    data, Y, weights = X.copy(), targets_for(function), 1 + np.arange(N) % 3 / 2
    Y[:10, 1] = Y[40:50, 0] = -100
    data[::7, 1] = np.nan if nan_policy == "omit" else 0
    settings = {"ignore_index": -100, "nan_policy": nan_policy}
    *parts, last = (
        stats_for(function, **settings).update(data[rows], Y[rows], sample_weight=weights[rows])
        for rows in BATCHES
    )
    total = parts[2].merge(parts[0]).merge(parts[1])
    expected = one_by_one(function, data, Y, sample_weight=weights, **settings)

    parts[1].save(file := io.BytesIO())  # Target 1 has no rows in it.
    loaded = type(total).load(io.BytesIO(file.getvalue())).merge(parts[0]).merge(parts[2])
    torch.save(total.state_dict(), file := io.BytesIO())
    (restored := type(total)()).load_state_dict(
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    )
    for stats in total, loaded, restored, pickle.loads(pickle.dumps(total)):
        assert stats.per_target
        assert_same(score(stats.merge(last), function), expected)


def test_label_sets_whose_classes_arrive_late():
    Y = label_sets((2, 5, 3))
    order, stats = Y[:, 1].argsort()[::-1], ClassStats(per_target=True)
    for rows in BATCHES:
        stats.update(X[order[rows]], Y[order[rows]])
    assert_same(stats.f_classif(), one_by_one(xfscore.f_classif, X, Y))
    assert repr(stats) == "ClassStats(targets=3, features=(5,), nan_policy='raise')"
    with pytest.raises(ValueError, match="same classes in all targets"):
        _ = stats.mean


def test_properties():
    Y = concepts() * [1, 0, 1]
    stats = ClassStats(per_target=True).update(X, sp.csr_array(Y))
    assert stats.classes.tolist() == [0, 1]
    assert stats.count[:, :, 0].tolist() == [[N - on, on] for on in Y.sum(axis=0)]
    np.testing.assert_allclose(stats.mean[2, 1], X[Y[:, 2] == 1].mean(axis=0))
    np.testing.assert_allclose(stats.variance[1, 0], X.var(axis=0, ddof=1), atol=1e-15)
    assert np.isnan(stats.mean[1, 1]).all()
    count = RegressionStats(per_target=True).update(X, continuous()).count
    assert count.tolist() == [[N] * D] * 4


@on(lambda backend: not backend.has_float64)
def test_targets_with_offsets_on_a_device_without_float64(backend):
    Y = continuous(2) + np.array([1.7e9, -3e8])
    first, second = (
        RegressionStats(per_target=True).update(backend.asarray(X[rows]), Y[rows])
        for rows in np.s_[:20, 20:40]
    )
    stats = first.merge(second).update(backend.asarray(X[40:]), Y[40:])
    assert_same(stats.r_regression(), one_by_one(xfscore.r_regression, X, Y), 1e-3)


def test_a_refused_batch_changes_nothing():
    Y = pd.DataFrame(concepts(), columns=list("abc"))
    stats = ClassStats(per_target=True).update(X, Y)
    before = as_parts(stats.fscore())
    for other, kind, message in [
        (Y[["a", "b"]], ValueError, "2 targets, but it had 3"),
        (Y.assign(d=1), ValueError, "4 targets, but it had 3"),
        (Y[["b", "a", "c"]], ValueError, "In y, column 0 is 'b', but it was 'a'"),
        (Y.assign(b="text"), TypeError, "mixes labels"),
        (Y.a, ValueError, "last axis lists the targets"),
    ]:
        with pytest.raises(kind, match=message):
            stats.update(X, other)
    assert (as_parts(stats.fscore()) == before).all()
    with pytest.raises(ValueError, match="Cannot merge per_target=True with False"):
        stats.merge(ClassStats())


@each_reduction
@pytest.mark.parametrize(
    "form", [np.asarray, sp.coo_array, pd.DataFrame, lambda Y: da.from_array(Y, chunks=(13, 2))]
)
def test_dask_array(function, form):
    Y = concepts()
    result = function(da.from_array(X, chunks=(25, 3)), form(Y), per_target=True)
    assert_same(result, one_by_one(function, X, Y))


@pytest.mark.parametrize("names", [["p", "q"], ["q"]])
def test_dask_frame(names):
    Y = label_sets((2, 3))
    table = pd.DataFrame(X, columns=list("abcde")).assign(p=Y[:, 0], q=Y[:, 1])
    frame = dd.from_pandas(table, npartitions=3)
    result = xfscore.fisher_score(frame[list("abcde")], frame[names], per_target=True)
    assert list(result.index) == names
    assert_same(result, one_by_one(xfscore.fisher_score, X, table[names].to_numpy()))


def test_dask_with_several_axes_of_rows():
    data, Y = X.reshape(10, 6, D), concepts().reshape(10, 6, 3)
    for y in Y, da.from_array(Y, chunks=2):
        result = xfscore.fscore(da.from_array(data, chunks=(4, 3, 5)), y, per_target=True)
        assert_same(result, one_by_one(xfscore.fscore, data, Y))


def test_only_files_of_many_targets_have_version_2():
    for per_target, y in (False, concepts()[:, 0]), (True, concepts()):
        saved = ClassStats(per_target=per_target).update(X, y).state_dict()["metadata"]
        assert json.loads(saved.numpy().tobytes())["version"] == 1 + per_target
    ClassStats(per_target=True).save(file := io.BytesIO())
    assert ClassStats.load(io.BytesIO(file.getvalue())).per_target


def test_samples_of_format_2_load():
    """They hold x = (1, 2, 3, 5, 6, 7), with y (0, 0, 0, 1, 1, 1) and (1, 0, 1, 1, 0, 0)."""
    statistic = ClassStats.load(FORMAT_2 / "class.npz").f_classif().statistic
    assert list(statistic.index) == ["late", "odd"]
    np.testing.assert_allclose(statistic["x"], [24, 12 / 11])
    statistic = RegressionStats.load(FORMAT_2 / "regression.npz").f_regression().statistic
    np.testing.assert_allclose(statistic, [[24], [12 / 11]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved["targets"].pop(), "count is float64 of shape"),
        (lambda saved: saved["targets"][1].update(total_weight=9), "total weight"),
        (lambda saved: saved["targets"][0]["classes"].reverse(), "not sorted"),
        (lambda saved: saved.update(target_names=["a"]), "1 names for 3 targets"),
    ],
)
def test_damaged_metadata(change, message):
    state = ClassStats(per_target=True).update(X, concepts()).state_dict()
    change(saved := json.loads(state["metadata"].numpy().tobytes()))
    state["metadata"] = torch.tensor(list(json.dumps(saved).encode()), dtype=torch.uint8)
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        ClassStats().load_state_dict(state)
