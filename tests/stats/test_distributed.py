"""``all_reduce`` between two real processes."""

import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist

from tests.backends import Backend, on
from tests.stats.streams import assert_scores, bits, each_kind, sample
from xfscore import BinnedStats, ClassStats, CountStats, RegressionStats


def join(backend, rank, size, store):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    torch.set_num_threads(1)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, store.as_uri(), timedelta(seconds=60), size, rank)


@contextmanager
def processes(backend, size, folder):
    """Gives ``run(function, *values)``: each rank's result or error, for its own value."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = [
            stack.enter_context(
                ProcessPoolExecutor(1, spawn, join, (backend, rank, size, folder / "store"))
            )
            for rank in range(size)
        ]

        def run(function, *values):
            # As bytes, since torch would move tensors between processes through shared memory.
            calls = [pickle.dumps((function, value)) for value in values]
            futures = [pool.submit(call, c) for pool, c in zip(pools, calls, strict=True)]
            return [f.exception(120) or pickle.loads(f.result()) for f in futures]

        yield run
        run(dist.destroy_process_group, *[None] * size)


def call(pickled):
    function, value = pickle.loads(pickled)
    return pickle.dumps(function(value))


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    with processes("gloo", 2, tmp_path_factory.mktemp("gloo")) as run:
        yield run


def reduced(stats):
    before = pickle.dumps(stats)
    total = stats.all_reduce()
    assert total is not stats
    assert pickle.dumps(stats) == before
    return total


def assert_all_fail(outcomes, kind, message):
    for outcome in outcomes:
        with pytest.raises(kind, match=message):
            raise outcome


@each_kind
@pytest.mark.parametrize("omit", [False, True])
def test_ranks_with_different_classes(ranks, backend, kind, omit):
    X, y = sample(kind, 45, classes=3, offset=1e9 if backend.has_float64 else 0, gaps=omit)
    X, y, weights = X[y.argsort()], np.sort(y), 1.5 + np.arange(45) % 2
    parts = [
        kind(nan_policy="omit" if omit else "raise", engine=backend.engine).update(
            backend.asarray(X[rows]), y[rows], sample_weight=weights[rows]
        )
        for rows in (slice(20, 40), slice(20))
    ]
    first, second = ranks(reduced, *parts)
    assert bits(first) == bits(second)
    assert_scores(first, X[:40], y[:40], backend, sample_weight=weights[:40])
    second.update(backend.asarray(X[40:]), y[40:], sample_weight=weights[40:])
    assert_scores(second, X, y, backend, sample_weight=weights)


def test_counts_with_weights_on_one_rank_only(ranks):
    (X, y), weights = sample(CountStats), np.repeat([0.3, 1], 24)
    weighted = CountStats().update(X[:24], y[:24], sample_weight=weights[:24])
    first, second = ranks(reduced, CountStats().update(X[24:], y[24:]), weighted)
    assert bits(first) == bits(second)
    assert_scores(first, X, y, sample_weight=weights)


@each_kind
@pytest.mark.parametrize("order", [1, -1])
def test_a_rank_without_rows(ranks, backend, kind, order):
    X, y = sample(kind, features=(2, 2))
    stats = kind(engine=backend.engine).update(backend.asarray(X), y)
    full, empty = ranks(reduced, *[stats, kind()][::order])[::order]
    assert_scores(full, X, y, backend)
    assert_scores(empty, X, y, tolerance=backend.tolerance)
    assert torch.is_tensor(empty.count) == (backend.library == "torch")


@each_kind
def test_many_targets(ranks, kind):
    X, y = sample(kind)
    Y = np.stack([y, np.arange(len(y)) // 20, np.arange(len(y)) < 3], axis=1)
    parts = [kind(per_target=True).update(X[rows], Y[rows]) for rows in np.s_[:20, 20:]]
    name = {ClassStats: "f_classif", CountStats: "chi2", RegressionStats: "f_regression"}[kind]
    expected = [getattr(kind().update(X, column), name)().statistic for column in Y.T]
    for total in ranks(reduced, *parts):
        np.testing.assert_allclose(getattr(total, name)().statistic, expected, rtol=1e-9)
    fewer = kind(per_target=True).update(X, Y[:, :2])
    assert_all_fail(ranks(reduced, parts[0], fewer), ValueError, "2 targets, but it had 3")


def test_no_rank_has_rows(ranks):
    totals = ranks(reduced, ClassStats(classes=[1, 2]), ClassStats())
    assert list(map(repr, totals)) == [repr(ClassStats())] * 2


def test_each_rank_keeps_its_library(ranks):
    X, y = sample(ClassStats)
    frame, labels = pd.DataFrame(X, columns=list("abc")), y.astype(str)
    parts = [
        ClassStats(engine="portable").update(torch.tensor(X[:9]), labels[:9]),
        ClassStats().update(frame[9:], labels[9:]),
    ]
    tensors, table = ranks(reduced, *parts)
    assert tensors.fscore().tolist() == pytest.approx(table.fscore().tolist(), rel=1e-14)
    assert torch.is_tensor(tensors.mean)
    assert table.fscore().index.tolist() == list("abc")
    assert bits(tensors) == bits(table)
    assert_scores(table, X, y)


def test_classes_in_advance(ranks):
    X, y = sample(CountStats)
    parts = [CountStats(classes=[-2, 0, 1, 4, 7]).update(X[m], y[m]) for m in (y < 2, y > 2)]
    for total in ranks(reduced, *parts):
        assert total.classes.tolist() == [-2, 1, 4, 7]
        assert_scores(total, X, y)


def test_fewer_cells_than_ranks(ranks):
    parts = (
        RegressionStats().update([1, 2, 3], [1, 3, 2]),
        RegressionStats().update([4, 5, 6], [5, 4, 6]),
    )
    for total in ranks(reduced, *parts):
        np.testing.assert_allclose(total.r_regression(), [31 / 35])


def test_constants_ties_and_propagated_nan(ranks):
    X, y = sample(ClassStats, features=(1,))
    X = np.hstack([np.full((48, 1), 0.3), X, np.tile(X / 7, 33)])
    X[40, 1] = np.nan
    parts = [ClassStats(nan_policy="propagate").update(X[s], y[s]) for s in np.s_[:7, 7:]]
    for total in ranks(reduced, *parts):
        constant, tainted, *tied = total.fscore().tolist()
        assert (constant, np.isnan(tainted), len(set(tied))) == (0, True, 1)


def under_other_settings(stats):
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        return stats.all_reduce()


def test_torchs_modes_change_nothing(ranks):
    X, y = sample(ClassStats, offset=4096)
    parts = [ClassStats(engine="portable").update(torch.tensor(X[s]), y[s]) for s in np.s_[:7, 7:]]
    for total in ranks(under_other_settings, *parts):
        assert_scores(total, X, y)


def in_a_group_of_rank_1(stats):
    return stats.all_reduce(dist.new_group([1]))


def test_a_subgroup(ranks):
    X, y = sample(ClassStats)
    parts = ClassStats().update(-X, y), ClassStats().update(X, y)
    outside, inside = ranks(in_a_group_of_rank_1, *parts)
    assert_all_fail([outside], ValueError, "Rank 0 is not in group")
    assert_scores(inside, X, y)


def test_ranks_that_disagree_all_raise_and_can_go_on(ranks):
    X, y = sample(CountStats)
    frame = pd.DataFrame(X, columns=list("abc"))
    stats = ClassStats().update(frame, y)
    for other, kind, message in [
        (CountStats().update(X, y), TypeError, "Cannot merge CountStats into ClassStats"),
        (ClassStats(nan_policy="omit"), ValueError, "nan_policy='raise' with 'omit'"),
        (ClassStats().update(X[:, :2], y), ValueError, r"features have shape \(2,\)"),
        (ClassStats().update(frame[list("acb")], y), ValueError, "Column 1 is 'c'"),
        (ClassStats().update(X, y.astype(str)), TypeError, "mixes labels"),
    ]:
        assert_all_fail(ranks(reduced, stats, other), kind, message)
    assert_scores(ranks(reduced, stats, ClassStats())[1], X, y)


def failing_in(step):
    from xfscore._state import distributed

    def fail(*arguments):
        raise MemoryError("out of memory")

    with pytest.MonkeyPatch.context() as patch:
        if step:
            patch.setattr(distributed, step, fail)
        return ClassStats().update(*sample(ClassStats)).all_reduce()


@pytest.mark.parametrize("step", ["_outline", "_laid_out", "_pool", "_fill"])
def test_a_fault_at_any_step_of_one_rank_raises_on_all(ranks, step):
    healthy, faulty = ranks(failing_in, None, step)
    assert_all_fail([healthy], MemoryError, "Rank 1 failed with MemoryError: out of memory")
    assert_all_fail([faulty], MemoryError, "^out of memory")


def with_labels_that_cannot_travel(local):
    class Label(str):
        pass

    labels = np.fromiter(map(Label if local else str, "aabb"), object)
    return ClassStats().update([1, 2, 3, 4], labels).all_reduce()


def test_a_label_that_cannot_be_pickled_raises_on_all(ranks):
    assert_all_fail(ranks(with_labels_that_cannot_travel, True, False), Exception, "local object")


@on(lambda backend: backend.engine == "triton")
def test_a_deferred_fault_raises_on_all(ranks, backend):
    X, y = sample(ClassStats)
    parts = [
        ClassStats(classes=y, engine="triton").update(backend.asarray(X), backend.asarray(labels))
        for labels in (y, y + 1)
    ]
    outcomes = ranks(ClassStats.all_reduce, *parts)
    assert_all_fail(outcomes, ValueError, "a label that is not in classes")
    for total in ranks(ClassStats.all_reduce, parts[0], ClassStats()):
        assert_scores(total, X, y)


def test_without_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        ClassStats().all_reduce()


def share_of(backend):
    X, y = sample(ClassStats)
    rows = slice(dist.get_rank(), None, dist.get_world_size())
    total = ClassStats(engine=backend.engine).update(backend.asarray(X[rows]), y[rows]).all_reduce()
    assert_scores(total, X, y, backend)
    return bits(total), repr(ClassStats().all_reduce())


@pytest.mark.gpu
def test_nccl(tmp_path):
    size = min(max(torch.cuda.device_count(), 1), 2)
    with processes("nccl", size, tmp_path) as run:
        for backend in [
            Backend("torch", "cuda", "triton"),
            Backend("cupy", "cuda", "portable"),
            Backend("numpy", "cpu", "portable"),
        ]:
            outcomes = run(share_of, *[backend] * size)
            assert outcomes == [(outcomes[0][0], repr(ClassStats()))] * size


def test_counts_in_bins(ranks):
    X, y, edges = np.arange(24.0).reshape(12, 2) % 7, np.arange(12) // 4, [[1, 3], [2]]
    parts = (BinnedStats(edges).update(X[rows], y[rows]) for rows in (slice(5), slice(5, 12)))
    for total in ranks(reduced, *parts):
        np.testing.assert_array_equal(total.counts, BinnedStats(edges).update(X, y).counts)
    outcomes = ranks(reduced, BinnedStats([1]).update(X, y), BinnedStats([2]))
    assert_all_fail(outcomes, ValueError, "different edges")
