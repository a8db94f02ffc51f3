"""per_target=True in one call equals the single calls."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import torch
import xarray as xr

import xfscore
from tests.backends import on
from tests.defaults import INTERPRETER_IS_SLOW, each_value
from tests.targets.cases import (
    OUR_SCORES,
    D,
    N,
    as_parts,
    assert_same,
    concepts,
    continuous,
    features,
    label_sets,
    one_by_one,
    targets_for,
)
from xfscore import text

X = features()
WEIGHTS = np.random.default_rng(4).choice([0, 0.7, 1.5, 3], N)
every_score = pytest.mark.parametrize("function", OUR_SCORES, ids=lambda f: f.__name__)
ONE_OF_EACH = [
    xfscore.f_classif,
    xfscore.f_regression,
    xfscore.chi2,
    xfscore.mann_whitney,
    xfscore.spearman,
]
each_reduction = pytest.mark.parametrize("function", ONE_OF_EACH, ids=lambda f: f.__name__)
B = np.array([[1.0], [2], [3], [5], [6], [7]])
B_TARGETS = np.array([[0, 0, 0, 1, 1, 1], [1, 0, 1, 1, 0, 0]]).T


def test_known_values(backend):
    statistic, _ = backend.score(xfscore.f_classif, B, B_TARGETS, per_target=True)
    np.testing.assert_allclose(statistic, [[24], [12 / 11]], rtol=backend.tolerance)


@every_score
def test_every_score(function):
    Y = targets_for(function)
    assert_same(function(X, Y, per_target=True), one_by_one(function, X, Y))


@each_reduction
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("extra", ["plain", "weights", "ignored", "omit", "propagate"])
def test_weights_ignored_rows_and_nan(function, form, extra):
    data, Y, options = X.copy(), targets_for(function), {}
    if extra == "weights":
        options["sample_weight"] = WEIGHTS
        data[WEIGHTS == 0, 0] = np.nan
    if extra in ("ignored", "propagate"):
        options["ignore_index"] = -100
        Y[:7, 0] = Y[5:12, 1] = Y[20] = -100
        data[20] = np.nan
    if extra in ("omit", "propagate"):
        options["nan_policy"] = extra
        data[[0, 3], 1] = np.nan
    result = function(form(data), Y, per_target=True, **options)
    assert_same(result, one_by_one(function, data, Y, **options))


@each_reduction
@pytest.mark.parametrize("extra", ["plain", "weights", "ignored"])
@INTERPRETER_IS_SLOW
def test_on_every_backend(backend, function, extra):
    if not function.score.streams:
        backend = replace(backend, engine="portable")
    Y = np.tile(targets_for(function), 4 if backend.engine == "numba" else 1)
    options = {"weights": {"sample_weight": WEIGHTS}, "ignored": {"ignore_index": -1}}.get(
        extra, {}
    )
    if extra == "ignored":
        Y[:7, 0] = -1
    result = backend.score(function, X, Y, per_target=True, **options)
    assert_same(result, one_by_one(function, X, Y, **options), 10 * backend.tolerance)


@pytest.mark.parametrize(
    "function", [xfscore.f_classif, xfscore.fscore, xfscore.kruskal, text.information_gain]
)
@pytest.mark.parametrize("sizes", [(3, 3, 3), (2, 4, 3, 2), (20, 20)])
def test_label_sets(function, sizes):
    Y = label_sets(sizes)
    assert_same(function(X, Y, per_target=True), one_by_one(function, X, Y))


@pytest.mark.parametrize(
    "function", [xfscore.f_classif, xfscore.welch_t, xfscore.auc, xfscore.chi2]
)
@pytest.mark.parametrize("options", [{}, {"reference": 1}])
@pytest.mark.parametrize("Y", [concepts(), label_sets()], ids=["concepts", "label sets"])
def test_per_class(function, options, Y):
    result = function(X, Y, per_target=True, per_class=True, **options)
    assert_same(result, one_by_one(function, X, Y, per_class=True, **options))


@pytest.mark.parametrize("options", [{"per_class": True}, {"reference": 0}])
def test_classes_must_be_shared_where_the_result_names_them(options):
    with pytest.raises(ValueError, match=r"same classes in all targets, but target 0 has \[0, 1\]"):
        xfscore.cohens_d(X, label_sets((2, 2)) * [1, 5], per_target=True, **options)


@each_reduction
@pytest.mark.parametrize(
    "form", [sp.csr_array, sp.coo_matrix, lambda Y: torch.tensor(Y).to_sparse()]
)
@pytest.mark.parametrize("data", [X, sp.csr_array(X)], ids=["dense", "sparse"])
def test_sparse_concepts(function, form, data):
    Y = concepts(share=0.2)
    assert_same(function(data, form(Y), per_target=True), one_by_one(function, X, Y))


@pytest.mark.parametrize("function", [f for f in OUR_SCORES if f.score.target == "classes"])
@pytest.mark.parametrize("form", [np.asarray, pl.DataFrame])
def test_a_concept_on_no_row_or_on_all_is_neutral(function, form):
    Y = concepts(4)
    Y[:, 0], Y[:, 2] = 0, 1
    parts = as_parts(function(X, form(Y), per_target=True))
    np.testing.assert_allclose(parts[:, 1::2], one_by_one(function, X, Y[:, 1::2]), atol=1e-11)
    assert (parts[0, ::2] == function.score.neutral).all()
    assert (parts[1:, ::2] == 1).all()
    assert (as_parts(function(X, form(Y[:, :1]), per_target=True))[0] == parts[0, 0]).all()


@each_reduction
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32, object])
def test_concepts_of_any_dtype(function, dtype):
    Y = concepts()
    assert_same(function(X, Y.astype(dtype), per_target=True), one_by_one(function, X, Y))


@each_reduction
def test_axes_of_rows_and_of_features(function):
    data, Y = features(d=6).reshape(10, 6, 2, 3), targets_for(function).reshape(10, 6, -1)
    result = function(data, Y.tolist(), per_target=True)
    assert result.statistic.shape == (Y.shape[-1], 2, 3)
    assert_same(result, one_by_one(function, data, Y))


@each_reduction
def test_wide_x_is_taken_in_panels(function):
    data, Y = features(n=24, d=1500), concepts(120, n=24, share=0.5)
    Y[:, 1] = 1 - Y[:, 0]
    expected = one_by_one(function, data, Y[:, :3])
    np.testing.assert_allclose(
        as_parts(function(data, Y, per_target=True, engine="portable"))[:, :3], expected, atol=1e-10
    )


@pytest.mark.parametrize("function", [xfscore.f_classif, xfscore.chi2])
@each_value(kind=["rare concepts", "concepts", "label sets", "ignored rows"], order=["C", "F"])
def test_the_numba_kernel_over_several_tiles(function, kind, order):
    n, rng = 9000, np.random.default_rng(0)
    data = np.asarray(rng.integers(0, 50, (n, 37), np.int16), order=order)
    if kind == "label sets":
        Y = label_sets((200, 3, 40) * 4, n=n)
    else:
        Y = concepts(12, n=n, share=0.02 if kind == "rare concepts" else 0.5)
    Y[::3, 1] = -100 if kind == "ignored rows" else Y[::3, 1]
    result = function(data, Y, per_target=True, engine="numba", ignore_index=-100)
    assert_same(result, one_by_one(function, data, Y, ignore_index=-100, engine="portable"))


def test_tables_keep_their_names():
    frame = pd.DataFrame(X, columns=list("abcde")).astype({"a": np.float32, "b": "Float64"})
    codes = label_sets((2, 3))
    Y = pd.DataFrame({"flag": codes[:, 0] > 0, "kind": np.array(list("uvw"))[codes[:, 1]]})
    result = xfscore.fisher_score(frame, Y, per_target=True)
    assert (list(result.index), list(result.columns)) == (["flag", "kind"], list("abcde"))
    assert_same(result, one_by_one(xfscore.fisher_score, X, codes))
    assert_same(xfscore.fisher_score(X, pl.from_pandas(Y), per_target=True), as_parts(result))

    both = pd.DataFrame(concepts(2), columns=["p", "q"])
    by_class = xfscore.cohens_d(frame, both, per_target=True, per_class=True)
    assert list(by_class.index) == [("p", 0), ("p", 1), ("q", 0), ("q", 1)]
    np.testing.assert_allclose(by_class.loc["q"], xfscore.cohens_d(X, both.q, per_class=True))
    with pytest.raises(ValueError, match="same index in a different order"):
        xfscore.fscore(frame, both[::-1], per_target=True)


def test_xarray_keeps_its_names():
    data = xr.DataArray(X, dims=["row", "gene"])
    Y = xr.DataArray(concepts(2), {"concept": ["p", "q"]}, ["row", "concept"])
    result = xfscore.fscore(data, Y, per_target=True, per_class=True)
    assert (result.dims, result.shape) == (("target", "class", "gene"), (2, 2, D))
    np.testing.assert_allclose(result.sel(target="q")[0], xfscore.fscore(X, Y.data[:, 1]))


@each_reduction
def test_x_on_disk_is_read_once(function):
    class Stored:
        shape, dtype, entries = X.shape, X.dtype, 0

        def __getitem__(self, index):
            self.entries += X[index].size
            return X[index]

    alone, together, Y = Stored(), Stored(), label_sets((2, 2, 2)) * [1, 2, 3]
    function(alone, Y[:, 0])
    assert_same(function(together, Y, per_target=True), one_by_one(function, X, Y))
    assert together.entries == alone.entries


@pytest.mark.parametrize("function", [xfscore.fscore, xfscore.r_regression])
def test_gradients(function):
    data, Y = torch.tensor(X + continuous(D), requires_grad=True), targets_for(function)
    Y[:, 1] = 0
    (found,) = torch.autograd.grad(function(data, Y, per_target=True).sum(), data)
    total = sum(function(data, column).sum() for column in Y.T if column.any())
    np.testing.assert_allclose(found, torch.autograd.grad(total, data)[0], atol=1e-12)


@on(lambda backend: backend.library == "torch" and backend.engine == "portable")
def test_autocast_does_not_round_the_products(backend):
    data, Y = backend.asarray(X.astype(np.float32)), backend.asarray(continuous())
    expected = as_parts(xfscore.r_regression(data, Y, per_target=True, engine="portable"))
    with torch.autocast("cuda" if backend.device == "cuda" else "cpu", torch.bfloat16):
        assert_same(xfscore.r_regression(data, Y, per_target=True), expected)


def test_a_small_class_is_warned_of():
    Y = np.stack([np.arange(600) % 3, np.minimum(np.arange(600) // 298, 2)], axis=1)
    with pytest.warns(UserWarning, match="Class 2 has 4 rows"):
        xfscore.fscore(np.random.default_rng(0).normal(size=(600, 30)), Y, per_target=True)


@pytest.mark.parametrize("Y", [concepts(), sp.csr_array(concepts()), continuous()])
@pytest.mark.parametrize("function", [xfscore.fscore, xfscore.r_regression, text.chi_square])
def test_without_the_keyword_the_error_names_it(function, Y):
    with pytest.raises(ValueError, match="per_target=True"):
        function(X, Y)


@pytest.mark.parametrize(
    ("Y", "options", "message"),
    [
        (concepts()[:, 0], {}, r"last axis lists the targets, but y has shape \(60,\)"),
        (concepts()[:, :0], {}, r"y has shape \(60, 0\)"),
        (concepts().T, {}, r"X has shape \(60, 5\) and y has shape \(3, 60\)"),
        (concepts(), {"sample_weight": np.ones((N, 3))}, "one weight for each row"),
        (concepts() * [1, 0, 1] + [0, 7, 0], {}, "Target 1: y has one class, 7"),
        (concepts() * [1, 0, 1] + [0, 7, 0], {"ignore_index": 7}, "Target 1: There are no rows"),
        (np.c_[concepts(1), np.arange(N) / 7], {}, "Target 1: y looks continuous"),
        (pd.DataFrame({"a": concepts()[:, 0], "b": np.nan}), {}, "Target 'b': y is NaN or null"),
        (label_sets(), {"classes": [0, 1]}, "label 2, which is not in classes"),
    ],
)
def test_bad_targets(Y, options, message):
    with pytest.raises(ValueError, match=message):
        xfscore.fscore(X, Y, per_target=True, **options)


@each_reduction
def test_faults_of_x_name_its_columns(function):
    data = X.copy()
    data[4, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN.* column 2\b"):
        function(data, targets_for(function), per_target=True)


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="X is negative in column 1,"):
        xfscore.chi2(X * [1, -1, 1, 1, 1], concepts(), per_target=True)
