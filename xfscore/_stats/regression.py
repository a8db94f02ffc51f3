"""The moments of each feature with a continuous target, and the scores over them."""

from typing import Any

from xfscore._core.arrays import Array, place_of
from xfscore._engines import Engine
from xfscore._inputs import Batch
from xfscore._stats import formulas, tails
from xfscore._stats.base import NanPolicy, Stats
from xfscore._stats.ledger import Ledger
from xfscore._stats.results import TestResult, evaluate
from xfscore._sums import Comoments, Rows, counts, divisor


class RegressionStats(Stats):
    """Moments of the features and a continuous target, for ``r_regression`` and ``f_regression``.

    Parameters
    ----------
    nan_policy : {"raise", "propagate", "omit"}
        Refuse NaN in X, give NaN for its feature, or leave the entry out.
    ignore_index : number, optional
        Rows with this target are left out.
    engine : {"portable", "numba", "triton"}, optional
        Forces an engine.

    Examples
    --------
    >>> import xfscore
    >>> stats = xfscore.RegressionStats()
    >>> stats.update([1, 2, 3], [1, 3, 2]).update([4, 5, 6], [5, 4, 6]).r_regression()
    array([0.88571429])
    """

    _kind = Comoments

    def __init__(
        self,
        *,
        nan_policy: NanPolicy = "raise",
        ignore_index: Any = None,
        engine: Engine | None = None,
    ) -> None:
        super().__init__(nan_policy=nan_policy, ignore_index=ignore_index, engine=engine)

    def _enter(self, batch: Batch) -> tuple[Ledger, Rows | None]:
        return self._ledger.enter_targets(batch)

    @property
    def count(self) -> Array:
        """The rows, or their weight, of each feature."""
        return self._present(evaluate(counts, self._snapshot()[1])[0, :])

    def _correlation(self, sums: Any, center: bool, force_finite: bool) -> Array:
        degenerate = 0.0 if force_finite else float("nan")
        return self._evaluate(lambda part: formulas.correlation(part, center, degenerate), sums)

    def r_regression(self, *, center: bool = True, force_finite: bool = True) -> Array:
        """Pearson's r of each feature with the target; see `xfscore.r_regression`."""
        return self._present(self._correlation(self._snapshot()[1], center, force_finite))

    def f_regression(self, *, center: bool = True, force_finite: bool = True) -> TestResult:
        """The F of each feature's linear fit, and its p-value; see `xfscore.f_regression`."""
        sums, fitted = self._snapshot()[1], 2 if center else 1
        if self._at_most(n := self._rows_in(sums), fitted):
            raise ValueError(
                f"f_regression needs more than {fitted} rows, but has {n:g}. Weights are counts: "
                "if there are any, scale them so that their mean is about 1."
            )
        place = place_of(sums.count)
        xp, r = place.xp, self._correlation(sums, center, force_finite)
        with place.computing():
            spare = sums.count[0, :] - fitted
            largest = float(xp.finfo(place.real).max) if force_finite else xp.inf
            statistic = formulas.fit_statistic(r, spare, largest)
            pvalue = tails.f_tail(statistic, 1.0, divisor(spare))
            pvalue = xp.where(statistic == largest, 0.0, pvalue)
            if self.nan_policy == "omit":
                statistic, pvalue = (
                    xp.where(spare > 0, statistic, 0.0),
                    xp.where(spare > 0, pvalue, 1.0),
                )
        return TestResult(self._present(statistic), self._present(pvalue))
