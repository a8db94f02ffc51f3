"""The estimators within a search: the default one, their seeds, and settings that name columns."""

import copy
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import Tags

# Parameters of scikit-learn, XGBoost and LightGBM that refer to columns by their position.
_BY_POSITION = (
    "monotonic_cst",
    "interaction_cst",
    "categorical_features",
    "monotone_constraints",
    "interaction_constraints",
)
# Their values that name no column.
_FOR_ALL_COLUMNS = "from_dtype", "pairwise", "no_interactions"


class CenterFullColumns(TransformerMixin, BaseEstimator):
    """Centres the columns of a sparse matrix that hold no zero, which costs no sparsity.

    Only those can lie so far from 0 that a kernel's distances cancel.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        X = X.tocsr()
        is_full = np.bincount(X.indices[X.data != 0], minlength=X.shape[1]) == X.shape[0]
        self.means_ = csr_matrix(np.where(is_full, X.astype(np.float64).mean(axis=0), 0.0))
        return self

    def transform(self, X: Any) -> Any:
        return X - csr_matrix(np.ones((X.shape[0], 1))) @ self.means_ if self.means_.nnz else X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def default_svm(*, sparse: bool, imputes: bool) -> Any:
    imputing = [SimpleImputer(keep_empty_features=True)] if imputes else []
    scaling = (
        [CenterFullColumns(), StandardScaler(with_mean=False)] if sparse else [StandardScaler()]
    )
    # Unlike "scale", this gamma does not depend on centring, so sparse and dense input agree.
    # Without weights, a rare class may never be predicted: all subsets tie, and the smallest wins.
    return make_pipeline(*imputing, *scaling, SVC(gamma="auto", class_weight="balanced"))


def seeded(model: Any, seed: int) -> Any:
    """A copy of an estimator or a splitter, in which every ``random_state`` of None is the seed."""
    if hasattr(model, "get_params"):
        model = clone(model)
    elif hasattr(model, "random_state"):
        model = copy.deepcopy(model)
    else:
        return model
    _set_seeds(model, seed)
    return model


def _set_seeds(value: Any, seed: int) -> None:
    if isinstance(value, type | FrozenEstimator):
        return
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _set_seeds(item, seed)
    elif hasattr(value, "get_params"):
        parameters = value.get_params(deep=False)
        if parameters.get("random_state", seed) is None:
            value.set_params(random_state=seed)
        _set_seeds(parameters, seed)
    elif hasattr(value, "split") and getattr(value, "random_state", seed) is None:
        # A splitter that does not shuffle must have no seed.
        value.random_state = seed if getattr(value, "shuffle", True) else None


def refuse_settings_by_position(model: Any, name: str, remedy: str) -> None:
    """For a model that gets only some of X's columns, whose positions then change."""
    for parameter, value in model.get_params().items():
        is_general = value is None or (isinstance(value, str) and value in _FOR_ALL_COLUMNS)
        if parameter.endswith(_BY_POSITION) and not is_general:
            raise ValueError(
                f"{name} has {parameter}, which refers to X's columns by position, but it is "
                f"trained on only some of them. {remedy}."
            )
