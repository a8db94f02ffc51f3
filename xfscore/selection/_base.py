"""What every selector shares: checking X, calling the score, and taking X's columns."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, assert_all_finite, check_array, get_tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from xfscore._core.arrays import to_host
from xfscore._inputs import annotated, lazy, vectors
from xfscore._scores.lookup import look_up
from xfscore.selection import _score_funcs
from xfscore.selection._containers import (
    ensure_shape,
    header,
    host_matrix,
    in_memory,
    is_foreign,
    is_table,
    table_as_array,
    table_in,
    take_columns,
)
from xfscore.selection._score_funcs import Scores


class RankedScores(NamedTuple):
    """What a fitted selector ranks the features by."""

    values: Any
    largest: bool
    # The classes of the rows, if the values have a row for each.
    classes: list[Any] | None


class Selector(SelectorMixin, BaseEstimator):
    """A scikit-learn selector that takes whatever its score takes."""

    score_func: _score_funcs.ScoreFunc
    # What ``set_output`` has asked for. scikit-learn keeps its own note of that private.
    _output: str | None = None
    # Whether ``fit`` may have met NaN that the tags do not allow for, in rows that do not count.
    _passes_nan = False
    _scored_classes: list[Any] | None = None

    def transform(self, X: Any) -> Any:
        """Reduce X to the selected features.

        Parameters
        ----------
        X : array, sparse matrix, table or tensor of shape (n_samples, n_features)
            The rows to reduce.

        Returns
        -------
        array of shape (n_samples, n_selected)
            The kept columns, in their order in X. A tensor keeps its device, dtype and graph. With
            ``set_output``, the columns of a table keep their dtypes.
        """
        columns = self.get_support(indices=True)
        X = annotated.unwrap(self._check_features(X, reset=False), None, None).X
        if not len(columns):
            warnings.warn("No features were selected: the rule is too strict.", stacklevel=3)
        if is_foreign(X) or lazy.is_frame(X):
            return take_columns(X, columns)
        if (type(X) is np.ndarray and X.dtype.kind != "V") or issparse(X):
            X = X.tocsr() if issparse(X) else X
            self._check_finite(X)
            return take_columns(X, columns)
        library = self._output or get_config()["transform_output"]
        if is_table(X) and library != "default":
            return table_in(library, take_columns(X, columns))
        if is_table(X) and len(columns):
            kept = table_as_array(take_columns(X, columns))
        else:
            kept = host_matrix(X, columns)
        self._check_finite(kept)
        return kept

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have ``transform`` return a table, as any scikit-learn transformer does.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            None changes nothing.

        Returns
        -------
        self
        """
        self._output = transform or self._output
        return super().set_output(transform=transform)

    def ranked_scores(self) -> RankedScores:
        """What the features are ranked by, as `xfscore.plot.ranking` draws it.

        Returns
        -------
        values : array
            ``scores_``; for a two-sided score such as ``r_regression``, mirrored to the upper side.
        largest : bool
            Whether the highest value is the best.
        classes : list or None
            The labels of the rows, for scores by class.
        """
        check_is_fitted(self)
        values, largest = _score_funcs.ranked_by(self.score_func, self.scores_)
        return RankedScores(values, largest, self._scored_classes)

    def _check_features(self, X: Any, y: Any = "no_validation", *, reset: bool) -> Any:
        """X with a shape, once its columns have been noted or compared with the earlier ones."""
        X, name = ensure_shape(X), type(self).__name__
        if len(X.shape) != 2:
            raise ValueError(
                f"X has shape {tuple(X.shape)}, but {name} needs (rows, features). Reshape your "
                "data, or call a score and xfscore.select on it as it is."
            )
        if isinstance(X, np.ndarray) and (X.dtype.kind == "c" or not X.shape[1]):
            check_array(X, estimator=self)  # It raises, in the words that scikit-learn requires.
        validate_data(self, header(X), y, skip_check_array=True, reset=reset)
        return X

    def _begin_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        _score_funcs.check_callable(self.score_func)
        X = self._check_features(X, y, reset=True)
        if y is not None and isinstance(X.shape[0], int) and X.shape[0] == 1:
            raise ValueError("X has 1 sample, but selection needs at least two. Pass more rows.")
        if sample_weight is not None and _is_all_zero(sample_weight):
            raise ValueError("sample_weight is zero for every row; give some a positive weight.")
        self._passes_nan = sample_weight is not None
        return X

    def _score(self, X: Any, y: Any, sample_weight: Any = None) -> Scores:
        """The scores of one call of ``score_func``."""
        record, _, is_plain = look_up(self.score_func)
        converts = not is_plain and not is_foreign(X)
        if converts:
            X, y, sample_weight = _for_any_function(X, y, sample_weight, record is not None)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        with self._with_scikit_learn_errors(X):
            result = self.score_func(X, y, **options)
        scores = _score_funcs.read_scores(result, self.n_features_in_)
        if converts and not np.isfinite(X.data if issparse(X) else X).all():
            # A function of the caller's may leave NaN out. If it passes NaN on, X is refused.
            if np.isnan(to_host(scores.values)).any():
                self._check_finite(X)
            self._passes_nan = True
        self._scored_classes = None
        if scores.values.ndim == 2:
            self._scored_classes = _score_funcs.classes_of(self.score_func, X, y, sample_weight)
        return scores

    @contextmanager
    def _with_scikit_learn_errors(self, X: Any) -> Iterator[None]:
        """Adds to a score's refusal of X's values the words that scikit-learn requires."""
        try:
            yield
        except (TypeError, ValueError) as error:
            if type(X) is not np.ndarray or type(error) not in (TypeError, ValueError):
                raise
            counts = get_tags(self).input_tags.positive_only
            try:
                check_array(X, ensure_all_finite=False, ensure_non_negative=counts, estimator=self)
            except (TypeError, ValueError) as theirs:
                raise type(error)(f"{error} ({theirs})") from None
            raise

    def _check_finite(self, X: Any) -> None:
        ignores_rows = _score_funcs.option(self.score_func, "ignore_index") is not None
        if not (get_tags(self).input_tags.allow_nan or ignores_rows or self._passes_nan):
            assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=self._output)

    def __sklearn_tags__(self) -> Tags:
        tags, record = super().__sklearn_tags__(), look_up(self.score_func).score
        tags.input_tags.allow_nan = _score_funcs.allows_nan(self.score_func)
        tags.input_tags.positive_only = record is not None and not record.takes_negative
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_all_zero(weights: Any) -> bool:
    if isinstance(weights, str) or lazy.is_lazy(weights):
        return False
    values = to_host(vectors.with_shape(weights, "sample_weight"))
    return values.dtype.kind in "biuf" and not values.any()


def _for_any_function(X: Any, y: Any, weights: Any, wraps_a_score: bool) -> tuple[Any, Any, Any]:
    """X and y in NumPy or SciPy, as scikit-learn hands them to a score function."""
    X, y, weights = in_memory(X, y, weights)
    X = X if issparse(X) and X.format in ("csr", "csc") else host_matrix(X)
    # A wrapper may hand y on to a score, to which it matters that a column is categorical.
    if y is not None and not issparse(y) and not (wraps_a_score and is_table(y)):
        y = np.asarray(to_host(vectors.with_shape(y)))
    check_consistent_length(X, y)
    return X, y, weights
