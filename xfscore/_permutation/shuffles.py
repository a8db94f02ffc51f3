"""The ways to shuffle y. A shuffle lists, for each row, the row whose label it gets."""

from collections.abc import Iterator
from itertools import islice
from math import comb, prod
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import HOST, namespace, place_of, take_rows
from xfscore._inputs import annotated, labels, many_targets, sparse, tables, vectors
from xfscore._inputs.targets import read_label


class Labels(NamedTuple):
    """A y on the host, as far as shuffling it takes."""

    y: Any
    # The axes of y that count rows.
    row_shape: tuple[int, ...]
    # Equal for rows with equal labels. For a single target: positions in ``classes``, or -1 where
    # the row is ignored.
    codes: np.ndarray
    # The sorted values of a single target; None for several.
    classes: list[Any] | None
    # Rows change labels only with those of the same stratum.
    strata: np.ndarray

    def shuffled(self, picks: np.ndarray) -> Any:
        """One shuffle of y, in its own container."""
        y = self.y
        if tables.is_pandas(y) and len(self.row_shape) == 1:
            return y.iloc[picks].set_axis(y.index)
        if vectors.is_table(y) and len(self.row_shape) == 1:
            return y[picks].to_native()
        if sparse.is_sparse(y):
            return y[picks]
        y = y.to_numpy() if vectors.is_table(y) else y
        place, xp = place_of(y), namespace(y)
        by_row = xp.reshape(y, (len(picks), *y.shape[len(self.row_shape) :]))
        return xp.reshape(take_rows(by_row, place.put(picks, place.index)), y.shape)


def read(X: Any, y: Any, groups: Any, keywords: dict[str, Any]) -> Labels:
    """``keywords`` are those of the score."""
    y = annotated.paired(X, y, "y")
    if tables.is_pandas(y) and tables.is_pandas(groups):
        tables.check_indexes(y.index, groups.index, "groups", "groups.loc[y.index]", "y")
    y = y if sparse.is_sparse(y) else vectors.with_shape(y)
    shape = tuple(y.shape)
    if keywords.get("per_target"):
        row_shape = shape[:-1]
    else:
        is_by_position = len(shape) > 1 and not sparse.is_sparse(y) and np.ndim(X) > len(shape)
        row_shape = shape if is_by_position else shape[:1]
    ignored = read_label(keywords.get("ignore_index"), "ignore_index")
    strata = _read_groups(X, groups, row_shape)
    kept = _read_mask(X, keywords.get("sample_weight"))
    if prod(shape) == prod(row_shape) and not sparse.is_sparse(y):
        classes, codes = _encoded(vectors.flat(y), ignored, kept)
        return Labels(y, row_shape, codes, classes, _refined(strata, codes < 0))

    if sparse.is_sparse(y):
        columns = many_targets.read_columns(y)[0]
        y = columns.values if len(shape) == 2 else columns.values.toarray().reshape(shape)
    else:
        by_row = y if len(shape) == 2 else namespace(y).reshape(y, (prod(row_shape), -1))
        columns = many_targets.Columns(by_row, None)
    codes = np.zeros(prod(row_shape), np.int64)
    for target in range(columns.values.shape[1]):
        own = _encoded(columns.column(target), ignored, kept)[1]
        codes = _refined(codes, own + 1)
        strata = _refined(strata, own < 0)
    return Labels(y, row_shape, codes, None, strata)


@np.errstate(all="ignore")
def _encoded(y: Any, ignored: Any, kept: np.ndarray | None) -> tuple[list[Any], np.ndarray]:
    factors = labels.factors(y, HOST, ignored, kept)
    return factors.classes, factors.codes(list(range(len(factors.classes))), HOST)


def _refined(codes: np.ndarray, further: np.ndarray) -> np.ndarray:
    """Codes from 0 that are equal where both are."""
    if not further.any():
        return codes
    return np.unique(codes * (int(further.max()) + 1) + further, return_inverse=True)[1]


def _read_mask(X: Any, weights: Any) -> np.ndarray | None:
    """The rows of weight 1, where the others have weight 0."""
    if weights is None:
        return None
    weights = vectors.with_shape(annotated.paired(X, weights, "sample_weight"), "sample_weight")
    weights = vectors.numbers(vectors.flat(weights), HOST, "sample_weight")
    if not np.isin(weights, (0, 1)).all():
        raise TypeError(
            "score_func has a sample_weight other than 0 and 1, but the copies that a weight "
            "stands for cannot be shuffled apart. Repeat the rows, or leave the weights out."
        )
    return weights > 0


def _read_groups(X: Any, groups: Any, row_shape: tuple[int, ...]) -> np.ndarray:
    if groups is None:
        return np.zeros(prod(row_shape), np.int64)
    groups = vectors.with_shape(annotated.paired(X, groups, "groups"), "groups")
    shape = tuple(groups.shape)
    if shape not in (row_shape, (*row_shape, 1), row_shape[:1]):
        raise ValueError(
            f"groups has shape {shape}, but the rows have shape {row_shape}. Pass a group for each "
            "row."
        )
    try:
        codes = _encoded(vectors.flat(groups), None, None)[1]
    except ValueError:
        raise ValueError("groups has NaN, nulls or lists. Pass a label for each row.") from None
    return codes.repeat(prod(row_shape) // len(codes))


def count_arrangements(y: Labels, most: int) -> int | None:
    """How many different y the shuffles can give; None if that is more than ``most``."""
    n_codes = y.codes.max() + 2  # With that of the ignored rows.
    cells, sizes = np.unique(y.strata * n_codes + y.codes + 1, return_counts=True)
    # A multinomial coefficient for each stratum: its labels take their places one after another.
    total, placed, previous = 1, 0, None
    for stratum, size in zip((cells // n_codes).tolist(), sizes.tolist(), strict=True):
        placed = placed + size if stratum == previous else size
        previous = stratum
        # comb(n, k) is at least 2^min(k, n - k), and can take long to work out.
        if min(size, placed - size) > most.bit_length():
            return None
        if (total := total * comb(placed, size)) > most:
            return None
    return total


# The type is quoted, since NumPy imports its module only when that is first named.
def at_random(
    y: Labels, rng: "np.random.Generator", count: int, block: int
) -> Iterator[np.ndarray]:
    """Blocks of shuffles, each of shape (at most ``block``, n). They do not depend on ``block``."""
    n, by_stratum = len(y.codes), y.strata.argsort(kind="stable")
    for start in range(0, count, block):
        size = min(block, count - start)
        if not y.strata.any():
            yield rng.permuted(np.broadcast_to(np.arange(n), (size, n)), axis=1)
            continue
        picks = np.empty((size, n), np.int64)
        # Sorted by these keys, the rows of each stratum stay together, in a random order.
        picks[:, by_stratum] = (2 * y.strata + rng.random((size, n))).argsort(axis=1)
        yield picks


def all_of_them(y: Labels, block: int) -> Iterator[np.ndarray]:
    """Blocks that hold one shuffle for each different y, the given one among them."""
    shuffles = _each_arrangement(y)
    while some := list(islice(shuffles, block)):
        yield np.stack(some)


def _each_arrangement(y: Labels) -> Iterator[np.ndarray]:
    by_stratum = y.strata.argsort(kind="stable")
    strata = np.split(by_stratum, np.flatnonzero(np.diff(y.strata[by_stratum])) + 1)
    strata = [rows for rows in strata if np.ptp(y.codes[rows])]
    picks = np.arange(len(y.codes))
    for rows in strata:
        picks[rows] = rows[y.codes[rows].argsort()]
    # Like an odometer: a stratum that has run through its orders starts again, and moves the next.
    while True:
        yield picks.copy()
        if not any(_advance(picks, rows, y.codes) for rows in strata):
            return


def _advance(picks: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> bool:
    """Puts the labels of some rows in their next lexicographic order. False after the last."""
    own = picks[rows]
    rising = np.flatnonzero(np.diff(codes[own]) > 0)
    if not len(rising):
        picks[rows] = own[::-1]
        return False
    pivot = rising[-1]
    swap = np.flatnonzero(codes[own] > codes[own[pivot]])[-1]
    own[[pivot, swap]] = own[[swap, pivot]]
    picks[rows] = np.concatenate([own[: pivot + 1], own[:pivot:-1]])
    return True
