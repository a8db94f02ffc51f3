"""The four scores that scikit-learn has too can take the place of its own."""

import inspect
import pickle
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import feature_selection
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import xfscore

SHARED = ["f_classif", "chi2", "r_regression", "f_regression"]


def data_for(name):
    return (load_diabetes if "regression" in name else load_wine)(return_X_y=True)


@pytest.mark.parametrize("name", SHARED)
def test_the_parameters_have_the_same_kinds_and_defaults(name):
    ours = inspect.signature(getattr(xfscore, name)).parameters
    for key, theirs in inspect.signature(getattr(feature_selection, name)).parameters.items():
        assert (ours[key].kind, ours[key].default) == (theirs.kind, theirs.default)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sp.csr_matrix, sp.csc_array])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in SHARED),
        ("r_regression", {"center": False}),
        ("f_regression", {"center": False, "force_finite": False}),
    ],
)
def test_well_conditioned_data_gives_the_same_result(name, options, form):
    X, y = data_for(name)
    ours, theirs = (
        getattr(m, name)(form(X + 1), y, **options) for m in (xfscore, feature_selection)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-8, strict=True)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("name", ["f_classif", "chi2", "f_regression"])
@pytest.mark.parametrize(
    "selector",
    [
        partial(feature_selection.SelectKBest, k=4),
        partial(feature_selection.SelectPercentile, percentile=30),
        partial(feature_selection.SelectFdr, alpha=1e-8),
        partial(feature_selection.SelectFwe, alpha=1e-8),
        partial(feature_selection.SelectFpr, alpha=1e-8),
    ],
    ids=lambda selector: selector.func.__name__,
)
def test_its_selectors_choose_the_same_features(selector, name, form):
    X, y = data_for(name)
    ours, theirs = (
        selector(getattr(m, name)).fit(form(X), y) for m in (xfscore, feature_selection)
    )
    assert ours.get_support().any()
    np.testing.assert_array_equal(ours.get_support(), theirs.get_support())


@pytest.mark.parametrize(
    "function", [xfscore.fscore, xfscore.fisher_score, xfscore.text.information_gain]
)
def test_scores_without_p_values_serve_in_select_k_best(function):
    X, y = load_digits(return_X_y=True, as_frame=True)
    selector = feature_selection.SelectKBest(function, k=5).set_output(transform="pandas")
    kept = selector.fit_transform(X, y.astype(str))
    assert set(kept.columns) == set(function(X, y).nlargest(5).index)
    assert pickle.loads(pickle.dumps(selector)).score_func is function


def test_a_searched_pipeline_gives_the_same_scores():
    def search(function):
        pipeline = make_pipeline(feature_selection.SelectKBest(function), GaussianNB())
        grid = GridSearchCV(pipeline, {"selectkbest__k": [1, 3, 8]}, cv=3)
        return grid.fit(*load_wine(return_X_y=True)).cv_results_["mean_test_score"]

    np.testing.assert_array_equal(search(xfscore.f_classif), search(feature_selection.f_classif))
