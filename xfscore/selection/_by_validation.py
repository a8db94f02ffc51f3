"""Chen and Lin's search for a score threshold."""

import warnings
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_regressor

from xfscore import fscore
from xfscore._scores.lookup import look_up
from xfscore._select import in_turns, select
from xfscore.selection import _score_funcs
from xfscore.selection._search import Search, Trials, best_index, halvings


def _merits(score_func: Any, takes_turns: bool, scores: np.ndarray, *_: Any) -> np.ndarray:
    """One value for each feature, of which the highest is the best."""
    if np.isnan(scores).all():
        raise ValueError("score_func gave NaN for every feature; at least one needs a score.")
    values, largest = _score_funcs.ranked_by(score_func, scores.astype(np.float64))
    rows = (values if largest else -values).reshape(-1, values.shape[-1])
    if not takes_turns:
        return np.fmax.reduce(rows, axis=0)
    order, merits = in_turns(rows, rows.shape[1]), np.full(rows.shape[1], np.nan)
    merits[order] = -np.arange(len(order))
    return merits


def _warn_if_continuous(y: np.ndarray) -> None:
    # The scores refuse only a y whose values are mostly distinct, and ages often are not.
    if 10 * (values := len(np.unique(y))) > len(y):
        warnings.warn(
            f"estimator is a regressor, but score_func takes each of y's {values} values for a "
            "class. For a continuous y, pass score_func=xfscore.r_regression.",
            stacklevel=4,
        )


def _kept(merit: np.ndarray, cut: float) -> np.ndarray:
    columns = np.flatnonzero(merit >= cut)
    return columns if columns.size else select(merit, k=1)


def _cuts(merit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every threshold that keeps a different set, strictest first, and the size of that set."""
    levels, counts = np.unique(merit[~np.isnan(merit)], return_counts=True)
    # Halfway down to the next score: a threshold at a feature's own score would drop that
    # feature from about half of the splits.
    lower, upper = levels[:-1], levels[1:]
    with np.errstate(invalid="ignore"):
        halfway = lower / 2 + upper / 2
    cuts = np.append(-np.inf, np.where(halfway > lower, halfway, upper))
    return cuts[::-1], np.cumsum(counts[::-1])


class SelectByValidation(Search):
    """Choose a score threshold by validation: Chen and Lin's F-score + SVM.

    For each candidate threshold and each split, the features are scored on the training rows,
    those below the threshold are dropped (one always stays), and the estimator is trained and
    tested. The threshold with the best mean test score wins; on a tie, the one with fewer
    features. The estimator is then fitted on all rows, for ``predict`` and ``score``.

    Parameters
    ----------
    estimator : estimator, optional
        A classifier or regressor. Default: ``StandardScaler``, then
        ``SVC(gamma="auto", class_weight="balanced")``.
    score_func : callable, default ``xfscore.fscore``
        As in :class:`SelectByScore`. A pair is ranked by its statistic. Rows that its
        ``ignore_index`` leaves out are also left out of training, validation and ``score``.
        If it has a row for each class, the rows take turns, and the candidates are numbers of
        features. With ``thresholds``, a feature passes if it does in any row.
    thresholds : array of float, optional
        The candidates. By default they halve the number of features down to one, then bisect
        around the best until its neighbours differ from it by a single feature.
    cv : int, splitter or iterable of splits, optional
        Default: five random 80/20 splits, stratified for a classifier.
    scoring : str or callable, optional
        A scikit-learn scorer. Default: balanced accuracy, or a regressor's own ``score``.
    n_jobs : int, optional
        The number of joblib workers. The result does not depend on it.
    random_state : int or RandomState, optional
        Seeds the splits, and every estimator within that has no seed of its own.
    progress : bool, optional
        Whether to show a progress bar. By default, only on a terminal or in a notebook.

    Attributes
    ----------
    scores_ : array of shape (n_features,)
        The scores on all rows.
    threshold_ : float
        The chosen threshold; infinite if it keeps everything, and NaN where rows took turns.
    support_ : array of bool of shape (n_features,)
    n_features_ : int
        The number of features kept.
    cv_results_ : dict of arrays
        ``threshold``, ``n_features`` (on all rows), ``mean_test_score``, ``std_test_score`` and
        ``split<i>_test_score`` of each candidate, fewest features first.
    best_index_, best_score_ : int, float
        The winner's position in ``cv_results_`` and its mean score, which is a little optimistic.
    estimator_ : estimator
        Fitted on the selected features of all rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from xfscore.selection import SelectByValidation
    >>> X, y = load_iris(return_X_y=True)
    >>> search = SelectByValidation(random_state=0).fit(X, y)
    >>> search.cv_results_["n_features"]
    array([1, 2, 3, 4])
    >>> search.predict(X[[0, -1]])
    array([0, 2])
    """

    def __init__(
        self,
        estimator: Any = None,
        score_func: _score_funcs.ScoreFunc = fscore,
        thresholds: ArrayLike | None = None,
        cv: Any = None,
        scoring: Any = None,
        *,
        n_jobs: int | None = None,
        random_state: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.score_func = score_func
        self.thresholds = thresholds
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def _search(self, trials: Trials) -> tuple[list[np.ndarray], np.ndarray, dict[str, Any]]:
        given = None if self.thresholds is None else self._checked_thresholds()
        record = look_up(self.score_func).score
        if is_regressor(self) and record is not None and record.target == "classes":
            _warn_if_continuous(trials.y)
        self.scores_ = trials.scores.astype(np.float64)
        takes_turns = self.scores_.ndim > 1 and given is None
        merit, *by_split = trials.rank(partial(_merits, self.score_func, takes_turns))
        sign = 1 if _score_funcs.ranked_by(self.score_func, self.scores_)[1] else -1

        if given is None:
            cuts, sizes = _cuts(merit)
            pending = set(np.searchsorted(sizes, halvings(int(sizes[-1]), 1)).tolist())
        else:
            cuts = np.unique(sign * given)[::-1]
            pending = set(range(len(cuts)))

        tested: dict[int, np.ndarray] = {}
        while pending:
            # The largest go first, so that no worker is left with a long fit at the end.
            batch = sorted(pending, reverse=True)
            results = trials.validate([[_kept(m, cuts[i]) for m in by_split] for i in batch])
            tested.update(zip(batch, results, strict=True))
            order = sorted(tested)
            table = np.array([tested[i] for i in order])
            best = best_index(table)
            around = order[max(best - 1, 0) : best + 2]
            pending = {(a + b) // 2 for a, b in pairwise(around)} - tested.keys()

        thresholds = np.full(len(order), np.nan) if takes_turns else sign * cuts[order]
        self.threshold_ = float(thresholds[best])
        return [_kept(merit, cuts[i]) for i in order], table, {"threshold": thresholds}

    def _checked_thresholds(self) -> np.ndarray:
        thresholds = np.asarray(self.thresholds)
        numbers = thresholds.dtype.kind in "iuf" and not np.isnan(thresholds).any()
        if not numbers or thresholds.ndim != 1 or not thresholds.size:
            raise ValueError(
                f"thresholds={self.thresholds!r} must be a non-empty list of numbers without NaN; "
                "leave it out to have them chosen."
            )
        return thresholds.astype(np.float64)
