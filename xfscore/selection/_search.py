"""What both searches share: the splits, the parallel validation, the results and the refit."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.base import MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.metrics import check_scoring
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import Tags, assert_all_finite, check_random_state, column_or_1d, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from tqdm.auto import tqdm

from xfscore.selection._base import Selector, on_host
from xfscore.selection._splits import Split, splits_of

# A kernel matrix of this many rows takes 128 MB, less than LIBSVM's own cache.
_KERNEL_MATRIX_ROWS = 4000


def _svm(*, sparse: bool = False, kernel: Any = "rbf") -> Any:
    # Unlike "scale", this gamma does not depend on centring, so sparse and dense input agree.
    # Without weights, a rare class may never be predicted: all subsets tie, and the smallest wins.
    svc = SVC(kernel=kernel, gamma="auto", class_weight="balanced")
    return make_pipeline(StandardScaler(with_mean=not sparse), svc)


def _balanced_accuracy(model: Any, X: Any, y: np.ndarray) -> float:
    # scikit-learn's warns whenever a rare class is predicted but is not among the test rows.
    codes = np.unique(y, return_inverse=True)[1]
    return float(np.mean(np.bincount(codes, model.predict(X) == y) / np.bincount(codes)))


def _validate(
    estimator: Any, scorer: Any, X: Any, y: np.ndarray, split: Split, columns: np.ndarray
) -> float:
    train, test = split
    X = X[:, columns]
    return float(scorer(clone(estimator).fit(X[train], y[train]), X[test], y[test]))


def _on_rows(function: Callable[..., Any], X: Any, y: np.ndarray, groups: Any, rows: Any) -> Any:
    if rows is None:
        return function(X, y, groups)
    return function(X[rows], y[rows], None if groups is None else groups[rows])


def _narrow_indices(X: Any) -> Any:
    # SVMs and trees refuse the 64-bit indices that sparse arrays keep; a matrix narrows them.
    return csr_matrix((X.data, X.indices, X.indptr), X.shape) if issparse(X) else X


def halvings(size: int, smallest: int) -> list[int]:
    """``size``, half of it rounded up, and so on down to ``smallest``."""
    return [size] + (halvings((size + 1) // 2, smallest) if size > smallest else [])


def best_index(scores: np.ndarray) -> int:
    """The first of the rows of per-split ``scores`` with the highest mean."""
    means = scores.mean(axis=1)
    if np.isnan(means).all():
        raise ValueError(
            "scoring gave NaN for every candidate. Check that it is defined on each split of cv."
        )
    # The same scores summed in another order must still tie.
    return int(np.argmax(np.isclose(means, np.nanmax(means), rtol=1e-12, atol=0)))


@dataclass
class Trials:
    """The data and splits of one search, and the workers that try feature subsets on them."""

    X: Any
    y: np.ndarray
    groups: np.ndarray | None
    splits: list[Split]
    seed: int
    estimator: Any
    scorer: Any
    parallel: Parallel
    progress: bool | None

    def rank(self, function: Callable[..., Any]) -> list[Any]:
        """``function(X, y, groups)`` on all rows, then on each split's training rows."""
        parts = [None, *(train for train, _ in self.splits)]
        jobs = [(function, self.X, self.y, self.groups, rows) for rows in parts]
        return self._run("Ranking", _on_rows, jobs)

    def validate(self, candidates: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """The test scores (candidates, splits) of candidates that name columns for each split."""
        jobs = [
            (self.estimator, self.scorer, self.X, self.y, split, np.sort(columns))
            for candidate in candidates
            for split, columns in zip(self.splits, candidate, strict=True)
        ]
        return np.reshape(self._run("Validating", _validate, jobs), (len(candidates), -1))

    def _run(self, label: str, function: Callable[..., Any], jobs: list[Any]) -> list[Any]:
        results = self.parallel(delayed(function)(*job) for job in jobs)
        disable = None if self.progress is None else not self.progress
        return list(tqdm(results, label, len(jobs), leave=bool(self.progress), disable=disable))


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self._estimator()), method)


class Search(MetaEstimatorMixin, Selector):
    """A selector that validates candidate subsets, keeps the best and refits on it."""

    estimator: Any
    estimator_: Any
    cv: Any
    scoring: Any
    n_jobs: int | None
    random_state: Any
    progress: bool | None

    @abstractmethod
    def _search(self, trials: Trials) -> tuple[list[np.ndarray], np.ndarray, dict[str, Any]]:
        """Return the candidates, fewest features first.

        That is their columns for the refit, their test scores, and more keys for ``cv_results_``.
        """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Search for the best subset of features, and fit the estimator on it.

        Parameters
        ----------
        X : array, sparse matrix, table or tensor of shape (n_samples, n_features)
            A tensor is copied to the host, where scikit-learn's estimators run.
        y : array of shape (n_samples,)
        groups : array of shape (n_samples,), optional
            Passed to the splitter. If ``cv`` is None or a number, no group is split.

        Returns
        -------
        self
        """
        if hasattr(self, "estimator_"):
            del self.estimator_
        X, y = validate_data(
            self,
            on_host(X),
            on_host(y),
            accept_sparse="csr",
            ensure_min_samples=2,
            y_numeric=is_regressor(self),
            ensure_all_finite=False,
        )
        groups = None if groups is None else np.asarray(on_host(groups))
        check_consistent_length(y, groups)
        kept = self._kept_rows(y)
        split = partial(splits_of, self.cv, X, y, groups, kept, stratify=is_classifier(self))
        if not kept.all():
            X, y, groups = X[kept], y[kept], None if groups is None else groups[kept]
        self._check_values(X)
        X = _narrow_indices(X)
        estimator = self._estimator(sparse=issparse(X))
        if is_classifier(estimator):
            check_classification_targets(y)
            if len(classes := np.unique(y)) == 1:
                raise ValueError(f"y holds one class, {classes[0]}; selection needs at least two.")
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        splits, scorer = split(seed=seed), self._scorer()

        trial_estimator = estimator
        if self.estimator is None and len(y) <= _KERNEL_MATRIX_ROWS:
            # The same model: one matrix product is quicker than LIBSVM's row-by-row kernel.
            trial_estimator = _svm(sparse=issparse(X), kernel=rbf_kernel)
        with Parallel(n_jobs=self.n_jobs, return_as="generator") as parallel:
            subsets, scores, extra = self._search(
                Trials(X, y, groups, splits, seed, trial_estimator, scorer, parallel, self.progress)
            )

        self.cv_results_ = {
            **extra,
            "n_features": np.array([len(columns) for columns in subsets]),
            "mean_test_score": scores.mean(axis=1),
            "std_test_score": scores.std(axis=1),
            **{f"split{i}_test_score": column for i, column in enumerate(scores.T)},
        }
        self.best_index_ = best_index(scores)
        self.best_score_ = float(scores[self.best_index_].mean())
        self.support_ = np.zeros(X.shape[1], dtype=bool)
        self.support_[subsets[self.best_index_]] = True
        self.n_features_ = int(self.support_.sum())
        self.estimator_ = clone(estimator).fit(X[:, self.support_], y)
        return self

    @available_if(_estimator_has("predict"))
    def predict(self, X: Any) -> np.ndarray:
        """Predict from the selected features of X, with the refitted estimator."""
        X = self._reduce(X)
        return self.estimator_.predict(X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The refitted estimator's class probabilities for X."""
        X = self._reduce(X)
        return self.estimator_.predict_proba(X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """The refitted estimator's decision function for X."""
        X = self._reduce(X)
        return self.estimator_.decision_function(X)

    def score(self, X: Any, y: Any) -> float:
        """Score on X and y by ``scoring``, or else as the estimator does (accuracy, R²)."""
        y, rows = on_host(y), None
        if self._ignored() is not None:
            y = column_or_1d(y)
            rows = self._kept_rows(y)
            y = y[rows]
        X = self._reduce(X, rows)
        return check_scoring(self.estimator_, self.scoring)(self.estimator_, X, y)

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def _estimator(self, *, sparse: bool = False) -> Any:
        return _svm(sparse=sparse) if self.estimator is None else self.estimator

    def _scorer(self) -> Any:
        if self.scoring is None and is_classifier(self):
            return _balanced_accuracy
        if isinstance(self.scoring, list | tuple | set | dict):
            raise TypeError(f"scoring={self.scoring!r} holds several metrics; pass a single one.")
        return check_scoring(self._estimator(), self.scoring)

    def _ignored(self) -> Any:
        """The label whose rows are left out, if any."""

    def _kept_rows(self, y: np.ndarray) -> np.ndarray:
        ignored = self._ignored()
        kept = np.ones(len(y), dtype=bool) if ignored is None else y != on_host(ignored)
        if not kept.any():
            raise ValueError(f"y is ignore_index={ignored!r} in every row; pass rows with labels.")
        return kept

    def _reduce(self, X: Any, rows: np.ndarray | None = None) -> Any:
        check_is_fitted(self)
        X = validate_data(
            self, on_host(X), reset=False, accept_sparse="csr", ensure_all_finite=False
        )
        if rows is not None:
            check_consistent_length(X, rows)
            X = X[rows]
        if not get_tags(self).input_tags.allow_nan:
            assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
        return _narrow_indices(X[:, self.support_])

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self._estimator(sparse=True))
        tags.estimator_type = inner.estimator_type
        tags.input_tags.sparse = inner.input_tags.sparse
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        if inner.classifier_tags is not None:
            tags.classifier_tags = replace(inner.classifier_tags, multi_label=False)
        return tags
