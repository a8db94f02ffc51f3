"""The `Rows` of T targets at once. Their classes are stacked: those of target 0 come first."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array, Place
from xfscore._core.extras import imported
from xfscore._core.rows import Rows


class TargetLabel(NamedTuple):
    """A class of one target. The label is None where the target has no classes."""

    target: int
    label: Any


class ManyRows(NamedTuple):
    place: Place
    # Shape (n, T): each row's class in each target, or -1 where that target skips the row. An array
    # of narrow integers on X's device, or on the host a SciPy CSR matrix whose entries are 1.
    codes: Array
    # For each class that has rows, in the order of the sums: its target, and its code there.
    target_of: np.ndarray
    code_of: np.ndarray
    weights: Array | None = None
    # The rows that some target counts, unless that is all. The others may have any code.
    counted: Array | None = None
    # Whether some target skips a row that another counts.
    ragged: bool = False
    # Shape (n, T): continuous targets, in any real dtype.
    values: Array | None = None
    # What a reduction of whole columns has made of a target's `Rows`.
    prepared: Callable[[int], Any] | None = None

    @property
    def n_targets(self) -> int:
        return self.codes.shape[1]

    @property
    def n_classes(self) -> int:
        return len(self.target_of)

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.codes, "indptr")

    @property
    def is_binary(self) -> bool:
        """Whether each target splits the same rows into those with code 1 and the rest."""
        return not self.ragged and self.values is None and self.code_of.max() <= 1

    def binary_order(self) -> np.ndarray:
        """Where each class lies among the T sets of code 0, followed by the T sets of code 1."""
        return self.code_of * self.n_targets + self.target_of

    def take(self, span: slice) -> "ManyRows":
        def cut(array: Array | None) -> Array | None:
            return None if array is None else array[span, ...]

        return self._replace(
            codes=self.codes[span, :],
            weights=cut(self.weights),
            counted=cut(self.counted),
            values=cut(self.values),
        )

    def of_target(self, target: int) -> Any:
        """The rows of one target, as a call with that target alone has them."""
        if self.prepared is not None:
            return self.prepared(target)
        xp, own = self.place.xp, self.code_of[self.target_of == target]
        if self.is_sparse:
            column = self.codes[:, [target]].toarray()[:, 0]
        else:
            column = self.codes[:, target]
        codes = xp.astype(column, self.place.index)
        if own[0] == 1:  # A concept that is on all rows has no class with code 0.
            codes = codes - 1
        if self.counted is not None:
            codes = xp.where(self.counted, codes, -1)
        values = None if self.values is None else xp.astype(self.values[:, target], self.place.real)
        return Rows(codes, len(own), self.weights, values)


def sparse_codes(indptr: np.ndarray, indices: np.ndarray, shape: tuple[int, int]) -> Any:
    """The ``codes`` of concepts, from the concepts of each row."""
    ones = np.ones(len(indices), np.int8)
    return imported("scipy.sparse").csr_array((ones, indices, indptr), shape=shape)
