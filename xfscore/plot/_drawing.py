"""What the pictures share."""

from typing import TYPE_CHECKING, Any

from xfscore._core.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_LONGEST_NAME = 40
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes(ax: "Axes | None", *, height: float, width: float = 6.4) -> "Axes":
    if ax is not None:
        return ax
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def shortened(name: object) -> str:
    text, half = " ".join(str(name).splitlines()), _LONGEST_NAME // 2
    # Generated names tend to differ at either end.
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"
