"""What a caller has asked of some statistics, and how a batch is read under that."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from xfscore import _inputs
from xfscore._core.arrays import computing_on
from xfscore._core.choices import check_choice
from xfscore._engines import ENGINES, Engine
from xfscore._inputs import Batch, many_targets, targets
from xfscore._inputs.labels import is_null
from xfscore._inputs.targets import TargetKind, Targets
from xfscore._reductions.base import Reduction

NanPolicy: TypeAlias = Literal["raise", "propagate", "omit", "bin"]


class Settings(NamedTuple):
    reduction: Reduction
    target: TargetKind
    nan_policy: NanPolicy
    ignore_index: Any
    # The labels of ``classes=``, if that was given.
    allowed: frozenset[Any] | None
    engine: Engine | None
    # Whether y's last axis lists targets. The classes are then `TargetLabel`.
    per_target: bool = False

    @classmethod
    def read(
        cls,
        reduction: type[Reduction],
        target: TargetKind,
        *,
        nan_policy: NanPolicy = "raise",
        ignore_index: Any = None,
        classes: Any = None,
        engine: Engine | None = None,
        per_target: bool = False,
    ) -> "Settings":
        """From the caller's keywords, which are checked."""
        check_choice("nan_policy", nan_policy, reduction.nan_policies)
        check_choice("engine", engine, (None, *ENGINES))
        ignored, allowed = targets.read_label(ignore_index, "ignore_index"), None
        if classes is not None:
            if target == "continuous":
                raise TypeError("classes is given, but this score takes a continuous y.")
            allowed = frozenset(targets.read_classes(classes, ignored))
        own = reduction(nan_policy == "omit")
        return cls(own, target, nan_policy, ignored, allowed, engine, bool(per_target))

    def read_batch(self, X: Any, y: Any, sample_weight: Any) -> Batch:
        if y is None and "none" not in self.target:
            raise ValueError("y is None. Pass a label or target for each row of X.")
        read = many_targets.read_batch if self.per_target else _inputs.read
        with computing_on(X):
            batch = read(X, y, sample_weight, self.engine in ("portable", "triton"))
        self.reduction.check_features(batch.features)
        return batch

    def read_targets(self, batch: Batch, y_offset: float | None = None) -> Targets | None:
        """The batch's targets; None if none of its rows counts."""
        read = many_targets.read if self.per_target else targets.read
        found = read(batch, self.target, self.ignore_index, y_offset)
        if found is None or self.allowed is None or self.target == "none":
            return found
        self.check_allowed(found.classes)
        return found._replace(tally=found.tally._replace(declared=True))

    def check_allowed(self, classes: list[Any] | None) -> None:
        if self.allowed is not None and self.per_target:
            classes = [label for _, label in classes or ()]
        if self.allowed is None or self.allowed.issuperset(classes or [None]):
            return
        label = next(label for label in classes or [None] if label not in self.allowed)
        raise ValueError(
            f"y has the label {label!r}, which is not in classes. Add it there, or pass it as "
            "ignore_index."
        )

    def check_mergeable(self, other: "Settings") -> None:
        for name in ("nan_policy", "ignore_index", "per_target"):
            mine, theirs = getattr(self, name), getattr(other, name)
            if not _is_same_label(mine, theirs):
                raise ValueError(f"Cannot merge {name}={mine!r} with {theirs!r}: use one setting.")
        for name, values in self.reduction.parameters().items():
            if not np.array_equal(values, other.reduction.parameters()[name]):
                raise ValueError(f"Cannot merge statistics with different {name}: use the same.")


def _is_same_label(a: Any, b: Any) -> bool:
    if a is None or b is None:
        return a is b
    if is_null(a) or is_null(b):
        return is_null(a) and is_null(b)
    return bool(a == b)
