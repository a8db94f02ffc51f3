"""The selectors against the same procedures composed from scikit-learn."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.inspection import permutation_importance
from sklearn.model_selection import (
    GridSearchCV,
    StratifiedKFold,
    StratifiedShuffleSplit,
    cross_val_score,
    train_test_split,
)

import xfscore
from benchmarks.harness import Calls, Setting, Workload
from benchmarks.selection_accuracy import svm
from xfscore.selection import SelectByForest, SelectByScore, SelectByValidation


def _like_madelon(setting: Setting):
    return make_classification(
        setting.size(2000),
        setting.size(500, 20),
        n_informative=5,
        n_redundant=15,
        n_clusters_per_class=16,
        class_sep=2,
        random_state=0,
    )


def _by_score(setting: Setting) -> Calls:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((setting.size(200_000), setting.size(512)), dtype=np.float32)
    y = rng.integers(10, size=len(X))
    return {
        "xfscore": lambda: SelectByScore(xfscore.f_classif, k=10).fit(X, y),
        "scikit-learn": lambda: SelectKBest(f_classif, k=10).fit(X, y),
    }


def _by_validation(setting: Setting) -> Calls:
    X, y = _like_madelon(setting)
    cv = StratifiedShuffleSplit(5, test_size=0.2, random_state=0)
    ours = SelectByValidation(cv=cv, progress=False)
    grid = {"selectkbest__k": ours.fit(X, y).cv_results_["n_features"].tolist()}
    peer = GridSearchCV(svm(SelectKBest(f_classif)), grid, cv=cv, scoring="balanced_accuracy")
    return {"xfscore": lambda: ours.fit(X, y), "scikit-learn": lambda: peer.fit(X, y)}


def _composed_forest(forest, X, y, sizes):
    def rank(X, y):
        columns = np.argsort(-f_classif(X, y)[0])[:256]
        train, test, y_train, y_test = train_test_split(
            X[:, columns], y, test_size=1 / 3, stratify=y, random_state=0
        )
        forest.fit(train, y_train)
        # One shuffle per feature, as ours does for each tree; the default is five.
        result = permutation_importance(forest, test, y_test, n_repeats=1, random_state=0)
        return columns[np.argsort(-result.importances_mean, kind="stable")]

    totals = np.zeros(len(sizes))
    for train, test in StratifiedKFold(5).split(X, y):
        ranked = rank(X[train], y[train])
        options = {"cv": [(train, test)], "scoring": "balanced_accuracy"}
        totals += [cross_val_score(svm(), X[:, ranked[:k]], y, **options)[0] for k in sizes]
    return svm().fit(X[:, rank(X, y)[: sizes[totals.argmax()]]], y)


def _by_forest(setting: Setting) -> Calls:
    X, y = _like_madelon(setting)
    forest = RandomForestClassifier(setting.size(100, 3), random_state=0)
    ours = SelectByForest(forest, random_state=0, progress=False)
    sizes = ours.fit(X, y).cv_results_["n_features"]
    return {
        "xfscore": lambda: ours.fit(X, y),
        "scikit-learn": lambda: _composed_forest(forest, X, y, sizes),
    }


WORKLOADS = [
    Workload("SelectByScore.fit, 200,000 x 512, K = 10", _by_score, {"scikit-learn": 8}),
    Workload("SelectByValidation.fit, 2,000 x 500", _by_validation, {"scikit-learn": 1}),
    Workload("SelectByForest.fit, 2,000 x 500", _by_forest, {"scikit-learn": 2}),
]
