"""The products of many targets against exact arithmetic, where a common shift would lose digits."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import f_classif, f_regression

import xfscore
from tests.backends import on
from tests.oracle import assert_close, assert_exact, two_pass
from tests.samples import ENGINES, sample, weights_for
from tests.targets.cases import N, concepts, continuous, features, label_sets

with_products = on(lambda backend: backend.has_float64 and backend.library != "strict")


def hard_columns(Y, seed=0):
    rng, first = np.random.default_rng(seed), Y[:, 0] > 0
    noise = rng.normal(size=len(Y))
    return np.stack(
        [
            noise + 1.7e9,
            noise * 1e-3 + 1e7 * first,  # Classes that lie far apart.
            np.where(first, 0.3, 0.7),  # Constant within each class.
            np.where(first, noise * 1e6, 0),
            np.where(first, noise * 1e6, noise * 1e-6),
            np.where(np.arange(len(Y)) == 0, 1e12, noise),
            np.full(len(Y), 1e9 + 0.1),
        ],
        axis=1,
    )


def assert_each_exact(name, result, X, Y, **options):
    values = result[0] if isinstance(result, tuple) else result
    for target in range(min(Y.shape[1], 3)):
        assert_exact(name, values[target], X, Y[:, target], **options)
    assert (values[..., -1] == 0).all()


@with_products
@pytest.mark.parametrize(
    "Y", [concepts(12), label_sets((3, 4) * 6)], ids=["concepts", "label sets"]
)
@pytest.mark.parametrize("weights", [None, 10.0 ** (np.arange(N) % 7)], ids=["plain", "weighted"])
def test_classes(backend, Y, weights):
    X = hard_columns(Y)
    result = backend.score(xfscore.fscore, X, Y, per_target=True, sample_weight=weights)
    assert_each_exact("fscore", result, X, Y, sample_weight=weights)


@with_products
@pytest.mark.parametrize("ignored", [None, -1.0])
def test_continuous_targets_with_offsets(backend, ignored):
    Y = continuous() + np.array([0, 1.7e9, -1e12, 0])
    X = hard_columns(Y)
    Y[:, 3] = 1e9 + 0.1
    if ignored:
        Y[Y[:, 0] > 0, 1] = ignored
    result = backend.score(xfscore.r_regression, X, Y, per_target=True, ignore_index=ignored)
    assert_each_exact("r_regression", result, X, Y, ignore_index=ignored)
    assert (result[3] == 0).all()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("name", ["f_classif", "chi2", "f_regression"])
def test_sparse_concepts_that_are_rare_or_nearly_everywhere(form, name):
    Y = concepts(3)
    Y[:, 1], Y[:, 2] = np.arange(N) == 5, np.arange(N) > 1
    X = abs(hard_columns(Y))
    result = getattr(xfscore, name)(form(X), sp.csr_array(Y), per_target=True)
    if name == "f_regression":  # A perfect fit is the largest float, which the oracle lacks.
        X, result = X[:, [0, 3, 5, 6]], result.statistic[:, [0, 3, 5, 6]]
    assert_each_exact(name, result, X, Y)


@pytest.mark.parametrize("engine", ["portable", "numba"])
def test_many_rows_of_repeated_values(engine):
    n, rng = 200_000, np.random.default_rng(0)
    X, Y = rng.choice([0.1, 0.7, 2.3], (n, 2)) + np.array([0, 1e9]), concepts(4, n=n, share=0.03)
    for name in "f_classif", "r_regression":
        result = getattr(xfscore, name)(X, Y, per_target=True, engine=engine)
        values = result[0] if isinstance(result, tuple) else result
        assert_close(name, values[3], two_pass(name, X, Y[:, 3]), n)


@pytest.mark.parametrize("function", [xfscore.fscore, xfscore.r_regression])
def test_identical_columns_tie(function):
    X = np.random.default_rng(0).normal(size=(300, 1)).repeat(77, axis=1)
    result = function(X, concepts(13, n=300), per_target=True)
    assert (result == result[:, :1]).all()


def test_a_tiny_target_is_refused_beside_others():
    with pytest.raises(ValueError, match="y has values too small"):
        xfscore.r_regression(features(), continuous(2) * [1, 1e-170], per_target=True)


@given(st.integers(0, 2**32), st.sampled_from([0, 1e3, 1e9]), st.sampled_from([0.05, 0.5, 0.9]))
def test_property_any_draw_is_exact(seed, offset, share):
    rng = np.random.default_rng(seed)
    Y = concepts(2, seed, 16, share)
    Y[0], Y[1] = 0, 1
    X = np.c_[rng.standard_cauchy((16, 2)).round(1) * (rng.random((16, 2)) < 0.6), np.zeros(16)]
    X = X + offset
    X[rng.integers(2, 16), 0] = np.nan
    result = xfscore.fisher_score(X, Y, per_target=True, nan_policy="omit")
    assert_each_exact("fisher_score", result, X, Y)


KERNEL_FORMS = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "every other column": lambda X: X.repeat(2, axis=1)[:, ::2],
    "table": pl.DataFrame,
}


@pytest.mark.parametrize("form", KERNEL_FORMS)
@pytest.mark.parametrize(("n", "d", "n_targets"), [(70_001, 19, 7), (301, 2100, 5), (97, 3, 6)])
def test_the_kernel_of_continuous_targets(form, n, d, n_targets):
    data, weights = sample(n, d, 41), weights_for(n)
    small_y = continuous(n_targets, n=len(data.small)) + 1e6
    data.small += 1e9 * (np.arange(data.small.shape[1]) % 2)
    X, Y = data.X, small_y[data.rows]
    X[weights == 0] = np.nan
    options = {"per_target": True, "sample_weight": weights, "engine": "numba"}
    result = xfscore.r_regression(KERNEL_FORMS[form](X), Y, **options)
    for target in 0, n_targets - 1:
        own = replace(data, labels=small_y[:, target])
        own.check("r_regression", result[target], sample_weight=weights)


@pytest.mark.parametrize("order", ["C", "F"])
def test_continuous_targets_do_not_depend_on_the_threads(order):
    X = np.asarray(np.random.default_rng(0).normal(size=(3000, 700)), order=order)
    Y, results = continuous(9, n=3000), []
    try:
        for threads in 1, 3:
            xfscore.set_num_threads(threads)
            results.append(xfscore.r_regression(X, Y, per_target=True, engine="numba"))
    finally:
        xfscore.set_num_threads(None)
    np.testing.assert_array_equal(*results)


@ENGINES
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n_targets", [3, 13])
def test_targets_of_few_rows_that_are_summed_again_together(engine, convert, n_targets):
    """All but the first skip the row of NaN, which has spoilt their products with X."""
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(20, 2)), rng.normal(size=(20, n_targets)) + np.arange(n_targets) / 2
    X[0], Y[0, 1:] = np.nan, -100
    options = {"ignore_index": -100, "nan_policy": "propagate", "engine": engine}
    r = xfscore.r_regression(convert(X), Y, per_target=True, **options)
    assert np.isnan(r[0]).all()
    np.testing.assert_allclose(r[1:], np.corrcoef(Y[1:, 1:].T, X[1:].T)[:-2, -2:], atol=1e-12)


@pytest.mark.parametrize("continuous_y", [False, True])
def test_nan_spares_a_target_that_has_no_rows_in_a_block(continuous_y, monkeypatch):
    """The first target skips the last block, which holds NaN. Masked X is read in blocks."""
    monkeypatch.setattr("xfscore._inputs.dense._SMALL_ENTRIES", 0)
    monkeypatch.setattr("xfscore._reductions.many._BLOCK_ENTRIES", 30)
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(40, 3)), rng.integers(0, 3, (40, 2))
    X[-1, 0], Y[30:, 0] = np.nan, -100
    score, peer = (
        (xfscore.f_regression, f_regression) if continuous_y else (xfscore.f_classif, f_classif)
    )
    options = {"ignore_index": -100, "nan_policy": "propagate", "engine": "portable"}
    F, _ = score(np.ma.masked_invalid(X), Y, per_target=True, **options)
    np.testing.assert_allclose(F[0], peer(X[:30], Y[:30, 0])[0])
    assert np.isnan(F[1]).tolist() == [True, False, False]
