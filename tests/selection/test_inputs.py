"""The selectors take what their score takes, and hand columns back as they came."""

import functools
import io
from functools import partial

import anndata
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn
import xarray as xr
import zarr
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import f_classif
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

import xfscore
from tests.backends import engines_used
from tests.defaults import slow
from xfscore.selection import SelectByForest, SelectByRedundancy, SelectByScore, SelectByValidation

y = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 4)) + 9 * np.outer(y, [0, 1, 0, 0])
NAMES = list("abcd")
SEARCHES = [
    SelectByValidation(cv=2, random_state=0),
    SelectByForest(RandomForestClassifier(3), cv=2, random_state=0),
]
SELECTORS = [SelectByScore(k=2), SelectByScore(f_classif, k=2), SelectByRedundancy(2), *SEARCHES]


def each(selectors):
    return pytest.mark.parametrize("selector", selectors, ids=lambda s: type(s).__name__)


CONTAINERS = {
    "nullable": lambda: pd.DataFrame(X, columns=NAMES).astype("Float64"),
    "polars": lambda: pl.DataFrame(X, NAMES),
    "arrow": lambda: pa.table(dict(zip(NAMES, X.T, strict=True))),
    "anndata": lambda: anndata.AnnData(scipy.sparse.csr_matrix(X), var=pd.DataFrame(index=NAMES)),
    "xarray": lambda: xr.DataArray(X, dims=["row", "gene"], coords={"gene": NAMES}),
    "dask frame": lambda: dd.from_pandas(pd.DataFrame(X, columns=NAMES), npartitions=2),
    "dask": lambda: da.from_array(X, chunks=(20, 2)),
    "h5py": lambda: h5py.File(io.BytesIO(), "w").create_dataset("X", data=X),
    "zarr": lambda: zarr.array(X),
}


@pytest.mark.parametrize(
    "selector", [*SELECTORS[:-1], slow(SELECTORS[-1])], ids=lambda s: type(s).__name__
)
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(selector, container):
    expected, data = clone(selector).fit(X, y), CONTAINERS[container]()
    fitted = clone(selector).fit(data, y)
    np.testing.assert_allclose(fitted.scores_, expected.scores_)
    kept = fitted.transform(data)
    kept = kept.toarray() if scipy.sparse.issparse(kept) else np.asarray(kept)
    np.testing.assert_array_equal(kept, expected.transform(X))
    if container not in ("dask", "h5py", "zarr"):
        assert list(fitted.get_feature_names_out()) == list(expected.get_feature_names_out(NAMES))
    if hasattr(fitted, "predict"):
        np.testing.assert_array_equal(fitted.predict(data), expected.predict(X))


@each(SELECTORS)
def test_the_labels_of_an_anndata_by_name(selector):
    data = CONTAINERS["anndata"]()
    data.obs["kind"] = pd.Categorical(np.array(["x", "y", "z"])[y])
    assert "b" in clone(selector).fit(data, "kind").get_feature_names_out()


@each(SEARCHES)
def test_the_rows_of_a_shuffled_dask_frame_keep_their_labels(selector):
    left = dd.from_pandas(pd.DataFrame(X, columns=NAMES).assign(id=range(60)), npartitions=3)
    right = dd.from_pandas(pd.DataFrame({"id": range(60), "y": y})[::-1], 3, sort=False)
    merged = left.merge(right, on="id")
    assert clone(selector).fit(merged[NAMES], merged.y).best_score_ > 0.9


@each(SELECTORS)
def test_indexes_in_different_orders_are_refused(selector):
    with pytest.raises(ValueError, match="same index in a different order"):
        clone(selector).fit(pd.DataFrame(X), pd.Series(y)[::-1])


@each(SEARCHES)
def test_so_are_groups_and_the_labels_of_score(selector):
    frame = pd.DataFrame(X)
    with pytest.raises(ValueError, match="X and groups have the same index"):
        clone(selector).fit(frame, y, groups=pd.Series(np.arange(60) // 6)[::-1])
    with pytest.raises(ValueError, match="X and y have the same index"):
        clone(selector).fit(frame, y).score(frame, pd.Series(y)[::-1])


@each(SELECTORS)
def test_category_codes_are_no_numbers(selector):
    with pytest.raises(TypeError, match="'kind'"):
        clone(selector).fit(pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical(10 * y)}), y)


@each([SELECTORS[0], *SELECTORS[2:], SelectByValidation(score_func=f_classif)])
def test_a_price_is_no_class(selector):
    with pytest.raises(ValueError, match="looks continuous"):
        clone(selector).fit(X, np.round(2500 + 300 * X[:, 0]))


@each(SEARCHES)
def test_classes_of_two_rows_stay_classes_in_each_split(selector):
    pairs = np.arange(60) // 2
    selector = clone(selector).set_params(
        cv=[(np.arange(60)[np.arange(60) % 6 > 0], np.arange(0, 60, 6))]
    )
    with pytest.warns(UserWarning, match="unique classes"):
        fitted = clone(selector).set_params(score_func=xfscore.f_classif).fit(X, pairs)
    assert len(fitted.classes_) == 30


@each([SELECTORS[0], *SELECTORS[2:]])
@pytest.mark.parametrize(
    ("labels", "ignored"),
    [
        (np.where(y == 2, np.nan, y), np.nan),
        (pd.Series(y, dtype="Int64").mask(y == 2), np.nan),
        (pl.Series(["a", "b", None] * 20), np.nan),
        (np.array(["a", "b", "?"])[y], "?"),
    ],
    ids=["nan", "NA", "null", "text"],
)
def test_ignored_rows_may_hold_anything(selector, labels, ignored):
    selector = clone(selector).set_params(score_func=xfscore.f_classif)
    expected = clone(selector).fit(X[y < 2], y[y < 2])
    holes = np.where(y[:, None] == 2, np.nan, X)
    selector.set_params(score_func=partial(xfscore.f_classif, ignore_index=ignored))
    np.testing.assert_array_equal(
        selector.fit_transform(holes, labels), holes[:, expected.get_support()]
    )
    np.testing.assert_allclose(selector.scores_, expected.scores_)


@each(SEARCHES)
@pytest.mark.parametrize(
    "labels",
    [
        y.astype(object),
        y + 0.5,
        np.array([2**70, 2**70 + 1, -1], object)[y],
        np.datetime64("2020-01-01") + y,
        pd.Categorical.from_codes(y, ["low", "mid", "high"]),
        pl.Series(["x", "y", "z"] * 20, dtype=pl.Categorical),
    ],
    ids=["objects", "fractions", "huge", "dates", "pandas", "polars"],
)
def test_any_labels_are_predicted_as_they_came(selector, labels):
    fitted = clone(selector).fit(X, labels)
    assert list(fitted.predict(X)) == list(labels)
    assert list(fitted.classes_) == sorted(set(labels))
    assert fitted.score(X[1:3], labels[1:3]) == 1


def test_a_nullable_target_of_a_regressor():
    target = pd.Series(3 * X[:, 2], dtype="Float64").mask(y == 2)
    search = SelectByValidation(Ridge(1e-9), partial(xfscore.r_regression, ignore_index=np.nan))
    assert search.fit(X, target).score(X, target) > 0.999


def test_nulls_reach_the_estimators_as_nan():
    table = pl.DataFrame(X, NAMES).with_columns(b=pl.Series([None] * 3 + list(X[3:, 1])))
    omit = partial(xfscore.fisher_score, nan_policy="omit")
    search = clone(SEARCHES[1]).set_params(estimator=DecisionTreeClassifier(), score_func=omit)
    assert search.fit(table, y).scores_.argmax() == 1
    assert np.isnan(search.transform(table)).sum() == 3


def test_an_own_function_decides_about_nan():
    holes = np.vstack([X, np.full(4, np.nan)])
    selector = SelectByScore(lambda X, y: np.nanvar(X, axis=0), k=1)
    np.testing.assert_array_equal(selector.fit_transform(holes, [*y, 0]), holes[:, [1]])
    with pytest.raises(ValueError, match="NaN"):
        SelectByScore(lambda X, y: X.var(axis=0)).fit(holes, [*y, 0])


BIG = 2**53 + 1
TYPED = pl.DataFrame(
    {
        "big": pl.Series([BIG, None, 3, 4], dtype=pl.Int64),
        "dropped": [1.0, 1, 1, 1],
        "flag": [True, True, False, None],
        "single": pl.Series([1, 2, 5, 6], dtype=pl.Float32),
    }
)
TYPED_PANDAS = pd.DataFrame(TYPED.to_dict(as_series=False), dtype=object).astype(
    {"big": "Int64", "dropped": "float64", "flag": "boolean", "single": "float32"}
)


@pytest.mark.parametrize("table", [TYPED, TYPED.to_arrow(), TYPED_PANDAS], ids=type)
def test_columns_come_back_as_they_came(table):
    selector = SelectByScore(partial(xfscore.fisher_score, nan_policy="omit"), k=3)
    as_polars = clone(clone(selector).set_output(transform="polars")).fit_transform(
        table, [0, 0, 1, 1]
    )
    assert as_polars.schema == TYPED.drop("dropped").schema
    assert as_polars.equals(TYPED.drop("dropped"))
    with sklearn.config_context(transform_output="pandas"):
        as_pandas = selector.fit_transform(table, [0, 0, 1, 1])
    pd.testing.assert_frame_equal(as_pandas, TYPED_PANDAS.drop(columns="dropped"))


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table, partial(pd.DataFrame, dtype="Int64")])
def test_kept_integers_are_not_rounded_in_an_array(convert):
    table = convert({"big": [BIG, BIG, 3, 4], "dropped": [1, 1, 1, 1]})
    assert SelectByScore(k=1).fit_transform(table, [0, 0, 1, 1]).ravel().tolist() == [
        BIG,
        BIG,
        3,
        4,
    ]


@pytest.mark.parametrize(
    "X", [X, pd.DataFrame(X), pl.DataFrame(X), scipy.sparse.csr_array(X)], ids=type
)
def test_an_empty_selection_warns(X):
    with pytest.warns(UserWarning, match="No features"):
        assert SelectByScore(k=0).fit_transform(X, y).shape == (60, 0)


def wrapped(score_func):
    @functools.wraps(score_func)
    def wrapper(X, y):
        return score_func(X[:, ::-1], y)[::-1]

    return wrapper


def test_a_wrapper_ranks_as_its_score_and_is_called():
    counts = np.array([[1, 1], [1, 1], [1, 0], [1, 0]])
    selector = SelectByScore(wrapped(xfscore.text.term_entropy), k=1).fit(counts, [0, 0, 1, 1])
    assert selector.get_support().tolist() == [False, True]
    assert not hasattr(selector, "partial_fit")
    r = wrapped(xfscore.r_regression)
    for selector in SelectByScore(r, k=1), SelectByRedundancy(1, score_func=r):
        assert selector.fit(X, -X[:, 2]).get_support(indices=True) == [2]
    assert SelectByValidation(Ridge(1e-9), r, [0.9]).fit(X, -X[:, 2]).support_[2]


def test_a_continuous_y_is_refused_before_x_is_read():
    with engines_used() as used, pytest.raises(ValueError, match="looks continuous"):
        SelectByScore().fit(np.zeros((2000, 600)), np.arange(2000) // 1.5)
    assert not used


def test_classes_that_an_anndata_holds_by_name_label_the_rows_of_scores():
    obs = pd.DataFrame({"kind": np.array(list("cba"))[y], "kept": y > 0}, map(str, range(60)))
    selector = SelectByScore(partial(xfscore.auc, per_class=True), k=2)
    selector.fit(anndata.AnnData(X, obs), "kind", sample_weight="kept")
    assert selector.ranked_scores().classes == ["a", "b"]
