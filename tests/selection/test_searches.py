from functools import partial

import numpy as np
import pytest
import scipy.sparse
import sklearn
from sklearn.datasets import make_classification, make_regression
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneGroupOut,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_score,
    cross_validate,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import xfscore
from benchmarks import selection_accuracy
from benchmarks.selection_accuracy import svm
from tests.defaults import slow
from xfscore.selection import SelectByForest, SelectByScore, SelectByValidation

X, y = make_classification(150, 24, n_informative=4, weights=[0.65], random_state=0)
SPLITS = list(StratifiedKFold(3).split(X, y))


def small_forest(**options):
    return SelectByForest(RandomForestClassifier(10), **options)


each_search = pytest.mark.parametrize("search", [SelectByValidation, small_forest])


def split_scores(fitted):
    return np.array([v for name, v in fitted.cv_results_.items() if name.startswith("split")]).T


@pytest.mark.parametrize("thresholds", [None, [3, 1e9, 0.5, 3]])
def test_validation_agrees_with_a_plain_loop(thresholds):
    search = SelectByValidation(None, xfscore.f_classif, thresholds, SPLITS).fit(X, y)
    results = search.cv_results_

    def kept(rows, threshold):
        F = f_classif(X[rows], y[rows])[0]
        return min(threshold, F.max()) <= F

    expected = np.zeros((len(results["threshold"]), 3))
    for i, threshold in enumerate(results["threshold"]):
        assert results["n_features"][i] == kept(slice(None), threshold).sum()
        for j, (train, test) in enumerate(SPLITS):
            part = X[:, kept(train, threshold)]
            predicted = svm().fit(part[train], y[train]).predict(part[test])
            expected[i, j] = balanced_accuracy_score(y[test], predicted)
    np.testing.assert_allclose(split_scores(search), expected)
    np.testing.assert_allclose(results["mean_test_score"], expected.mean(axis=1))
    np.testing.assert_allclose(results["std_test_score"], expected.std(axis=1))
    assert search.threshold_ == results["threshold"][expected.mean(axis=1).argmax()]
    part = X[:, kept(slice(None), search.threshold_)]
    np.testing.assert_array_equal(search.transform(X), part)
    np.testing.assert_array_equal(search.predict(X), svm().fit(part, y).predict(part))


@pytest.mark.parametrize("peak", [1, 5, 17, 23, 24])
def test_refinement_finds_the_exact_size(peak):
    search = SelectByValidation(
        DummyClassifier(),
        lambda X, y: np.arange(24.0),
        scoring=lambda model, X, y: -abs(X.shape[1] - peak),
    ).fit(X, y)
    assert search.get_support(indices=True).tolist() == list(range(24 - peak, 24))
    assert {1, 2, 3, 6, 12, 24} <= set(search.cv_results_["n_features"])
    assert len(search.cv_results_["n_features"]) < 14


def test_infinite_tied_and_missing_scores():
    scores = np.array([np.inf, 1, np.nan, np.inf, -np.inf, 1, np.nextafter(1, 2)])
    search = SelectByValidation(score_func=lambda X, y: scores).fit(X[:, :7], y)
    sizes = search.cv_results_["n_features"].tolist()
    assert sizes == [(scores >= threshold).sum() for threshold in search.cv_results_["threshold"]]
    assert {2, 3, 6} <= set(sizes) <= {2, 3, 5, 6}


def test_entropy_thresholds_are_upper_bounds():
    counts = np.column_stack([np.ones(150), y, np.arange(150) % 2])
    search = SelectByValidation(score_func=xfscore.text.term_entropy, thresholds=[9, 0.1])
    assert search.fit(counts, y).cv_results_["n_features"].tolist() == [1, 3]
    assert (search.threshold_, search.get_support(indices=True).tolist()) == (0.1, [1])


def test_regression():
    X, y, coef = make_regression(200, 30, n_informative=2, coef=True, random_state=1)
    search = SelectByValidation(Ridge(1e-6), xfscore.r_regression, random_state=0).fit(X, -y)
    assert search.support_[coef > 0].all()
    assert search.score(X, -y) > 0.99


def test_nan_reaches_an_estimator_that_takes_it():
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    search = SelectByValidation(tree, partial(xfscore.fscore, nan_policy="omit"), cv=3).fit(
        holes, y
    )
    part = holes[:, search.support_]
    np.testing.assert_array_equal(search.predict(holes), tree.fit(part, y).predict(part))


@pytest.mark.parametrize(("search", "size"), [(SelectByValidation, 1), (small_forest, 2)])
def test_a_tie_goes_to_fewer_features(search, size):
    assert search(estimator=DummyClassifier()).fit(X, y).n_features_ == size


@pytest.mark.slow
@each_search
def test_workers_and_sparsity_change_nothing(search):
    expected = search(cv=3, random_state=0).fit(X, y)
    wide_indices = scipy.sparse.csr_array((X[X != 0], X.nonzero()))
    for fitted in (
        search(cv=3, random_state=0, n_jobs=2).fit(X, y),
        search(cv=3, random_state=0).fit(wide_indices, np.array(["a", "b"])[y]),
    ):
        np.testing.assert_allclose(split_scores(fitted), split_scores(expected))
        np.testing.assert_array_equal(fitted.support_, expected.support_)


@each_search
def test_own_estimator_and_scorer(search):
    model = LogisticRegression()
    fitted = search(estimator=model, scoring="neg_log_loss", cv=SPLITS).fit(X, y)
    assert not hasattr(model, "coef_")
    assert not hasattr(search(), "predict_proba")
    every = cross_val_score(model, X, y, scoring="neg_log_loss", cv=SPLITS)
    np.testing.assert_allclose(split_scores(fitted)[-1], every)
    assert fitted.score(X, y) == pytest.approx(-log_loss(y, fitted.predict_proba(X)))


@each_search
@pytest.mark.parametrize("cv", [None, 3, GroupKFold(3), LeaveOneGroupOut()], ids=str)
def test_no_group_is_split(search, cv):
    # Each row has a twin in its group, so a split group would be predicted without error.
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 4)).repeat(2, axis=0), rng.integers(2, size=120).repeat(2)
    fitted = search(estimator=KNeighborsClassifier(1), cv=cv, random_state=0)
    fitted.fit(X, y, groups=np.arange(240) // 40)
    assert fitted.best_score_ < 0.65


def test_groups_are_routed_through_nested_validation():
    with sklearn.config_context(enable_metadata_routing=True):
        search = SelectByValidation(cv=LeaveOneGroupOut()).set_fit_request(groups=True)
        options = {"cv": GroupKFold(2), "params": {"groups": np.arange(150) % 6}}
        result = cross_validate(search, X, y, return_estimator=True, **options)
    assert [split_scores(fitted).shape[1] for fitted in result["estimator"]] == [3, 3]


@pytest.mark.slow
@each_search
def test_noise_scores_near_chance(search):
    at_fifty, best = [], []
    for seed in range(8):
        noise = np.random.default_rng(seed).normal(size=(100, 3000))
        fitted = search(random_state=seed).fit(noise, np.arange(100) % 2)
        results = fitted.cv_results_
        at_fifty.append(np.interp(50, results["n_features"], results["mean_test_score"]))
        best.append(fitted.best_score_)
    # Ranked on all rows, the best fifty features would validate at about 0.95.
    assert np.mean(at_fifty) == pytest.approx(0.5, abs=0.06)
    assert np.mean(best) < 0.66


@each_search
@pytest.mark.parametrize("progress", [True, False, None])
def test_progress(search, progress, capsys):
    search(cv=2, progress=progress).fit(X[:, :2], y)
    assert ("100%" in capsys.readouterr().err) == bool(progress)


def test_forest_finds_xor():
    X = np.random.default_rng(0).normal(size=(600, 20))
    y = (X[:, 3] > 0) ^ (X[:, 11] > 0)
    assert set(np.argsort(f_classif(X, y)[0])[-2:]) != {3, 11}
    search = SelectByForest(cv=2, random_state=0).fit(X, y)
    assert search.get_support(indices=True).tolist() == [3, 11]
    assert search.best_score_ > 0.9


def test_forest_prefilters_and_breaks_ties_by_score():
    stumps = RandomForestClassifier(2, min_samples_split=999)
    search = SelectByForest(stumps, DummyClassifier(), prefilter=11).fit(X, y)
    by_score = np.argsort(-f_classif(X, y)[0])
    assert search.cv_results_["n_features"].tolist() == [2, 3, 6, 11]
    assert set(np.flatnonzero(search.scores_ == 0)) == set(by_score[:11])
    assert np.isnan(search.scores_[by_score[11:]]).all()
    assert set(search.get_support(indices=True)) == set(by_score[:2])


def test_forest_never_trains_on_the_rows_that_validate():
    seen = []

    class Spy(RandomForestClassifier):
        def fit(self, X, y):
            seen.append(np.column_stack([X, y]))
            return super().fit(X, y)

    train, test = SPLITS[0]
    changed = X.copy()
    changed[test] *= -3
    for data in X, changed:
        SelectByForest(Spy(2), prefilter=5, cv=[(train, test)], random_state=0).fit(data, y)
    assert len(seen) == 4
    np.testing.assert_array_equal(seen[1], seen[3])


@pytest.mark.parametrize(
    ("search", "error", "message"),
    [
        (SelectByValidation(thresholds=[]), ValueError, r"thresholds=\[\]"),
        (SelectByValidation(thresholds=[np.nan]), ValueError, "without NaN"),
        (SelectByValidation(thresholds=0.1), ValueError, "list of numbers"),
        (SelectByValidation(cv=[]), ValueError, "no splits"),
        (SelectByValidation(scoring=["accuracy"]), TypeError, "single one"),
        (SelectByValidation(scoring=lambda *_: np.nan), ValueError, "NaN for every candidate"),
        (SelectByValidation(None, lambda X, y: X[0] * np.nan), ValueError, "NaN for every feature"),
        (SelectByForest(prefilter=0), ValueError, "prefilter=0"),
        (SelectByForest(estimator=Ridge()), TypeError, "not a classifier"),
    ],
)
def test_refusals(search, error, message):
    with pytest.raises(error, match=message):
        search.fit(X, y)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most_error"), [("validation", 0.17), ("forest", 0.17)])
def test_madelon(shared_data, name, most_error):
    kept, accuracy = selection_accuracy.madelon(selection_accuracy.models()[name], shared_data)
    assert kept <= 32
    assert 1 - accuracy <= most_error


@pytest.mark.slow
def test_dermatology(shared_data):
    search = selection_accuracy.models()["validation"]
    assert selection_accuracy.dermatology(search, shared_data, repeats=1)[1] > 0.95


@pytest.mark.parametrize("cv", [None, 3, "list", "masks", GroupKFold(3)], ids=str)
def test_ignored_rows_are_as_good_as_absent(cv):
    rows = np.flatnonzero(np.arange(200) % 4)
    padded, labels = np.full((200, 24), np.nan), np.full(200, -100)
    padded[rows], labels[rows] = X, y
    groups = np.arange(200) // 20 if isinstance(cv, GroupKFold) else None
    whole = part = cv
    if isinstance(cv, str):
        part, tests = SPLITS, [np.isin(np.arange(200), [0, *rows[test]]) for _, test in SPLITS]
        whole = [(~t, t) if cv == "masks" else (*(~t).nonzero(), *t.nonzero()) for t in tests]
    score_func = partial(xfscore.fscore, ignore_index=-100)
    actual = SelectByValidation(None, score_func, cv=whole, random_state=0)
    actual.fit(padded, labels, groups)
    expected = SelectByValidation(cv=part, random_state=0)
    expected.fit(X, y, None if groups is None else groups[rows])
    assert actual.classes_.tolist() == [0, 1]
    np.testing.assert_allclose(split_scores(actual), split_scores(expected))
    assert actual.score(padded, labels) == np.mean(expected.predict(X) == y)
    with pytest.raises(ValueError, match="all rows were ignored"):
        actual.fit(X, np.full(150, -100))


@each_search
def test_the_default_estimator_serves_a_rare_class(search):
    rare = np.arange(4400) % 20 == 0
    X = np.random.default_rng(0).normal(size=(4400, 8)) + np.outer(rare, np.arange(8) < 4) * 0.8
    fits = [search(random_state=seed).fit(X[:400], rare[:400]) for seed in range(3)]
    # An SVM without class weights scores about 0.5, with the fewest features.
    assert np.mean([balanced_accuracy_score(rare[400:], f.predict(X[400:])) for f in fits]) > 0.62


def test_masked_entries_are_missing():
    masked = np.ma.masked_greater(X, 2.5)
    with pytest.raises(ValueError, match="NaN"):
        SelectByValidation().fit(masked, y)
    omit = partial(xfscore.fscore, nan_policy="omit")
    for selector in SelectByScore(omit), SelectByValidation(DummyClassifier(), omit):
        np.testing.assert_allclose(selector.fit(masked, y).scores_, omit(masked.filled(np.nan), y))


def test_a_class_of_one_row_only_trains():
    seen = set()

    def scoring(model, X, y):
        seen.add((tuple(model.classes_), tuple(np.unique(y))))
        return model.score(X, y)

    search = SelectByValidation(score_func=xfscore.fisher_score, scoring=scoring)
    search.fit(X, np.append(y[1:], 2))
    assert seen == {((0, 1, 2), (0, 1))}
    with pytest.raises(ValueError, match="2 classes, of which 1 have a single row"):
        search.fit(X, np.arange(150) == 0)


def test_a_regressor_with_a_score_for_classes_warns():
    ages = np.arange(150) % 50
    with pytest.warns(UserWarning, match="50 values for a class.*r_regression") as caught:
        SelectByValidation(Ridge(), cv=2).fit(X, ages)
    assert caught[0].filename == __file__
    assert SelectByValidation(Ridge(), cv=2).fit(X, ages % 3).n_features_


@pytest.mark.parametrize("convert", [np.asarray, slow(scipy.sparse.csr_array)])
def test_no_unit_or_offset_matters(convert):
    X = np.round(np.random.default_rng(0).normal(size=(300, 8)) * 2**16) / 2**16
    y = (X[:, 1] > 0) ^ (X[:, 6] > 0)
    X[X[:, 0] < 0.5, 0] = 0
    search = SelectByForest(RandomForestClassifier(30), cv=2, random_state=0)
    importances, validated = search.fit(X, y).scores_, split_scores(search)
    for data in X * 1e-8, X + 1.7e9 * (np.arange(8) > 0), X * 1e50:
        assert search.fit(convert(data), y).get_support(indices=True).tolist() == [1, 6]
        np.testing.assert_allclose(search.scores_, importances, atol=0.005)
        np.testing.assert_allclose(split_scores(search)[0], validated[0], atol=0.01)


def test_constraints_stay_with_their_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = X[:, 2] > 0
    # The forest may not use the one good feature, which the score ranks first.
    forest = RandomForestClassifier(10, monotonic_cst=[0, 0, -1])
    assert SelectByForest(forest, cv=2, random_state=0).fit(X, y).scores_[2] < 0.02
    with pytest.raises(ValueError, match=r"forest has monotonic_cst.*prefilter=None"):
        SelectByForest(forest, prefilter=2).fit(X, y)
    with pytest.raises(ValueError, match="estimator has categorical_features"):
        SelectByValidation(HistGradientBoostingClassifier(categorical_features=[0])).fit(X, y)


@pytest.mark.parametrize(
    "search",
    [
        SelectByValidation(make_pipeline(DummyClassifier(strategy="uniform")), cv=ShuffleSplit(2)),
        SelectByValidation(
            GridSearchCV(
                make_pipeline(DummyClassifier()),
                {
                    "dummyclassifier": [
                        DecisionTreeClassifier(splitter="random", max_depth=d) for d in (2, 3)
                    ]
                },
                cv=StratifiedKFold(2, shuffle=True),
            ),
            thresholds=[0],
            cv=3,
        ),
        SelectByForest(make_pipeline(RandomForestClassifier(2)), prefilter=3, cv=2),
    ],
    ids=["pipeline", "grid", "forest"],
)
def test_the_seed_reaches_every_estimator_within(search):
    before = repr(search.set_params(random_state=0))
    first, second = (
        (split_scores(search.fit(X, y)), search.scores_, search.predict(X)) for _ in range(2)
    )
    np.testing.assert_equal(first, second)
    assert repr(search) == before


@pytest.mark.parametrize(
    ("search", "convert"),
    [
        (SelectByValidation, np.asarray),
        (SelectByValidation, scipy.sparse.csc_array),
        (small_forest, np.asarray),
    ],
)
def test_the_default_estimator_takes_the_nan_that_the_score_omits(search, convert):
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    data = rng.normal(size=(80, 4)) + np.outer(labels, [0, 0, 8, 0])
    data[rng.random(data.shape) < 0.05] = np.nan
    fitted = search(score_func=partial(xfscore.fscore, nan_policy="omit"), cv=2, random_state=0)
    assert fitted.fit(convert(data), labels).get_support()[2]
    assert fitted.score(convert(data), labels) > 0.9
