"""What scikit-learn expects of all the estimators."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import estimator_checks_generator

import xfscore
from tests.defaults import each_value, slow
from xfscore.selection import SelectByForest, SelectByRedundancy, SelectByScore, SelectByValidation

SELECTORS = [
    SelectByScore(k=2),
    SelectByRedundancy(k=2),
    SelectByValidation(cv=2, random_state=0),
    SelectByForest(RandomForestClassifier(3), cv=2, random_state=0),
]
each_selector = pytest.mark.parametrize("selector", SELECTORS, ids=lambda s: type(s).__name__)


CHECKED = [
    *SELECTORS[:2],
    SelectByScore(xfscore.chi2),
    SelectByScore(xfscore.f_regression),
    SelectByValidation(thresholds=[0.0], cv=2, random_state=0),
]
# Each fit of these trains a dozen models.
CHECKED_SLOWLY = [*SELECTORS[2:], SelectByValidation(Ridge(), xfscore.f_regression)]


def checks_of(estimators):
    return [pair for estimator in estimators for pair in estimator_checks_generator(estimator)]


# The ids of parametrize_with_checks hold addresses, which differ between xdist's workers.
@pytest.mark.parametrize(
    ("estimator", "check"),
    [*checks_of(CHECKED), *(slow(*pair) for pair in checks_of(CHECKED_SLOWLY))],
    ids=lambda value: getattr(value, "func", type(value)).__name__,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@each_value(selector=SELECTORS, library=["pandas", "polars"])
def test_set_output_in_a_grid_search(selector, library):
    X, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(clone(selector), LogisticRegression(max_iter=500))
    grid = GridSearchCV(
        pipeline.set_output(transform=library), {"logisticregression__C": [1, 9]}, cv=2
    )
    best = pickle.loads(pickle.dumps(grid.fit(X, y).best_estimator_))
    reduced = best[0].transform(X)
    assert type(reduced).__module__.startswith(library)
    assert list(reduced.columns) == list(best[-1].feature_names_in_)
    np.testing.assert_array_equal(reduced.to_numpy(), X[list(reduced.columns)])
    assert grid.best_score_ > 0.9


@each_selector
def test_tensors_come_out_as_tensors(selector):
    X, y = load_iris(return_X_y=True)
    expected = clone(selector).fit(X, y).get_support()
    tensor = torch.tensor(X, requires_grad=True)
    reduced = clone(selector).fit_transform(tensor, torch.tensor(y))
    np.testing.assert_array_equal(reduced.detach(), X[:, expected])
    reduced.sum().backward()
    np.testing.assert_array_equal(tensor.grad[0], expected)


@each_selector
def test_a_failed_fit_leaves_no_stale_choice(selector):
    X, y = load_iris(return_X_y=True)
    selector = clone(selector).fit(X, y)
    with pytest.raises(ValueError, match="one class"):
        selector.fit(X[:50, :3], y[:50])
    with pytest.raises(ValueError, match="not fitted"):
        selector.transform(X[:, :3])


def test_without_scikit_learn():
    code = "import sys; sys.modules['sklearn'] = None; import xfscore.selection"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'xfscore[sklearn]'" in result.stderr
