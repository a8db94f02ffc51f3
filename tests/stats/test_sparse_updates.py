"""Small sparse batches wait in a queue, which nothing but their cost may show."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.metrics import mutual_info_score

from tests.backends import DOUBLE, on
from tests.double import counting
from tests.samples import ENGINES
from tests.stats.streams import assert_scores, bits, each_kind, sample, traced_peak
from xfscore import BinnedStats, ClassStats, CountStats, RegressionStats
from xfscore._core.threads import spans
from xfscore._state import queued

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
on_sparse = on(lambda b: b.library == "numpy" or (b.device, b.engine) == (DOUBLE, "portable"))


@pytest.fixture
def queue_of_three(monkeypatch):
    """Gives even tiny sums a queue."""
    monkeypatch.setattr(queued, "_capacity", lambda sums: 3.5 * queued.BATCH_BYTES)


def sparse(backend, X, by_row=True):
    if backend.library == "numpy":
        return sp.csr_array(X) if by_row else sp.csc_array(X)
    layout = torch.sparse_csr if by_row else torch.sparse_csc
    return torch.tensor(X).to_sparse(layout=layout).to(backend.device)


def is_waiting(stats):
    return stats._state.queue is not None


@pytest.mark.slow
@on_sparse
@each_kind
@pytest.mark.parametrize("options", [False, True])
def test_any_mixture_of_batches(backend, queue_of_three, kind, options):
    """Classes arrive late; a column is full around 1e9, and another loses its large mean."""
    rng, (X, y) = np.random.default_rng(1), sample(kind, 72, (5,), gaps=options)
    X[:, 0] += 1e9
    X[:24, 1] += 1e9
    X[24:, 1:] *= rng.random((48, 4)) < 0.4
    X[30:36], y, weights = 0, np.append(np.sort(y[:36]), y[36:]), np.ones(72)
    settings = {"nan_policy": "omit", "ignore_index": y[-1]} if options else {}
    stats, waited = kind(engine=backend.engine, **settings), 0
    for step, rows in enumerate(spans(72, 6)):
        given = None
        if options and step % 3 == 2:
            given = weights[rows] = rng.choice([0, 1.3, 50], 6)
        batch = X[rows].astype(np.float32) if step == 5 else X[rows]
        batch = backend.asarray(batch) if step == 8 else sparse(backend, batch, step % 4 > 0)
        waited += is_waiting(stats.update(batch, y[rows], sample_weight=given))
    assert waited >= 8
    assert_scores(stats, X, y, backend, sample_weight=weights, **settings)


def waiting(kind=ClassStats):
    X, y = sample(kind)
    stats = kind().update(X[:24], y[:24])
    batch, labels = sp.csr_array(X[24:]), y[24:].copy()
    assert is_waiting(stats.update(batch, labels))
    batch.data[:], batch.indices[:], labels[:] = np.nan, 0, 0  # The caller's to reuse.
    return stats, X, y


@each_kind
def test_copies_files_and_merges_hold_the_waiting_rows(queue_of_three, kind, tmp_path):
    def saved(stats):
        stats.save(tmp_path / "stats.npz")
        return kind.load(tmp_path / "stats.npz")

    for passed_on in (
        copy.copy,
        lambda stats: pickle.loads(pickle.dumps(stats)),
        saved,
        lambda stats: stats.merge(kind()),
        kind().merge,
    ):
        stats, X, y = waiting(kind)
        other = passed_on(stats)
        assert bits(other) == bits(stats)
        assert_scores(other, X, y)


@ENGINES
def test_counts_by_bin_wait_too(queue_of_three, engine):
    """Their sums have an axis between the classes and the features."""
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 3, (48, 5)).astype(float), rng.integers(0, 3, 48)
    stats = BinnedStats([0.5, 1.5], engine=engine).update(X[:24], y[:24])
    assert is_waiting(stats.update(sp.csr_array(X[24:]), y[24:]))
    expected = [mutual_info_score(column, y) for column in X.T]
    np.testing.assert_allclose(stats.mutual_info(adjusted=False), expected)


def test_the_queue_is_summed_before_the_sums_move(queue_of_three, double):
    stats, X, y = waiting()
    stats.update(torch.tensor(X).to_sparse().to(double), y)
    assert_scores(stats, np.vstack([X, X]), np.tile(y, 2))


@pytest.mark.parametrize(
    ("kind", "values", "indices", "y", "weight", "message"),
    [
        (ClassStats, [np.nan], [1], 1, 1, "NaN"),
        (ClassStats, [-np.inf], [1], 1, 1, "infinity"),
        (ClassStats, [1e200], [1], 1, 1, "too large"),
        (ClassStats, [1e60], [1], 1, 1e250, "too large"),
        (ClassStats, np.float32([3e38, 3e38]), [1, 1], 1, 1, "infinity"),
        (ClassStats, [1.0], [3], 1, 1, "outside"),
        (ClassStats, [1.0], [-1], 1, 1, "outside"),
        (CountStats, [-1.0], [1], 1, 1, "negative"),
        (CountStats, np.int8([100, 100]), [1, 1], 1, 1, "negative"),
        (RegressionStats, [1.0], [1], 1e200, 1, "too large"),
    ],
)
def test_a_fault_is_refused_at_once(queue_of_three, kind, values, indices, y, weight, message):
    stats, X, earlier_y = waiting(kind)
    batch = sp.csr_array((values, [0] * len(values), [0, len(values), len(values)]), (2, 3))
    batch.indices[:] = indices
    with pytest.raises(ValueError, match=message):
        stats.update(batch, [y, 1], sample_weight=[weight, 1])
    assert_scores(stats, X, earlier_y)


def test_an_interrupted_summing_loses_nothing(queue_of_three, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    stats, X, y = waiting()
    with monkeypatch.context() as patched:
        patched.setattr("xfscore._state.state.check_values", interrupt)
        with pytest.raises(KeyboardInterrupt):
            stats.fscore()
    assert_scores(stats, X, y)


def latents(d):
    rng = np.random.default_rng(0)
    return sp.random_array((200, d), density=8 / d, format="csr", rng=rng), np.arange(200) % 20


@pytest.mark.parametrize("kind", [ClassStats, CountStats])
def test_an_update_costs_what_its_entries_cost(kind, double):
    costs = []
    for d in (2000, 20_000):
        X, y = latents(d)
        stats = kind().update(X, y)
        assert traced_peak(stats.update, X, y) < 100 * X.nnz
        X = torch.sparse_csr_tensor(X.indptr, X.indices, X.data, X.shape).to(double)
        stats.update(X, y)
        with counting() as cost:
            stats.update(X, y)
        costs.append((cost.bytes, len(cost.operations)))
    assert costs[0] == costs[1]


def test_the_queue_takes_at_most_half_the_memory_of_the_sums():
    X, y = latents(2000)
    stats, lengths = ClassStats().update(X, y), []
    for _ in range(50):
        lengths.append(len(stats.update(X, y)._state.queue.batches))
    assert 10 < max(lengths) <= 3 * 8 * 20 * 2000 / 2 / (12 * X.nnz)
    np.testing.assert_allclose(stats.mean, ClassStats().update(X, y).mean, rtol=1e-12)
