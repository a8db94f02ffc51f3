"""Scores of ranks. They see only the order of a feature's values, and need all rows at once."""

from typing import Any, Literal, NamedTuple

from xfscore._core.arithmetic import safe_denominator, sum_over_groups
from xfscore._core.arrays import Array, namespace, sum_of_others
from xfscore._core.choices import check_choice
from xfscore._reductions.rank_products import RankProductReduction, RankProducts
from xfscore._reductions.ranks import RankReduction, RankSums
from xfscore._scores import pvalues
from xfscore._scores.classes import SCALE_WEIGHTS
from xfscore._scores.columns import ColumnSummary
from xfscore._scores.contrast import Contrast
from xfscore._scores.decorator import score
from xfscore._scores.groups import n_groups
from xfscore._scores.regression import PERFECT
from xfscore._scores.results import TestResult


def reduction_for(contrast: Contrast) -> RankReduction:
    """The reduction that pools the rows as the contrast compares them."""
    in_pairs = len(contrast.data.classes or ()) > 2  # Of two classes, the pair is all rows.
    return RankReduction(contrast.data.omit, contrast.reference if in_pairs else None)


class RankedPair(NamedTuple):
    """A group and its base, ranked together."""

    size: Array
    base_size: Array
    # The sum of the group's centred midranks r, and the sums of r^2 and r^3 over both.
    rank_sum: Array
    sum_r2: Array
    sum_r3: Array

    @classmethod
    def of(cls, contrast: Contrast, sums: RankSums) -> "RankedPair":
        xp, rank_sum = namespace(sums.count), sums.rank_sum
        if contrast.data.tally.weighted and reduction_for(contrast).reference is None:
            # The rank sums add up to 0, and those of light classes have the smaller errors.
            is_heavy = sums.count > sum_of_others(sums.count)
            rank_sum = xp.where(is_heavy, -sum_of_others(rank_sum), rank_sum)
        rank_sum = contrast.at_reference(rank_sum, 0.0)
        pair = cls(sums.count, contrast.base(sums.count), rank_sum, sums.sum_r2, sums.sum_r3)
        if contrast.per_class:
            return pair
        group = 1 if contrast.reference == 0 else 0
        return cls(*(field[min(group, field.shape[0] - 1), :] for field in pair))

    def auc(self) -> Array:
        xp, pairs = namespace(self.rank_sum), self.size * self.base_size
        # In one division, so that without weights it is correctly rounded.
        share = (self.rank_sum + 0.5 * pairs) / safe_denominator(pairs)
        return xp.where(pairs > 0, xp.clip(share, 0.0, 1.0), 0.5)

    def deviation(self) -> Array:
        """The standard deviation of the rank sum under shuffled labels; infinite if it has none."""
        xp, n = namespace(self.rank_sum), self.size + self.base_size
        factor = self.size / safe_denominator(n) * self.base_size / safe_denominator(n - 1)
        variance = xp.where(n > 1, factor, 0.0) * self.sum_r2
        return xp.where(variance > 0, xp.sqrt(variance), xp.inf)

    def test(self, method: str = "skew") -> tuple[Array, Array]:
        """z, and its two-sided p-value."""
        xp, deviation = namespace(self.rank_sum), self.deviation()
        z = self.rank_sum / deviation + 0.0  # Adding 0 turns -0 into 0.
        corrected = (xp.abs(self.rank_sum) - 0.5) / deviation
        if method == "normal":
            return z, pvalues.two_sided(corrected, None)
        n = self.size + self.base_size
        imbalance = xp.where(n > 2, self.base_size - self.size, 0.0) / safe_denominator(n - 2)
        skewness = imbalance * (self.sum_r3 / safe_denominator(self.sum_r2)) / deviation
        return z, pvalues.two_sided(corrected, skewness * xp.sign(self.rank_sum))


def check_weights(data: ColumnSummary) -> None:
    """Refuses weights that stand for no more rows than there are classes, such as shares of 1."""
    n_classes = len(data.classes or ())
    if data.tally.rows > n_classes and data.at_most(data.tally.weight, n_classes):
        raise ValueError(
            f"sample_weight sums to {data.tally.weight:g}, which is too few rows for a test of "
            f"{n_classes} classes. {SCALE_WEIGHTS}"
        )


@score(RankReduction, direction="farther", neutral=0.5)
def auc(data: ColumnSummary, *, per_class: bool = False, reference: Any = None) -> Array:
    """The area under the ROC curve of each feature, as a detector of a group against its base.

    ``P(a > b) + P(a = b) / 2`` for a row a of the group and a row b of the base, exactly. It is 1
    where the group lies wholly above, 0 where it lies wholly below, and 0.5 for a feature that
    tells nothing.

    Parameters
    ----------
    {X}
    {labels}
    {two groups}
    {options}

    Returns
    -------
    {scores}

    Examples
    --------
    >>> import xfscore
    >>> xfscore.auc([0, 0, 0, 1, 0, 1, 1, 2], [0, 0, 0, 0, 1, 1, 1, 1])
    array([0.78125])
    """
    contrast = Contrast.of_two_groups(data, per_class, reference, instead="kruskal")
    data = data.reducing(reduction_for(contrast))
    return data.evaluate(lambda sums: RankedPair.of(contrast, sums).auc())


@score(RankReduction, direction="farther")
def mann_whitney(
    data: ColumnSummary,
    *,
    per_class: bool = False,
    reference: Any = None,
    method: Literal["skew", "normal"] = "skew",
) -> TestResult:
    """The Mann-Whitney (Wilcoxon rank-sum) test of each feature: its z and two-sided p-value.

    z is the group's sum of centred midranks over its standard deviation, corrected for ties. It is
    positive where the group lies higher than its base.

    Parameters
    ----------
    {X}
    {labels}
    {two groups}
    method : {"skew", "normal"}
        Both correct the p-value for continuity. "normal" is SciPy's asymptotic p-value, which is
        far too small where a small group meets a feature that is mostly one value. "skew" also
        corrects for the skewness of the rank sum, and is never below it.
    {options}

    Returns
    -------
    {test}

    Examples
    --------
    >>> import xfscore
    >>> xfscore.mann_whitney([0, 0, 0, 1, 0, 1, 1, 2], [0, 0, 0, 0, 1, 1, 1, 1])
    TestResult(statistic=array([1.42302495]), pvalue=array([0.20590321]))
    """
    check_choice("method", method, ("skew", "normal"))
    contrast = Contrast.of_two_groups(data, per_class, reference, instead="kruskal")
    check_weights(data)
    data = data.reducing(reduction_for(contrast))
    return TestResult(*data.evaluate(lambda sums: RankedPair.of(contrast, sums).test(method)))


@score(RankReduction)
def kruskal(
    data: ColumnSummary, *, per_class: bool = False, signed: bool = False, reference: Any = None
) -> TestResult:
    """The Kruskal-Wallis H of each feature, and its p-value.

    ``(n - 1) * sum(S_c^2 / n_c) / sum(r^2)``, where S_c sums the centred midranks r of class c.
    That includes the correction for ties. The p-value is chi-square's on K - 1 degrees of freedom,
    which is too small where a small class meets a feature that is mostly one value; `mann_whitney`
    corrects for that.

    Parameters
    ----------
    {X}
    {labels}
    {per_class}
    {options}

    Returns
    -------
    {test}

    Examples
    --------
    >>> import xfscore
    >>> statistic, pvalue = xfscore.kruskal([1, 2, 3, 5, 6, 7, 40, 90, 20], list("aaabbbccc"))
    >>> statistic.round(4), pvalue.round(4)
    (array([7.2]), array([0.0273]))
    """
    contrast = Contrast.of_classes(data, per_class, reference, signed)
    check_weights(data)
    xp, data = data.place.xp, data.reducing(reduction_for(contrast))

    def of_pairs(sums: RankSums) -> Array:
        pair = RankedPair.of(contrast, sums)
        z = pair.rank_sum / pair.deviation()
        return z * xp.abs(z) + 0.0 if signed else z * z

    def of_all_classes(sums: RankSums) -> tuple[Array, Array]:
        n, dof = sum_over_groups(sums.count), n_groups(sums.count) - 1
        between = sum_over_groups(sums.rank_sum / safe_denominator(sums.count) * sums.rank_sum)
        statistic = (n - 1) * (between / safe_denominator(sums.sum_r2[0, :]))
        return xp.where((dof > 0) & (n > 1), statistic, 0.0), safe_denominator(dof)

    statistic, dof = (data.evaluate(of_pairs), 1.0) if per_class else data.evaluate(of_all_classes)
    return TestResult(statistic, pvalues.chi2_tail(statistic, dof))


@score(RankProductReduction, target="continuous", direction="farther")
def spearman(data: ColumnSummary) -> TestResult:
    """Spearman's rank correlation of each feature with a continuous target, and its p-value.

    Pearson's r of the midranks. The two-sided p-value is that of
    ``t = r * sqrt((n - 2) / (1 - r^2))`` on n - 2 degrees of freedom. A constant feature or target
    gives 0, with p = 1. Under ``nan_policy="omit"``, y is ranked anew without a feature's NaN rows.

    Parameters
    ----------
    {X}
    y : array-like of shape (n,)
        The continuous target. With several axes, they are X's leading axes.
    {options}

    Returns
    -------
    {test}

    Examples
    --------
    >>> import xfscore
    >>> statistic, pvalue = xfscore.spearman([1, 1, 1, 2, 3], [5, 4, 4, 2, 2])
    >>> statistic.round(4), pvalue.round(4)
    (array([-0.8839]), array([0.0467]))
    """
    if data.tally.rows > 2 and data.at_most(data.tally.weight, 2):
        raise ValueError(
            f"sample_weight sums to {data.tally.weight:g}, but the test needs more than 2 rows. "
            f"{SCALE_WEIGHTS}"
        )
    xp = data.place.xp

    def formula(sums: RankProducts) -> tuple[Array, Array, Array]:
        count, cross, xx, yy = (field[0, :] for field in sums)
        r = cross / safe_denominator(xx) * xp.sqrt(xx / safe_denominator(yy))
        r = xp.where(xp.abs(r) >= PERFECT, xp.sign(r), r) + 0.0
        dof = count - 2 if data.omit else xp.full_like(r, data.tally.weight - 2)
        t_squared = xp.where(dof > 0, r * r / ((1 - r) * (1 + r)) * dof, 0.0)
        return r, t_squared, safe_denominator(dof)

    r, t_squared, dof = data.evaluate(formula)
    return TestResult(r, pvalues.f_tail(t_squared, 1.0, dof))
