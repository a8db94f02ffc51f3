"""Lets ``-m gpu`` collect the tests on a machine without the libraries of other containers.

Most files hold tests for CUDA beside tests of Dask, Polars and so on, which they import at the top.
"""

import builtins
from contextlib import contextmanager
from importlib.util import find_spec
from typing import ClassVar
from unittest import mock

import pytest

OPTIONAL = {"anndata", "array_api_strict", "dask", "polars", "sparse", "zarr"}


class Absent:
    """Stands for a library and for all that is in it. A test that uses it is skipped."""

    is_collecting = False
    # The files whose import has been given one.
    importers: ClassVar = set()

    def __init__(self, library):
        self._library = library

    def __call__(self, *arguments, **options):
        return self if Absent.is_collecting else pytest.skip(f"needs {self._library}")

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self()


def excuse(collector, report):
    """Skips a file that cannot be imported with a stand-in, since it computes with it at once."""
    if report.failed and str(collector.path) in Absent.importers:
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, "needs a library")
    return report


@contextmanager
def standing_in():
    """Within the block, this project's imports of a missing optional library give `Absent`."""
    missing, real_import = {name for name in OPTIONAL if not find_spec(name)}, builtins.__import__

    def importing(name, globals=None, locals=None, fromlist=(), level=0):
        library, importer = name.partition(".")[0], (globals or {}).get("__name__") or ""
        if library in missing and importer.startswith(("tests.", "benchmarks.", "xfscore.")):
            Absent.importers.add(globals["__file__"])
            return Absent(library)
        return real_import(name, globals, locals, fromlist, level)

    with (
        mock.patch("builtins.__import__", importing if missing else real_import),
        mock.patch.object(Absent, "is_collecting", True),
    ):
        yield
