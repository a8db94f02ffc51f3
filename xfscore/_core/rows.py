"""What goes with each row of X into a reduction: its class, its weight and its target."""

from typing import NamedTuple

from xfscore._core.arrays import Array, is_tensor, place_of, take_rows


class Rows(NamedTuple):
    """One entry for each row, on X's device. A row whose code is not in 0..K-1 is skipped.

    Codes lie in -1..K+2. The rows that count have positive, finite weights and finite targets.
    """

    codes: Array
    n_classes: int
    weights: Array | None = None
    # A continuous y, whose rows all have the code 0.
    target: Array | None = None

    def weights_or_ones(self) -> Array:
        if self.weights is not None:
            return self.weights
        return place_of(self.codes).zeros(self.codes.shape[0]) + 1

    def take(self, chosen: slice | Array) -> "Rows":
        weights = None if self.weights is None else self.weights[chosen]
        target = None if self.target is None else self.target[chosen]
        return Rows(self.codes[chosen], self.n_classes, weights, target)


def sort_by_class(codes: Array, n_classes: int) -> tuple[Array, Array]:
    """The row numbers in class order, and the K + 1 positions there that bound the classes."""
    place = place_of(codes)
    xp = place.xp
    # Narrow keys halve the passes of a radix sort, or better.
    narrow = xp.int16 if n_classes < 2**15 - 2 else xp.int32
    # CUDA sorts so few keys in one launch, and narrowing them would be a second.
    keys = codes if is_tensor(codes) and codes.shape[0] <= 4096 else xp.astype(codes, narrow)
    if is_tensor(keys):
        keys, order = keys.sort(stable=True)
    else:
        order = xp.argsort(keys, stable=True)
        keys = take_rows(keys, order)
    edges = xp.arange(n_classes + 1, dtype=keys.dtype, device=place.device)
    return order, xp.searchsorted(keys, edges)
