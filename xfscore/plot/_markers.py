"""The dot plot of a table of markers."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from xfscore._core.extras import imported
from xfscore.plot._drawing import PLAIN_TEXT, axes, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NEEDED = "label", "feature", "auc", "mean", "present"
# Beyond this many classes or features, the labels could not be read.
_MOST_LABELS = 200
# The inches from one dot to the next, and the area in square points of a dot for a share of 1.
_PITCH, _FULL_AREA = 0.26, 230


def markers(
    table: Any,
    *,
    top: int = 3,
    features: Iterable[object] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the best markers of each class as a dot plot, with a row for each class.

    A dot's area is the share of the class's rows in which the feature is above 0. Its colour is the
    class's mean, from the lowest to the highest of that feature. A pair that the table lacks is a
    small cross, so draw a table that was made without ``top``.

    Parameters
    ----------
    table : pandas, Polars or Arrow table
        From `xfscore.markers`, or some of its rows.
    top : int, default 3
        How many features each class adds: those with the highest ``auc`` above 0.5.
    features : iterable, optional
        The features to draw instead.
    ax : matplotlib.axes.Axes, optional
        Where to draw. Default: a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xfscore.plot
    >>> X = [[9, 0], [7, 1], [8, 0], [1, 3], [0, 5], [2, 4]]
    >>> ax = xfscore.plot.markers(xfscore.markers(X, list("aaabbb"), names=["left", "right"]))
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['left', 'right']
    """
    if not isinstance(top, int | np.integer) or top < 1:
        raise ValueError(f"top={top!r} must be a positive integer.")
    frame = imported("narwhals.stable.v2").from_native(table, pass_through=True)
    if not set(_NEEDED) <= set(getattr(frame, "columns", ())):
        raise ValueError(f"table must have the columns {_NEEDED}. Pass that of xfscore.markers.")
    classes, rows = _numbered(frame["label"].to_list())
    names, columns = _numbered(frame["feature"].to_list())
    auc, mean, present = (frame[key].to_numpy().astype(float) for key in _NEEDED[2:])
    groups = _best(rows, columns, auc, top) if features is None else [_given(features, names)]
    shown = [column for group in groups for column in group]
    if not shown:
        raise ValueError("There is nothing to draw: no feature is given or has an auc above 0.5.")
    if max(len(classes), len(shown)) > _MOST_LABELS:
        raise ValueError(
            f"{len(classes)} classes by {len(shown)} features are too many to read. Pass fewer "
            "rows of the table, a lower top, or features."
        )

    position = np.full(len(names), -1)
    position[shown] = range(len(shown))
    is_shown = position[columns] >= 0
    cells = rows[is_shown], position[columns[is_shown]]
    if len(set(zip(*cells, strict=True))) < is_shown.sum():
        raise ValueError("Several features have the same name. Pass distinct names to markers.")
    means, shares = np.full((2, len(classes), len(shown)), np.nan)
    means[cells], shares[cells] = mean[is_shown], present[is_shown]

    x_labels = [shortened(list(names)[column]) for column in shown]
    y_labels = [shortened(label) for label in classes]
    width = 2.0 + 0.08 * max(map(len, y_labels)) + _PITCH * len(shown)
    height = 0.5 + 0.08 * max(map(len, x_labels)) + max(_PITCH * len(classes), 2.6)
    ax = axes(ax, height=height, width=width)
    _draw_dots(ax, means, shares)
    for edge in np.cumsum([len(group) for group in groups if group])[:-1]:
        ax.axvline(edge - 0.5, color="0.85", linewidth=0.8, zorder=0)
    ax.set_xticks(range(len(shown)), x_labels, rotation=90, **PLAIN_TEXT)
    ax.set_yticks(range(len(classes)), y_labels, **PLAIN_TEXT)
    ax.set(xlim=(-0.6, len(shown) - 0.4), ylim=(len(classes) - 0.4, -0.6))
    return ax


def _numbered(values: list[Any]) -> tuple[dict[Any, int], np.ndarray]:
    """The distinct values with their numbers, in the order in which they come, and each one's."""
    numbers: dict[Any, int] = {}
    return numbers, np.array([numbers.setdefault(value, len(numbers)) for value in values], int)


def _best(rows: np.ndarray, columns: np.ndarray, auc: np.ndarray, top: int) -> list[list[int]]:
    """For each class, those of its best features that no class before it has."""
    groups = []
    taken: set[int] = set()
    for row in np.unique(rows):
        (own,) = np.nonzero((rows == row) & (auc > 0.5))
        best = dict.fromkeys(columns[own[np.argsort(-auc[own], stable=True)[:top]]].tolist())
        groups.append([column for column in best if column not in taken])
        taken |= best.keys()
    return groups


def _given(features: Iterable[object], names: dict[Any, int]) -> list[int]:
    wanted = dict.fromkeys([features] if isinstance(features, str) else features)
    if unknown := [name for name in wanted if name not in names]:
        raise ValueError(f"features has {unknown[0]!r}, which is not in the table.")
    return [names[name] for name in wanted]


def _draw_dots(ax: "Axes", means: np.ndarray, shares: np.ndarray) -> None:
    low, high = np.fmin.reduce(means), np.fmax.reduce(means)
    scaled = np.divide(means - low, high - low, np.ones_like(means), where=high > low)
    y, x = np.nonzero(known := ~np.isnan(means))
    edge: dict[str, Any] = {"edgecolors": "0.4", "linewidths": 0.4}
    dots = ax.scatter(
        x, y, _FULL_AREA * shares[known], scaled[known], cmap="Reds", vmin=0, vmax=1, **edge
    )
    for share in 0.25, 0.5, 1:
        ax.scatter([], [], _FULL_AREA * share, "0.7", label=f"{share:.0%}", **edge)
    if not known.all():
        y, x = np.nonzero(~known)
        ax.scatter(x, y, 10, "0.7", marker="x", linewidths=0.6, label="no value")
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    ax.legend(title="Above 0", labelspacing=0.8, **beside)
    # A fixed distance from the dots, however many there are.
    inset = imported("mpl_toolkits.axes_grid1.inset_locator").inset_axes
    moved = imported("matplotlib.transforms").offset_copy(ax.transAxes, ax.figure, 0.2, 0.05)
    place = {"bbox_to_anchor": (1, 0), "bbox_transform": moved, "borderpad": 0}
    bar = ax.figure.colorbar(dots, cax=inset(ax, 0.14, 0.8, "lower left", **place))
    bar.set_ticks([0, 1], labels=["lowest", "highest"])
    bar.ax.set_title("Mean", fontsize="medium", loc="left")
