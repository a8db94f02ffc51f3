"""``fscore`` warns where the noise of a small class can reach its best scores, and only there."""

import numpy as np
import pytest

import xfscore
from tests import oracle


def noise(sizes, d=60, seed=0):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).normal(size=(len(y), d)), y


def test_the_warning_names_the_class_and_the_callers_line(backend):
    X, y = noise([91, 9, 50], d=2)
    X, labels = X.astype(np.float32), np.array(["a", "stray", "z"])[y]
    with pytest.warns(UserWarning, match=r"'stray' has 9 rows.*91.*fisher_score") as caught:
        result = xfscore.fscore(backend.asarray(X), labels, engine=backend.engine)
    assert [warning.filename for warning in caught] == [__file__]
    oracle.assert_exact("fscore", backend.result(result), X, y, backend.tolerance)


@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
@pytest.mark.parametrize("sizes", [[1000, 1000, 30], [10_000, 10_000, 300], [100, 100, 3]])
def test_it_warns_at_any_size_where_a_weak_feature_would_be_missed(sizes, nan_policy):
    for seed in range(5):
        X, y = noise(sizes, seed=seed)
        X[y == 1, 0] += 0.4 * (1000 / sizes[0]) ** 0.5
        with pytest.warns(UserWarning, match="one vote"):
            xfscore.fscore(X, y, nan_policy=nan_policy)


@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_a_small_class_is_harmless_beside_strong_features(nan_policy):
    X, y = noise([200, 200, 5])
    X[:, 0] += 4 * y
    assert xfscore.fscore(X, y, nan_policy=nan_policy).argmax() == 0


@pytest.mark.parametrize("sizes", [[500, 500], [300, 300, 300]])
def test_it_names_a_column_that_is_mostly_missing(sizes):
    X, y = noise(sizes)
    X[:, 0] += 0.3 * y
    X[np.arange(len(y)) % 100 > 0, 7] = np.nan
    with pytest.warns(UserWarning, match=r"as few as [35] in column 7\b"):
        xfscore.fscore(X, y, nan_policy="omit")


@pytest.mark.parametrize(
    ("name", "sizes", "options"),
    [
        ("fscore", [5, 5, 5], {}),
        ("fscore", [90, 40, 50], {}),
        ("fscore", [200, 2], {}),
        ("fscore", [200, 2], {"nan_policy": "omit"}),
        ("fscore", [200, 2, 50], {"per_class": True}),
        ("fisher_score", [200, 2, 50], {}),
        ("f_classif", [200, 2, 50], {}),
    ],
)
def test_no_warning_where_no_small_class_has_a_vote_too_many(name, sizes, options):
    X, y = noise(sizes, d=2)
    oracle.assert_exact(name, oracle.function(name)(X, y, **options), X, y, **options)
