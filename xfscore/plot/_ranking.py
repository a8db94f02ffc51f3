"""The picture of a ranking."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xfscore._core.arrays import to_host
from xfscore._inputs.annotated import is_data_array
from xfscore._inputs.tables import is_pandas, wrap
from xfscore._select import select, unpack
from xfscore.plot._drawing import PLAIN_TEXT, axes, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 60


def ranking(
    scores: Any,
    *,
    names: Iterable[object] | None = None,
    classes: Iterable[object] | None = None,
    top: int | None = 20,
    largest: bool | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the best features as named bars, best at the top.

    An infinite score is a hatched bar that reaches the edge; NaN is left out. More than 60
    features are drawn as a curve of score against rank. Scores by class are drawn by class, each
    in a colour of its own.

    Parameters
    ----------
    scores : array, Series, DataFrame, pair (statistic, pvalue) or fitted selector
        From any library or device, or the table that `xfscore.rank` gives. A selector's dropped
        features are grey.
    names : iterable, optional
        One name per feature. Default: the index of a Series, a selector's feature names, or else
        the positions.
    classes : iterable, optional
        One label for each row of (K, d) scores by class or target. Default: the index of a
        DataFrame, or a selector's classes. An array is drawn by class if it comes with these, or
        with d ``names``; otherwise its entries are ranked together.
    top : int or None, default 20
        How many features to draw; None draws all. Classes share that number, rounded up.
    largest : bool, optional
        Whether higher scores are better. By default they are, unless a selector knows better.
    ax : matplotlib.axes.Axes, optional
        Where to draw. Default: a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xfscore.plot
    >>> ax = xfscore.plot.ranking([0.2, 3.0, 1.5], names=["age", "dose", "weight"])
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['dose', 'weight', 'age']
    """
    if top is not None and (not isinstance(top, int | np.integer) or top < 1):
        raise ValueError(f"top={top!r} must be a positive integer, or None to draw all features.")
    data = _read(scores, names, classes)
    largest = data.largest if largest is None else largest
    rows = data.values.reshape(1, -1) if data.classes is None else data.values
    share = rows.shape[1] if top is None else -(-top // max(len(rows), 1))
    orders = [select(row, k=share, largest=largest) for row in rows]
    if not any(map(len, orders)):
        raise ValueError("scores is empty or all NaN; there is nothing to draw.")

    n_bars = sum(map(len, orders))
    if n_bars > _MOST_BARS and share > 1:
        ax = axes(ax, height=4)
        shown = [row[order] for row, order in zip(rows, orders, strict=True)]
        _draw_curves(ax, shown, data.classes)
    else:
        ax = axes(ax, height=1.2 + 0.22 * n_bars)
        bars = [(row, int(feature)) for row, order in enumerate(orders) for feature in order]
        colors = [_color(row) if data.kept[feature] else "0.7" for row, feature in bars]
        _draw_bars(ax, np.array([rows[bar] for bar in bars]), colors)
        ax.set_yticks(range(n_bars), [data.label(*bar) for bar in bars], **PLAIN_TEXT)
        ax.set_ylabel("Feature index" if data.names is None else "")

    if _is_result_of_rank(scores):
        label = "Information, as a share of the target's entropy"
        (ax.set_xlabel if n_bars <= _MOST_BARS else ax.set_ylabel)(label)

    n_features, n_shown = rows.shape[1], max(map(len, orders))
    title = f"{n_features:,} feature{'s' * (n_features > 1)}"
    title = title if n_shown == n_features else f"Best {n_shown:,} of {title}"
    title = title if data.classes is None else f"{title} for each class"
    ax.set_title(title if data.kept.all() else f"{title} ({data.kept.sum():,} kept)")
    return ax


class _Ranking(NamedTuple):
    # Of shape (K, d) if there are classes. Otherwise each entry is a feature.
    values: np.ndarray
    largest: bool
    names: list[object] | None
    classes: list[object] | None
    # A flat mask of the features.
    kept: np.ndarray

    def label(self, row: int, feature: int) -> str:
        if self.names is not None:
            name = shortened(self.names[feature])
        elif self.classes is None:
            name = ", ".join(map(str, np.unravel_index(feature, self.values.shape or (1,))))
        else:
            name = str(feature)
        return name if self.classes is None else f"{shortened(self.classes[row])}: {name}"


def _read(scores: Any, names: Any, classes: Any) -> _Ranking:
    kept, largest, own_names, own_classes = None, True, None, None
    if hasattr(type(scores), "get_support"):
        kept, own_names = scores.get_support(), getattr(scores, "feature_names_in_", None)
        if hasattr(scores, "ranked_scores"):
            scores, largest, own_classes = scores.ranked_scores()
        else:
            scores = scores.scores_
    elif _is_result_of_rank(scores):
        table = scores if is_pandas(scores) else wrap(scores)
        own_names, scores = table["feature"].to_list(), table["information"].to_numpy()
    else:
        own_classes, own_names = _axis_labels(scores)
    values = to_host(unpack(scores)[0]).astype(np.float64)
    names, classes = _listed(names, own_names), _listed(classes, own_classes)

    if kept is not None and values.ndim > 1:
        values = values.reshape(-1, len(kept))
    if values.ndim == 2 and names is not None and len(names) == values.size != values.shape[1]:
        classes = None  # Each entry has a name of its own.
    elif classes is None and values.ndim == 2 and (names is not None or kept is not None):
        classes = list(range(len(values)))
    if classes is not None and (values.ndim != 2 or len(classes) != len(values)):
        raise ValueError(
            f"classes has {len(classes)} entries for scores of shape {values.shape}; give one for "
            "each row of (K, d) scores."
        )
    n_features = values.size if classes is None else values.shape[1]
    if names is not None and len(names) != n_features:
        raise ValueError(f"names has {len(names)} entries for {n_features} scores; give one each.")
    kept = np.ones(n_features, dtype=bool) if kept is None else kept
    return _Ranking(values, largest, names, classes, kept)


def _is_result_of_rank(scores: Any) -> bool:
    # Arrow's ``columns`` are the data.
    names = (
        scores.column_names
        if hasattr(type(scores), "column_names")
        else getattr(scores, "columns", ())
    )
    return {"feature", "information"} <= set(names)


def _axis_labels(scores: Any) -> tuple[Any, Any]:
    """The classes and the feature names that pandas or xarray scores carry, or None for each."""
    statistic = scores[0] if isinstance(scores, tuple) and scores else scores
    if is_pandas(statistic):
        axes = statistic.axes
    elif is_data_array(statistic):
        axes = [statistic.indexes.get(dimension) for dimension in statistic.dims]
    else:
        return None, None
    if len(axes) == 1:
        return None, axes[0]
    return (axes[0], axes[1]) if len(axes) == 2 else (None, None)


def _listed(given: Any, default: Any) -> list[object] | None:
    labels = default if given is None else given
    return None if labels is None else list(labels)


def _color(row: int) -> str:
    """Matplotlib's cycle without its grey, which marks dropped features."""
    return f"C{(0, 1, 2, 3, 4, 5, 6, 8, 9)[row % 9]}"


def _clip(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pull infinite values in to just beyond the others; also return which they were."""
    # A perfect fit scores the largest float, on which Matplotlib's arithmetic overflows.
    beyond = np.abs(values) > 1e300
    finite = np.append(values[~beyond], 0)
    margin = 0.2 * np.ptp(finite) or 1
    return np.clip(values, finite.min() - margin, finite.max() + margin), beyond


def _draw_bars(ax: "Axes", values: np.ndarray, colors: list[str]) -> None:
    widths, beyond = _clip(values)
    bars = ax.barh(range(len(values)), widths, color=colors)
    for row in np.flatnonzero(beyond).tolist():
        bars[row].set(hatch="///", edgecolor="white", linewidth=0)
        bars[row].sticky_edges.x.append(widths[row])
        box = {"facecolor": "white", "linewidth": 0, "pad": 1}
        ax.text(widths[row] / 2, row, f"{values[row]:+.2g}", ha="center", va="center", bbox=box)
    ax.set_ylim(len(values) - 0.4, -0.6)
    ax.set_xlabel("Score")


def _draw_curves(ax: "Axes", rows: list[np.ndarray], classes: list[object] | None) -> None:
    heights, beyond = _clip(np.concatenate(rows))
    ranks = np.concatenate([np.arange(1, len(row) + 1) for row in rows])
    owner = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    entries = []
    for row in range(len(rows)):
        finite = (owner == row) & ~beyond
        (line,) = ax.plot(ranks[finite], heights[finite], color=_color(row))
        if classes is not None:
            entries.append((line, shortened(classes[row])))
    if beyond.any():
        color = "C1" if classes is None else "black"
        (marks,) = ax.plot(ranks[beyond], heights[beyond], "D", ms=4, color=color)
        entries.append((marks, f"infinite ({beyond.sum():,})"))
    if entries:
        # The labels are set afterwards, since a legend may drop those that start with "_".
        legend = ax.legend([line for line, _ in entries], [" "] * len(entries), loc="center right")
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set(text=label, **PLAIN_TEXT)
    ax.set(xscale="log", xlabel="Rank", ylabel="Score")
