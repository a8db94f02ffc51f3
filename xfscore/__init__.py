"""Feature scores and selection where the data already is: NumPy, PyTorch and CuPy."""

from xfscore import text
from xfscore._core.threads import get_num_threads, set_num_threads
from xfscore._scores import chi2, f_classif, f_regression, fisher_score, fscore, r_regression
from xfscore._select import select
from xfscore._stats import ClassStats, CountStats, RegressionStats, TestResult

__all__ = [
    "ClassStats",
    "CountStats",
    "RegressionStats",
    "TestResult",
    "chi2",
    "f_classif",
    "f_regression",
    "fisher_score",
    "fscore",
    "get_num_threads",
    "r_regression",
    "select",
    "set_num_threads",
    "text",
]
