"""The scores and their options against exact arithmetic, and what they return."""

import inspect

import numpy as np
import pytest

import xfscore
from tests import oracle
from tests.samples import (
    B_LABELS,
    KINDS,
    B,
    sample,
    weights_for,
)

TESTS = ["f_classif", "chi2", "f_regression"]
BY_CLASS = [*oracle.CLASS_SCORES, "chi2"]
OPTIONS = {
    "plain": {},
    "weights": {"sample_weight": weights_for(40)},
    "omit": {"nan_policy": "omit"},
    "all": {"sample_weight": weights_for(40), "nan_policy": "omit", "ignore_index": 2},
}


def check(backend, name, data, **options):
    result = backend.score(oracle.function(name), data.X, data.y, **options)
    data.check(name, result, backend.tolerance, **options)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", oracle.SCORES)
def test_every_score_with_every_option(backend, name, options):
    options = OPTIONS[options]
    check(backend, name, sample(40, 5, 4, missing=0.15 * ("nan_policy" in options)), **options)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("options", "classes"), [("plain", 2), ("plain", 5), ("all", 5)])
@pytest.mark.parametrize("name", BY_CLASS)
def test_each_class_against_the_rest(backend, name, options, classes, signed):
    options = OPTIONS[options]
    data = sample(40, 5, classes, missing=0.15 * ("nan_policy" in options))
    check(backend, name, data, per_class=True, signed=signed, **options)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", oracle.REGRESSION_SCORES)
def test_regression_without_centring(backend, name, options):
    options = OPTIONS[options]
    data = sample(40, 5, 4, missing=0.15 * ("nan_policy" in options))
    check(backend, name, data, center=False, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in TESTS),
        ("f_classif", {"per_class": True, "signed": True}),
        ("chi2", {"per_class": True, "signed": True}),
        ("f_regression", {"center": False}),
    ],
)
def test_each_feature_has_its_own_degrees_of_freedom(backend, name, options):
    data, weights = sample(40, 4, 4, missing=0.15), weights_for(40) + 0.25
    X, y = data.X, data.y
    X[y == 3, 0] = np.nan
    statistic, pvalue = backend.score(
        oracle.function(name), X, y, sample_weight=weights, nan_policy="omit", **options
    )
    for position, value in np.ndenumerate(statistic):
        kept = ~np.isnan(X[:, position[-1]])
        n, classes = weights[kept].sum(), 2 if "per_class" in options else len(set(y[kept]))
        expected = {
            "f_classif": oracle.f_tail(value, classes - 1, n - classes),
            "chi2": oracle.chi2_tail(value, classes - 1),
            "f_regression": oracle.f_tail(value, 1, n - 1 - options.get("center", 1)),
        }[name]
        assert pvalue[position] == pytest.approx(expected, rel=backend.tolerance)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in oracle.SCORES),
        *((name, {"per_class": True, "signed": True}) for name in BY_CLASS),
        ("chi_square", {"reduce": None}),
    ],
)
def test_a_propagated_fault_reaches_its_own_feature_only(backend, name, options, fault):
    data = sample(20, 3)
    X, expected = data.X, data.expected(name, **options)
    X[7, 1] = fault
    expected[..., 1] = np.nan
    result = backend.score(oracle.function(name), X, data.y, nan_policy="propagate", **options)
    oracle.assert_close(name, result, expected, 20, backend.tolerance)
    if name in TESTS:
        np.testing.assert_array_equal(np.isnan(result.pvalue), np.isnan(expected))


@pytest.mark.parametrize("name", KINDS)
def test_a_row_of_weight_zero_may_hold_anything(backend, name):
    X = np.vstack([[np.nan], B, [-np.inf]])
    y, weights = [0, *B_LABELS, 5], [0, 1, 1, 1, 1, 1, 1, 0]
    result = backend.score(oracle.function(name), X, y, sample_weight=weights)
    oracle.assert_exact(name, result, B, B_LABELS, backend.tolerance)


@pytest.mark.parametrize("name", oracle.SCORES)
def test_only_tests_return_named_pairs_and_options_are_keywords(name):
    function = oracle.function(name)
    result = function(B, B_LABELS)
    assert getattr(result, "_fields", None) == (("statistic", "pvalue") if name in TESTS else None)
    parameters = inspect.signature(function).parameters
    assert [p for p in parameters if parameters[p].kind != inspect.Parameter.KEYWORD_ONLY] == [
        "X",
        "y",
    ]
    assert all(f"\n{parameter} : " in function.__doc__ for parameter in parameters)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"nan_policy": "drop"}, ValueError, r"nan_policy='drop'.*'omit'"),
        ({"engine": "gpu"}, ValueError, r"engine='gpu'.*'triton'"),
        ({"signed": True}, ValueError, r"signed=True.*per_class=True"),
        ({"ignore_index": [0, 1]}, TypeError, r"ignore_index=\[0, 1\].*single"),
    ],
)
@pytest.mark.parametrize("name", BY_CLASS)
def test_a_wrong_option_is_refused(name, options, error, message):
    with pytest.raises(error, match=message):
        oracle.function(name)(B, B_LABELS, **options)


def test_signed_scores_find_what_a_class_switches_on():
    y = np.arange(300) % 3
    X = (
        np.random.default_rng(0).normal(size=(300, 6))
        + np.hstack([np.eye(3), -9 * np.eye(3)])[y] * 3
    )
    assert xfscore.fscore(X, y, per_class=True).argmax(axis=1).tolist() == [3, 4, 5]
    assert xfscore.fscore(X, y, per_class=True, signed=True).argmax(axis=1).tolist() == [0, 1, 2]
