"""`jmi`, against the plain algorithm in exact arithmetic."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

import xfscore
from tests.backends import engines_used
from tests.bins import exact
from tests.bins.calls import sample
from tests.ranks.calls import LAYOUTS, stored
from tests.samples import ENGINES
from xfscore._core.arrays import to_host
from xfscore.selection import SelectByRedundancy, SelectByScore


@LAYOUTS
@pytest.mark.parametrize("nan_policy", ["omit", "bin"])
def test_the_picks(backend, layout, nan_policy):
    X, y = sample(missing=True)
    weights = np.arange(120) % 3 if nan_policy == "omit" else None
    options = {"bins": 4, "nan_policy": nan_policy, "sample_weight": weights}
    with engines_used() as used:
        picks = xfscore.jmi(stored(backend, X, layout), y, 4, engine=backend.engine, **options)
    assert used == [backend.engine]
    assert type(picks) is type(backend.asarray(y))
    assert to_host(picks).tolist() == exact.jmi(X, y, 4, **options)


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("seed", range(3))
def test_few_levels_and_many(engine, seed):
    """Two features of many levels have more pairs of bins than there are rows."""
    rng = np.random.default_rng(seed)
    X = rng.integers([2, 3, 4, 2, 3, 4, 5, 2, 90, 80, 70], size=(300, 11)).astype(np.uint8)
    y = (X[:, 8] % 2 + X[:, 1] * (rng.random(300) < 0.4)) % 3
    for own in X, X[:, :8].copy():
        picks = xfscore.jmi(own, y, 5, categorical=True, engine=engine)
        assert picks.tolist() == exact.jmi(own, y, 5, categorical=True)


def test_it_finds_the_partner_of_a_pick_in_a_mixed_table():
    rng = np.random.default_rng(0)
    town, hour = rng.integers(2, size=2000), rng.random(2000)
    table = pd.DataFrame(rng.normal(size=(2000, 6))).add_prefix("noise")
    table = table.assign(town=np.array(["a", "b"])[town], at=pd.to_timedelta(hour, "h"))
    table = table.assign(copy=table.town, id=[f"row {i}" for i in range(2000)])
    y = town ^ (hour < 0.25)
    assert table.columns[xfscore.jmi(table, y, 2)].tolist() == ["town", "at"]
    selector = SelectByRedundancy(2, "jmi").fit(table, y)
    assert selector.get_feature_names_out().tolist() == ["town", "at"]


def test_k_and_propagated_nan():
    X, y = sample()
    assert sorted(xfscore.jmi(X, y, "all")) == list(range(11))
    assert len(xfscore.jmi(X, y, -2)) == 9
    X[0, 2] = np.nan
    assert sorted(xfscore.jmi(X, y, "all", nan_policy="propagate")) == [0, 1, *range(3, 11)]
    with pytest.raises(ValueError, match="NaN or nulls in column 2"):
        xfscore.jmi(X, y, 2)


@pytest.mark.parametrize("score", [xfscore.chi2, partial(xfscore.mutual_info, adjusted=False)])
def test_the_selector_takes_no_other_score(score):
    with pytest.raises(ValueError, match="partial of mutual_info"):
        SelectByRedundancy(2, "jmi", score_func=score).fit(*sample())


@pytest.mark.parametrize(
    "selector", [SelectByRedundancy(1, "jmi"), SelectByScore(xfscore.mutual_info, k=1)]
)
def test_the_contract_of_scikit_learn(selector):
    known = {"check_estimators_nan_inf": "infinity has a bin like any other value"}
    check_estimator(selector, on_skip=None, expected_failed_checks=known)
