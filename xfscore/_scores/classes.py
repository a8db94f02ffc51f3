"""The refusals of classes that cannot be compared."""

from numbers import Number
from typing import Any

from xfscore._inputs.targets import Tally

# With more rows than this, it is no accident if most of them have a number of their own.
_FEW_ROWS = 20
_PADDING = -100
SCALE_WEIGHTS = "Weights are counts: scale them so that their mean is about 1."


def check_comparable(classes: list[Any] | None, ignore_index: Any) -> None:
    if classes is None:
        raise ValueError("This score compares classes, but y is None. Pass the labels.")
    has_padding = isinstance(classes[0], Number) and classes[0] == _PADDING
    if ignore_index is None and has_padding and all(label >= 0 for label in classes[1:2]):
        raise ValueError(
            "y's only negative class is -100, which PyTorch uses for padding. Pass "
            "ignore_index=-100 to leave those rows out, or relabel the class."
        )
    if len(classes) < 2:
        raise ValueError(
            f"y has one class, {classes[0]!r}, but this score compares classes. Pass rows of at "
            "least two."
        )


def _rows_to_judge(tally: Tally) -> float:
    """Weights may make a few rows stand for many. A survey's are large whatever y is, though."""
    return tally.rows if tally.rows > _FEW_ROWS else max(tally.rows, tally.weight)


def looks_continuous(classes: list[Any], tally: Tally) -> bool:
    """Whether the labels are numbers that are mostly distinct, and not declared to be classes."""
    n = _rows_to_judge(tally)
    if tally.declared or 2 * len(classes) <= n or not isinstance(classes[0], Number):
        return False
    return n > _FEW_ROWS or any(label % 1 for label in classes)


def reject_continuous_y(classes: list[Any], tally: Tally) -> None:
    if looks_continuous(classes, tally):
        n = _rows_to_judge(tally)
        raise ValueError(
            f"y looks continuous: it has {len(classes)} distinct numbers in {n:g} rows. For a "
            "continuous target, use f_regression or spearman. If they are classes, pass y as a "
            "categorical, or pass classes=."
        )


def reject_single_rows(classes: list[Any], tally: Tally) -> None:
    """Refuses classes that leave no variance within them."""
    # Weights that were scaled to sum to K may have been rounded.
    if tally.weight > len(classes) * (1 + 1e-6 * tally.weighted):
        return
    if tally.weighted and tally.rows != len(classes):
        raise ValueError(
            "The sample_weight of a class sums to 1 or less on average, which leaves no variance. "
            f"{SCALE_WEIGHTS}"
        )
    raise ValueError(
        f"y looks continuous: with {len(classes)} classes in {tally.rows} rows, every class is a "
        "single row and has no variance. For a continuous target, use f_regression."
    )
