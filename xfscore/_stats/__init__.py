"""Statistics that grow batch by batch, and the scores that are formulas over them."""

from xfscore._stats.base import NanPolicy
from xfscore._stats.classes import ClassStats
from xfscore._stats.counts import CountStats
from xfscore._stats.regression import RegressionStats
from xfscore._stats.results import TestResult

__all__ = ["ClassStats", "CountStats", "NanPolicy", "RegressionStats", "TestResult"]
