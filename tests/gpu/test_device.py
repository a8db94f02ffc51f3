"""What only a device can show: a few things the double as well, and the rest only CUDA.

Scores, options, sparse input, gradients and ``score_layers`` are tested beside their counterparts
on the host, through the ``backend`` fixture or the ``gpu`` marker.
"""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import xfscore
from benchmarks.cuda_inputs import SUMS_MEMORY, memory_limit
from benchmarks.harness import peak_bytes
from tests import oracle
from tests.backends import DOUBLE, engines_used, on
from tests.gpu.devices import busywork, large, refusing_to_wait, side_stream
from tests.samples import KINDS, sample, weights_for
from xfscore.torch import fscore_loss

on_cuda = on(lambda b: b.device == "cuda")
on_triton = on(lambda b: b.device == "cuda" and b.engine == "triton")
on_any_device = on(lambda b: b.device in ("cuda", DOUBLE))
on_torch_triton = on(lambda b: b.name == "torch-cuda-triton")
each_kind = pytest.mark.parametrize("name", KINDS)


def run_script(name, *prefix, **environment):
    command = [*prefix, sys.executable, "-m", "tests.gpu.scripts", name]
    root, env = Path(__file__).parents[2], os.environ | environment
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@on(lambda b: b.engine == "triton")
def test_triton_is_the_default(backend):
    data = sample()
    with engines_used() as used:
        scores = xfscore.fscore(backend.asarray(data.X), data.y)
    assert used == ["triton"]
    data.check("fscore", backend.result(scores))


VIEWS = {
    "unaligned": lambda X: X[1:, 1:],
    "padded": lambda X: X[:, :128],
    "every other row": lambda X: X[::2],
    "every third column": lambda X: X[:, ::3],
    "one column": lambda X: X[:, 5:6],
    "reversed rows": lambda X: X[::-1],
    "reversed columns": lambda X: X[:, ::-1],
}


@on_any_device
@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    if backend.library == "torch" and "reversed" in view:
        pytest.skip("torch has no negative strides")
    X, view = sample(120 if backend.device == "cuda" else 14, 136).array(np.float32), VIEWS[view]
    y = np.arange(len(view(X))) % 3
    scores = backend.score(xfscore.fscore, view(backend.asarray(X)), y)
    oracle.assert_exact("fscore", scores, view(X), y)


@on_cuda
@each_kind
def test_bfloat16(backend, name):
    if backend.library == "cupy":
        pytest.importorskip("cupy", "14"), pytest.importorskip("ml_dtypes")
    data = sample(50_001, 264, 10)
    X = large(backend, data, torch.bfloat16)
    data.check(name, backend.score(oracle.function(name), X, data.y))


@on_cuda
@pytest.mark.parametrize(("order", "classes"), [("C", 10), ("F", 2), ("F", 13)])
def test_more_than_two_to_the_31_entries(backend, order, classes):
    data = sample(1_100_003, 2048, classes)
    X = large(backend, data, torch.float16, order)
    assert X.shape[0] * X.shape[1] > 2**31
    data.check("fscore", backend.score(xfscore.fscore, X, data.y))


@on_cuda
@pytest.mark.parametrize("classes", [2, 20])
def test_x_is_still_being_written_on_a_side_stream(backend, classes):
    data = sample(20_000, 256, classes)
    source, y = backend.asarray(data.array(np.float32)), backend.asarray(data.y)
    X, keep_busy = source * 0, busywork(backend)

    def scores():
        # With classes, nothing waits for the stream before the kernels are launched.
        stats = xfscore.ClassStats(classes=range(classes), engine=backend.engine)
        return backend.result(stats.update(X, y).fscore())

    assert not scores().any()
    torch.cuda.synchronize()
    with side_stream(backend)():
        # The first round also fills the stream's memory pool, which may wait for the device.
        for _ in range(2):
            X[...] = 0
            keep_busy()
            X[...] = source
            data.check("fscore", scores())


@on_triton
@each_kind
@pytest.mark.parametrize("classes", [2, 100])
def test_repeated_calls_give_the_same_bits(backend, name, classes):
    rng = np.random.default_rng(0)
    X = backend.asarray(np.tile(rng.random((100_003, 8), np.float32), 33))
    y = rng.integers(0, classes, 100_003)

    def bits(_):
        result = backend.result(oracle.function(name)(X, y, engine="triton"))
        scores = result[0] if isinstance(result, tuple) else result
        assert scores.tolist() == scores[:8].tolist() * 33
        return scores.tobytes()

    first = bits(None)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(bits, range(12))) == {first}


@on_torch_triton
@pytest.mark.parametrize("classes", [10, 3000])
def test_the_loss_with_classes_does_not_wait(backend, classes):
    data = sample(256, 768, 10)
    host = torch.tensor(data.array(np.float32), requires_grad=True)
    X, y = host.detach().to(backend.device).requires_grad_(), backend.asarray(data.y)
    with refusing_to_wait(backend):
        fscore_loss(X, y, classes=range(classes), nan_policy="propagate").backward()
    fscore_loss(host, data.y, engine="portable").backward()
    torch.testing.assert_close(X.grad.cpu(), host.grad, rtol=0, atol=1e-5 * host.grad.max().item())


@on_triton
@pytest.mark.parametrize("kind", [xfscore.ClassStats, xfscore.CountStats])
@pytest.mark.parametrize(("n", "classes"), [(256, 10), (30_000, 10), (256, 3000)])
@pytest.mark.parametrize("options", [False, True])
def test_an_update_with_classes_does_not_wait(backend, kind, n, classes, options):
    data = sample(n, 768, 10, missing=0.1 * options)
    X, y = backend.asarray(data.array(np.float32)), backend.asarray(data.y)
    weights = weights_for(n) if options else np.ones(n)
    given = backend.asarray(weights) if options else None
    settings = {"nan_policy": "omit", "ignore_index": -100} if options else {}
    stats = kind(classes=range(classes), **settings)

    def update_twice():
        stats.reset().update(X, y, sample_weight=given).update(X, y, sample_weight=given)

    update_twice()
    with refusing_to_wait(backend):
        update_twice()
    name = "chi2" if kind is xfscore.CountStats else "f_classif"
    data.check(name, backend.result(getattr(stats, name)()), sample_weight=2 * weights)


@on_triton
@pytest.mark.parametrize("order", "CF")
def test_new_sizes_compile_nothing(backend, monkeypatch, order):
    from xfscore._engines.triton import kernels

    launched = set()
    for kernel in (kernels.sum_pieces, kernels.merge_pieces):

        def run(*args, run=kernel.run, **options):
            launched.add(run(*args, **options).hash)

        monkeypatch.setattr(kernel, "run", run)
    for n, classes in [(16, 2), (17, 3), (256, 16), (4099, 7), (100_000, 2), (100_001, 200)]:
        data = sample(n, 256, classes)
        X = data.array(np.float32).copy(order)
        data.check("fisher_score", backend.score(xfscore.fisher_score, X, data.y))
    assert len(launched) == 2


@on_cuda
@each_kind
def test_extra_device_memory(backend, name):
    (n, d), classes = (500_000, 2048), 10
    data = sample(n, d, classes)
    X, y = large(backend, data, torch.float32), backend.asarray(data.y)
    extra = peak_bytes(
        lambda: data.check(name, backend.score(oracle.function(name), X, y)), device="cuda"
    )
    assert extra < memory_limit(SUMS_MEMORY, X.nbytes, n, classes * d)


@on_cuda
def test_a_device_that_is_not_current(backend):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")
    data = sample(5000, 256, 10)
    with torch.cuda.device(1):
        X = backend.asarray(data.X)
    scores = xfscore.fscore(X, data.y, engine=backend.engine)
    assert (scores.device, torch.cuda.current_device()) == (X.device, 0)
    with torch.cuda.device(1):
        data.check("fscore", backend.result(scores))


@pytest.mark.gpu
def test_cupy_without_torch():
    run_script("cupy_alone")


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_is_clean(tool):
    if not (sanitizer := shutil.which("compute-sanitizer")):
        pytest.skip("compute-sanitizer is not on the PATH")
    # Libraries probe the driver with calls that may fail. Without torch's pool, each array has an
    # allocation of its own, whose bounds the sanitizer knows.
    options = "--error-exitcode=1 --report-api-errors=no --target-processes=application-only"
    run_script(
        "ragged_launches", sanitizer, f"--tool={tool}", "--kernel-name", "regex=_pieces|_pool",
        *options.split(), PYTORCH_NO_CUDA_MEMORY_CACHING="1",
    )  # fmt: skip
