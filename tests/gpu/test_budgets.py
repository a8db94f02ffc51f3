"""How often a call waits for the device, and how many torch operations it launches.

With the Triton engine. The double counts both, with a sort of the labels, which small batches skip.
On CUDA, torch itself reports the waits.
"""

import copy
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial

import pytest
import torch

import xfscore
from tests import oracle
from tests.backends import DOUBLE, engines_used, on
from tests.double import counting
from tests.gpu.devices import torch_waits
from xfscore._core.arrays import Place
from xfscore.torch import fscore_loss

on_double = on(lambda backend: (backend.device, backend.engine) == (DOUBLE, "triton"))
on_torch = on(lambda backend: (backend.library, backend.engine) == ("torch", "triton"))


def batch(backend, n=70, d=256, dtype=torch.float32):
    """X with a dead feature, and labels of three classes."""
    X = torch.rand(n, d, generator=torch.Generator().manual_seed(0)).to(dtype)
    X[:, 0] = 0
    return X.to(backend.device), (torch.arange(n) % 3).to(backend.device)


def assert_costs(backend, call, waits, operations=float("inf"), launches=True):
    on_cuda = torch_waits() if backend.device == "cuda" else nullcontext([])
    with counting() as cost, engines_used() as used, on_cuda as cuda_waits:
        call()
    waited = cost.waits + cuda_waits
    assert set(used) == ({"triton"} if launches else set())
    assert len(waited) <= waits, waited
    assert len(cost.operations) <= operations, cost.operations
    return cost


@on_torch
@pytest.mark.parametrize(
    ("name", "waits", "operations"),
    [
        ("fscore", 2, 35),
        ("fisher_score", 2, 35),
        ("r_regression", 2, 35),
        ("f_classif", 3, 45),
        ("chi2", 3, 45),
        ("f_regression", 3, 45),
    ],
)
def test_scores(backend, name, waits, operations):
    X, y = batch(backend)
    y = y.float() if "regression" in name else y
    cost = assert_costs(backend, partial(oracle.function(name), X, y), waits, operations)
    assert cost.downloaded < 100_000


LABELS = {
    "from one": lambda y: (y + 1, {}),
    "negative": lambda y: (2 * y - 1, {}),
    "floats": lambda y: (y.float(), {}),
    "padded": lambda y: (y.masked_fill(y == 2, -100), {"ignore_index": -100}),
    "propagate": lambda y: (y, {"nan_policy": "propagate"}),
    "omit": lambda y: (y, {"nan_policy": "omit"}),
}


@on_torch
@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        *((name, torch.float32) for name in LABELS),
        ("omit", torch.float64),
        ("padded", torch.float64),
    ],
    ids=str,
)
def test_other_labels_and_options_wait_no_more(backend, labels, dtype):
    X, y = batch(backend, d=4, dtype=dtype)
    y, options = LABELS[labels](y)
    assert_costs(backend, partial(xfscore.fscore, X, y, **options), waits=2)


@on_double
def test_the_warning_of_a_small_class_waits_no_more(backend):
    X, y = batch(backend, d=4)
    y = (y % 2).masked_fill(torch.arange(70, device=backend.device) < 2, 2)
    with pytest.warns(UserWarning, match="Class 2 has 2 rows"):
        assert_costs(backend, partial(xfscore.fscore, X, y), waits=2, operations=35)


@on_torch
def test_statistics_are_scored_with_one_wait(backend):
    stats = xfscore.ClassStats().update(*batch(backend, d=4))
    assert_costs(backend, stats.fscore, waits=1, launches=False)


@on_torch
def test_select_by_k(backend):
    scores = batch(backend)[0][0]
    assert_costs(
        backend, partial(xfscore.select, scores, k=5), waits=1, operations=15, launches=False
    )


@on_torch
def test_weights_wait_once_more(backend):
    X, y = batch(backend, d=4)
    assert_costs(backend, partial(xfscore.fscore, X, y, sample_weight=X[:, 1] + 1), waits=3)


@on_torch
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_loss(backend, dtype):
    X, y = batch(backend, dtype=dtype)
    X.requires_grad_()

    def step(y, **options):
        return lambda: torch.autograd.grad(fscore_loss(X, y, **options), X)

    unchecked = {"classes": range(3), "nan_policy": "propagate"}
    assert_costs(backend, step(y, **unchecked), waits=0, operations=65)
    assert_costs(backend, step(y, sample_weight=y + 1.0, **unchecked), waits=0)
    assert_costs(backend, step(y.masked_fill(y == 2, -100)), waits=2)
    assert_costs(backend, step(y, classes=range(3)), waits=2)


@on_torch
def test_the_gradient_of_a_score_adds_no_wait(backend):
    X, y = batch(backend, d=4)
    for score in (xfscore.fscore, xfscore.r_regression):
        assert_costs(backend, lambda f=score: f(X.requires_grad_(), y).sum().backward(), waits=2)


@on_torch
@pytest.mark.parametrize(
    ("new", "waits", "operations"),
    [
        (xfscore.RegressionStats, 1, 15),
        (xfscore.ClassStats, 2, 15),
        (xfscore.CountStats, 2, 15),
        (partial(xfscore.ClassStats, classes=range(3), ignore_index=-100), 0, 12),
        (partial(xfscore.CountStats, classes=range(100)), 0, 12),
    ],
)
def test_updates(backend, new, waits, operations):
    X, y = batch(backend, n=9, d=4)
    stats = new()
    assert_costs(backend, partial(stats.update, X, y), waits)
    assert_costs(backend, partial(stats.update, X, y), waits, operations)


@on_double
def test_a_deferred_update_does_not_copy_the_sums_of_all_classes(backend):
    X, y = batch(backend, n=6)
    stats = xfscore.ClassStats(classes=range(5000)).update(X, y)
    cost = assert_costs(backend, partial(stats.update, X, y), waits=0)
    assert cost.bytes < 8 * 5000 * 256 / 10


@on_double
def test_all_work_is_done_with_the_device_current(backend, monkeypatch):
    """CuPy refuses to compute on any other device, so `Place.computing` must be around it all."""
    inside, computing, depth = [], Place.computing, 0

    @contextmanager
    def watched(place):
        nonlocal depth
        depth += 1
        with computing(place), counting() as cost:
            yield
        depth -= 1
        inside.extend(cost.operations if depth == 0 else [])

    X, y = batch(backend, n=9, d=4)
    images, weights = X.view(9, 2, 2).mT, (y + 1).float()
    monkeypatch.setattr(Place, "computing", watched)
    with counting() as cost:
        xfscore.select(xfscore.f_classif(images, y[:, None], sample_weight=weights), alpha=0.5)
        xfscore.select(xfscore.fscore(X, y, per_class=True), k=2)
        xfscore.r_regression(X.to_sparse(), y)
        for classes in (None, range(100)):
            stats = xfscore.ClassStats(classes=classes).update(X, y, sample_weight=weights)
            stats.merge(copy.copy(stats)).update(X, y).fscore()
            assert stats.mean.shape == stats.variance.shape
            stats.state_dict()
    assert not Counter(cost.operations) - Counter(inside)
