"""The table of the features that mark each class."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xfscore import _engines
from xfscore._core import frames
from xfscore._core.arithmetic import safe_denominator
from xfscore._core.arrays import Array, namespace, sum_of_others, to_host, untraced
from xfscore._core.columns import Matrix
from xfscore._core.rows import Rows
from xfscore._core.threads import run_all, spans
from xfscore._inputs import Batch, Features, named_columns
from xfscore._reductions.base import Fault
from xfscore._reductions.marker_totals import MarkerTotalReduction
from xfscore._reductions.ranks import RankReduction, RankSums
from xfscore._scores import columns, pvalues
from xfscore._scores.calls import check_classes
from xfscore._scores.contrast import Contrast
from xfscore._scores.docstrings import filled_in
from xfscore._scores.ranks import RankedPair, check_weights, mann_whitney, reduction_for
from xfscore._scores.summary import NO_ROWS
from xfscore._state.checks import refusal
from xfscore._state.settings import NanPolicy, Settings
from xfscore._state.update import by_columns, fetch_if_small, is_lazy

# The columns that are computed for each class and feature by themselves.
_OF_TEST = ["auc", "statistic", "pvalue"]
_OF_MEANS = ["mean", "mean_base", "present", "present_base", "log2_fold_change"]
_FIELDS = [*_OF_TEST, *_OF_MEANS]
# Cells of the table that a thread puts in order at a time.
_TASK_CELLS = 1 << 14


class _MarkerSums(NamedTuple):
    """`RankSums` and `MarkerTotals`."""

    count: Array
    rank_sum: Array
    sum_r2: Array
    sum_r3: Array
    total: Array
    present: Array
    linear_total: Array


class _Part(NamedTuple):
    """The (K, d) arrays of `_FIELDS` for some features, on the host."""

    classes: list[Any]
    # The classes in the order of a categorical y.
    categories: list[Any] | None
    fields: list[np.ndarray]


@untraced
def markers(
    X: Any,
    y: Any,
    *,
    reference: Any = None,
    top: int | None = None,
    names: Iterable[Any] | None = None,
    log1p: bool = False,
    classes: Any = None,
    sample_weight: Any = None,
    ignore_index: Any = None,
    nan_policy: NanPolicy = "raise",
    engine: _engines.Engine | None = None,
    progress: bool | None = None,
) -> Any:
    """A table of how well each feature marks each class, best first within a class.

    Each class is compared with its base: all other rows, or the reference class. y and
    ``sample_weight`` may be the names of columns of a table, or of an AnnData's ``obs``.

    Parameters
    ----------
    {X}
    {labels}
    reference : label, optional
        The class to compare with. Its own rows of the table are neutral.
    top : int, optional
        How many features to keep for each class. p-values are adjusted over all of them.
    names : iterable, optional
        One name for each feature. Default: X's column names, or else the positions.
    log1p : bool
        Whether X holds log(1 + x). The fold change is then that of the means of x.
    {options}
    progress : bool, optional
        Whether to show a progress bar. By default, a terminal shows one for long work.

    Returns
    -------
    table
        A pandas frame, or Polars' or Arrow's for their input, with a row for each class and
        feature. The classes come in sorted order, or in that of a categorical y, and their features
        by falling ``auc``. The columns are ``label``, ``feature``, ``auc``, the ``statistic`` and
        ``pvalue`` of `mann_whitney`, ``adjusted_pvalue`` (Benjamini-Hochberg's, within the class),
        ``mean``, ``mean_base``, ``present`` and ``present_base`` (the shares above 0) and
        ``log2_fold_change``. That is of the two means: infinite if one is 0, 0 if both are, and NaN
        if one is negative.

    Examples
    --------
    >>> import xfscore
    >>> X = [[9, 0], [7, 1], [8, 0], [1, 3], [0, 5], [2, 4]]
    >>> table = xfscore.markers(X, list("aaabbb"), names=["left", "right"], top=1)
    >>> table[["label", "feature", "auc", "mean", "present_base"]].round(2)
      label feature  auc  mean  present_base
    0     a    left  1.0   8.0          0.67
    1     b   right  1.0   4.0          0.33
    """
    is_integer = isinstance(top, int | np.integer) and not isinstance(top, bool)
    if top is not None and not (is_integer and top >= 1):
        raise ValueError(f"top={top!r} must be a positive integer, or None to keep all features.")
    if isinstance(names, str):
        raise TypeError(f"names={names!r} is one value. Pass a name for each feature.")
    library = frames.frame_library(X)
    shared = {"ignore_index": ignore_index, "classes": classes, "engine": engine}
    settings = Settings.read(RankReduction, "classes", nan_policy=nan_policy, **shared)
    X, y, sample_weight = fetch_if_small(*named_columns.split(X, y, sample_weight)[:3])
    compute = partial(_of_batch, settings, reference, log1p)
    if is_lazy(X):
        blocks, parts = zip(*by_columns(settings, X, y, sample_weight, compute), strict=True)
        fields = [np.hstack(field) for field in zip(*(p.fields for p in parts), strict=True)]
        return _table(library, parts[0]._replace(fields=fields), _names(names, blocks), top)
    batch = settings.read_batch(X, y, sample_weight)
    names = _names(names, [batch.features])
    return _table(library, compute(batch, progress), names, top)


markers.__doc__ = markers.__doc__ and filled_in(markers.__doc__)


def _names(given: Any, blocks: Iterable[Features]) -> Any:
    """The names of the features of consecutive blocks: the given ones, their own or positions."""
    own = [block.names for block in blocks]
    d = sum(prod(block.shape) for block in blocks)
    if given is not None:
        given = given if hasattr(given, "to_flat_index") else list(given)
        if len(given) != d:
            raise ValueError(f"names has {len(given)} entries for {d} features. Pass one for each.")
        return given
    if not hasattr(own[0], "__len__"):
        return np.arange(d)
    return own[0] if len(own) == 1 else own[0].append(own[1:])


def _of_batch(
    settings: Settings, reference: Any, log1p: bool, batch: Batch, progress: bool | None = False
) -> _Part:
    with batch.X.place.computing():
        if (targets := settings.read_targets(batch)) is None:
            raise ValueError(NO_ROWS)
        check_classes(mann_whitney.score, settings, targets.classes, targets.tally)
        data = replace(columns.of_batch(settings, batch, targets), progress=progress)
        contrast = Contrast.of_classes(data, True, reference)
        check_weights(data)
        extend = partial(_with_totals, data, targets.rows, log1p)
        fields = data.reducing(reduction_for(contrast), extend).evaluate(partial(_fields, contrast))
        *fields, is_unbounded = (to_host(f).astype(np.float64, copy=False) for f in fields)
    if settings.nan_policy != "propagate":
        cause = "values too large for log1p=True" if log1p else "values too large to add"
        message = f"X has infinity or {cause} in {{columns}}, and so no mean. Replace them."
        if fault := Fault.where(is_unbounded > 0, message):
            raise refusal(fault, batch.features)
    return _Part(targets.classes or [], targets.categories, fields)


def _with_totals(
    data: columns.ColumnSummary, rows: Rows, log1p: bool, sums: RankSums, X: Matrix
) -> _MarkerSums:
    totals = _engines.reduce(data.engine, MarkerTotalReduction(data.omit, log1p), X, rows)
    return _MarkerSums(*sums, *totals)


def _fields(contrast: Contrast, sums: _MarkerSums) -> tuple[Array, ...]:
    """The arrays of `_FIELDS`, and which features have no finite means."""
    xp, pair = namespace(sums.count), RankedPair.of(contrast, RankSums(*sums[:4]))

    def means(total: Array) -> list[Array]:
        base = sum_of_others(total) if contrast.reference is None else contrast.base(total)
        both = xp.broadcast_arrays(total / pair.size, base / pair.base_size)
        return [xp.asarray(mean, copy=True) for mean in both]

    present = [xp.clip(share, 0.0, 1.0) for share in means(sums.present)]
    mean, base = means(sums.linear_total)
    change = xp.log2(safe_denominator(mean)) - xp.log2(safe_denominator(base))
    change = xp.where(mean == 0, -xp.inf, xp.where(base == 0, xp.inf, change))
    change = xp.where((mean == 0) & (base == 0), 0.0, change)
    change = xp.where((mean >= 0) & (base >= 0), change, xp.nan)
    is_unbounded = xp.any(~xp.isfinite(sums.total + sums.linear_total), axis=0)
    flags = xp.astype(is_unbounded, mean.dtype)
    return pair.auc(), *pair.test(), *means(sums.total), *present, change, flags


def _table(library: Any, part: _Part, names: Any, top: int | None) -> Any:
    fields = dict(zip(_FIELDS, part.fields, strict=True))
    (n_classes, d), position = part.fields[0].shape, {c: i for i, c in enumerate(part.classes)}
    kept = min(top or d, d)
    codes = np.array([position[label] for label in part.categories or part.classes])
    keys = [*_OF_TEST, "adjusted_pvalue", *_OF_MEANS]
    features, values = np.empty((n_classes, kept), np.int64), np.empty((len(keys), n_classes, kept))

    def fill(span: slice) -> None:
        own = {key: field[codes[span]] for key, field in fields.items()}
        own["adjusted_pvalue"] = pvalues.benjamini_hochberg(own["pvalue"])
        features[span] = np.argsort(-own["auc"], axis=1, stable=True)[:, :kept]
        for column, key in zip(values, keys, strict=True):
            column[span] = np.take_along_axis(own[key], features[span], axis=1)

    run_all(fill, spans(n_classes, max(_TASK_CELLS // d, 1)))
    labelled = {"label": (part.classes, codes.repeat(kept)), "feature": (names, features.ravel())}
    return frames.frame(library, labelled | dict(zip(keys, map(np.ravel, values), strict=True)))
