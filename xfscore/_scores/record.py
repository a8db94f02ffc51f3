"""The `Score` record: what there is to know about a score."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from xfscore._core.arrays import Array
from xfscore._engines import Engine
from xfscore._inputs.targets import TargetKind
from xfscore._reductions.base import Reduction
from xfscore._state.settings import NanPolicy, Settings

Result = TypeVar("Result", covariant=True)
# Which values are better: higher ones, lower ones, or those farther from the neutral value.
Direction: TypeAlias = Literal["higher", "lower", "farther"]


class Call(NamedTuple):
    """What the formula of a score that reads its own input is given, in place of a `Summary`."""

    settings: Settings
    X: Any
    y: Any
    sample_weight: Any


@dataclass(frozen=True)
class Score:
    """What there is to know about one of xfscore's scores. Its function has it as ``score``.

    Attributes
    ----------
    target : {"classes", "continuous", "classes or continuous", "none"}
        What y is to the score.
    direction : {"higher", "lower", "farther"}
        Which values are better; "farther" is from ``neutral``, on either side.
    neutral : float
        What a feature scores that tells nothing.
    differentiable : bool
        Whether gradients flow to a tensor X.

    Examples
    --------
    >>> import xfscore
    >>> xfscore.r_regression.score.direction, xfscore.text.term_entropy.score.direction
    ('farther', 'lower')
    """

    formula: Callable[..., Any]
    reduction: type[Reduction]
    target: TargetKind = "classes"
    direction: Direction = "higher"
    neutral: float = 0.0
    differentiable: bool = False
    # Whether some class must have several rows.
    needs_variance: bool = False
    # Whether, under its default options, features rank by the share of variance that y explains.
    follows_r2: bool = False
    # What scores a y of several columns that comes without ``per_target``; see `in_one_call`.
    multilabel: Callable[..., Any] | None = None
    # Combines the results of many targets into one, from the arrays that have them on axis 0.
    over_targets: Callable[..., Any] | None = None
    # Whether the formula gets the `Call`, since its options decide how X and y are read.
    reads_input: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles by way of the public function, which has taken the formula's name."""
        return getattr, (next(function for function in SCORES if function.score is self), "score")

    @property
    def name(self) -> str:
        return self.formula.__name__

    @property
    def streams(self) -> bool:
        """Whether it can be computed batch by batch."""
        return self.reduction.mergeable and not self.reads_input

    @property
    def takes_negative(self) -> bool:
        """Whether X may have negative entries."""
        return self.reduction.takes_negative

    def ranked_by(self, values: Array) -> tuple[Array, bool]:
        """The values by which to rank the features, and whether the largest is the best."""
        if self.direction == "farther":
            return abs(values - self.neutral), True
        return values, self.direction == "higher"

    def options(self) -> list[inspect.Parameter]:
        """The keywords that are the formula's own."""
        return list(inspect.signature(self.formula).parameters.values())[1:]

    def check_options(self, options: dict[str, Any]) -> None:
        for name in options:
            if name not in (self.formula.__kwdefaults__ or ()):
                raise TypeError(f"{self.name}() got an unexpected keyword argument {name!r}")


class ScoreFunction(Protocol[Result]):
    """The type of xfscore's scores. ``options`` are a score's own keywords."""

    score: Score
    __name__: str

    def __call__(
        self,
        X: Any,
        y: Any = None,
        *,
        classes: Any = None,
        per_target: bool = False,
        sample_weight: Any = None,
        ignore_index: Any = None,
        nan_policy: NanPolicy = "raise",
        engine: Engine | None = None,
        **options: Any,
    ) -> Result: ...


# All scores, as they were defined. The statistics classes take their methods from here.
SCORES: list[ScoreFunction[Any]] = []
