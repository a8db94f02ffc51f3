"""Counts in fixed bins for streams, and edges for them from a sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import HOST, Array, copied, to_host, untraced
from xfscore._core.columns import Matrix
from xfscore._core.compressed import canonical
from xfscore._core.matrix import Dense
from xfscore._engines import Engine
from xfscore._inputs import Features, lazy, vectors
from xfscore._reductions.bins import BinCounts, BinReduction, BinRows
from xfscore._reductions.edges import find_edges
from xfscore._scores.binned import check_bins, panels_to_sort, with_view
from xfscore._scores.contrast import Contrast
from xfscore._scores.information import cramers_v_of, gain_ratio_of, mutual_info_of
from xfscore._scores.record import Score
from xfscore._scores.results import TestResult
from xfscore._scores.summary import NO_ROWS, Summary
from xfscore._state import state as states
from xfscore._state.settings import NanPolicy, Settings
from xfscore._stats.base import score_of
from xfscore._stats.classes import LabelledStats


class BinnedStats(LabelledStats):
    """Counts by class and bin, for ``mutual_info`` and the other scores of bins in a stream.

    Parameters
    ----------
    edges : sorted vector, or a sequence with one for each feature
        Where the bins meet, such as `bin_edges` gives. A value on an edge belongs to the bin below
        it. The first and the last bin are open.
    nan_policy : {"raise", "propagate", "omit", "bin"}
        Refuse NaN in X, give NaN for its feature, leave the entry out, or count it in a bin of its
        own.
    ignore_index, classes, engine, per_target
        As for `ClassStats`.

    Examples
    --------
    >>> import xfscore
    >>> stats = xfscore.BinnedStats([2, 5])
    >>> stats.update([1, 2, 3], ["a"] * 3).update([5, 6, 7], ["b"] * 3).counts[:, :, 0]
    array([[2., 1., 0.],
           [0., 1., 2.]])
    >>> stats.mutual_info().round(3), stats.auc().round(3)
    (array([0.185]), array([0.944]))
    """

    reduction = BinReduction

    def __init__(
        self,
        edges: Any,
        *,
        nan_policy: NanPolicy = "raise",
        ignore_index: Any = None,
        classes: Any = None,
        engine: Engine | None = None,
        per_target: bool = False,
    ) -> None:
        super().__init__(
            nan_policy=nan_policy,
            ignore_index=ignore_index,
            classes=classes,
            engine=engine,
            per_target=per_target,
        )
        settings = self._state.settings
        reduction = settings.reduction.with_parameters({"edges": _read_edges(edges)})
        self._state = states.empty(settings._replace(reduction=reduction))

    @property
    def edges(self) -> np.ndarray | list[np.ndarray]:
        """The vector that all features share, or a list with one for each."""
        edges = self._state.settings.reduction.parameters()["edges"]
        return edges.copy() if edges.ndim == 1 else [own[own < np.inf] for own in edges]

    @property
    def count(self) -> Array:
        """The rows, or their weight, that each class has in a feature's bins; shape (K, ...)."""
        return self._by_class(lambda data, sums: data.place.xp.sum(self._scored(sums), axis=1))

    @property
    def counts(self) -> Array:
        """The rows, or their weight, of each class, bin and feature; shape (K, bins, ...).

        It is an array also for a table. A feature with fewer edges than others has empty bins at
        the end. Under ``nan_policy="bin"``, a last bin holds NaN.
        """
        snapshot = self._snapshot()
        if snapshot is None:
            raise ValueError(NO_ROWS)
        shape, wrapper = snapshot.features.shape, snapshot.features.wrapper
        n_bins = self._scored(snapshot.sums).shape[1]
        features = Features((n_bins, *shape), wrapper=wrapper if wrapper == "torch" else None)

        def flat(data: Summary, sums: BinCounts) -> Array:
            return data.place.xp.reshape(copied(self._scored(sums)), (sums.count.shape[0], -1))

        return self._by_class(flat, features)

    def _scored(self, sums: BinCounts) -> Array:
        return sums.scored(self.nan_policy)

    def _score(self, formula: Callable[..., Any], neutral: float = 0.0, **options: Any) -> Any:
        return score_of(self, Score(formula, BinReduction, neutral=neutral), options)

    def mutual_info(self, *, adjusted: bool = True) -> Array:
        """The mutual information of each feature's bins with y, beyond what chance gives."""
        return self._score(mutual_info_of, adjusted=adjusted)

    def gain_ratio(self, *, adjusted: bool = True) -> Array:
        """`mutual_info` over the entropy of the feature's bins."""
        return self._score(gain_ratio_of, adjusted=adjusted)

    def cramers_v(self, *, adjusted: bool = True) -> TestResult:
        """Cramér's V with Bergsma's correction, and the p-value of Pearson's chi-square."""
        return self._score(cramers_v_of, adjusted=adjusted)

    def auc(self, *, per_class: bool = False, reference: Any = None) -> Array:
        """`xfscore.auc`, where the values within a bin are a tie. NaN has no place in the order."""
        return self._score(_auc_of, 0.5, per_class=per_class, reference=reference)


def _auc_of(data: Summary, *, per_class: bool, reference: Any) -> Array:
    contrast, xp = Contrast.of_two_groups(data, per_class, reference, "mutual_info"), data.place.xp

    def formula(sums: BinCounts) -> Array:
        groups = contrast.groups(sums).in_bins[..., :-1, :]
        shares = groups / safe_denominator(xp.sum(groups, axis=-2, keepdims=True))
        group, base = shares[0, ...], shares[1, ...]
        up_to = xp.cumulative_sum(base, axis=-2)
        below_less_above = 2 * up_to - base - up_to[..., -1:, :]
        area = 0.5 + 0.5 * xp.sum(group * below_less_above, axis=-2)
        return contrast.at_reference(xp.clip(area, 0.0, 1.0), 0.5)

    return data.evaluate(formula)


def _read_edges(edges: Any) -> np.ndarray:
    """Of shape (E,), or (d, E) with infinity after a feature's last edge."""

    def vector(values: Any) -> np.ndarray:
        values = vectors.with_shape(values, "edges")
        if len(values.shape) != 1:
            raise TypeError(
                f"edges must be a sorted vector, or a sequence with one for each feature, but it "
                f"holds something of shape {tuple(values.shape)}. Make them with bin_edges(sample)."
            )
        return vectors.numbers(values, HOST, "edges")

    is_nested = isinstance(edges, list | tuple) and len(edges) and np.ndim(edges[0])
    if not is_nested:
        is_matrix = is_array_api_obj(edges) and edges.ndim == 2
        return HOST.put(edges, HOST.real) if is_matrix else vector(edges)
    each = list(map(vector, edges))
    table = np.full((len(each), max(map(len, each))), np.inf)
    for row, own in zip(table, each, strict=True):
        row[: len(own)] = own
    return table


@untraced
def bin_edges(sample: Any, bins: int = 16, *, sample_weight: Any = None) -> list[np.ndarray]:
    """For each feature, the edges of the bins into which `mutual_info` would cut a sample.

    Parameters
    ----------
    sample : array, table or sparse matrix of shape (n, ...)
        Rows of numbers like those to come. NaN is left out.
    bins : int
        How many bins a feature has at most.
    sample_weight : array-like of shape (n,), optional
        How many times each row counts.

    Returns
    -------
    list of numpy.ndarray
        A sorted float64 vector for each feature, in C order. Each edge is the largest value of the
        sample in the bin below it.

    Examples
    --------
    >>> import xfscore
    >>> xfscore.bin_edges([[1, 0], [2, 0], [3, 0], [4, 7], [5, 0], [6, 7]], bins=3)
    [array([2., 4.]), array([0.])]
    """
    bins, settings = check_bins(bins), Settings.read(BinReduction, "none")
    batch = settings.read_batch(lazy.fetched(sample), None, sample_weight)
    edges: list[np.ndarray] = []
    with batch.X.place.computing():
        targets = settings.read_targets(batch)
        if targets is None:
            raise ValueError("sample has no rows. Pass some rows like those to come.")
        rows, panels = BinRows(targets.rows), panels_to_sort(batch.X, "portable")
        for stage in panels.stages():
            for X in (_as_compared(panels[panel]) for panel in stage):
                values, starts, sizes = find_edges(X, rows, bins, np.zeros(X.shape[1], bool))
                on_host = to_host(values).astype(np.float64)
                edges += [on_host[a:b] for a, b in zip(starts, starts + sizes, strict=True)]
    return edges


def _as_compared(X: Matrix) -> Matrix:
    """X in the floats that are compared with the edges of a stream."""
    like_stream = BinReduction(edges=np.empty(0))
    if isinstance(X, Dense):
        X = with_view(X)
        return X._replace(view=like_stream.comparable(X.view)[0])
    X = canonical(X)
    return X._replace(data=like_stream.comparable(X.data)[0])
