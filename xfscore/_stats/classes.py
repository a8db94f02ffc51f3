"""The statistics of each reduction, with their properties. The scores bring their own methods."""

from typing import Any

import numpy as np

from xfscore._core.arrays import Array, namespace
from xfscore._inputs.labels import normalized
from xfscore._reductions.comoments import ComomentReduction
from xfscore._reductions.counts import CountReduction
from xfscore._reductions.moments import MomentReduction, Moments
from xfscore._scores import per_target
from xfscore._scores.groups import check_weights, sample_variance
from xfscore._scores.summary import Summary
from xfscore._stats.base import Stats


def _counts(data: Summary, sums: Any) -> Array:
    """The count of each class and feature, also where the features share it."""
    return sums.count + data.place.zeros(data.panels[-1].stop)


class LabelledStats(Stats):
    """Statistics by class."""

    @property
    def classes(self) -> np.ndarray:
        """The labels that have rows, sorted, as a NumPy array of shape (K,)."""
        snapshot = self._snapshot()
        labels = [] if snapshot is None else snapshot.classes or [None]
        if snapshot is not None and self.per_target:
            targets = per_target.split(labels, snapshot.tally)
            labels = per_target.shared_classes(targets, snapshot.tally.names, "classes") or [None]
        objects = np.fromiter(labels, object, len(labels))
        if any(isinstance(label, tuple) for label in labels):
            return objects
        array = np.array(labels)
        return array if normalized(array) == labels else objects

    @property
    def count(self) -> Array:
        """The rows, or their weight, of each class and feature; shape (K, ...)."""
        return self._by_class(_counts)


class ClassStats(LabelledStats):
    """Counts, means and variances by class, for ``fscore`` and the other scores of means.

    Parameters
    ----------
    nan_policy : {"raise", "propagate", "omit"}
        Refuse NaN in X, give NaN for its feature, or leave the entry out.
    ignore_index : label, optional
        Rows with this label are left out.
    classes : array-like, optional
        All labels that may occur. It declares numbers to be classes, however many there are. With
        it, an update on the Triton engine does not wait for the device, and what it would have
        refused is raised by every later use.
    engine : {"portable", "numba", "triton"}, optional
        Forces an engine.
    per_target : bool
        y's last axis lists T targets, and each result gets a first axis of length T.

    Examples
    --------
    >>> import xfscore
    >>> stats = xfscore.ClassStats()
    >>> stats.update([[1], [2], [3]], ["low"] * 3).update([[5], [6], [7]], ["high"] * 3)
    ClassStats(classes=2, features=(1,), nan_policy='raise')
    >>> stats.fscore(), stats.classes, stats.mean[:, 0]
    (array([4.]), array(['high', 'low'], dtype='<U4'), array([6., 2.]))
    """

    reduction = MomentReduction

    @property
    def mean(self) -> Array:
        """The mean of each class and feature, NaN where all is omitted; shape (K, ...)."""
        return self._by_class(lambda _, sums: sums.shift + sums.sum_z / sums.count)

    @property
    def variance(self) -> Array:
        """The sample variance of each class and feature, 0 for a single row; shape (K, ...)."""

        def formula(data: Summary, sums: Moments) -> Array:
            check_weights(data, sums)
            xp = namespace(sums.count)
            return xp.where(sums.count > 0, sample_variance(sums.count, sums.scatter()), xp.nan)

        return self._by_class(formula)


class CountStats(LabelledStats):
    """Totals and presence by class, for ``chi2`` and the term scores.

    Parameters
    ----------
    nan_policy, ignore_index, classes, engine, per_target
        As for `ClassStats`.

    Examples
    --------
    >>> import xfscore
    >>> stats = xfscore.CountStats().update([[2], [1], [0], [0]], ["a", "a", "b", "b"])
    >>> stats.document_frequency(), stats.chi_square(), stats.chi2().statistic
    (array([2.]), array([4.]), array([3.]))
    """

    reduction = CountReduction
    target = "classes or none"

    @property
    def total(self) -> Array:
        """The sum of each class and feature; shape (K, ...)."""
        return self._by_class(lambda _, sums: sums.total())

    @property
    def present(self) -> Array:
        """The rows, or their weight, of each class with a feature above 0; shape (K, ...)."""
        # A NaN that was propagated shows in the sum of z only.
        return self._by_class(lambda _, sums: sums.present + 0 * sums.sum_z)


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
    per_target : bool
        y's last axis lists T targets, and each result gets a first axis of length T.

    Examples
    --------
    >>> import xfscore
    >>> stats = xfscore.RegressionStats()
    >>> stats.update([1, 2, 3], [1, 3, 2]).update([4, 5, 6], [5, 4, 6]).r_regression()
    array([0.88571429])
    """

    reduction = ComomentReduction
    target = "continuous"

    @property
    def count(self) -> Array:
        """The rows, or their weight, of each feature."""
        return self._by_class(_counts)
