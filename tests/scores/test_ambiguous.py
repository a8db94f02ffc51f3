"""A y that can be read in two ways gets an error that names both."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch

import xfscore
from tests import oracle
from xfscore.torch import fscore_loss

rng = np.random.default_rng(0)
X = rng.random((60, 2))
PRICES = np.round(2500 + 300 * X[:, 0] + rng.normal(size=60))
# 40 classes in 60 rows.
MANY = np.arange(60) % 40


@pytest.mark.parametrize("name", ["fisher_score", "f_classif", "chi2", "information_gain"])
@pytest.mark.parametrize("y", [PRICES, PRICES.astype(int), pd.Series(PRICES), MANY])
def test_mostly_distinct_numbers_look_continuous(name, y):
    for features in X, da.from_array(X, chunks=25):
        with pytest.raises(ValueError, match=r"continuous.*f_regression.*categorical.*classes="):
            oracle.function(name)(features, y)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (pd.Categorical(MANY), {}),
        (MANY, {"classes": range(50)}),
        (MANY + 0.5, {"classes": np.arange(40) + 0.5}),
        (np.char.zfill(MANY.astype(str), 2), {}),
    ],
)
def test_declared_classes_may_be_many(y, options, tmp_path):
    oracle.assert_exact("f_classif", xfscore.f_classif(X, y, **options), X, MANY)
    xfscore.ClassStats(**options).update(X[:30], y[:30]).update(X[30:], y[30:]).save(tmp_path / "s")
    oracle.assert_exact("f_classif", xfscore.ClassStats.load(tmp_path / "s").f_classif(), X, MANY)


def test_a_stream_is_judged_by_all_its_rows(tmp_path):
    xfscore.ClassStats().update(X, MANY).save(tmp_path / "stats")
    stats = xfscore.ClassStats.load(tmp_path / "stats")
    with pytest.raises(ValueError, match="continuous"):
        stats.fisher_score()
    result = stats.update(X, MANY).fisher_score()
    oracle.assert_exact("fisher_score", result, np.tile(X, (2, 1)), np.tile(MANY, 2))


def test_small_weights_do_not_make_classes_look_continuous():
    features, y, weights = np.tile(X, (2, 1)), np.tile(MANY, 2), np.full(120, 0.25)
    result = xfscore.chi2(features, y, sample_weight=weights)
    oracle.assert_exact("chi2", result, features, y, sample_weight=weights)


def test_large_weights_do_not_make_a_price_look_like_classes():
    for features in X, da.from_array(X, chunks=40):
        with pytest.raises(ValueError, match=r"looks continuous: .* in 60 rows"):
            xfscore.f_classif(features, PRICES, sample_weight=np.full(60, 1000))
    # A table of totals, with a row for each class.
    result = xfscore.chi2(X[:15], MANY[:15], sample_weight=np.full(15, 2))
    oracle.assert_exact("chi2", result, X[:15], MANY[:15], sample_weight=np.full(15, 2))


def test_a_label_outside_classes_is_refused_in_one_call():
    with pytest.raises(ValueError, match="label 39, which is not in classes"):
        xfscore.fscore(X, MANY, classes=range(39))


def test_the_loss_refuses_a_continuous_y_but_takes_a_batch_of_many_classes():
    features = torch.from_numpy(X)
    for y in PRICES, X[:, 0]:
        with pytest.raises(ValueError, match="y looks continuous"):
            fscore_loss(features, torch.from_numpy(y))
    twice = MANY < 20
    torch.testing.assert_close(
        fscore_loss(features, MANY), fscore_loss(features[twice], MANY[twice])
    )


CLUSTERS = pd.Series(pd.Categorical((np.arange(60) % 12).astype(str), list(map(str, range(12)))))


@pytest.mark.parametrize(
    ("name", "options"), [("fscore", {"per_class": True}), ("chi_square", {"reduce": None})]
)
def test_categories_in_an_order_of_their_own(name, options):
    function = oracle.function(name)
    for features in X, da.from_array(X, chunks=25):
        with pytest.raises(ValueError, match=r"'0', '1', '2'.*'0', '1', '10'.*y\.cat\.codes"):
            function(features, CLUSTERS, **options)
    expected = oracle.exact(name, X, CLUSTERS.cat.codes, **options)
    oracle.assert_close(name, function(X, CLUSTERS.cat.codes, **options), expected, 60)
    labelled = function(pd.DataFrame(X), CLUSTERS, **options)
    oracle.assert_close(name, labelled.loc[CLUSTERS.cat.categories], expected, 60)
    oracle.assert_exact(name, function(X, CLUSTERS), X, CLUSTERS.cat.codes)


@pytest.mark.parametrize("function", [xfscore.mean_difference, xfscore.auc])
def test_two_groups_in_an_order_of_their_own_need_a_reference(function):
    dose = pd.Series(pd.Categorical(["low"] * 3 + ["high"] * 3, ["low", "high"], ordered=True))
    x = np.array([1, 2, 3, 5, 6, 7])
    lazy = [da.from_array(x[:, None], chunks=4)] if function.score.streams else []
    for features in x, pd.DataFrame(x), *lazy:
        with pytest.raises(ValueError, match=r"'low', 'high'.*'high', 'low'.*reference='low'"):
            function(features, dose)
    with pytest.raises(ValueError, match="reference='low'"):
        function(x, pd.DataFrame({"dose": dose, "name": dose.astype(str)}), per_target=True)
    assert function(x, dose, reference="low") == (1 if function is xfscore.auc else 4)
    assert function(x, dose.cat.reorder_categories(["high", "low"])) <= 0
