"""What the tests run in a process of its own: ``python -m tests.gpu.scripts NAME``."""

import sys

import numpy as np

from tests import oracle
from tests.backends import Backend, engines_used
from tests.samples import KINDS, sample, weights_for


class WithoutTorch:
    """An import hook under which torch is not installed."""

    def find_spec(self, name, path=None, target=None):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)


def cupy_alone():
    assert "torch" not in sys.modules
    sys.meta_path.insert(0, WithoutTorch())
    backend, data = Backend("cupy", "cuda", "portable"), sample(3000, 70)
    X, y = backend.asarray(data.X), backend.asarray(data.y)
    for name in oracle.SCORES:
        with engines_used() as used:
            data.check(name, backend.result(oracle.function(name)(X, y)))
        assert used == ["portable"]


def ragged_launches():
    """Both kernels on sizes that fill no tile, with and without the sort."""
    from xfscore._engines.triton import plan

    backend, plan.VISITS = Backend("torch", "cuda", "triton"), 0
    cases = [(9001, 136, 5, "C"), (70_001, 7, 2, "C"), (1001, 9, 13, "F")]
    for name, (n, d, classes, order) in zip(KINDS, cases, strict=True):
        data = sample(n, d, classes)
        X, function = data.array(np.float32).copy(order), oracle.function(name)
        for options in ({}, {"sample_weight": weights_for(n), "nan_policy": "omit"}):
            data.check(name, backend.score(function, X, data.y, **options), **options)


if __name__ == "__main__":
    {"cupy_alone": cupy_alone, "ragged_launches": ragged_launches}[sys.argv[1]]()
