"""A whole new process that imports, makes its data and scores it once.

The table's memory figure is that of the runner, and says nothing about these processes.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.harness import Workload

DATA = """
import numpy as np
X, y = np.random.default_rng(0).random(({n}, {d}), np.float32), np.arange({n}) % 3
"""
CALLS = {
    "xfscore": "import xfscore; xfscore.fscore(X, y)",
    "scikit-learn": "from sklearn.feature_selection import f_classif; f_classif(X, y)",
    "the data alone": "",
}


def run(code, **variables):
    # With bytecode, as an installed package has.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def run_with_empty_cache(code):
    with tempfile.TemporaryDirectory() as folder:
        run(code, NUMBA_CACHE_DIR=folder)


def processes(n, d, start, setting):
    # A tiny "large" input is still large enough for the compiled engine.
    data = DATA.format(n=setting.size(n, 2000), d=d)
    if start is run:
        run(data + CALLS["xfscore"])  # Fills the cache.
    return {name: partial(start, data + call) for name, call in CALLS.items()}


WORKLOADS = [
    Workload("new process, 150 x 4", partial(processes, 150, 4, run), {"scikit-learn": 1}),
    Workload("new process, 500,000 x 100, warm cache", partial(processes, 500_000, 100, run)),
    Workload(
        "new process, 500,000 x 100, empty cache",
        partial(processes, 500_000, 100, run_with_empty_cache),
    ),
]
