from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from array_api_compat import device
from sklearn.feature_selection import f_classif

import xfscore
from benchmarks import selection_rankings
from tests.backends import engines_used
from xfscore import mrmr
from xfscore._core.arrays import to_host
from xfscore._redundancy.correlations import Correlations
from xfscore.selection import SelectByRedundancy

B, LABELS = np.array([1.0, 2, 3, 5, 6, 7]), [0, 0, 0, 1, 1, 1]
PORTABLE = partial(xfscore.f_classif, engine="portable")


def plain_mrmr(relevance, r, k, max_correlation=0.999):
    """The definition, from the whole matrix of correlations. The rows of relevance take turns."""
    relevance, r, picks = np.atleast_2d(relevance), abs(r), []
    for turn in range(k):
        row = relevance[turn % len(relevance)]
        strengths = r[:, picks]
        redundancy = np.maximum(strengths, 0.001).mean(axis=1) if picks else 1
        is_distinct = ~(strengths > max_correlation).any(axis=1)
        merits = zip(row > 0, is_distinct, row / redundancy, -np.arange(len(row)), strict=True)
        picks.append(-int(max(merit for merit in merits if -merit[-1] not in picks)[-1]))
    return picks


def sample(seed, n=150, d=240, factors=0, classes=2):
    """Multiples of 1/64, which an offset of 2^40 does not round."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % classes
    X = rng.normal(size=(n, d)) + rng.normal(size=(classes, d))[y] * (rng.random(d) < 0.1)
    if factors:
        X += (rng.normal(size=(n, factors)) + y[:, None])[:, rng.integers(factors, size=d)]
    return np.round(X * 64) / 64, y


def expected(X, y, k, **options):
    return plain_mrmr(f_classif(X, y)[0], np.corrcoef(X.T), k, **options)


def test_a_mirrored_column_comes_last(backend):
    X = backend.asarray(np.column_stack([B, -B, [3, 2, 1, 7, 6, 5]]))
    picks = mrmr(X, LABELS, 2)
    assert (type(picks), device(picks)) == (type(X), device(X))
    assert to_host(picks).tolist() == [0, 2]


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_the_definition(seed):
    X, y = sample(seed, n=(30, 150, 400)[seed % 3], factors=seed % 4 * 3)
    k, limit = (5, 12, 30, 70)[seed // 3], (0.999, 0.6)[seed % 2]
    assert mrmr(X, y, k, max_correlation=limit).tolist() == expected(X, y, k, max_correlation=limit)


@pytest.fixture
def passes(monkeypatch):
    """The number of features that each reading of X has correlated."""
    sizes, between = [], Correlations.between

    def counted(self, features, partners):
        sizes.append(len(features))
        return between(self, features, partners)

    monkeypatch.setattr(Correlations, "between", counted)
    return sizes


def test_few_relevant_features_take_one_pass_over_all(passes):
    X, y = sample(0, n=200, d=600)
    X[:, :30] += 3 * y[:, None]
    assert mrmr(X, y, 25).tolist() == expected(X, y, 25)
    assert len(passes) < 6
    assert sum(size > 200 for size in passes) == 1


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, pl.DataFrame])
@pytest.mark.parametrize("seed", range(3))
def test_a_pass_serves_several_picks_where_all_features_correlate(convert, seed, passes):
    X, y = sample(seed, n=700, d=260, factors=(4, 12, 30)[seed])
    weights = np.arange(700) % 3 if seed else np.ones(700, int)
    copies = expected(X.repeat(weights, axis=0), y.repeat(weights), 40)
    X[weights == 0] = np.nan
    with engines_used() as used:
        picks = mrmr(
            convert(X + 2.0**40),
            y,
            40,
            score_func=PORTABLE,
            sample_weight=weights if seed else None,
        )
    assert picks.tolist() == copies
    assert used == ["portable", "numba"]  # For the relevance, and for the correlations.
    assert len(passes) < 20


def test_the_kernel_follows_features_that_lie_in_another_order():
    X, y = sample(8, n=600, factors=5)
    channels_last = X.reshape(600, 6, 40).transpose(0, 2, 1).copy().transpose(0, 2, 1)
    assert mrmr(channels_last, y, 20, score_func=PORTABLE).tolist() == expected(X, y, 20)


@pytest.mark.parametrize("offset", [0, 2.0**40])
def test_products_and_passes_are_accurate(backend, offset):
    if offset and not backend.has_float64:
        pytest.skip("float32 does not hold these values")
    X, y = sample(1, n=40, d=48)
    correlations = Correlations(backend.asarray(X + offset), y, {})
    for features, partners in ([0, 5, 9, 20, 47], [1, 5, 30]), (range(48), [2]):
        r = correlations.between(np.array(features), np.array(partners))
        exact = np.corrcoef(X.T)[np.ix_(features, partners)]
        np.testing.assert_allclose(r, exact, rtol=0, atol=backend.tolerance)


@pytest.mark.filterwarnings("ignore:Sparse (CS. tensor support|invariant checks)")
@pytest.mark.parametrize(
    "convert",
    [
        scipy.sparse.csr_array,
        scipy.sparse.csc_matrix,
        scipy.sparse.coo_array,
        lambda X: torch.tensor(X).to_sparse_csr(),
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        pl.DataFrame,
        lambda X: X.reshape(40, 6, 40),
        lambda X: X * 1e-100,
        partial(da.from_array, chunks=(20, 120)),
        lambda X: da.from_array(X, chunks=(20, 120)).map_blocks(scipy.sparse.coo_matrix),
        lambda X: da.from_array(X, chunks=(20, 120)).map_blocks(scipy.sparse.csc_array),
    ],
)
def test_containers_and_offsets(convert):
    X, y = sample(2, n=40, factors=3)
    X = np.maximum(X, 0)
    assert mrmr(convert(X + 2.0**40 * (np.arange(240) % 3 == 0)), y, 6).tolist() == expected(
        X, y, 6
    )


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
@pytest.mark.parametrize("tokens", [2, 3])
def test_many_targets_for_each_position(convert, tokens):
    """With as many tokens as targets, the scores have the shape of one item of X."""
    X, y = sample(4, n=60, d=12, factors=2)
    Y = np.column_stack([y, X[:, 5] > 0])
    relevance = [f_classif(X, target)[0] for target in Y.T]
    picks = plain_mrmr(relevance, np.corrcoef(X.T), 4)
    score_func = partial(PORTABLE, per_target=True)
    assert mrmr(X, Y, 4, score_func=lambda X, y: score_func(X, y)).tolist() == picks
    X, Y = convert(X.reshape(-1, tokens, 12)), convert(Y.reshape(-1, tokens, 2))
    options = {"sample_weight": np.ones(X.shape[:2]), "ignore_index": -100}
    assert mrmr(X, Y, 4, score_func=score_func).tolist() == picks
    assert mrmr(X, Y, 4, score_func=score_func, **options).tolist() == picks


@pytest.mark.parametrize("convert", [np.asarray, da.from_array, pd.DataFrame, torch.tensor])
def test_labels_or_weights_in_a_column_beside_dask(convert):
    X, y = sample(5, n=40, d=12, factors=2)
    lazy, weights = da.from_array(X.reshape(40, 3, 4)), np.arange(40) % 3 + 1
    assert mrmr(lazy, convert(y[:, None]), 4, score_func=PORTABLE).tolist() == expected(X, y, 4)
    copies = expected(X[5:].repeat(weights[5:], axis=0), y[5:].repeat(weights[5:]), 4)
    y[:5] = -100
    for labels, counts in (convert(y[:, None]), weights), (y, convert(weights[:, None])):
        picks = mrmr(lazy, labels, 4, score_func=PORTABLE, sample_weight=counts, ignore_index=-100)
        assert picks.tolist() == copies


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, da.from_array])
def test_weights_are_copies_and_ignored_rows_are_absent(convert):
    X, y = sample(3, n=60, factors=3)
    weights = np.arange(60) % 4
    copies = expected(X.repeat(weights, axis=0), y.repeat(weights), 12)
    X[weights == 0] = np.nan
    assert mrmr(convert(X), y, 12, sample_weight=weights).tolist() == copies
    score_func = partial(xfscore.f_classif, ignore_index=-100)
    labels, weights = np.where(weights, y, -100), np.maximum(weights, 1)
    selector = SelectByRedundancy(12, score_func=score_func).fit(convert(X), labels, weights)
    assert selector.order_.tolist() == copies


def test_rows_on_several_axes():
    X, y = sample(3)
    picks = mrmr(X.reshape(10, 15, 240), y.reshape(10, 15), 9, sample_weight=np.full((10, 15), 2))
    assert picks.tolist() == expected(X, y, 9)


def test_missing_values():
    X, y = sample(4, factors=3)
    X[np.random.default_rng(0).random(X.shape) < 0.004] = np.nan
    with pytest.raises(ValueError, match="nan_policy='omit'"):
        mrmr(X, y, 10)
    F = [f_classif(x[x == x, None], y[x == x])[0][0] for x in X.T]
    pairwise = pd.DataFrame(X).corr().to_numpy()
    assert mrmr(X, y, 10, nan_policy="omit").tolist() == plain_mrmr(F, pairwise, 10)
    whole = np.flatnonzero(~np.isnan(X).any(axis=0))
    picks = mrmr(X, y, "all", nan_policy="propagate")
    assert sorted(picks) == list(whole)
    np.testing.assert_array_equal(picks[:10], whole[expected(X[:, whole], y, 10)])


def test_duplicates_come_before_features_without_relevance():
    X = np.column_stack([np.ones(6), 3 * B + 0.1, B, [1, 0, 0, 0, 0, 0.5], [1, 2, 3, 3, 2, 1]])
    assert mrmr(X, LABELS, 99).tolist() == [1, 3, 2, 0, 4]
    assert mrmr(X, LABELS, 2, max_correlation=1).tolist() == [1, 2]
    assert mrmr(X, LABELS, 0).tolist() == []
    assert mrmr(np.column_stack([B, LABELS, LABELS]), LABELS, 3).tolist() == [1, 0, 2]


def test_a_two_sided_score_counts_in_either_direction():
    X, _ = sample(5)
    target = X[:, 3] - 2 * X[:, 7]
    r = np.corrcoef(X.T, target)
    picks = mrmr(X, target, 8, score_func=xfscore.r_regression)
    assert picks.tolist() == plain_mrmr(abs(r[-1, :-1]), r[:-1, :-1], 8)
    assert picks[0] == 7


def test_classes_take_turns():
    X, y = sample(6, classes=3)
    F = [f_classif(X, y == label)[0] for label in range(3)]
    picks = mrmr(X, y, 14, score_func=partial(xfscore.f_classif, per_class=True))
    assert picks.tolist() == plain_mrmr(F, np.corrcoef(X.T), 14)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0.5}, TypeError, "not an integer"),
        ({"k": None}, TypeError, "number of features"),
        ({"k": 1, "max_correlation": 2}, ValueError, "from 0 to 1"),
        ({"k": 1, "score_func": "f"}, TypeError, "not callable"),
        ({"k": 1, "score_func": lambda X, y: [1, 2]}, ValueError, "one score per feature"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        mrmr(B[:, None], LABELS, **options)


def test_the_selector_names_its_methods():
    with pytest.raises(ValueError, match="'mrmr'"):
        SelectByRedundancy(method="other").fit(B[:, None], LABELS)


def test_turns_and_mrmr_beat_one_ranking_on_lung_cancer_types(shared_data):
    X, y = selection_rankings.load("lung_small", shared_data)
    single, *others = (
        selection_rankings.accuracies(selector, X, y, repeats=2)[0]
        for selector in selection_rankings.selectors().values()
    )
    assert min(others) > single + 0.03


def test_first_rows_that_are_far_from_typical_cost_no_accuracy():
    X, y = sample(7, n=64, d=48)
    X[:32] += 2.0**30
    weights = np.where(np.arange(64) < 32, 2.0**-70, 1)
    r = Correlations(X, y, {"sample_weight": weights}).between(np.arange(4), np.arange(4, 8))
    covariance = np.cov(X.T, aweights=weights)
    exact = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    np.testing.assert_allclose(r, exact[:4, 4:8], atol=1e-9)
