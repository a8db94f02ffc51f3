"""Which rows train and which validate."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    ShuffleSplit,
    StratifiedGroupKFold,
    StratifiedShuffleSplit,
    check_cv,
)

Split = tuple[np.ndarray, np.ndarray]


def random_splits(
    y: np.ndarray, groups: np.ndarray | None, parts: int, *, stratify: bool, seed: int
) -> list[Split]:
    """``parts`` random splits, each of which tests on one row in ``parts``."""
    if groups is not None:
        folds = StratifiedGroupKFold if stratify else GroupKFold
        return list(folds(parts, shuffle=True, random_state=seed).split(y, y, groups))
    if not stratify:
        return list(ShuffleSplit(parts, test_size=1 / parts, random_state=seed).split(y))
    # A class of one row cannot be on both sides, so it always trains.
    _, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    lone, rows = np.flatnonzero(sizes[codes] == 1), np.flatnonzero(sizes[codes] > 1)
    if (classes := np.count_nonzero(sizes > 1)) < 2:
        raise ValueError(
            f"y has {len(sizes)} classes, of which {len(lone)} have a single row, but validation "
            "needs two classes with several. Add rows, or for a continuous y pass a regressor."
        )
    size = max(math.ceil(len(rows) / parts), classes)
    splits = StratifiedShuffleSplit(parts, test_size=size, random_state=seed).split(rows, y[rows])
    return [(np.append(rows[train], lone), rows[test]) for train, test in splits]


def splits_of(
    cv: Any, X: Any, y: np.ndarray, groups: Any, kept: np.ndarray, *, stratify: bool, seed: int
) -> list[Split]:
    """The splits that ``cv`` stands for, as positions among the rows in the mask ``kept``."""
    if cv is None or isinstance(cv, Integral):
        y, groups = y[kept], None if groups is None else groups[kept]
        if cv is not None and groups is None:
            return list(check_cv(cv, y, classifier=stratify).split(y, y))
        return random_splits(y, groups, 5 if cv is None else int(cv), stratify=stratify, seed=seed)
    # The caller's splits may name rows, so they are made from all of them.
    position = np.cumsum(kept) - 1
    splits = [
        (position[train][kept[train]], position[test][kept[test]])
        for train, test in (map(np.asarray, split) for split in check_cv(cv).split(X, y, groups))
    ]
    if not splits:
        raise ValueError(f"cv={cv!r} gave no splits; a generator serves only one fit.")
    return splits
