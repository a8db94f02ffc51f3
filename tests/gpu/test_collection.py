import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu import absent

COLLECT = """
import sys, pytest
from importlib.machinery import PathFinder
hidden, find = sys.argv[1:], PathFinder.find_spec
PathFinder.find_spec = lambda name, *where: None if name in hidden else find(name, *where)
sys.exit(pytest.main(["-m", "gpu", "--collect-only", "-qq", "-p", "no:zarr"]))
"""


def gpu_tests_by_file(*hidden):
    command, root = [sys.executable, "-c", COLLECT, *hidden], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return dict(line.split(": ") for line in done.stdout.splitlines() if line.startswith("tests"))


@pytest.mark.slow
def test_all_gpu_tests_are_collected_without_the_optional_libraries():
    found = gpu_tests_by_file(*absent.OPTIONAL, "distributed")
    assert found == gpu_tests_by_file() != {}


def test_a_test_that_uses_an_absent_library_is_skipped(monkeypatch):
    monkeypatch.setattr(absent, "find_spec", lambda name: name != "dask")
    with absent.standing_in():
        import dask.array as da

        made = da.ones(3)
    for use in (lambda: da.ones(3), lambda: made.shape):
        with pytest.raises(pytest.skip.Exception, match="needs dask"):
            use()
