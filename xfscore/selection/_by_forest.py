"""Random-forest ranking, then halving by cross-validation."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils.validation import check_is_fitted

from xfscore import fisher_score
from xfscore._select import Rule, select
from xfscore.selection import _score_funcs
from xfscore.selection._base import RankedScores
from xfscore.selection._importance import accuracy_lost
from xfscore.selection._models import refuse_settings_by_position, seeded
from xfscore.selection._search import Search, Trials, halvings
from xfscore.selection._splits import Split, random_splits

# One row in this many is held out to measure the importances.
_PARTS = 3


def _rank(
    forest: Any,
    score_func: Any,
    prefilter: int,
    seed: int,
    scores: np.ndarray,
    X: Any,
    y: np.ndarray,
    groups: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """The columns that pass the prefilter, best first, and their importances."""
    values, largest = _score_funcs.ranked_by(score_func, scores)
    by_score = _score_funcs.best_features(_score_funcs.Scores(values), largest, Rule(k=prefilter))
    if not len(by_score):
        raise ValueError("score_func gave NaN for every feature; at least one needs a score.")
    if len(by_score) < X.shape[1]:
        refuse_settings_by_position(forest, "forest", "Pass prefilter=None")
    columns = np.sort(by_score)
    X = _as_ranks(X[:, columns])
    train, test = _hold_out(y, groups, seed)
    importance = accuracy_lost(clone(forest).fit(X[train], y[train]), X[test], y[test], seed)
    # In the order of the scores, which therefore break the ties.
    importance = importance[np.searchsorted(columns, by_score)]
    order = select(importance, k="all")
    return by_score[order], importance[order]


def _as_ranks(X: Any) -> Any:
    """Each column's distinct values as evenly spaced ones, in the same order.

    Trees need only that order. But they round X to float32 and take steps below 1e-7 for ties,
    which would wipe out a feature in a small unit or with a large offset.
    """
    if not issparse(X):
        return np.column_stack([_ranks(column, np.unique(column)) for column in X.T])
    X = X.tocsc()
    ranks = np.empty(len(X.data), np.float32)
    for start, stop in pairwise(X.indptr):
        stored = X.data[start:stop]
        has_absent = len(stored) < X.shape[0]
        levels = np.unique(np.append(stored, 0) if has_absent else stored)
        # Absent entries stay 0.
        ranks[start:stop] = _ranks(stored, levels) - has_absent * _ranks(np.zeros(1), levels)
    return type(X)((ranks, X.indices, X.indptr), X.shape).tocsr()


def _ranks(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The positions among sorted levels, scaled exactly to below 1. NaN stays NaN."""
    positions = np.searchsorted(levels, values) / 2 ** len(levels).bit_length()
    return np.where(np.isnan(values), np.nan, positions).astype(np.float32)


def _hold_out(y: np.ndarray, groups: Any, seed: int) -> Split:
    grouped = groups is not None and len(np.unique(groups)) >= _PARTS
    stratify = np.unique(y, return_counts=True)[1].min() >= _PARTS
    return random_splits(y, groups if grouped else None, _PARTS, stratify=stratify, seed=seed)[0]


class SelectByForest(Search):
    """Rank features with a random forest, and choose how many to keep by cross-validation.

    A score keeps the ``prefilter`` best features. A forest is trained on two thirds of the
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
        is measured as a whole, which is slower. It is trained on the ranks of each feature's
        values, so that no unit or offset matters.
    estimator : classifier, optional
        Default: ``StandardScaler``, then ``SVC(gamma="auto", class_weight="balanced")``.
    prefilter : int or None, default 256
        None keeps all features: a score drops those that matter only in combination.
    cv : int, splitter or iterable of splits, default 5
        A number means stratified folds.
    scoring : str or callable, optional
        A scikit-learn scorer for the estimator. Default: balanced accuracy.
    score_func : callable, default ``xfscore.fisher_score``
        The prefilter's score, as in :class:`SelectByValidation`.
    n_jobs : int, optional
        The number of joblib workers. The result does not depend on it.
    random_state : int or RandomState, optional
        Seeds the splits, the shuffles, and every estimator within that has no seed of its own.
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
        score_func: _score_funcs.ScoreFunc = fisher_score,
        n_jobs: int | None = None,
        random_state: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.forest = forest
        self.estimator = estimator
        self.prefilter = prefilter
        self.cv = cv
        self.scoring = scoring
        self.score_func = score_func
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def _forest(self) -> Any:
        return RandomForestClassifier() if self.forest is None else self.forest

    def _check_parameters(self) -> None:
        for name, model in ("forest", self._forest()), ("estimator", self._estimator()):
            if not is_classifier(model):
                raise TypeError(
                    f"{name}={model!r} is not a classifier. For a continuous y use "
                    "SelectByValidation with a regressor and score_func=xfscore.f_regression."
                )
        prefilter = self.prefilter
        is_integer = isinstance(prefilter, int | np.integer) and not isinstance(prefilter, bool)
        if prefilter is not None and not (is_integer and prefilter > 0):
            raise ValueError(
                f"prefilter={prefilter!r} must be a positive integer, or None to keep all features."
            )

    def _search(self, trials: Trials) -> tuple[list[np.ndarray], np.ndarray, dict[str, Any]]:
        forest, prefilter = seeded(self._forest(), trials.seed), self.prefilter or trials.X.shape[1]
        (ranked, importance), *by_split = trials.rank(
            partial(_rank, forest, self.score_func, int(prefilter), trials.seed)
        )
        self.scores_ = np.full(trials.X.shape[1], np.nan)
        self.scores_[ranked] = importance

        sizes = halvings(len(ranked), 2)
        table = trials.validate([[columns[:size] for columns, _ in by_split] for size in sizes])
        return [ranked[:size] for size in sizes[::-1]], table[::-1], {}

    def ranked_scores(self) -> RankedScores:
        check_is_fitted(self)
        return RankedScores(self.scores_, largest=True, classes=None)
