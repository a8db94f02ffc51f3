"""Permutation importance, tree by tree."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.inspection import permutation_importance


def accuracy_lost(forest: Any, X: Any, y: np.ndarray, seed: int) -> np.ndarray:
    """For each column, the mean accuracy that a fitted forest's trees lose when it is shuffled."""
    if not isinstance(forest, RandomForestClassifier | ExtraTreesClassifier):
        # Another model's trees are out of reach, so it is measured as a whole.
        X = X.toarray() if issparse(X) else X
        result = permutation_importance(forest, X, y, scoring="accuracy", random_state=seed)
        return result.importances_mean

    # The trees' thresholds lie between float32 values.
    X = csr_array(X, dtype=np.float32) if issparse(X) else np.ascontiguousarray(X, np.float32)
    rng = np.random.default_rng(seed)
    lost = np.zeros(X.shape[1])
    for tree in forest.estimators_:
        votes = forest.classes_[tree.tree_.value[:, 0].argmax(axis=1)]
        lost += _rows_lost(tree, votes, X, y, rng.permutation(len(y)))
    return lost / (len(y) * len(forest.estimators_))


def _rows_lost(tree: Any, votes: np.ndarray, X: Any, y: np.ndarray, donor: np.ndarray) -> Any:
    """Right answers lost per column, when row i takes that column's value from row donor[i].

    A row's answer can change only through a column that is tested on its path, so only these
    (row, column) pairs descend again, all at once, from the first node that tests the column.
    """
    n, d = X.shape
    nodes = tree.tree_
    left, right = nodes.children_left, nodes.children_right
    nan_goes_left = nodes.missing_go_to_left.astype(bool)
    paths = tree.decision_path(X)
    # A node's number is above its parent's, so each path runs from the root to its leaf.
    was_right = votes[paths.indices[paths.indptr[1:] - 1]] == y
    inner = left[paths.indices] >= 0
    node = paths.indices[inner]
    row = np.repeat(np.arange(n), np.diff(paths.indptr))[inner]
    pairs, first = np.unique(row * d + nodes.feature[node], return_index=True)
    (row, column), node = np.divmod(pairs, d), node[first]

    moving = np.arange(len(node))
    while moving.size:
        at, own = node[moving], row[moving]
        tested = nodes.feature[at]
        value = X[np.where(tested == column[moving], donor[own], own), tested]
        goes_left = np.where(np.isnan(value), nan_goes_left[at], value <= nodes.threshold[at])
        node[moving] = at = np.where(goes_left, left[at], right[at])
        moving = moving[left[at] >= 0]
    change = was_right[row].astype(np.float64) - (votes[node] == y[row])
    return np.bincount(column, change, minlength=d)
