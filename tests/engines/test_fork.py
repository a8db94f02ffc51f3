"""A fork while another thread is in its first call, which imports and compiles."""

import os

import pytest

from tests.engines.test_fresh_process import run

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# Forks once for each package that the thread starts to import, while that import is under way.
FORKING = """
import os, queue, signal, sys, threading, time, warnings
import numpy as np, xfscore

warnings.filterwarnings("ignore", ".*fork")
X, y = np.tile([[1.0], [2], [3], [5], [6], [7]], 1 << 15), [0, 0, 0, 1, 1, 1]
importing, waiting = queue.Queue(), {"numba", "scipy.special"}

class Announcer:
    def find_spec(self, name, path, target=None):
        if name in waiting:
            waiting.remove(name)
            importing.put(name)
            time.sleep(0.3)

def is_right():
    return np.allclose(xfscore.f_classif(X, y).statistic, 24)

def first_call():
    importing.put(is_right())

sys.meta_path.insert(0, Announcer())
threading.Thread(target=first_call).start()
while isinstance(event := importing.get(), str):
    if not (child := os.fork()):
        signal.alarm(100)
        os._exit(not is_right())
    print(event, os.waitpid(child, 0)[1])
print(event)
"""

# The modules that calls import while a fork would not wait for them.
UNGUARDED = """
import io, sys, threading, traceback
import numpy as np, xfscore
from xfscore._core import forks

class Recorder:
    def find_spec(self, name, path, target=None):
        if threading.get_ident() not in forks._blocks.values():
            ours = [step for step in traceback.extract_stack() if xfscore.__path__[0] in step[0]]
            print(name, "from", *ours[-1][:3])

X, y = np.random.default_rng(0).integers(9, size=(3000, 50)).astype(float), np.arange(3000) % 3
{setup}
sys.meta_path.insert(0, Recorder())
for name in ("fscore", "f_classif", "chi2", "f_regression"):
    getattr(xfscore, name)(X[:60], y[:60])
stats, file = xfscore.ClassStats().update(X, y).update(X[:9], y[:9]), io.BytesIO()
stats.save(file)
stats = stats.merge(stats.load(io.BytesIO(file.getvalue())))
xfscore.select(stats.fscore(), k=2)
"""


@pytest.mark.slow
def test_a_fork_in_the_middle_of_an_import():
    assert run(FORKING) == ["numba 0", "scipy.special 0", "True"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "setup",
    [
        "",
        "import pandas as pd; X, y = pd.DataFrame(X), pd.Series(y)",
        "import polars as pl; X, y = pl.DataFrame(X), pl.Series(y)",
        "import pyarrow as pa; X, y = pa.table(dict(zip('abc', X.T))), pa.array(y)",
        "import torch; X = torch.tensor(X, requires_grad=True)",
        "import scipy.sparse as sp; X = sp.csr_array(X)",
    ],
    ids=["numpy", "pandas", "polars", "arrow", "torch", "sparse"],
)
def test_no_call_imports_without_delaying_a_fork(setup):
    assert run(UNGUARDED.format(setup=setup)) == []
