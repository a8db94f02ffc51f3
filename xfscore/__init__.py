"""Feature scores and selection where the data already is: NumPy, PyTorch and CuPy."""

from xfscore import text
from xfscore._core.threads import get_num_threads, set_num_threads
from xfscore._engines import Engine
from xfscore._permutation.significance import PermutationResult, permutation_test
from xfscore._redundancy.jmi import jmi
from xfscore._redundancy.mrmr import mrmr
from xfscore._scores.anova import f_classif, fisher_score, fscore
from xfscore._scores.information import cramers_v, gain_ratio, mutual_info
from xfscore._scores.markers import markers
from xfscore._scores.ranking import rank
from xfscore._scores.ranks import auc, kruskal, mann_whitney, spearman
from xfscore._scores.record import Score, ScoreFunction
from xfscore._scores.regression import f_regression, r_regression
from xfscore._scores.results import TestResult
from xfscore._scores.terms import Reduce
from xfscore._scores.totals import chi2
from xfscore._scores.two_groups import cohens_d, mean_difference, welch_t
from xfscore._select import select
from xfscore._state.settings import NanPolicy
from xfscore._stats.base import Stats
from xfscore._stats.binned import BinnedStats, bin_edges
from xfscore._stats.classes import ClassStats, CountStats, RegressionStats

__all__ = [
    "BinnedStats",
    "ClassStats",
    "CountStats",
    "Engine",
    "NanPolicy",
    "PermutationResult",
    "Reduce",
    "RegressionStats",
    "Score",
    "ScoreFunction",
    "Stats",
    "TestResult",
    "auc",
    "bin_edges",
    "chi2",
    "cohens_d",
    "cramers_v",
    "f_classif",
    "f_regression",
    "fisher_score",
    "fscore",
    "gain_ratio",
    "get_num_threads",
    "jmi",
    "kruskal",
    "mann_whitney",
    "markers",
    "mean_difference",
    "mrmr",
    "mutual_info",
    "permutation_test",
    "r_regression",
    "rank",
    "select",
    "set_num_threads",
    "spearman",
    "text",
    "welch_t",
]
