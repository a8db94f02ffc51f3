"""What both searches share: the splits, the parallel validation, the results and the refit."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils import Tags, check_random_state, column_or_1d, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_consistent_length, check_is_fitted
from tqdm.auto import tqdm

from xfscore._core.arrays import to_host
from xfscore._inputs import Features, annotated, vectors
from xfscore._inputs.mixed import read_categorical
from xfscore._scores.lookup import look_up
from xfscore.selection import _score_funcs
from xfscore.selection._base import Selector
from xfscore.selection._containers import host_matrix, in_memory
from xfscore.selection._models import default_svm, refuse_settings_by_position, seeded
from xfscore.selection._splits import Split, splits_of
from xfscore.selection._targets import Labels, read_target

# A kernel matrix of this many rows takes 128 MB, less than LIBSVM's own cache.
_KERNEL_MATRIX_ROWS = 4000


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


def _score_split(score_func: Any, labels: Labels | None, X: Any, y: np.ndarray) -> np.ndarray:
    """The scores of a split's training rows. Those of all rows have passed the score's checks."""
    record, keywords, is_plain = look_up(score_func)
    options: dict[str, Any] = {}
    if labels is not None:
        y = labels.decode(y)
    if is_plain and record is not None:
        options["ignore_index"] = None  # Those rows are gone.
        is_continuous = labels is None or keywords.get("continuous")
        if record.target == "classes" or ("classes" in record.target and not is_continuous):
            # In fewer rows, the same classes could look like a continuous y.
            options["classes"] = np.unique(y)
    return to_host(_score_funcs.read_scores(score_func(X, y, **options), X.shape[1]).values)


def _rank_rows(rank: Any, score: Any, X: Any, y: np.ndarray, groups: Any, rows: Any) -> Any:
    """``score`` is a function for some rows, or the scores themselves for all."""
    if rows is None:
        return rank(score, X, y, groups)
    X, y = X[rows], y[rows]
    return rank(score(X, y), X, y, None if groups is None else groups[rows])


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
    # The scores of all rows, and the function that gives those of some.
    scores: np.ndarray
    score: Callable[[Any, np.ndarray], np.ndarray]
    splits: list[Split]
    seed: int
    estimator: Any
    scorer: Any
    parallel: Parallel
    progress: bool | None

    def rank(self, function: Callable[..., Any]) -> list[Any]:
        """``function(scores, X, y, groups)`` on all rows, then on each split's training rows."""
        parts = [(self.scores, None), *((self.score, train) for train, _ in self.splits)]
        jobs = [(function, score, self.X, self.y, self.groups, rows) for score, rows in parts]
        return self._run("Ranking", _rank_rows, jobs)

    def validate(self, candidates: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """The test scores (candidates, splits) of candidates that name columns for each split."""
        if any(len(columns) < self.X.shape[1] for each in candidates for columns in each):
            refuse_settings_by_position(self.estimator, "estimator", "Leave that setting out")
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

    def _check_parameters(self) -> None:
        """Raise, before any work is done, if a parameter of the subclass is unusable."""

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
        self._check_parameters()
        found = look_up(self.score_func)
        if found.keywords.get("per_target") or found.takes_as_label_matrix(X, y):
            raise ValueError(
                f"{type(self).__name__} validates on one target, but score_func takes several. "
                "Use SelectByScore or SelectByRedundancy, or search for one target at a time."
            )
        X = self._begin_fit(X, y)
        X, y, groups = in_memory(X, y, annotated.paired(X, groups, "groups"))
        if tuple(vectors.with_shape(y).shape[1:]) == (1,):
            column_or_1d(np.empty((1, 1)), warn=True)  # scikit-learn requires its warning.
        all_scores = to_host(self._score(X, y).values)

        X = host_matrix(X)
        y, kept, labels = self._read_target(X, y, not _score_funcs.is_by_class(self.score_func))
        if is_classifier(self) and len(labels.values) == 1:
            raise ValueError(
                f"y holds one class, {labels.values[0]}; selection needs at least two."
            )
        if groups is not None:
            groups = np.asarray(to_host(vectors.with_shape(groups, "groups")))
        check_consistent_length(y, groups)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        cv = seeded(self.cv, seed)
        splits = splits_of(cv, X, y, groups, kept, stratify=is_classifier(self), seed=seed)
        if not kept.all():
            X, y, groups = X[kept], y[kept], None if groups is None else groups[kept]

        estimator = trial_estimator = seeded(self._estimator(sparse=issparse(X)), seed)
        if self.estimator is None and len(y) <= _KERNEL_MATRIX_ROWS:
            # The same model: one matrix product is quicker than LIBSVM's row-by-row kernel.
            trial_estimator = clone(estimator).set_params(svc__kernel=rbf_kernel)
        with Parallel(n_jobs=self.n_jobs, return_as="generator") as parallel:
            trials = Trials(
                X=X,
                y=y,
                groups=groups,
                scores=all_scores,
                score=partial(_score_split, self._score_without_names(), labels),
                splits=splits,
                seed=seed,
                estimator=trial_estimator,
                scorer=self._scorer(),
                parallel=parallel,
                progress=self.progress,
            )
            self._keep_best(*self._search(trials))
        self._labels, self._fitted_on_sparse = labels, issparse(X)
        self.estimator_ = clone(estimator).fit(X[:, self.support_], y)
        return self

    def _keep_best(
        self, subsets: list[np.ndarray], scores: np.ndarray, extra: dict[str, Any]
    ) -> None:
        self.cv_results_ = {
            **extra,
            "n_features": np.array([len(columns) for columns in subsets]),
            "mean_test_score": scores.mean(axis=1),
            "std_test_score": scores.std(axis=1),
            **{f"split{i}_test_score": column for i, column in enumerate(scores.T)},
        }
        self.best_index_ = best_index(scores)
        self.best_score_ = float(scores[self.best_index_].mean())
        self.support_ = np.zeros(self.n_features_in_, dtype=bool)
        self.support_[subsets[self.best_index_]] = True
        self.n_features_ = int(self.support_.sum())

    def _score_without_names(self) -> Any:
        """The score for the splits, which are arrays: ``categorical`` becomes a mask."""
        categorical = _score_funcs.option(self.score_func, "categorical")
        if categorical is None:
            return self.score_func
        features = Features((self.n_features_in_,), getattr(self, "feature_names_in_", None))
        return partial(self.score_func, categorical=read_categorical(categorical, features))

    @available_if(_estimator_has("predict"))
    def predict(self, X: Any) -> np.ndarray:
        """Predict from the selected features of X, with the refitted estimator."""
        X = self._reduce(X)
        predicted = self.estimator_.predict(X)
        return predicted if self._labels is None else self._labels.decode(predicted)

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
        check_is_fitted(self)
        X, y, _ = in_memory(self._check_features(X, reset=False), y, None)
        X = self._selected(X)
        y, kept, labels = self._read_target(X, y)
        if labels is not None and self._labels is not None:
            y = self._labels.encode(labels.decode(y))
        return check_scoring(self.estimator_, self.scoring)(self.estimator_, X[kept], y[kept])

    @property
    def classes_(self) -> np.ndarray:
        classes = self.estimator_.classes_
        return classes if self._labels is None else self._labels.decode(classes)

    def _estimator(self, *, sparse: bool = False) -> Any:
        if self.estimator is not None:
            return self.estimator
        return default_svm(sparse=sparse, imputes=_score_funcs.allows_nan(self.score_func))

    def _scorer(self) -> Any:
        if self.scoring is None and is_classifier(self):
            return _balanced_accuracy
        if isinstance(self.scoring, list | tuple | set | dict):
            raise TypeError(f"scoring={self.scoring!r} holds several metrics; pass a single one.")
        return check_scoring(self._estimator(), self.scoring)

    def _read_target(self, X: Any, y: Any, may_be_continuous: bool = False) -> tuple[Any, Any, Any]:
        ignored = _score_funcs.option(self.score_func, "ignore_index")
        return read_target(X, y, ignored, self, may_be_continuous=may_be_continuous)

    def _reduce(self, X: Any) -> Any:
        """The selected features of X, as the refitted estimator takes them."""
        check_is_fitted(self)
        return self._selected(self._check_features(X, reset=False))

    def _selected(self, X: Any) -> Any:
        if type(X) is np.ndarray:
            self._check_finite(X)
        X = host_matrix(X, np.flatnonzero(self.support_))
        self._check_finite(X)
        if self._fitted_on_sparse:
            return csr_matrix(X)
        return X.toarray() if issparse(X) else X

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
