"""Means and variances by class, and the scores that compare them."""

import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from xfscore._core.arrays import Array, namespace, place_of, to_host
from xfscore._stats import formulas, tails
from xfscore._stats.labelled import LabelledStats, check_signed, freedom
from xfscore._stats.results import TestResult
from xfscore._sums import Moments, divisor


def _caller_level() -> int:
    """The ``stacklevel`` of the first frame outside the package."""
    package, frame, level = os.path.dirname(os.path.dirname(__file__)), sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package + os.sep):
        frame, level = frame.f_back, level + 1
    return level


class ClassStats(LabelledStats):
    """Counts, means and variances by class, for ``fscore``, ``fisher_score`` and ``f_classif``.

    Parameters
    ----------
    nan_policy : {"raise", "propagate", "omit"}
        Refuse NaN in X, give NaN for its feature, or leave the entry out.
    ignore_index : label, optional
        Rows with this label are left out.
    classes : array-like, optional
        All labels that may occur. With them, an update on the Triton engine does not wait for the
        device, and what it would have refused is raised by every later use.
    engine : {"portable", "numba", "triton"}, optional
        Forces an engine.

    Examples
    --------
    >>> import xfscore
    >>> stats = xfscore.ClassStats()
    >>> stats.update([[1], [2], [3]], ["low"] * 3).update([[5], [6], [7]], ["high"] * 3)
    ClassStats(classes=2, features=(1,), nan_policy='raise')
    >>> stats.fscore(), stats.classes, stats.mean[:, 0]
    (array([4.]), array(['high', 'low'], dtype='<U4'), array([6., 2.]))
    """

    _kind = Moments

    @property
    def mean(self) -> Array:
        """The mean of each class and feature, NaN where all is omitted; shape (K, ...)."""
        return self._by_class(lambda sums: sums.shift + sums.linear / sums.count)

    @property
    def variance(self) -> Array:
        """The sample variance of each class and feature, 0 for a single row; shape (K, ...)."""
        self._check_weights(*self._snapshot())

        def formula(sums: Moments) -> Array:
            xp = namespace(sums.count)
            return xp.where(
                sums.count > 0, formulas.variance(sums.count, formulas.scatter_of(sums)), xp.nan
            )

        return self._by_class(formula)

    def fscore(self, *, per_class: bool = False, signed: bool = False) -> Array:
        """The F-score of each feature; see `xfscore.fscore`."""
        labels, sums = self._checked()
        scores = self._compare(formulas.fscore_parts, sums, per_class, signed)
        if len(labels) > 2 and not per_class:
            self._warn_of_strays(labels, sums)
        return self._present(scores, labels)

    def fisher_score(self, *, per_class: bool = False, signed: bool = False) -> Array:
        """The Fisher score of each feature; see `xfscore.fisher_score`."""
        labels, sums = self._checked()
        return self._present(self._compare(formulas.fisher_parts, sums, per_class, signed), labels)

    def f_classif(self, *, per_class: bool = False, signed: bool = False) -> TestResult:
        """The ANOVA F of each feature, and its p-value; see `xfscore.f_classif`."""
        labels, sums = self._checked()
        fisher = self._compare(formulas.fisher_parts, sums, per_class, signed)
        with place_of(fisher).computing():
            classes, n = freedom(sums, per_class)
            between, within = divisor(classes - 1), divisor(n - classes)
            statistic = fisher * (within / between)
            pvalue = tails.f_tail(statistic, between, within)
        return TestResult(self._present(statistic, labels), self._present(pvalue, labels))

    def _compare(
        self,
        parts: Callable[..., tuple[Array, Array]],
        sums: Moments,
        per_class: bool,
        signed: bool,
    ) -> Array:
        check_signed(per_class, signed)

        def formula(sums: Moments) -> Array:
            classes = formulas.spread(sums, self.nan_policy == "omit", per_class)
            scores = formulas.ratio(*parts(classes))
            if signed:
                return namespace(scores).where(classes.deviation[0, ...] < 0, -scores, scores)
            return scores

        return self._evaluate(formula, sums)

    def _checked(self) -> tuple[list[Any], Any]:
        labels, sums = self._snapshot()
        self._check_weights(labels, sums)
        self._check_classes(labels, self._rows_in(sums))
        return labels, sums

    def _check_classes(self, labels: list[Any], n: float, early: bool = False) -> None:
        super()._check_classes(labels, n, early)
        if len(labels) > 1 and self._at_most(n, len(labels)):
            raise ValueError(
                f"y looks continuous: with {len(labels)} classes in {n:g} rows, every class is a "
                "single row and has no variance. For a continuous target, use f_regression."
                + " Weights count as rows."
                * self._ledger.weighted
            )

    def _check_weights(self, labels: list[Any], sums: Any) -> None:
        place = place_of(sums.count)
        with place.computing():
            if not (self._ledger.weighted and place.xp.any(light := self._at_most(sums.count, 1))):
                return
            several = to_host(place.xp.any(light & (formulas.scatter_of(sums) > 0), axis=1))
        if several.any():
            raise ValueError(
                f"The sample_weight of class {labels[several.argmax()]!r} sums to 1 or less over "
                "several rows, which leaves no variance. Weights are counts: scale them so that "
                "their mean is about 1."
            )

    def _warn_of_strays(self, labels: list[Any], sums: Moments) -> None:
        sizes = to_host(namespace(sums.count).max(sums.count, axis=1)).tolist()
        least, most = min(sizes), max(sizes)
        if 0 < least < 10 and least < most / 10:
            warnings.warn(
                f"Class {labels[sizes.index(least)]!r} has {least:g} rows and the largest has "
                f"{most:g}. fscore gives each class one vote, so that the noisy mean of this one "
                "can decide the ranking; fisher_score weighs classes by their size.",
                stacklevel=_caller_level(),
            )
