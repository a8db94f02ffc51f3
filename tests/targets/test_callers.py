"""Many targets in chi2's label matrix, in the selectors and in the layers."""

from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from sklearn.feature_selection import SelectKBest
from sklearn.feature_selection import chi2 as sklearn_chi2
from torch import nn

import xfscore
from tests.targets.cases import N, as_parts, assert_same, concepts, features, one_by_one
from xfscore.selection import SelectByRedundancy, SelectByScore, SelectByValidation
from xfscore.torch import LayerScorer, score_layers

X = features()


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sp.csr_array, pd.DataFrame])
def test_chi2_takes_a_label_matrix_as_scikit_learn_does(form):
    Y = np.array([[0, 0, 0, 1, 1, 1], [1, 0, 1, 1, 0, 0]]).T
    np.testing.assert_allclose(xfscore.chi2([1, 2, 3, 5, 6, 7], form(Y)).statistic, [3.75])
    Y = concepts(4)
    Y[:, 3] = 1
    assert_same(xfscore.chi2(X, form(Y)), as_parts(sklearn_chi2(X, Y)))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
def test_the_selectors_hand_chi2_a_label_matrix(form):
    Y, theirs = concepts(4), SelectKBest(sklearn_chi2, k=2).fit(X, concepts(4))
    ours = SelectByScore(xfscore.chi2, k=2).fit(X, form(Y))
    np.testing.assert_allclose(ours.scores_, theirs.scores_, atol=1e-12)
    np.testing.assert_array_equal(ours.get_support(), theirs.get_support())

    with pytest.raises(ValueError, match="Call fit"):
        ours.partial_fit(X, form(Y))

    picks = xfscore.mrmr(X, np.arange(N), 3, score_func=lambda X, y: theirs.scores_.round(9))
    np.testing.assert_array_equal(xfscore.mrmr(X, form(Y), 3, score_func=xfscore.chi2), picks)
    selector = SelectByRedundancy(3, score_func=xfscore.chi2).fit(X, form(Y))
    np.testing.assert_array_equal(selector.order_, picks)
    with pytest.raises(ValueError, match="validates on one target"):
        SelectByValidation(score_func=xfscore.chi2).fit(X, form(Y))


def test_a_sparse_tensor_of_concepts_is_cut_like_a_dask_array():
    Y = concepts()
    result = xfscore.fscore(da.from_array(X, 25), torch.tensor(Y).to_sparse(), per_target=True)
    assert_same(result, one_by_one(xfscore.fscore, X, Y))


def test_chi2_of_one_hot_labels_is_that_of_the_labels():
    y = np.arange(N) % 3
    assert_same(xfscore.chi2(pd.DataFrame(X), np.eye(4)[y]), as_parts(xfscore.chi2(X, y)))
    with pytest.raises(ValueError, match=r"other values than 0 and 1.*per_target=True"):
        xfscore.chi2(X, np.c_[y, y])
    with pytest.raises(ValueError, match="per_class is given"):
        xfscore.chi2(X, np.eye(3)[y], per_class=True)


@pytest.mark.parametrize("function", [xfscore.fisher_score, xfscore.r_regression, xfscore.auc])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
def test_targets_take_turns_in_a_selector(function, form):
    Y = concepts(2)
    data = np.c_[X, X[:, :3] + 9 * Y[:, :1], X[:, 0] - 3 * Y[:, 1]]
    selector = SelectByScore(partial(function, per_target=True), k=2).fit(data, form(Y))
    assert selector.scores_.shape == (2, 9)
    assert selector.get_support()[8]


@pytest.mark.parametrize("function", [xfscore.f_classif, xfscore.r_regression, xfscore.auc])
@pytest.mark.parametrize("by_token", [False, True])
def test_layers(function, by_token):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(3, 4)).double(), torch.randn(N, 2, 3).double()
    Y = torch.tensor(concepts(n=2 * N)).view(N, 2, 3)
    Y, weights = Y if by_token else Y[:, 0], torch.rand(N, 2).double() + 1
    weights = weights if by_token else weights[:, 0]
    output = model(x).detach()
    rows = (output if by_token else output.mean(1)).numpy()

    batches = zip(x.split(8), Y.split(8), weights.split(8), strict=True)
    scores = score_layers(model, batches, "0", score_func=function, per_target=True)
    assert_same(scores["0"], one_by_one(function, rows, Y.numpy(), sample_weight=weights))

    scorer = LayerScorer(model, "0", score_func=partial(function, per_target=True))
    mask = torch.arange(N) % 5 > 0
    with scorer.batch(Y.to_sparse(), mask=mask):
        model(x)
    assert_same(scorer.scores()["0"], one_by_one(function, rows[mask], Y[mask].numpy()))
