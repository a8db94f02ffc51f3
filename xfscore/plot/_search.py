"""The picture of a search."""

from typing import TYPE_CHECKING, Any

from xfscore.plot._drawing import PLAIN_TEXT, axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    ax = axes(ax, height=4)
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
    ax.set_ylabel(f"Validation score{suffix}", **PLAIN_TEXT)
    ax.legend()
    return ax
