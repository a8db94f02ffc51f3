"""Joint mutual information (Yang and Moody, 1999), corrected for chance."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from xfscore._core.arrays import Array, to_host, untraced
from xfscore._core.rows import Rows
from xfscore._core.search import bincount
from xfscore._engines import Engine
from xfscore._inputs import Features
from xfscore._reductions.bins import BinReduction, BinRows
from xfscore._scores.binned import Panel
from xfscore._scores.binned_call import BinnedCall, BinnedSummary
from xfscore._scores.count_tables import Tables
from xfscore._scores.information import mutual_info_of
from xfscore._scores.record import Call
from xfscore._scores.results import present
from xfscore._select import Rule
from xfscore._state.settings import NanPolicy, Settings

# Sums that differ by less than this share are a tie, which goes to the lower index.
_TIE = 1e-10
# Up to this many pairs of bins, or as many as there are rows, all pairs are counted.
_FEW_PAIRS = 1 << 12


@untraced
def jmi(
    X: Any,
    y: Any,
    k: int | Literal["all"],
    *,
    bins: int = 16,
    categorical: Any = None,
    continuous: bool | None = None,
    classes: Any = None,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: Engine | None = None,
) -> Array:
    """The indices of k features that tell most about y in pairs.

    The first has the highest `mutual_info`. Each later one has the largest sum, over the features
    picked before it, of the adjusted mutual information of the two together with y. So it finds a
    feature that matters only beside a pick, and passes over copies. Ties go to the lower index.

    Parameters
    ----------
    X : array, table or sparse matrix of shape (n, ...)
        The features, as `mutual_info` takes them. It is read once for each pick.
    y : array-like of shape (n,)
        Classes, or a continuous target.
    k : int or "all"
        How many features to pick. A negative ``k`` leaves so many out.
    bins, categorical, continuous, classes, sample_weight, ignore_index, nan_policy, engine
        As in `mutual_info`. Under ``"omit"``, a pair is scored on the rows that hold both values.
        Under ``"propagate"``, a feature with NaN is never picked.

    Returns
    -------
    array of int
        In the order picked, in X's library and on its device; NumPy positions for a table. With
        several axes of features, flat indices in C order.

    Examples
    --------
    >>> import numpy as np, xfscore
    >>> X = np.random.default_rng(0).random((400, 6)) < [0.5, 0.5, 0.5, 0.5, 0.3, 0.5]
    >>> xfscore.jmi(X, X[:, 2] ^ X[:, 4], k=2)  # Alone, column 4 tells nothing.
    array([2, 4])
    """
    settings = Settings.read(
        BinReduction,
        "classes or continuous",
        nan_policy=nan_policy,
        ignore_index=ignore_index,
        classes=classes,
        engine=engine,
    )
    if k is None:
        raise TypeError("k is None. Pass the number of features to pick.")
    rule = Rule(k=k)
    call = BinnedCall.of(Call(settings, X, y, sample_weight), bins, categorical, continuous)
    place, wrapper = call.binned.place, call.batch.features.wrapper
    with place.computing():
        data = call.summary(several_passes=True)
        picks = _pick(data, rule.count(call.batch.X.shape[1]) or 0)
        picked = place.put(np.array(picks, np.int64), place.index)
    if wrapper != "torch":  # Positions take no labels.
        return picked
    return present(picked, Features((len(picks),), wrapper="torch"), None)


def _pick(data: BinnedSummary, k: int) -> list[int]:
    merit = to_host(mutual_info_of(data)).astype(np.float64)
    is_left, joint_total = ~np.isnan(merit), np.zeros_like(merit)
    picks: list[int] = []
    while len(picks) < k and is_left.any():
        if picks:
            merit = joint_total = joint_total + to_host(_joint_information(data, picks[-1]))
        is_best = is_left & (merit >= merit[is_left].max() * (1 - _TIE))
        picks.append(int(np.argmax(is_best)))
        is_left[picks[-1]] = False
    return picks


def _joint_information(data: BinnedSummary, pick: int) -> Array:
    """For each feature, the adjusted mutual information of it and the pick together with y."""
    binned, rows, policy, xp = data.binned, data.rows, data.settings.nan_policy, data.place.xp
    n_classes, drops_nan = rows.n_classes, policy != "bin"
    partner = binned.column(pick)
    partner_bins, n_partner_bins = partner.bins(), partner.reduction.n_bins - drops_nan
    counts = rows.counts & (partner_bins < n_partner_bins)
    # To the reduction, each pair of a class and a bin of the pick is a class.
    codes = xp.where(counts, rows.codes * n_partner_bins + partner_bins, -1)
    paired = BinRows(Rows(codes, n_classes * n_partner_bins, rows.weights))

    def of_pairs_that_occur(column: Panel) -> Array:
        own_bins, n_bins = column.bins(), column.reduction.n_bins
        pairs, position = xp.unique_inverse(partner_bins * n_bins + own_bins)
        size, is_kept = n_classes * pairs.shape[0], counts & (own_bins < n_bins - drops_nan)
        cells = xp.where(is_kept, rows.codes * pairs.shape[0] + position, size)
        weights = None if rows.weights is None else xp.where(is_kept, rows.weights, 0.0)
        return information(bincount(cells, weights, size + 1)[:size], 1)

    def information(counts: Array, width: int) -> Array:
        return Tables.of(xp.reshape(counts, (n_classes, -1, width))).information(adjusted=True)

    def of_panel(panel: Panel) -> Sequence[Array]:
        n, width = panel.X.shape
        if n_partner_bins * panel.reduction.n_bins <= max(n, _FEW_PAIRS):
            return [information(binned.count(panel, paired).scored(policy), width)]
        return [xp.concat([of_pairs_that_occur(panel.take(slice(j, j + 1))) for j in range(width)])]

    return binned.map(of_panel, paired.n_classes)[0]
