"""A reduction and a score from outside the package, as docs/architecture.md describes them."""

import inspect
import pickle
from functools import partial, wraps
from typing import NamedTuple

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

import xfscore
from tests.backends import engines_used, on
from xfscore._core.arrays import Array
from xfscore._reductions.base import Reduction
from xfscore._scores.contrast import Contrast
from xfscore._scores.decorator import score
from xfscore.selection import SelectByScore


class Signs(NamedTuple):
    count: Array
    # Shape (K, 2, d): the weight of the rows below 0, and of those above.
    by_sign: Array


class SignReduction(Reduction):
    fields = Signs

    def zeros(self, place, n_classes, d):
        return Signs(place.zeros(n_classes, 1), place.zeros(n_classes, 2, d))

    def reduce_dense(self, X, rows):
        place, xp = X.place, X.place.xp
        sums = self.zeros(place, rows.n_classes, X.shape[1])
        for span, x in X.all_blocks():
            members = xp.astype(
                rows.codes[span] == place.arange(rows.n_classes)[:, None], place.real
            )
            signs = [members @ xp.astype(flags, place.real) for flags in (x < 0, x > 0)]
            part = Signs(xp.sum(members, axis=1, keepdims=True), xp.stack(signs, axis=1))
            sums = self.merge(sums, part)
        return sums


def mean_signs(sums):
    return (sums.by_sign[..., 1, :] - sums.by_sign[..., 0, :]) / sums.count


@score(SignReduction)
def sign_range(data):
    """The largest mean sign of a class, less the smallest."""
    xp = data.place.xp
    return data.evaluate(lambda s: xp.max(mean_signs(s), axis=0) - xp.min(mean_signs(s), axis=0))


@score(SignReduction, direction="farther")
def sign_difference(data, *, per_class=False, reference=None):
    contrast = Contrast.of_two_groups(data, per_class, reference, instead="sign_range")

    def formula(sums):
        means = mean_signs(contrast.groups(sums))
        return means[0, ...] - means[1, ...]

    return data.evaluate(formula)


class SignStats(xfscore.Stats):
    reduction = SignReduction


class AllAtOnce(SignReduction):
    mergeable = False

    def panel_width(self, X, n_classes):
        return 4


@score(AllAtOnce)
def sign_range_at_once(data):
    return sign_range.score.formula(data)


rng = np.random.default_rng(0)
Y = rng.integers(4, size=9000)
X = np.round(rng.normal(size=(9000, 18)) + Y[:, None] * rng.random(18) / 4)
MEANS = np.array([np.sign(X[label == Y]).mean(axis=0) for label in range(4)])
EXPECTED = np.ptp(MEANS, axis=0)


@on(lambda backend: backend.engine == "portable")
@pytest.mark.parametrize("function", [sign_range, sign_range_at_once])
def test_one_call(backend, function):
    np.testing.assert_allclose(backend.score(function, X, Y), EXPECTED, atol=backend.tolerance)


def test_no_engine_is_used_that_does_not_declare_the_reduction():
    with engines_used() as used:
        sign_range(X, Y)
    assert used == ["portable"]
    with pytest.raises(RuntimeError, match="no kernel for this score"):
        sign_range(X, Y, engine="numba")
    with pytest.raises(TypeError, match="dense X only"):
        sign_range(sp.csr_array(X), Y)


def test_in_a_stream_merged_and_saved(tmp_path):
    first = SignStats().update(X[Y == 3], Y[Y == 3]).update(X[Y == 0], Y[Y == 0])
    second = SignStats()
    for rows in np.array_split(np.flatnonzero((Y == 1) | (Y == 2)), 5):
        second.update(X[rows], Y[rows])
    first.merge(second).save(tmp_path / "signs")
    for stats in first.merge(second), SignStats.load(tmp_path / "signs"):
        np.testing.assert_allclose(stats.sign_range(), EXPECTED)


@pytest.mark.parametrize("chunks", [(2000, 18), (2000, 5), (9000, 1)])
def test_on_dask(chunks):
    result = sign_range(da.from_array(X, chunks=chunks), da.from_array(Y, chunks=700))
    np.testing.assert_allclose(result, EXPECTED)


def test_contrasts():
    rest = np.array([np.sign(X[label != Y]).mean(axis=0) for label in range(4)])
    np.testing.assert_allclose(sign_difference(X, Y, per_class=True), MEANS - rest)
    np.testing.assert_allclose(sign_difference(X, Y, per_class=True, reference=2), MEANS - MEANS[2])


@pytest.mark.parametrize("function", [sign_range, sign_range_at_once])
def test_selectors_ask_the_record(function):
    selector = SelectByScore(function, k=3).fit(X, Y)
    assert set(selector.get_support(indices=True)) == set(np.argsort(-EXPECTED)[:3])
    assert hasattr(selector, "partial_fit") == (function is sign_range)


def test_a_wrapper_is_ranked_as_its_score_and_is_called():
    @wraps(xfscore.r_regression)
    def without_first(X, y):
        return xfscore.r_regression(X * (np.arange(3) > 0), y)

    features = np.stack([Y, X[:, 0], -Y], axis=1)
    for function in without_first, partial(without_first):
        assert SelectByScore(function, k=1).fit(features, Y).get_support(indices=True) == [2]


def test_a_score_shows_its_own_keywords_and_refuses_others():
    assert list(inspect.signature(xfscore.cohens_d).parameters) == [
        *("X", "y", "classes", "per_class", "reference"),
        *("per_target", "sample_weight", "ignore_index", "nan_policy", "engine"),
    ]
    assert pickle.loads(pickle.dumps(xfscore.cohens_d)) is xfscore.cohens_d
    with pytest.raises(
        TypeError, match=r"cohens_d\(\) got an unexpected keyword argument 'signed'"
    ):
        xfscore.cohens_d(X, Y, signed=True)
