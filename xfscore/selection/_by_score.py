"""Selection by a score and a fixed rule."""

from typing import Any, Literal, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from xfscore import fscore
from xfscore._core.arrays import to_host
from xfscore._select import Rule, select
from xfscore._stats.streams import as_stream
from xfscore.selection import _score_funcs
from xfscore.selection._base import Selector, is_foreign, on_host


class SelectByScore(Selector):
    """Keep the features that a score ranks best.

    Give at most one of ``k``, ``percentile``, ``threshold`` and ``alpha``; with none, ``k`` is 10.
    The rule is applied when it is needed, so changing it with ``set_params`` takes no new fit.

    Parameters
    ----------
    score_func : callable, default ``xfscore.fscore``
        ``score_func(X, y)`` gives one score per feature, or a pair (statistic, pvalue). Set its
        options with ``functools.partial``. ``r_regression`` is ranked by its absolute value.
    k, percentile, threshold, alpha, correction : optional
        The rule, as in :func:`xfscore.select`.
    largest : bool, optional
        Whether higher scores are better. By default they are, except for ``text.term_entropy``.

    Attributes
    ----------
    scores_ : array of shape (n_features,)
        On the device of X if that was a tensor, otherwise a NumPy array.
    pvalues_ : array of shape (n_features,) or None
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

    def __init__(
        self,
        score_func: _score_funcs.ScoreFunc = fscore,
        *,
        k: int | None = None,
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
            Optional if the score needs none.
        sample_weight : array of shape (n_samples,), optional
            Passed to the score.

        Returns
        -------
        self
        """
        self._stream: Any = self._new_stream()
        self._result: tuple[Any, Any] | None = None
        self._fitted = False
        if sample_weight is not None and not to_host(sample_weight).any():
            raise ValueError("sample_weight is zero for every row; give some a positive weight.")
        self._add(X, y, sample_weight, min_rows=1 if y is None else 2)
        try:
            # Scores that cannot be had, or that do not suit the rule, should fail here.
            self._get_support_mask()
        except Exception:
            self._fitted = False
            raise
        return self

    @available_if(lambda self: as_stream(self.score_func))
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch to what earlier calls of ``fit`` and ``partial_fit`` saw.

        Nothing is scored until the result is used, so a batch may hold a single class. Only
        xfscore's own scores have this method.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`.

        Returns
        -------
        self
        """
        if not self.__sklearn_is_fitted__() or self._stream is None:
            self._stream, self._fitted = self._new_stream(), False
        self._add(X, y, sample_weight, min_rows=1)
        return self

    @property
    def scores_(self) -> Any:
        return self._scored()[0]

    @property
    def pvalues_(self) -> Any:
        return self._scored()[1]

    def _new_stream(self) -> Any:
        _score_funcs.check_callable(self.score_func)
        try:
            return as_stream(self.score_func)
        except TypeError:
            return None

    def _add(self, X: Any, y: Any, sample_weight: Any, *, min_rows: int) -> None:
        Rule(**self._rule())
        foreign = is_foreign(X)
        if foreign:
            self._check_tensor(X, reset=not self._fitted)
        else:
            checked = validate_data(
                self,
                on_host(X),
                on_host(y),
                reset=not self._fitted,
                accept_sparse=["csr", "csc"],
                ensure_min_samples=min_rows,
                ensure_all_finite=False,
                **({} if y is None else {"multi_output": True}),
            )
            X, y = (checked, None) if y is None else checked

        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        if self._stream is None:
            if not foreign:
                self._check_values(X)
            self._result = _score_funcs.per_feature(self.score_func(X, y, **options), X.shape[1])
        else:
            try:
                self._stream[0].update(X, y, **options)
            except ValueError:
                # Our scores find bad values as they go; a pass of scikit-learn's ahead of them
                # would double the time, so it runs only now, for its message.
                if not foreign:
                    self._check_values(X)
                raise
            self._result = None
        self._fitted = True

    def _scored(self) -> tuple[Any, Any]:
        check_is_fitted(self)
        if self._result is None:
            stats, finish = self._stream
            self._result = _score_funcs.per_feature(finish(stats), self.n_features_in_)
        return self._result

    def _rule(self) -> dict[str, Any]:
        rule = {name: getattr(self, name) for name in ("k", "percentile", "threshold", "alpha")}
        if all(value is None for value in rule.values()):
            rule["k"] = 10
        return rule | {"correction": self.correction}

    def _ranked_by(self) -> tuple[Any, bool]:
        values, largest = _score_funcs.orient(self.score_func, self.scores_)
        return values, largest if self.largest is None else self.largest

    def _get_support_mask(self) -> np.ndarray:
        values, largest = self._ranked_by()
        scores = values if self.pvalues_ is None else (values, self.pvalues_)
        mask = np.zeros(self.n_features_in_, dtype=bool)
        mask[to_host(select(scores, largest=largest, **self._rule()))] = True
        return mask

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_fitted", False)

    def __sklearn_tags__(self) -> Tags:
        tags = _score_funcs.tag_input(super().__sklearn_tags__(), self.score_func)
        tags.target_tags.required = _score_funcs.needs_y(self.score_func)
        return tags
