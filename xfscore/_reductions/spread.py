"""The moments summed over the classes, which is all that the analysis of variance needs of them.

Where classes have few rows, their K x d moments take longer to write and to read than X does. An
engine can then add each class to these sums as soon as it has read its rows. Otherwise they are
had from the moments, in `_scores.anova`.
"""

from typing import NamedTuple

import numpy as np

from xfscore._core.arrays import Array
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.rows import Rows

# It pays below so many rows for each class, from so many columns and from so many cells.
_FEW_ROWS, _LONG_ROW, _MANY_CELLS = 256, 128, 1 << 15


class Spread(NamedTuple):
    """For each feature, the sums over the classes of u (m_c - m)^2 and of v S_c.

    S_c is the sum of squares around the class's mean m_c. With ``equal_votes``, u = 1 and
    v = 1 / (n_c - 1). Otherwise u = n_c and v = 1.
    """

    count: Array  # type: ignore[assignment]
    between: Array
    within: Array
    # Of the differences that were squared, the smallest that is not 0.
    finest: Array

    def is_ordinary(self) -> bool:
        """Whether X was finite, and no square came near underflow or overflow."""
        is_too_small = (self.finest < 1e-130) | ((self.within > 0) & (self.within < 1e-260))
        return bool(np.max(self.between + self.within) < 1e260 and not is_too_small.any())


def pays(X: Dense | Compressed, rows: Rows) -> bool:
    """Whether X is better reduced straight to its `Spread`. That takes adjacent columns."""
    if not isinstance(X, Dense) or X.view is None or X.by_column or rows.weights is not None:
        return False
    (n, d), n_classes = X.shape, rows.n_classes
    return n < _FEW_ROWS * n_classes and d >= _LONG_ROW and n_classes * d >= _MANY_CELLS
