"""The Triton engine's own logic: in the interpreter, and under ``-m gpu`` on the device."""

import math
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import xfscore
from tests import oracle
from tests.backends import on
from xfscore import _engines
from xfscore._core.arrays import Place, place_of, to_host
from xfscore._core.matrix import Dense
from xfscore._core.rows import Rows
from xfscore._engines import triton as cuda
from xfscore._engines.triton import memory, plan
from xfscore._reductions.comoments import ComomentReduction
from xfscore._reductions.counts import CountReduction
from xfscore._reductions.moments import MomentReduction

triton = pytest.importorskip("triton")
on_triton = on(lambda backend: backend.engine == "triton")
each_kind = pytest.mark.parametrize("name", ["fscore", "chi2", "r_regression"])


@pytest.fixture(params=["sorted", "scanned"])
def pieces(request, monkeypatch):
    """A device's tiles on pieces of 16 rows, merged in pairs: small input then takes every path."""
    planned, cut = plan.plan, plan.Cut(request.param == "scanned", 4)
    monkeypatch.setattr(plan, "FAN_IN", 2)
    monkeypatch.setattr(
        plan,
        "plan",
        lambda block, *what: (planned(block._replace(interpreted=False), *what)[0], cut),
    )


def sample(name, n=45, d=3):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(n) % 5 == 0).astype(np.int64)
    return rng, rng.random((n, d)), y + rng.random(n) if name == "r_regression" else y


def check(backend, name, X, y, **options):
    result = backend.score(oracle.function(name), X, y, **options)
    oracle.assert_exact(name, result, X, y, **options)
    return result[0] if isinstance(result, tuple) else result


def add(backend, X, rows, reduction, sums=None):
    X = backend.asarray(X)
    rows = Rows(*(backend.asarray(f) if isinstance(f, np.ndarray) else f for f in rows))
    with place_of(X).computing():
        X = Dense(tuple(X.shape), place_of(X), X)
        if sums is None:
            return _engines.reduce("triton", reduction, X, rows)
        return _engines.add("triton", reduction, X, rows, sums)


@on_triton
@each_kind
@pytest.mark.parametrize("options", [False, True])
def test_pieces_add_up(backend, pieces, name, options):
    rng, X, y = sample(name, d=5)
    X[:, 1] += 1e9
    X[:, 2] = 3 if name == "chi2" else 0.3
    X[:, 4] = X[:, 0]
    given = {}
    if options:
        given = {"sample_weight": rng.choice([0, 0.7, 1.3, 50], len(y)), "nan_policy": "omit"}
        X[rng.random(len(y)) < 0.3, :3] = np.nan
        X[:, 4], X[:30, 3] = X[:, 0], np.nan
    scores = check(backend, name, X, y, **given)
    assert scores[2] == 0
    assert scores[4] == scores[0]


@on_triton
@pytest.mark.parametrize(("n", "d"), [(150, 136), (700, 4)])
@pytest.mark.parametrize("order", "CF")
def test_the_plan_of_a_device_takes_several_steps(backend, monkeypatch, n, d, order):
    planned = plan.plan
    monkeypatch.setattr(
        plan, "plan", lambda block, *what: planned(block._replace(interpreted=False), *what)
    )
    _, X, y = sample("fscore", n, 4)
    X = X.astype(np.float32)
    repeats = d // 4 if order == "C" else 2
    scores = backend.score(xfscore.fscore, np.tile(X, repeats).copy(order), y)
    oracle.assert_exact("fscore", scores[:4], X, y)
    assert scores.tolist() == scores[:4].tolist() * repeats


@on_triton
def test_a_scan_skips_to_the_first_row_of_its_class(backend, monkeypatch):
    monkeypatch.setattr(plan, "_cut", lambda *_: plan.Cut(True, 10))
    X = np.random.default_rng(0).random((1100, 1))
    check(backend, "fisher_score", X, np.repeat([0, 1, 2], [700, 399, 1]))


@on_triton
@each_kind
@pytest.mark.parametrize("weight", [1e-9, 1e-60])
def test_a_light_outlier_does_not_stay_the_shift(backend, name, weight):
    _, X, y = sample(name)
    weights = np.full(len(y), 1.5)
    X[0], weights[0] = 0.01 / math.sqrt(weight) if name != "chi2" else 0.01 / weight, weight
    if name == "r_regression":
        y[0] = X[0, 0]
    check(backend, name, X, y, sample_weight=weights)


@on_triton
@pytest.mark.parametrize("kind", [MomentReduction, ComomentReduction, CountReduction])
def test_equal_values_leave_their_shift_and_zeros(backend, pieces, kind):
    rng, value = np.random.default_rng(0), 3.0 if kind is CountReduction else 0.3
    X = np.where(rng.random((40, 2)) < [0, 0.8], np.nan, value)
    rows = Rows(
        np.zeros(40, int),
        1,
        rng.random(40),
        np.full(40, 0.7) if kind is ComomentReduction else None,
    )
    sums = add(backend, X, rows, kind(omit=True))
    sums = add(backend, X, rows, kind(omit=True), sums)
    for name, field in sums._asdict().items():
        if name not in ("count", "present"):
            assert to_host(field).tolist() == [[{"shift": value, "y_shift": 0.7}.get(name, 0)] * 2]


@on_triton
def test_skipped_rows_are_not_read_and_other_classes_not_touched(backend, pieces):
    codes = np.array([-1] * 17 + [2, 3, 4, 5, 2, 0, 2])
    X, weights = np.full((24, 2), np.nan), np.full(24, -np.inf)
    X[codes == 2], weights[codes == 2] = [[1, 10], [2, 20], [6, 60]], [1, 2, 1]
    X[codes == 0], weights[codes == 0] = 7, 0.5
    reduction = MomentReduction()
    sums = reduction.zeros(place_of(backend.asarray(X)), 3, 2)
    for field in sums:
        field[1] = 5
    sums = add(backend, X, Rows(codes, 3, weights), reduction, sums)
    assert [to_host(field)[1, 0] for field in sums] == [5] * 4
    count, shift, linear, square = (to_host(field)[[0, 2]] for field in sums)
    assert count.tolist() == [[0.5], [4]]
    np.testing.assert_allclose(shift + linear / count, [[7, 7], [2.75, 27.5]])
    np.testing.assert_allclose(square - linear**2 / count, [[0, 0], [14.75, 1475]])


@on_triton
def test_a_batch_of_fewer_rows_than_classes(backend, monkeypatch):
    monkeypatch.setattr(plan, "SCAN_VISITS", 0)
    codes, X = np.array([99_999, 7, 50_000, 7]), np.arange(4.0)[:, None]
    sums = add(backend, X, Rows(codes, 100_000), CountReduction())
    count, shift, linear, _ = (to_host(field)[:, 0] for field in sums)
    assert {c: count[c] for c in count.nonzero()[0]} == {7: 2, 50_000: 1, 99_999: 1}
    assert (count * shift + linear)[[7, 50_000, 99_999]].tolist() == [4, 2, 0]


@on_triton
def test_blocks_of_columns_share_one_count(backend):
    _, X, y = sample("fscore", 10, 1)
    stats = xfscore.ClassStats(engine="triton")
    for _ in range(2):
        stats.update(backend.asarray(np.tile(X, 600)), backend.asarray(y))
    scores = backend.result(stats.fscore())
    oracle.assert_exact("fscore", scores[:1], np.tile(X, (2, 1)), np.tile(y, 2))
    assert len(set(scores)) == 1


@on_triton
def test_strided_weights_and_targets(backend):
    _, X, y = sample("r_regression")
    both = backend.asarray(np.stack([y, 1 + X[:, 0]], axis=1))
    r = backend.score(xfscore.r_regression, X, both[:, 0], sample_weight=both[:, 1])
    oracle.assert_exact("r_regression", r, X, y, sample_weight=1 + X[:, 0])


@pytest.mark.parametrize("kind", [MomentReduction, ComomentReduction])
@pytest.mark.parametrize("itemsize", [1, 2, 4, 8])
@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(("n", "d"), [(1_281_167, 2048), (50_000_000, 16), (1000, 1_000_000)])
def test_scratch_is_a_small_share_of_a_large_matrix(kind, itemsize, by_column, n, d):
    block = plan.Block(n, d, *((1, n) if by_column else (d, 1)), itemsize, 0, False, False)
    for classes in (1, 2, 4, 10, 1000):
        pieces = plan.plan(block, kind(), classes)[1].pieces(n, classes)
        assert (pieces - classes - 1) * 8 * len(kind.fields._fields) < 0.03 * n * itemsize


def claimed(library, device):
    """A matrix that only claims to be on a device."""
    return Dense((1, 1), Place(type(f"array_api_compat.{library}", (), {}), device, 0, 0), None)


@pytest.fixture
def machine(monkeypatch):
    """Pretends to a device on which Triton can run, until a test takes something away."""
    monkeypatch.delenv("TRITON_INTERPRET")
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    monkeypatch.setattr(torch.cuda, "device", lambda index: torch.device("cpu"))
    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=lambda: None))
    monkeypatch.setattr(triton.runtime, "driver", driver)
    for name in ("_software_obstacle", "_device_obstacle"):
        monkeypatch.setattr(cuda, name, getattr(cuda, name).__wrapped__)
    return monkeypatch


def no_headers():
    raise RuntimeError("Python.h: No such file")


OBSTACLES = {
    "needs torch and Triton": lambda m: m.setitem(sys.modules, "triton", None),
    "import of torch": lambda m: m.setitem(sys.modules, "torch", None),
    "not 3.2.0": lambda m: m.setattr(triton, "__version__", "3.2.0"),
    "build of torch": lambda m: m.setattr(torch.version, "cuda", None),
    "not 7.0": lambda m: m.setattr(torch.cuda, "get_device_capability", lambda index: (7, 0)),
    "C compiler": lambda m: (m.delenv("CC"), m.setenv("PATH", "")),
    "Python.h": lambda m: m.setattr(triton.runtime.driver.active, "get_current_target", no_headers),
    "TRITON_INTERPRET": lambda m: m.setenv("TRITON_INTERPRET", "1"),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_without_a_requirement_the_portable_engine_runs(machine, reason):
    arrays = [claimed("torch", torch.device("cuda", 0)), claimed("cupy", SimpleNamespace(id=0))]
    assert [_engines.choose(MomentReduction(), X, None) for X in arrays] == ["triton"] * 2
    OBSTACLES[reason](machine)
    for X in arrays:
        assert _engines.choose(MomentReduction(), X, None) == "portable"
        with pytest.raises(RuntimeError, match=reason):
            _engines.choose(MomentReduction(), X, "triton")


@pytest.mark.parametrize("device", ["cpu", "mps", "meta"])
def test_other_devices_are_refused_before_triton_is_imported(machine, device):
    machine.setitem(sys.modules, "triton", None)
    assert "takes CUDA tensors" in cuda.obstacle(claimed("torch", torch.device(device)))


@pytest.mark.parametrize(("handle", "stream"), [(0, "default"), (1, "default"), (2, 2), (640, 640)])
def test_cupy_arrays_run_on_their_own_stream(monkeypatch, handle, stream):
    entered = []

    @contextmanager
    def enter(value):
        entered.append(value)
        yield
        entered.remove(value)

    streams = SimpleNamespace(get_current_stream={3: SimpleNamespace(ptr=handle)}.get)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=streams))
    monkeypatch.setattr(torch.cuda, "default_stream", lambda device: ("default", device))
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda *arguments: arguments)
    monkeypatch.setattr(torch.cuda, "device", enter)
    monkeypatch.setattr(torch.cuda, "stream", enter)
    with memory.launching(SimpleNamespace(device=SimpleNamespace(id=3))):
        assert entered == [3, (stream, 3)]
    assert entered == []
