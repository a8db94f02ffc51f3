"""Terms in nearly every row, under fractional weights: the rows that lack them decide the score."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from tests import oracle
from tests.backends import DOUBLE, on
from tests.samples import ENGINES, WITH_FLOAT64, interpreted
from xfscore import CountStats

# Those whose formulas take the weight of the rows without a term.
SCORES = ["information_gain", "chi_square", "correlation_coefficient", "tfidf"]
N = 60


def sample(missing=False, seed=0):
    """The first six rows are light, and the last 20 weigh 1. Most terms lack light rows only."""
    rng = np.random.default_rng(seed)
    X, y, weights = rng.integers(1, 4, (N, 6)) * 1.0, np.arange(N) % 3, 1e9 * rng.random(N)
    weights[:6], weights[-20:] = 1e-3 * rng.random(6), 1
    X[:6, 1:5] *= rng.random((6, 4)) < 0.5
    X[-1, 4] = 0
    X[:, 5] *= rng.random(N) < 0.5
    if missing:
        X[rng.random(X.shape) < 0.2] = np.nan
    return X, y, weights


def check(name, result, X, y, weights):
    expected = oracle.exact(name, X, y, sample_weight=weights)
    oracle.assert_close(name, result, expected, weights.sum())


def check_stats(stats, X, y, weights, result=np.asarray):
    for name in SCORES:
        check(name, result(getattr(stats, name)()), X, y, weights)


@WITH_FLOAT64
@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_one_call(backend, nan_policy):
    X, y, weights = sample(nan_policy == "omit")
    options = {"sample_weight": weights, "nan_policy": nan_policy}
    for name in SCORES[:2] if interpreted(backend) else oracle.TERM_SCORES:
        check(name, backend.score(oracle.function(name), X, y, **options), X, y, weights)


@pytest.mark.filterwarnings("ignore:Sparse")
@on(lambda b: b.library == "numpy" or (b.device, b.engine) == (DOUBLE, "portable"))
@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
@pytest.mark.parametrize("by_row", [True, False])
def test_sparse(backend, nan_policy, by_row):
    X, y, weights = sample(nan_policy == "omit")
    if backend.library == "numpy":
        sparse = sp.csr_array(X) if by_row else sp.csc_array(X)
    else:
        layout = torch.sparse_csr if by_row else torch.sparse_csc
        sparse = torch.tensor(X).to_sparse(layout=layout).to(backend.device)
    options = {"sample_weight": weights, "nan_policy": nan_policy}
    for name in SCORES:
        check(name, backend.score(oracle.function(name), sparse, y, **options), X, y, weights)


@WITH_FLOAT64
@pytest.mark.parametrize("classes", [None, range(3)])
def test_a_stream_with_weights_for_some_batches(backend, classes):
    """Weights first arrive for some of the classes, and a class first arrives after them."""
    X, y, weights = sample()
    stats = CountStats(classes=classes, engine=backend.engine)
    rows = np.arange(N)
    batches = [(rows >= 40) & (y < 2), (rows < 40) & (y == 0), (rows >= 40) & (y == 2)]
    for batch in [*batches, (rows < 40) & (y > 0)]:
        given = None if (weights[batch] == 1).all() else weights[batch]
        stats.update(backend.asarray(X[batch]), backend.asarray(y[batch]), sample_weight=given)
    check_stats(stats, X, y, weights, backend.result)


@ENGINES
def test_merged_and_saved(engine, tmp_path):
    X, y, weights = sample()
    weighted = CountStats(engine=engine).update(X[:40], y[:40], sample_weight=weights[:40])
    unweighted = CountStats(engine=engine).update(X[40:], y[40:])
    for stats in (weighted.merge(unweighted), unweighted.merge(weighted)):
        stats.save(tmp_path / "stats.npz")
        check_stats(CountStats.load(tmp_path / "stats.npz"), X, y, weights)
    assert "absent" not in unweighted.state_dict()


def test_a_merge_with_weights_leaves_the_first_as_it_was():
    X, y, weights = sample()
    unweighted = CountStats().update(X, y)
    unweighted.merge(CountStats().update(X[:2], y[:2], sample_weight=weights[:2]))
    check_stats(unweighted, X, y, np.ones(N))


@pytest.mark.parametrize("batches", [np.s_[:40, 40:], np.s_[40:, :40]])
def test_many_targets(batches):
    X, y, weights = sample()
    Y, stats = np.stack([y, y // 2], axis=1), CountStats(per_target=True)
    for rows in batches:
        stats.update(X[rows], Y[rows], sample_weight=None if rows.start else weights[rows])
    for result, target in zip(stats.chi_square(), Y.T, strict=True):
        check("chi_square", result, X, target, weights)


def test_dask():
    da = pytest.importorskip("dask.array")
    X, y, weights = sample()
    stats = CountStats().update(da.from_array(X, chunks=(25, 4)), y, sample_weight=weights)
    check_stats(stats, X, y, weights)


def test_saved_sums_without_absent_take_no_rounding_for_rows():
    X, y, _ = sample()
    weights = np.random.default_rng(0).random(N)
    saved = CountStats().update(X, y, sample_weight=weights).state_dict()
    del saved["absent"]
    saved["present"][0, 0] *= 1 - 2.0**-50
    stats = CountStats()
    stats.load_state_dict(saved)
    check_stats(stats, X, y, weights)


@pytest.mark.parametrize("change", [-1, 2])
def test_an_impossible_absent_is_refused(change):
    X, y, weights = sample()
    saved = CountStats().update(X, y, sample_weight=weights).state_dict()
    saved["absent"] *= change
    with pytest.raises(ValueError, match="no data has its sums"):
        CountStats().load_state_dict(saved)
