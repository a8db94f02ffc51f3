"""Outside the promised range a score is right or refused, never quietly 0 or infinite."""

from functools import partial

import array_api_strict as strict
import numpy as np
import pytest
import scipy.sparse as sp

import xfscore
from tests import oracle
from tests.backends import on
from tests.samples import B_LABELS, ENGINES, R_TARGET, WITH_FLOAT64, B

WITHOUT_FLOAT64 = on(lambda backend: not backend.has_float64)
SCALE_FREE = ["fscore", "f_classif", "cohens_d", "r_regression"]


def assert_right_or_refused(score, expected, tolerance=1e-9):
    try:
        result = score()
    except ValueError as error:
        refusal = str(error)
    else:
        np.testing.assert_allclose(np.ravel(result)[0], expected, rtol=tolerance)
        return
    assert "to square" in refusal


@pytest.mark.parametrize("name", SCALE_FREE)
def test_any_scale(backend, name):
    expected = oracle.exact(name, B, B_LABELS)[0]
    scales = [1e-320, 1e-170, 1e-162, 1e-155, 1e-140, 1e140, 1e153, 1e154, 1e300]
    for scale in scales if backend.has_float64 else [1e-30, 1e-20, 1e-15, 1e15, 1e18, 1e19]:
        assert_right_or_refused(
            lambda scale=scale: backend.score(oracle.function(name), B * scale, B_LABELS),
            expected,
            backend.tolerance,
        )


@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "x",
    [
        B * 1e-170,
        B_LABELS[:, None] * 1e-170,
        (B + 1e7 * B_LABELS[:, None]) * 1e150,
        np.where(B_LABELS[:, None], 1e-100, B * 1e-170),
    ],
)
def test_a_column_out_of_range_is_named_or_gets_nan(x, form, engine):
    X = form(np.hstack([B, x, B * 0]))
    with pytest.raises(ValueError, match=r"to square in column 1\b"):
        xfscore.fscore(X, B_LABELS, engine=engine)
    scores = xfscore.fscore(X, B_LABELS, nan_policy="propagate", engine=engine)
    np.testing.assert_allclose(scores, [4, np.nan, 0])


@pytest.mark.parametrize("name", ["f_classif", "cohens_d"])
def test_a_third_class_does_not_hide_the_underflow_of_a_pair(backend, name):
    """As in the output of a softmax, which is tiny in all classes but one."""
    tiny = 1e-162 if backend.has_float64 else 1e-24
    third, y = np.array([[0.9], [0.8], [1.0]]), np.repeat([0, 1, 2], 3)
    X = np.hstack([np.vstack([B, third]), np.vstack([B * tiny, third])])
    score = partial(backend.score, oracle.function(name), X, y, per_class=True)
    with pytest.raises(ValueError, match=r"to square in column 1\b"):
        score(reference=0)
    result = score(reference=0, nan_policy="propagate")
    statistic = result[0] if isinstance(result, tuple) else result
    assert np.isnan(statistic).tolist() == [[False, True]] * 3
    options = {"per_class": True, "reference": 2}
    oracle.assert_exact(name, score(reference=2), X, y, backend.tolerance, **options)


def test_a_stream_is_judged_as_a_whole():
    stats = xfscore.ClassStats().update(B * 1e-170, B_LABELS)
    with pytest.raises(ValueError, match="too small"):
        stats.fscore()
    X, y = np.vstack([B * 1e-170, B]), np.tile(B_LABELS, 2)
    oracle.assert_exact("fscore", stats.update(B, B_LABELS).fscore(), X, y)


def test_a_target_that_is_too_small_is_refused(backend):
    for scale in [1e-170] if backend.has_float64 else [1e-25, 1e-60]:
        with pytest.raises(ValueError, match="y has values too small"):
            backend.score(xfscore.r_regression, B, R_TARGET * scale)


@WITH_FLOAT64
@pytest.mark.parametrize("scale", [1e-170, 1e200])
def test_chi2_and_the_cosine_at_extreme_scales(backend, scale):
    np.testing.assert_allclose(backend.score(xfscore.chi2, B * scale, B_LABELS)[0], 6 * scale)
    cosine = partial(backend.score, xfscore.r_regression, B * 0 + scale, R_TARGET, center=False)
    assert_right_or_refused(cosine, R_TARGET.sum() / np.linalg.norm(R_TARGET) / 6**0.5)


@on(lambda backend: backend.engine == "portable")
@pytest.mark.parametrize("name", ["information_gain", "mutual_information"])
def test_term_scores_under_weights_of_any_scale(backend, name):
    X = np.array([[0.0], [0], [3], [0], [6], [7]])
    expected, function = oracle.exact(name, X, B_LABELS)[0], oracle.function(name)
    scales = [1e-200, 1e-160, 1e-130, 1e150, 1e160]
    for scale in scales if backend.has_float64 else [1e-30, 1e-21, 1e-10, 1e17, 1e20]:
        score = partial(backend.score, function, X, B_LABELS, sample_weight=np.full(6, scale))
        assert_right_or_refused(score, expected, backend.tolerance)


@WITHOUT_FLOAT64
def test_a_target_keeps_its_digits_on_a_device_without_float64(backend, tmp_path):
    X, y = backend.asarray(B), B[:, 0] + 1.7e9
    first, second = (
        xfscore.RegressionStats().update(X[part, :], y[part]) for part in (slice(2), slice(2, 6))
    )
    first.merge(second).save(tmp_path / "stats")
    results = [
        xfscore.r_regression(X, y),
        xfscore.r_regression(X, strict.asarray(y.astype(np.int32), device=X.device)),
        xfscore.r_regression(X, y, ignore_index=1.7e9 + 1),
        first.merge(second).r_regression(),
        first.update(X[2:, :], y[2:]).r_regression(),
    ]
    np.testing.assert_allclose(list(map(backend.result, results)), 1, rtol=1e-6)
    loaded = xfscore.RegressionStats.load(tmp_path / "stats")
    for cosine in (
        loaded.r_regression(center=False),
        backend.result(first.r_regression(center=False)),
    ):
        oracle.assert_exact("r_regression", cosine, B, y, 1e-6, center=False)


@WITH_FLOAT64
@pytest.mark.parametrize(("x", "weights"), [([1, 3], [1, 1e9]), ([1e9, 0.5], [1.3, 1e12 + 0.5])])
def test_a_light_class_beside_a_heavy_one(backend, x, weights):
    X, y = np.array(x, float)[:, None], np.arange(2)
    options = {"sample_weight": weights, "per_class": True}
    result = backend.score(xfscore.chi2, X, y, **options).statistic
    np.testing.assert_allclose(result, oracle.exact("chi2", X, y, **options), rtol=1e-9)
