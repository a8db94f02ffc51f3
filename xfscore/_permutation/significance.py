"""p-values from shuffles of y, each alone and adjusted for all features together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array, is_tensor, namespace, place_of, to_host, untraced
from xfscore._core.extras import imported
from xfscore._inputs import annotated, tables
from xfscore._permutation import draws, shuffles
from xfscore._scores.lookup import look_up

# Shuffles that show what noise scores.
_NOISE_SHUFFLES = 5


class PermutationResult(NamedTuple):
    """A score for each feature, its p-value, and the p-value adjusted for all features."""

    statistic: Array
    pvalue: Array
    adjusted_pvalue: Array


@untraced
def permutation_test(
    score_func: Callable[..., Any],
    X: Any,
    y: Any,
    *,
    permutations: int = 999,
    groups: Any = None,
    rng: Any = None,
    progress: bool | None = None,
) -> PermutationResult:
    """Test each feature's score against its scores under shuffled labels.

    It assumes no distribution, only that the rows are exchangeable where y tells nothing. The
    adjusted p-value compares a score with the most extreme of all features in each shuffle
    (Westfall and Young's maximum), and so holds the family-wise error rate.

    Parameters
    ----------
    score_func : callable
        One of xfscore's scores, a ``functools.partial`` of one, or any ``function(X, y)`` that
        gives scores, or scores and p-values. Extreme is in the score's own sense: two-sided for
        ``r_regression`` or ``auc``, low for ``term_entropy``, and high for an unknown function.
        Scores that are equal up to rounding count as extreme.
    X, y
        As for ``score_func``. Rows with its ``ignore_index`` take no part in the shuffles, nor do
        those to which it gives a ``sample_weight`` of 0. Weights other than 0 and 1 are refused.
    permutations : int
        How many shuffles to draw; no p-value is below 1 / (1 + permutations). If y has no more
        arrangements than this, each is taken once, and the p-values are exact.
    groups : array-like of shape (n,), optional
        Labels are shuffled within each group only, such as a batch or a subject.
    rng : int or numpy.random.Generator, optional
        The source of the shuffles. The same seed gives the same ones on any device.
    progress : bool, optional
        Whether to show a progress bar. By default, a terminal shows one for a long test.

    Returns
    -------
    statistic, pvalue, adjusted_pvalue : array
        A named tuple of arrays in the form of the score's. With ``per_class`` or ``per_target``,
        the adjustment covers all rows of scores.

    Examples
    --------
    >>> import xfscore
    >>> X, y = [[1, 0], [2, 5], [3, 1], [5, 4], [6, 0], [7, 2]], [0, 0, 0, 1, 1, 1]
    >>> xfscore.permutation_test(xfscore.f_classif, X, y).pvalue
    array([0.1, 1. ])
    """
    _check_arguments(score_func, y, permutations)
    generator = np.random.default_rng(rng)
    X = X.detach() if is_tensor(X) else X
    statistic = draws.statistic_of(score_func(X, y))
    labels = shuffles.read(X, y, groups, look_up(score_func).keywords)
    source = draws.choose(score_func, X, labels, statistic)
    arrangements = shuffles.count_arrangements(labels, int(permutations))
    if arrangements is None:
        blocks = shuffles.at_random(labels, generator, permutations, source.block)
    else:
        blocks = shuffles.all_of_them(labels, source.block)

    counts = _Counts(source, _tolerance(draws.as_array(statistic)))
    bar = imported("tqdm.auto").tqdm(
        desc="Permuting",
        total=arrangements or permutations,
        unit="shuffle",
        leave=bool(progress),
        delay=0 if progress else 2,
        disable=None if progress is None else not progress,
    )
    with bar, place_of(source.observed).computing():
        for picks in blocks:
            counts.add(picks)
            bar.update(len(picks))
    # y as it is counts as one more draw, unless it is among the arrangements.
    given = int(arrangements is None)
    both = np.stack([counts.alone, np.maximum(counts.alone, counts.by_maximum)])
    pvalues = (both + given) / (arrangements or permutations + 1)
    pvalues[:, np.isnan(counts.observed)] = np.nan
    return PermutationResult(statistic, *(_like(statistic, values) for values in pvalues))


def _check_arguments(score_func: Any, y: Any, permutations: Any) -> None:
    if not callable(score_func):
        raise TypeError(
            f"score_func={score_func!r} is not callable. Pass a score first, as in "
            "permutation_test(xfscore.f_classif, X, y)."
        )
    if y is None:
        raise ValueError("y is None. Pass the labels or targets to shuffle.")
    if isinstance(permutations, bool) or not isinstance(permutations, int | np.integer):
        raise TypeError(f"permutations={permutations!r} is no integer. Pass one, such as 999.")
    if permutations < 1:
        raise ValueError(f"permutations={permutations} is below 1. Pass a number such as 999.")


def _tolerance(statistic: Array) -> float:
    """The relative difference up to which two scores are equal."""
    is_double = "float" not in str(statistic.dtype) or str(statistic.dtype).endswith("64")
    return 1e-9 if is_double else 1e-5


class _Counts:
    """For each score, the shuffles that reach it: with that feature, and with any."""

    def __init__(self, source: draws.Draws, tolerance: float) -> None:
        self.source, self.tolerance = source, tolerance
        self.observed = to_host(source.observed).astype(np.float64)
        self.alone, self.by_maximum = np.zeros((2, len(self.observed)), np.int64)
        # The least value that counts as reaching each score. The first block sets it.
        self.bar: np.ndarray | None = None

    def add(self, picks: np.ndarray) -> None:
        maxima = np.full(len(picks), -np.inf)
        bar = np.empty_like(self.observed) if self.bar is None else self.bar
        for panel, values in self.source.extremes(picks):
            place, xp = place_of(values), namespace(values)
            if self.bar is None:
                bar[panel] = self._lowered(self.observed[panel], values)
            # A shuffle whose score is NaN is counted against its feature, and no other.
            below = xp.astype(values < place.put(bar[panel], place.real), xp.int16)
            self.alone[panel] += len(picks) - to_host(xp.sum(below, axis=0, dtype=xp.int16))
            if self.source.may_be_nan:
                values = xp.where(xp.isnan(values), -xp.inf, values)
            maxima = np.maximum(maxima, to_host(xp.max(values, axis=1)))
        self.by_maximum += len(picks) - np.sort(maxima).searchsorted(bar)
        self.bar = bar

    def _lowered(self, observed: np.ndarray, values: Array) -> np.ndarray:
        """The scores less their rounding, which near 0 follows what noise scores."""
        sample = abs(to_host(values[: min(_NOISE_SHUFFLES, values.shape[0]), :]))
        sample = np.where(np.isfinite(sample), sample, 0)
        # The largest may be that of a perfect fit, and the least may be 0.
        noise = np.maximum(np.minimum(sample.max(axis=0), 1), sample.min(axis=0))
        lowered = observed - self.tolerance * abs(observed) - self.tolerance * noise
        return np.where(np.isinf(observed), observed, lowered)


def _like(statistic: Any, values: np.ndarray) -> Any:
    """Flat values in the shape and the container of the statistic."""
    array = draws.as_array(statistic)
    values = values.reshape(tuple(array.shape))
    if annotated.is_data_array(statistic):
        return statistic.copy(data=values)
    if tables.is_pandas(statistic):
        return type(statistic)(values, *statistic.axes)
    return place_of(array).put(values, place_of(array).real) if array.ndim else values
