"""The scores of two groups, and ``reference`` for every score by class."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

import xfscore
from tests import oracle
from tests.samples import QUICK_BACKENDS, sample, weights_for
from xfscore.selection import SelectByScore
from xfscore.torch import score_layers

two_groups = pytest.mark.parametrize("name", oracle.TWO_GROUP_SCORES)
BY_CLASS = [*oracle.TWO_GROUP_SCORES, *oracle.CLASS_SCORES, "chi2"]
TERMS_BY_CLASS = ["mutual_information", "chi_square", "correlation_coefficient", "detection_f1"]


def a_against_b(a, b):
    return np.array([*a, *b], float)[:, None], np.repeat([1, 0], [len(a), len(b)])


@pytest.mark.parametrize(
    ("a", "b", "t", "p"),
    [
        ([1, 2, 4], [3, 7, 8, 14], -2.324192, 0.083490),
        ([0.7, 0.7, 0.7], [0.1, 0.4, 0.2, 0.9], 1.685854, 0.190410),
        ([0.7, 0.7], [0.7, 0.7, 0.7], 0, 1),
        ([0.3, 0.3], [0.7, 0.7, 0.7], -np.inf, 0),
        ([9], [1, 2, 3], 7 * 3**0.5, 1),
    ],
)
def test_known_values_of_welchs_test(backend, a, b, t, p):
    result = backend.score(xfscore.welch_t, *a_against_b(a, b))
    np.testing.assert_allclose(np.ravel(result), [t, p], rtol=1e-5)


def test_known_effect_sizes(backend):
    X, y = a_against_b([1, 2, 4], [3, 7, 8, 14])
    np.testing.assert_allclose(backend.score(xfscore.cohens_d, X, y), -1.551881, rtol=1e-6)
    np.testing.assert_allclose(backend.score(xfscore.mean_difference, X, y), 7 / 3 - 8, rtol=1e-6)


def test_welchs_pvalues_are_scipys():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=90)
    X = rng.normal(size=(90, 2000)) * (1 + y[:, None]) + y[:, None] * rng.random(2000)
    expected = [
        scipy.stats.ttest_ind(X[y == c], X[y != c], equal_var=False).pvalue for c in range(3)
    ]
    np.testing.assert_allclose(xfscore.welch_t(X, y, per_class=True).pvalue, expected, rtol=1e-9)


@QUICK_BACKENDS
@pytest.mark.parametrize("name", BY_CLASS)
@given(seed=st.integers(0, 999), reference=st.sampled_from([None, 0, 2]), options=st.booleans())
def test_each_class_against_its_base(backend, name, seed, reference, options):
    data = sample(14, 3, missing=0.4 * options, seed=seed)
    X, keywords = data.X + 1e9 * (seed % 2), {"per_class": True, "reference": reference}
    if options:
        keywords |= {"nan_policy": "omit", "sample_weight": 1.25 + weights_for(14, seed)}
    if name not in oracle.TWO_GROUP_SCORES:
        keywords["signed"] = True
    result = backend.score(oracle.function(name), X, data.y, **keywords)
    oracle.assert_exact(name, result, X, data.y, **keywords)


@pytest.mark.parametrize("name", BY_CLASS)
def test_the_row_of_the_reference_is_neutral_and_the_others_see_two_classes(backend, name):
    data, function = sample(), oracle.function(name)
    result = backend.score(function, data.X, data.y, per_class=True, reference=1)
    pair = function(data.X[data.y > 0], data.y[data.y > 0])
    if isinstance(result, tuple):
        assert (result.pvalue[1] == 1).all()
        np.testing.assert_allclose(result.pvalue[2], pair.pvalue, rtol=10 * backend.tolerance)
        result = result.statistic
    assert (result[1] == 0).all()
    data.check(name, result, backend.tolerance, per_class=True, reference=1)


@pytest.mark.parametrize("name", TERMS_BY_CLASS)
@pytest.mark.parametrize("weighted", [False, True])
def test_term_scores_against_a_reference(backend, name, weighted):
    data = sample(density=0.5)
    X, y, weights = data.X, data.y, 1 + weighted * weights_for(40)
    score = partial(backend.score, oracle.function(name), X, y, reference=1)
    score = partial(score, sample_weight=weights if weighted else None)
    expected = np.zeros((3, 7))
    for label, row in (0, 0), (2, 1):
        pair = np.isin(y, [label, 1])
        both = oracle.exact(name, X[pair], y[pair], sample_weight=weights[pair], reduce=None)
        expected[label] = both[row]
    sizes = np.bincount(y, weights)[[0, 2]]
    for reduce, values in [
        (None, expected),
        ("max", expected[[0, 2]].max(axis=0)),
        ("weighted", sizes @ expected[[0, 2]] / sizes.sum()),
    ]:
        oracle.assert_close(name, score(reduce=reduce), values, 40, backend.tolerance)


@two_groups
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_array, pd.DataFrame])
def test_two_classes_need_no_class_axis(name, form):
    data = sample(classes=2)
    for reference in None, 0, 1:
        result = oracle.function(name)(form(data.X), data.y, reference=reference)
        data.check(name, result, reference=reference)


@two_groups
def test_more_classes_need_per_class(name):
    with pytest.raises(ValueError, match=r"3 classes.*per_class=True.*f_classif"):
        oracle.function(name)(np.arange(6), [0, 0, 1, 1, 2, 2])


def test_a_reference_must_be_a_class_and_needs_per_class():
    X, y = np.arange(6), list("aabbcc")
    with pytest.raises(ValueError, match=r"reference=1 is not a class.*'a', 'b', 'c'"):
        xfscore.fscore(X, y, per_class=True, reference=1)
    with pytest.raises(ValueError, match=r"reference='a'.*per_class=True"):
        xfscore.fscore(X, y, reference="a")


@pytest.mark.parametrize("name", [*oracle.TWO_GROUP_SCORES, "detection_f1"])
def test_through_streams_selectors_and_layers(name):
    data, function = sample(classes=2, density=0.5), oracle.function(name)
    X, y, halves = data.X, data.y, (slice(15), slice(15, None))
    expected = data.expected(
        name, **({"reduce": None} if name == "detection_f1" else {"reference": 1})
    )
    expected = expected[0] if name == "detection_f1" else expected
    score = partial(function, reference=1)

    stats = xfscore.CountStats() if name == "detection_f1" else xfscore.ClassStats()
    selector = SelectByScore(score, k=3)
    for half in halves:
        stats.update(X[half], y[half])
        selector.partial_fit(X[half], y[half])
    batches = [(torch.from_numpy(X[half]), torch.from_numpy(y[half])) for half in halves]
    layers = score_layers(torch.nn.Identity(), batches, "", score_func=score)

    for result in getattr(stats, name)(reference=1), selector.scores_, layers[""]:
        oracle.assert_close(name, result, expected, len(y))
    assert set(selector.get_support(indices=True)) == set(np.argsort(-abs(expected))[:3])


@pytest.mark.parametrize("function", [xfscore.mean_difference, xfscore.cohens_d])
def test_gradients(function):
    X = torch.randn(12, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    score = partial(function, y=np.arange(12) % 3, per_class=True)
    assert torch.autograd.gradcheck(score, X.requires_grad_())
    constant = torch.ones(12, 1, requires_grad=True)
    assert torch.autograd.grad(score(constant).sum(), constant)[0].isfinite().all()
