"""The scores: a file for each family, in which a score's formula is also its public function."""

from xfscore._scores import anova, information, ranks, regression, terms, totals, two_groups  # noqa: F401
