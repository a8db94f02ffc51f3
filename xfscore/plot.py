"""Pictures of a ranking and of a search. They need the ``plot`` extra."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from xfscore._core.arrays import to_host
from xfscore._core.extras import require
from xfscore._select import select, unpack

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["ranking", "validation_curve"]

_MOST_BARS = 60
_LONGEST_NAME = 40
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def ranking(
    scores: Any,
    *,
    names: Iterable[object] | None = None,
    top: int | None = 20,
    largest: bool | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the best features as named bars, best at the top.

    An infinite score is a hatched bar that reaches the edge; NaN is left out. More than 60
    features are drawn as a curve of score against rank.

    Parameters
    ----------
    scores : array, Series, DataFrame, pair (statistic, pvalue) or fitted selector
        From any library or device. A selector's dropped features are grey.
    names : iterable, optional
        One name per feature. Default: the index of a Series, a selector's feature names, or else
        the positions.
    top : int or None, default 20
        How many features to draw; None draws all.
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
    values, own_names, own_largest, kept = _read(scores)
    names = own_names if names is None else list(names)
    if names is not None and len(names) != values.size:
        raise ValueError(f"names has {len(names)} entries for {values.size} scores; give one each.")
    largest = own_largest if largest is None else largest
    order = select(values, k=values.size if top is None else top, largest=largest)
    if not order.size:
        raise ValueError("scores is empty or all NaN; there is nothing to draw.")

    shown = values.ravel()[order]
    if len(order) > _MOST_BARS:
        ax = _axes(ax, height=4)
        _draw_curve(ax, shown)
    else:
        ax = _axes(ax, height=1.2 + 0.22 * len(order))
        _draw_bars(ax, shown, ["C0" if keep else "0.7" for keep in kept[order]])
        labels = [_label(index, names, values.shape) for index in order]
        ax.set_yticks(range(len(order)), labels, **_PLAIN_TEXT)
        ax.set_ylabel("Feature index" if names is None else "")
    title = f"{values.size:,} feature{'s' * (values.size > 1)}"
    title = title if len(order) == values.size else f"Best {len(order):,} of {title}"
    ax.set_title(title if kept.all() else f"{title} ({kept.sum():,} kept)")
    return ax


def validation_curve(selector: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a search's mean test score against the number of features, and mark its choice.

    The band is one standard deviation over the splits.

    Parameters
    ----------
    selector : SelectByValidation or SelectByForest
        Already fitted.
    ax : matplotlib.axes.Axes, optional
        Where to draw. Default: a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xfscore.plot
    >>> from sklearn.datasets import load_iris
    >>> from xfscore.selection import SelectByValidation
    >>> search = SelectByValidation(random_state=0).fit(*load_iris(return_X_y=True))
    >>> xfscore.plot.validation_curve(search).get_ylabel()
    'Validation score (balanced accuracy)'
    """
    if "n_features" not in getattr(selector, "cv_results_", {}):
        raise ValueError(
            f"selector is a {type(selector).__name__} without search results; pass a fitted "
            "SelectByValidation or SelectByForest."
        )
    results = selector.cv_results_
    sizes, mean, std = (results[k] for k in ("n_features", "mean_test_score", "std_test_score"))
    ax = _axes(ax, height=4)
    (line,) = ax.plot(sizes, mean, marker="o", markersize=4, label="mean over the splits")
    band: dict[str, Any] = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
    ax.fill_between(sizes, mean - std, mean + std, label="± 1 standard deviation", **band)
    ax.axvline(selector.n_features_, color="C1", ls="--", label=f"kept: {selector.n_features_:,}")
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter(lambda size, _: f"{size:,.0f}" if size >= 1 else "")
    ax.set_xlabel("Number of features")
    metric = selector.scoring
    if metric is None and hasattr(selector, "classes_"):
        metric = "balanced accuracy"
    suffix = f" ({metric})" if isinstance(metric, str) else ""
    ax.set_ylabel(f"Validation score{suffix}", **_PLAIN_TEXT)
    ax.legend()
    return ax


def _axes(ax: "Axes | None", *, height: float) -> "Axes":
    if ax is not None:
        return ax
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]


def _read(scores: Any) -> tuple[np.ndarray, Any, bool, np.ndarray]:
    """The values, their names or None, whether the largest is best, and a flat mask of the kept."""
    kept, largest = None, True
    if hasattr(type(scores), "get_support"):
        kept, names = scores.get_support(), getattr(scores, "feature_names_in_", None)
        values, largest = getattr(scores, "_ranked_by", lambda: (scores.scores_, True))()
    else:
        values = scores
        first = scores[0] if isinstance(scores, tuple) and scores else scores
        index = getattr(first, "index", None)
        names = None if index is None or callable(index) else index
        if names is not None and hasattr(type(first), "columns"):  # Scores per class.
            names = [f"{label}: {column}" for label in names for column in first.columns]
    values = to_host(unpack(values)[0]).astype(np.float64)
    return values, names, largest, np.ones(values.size, dtype=bool) if kept is None else kept


def _label(index: int, names: Any, shape: tuple[int, ...]) -> str:
    if names is None:
        return ", ".join(str(i) for i in np.unravel_index(index, shape or (1,)))
    name, half = " ".join(str(names[index]).splitlines()), _LONGEST_NAME // 2
    # Generated names tend to differ at either end.
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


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


def _draw_curve(ax: "Axes", values: np.ndarray) -> None:
    heights, beyond = _clip(values)
    ranks = np.arange(1, len(values) + 1)
    ax.plot(ranks[~beyond], heights[~beyond])
    if beyond.any():
        ax.plot(ranks[beyond], heights[beyond], "D", ms=4, label=f"infinite ({beyond.sum():,})")
        ax.legend(loc="center right")
    ax.set(xscale="log", xlabel="Rank", ylabel="Score")
