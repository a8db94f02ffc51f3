"""Any y that the scores take, as scikit-learn's estimators need it."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor

from xfscore import _inputs
from xfscore._inputs import labels, targets, vectors
from xfscore._scores.classes import reject_continuous_y
from xfscore._scores.summary import NO_ROWS


class Labels(NamedTuple):
    """The sorted classes of a y."""

    values: np.ndarray
    # Whether estimators get their positions, as they must for labels such as 0.5 or dates.
    by_position: bool

    def decode(self, y: np.ndarray) -> np.ndarray:
        return self.values[y] if self.by_position else y

    def encode(self, y: np.ndarray) -> np.ndarray:
        """A label that is not among the classes gets a position beyond them."""
        if not self.by_position:
            return y
        known = {label: position for position, label in enumerate(labels.normalized(self.values))}
        return np.array([known.setdefault(label, len(known)) for label in labels.normalized(y)])


@np.errstate(all="ignore")
def read_target(
    X: Any, y: Any, ignore_index: Any, estimator: Any, *, may_be_continuous: bool
) -> tuple[np.ndarray, np.ndarray, Labels | None]:
    """The estimator's y, a mask of the rows that count, and the labels unless it is a regressor.

    ``may_be_continuous`` says that nothing has checked yet whether y holds classes.
    """
    batch = _inputs.read(X, y, None, False)
    ignored = targets.read_label(ignore_index, "ignore_index")
    found = targets.read(
        batch, "continuous" if is_regressor(estimator) else "classes", ignored, None
    )
    if found is None:
        raise ValueError(NO_ROWS)
    codes = found.rows.codes
    if found.classes is None:
        return np.asarray(found.rows.target), codes >= 0, None
    if may_be_continuous and is_classifier(estimator):
        reject_continuous_y(found.classes, found.tally)
    values = _as_array(found.classes, like=batch.y)
    by_position = is_classifier(estimator) and not _suit_classifiers(values)
    y = codes if by_position else values[codes]
    return y, codes >= 0, Labels(values, by_position)


@np.errstate(all="ignore")
def screen_classes(n_rows: int, y: Any, sample_weight: Any, ignore_index: Any) -> None:
    """Refuses a continuous y, for each of whose values a stream would first set up sums."""
    y = vectors.with_shape(y)
    if tuple(y.shape) != (n_rows,):
        return
    batch = _inputs.read(np.broadcast_to(0.0, (n_rows, 1)), y, sample_weight, False)
    found = targets.read(batch, "classes", targets.read_label(ignore_index, "ignore_index"), None)
    if found is not None and found.classes is not None:
        reject_continuous_y(found.classes, found.tally)


def _as_array(classes: list[Any], like: Any) -> np.ndarray:
    if type(like) is np.ndarray and like.dtype.kind in "biufU":
        return np.array(classes, like.dtype)
    objects = np.fromiter(classes, object)
    if isinstance(classes[0], str | bytes | tuple):
        return objects
    values = np.array(classes)
    # NumPy rounds a mixture of large integers.
    return objects if values.dtype.kind == "f" and values.tolist() != classes else values


def _suit_classifiers(values: np.ndarray) -> bool:
    if values.dtype.kind == "f":
        return bool((abs(values) < 2**53).all() and (values == np.floor(values)).all())
    return values.dtype.kind in "biu" or isinstance(values[0], str)
