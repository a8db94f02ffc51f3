import pickle
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from array_api_compat import device
from sklearn import feature_selection as sk
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score

import xfscore
from xfscore._core.arrays import to_host
from xfscore.selection import SelectByScore, SelectByValidation

X, y = make_classification(120, 30, n_informative=8, n_classes=3, random_state=0)
BEST = sk.SelectKBest(k=5).fit(X, y).get_support()


@pytest.mark.parametrize(
    "score_func", [xfscore.f_classif, sk.f_classif, lambda X, y: list(sk.f_classif(X, y))]
)
@pytest.mark.parametrize(
    ("rule", "peer"),
    [
        ({}, sk.SelectKBest()),
        ({"k": -4}, sk.SelectKBest(k=26)),
        ({"percentile": 20}, sk.SelectPercentile(percentile=20)),
        ({"alpha": 0.2}, sk.SelectFpr(alpha=0.2)),
        ({"alpha": 0.2, "correction": "fdr"}, sk.SelectFdr(alpha=0.2)),
        ({"alpha": 0.2, "correction": "fwe"}, sk.SelectFwe(alpha=0.2)),
    ],
)
def test_agrees_with_scikit_learn(score_func, rule, peer):
    selector = SelectByScore(score_func, **rule)
    np.testing.assert_array_equal(selector.fit_transform(X, y), peer.fit_transform(X, y))
    np.testing.assert_allclose(selector.scores_, peer.scores_)
    np.testing.assert_allclose(selector.pvalues_, peer.pvalues_)


def test_tensors_stay_on_their_device(backend):
    tensor = backend.asarray(X.astype(np.float32))
    selector = SelectByScore(xfscore.f_classif, k=5)
    reduced = selector.fit_transform(tensor, backend.asarray(y))
    for result in reduced, selector.scores_, selector.pvalues_:
        assert (type(result), device(result)) == (type(tensor), device(tensor))
    np.testing.assert_array_equal(to_host(reduced), X.astype(np.float32)[:, BEST])
    np.testing.assert_array_equal(selector.transform(X), X[:, BEST])


@pytest.mark.parametrize(
    "convert",
    [
        scipy.sparse.csr_matrix,
        scipy.sparse.csc_array,
        scipy.sparse.coo_array,
        pd.DataFrame,
        pl.DataFrame,
        lambda X: pa.table({str(i): column for i, column in enumerate(X.T)}),
        np.ndarray.tolist,
        partial(da.from_array, chunks=(50, 20)),
    ],
)
def test_containers(convert):
    data = convert(X)
    reduced = SelectByScore(xfscore.fisher_score, k=5).fit_transform(data, y.astype(str))
    assert scipy.sparse.issparse(reduced) == scipy.sparse.issparse(data)
    assert isinstance(reduced, da.Array) == isinstance(data, da.Array)
    np.testing.assert_array_equal(
        reduced.toarray() if scipy.sparse.issparse(data) else reduced, X[:, BEST]
    )


@pytest.mark.filterwarnings("ignore:Sparse (CS. tensor support|invariant checks)")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_tensors(layout):
    tensor = torch.tensor(X).to_sparse(layout=layout)
    reduced = SelectByScore(xfscore.f_classif, k=5).fit_transform(tensor, y)
    assert reduced.layout == layout
    np.testing.assert_array_equal(reduced.to_dense(), X[:, BEST])
    on_host, expected = (SelectByValidation(cv=2).fit(A, y) for A in (tensor, X))
    np.testing.assert_array_equal(on_host.predict(tensor), expected.predict(X))


def test_correlation_counts_in_either_direction():
    target = X[:, 4] * 0.5 - X[:, 9] * 3
    r = np.corrcoef(X.T, target)[-1, :-1]
    selector = SelectByScore(partial(xfscore.r_regression, center=True), threshold=0.9).fit(
        X, target
    )
    np.testing.assert_allclose(selector.scores_, r)
    assert r[9] < -0.9
    np.testing.assert_array_equal(selector.get_support(), abs(r) >= 0.9)


@pytest.mark.parametrize("rule", [{"k": 1}, {"threshold": 0.1}])
def test_entropy_is_best_at_its_lowest(rule):
    counts = [[1, 1], [1, 1], [1, 0], [1, 0]]
    selector = SelectByScore(xfscore.text.term_entropy, **rule).fit(counts, [0, 0, 1, 1])
    assert selector.get_support().tolist() == [False, True]


def test_own_function_may_be_best_at_its_lowest_and_need_no_labels():
    selector = SelectByScore(lambda X, y=None: X.var(axis=0), k=1, largest=False).fit(X)
    assert selector.get_support(indices=True) == [X.var(axis=0).argmin()]
    assert selector.pvalues_ is None
    assert not hasattr(selector, "partial_fit")


def test_term_scores_need_no_labels():
    selector = SelectByScore(xfscore.text.document_frequency, k=1).fit([[0, 1], [9, 1]])
    assert selector.scores_.tolist() == [1, 2]


def test_partial_fit_takes_single_class_batches_and_pickles():
    selector = SelectByScore(xfscore.f_classif, k=5).partial_fit(X[y == 0], y[y == 0])
    with pytest.raises(ValueError, match="one class"):
        selector.transform(X)
    for label in 1, 2:
        selector = pickle.loads(pickle.dumps(selector)).partial_fit(X[y == label], y[y == label])
        np.testing.assert_allclose(selector.scores_, sk.f_classif(X[y <= label], y[y <= label])[0])
    np.testing.assert_array_equal(selector.get_support(), BEST)


def test_fit_starts_anew_and_partial_fit_continues():
    selector = SelectByScore(xfscore.f_classif).partial_fit(-X, y).fit(X[:60], y[:60])
    with pytest.raises(ValueError, match="nan_policy='omit'"):
        selector.partial_fit(X * np.nan, y)
    with pytest.raises(ValueError, match="expecting 30 features"):
        selector.partial_fit(X[:, :3], y)
    np.testing.assert_allclose(selector.partial_fit(X[60:], y[60:]).scores_, sk.f_classif(X, y)[0])


def test_weights_are_copies():
    weight = np.arange(len(y)) % 3
    selector = SelectByScore(xfscore.f_classif).fit(X, y, sample_weight=weight)
    expected = sk.f_classif(X.repeat(weight, axis=0), y.repeat(weight))[0]
    np.testing.assert_allclose(selector.scores_, expected)


def test_nan_passes_if_the_score_omits_it():
    holes = np.vstack([X, np.full(30, np.nan)])
    selector = SelectByScore(partial(xfscore.f_classif, nan_policy="omit"), k=5)
    np.testing.assert_array_equal(selector.fit_transform(holes, [*y, 0]), holes[:, BEST])


def test_the_rule_changes_without_a_new_fit():
    selector = SelectByScore(xfscore.f_classif).fit(X, y).set_params(k=5)
    np.testing.assert_array_equal(selector.get_support(), BEST)


@pytest.mark.parametrize(
    ("selector", "data", "error", "message"),
    [
        (SelectByScore(k=1, percentile=5), X, ValueError, "exactly one"),
        (SelectByScore(alpha=0.05), X, ValueError, "needs a pair"),
        (SelectByScore("fscore"), X, TypeError, "not callable"),
        (SelectByScore(lambda X, y: X[:, 0]), X, ValueError, r"\(120,\)"),
        (SelectByScore(), torch.zeros(120, 2, 2), ValueError, "Reshape your data"),
    ],
)
def test_refusals(selector, data, error, message):
    with pytest.raises(error, match=message):
        selector.fit(data, y)


def test_k_all():
    np.testing.assert_array_equal(SelectByScore(k="all").fit_transform(X, y), X)


def test_a_small_class_does_not_decide_the_default_ranking():
    labels = np.repeat([0, 1, 2], [1000, 1000, 30])
    for seed in range(30):
        noise = np.random.default_rng(seed).normal(size=(2030, 60))
        noise[labels == 1, 7] += 0.4
        assert SelectByScore(k=1).fit(noise, labels).get_support(indices=True) == [7]


def test_classes_take_turns():
    by_class = [np.argsort(-sk.f_classif(X, y == label)[0]).tolist() for label in range(3)]
    picks = []
    for turn in range(8):
        picks.append(next(j for j in by_class[turn % 3] if j not in picks))
    score_func = partial(xfscore.f_classif, per_class=True)
    selector = SelectByScore(score_func, k=8).fit(X, y)
    assert selector.scores_.shape == (3, 30)
    assert selector.get_support(indices=True).tolist() == sorted(picks)

    search = SelectByValidation(
        None, score_func, scoring=lambda _, X, y: -abs(X.shape[1] - 8), cv=2
    )
    assert search.fit(X, y).get_support(indices=True).tolist() == sorted(picks)
    assert np.isnan(search.threshold_)


def test_a_feature_passes_a_bar_in_any_class():
    F, p = np.moveaxis([sk.f_classif(X, y == label) for label in range(3)], 1, 0)
    score_func = partial(xfscore.f_classif, per_class=True)
    for selector, kept in [
        (SelectByScore(score_func, threshold=5), F.max(axis=0) >= 5),
        (SelectByValidation(None, score_func, [5], cv=2), F.max(axis=0) >= 5),
        (SelectByScore(score_func, alpha=0.05, correction="fwe"), p.min(axis=0) <= 0.05 / 90),
    ]:
        np.testing.assert_array_equal(selector.fit(X, y).get_support(), kept)


def test_a_reference_class_takes_no_turn():
    score_func = partial(xfscore.cohens_d, per_class=True, reference=0)
    shifted = np.column_stack([X, -50 * (y == 1) + X[:, 0], 50 * (y == 2) + X[:, 1]])
    assert SelectByScore(score_func, k=2).fit(shifted, y).get_support(indices=True).tolist() == [
        30,
        31,
    ]


def test_a_rank_score_counts_on_either_side_and_does_not_stream():
    two, labels = X[y < 2], y[y < 2]
    auc = np.array([roc_auc_score(labels, column) for column in two.T])
    kept = np.maximum(auc, 1 - auc) >= 0.64
    assert auc[kept].min() < 0.5 < auc[kept].max()
    selector = SelectByScore(xfscore.auc, threshold=0.64).fit(pl.DataFrame(two), labels)
    np.testing.assert_allclose(selector.scores_, auc)
    np.testing.assert_array_equal(selector.get_support(), kept)
    assert not hasattr(selector, "partial_fit")
    search = SelectByValidation(None, xfscore.auc, [0.64], cv=2).fit(two, labels)
    np.testing.assert_array_equal(search.support_, kept)
    assert xfscore.mrmr(two, labels, 1, score_func=xfscore.auc) == [abs(auc - 0.5).argmax()]


def test_targets_take_turns():
    targets = np.column_stack([-X[:, 9], X[:, 4] + 0.1 * X[:, 0], X[:, 20]])
    score_func = partial(xfscore.r_regression, per_target=True)
    selector = SelectByScore(score_func, k=2).fit(X, targets)
    assert selector.get_support(indices=True).tolist() == [4, 9]
    assert xfscore.mrmr(X, targets, 1, score_func=score_func).tolist() == [9]
    assert len(xfscore.mrmr(X, targets, 5, score_func=score_func)) == 5
    with pytest.raises(ValueError, match="one target"):
        SelectByValidation(score_func=score_func).fit(X, targets)


def test_a_class_of_weight_zero_has_no_row_and_no_label():
    X, y = np.arange(18.0).reshape(9, 2), np.arange(9) % 3
    selector = SelectByScore(partial(xfscore.auc, per_class=True), k=1)
    assert list(selector.fit(X, y, sample_weight=y != 1).ranked_scores().classes) == [0, 2]
