"""Selection of features that add to those already picked."""

from typing import Any, Literal, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from xfscore import f_classif, jmi, mutual_info
from xfscore._core.arrays import to_host
from xfscore._core.choices import check_choice
from xfscore._redundancy.mrmr import check_settings, order_of_picks
from xfscore._scores.lookup import look_up
from xfscore.selection import _score_funcs
from xfscore.selection._base import Selector


class SelectByRedundancy(Selector):
    """Keep k features that are relevant to y, and of which each adds to the others.

    Parameters
    ----------
    k : int or "all", default 10
        How many features to keep.
    method : {"mrmr", "jmi"}
        How they are picked; see :func:`xfscore.mrmr` and :func:`xfscore.jmi`.
    score_func : callable, default ``xfscore.f_classif``
        The relevance, as in :class:`SelectByScore`; for a continuous y, ``xfscore.f_regression``.
        Its ``ignore_index`` and ``nan_policy`` hold for the correlations too. ``"jmi"`` always
        uses ``xfscore.mutual_info``: pass a ``functools.partial`` of that to set its options.
    max_correlation : float, default 0.999
        With ``"mrmr"``, a feature with a higher absolute r with a pick comes only when no other is
        left.

    Attributes
    ----------
    order_ : array of int of shape (k,)
        The kept features, in the order in which they were picked.
    scores_ : array of shape (n_features,) or (n_rows, n_features)
        The relevance. On the device of X if that was a tensor, otherwise a NumPy array.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if X had string column names.

    Examples
    --------
    >>> from xfscore.selection import SelectByRedundancy
    >>> X = [[1, -1, 3], [2, -2, 2], [3, -3, 1], [5, -5, 7], [6, -6, 6], [7, -7, 5]]
    >>> SelectByRedundancy(k=2).fit(X, [0, 0, 0, 1, 1, 1]).order_
    array([0, 2])
    """

    order_: np.ndarray

    def __init__(
        self,
        k: int | Literal["all"] = 10,
        method: Literal["mrmr", "jmi"] = "mrmr",
        *,
        score_func: _score_funcs.ScoreFunc = f_classif,
        max_correlation: float = 0.999,
    ) -> None:
        self.k = k
        self.method = method
        self.score_func = score_func
        self.max_correlation = max_correlation

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Pick the features.

        Parameters
        ----------
        X : array, sparse matrix, table or tensor of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Optional if the score needs none.
        sample_weight : array of shape (n_samples,), optional
            How many times each row counts, in the score and in the correlations.

        Returns
        -------
        self
        """
        if hasattr(self, "order_"):
            del self.order_
        check_choice("method", self.method, ("mrmr", "jmi"))
        check_settings(self.k, self.max_correlation)
        X = self._begin_fit(X, y, sample_weight)
        if self.method == "jmi":
            return self._fit_jmi(X, y, sample_weight)
        self.scores_ = self._score(X, y, sample_weight).values
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        self.order_ = order_of_picks(
            X, y, self.k, self.scores_, self.score_func, self.max_correlation, options
        )
        return self

    def _fit_jmi(self, X: Any, y: Any, sample_weight: Any) -> Self:
        record, keywords, is_plain = look_up(self.score_func)
        is_own = is_plain and record is mutual_info.score
        is_single = keywords.pop("adjusted", True) and not keywords.pop("per_target", False)
        if not (self.score_func is f_classif or (is_own and is_single)):
            raise ValueError(
                'method="jmi" picks by the adjusted mutual_info of one target, but score_func is '
                f"{self.score_func!r}. Leave it out, or pass a functools.partial of mutual_info."
            )
        options = keywords | ({} if sample_weight is None else {"sample_weight": sample_weight})
        with self._with_scikit_learn_errors(X):
            self.scores_ = _score_funcs.read_scores(mutual_info(X, y, **options), X.shape[1]).values
        self._scored_classes = None
        self.order_ = to_host(jmi(X, y, self.k, **options))
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        mask = np.zeros(self.n_features_in_, dtype=bool)
        mask[self.order_] = True
        return mask

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "order_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = _score_funcs.needs_y(self.score_func)
        return tags
