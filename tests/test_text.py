"""The term scores."""

import numpy as np
import pytest
import scipy.sparse as sp

import xfscore
from tests import oracle
from tests.backends import engines_used
from tests.samples import ENGINES, sample, weights_for
from xfscore import text

REDUCIBLE = ["mutual_information", "chi_square", "correlation_coefficient"]
UNLABELLED = ["term_frequency", "document_frequency", "tfidf"]


@pytest.mark.parametrize("reduce", ["max", "sum", "weighted", None])
@pytest.mark.parametrize("name", REDUCIBLE)
@pytest.mark.parametrize("gaps", [False, True])
def test_reductions_over_classes(backend, name, reduce, gaps):
    data, options = sample(30, 6, 4, density=0.4, missing=0.1 * gaps), {"reduce": reduce}
    if gaps:
        data.small[data.labels == 2, 0] = np.nan
        options |= {"sample_weight": weights_for(30), "nan_policy": "omit"}
    result = backend.score(oracle.function(name), data.X, data.y, **options)
    data.check(name, result, backend.tolerance, **options)


@pytest.mark.parametrize("name", REDUCIBLE)
def test_an_omitted_class_takes_no_part_in_the_reduction(name):
    X, y = np.array([1, 0, 1, 1, 0, np.nan]), [0, 0, 1, 1, 1, 2]
    for reduce in ("max", "sum", "weighted"):
        result = oracle.function(name)(X, y, reduce=reduce, nan_policy="omit")
        oracle.assert_exact(name, result, X[:5], y[:5], reduce=reduce)


@pytest.mark.parametrize("name", REDUCIBLE)
def test_an_unknown_reduction_is_refused(name):
    with pytest.raises(ValueError, match=r"reduce='mean'.*'weighted'"):
        oracle.function(name)([1, 0], [0, 1], reduce="mean")


@pytest.mark.parametrize("name", UNLABELLED)
def test_frequencies_need_no_classes(backend, name):
    data, weights = sample(density=0.4), weights_for(40)
    for y in (None, np.zeros(40, int), np.arange(40) + 0.5):
        result = backend.score(oracle.function(name), data.X, y, sample_weight=weights)
        data.check(name, result, backend.tolerance, sample_weight=weights)
    data.check(name, oracle.function(name)(sp.csr_array(data.X)))


@pytest.mark.parametrize("name", ["chi2", *oracle.TERM_SCORES[3:]])
def test_other_scores_need_classes(name):
    with pytest.raises(ValueError, match="y is None"):
        oracle.function(name)([1, 0], None)


@pytest.mark.parametrize("name", oracle.TERM_SCORES)
def test_a_term_in_no_row(backend, name):
    result = backend.score(oracle.function(name), np.zeros(7), np.arange(7) % 3)
    assert result == pytest.approx(
        [np.log(3) if name == "term_entropy" else 0], backend.tolerance, abs=0
    )


@pytest.mark.parametrize(
    "name", [*REDUCIBLE, "tfidf", "information_gain", "expected_cross_entropy"]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_term_in_every_row_scores_exactly_zero(backend, name, weighted):
    weights = np.random.default_rng(0).random(50) if weighted else None
    X, y = np.arange(50) + 0.5, np.arange(50) % 3
    assert backend.score(oracle.function(name), X, y, sample_weight=weights).tolist() == [0]


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_array])
def test_a_term_in_each_of_many_weighted_rows(form, engine):
    n = 700_000
    X, y, weights = np.ones((n, 2)), np.arange(n) % 2, np.where(np.arange(n) % 2, 0.1, 1.3)
    result = text.correlation_coefficient(form(X), y, sample_weight=weights, engine=engine)
    assert result.tolist() == [0, 0]


def test_a_light_row_without_the_term_still_counts():
    X, y, weights = np.array([1.0, 1, 0]), [0, 1, 1], [10**9, 10**14, 1]
    result = text.tfidf(X, y, sample_weight=weights)
    oracle.assert_exact("tfidf", result, X, y, sample_weight=weights)


def test_terms_confined_to_one_class_tie_except_in_information_gain(backend):
    X, y = np.array([[1.0, 1], [0, 1], [0, 1], [0, 0], [0, 0]]), [0, 0, 0, 1, 1]
    assert backend.score(text.term_entropy, X, y).tolist() == [0, 0]
    assert backend.score(text.mutual_information, X, y) == pytest.approx([np.log(5 / 3)] * 2)
    assert backend.score(text.mutual_information, X, y, reduce="sum").tolist() == [-np.inf] * 2
    rare, common = backend.score(text.information_gain, X, y)
    assert rare < common


def test_a_term_left_with_one_class_has_the_worst_entropy(backend):
    X, y = [1, 0, np.nan, np.nan], [0, 0, 1, 2]
    assert backend.score(text.term_entropy, X, y, nan_policy="omit") == pytest.approx([np.log(3)])
    assert backend.score(text.information_gain, X, y, nan_policy="omit").tolist() == [0]


@pytest.mark.slow
def test_any_positive_strength_is_presence(backend):
    X = np.array([1e-30, 0.5, 0, 7, 0], np.float32)
    assert backend.score(text.document_frequency, X, None).tolist() == [3]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_one_pass_gives_all_ten_scores(form):
    data = sample(301, 20_011, 5, density=0.1)
    with engines_used() as used:
        stats = xfscore.CountStats().update(form(data.X), data.y)
        for name in oracle.COUNT_SCORES:
            data.check(name, getattr(stats, name)())
        data.check("chi_square", stats.chi_square(reduce=None), reduce=None)
    assert used == ["numba"]
