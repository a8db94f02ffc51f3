"""The selectors against the same procedures composed from scikit-learn, and mRMR against mrmrs."""

from functools import partial

import numpy as np
import polars as pl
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


def _some_relevant(rng, n, d):
    """Independent features, of which one in twenty is shifted between two classes."""
    X, y = rng.standard_normal((n, d), dtype=np.float32), rng.integers(2, size=n)
    X[:, : d // 20] += np.outer(y, rng.uniform(0, 0.5, d // 20))
    return X, y


def _with_redundant(rng, n, d):
    """Fifty informative features, a tenth that are mixtures of them, and noise."""
    X, y = make_classification(
        n, d, n_informative=max(d // 40, 10), n_redundant=d // 10, random_state=0
    )
    return X.astype(np.float32), y


def _all_correlated(rng, n, d):
    """Every feature follows one of thirty relevant factors, so that none can be left to wait."""
    X, y = rng.standard_normal((n, d), dtype=np.float32), rng.integers(2, size=n)
    factors = rng.standard_normal((n, 30)) + np.outer(y, rng.uniform(0, 0.5, 30))
    X += factors.astype(np.float32)[:, np.arange(d) % 30] * rng.uniform(0.3, 1.5, d)
    return X, y


def _noise(rng, n, d):
    return rng.standard_normal((n, d), dtype=np.float32), rng.integers(2, size=n)


def _mrmr(make, setting: Setting) -> Calls:
    import mrmrs

    X, y = make(np.random.default_rng(0), setting.size(20_000, 200), setting.size(2000))
    frame, labels, k = pl.DataFrame(X), pl.Series(y), setting.size(50, 5)
    calls = {
        "xfscore": lambda: xfscore.mrmr(X, y, k),
        "mrmrs": lambda: mrmrs.mrmr(frame, labels, k, "classification"),
    }
    theirs = [frame.columns.index(feature.name) for feature in calls["mrmrs"]()]
    if calls["xfscore"]().tolist() != theirs:
        raise AssertionError("xfscore and mrmrs pick different features.")
    return calls


_MRMR_DATA = {
    "100 relevant": _some_relevant,
    "200 redundant": _with_redundant,
    "noise": _noise,
    "all correlated": _all_correlated,
}

WORKLOADS = [
    Workload("SelectByScore.fit, 200,000 x 512, K = 10", _by_score, {"scikit-learn": 8}),
    Workload("SelectByValidation.fit, 2,000 x 500", _by_validation, {"scikit-learn": 1}),
    Workload("SelectByForest.fit, 2,000 x 500", _by_forest, {"scikit-learn": 2}),
    *(
        Workload(f"mrmr, 20,000 x 2000, k = 50, {name}", partial(_mrmr, make), {"mrmrs": 4})
        for name, make in _MRMR_DATA.items()
    ),
]
