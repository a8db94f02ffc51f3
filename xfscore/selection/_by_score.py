"""Selection by a score and a fixed rule."""

from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from xfscore import fisher_score
from xfscore._inputs import annotated, lazy
from xfscore._scores.lookup import look_up
from xfscore._select import Rule
from xfscore._stats.streams import as_stream
from xfscore.selection import _score_funcs
from xfscore.selection._base import RankedScores, Selector
from xfscore.selection._score_funcs import Scores
from xfscore.selection._targets import screen_classes

_SCREENED_ENTRIES = 1 << 20


class SelectByScore(Selector):
    """Keep the features that a score ranks best.

    Give at most one of ``k``, ``percentile``, ``threshold`` and ``alpha``; with none, ``k`` is 10.
    The rule is applied when it is needed, so changing it with ``set_params`` takes no new fit.

    Parameters
    ----------
    score_func : callable, default ``xfscore.fisher_score``
        ``score_func(X, y)`` gives one score per feature, or a pair (statistic, pvalue). Set its
        options with ``functools.partial``. A two-sided score, such as ``r_regression``, is ranked
        by its distance from the neutral value. If the scores have a row for each class or target,
        the rows take turns to add their best feature; with ``threshold`` or ``alpha``, a feature
        is kept if it passes in any row.
    k, percentile, threshold, alpha, correction : optional
        The rule, as in :func:`xfscore.select`.
    largest : bool, optional
        Whether higher scores are better. By default they are, except for ``text.term_entropy``.

    Attributes
    ----------
    scores_ : array of shape (n_features,) or (n_rows, n_features)
        On the device of X if that was a tensor, otherwise a NumPy array.
    pvalues_ : array like ``scores_``, or None
        None if the score has no p-values.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if X had string column names.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from xfscore.selection import SelectByScore
    >>> X, y = load_iris(return_X_y=True)
    >>> selector = SelectByScore(k=2).fit(X, y)
    >>> selector.get_support(indices=True)
    array([2, 3])
    >>> selector.transform(X).shape
    (150, 2)
    """

    _fitted = False

    def __init__(
        self,
        score_func: _score_funcs.ScoreFunc = fisher_score,
        *,
        k: int | Literal["all"] | None = None,
        percentile: float | None = None,
        threshold: float | None = None,
        alpha: float | None = None,
        correction: Literal["fdr", "fwe"] | None = None,
        largest: bool | None = None,
    ) -> None:
        self.score_func = score_func
        self.k = k
        self.percentile = percentile
        self.threshold = threshold
        self.alpha = alpha
        self.correction = correction
        self.largest = largest

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Score the features, forgetting earlier data.

        Parameters
        ----------
        X : array, sparse matrix, table or tensor of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Optional if the score needs none. A matrix for ``chi2``, or with ``per_target``.
        sample_weight : array of shape (n_samples,), optional
            Passed to the score.

        Returns
        -------
        self
        """
        self._fitted = False
        self._rule()
        X = self._begin_fit(X, y, sample_weight)
        is_label_matrix = look_up(self.score_func).takes_as_label_matrix(X, y)
        self._stream: Any = None if is_label_matrix else _new_stream(self.score_func)
        self._result: Scores | None = None
        if self._stream is None:
            self._result = self._score(X, y, sample_weight)
        else:
            self._screen(X, y, sample_weight)
            self._add(X, y, sample_weight)
        self._fitted = True
        try:
            # Scores that cannot be had, or that do not suit the rule, should fail here.
            self._get_support_mask()
        except BaseException:
            self._fitted = False
            raise
        return self

    @available_if(lambda self: as_stream(self.score_func))
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch to what earlier calls of ``fit`` and ``partial_fit`` saw.

        Nothing is scored until the result is used, so a batch may hold a single class. Only
        xfscore's own scores have this method, and of those only the ones that need no ranks.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`.

        Returns
        -------
        self
        """
        self._rule()
        if look_up(self.score_func).takes_as_label_matrix(X, y):
            raise ValueError(
                "y is a matrix, which partial_fit takes only as separate targets. Call fit with "
                "all rows, or pass score_func=functools.partial(xfscore.chi2, per_target=True)."
            )
        is_first = not self._fitted or self._stream is None
        if is_first:
            self._stream, self._fitted = as_stream(self.score_func), False
        self._add(self._check_features(X, y, reset=is_first), y, sample_weight)
        self._fitted = True
        return self

    @property
    def scores_(self) -> Any:
        return self._scores().values

    @property
    def pvalues_(self) -> Any:
        return self._scores().pvalues

    def ranked_scores(self) -> RankedScores:
        ranked = super().ranked_scores()
        return ranked if self.largest is None else ranked._replace(largest=self.largest)

    def _screen(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Refuses a continuous y early, where its sums would be costly. The score does so later."""
        X, y, sample_weight, _ = annotated.unwrap(X, y, sample_weight)
        option = partial(_score_funcs.option, self.score_func)
        infers_classes = _score_funcs.is_by_class(self.score_func) and option("classes") is None
        if not infers_classes or lazy.is_lazy(X) or lazy.is_lazy(y):
            return
        if X.shape[0] * X.shape[1] > _SCREENED_ENTRIES:
            screen_classes(X.shape[0], y, sample_weight, option("ignore_index"))

    def _add(self, X: Any, y: Any, sample_weight: Any) -> None:
        stats, _ = self._stream
        self._result = None
        with self._with_scikit_learn_errors(X):
            stats.update(X, y, sample_weight=sample_weight)

    def _scores(self) -> Scores:
        check_is_fitted(self)
        if self._result is None:
            stats, finish = self._stream
            self._result = _score_funcs.read_scores(finish(stats), self.n_features_in_)
            has_rows = self._result.values.ndim == 2 and _score_funcs.is_by_class(self.score_func)
            self._scored_classes = list(stats.classes) if has_rows else None
        return self._result

    def _rule(self) -> Rule:
        choices = self.k, self.percentile, self.threshold, self.alpha
        k = 10 if all(choice is None for choice in choices) else self.k
        return Rule(k, self.percentile, self.threshold, self.alpha, self.correction)

    def _get_support_mask(self) -> np.ndarray:
        values, largest, _ = self.ranked_scores()
        kept = _score_funcs.best_features(Scores(values, self.pvalues_), largest, self._rule())
        mask = np.zeros(self.n_features_in_, dtype=bool)
        mask[kept] = True
        return mask

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = _score_funcs.needs_y(self.score_func)
        return tags


def _new_stream(score_func: Any) -> Any:
    """Statistics for ``partial_fit`` to add to, and what finishes them; None if there are none."""
    try:
        return as_stream(score_func)
    except TypeError:
        return None
