"""Totals and presence by class, and the scores of counts."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from xfscore._core.arrays import Array, place_of
from xfscore._stats import tails, terms
from xfscore._stats.checks import check_choice
from xfscore._stats.labelled import LabelledStats, check_signed, freedom
from xfscore._stats.results import TestResult
from xfscore._sums import Counts, divisor

Reduce: TypeAlias = Literal["max", "sum", "weighted"] | None


class CountStats(LabelledStats):
    """Totals and presence by class, for ``chi2`` and the nine term scores.

    Parameters
    ----------
    nan_policy, ignore_index, classes, engine
        As for `ClassStats`.

    Examples
    --------
    >>> import xfscore
    >>> stats = xfscore.CountStats().update([[2], [1], [0], [0]], ["a", "a", "b", "b"])
    >>> stats.document_frequency(), stats.chi_square(), stats.chi2().statistic
    (array([2.]), array([4.]), array([3.]))
    """

    _kind = Counts

    @property
    def total(self) -> Array:
        """The sum of each class and feature; shape (K, ...)."""
        return self._by_class(terms.totals)

    @property
    def present(self) -> Array:
        """The rows, or their weight, of each class with a feature above 0; shape (K, ...)."""
        return self._by_class(lambda sums: sums.present + 0 * sums.linear)

    def chi2(self, *, per_class: bool = False, signed: bool = False) -> TestResult:
        """The chi-squared of each feature's totals, and its p-value; see `xfscore.chi2`."""
        check_signed(per_class, signed)
        (labels, sums), gaps = self._checked(), self.nan_policy == "omit"
        statistic = self._evaluate(lambda part: terms.chi2(part, gaps, per_class, signed), sums)
        with place_of(statistic).computing():
            pvalue = tails.chi2_tail(statistic, divisor(freedom(sums, per_class)[0] - 1))
        return TestResult(self._present(statistic, labels), self._present(pvalue, labels))

    def term_frequency(self) -> Array:
        """See `xfscore.text.term_frequency`."""
        return self._present(self._evaluate(terms.term_frequency, self._snapshot()[1]))

    def document_frequency(self) -> Array:
        """See `xfscore.text.document_frequency`."""
        return self._present(self._evaluate(terms.document_frequency, self._snapshot()[1]))

    def tfidf(self) -> Array:
        """See `xfscore.text.tfidf`."""
        sums = self._snapshot()[1]
        return self._present(
            self._evaluate(lambda part: terms.tfidf(part, self._table(part)), sums)
        )

    def term_entropy(self) -> Array:
        """See `xfscore.text.term_entropy`."""
        return self._score(terms.term_entropy)

    def information_gain(self) -> Array:
        """See `xfscore.text.information_gain`."""
        return self._score(terms.information_gain)

    def expected_cross_entropy(self) -> Array:
        """See `xfscore.text.expected_cross_entropy`."""
        return self._score(terms.expected_cross_entropy)

    def mutual_information(self, *, reduce: Reduce = "max") -> Array:
        """See `xfscore.text.mutual_information`."""
        return self._score(terms.mutual_information, reduce)

    def chi_square(self, *, reduce: Reduce = "max") -> Array:
        """See `xfscore.text.chi_square`."""
        return self._score(terms.chi_square, reduce)

    def correlation_coefficient(self, *, reduce: Reduce = "max") -> Array:
        """See `xfscore.text.correlation_coefficient`."""
        return self._score(terms.correlation_coefficient, reduce)

    def _table(self, sums: Counts, large: bool = False) -> terms.Table:
        return terms.table(sums, self._ledger.weighted, large)

    def _score(self, formula: Callable[[terms.Table], Array], reduce: Reduce = None) -> Array:
        check_choice("reduce", reduce, ("max", "sum", "weighted", None))
        labels, sums = self._checked()
        large = self._rows_in(sums) > 2**26 and sums.count.dtype != place_of(sums.count).xp.float32

        def score(part: Any) -> Array:
            cells = self._table(part, large)
            return terms.reduced(formula(cells), cells, reduce)

        return self._present(self._evaluate(score, sums), labels)
