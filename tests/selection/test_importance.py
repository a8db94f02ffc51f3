import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier

from xfscore.selection._importance import accuracy_lost


@pytest.mark.parametrize("convert", [np.asfortranarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    "forest",
    [
        RandomForestClassifier(6, random_state=0),
        RandomForestClassifier(6, max_leaf_nodes=9, class_weight="balanced", random_state=0),
        ExtraTreesClassifier(6, max_depth=5, random_state=0),
    ],
)
def test_agrees_with_rerunning_every_tree_on_every_shuffled_column(forest, convert):
    X, y = make_classification(200, 9, n_informative=4, n_classes=3, random_state=0)
    X, y = np.where(abs(X) < 0.5, 0, X.round(1)), np.array(["b", "c", "a"])[y]
    forest.fit(X[:120], y[:120])
    X, y = X[120:], y[120:]

    rng, expected = np.random.default_rng(7), np.zeros(9)
    for tree in forest.estimators_:
        donor = rng.permutation(len(y))
        for column in range(9):
            shuffled = X.copy()
            shuffled[:, column] = X[donor, column]
            before, after = (forest.classes_[tree.predict(A).astype(int)] for A in (X, shuffled))
            expected[column] += (np.mean(before == y) - np.mean(after == y)) / 6
    assert expected.max() > 0.02
    np.testing.assert_allclose(accuracy_lost(forest, convert(X), y, 7), expected, atol=1e-12)


def test_another_model_is_measured_as_a_whole():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X[:, 1] > 0
    lost = accuracy_lost(BaggingClassifier(random_state=0).fit(X, y), X, y, 0)
    assert lost == pytest.approx([0, 0.5, 0], abs=0.06)
