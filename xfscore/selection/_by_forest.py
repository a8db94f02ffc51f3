"""Random-forest ranking, then halving by cross-validation."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier

from xfscore import fscore
from xfscore._select import select
from xfscore.selection._importance import accuracy_lost
from xfscore.selection._search import Search, Trials, halvings
from xfscore.selection._splits import Split, random_splits

# One row in this many is held out to measure the importances.
_PARTS = 3


def _rank(
    forest: Any, prefilter: int, seed: int, X: Any, y: np.ndarray, groups: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The columns that pass the prefilter, best first, and their importances."""
    columns = select(fscore(X, y), k=prefilter)
    X = X[:, columns]
    train, test = _hold_out(y, groups, seed)
    forest = clone(forest)
    if forest.get_params().get("random_state", seed) is None:
        forest.set_params(random_state=seed)
    importance = accuracy_lost(forest.fit(X[train], y[train]), X[test], y[test], seed)
    # The columns are in F-score order, which therefore breaks the ties.
    order = select(importance, k=len(columns))
    return columns[order], importance[order]


def _hold_out(y: np.ndarray, groups: Any, seed: int) -> Split:
    grouped = groups is not None and len(np.unique(groups)) >= _PARTS
    stratify = np.unique(y, return_counts=True)[1].min() >= _PARTS
    return random_splits(y, groups if grouped else None, _PARTS, stratify=stratify, seed=seed)[0]


class SelectByForest(Search):
    """Rank features with a random forest, and choose how many to keep by cross-validation.

    The F-score keeps the ``prefilter`` best features. A forest is trained on two thirds of the
    rows, and a feature's importance is the accuracy that its trees lose, on average, on the other
    third when that feature is shuffled. This sees interactions, which no per-feature score does.
    The estimator is validated on all ranked features, on the better half, and so on down to two;
    the size with the best mean test score wins, the smaller on a tie.

    Prefilter and ranking are made in each fold from its training rows, and again from all rows
    for the refit that serves ``predict`` and ``score``.

    Parameters
    ----------
    forest : classifier, optional
        Default: ``RandomForestClassifier()``. A model other than that or ``ExtraTreesClassifier``
        is measured as a whole, which is slower.
    estimator : classifier, optional
        Default: ``StandardScaler``, then ``SVC(gamma="auto", class_weight="balanced")``.
    prefilter : int or None, default 256
        None keeps all features: the F-score drops those that matter only in combination.
    cv : int, splitter or iterable of splits, default 5
        A number means stratified folds.
    scoring : str or callable, optional
        A scikit-learn scorer for the estimator. Default: balanced accuracy.
    n_jobs : int, optional
        The number of joblib workers. The result does not depend on it.
    random_state : int or RandomState, optional
        Seeds the held-out third, the shuffles, and a forest without a seed of its own.
    progress : bool, optional
        Whether to show a progress bar. By default, only on a terminal or in a notebook.

    Attributes
    ----------
    scores_ : array of shape (n_features,)
        The importances on all rows; NaN for the features that the prefilter dropped.
    support_ : array of bool of shape (n_features,)
    n_features_ : int
        The number of features kept.
    cv_results_ : dict of arrays
        ``n_features``, ``mean_test_score``, ``std_test_score`` and ``split<i>_test_score`` of
        each size, smallest first.
    best_index_, best_score_ : int, float
        The winner's position in ``cv_results_`` and its mean score, which is a little optimistic.
    estimator_ : estimator
        Fitted on the selected features of all rows.

    Examples
    --------
    >>> import numpy as np
    >>> from xfscore.selection import SelectByForest
    >>> X = np.random.default_rng(0).normal(size=(300, 8))
    >>> y = (X[:, 1] > 0) ^ (X[:, 6] > 0)
    >>> SelectByForest(cv=3, random_state=0).fit(X, y).get_support(indices=True)
    array([1, 6])
    """

    def __init__(
        self,
        forest: Any = None,
        estimator: Any = None,
        prefilter: int | None = 256,
        cv: Any = 5,
        scoring: Any = None,
        *,
        n_jobs: int | None = None,
        random_state: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.forest = forest
        self.estimator = estimator
        self.prefilter = prefilter
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def _search(self, trials: Trials) -> tuple[list[np.ndarray], np.ndarray, dict[str, Any]]:
        forest = RandomForestClassifier() if self.forest is None else self.forest
        for name, model in ("forest", forest), ("estimator", self._estimator()):
            if not is_classifier(model):
                raise TypeError(
                    f"{name}={model!r} is not a classifier. For a continuous y use "
                    "SelectByValidation with a regressor and score_func=xfscore.f_regression."
                )
        prefilter = trials.X.shape[1] if self.prefilter is None else self.prefilter
        if (
            isinstance(prefilter, bool)
            or not isinstance(prefilter, int | np.integer)
            or prefilter < 1
        ):
            raise ValueError(
                f"prefilter={prefilter!r} must be a positive integer, or None to keep all features."
            )

        (ranked, importance), *by_split = trials.rank(
            partial(_rank, forest, int(prefilter), trials.seed)
        )
        self.scores_ = np.full(trials.X.shape[1], np.nan)
        self.scores_[ranked] = importance

        sizes = halvings(len(ranked), 2)
        table = trials.validate([[columns[:size] for columns, _ in by_split] for size in sizes])
        return [ranked[:size] for size in sizes[::-1]], table[::-1], {}

    def _ranked_by(self) -> tuple[Any, bool]:
        return self.scores_, True
