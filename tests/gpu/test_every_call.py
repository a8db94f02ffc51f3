"""Every score, stream, table, search and selector, under what only a device brings about."""

import numpy as np
import pytest
import torch

from benchmarks import harness
from benchmarks.cuda_inputs import memory_limit
from tests.backends import DOUBLE, engines_used, on, parameters
from tests.gpu.calls import CALLS
from tests.gpu.devices import busywork, large, side_stream
from tests.samples import peak_bytes, sample
from xfscore.selection import SelectByForest, SelectByValidation

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
# These calls leave the engine to the chooser, so one backend for each library will do.
on_cuda = on(lambda b: (b.device, b.engine) == ("cuda", "triton"))
# The double checks the code of these tests where there is no GPU.
ON_DOUBLE = [
    pytest.param(*each.values, id=each.id, marks=pytest.mark.slow)
    for each in parameters(lambda b: (b.device, b.engine) == (DOUBLE, "triton"))
]


def also_on_double(wanted):
    on_gpu = parameters(lambda b: (b.device, b.engine) == ("cuda", "triton") and wanted(b))
    return pytest.mark.parametrize("backend", on_gpu + ON_DOUBLE, indirect=True)


@also_on_double(lambda backend: backend.library == "torch")
@each_call
def test_under_autocast_and_tf32(backend, call):
    # TF32 and bfloat16 would round values of 12 bits.
    data = sample(600, 24, 2)
    data.small[data.small > 8] = 4095
    X, y = large(backend, data, torch.float32), backend.asarray(data.y)
    precision = torch.get_float32_matmul_precision()
    try:
        torch.set_float32_matmul_precision("medium")
        with torch.autocast(backend.device, torch.bfloat16), engines_used() as used:
            result = call.run(X, y)
    finally:
        torch.set_float32_matmul_precision(precision)
    assert set(used) <= {"triton", "portable"}
    call.check(backend, data, result)


@on_cuda
@each_call
def test_more_than_two_to_the_31_entries(backend, call):
    data = sample(1_100_003, 2048, 2)
    X = large(backend, data, torch.float16)
    assert X.shape[0] * X.shape[1] > 2**31
    call.check(backend, data, call.run(X, backend.asarray(data.y)))


@on_cuda
@each_call
def test_on_a_side_stream(backend, call):
    """Work that went to the default stream would come too late, and a read of X too early."""
    data = sample(20_000, 64, 2)
    source, y = large(backend, data, torch.float32), backend.asarray(data.y)
    X, on_side, keep_busy = source + 0, side_stream(backend), busywork(backend)
    torch.cuda.synchronize()
    with on_side():
        call.run(X, y)  # It loads the kernels and fills the stream's pool, which both may wait.
        X[...] = 0
    keep_busy(), keep_busy()
    with on_side():
        keep_busy()
        X[...] = source
        call.check(backend, data, call.run(X, y))
    torch.cuda.synchronize()


class HostResults(torch.overrides.TorchFunctionMode):
    """Notes the size of the largest thing that torch hands to the host."""

    largest = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, np.ndarray) or (isinstance(result, torch.Tensor) and result.is_cpu):
            self.largest = max(self.largest, result.nbytes)
        return result


@on_cuda
@each_call
def test_extra_device_memory_and_none_on_the_host(backend, call):
    n, d = 125_000, 4096
    data = sample(n, d, 2)
    X, y = large(backend, data, torch.float32), backend.asarray(data.y)
    with HostResults() as seen:
        on_host = peak_bytes(lambda: call.run(X, y))
    assert max(on_host, seen.largest) < X.nbytes / 50
    on_device = harness.peak_bytes(lambda: call.run(X, y), "cuda")
    assert on_device < memory_limit(call.memory, X.nbytes, n, 2 * d)


@also_on_double(lambda backend: True)
@pytest.mark.parametrize("search", [SelectByValidation, SelectByForest])
def test_the_searches_choose_as_on_the_host(backend, search):
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import RidgeClassifier

    y = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 4)) + y[:, None] * [0, 3, 0, 1]
    options = {"estimator": RidgeClassifier(), "cv": 2, "random_state": 0}
    if search is SelectByForest:
        options["forest"] = RandomForestClassifier(3, random_state=0)
    found = search(**options).fit(backend.asarray(X), backend.asarray(y)).get_support()
    assert found.tolist() == search(**options).fit(X, y).get_support().tolist()
    assert found[1]
