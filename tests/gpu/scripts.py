"""What the tests run in a process of its own: ``python -m tests.gpu.scripts NAME``."""

import sys

import numpy as np

import xfscore
from tests import oracle
from tests.backends import Backend, engines_used
from tests.ranks import exact as ranks
from tests.ranks.calls import by_class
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
    for name in ranks.SCORES:
        options = by_class(name)
        expected = ranks.exact(name, data.small, data.labels, np.bincount(data.rows), **options)
        result = backend.result(getattr(xfscore, name)(X, y, **options))
        ranks.assert_exact(result, expected[..., data.columns])


def ragged_launches():
    """All kernels on sizes that fill no tile, with and without the sort."""
    import cupy
    import torch

    from tests.pytorch.models import echoed
    from xfscore._engines.triton import plan

    cupy.cuda.set_allocator(None)  # Each array then has an allocation of its own.
    plan.SCAN_VISITS = 0
    cases = [(9001, 136, 5, "C"), (70_001, 7, 2, "C"), (1001, 9, 13, "F")]
    for name, (n, d, classes, order) in zip(KINDS, cases, strict=True):
        data = sample(n, d, classes)
        X, function = data.array(np.float32).copy(order), oracle.function(name)
        weighted = {"sample_weight": weights_for(n), "nan_policy": "omit"}
        for library, options in [("torch", {}), ("torch", weighted), ("cupy", {})]:
            result = Backend(library, "cuda", "triton").score(function, X, data.y, **options)
            data.check(name, result, **options)

    x, y, mask = torch.randn(5, 70, 67), torch.arange(5) % 2, torch.rand(5, 70) > 0.5
    for pool in ("mean", "max"):
        pooled = echoed(x.cuda(), y.cuda(), mask.cuda(), pool=pool)
        torch.testing.assert_close(pooled.cpu(), echoed(x.double(), y, mask, pool=pool))


if __name__ == "__main__":
    {"cupy_alone": cupy_alone, "ragged_launches": ragged_launches}[sys.argv[1]]()
