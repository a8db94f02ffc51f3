"""Batches, merges and copies of the statistics."""

import copy
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import xfscore
from tests import oracle
from tests.backends import engines_used, on
from tests.stats.streams import assert_scores, bits, each_kind, sample, traced_peak
from xfscore import ClassStats, CountStats, RegressionStats

labelled = pytest.mark.parametrize("kind", [ClassStats, CountStats], ids=lambda k: k.__name__)
on_triton = on(lambda backend: backend.engine == "triton")


def fed(backend, kind, X, y, edges=(), weights=None, **options):
    """Statistics of the batches between the edges, all on the backend's engine."""
    stats = kind(engine=backend.engine, **options)
    with engines_used() as used:
        for rows in np.split(np.arange(len(y)), edges):
            w = None if weights is None else backend.asarray(weights[rows])
            batch = backend.asarray(X[rows]), backend.asarray(y[rows])
            assert stats.update(*batch, sample_weight=w) is stats
    assert set(used) == {backend.engine}
    return stats


def offset_for(backend):
    return 1e9 if backend.has_float64 else 512


@each_kind
@pytest.mark.parametrize(
    ("ordered", "edges"),
    [
        pytest.param(False, [0, 0, 5, 5, 17, 24], id="empty batches"),
        pytest.param(False, range(1, 24), id="single rows"),
        pytest.param(True, [6, 12, 18], id="one class a batch"),
        pytest.param(True, [23], id="a last row"),
        pytest.param(True, [4, 19], id="sorted by class"),
    ],
)
def test_batches_give_the_one_call_result(backend, kind, ordered, edges):
    X, y = sample(kind, 24, offset=offset_for(backend))
    rows = y.argsort()[::-1] if ordered else np.arange(24)
    assert_scores(fed(backend, kind, X[rows], y[rows], list(edges)), X, y, backend)


@pytest.mark.slow
@each_kind
@settings(max_examples=6)
@given(
    edges=st.lists(st.integers(0, 30), max_size=5).map(sorted),
    seed=st.integers(0, 99),
    omit=st.booleans(),
    weighted=st.booleans(),
)
def test_any_batching_with_any_options(backend, kind, edges, seed, omit, weighted):
    X, y = sample(kind, 30, (2, 2), classes=3, gaps=omit, seed=seed)
    y[::7] = -100
    weights = np.random.default_rng(seed).choice([0, 1.5, 2, 3], 30) if weighted else None
    policy = "omit" if omit else "raise"
    stats = fed(backend, kind, X, y, edges, weights, nan_policy=policy, ignore_index=-100)
    assert_scores(stats, X, y, backend, sample_weight=weights, ignore_index=-100)


def test_many_classes_that_arrive_late(backend):
    X, y = sample(ClassStats, 120, (2,), classes=40)
    X, y = X[y.argsort()], np.sort(y)
    stats = fed(backend, ClassStats, X, y, range(7, 120, 7))
    result = backend.result(stats.f_classif(per_class=True, signed=True))
    oracle.assert_exact("f_classif", result, X, y, backend.tolerance, per_class=True, signed=True)


def test_a_constant_stays_exactly_constant(backend):
    X, y = np.full((21, 2), 0.3), np.arange(21) % 3
    X[y == 0, 1] = 0.1
    stats = fed(backend, ClassStats, X, y, [1, 8, 9])
    result = backend.result(stats.merge(fed(backend, ClassStats, X[:5], y[:5])).f_classif())
    assert (result.statistic.tolist(), result.pvalue.tolist()) == ([0, np.inf], [1, 0])


@each_kind
def test_scoring_does_not_disturb_a_stream(backend, kind):
    X, y = sample(kind)
    stats = fed(backend, kind, X[:24], y[:24])
    assert_scores(stats, X[:24], y[:24], backend)
    count = stats.count
    earlier = backend.result(count)
    stats.update(backend.asarray(X[24:]), y[24:])
    assert (backend.result(count) == earlier).all()
    stats.count[...] = -1
    assert_scores(stats, X, y, backend)


@each_kind
def test_batches_of_different_forms(kind):
    X, y = sample(kind, 60)
    forms = [np.float32, scipy.sparse.csr_array, torch.tensor, pd.DataFrame, np.ndarray.tolist]
    stats = kind()
    for start, form in zip(range(0, 60, 12), forms, strict=True):
        stats.update(form(X[start : start + 12]), y[start : start + 12].astype(float))
    assert_scores(stats, X, y)


@each_kind
@pytest.mark.parametrize("omit", [False, True])
def test_merge_gives_the_statistics_of_both(backend, kind, omit):
    X, y = sample(kind, offset=offset_for(backend), gaps=omit)
    X, y, policy = X[y.argsort()], np.sort(y), "omit" if omit else "raise"
    first = fed(backend, kind, X[20:], y[20:], nan_policy=policy)
    second = fed(backend, kind, X[:20], y[:20], nan_policy=policy)
    before, empty = [bits(first), bits(second)], kind(nan_policy=policy, engine=backend.engine)
    for both in (first.merge(second), empty.merge(second).merge(empty).merge(first)):
        assert_scores(both, X, y, backend)
        both.update(backend.asarray(X), y)
    first.merge(empty).update(backend.asarray(X), y)
    assert [bits(first), bits(second)] == before
    assert "empty" in repr(empty)


@each_kind
def test_merge_with_itself_doubles_the_weights(backend, kind):
    X, y = sample(kind)
    stats = fed(backend, kind, X, y)
    assert_scores(stats.merge(stats), X, y, backend, sample_weight=np.full(48, 2))


@each_kind
def test_merge_stays_on_the_first_ones_device(backend, kind):
    X, y = sample(kind)
    here, host = fed(backend, kind, X[:20], y[:20]), kind().update(X[20:], y[20:])
    assert_scores(here.merge(host), X, y, backend)
    assert type(host.merge(here).count) is np.ndarray


def test_what_cannot_be_merged():
    X, y = sample(ClassStats)
    frame = pd.DataFrame(X, columns=list("abc"))
    stats = ClassStats().update(frame, y)
    before = bits(stats)
    for other, error, message in [
        (CountStats(), TypeError, "Cannot merge CountStats into ClassStats"),
        (ClassStats(nan_policy="omit"), ValueError, "nan_policy='raise' with 'omit'"),
        (ClassStats(ignore_index=3), ValueError, "ignore_index=None with 3"),
        (ClassStats().update(X[:, :2], y), ValueError, r"\(2,\), but the earlier ones have \(3,\)"),
        (ClassStats().update(frame[list("acb")], y), ValueError, "Column 1 is 'c', but it was 'b'"),
        (ClassStats().update(X, y.astype(str)), TypeError, "mixes labels"),
    ]:
        with pytest.raises(error, match=message):
            stats.merge(other)
    assert bits(stats) == before


def faults(kind, X, y):
    """Batches that must be refused, each with a class that is new."""
    y = y + (y == y[0]) * 1000

    def last(values, value):
        values = values.astype(float)
        values.flat[-1] = value
        return values

    yield last(X, np.nan), y, None, "X has NaN.* in column 2"
    yield last(X, np.inf), y, None, "infinity.* in column 2"
    yield X, last(y, np.nan), None, f"y is NaN.* in row {len(y) - 1}"
    yield X, y, last(np.ones(len(y)), -1), "sample_weight is -1"
    yield X[:, :2], y, None, r"shape \(2,\), but the earlier ones have \(3,\)"
    yield X, y[1:], None, "y has shape"
    if kind is CountStats:
        yield last(X, -1), y, None, "X is negative in column 2"


@each_kind
@pytest.mark.parametrize(("classes", "rows"), [(2, 40), (20, 3)], ids=["few classes", "many"])
def test_a_refused_batch_loses_nothing(backend, kind, classes, rows):
    X, y = sample(kind, 80, classes=classes)
    stats = fed(backend, kind, X[:60], y[:60])
    before = bits(stats)
    for bad_X, bad_y, weights, message in faults(kind, X[:rows], y[:rows]):
        with pytest.raises(ValueError, match=message):
            stats.update(backend.asarray(bad_X), backend.asarray(bad_y), sample_weight=weights)
        assert bits(stats) == before
    assert_scores(stats.update(backend.asarray(X[60:]), y[60:]), X, y, backend)


@each_kind
def test_a_refused_first_batch_fixes_nothing(backend, kind):
    X, y = sample(kind)
    stats = kind(engine=backend.engine)
    with pytest.raises(ValueError, match="NaN"):
        stats.update(backend.asarray(np.full((48, 7), np.nan)), y + 1)
    assert_scores(stats.update(backend.asarray(X), y), X, y, backend)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_array])
@pytest.mark.parametrize(("classes", "rows"), [(2, 40), (20, 3)])
@pytest.mark.parametrize("engine", ["portable", "numba"])
def test_a_refused_sparse_batch_loses_nothing(form, classes, rows, engine):
    X, y = sample(CountStats, 80, classes=classes)
    stats = CountStats(engine=engine).update(form(X), y)
    before = bits(stats)
    for bad_X, bad_y, weights, message in faults(CountStats, X[:rows], y[:rows]):
        with pytest.raises(ValueError, match=message):
            stats.update(form(bad_X), bad_y, sample_weight=weights)
        assert bits(stats) == before


@labelled
def test_classes_in_advance(backend, kind):
    X, y = sample(kind)
    stats = fed(backend, kind, X, y, [1, 30], classes=backend.asarray(np.array([99, 7, 4, 1, -2])))
    assert stats.classes.tolist() == [-2, 1, 4, 7]
    assert_scores(stats, X, y, backend)
    before = bits(stats)
    with pytest.raises(ValueError, match="the label 5, which is not in classes"):
        stats.update(backend.asarray(X[:2]), [99, 5])
    with pytest.raises(ValueError, match="the label 5, which is not in classes"):
        stats.merge(kind().update(X[:2], [99, 5]))
    assert bits(stats) == before
    assert stats.update(backend.asarray(X[:1]), [99]).classes.tolist() == [-2, 1, 4, 7, 99]
    assert_scores(kind().merge(stats), np.vstack([X, X[:1]]), [*y, 99], backend)


@each_kind
def test_the_state_follows_the_batch(backend, kind):
    X, y = sample(kind)
    stats = kind().update(X[:20], y[:20]).update(backend.asarray(X[20:40]), y[20:40])
    assert_scores(stats, X[:40], y[:40], backend)
    assert type(stats.update(X[40:], y[40:]).count) is np.ndarray


@pytest.mark.parametrize("omit", [False, True])
def test_properties(backend, omit):
    X, y = sample(CountStats, features=(2, 3), gaps=omit)
    options = {"nan_policy": "omit" if omit else "raise"}
    moments, counts = (fed(backend, k, X, y, [5], **options) for k in (ClassStats, CountStats))
    groups = np.stack([X[y == label] for label in (-2, 1, 4, 7)])
    for result, expected in [
        (moments.count, (groups == groups).sum(1)),
        (moments.mean, np.nanmean(groups, 1)),
        (moments.variance, np.nanvar(groups, 1, ddof=1)),
        (counts.count, (groups == groups).sum(1)),
        (counts.total, np.nansum(groups, 1)),
        (counts.present, (groups > 0).sum(1)),
        (fed(backend, RegressionStats, X, y, [5], **options).count, (X == X).sum(0)),
    ]:
        np.testing.assert_allclose(backend.result(result), 1.0 * expected, backend.tolerance)
    assert moments.classes.tolist() == counts.classes.tolist() == [-2, 1, 4, 7]


def test_properties_of_a_table():
    frame = pd.DataFrame({"a": [1.0, 3, 5, 9], "b": [0.0, 0, 1, 4]})
    y = np.array(["v", "v", "u", "u"])
    stats = ClassStats().update(frame[:3], y[:3]).update(frame[3:], y[3:])
    pd.testing.assert_frame_equal(stats.mean, frame.groupby(y).mean())
    pd.testing.assert_frame_equal(stats.variance, frame.groupby(y).var())


@each_kind
def test_repr_and_empty_statistics(kind):
    X, y = sample(kind, features=(2, 3))
    stats, name = kind(nan_policy="omit", ignore_index=-1), kind.__name__
    settings = "nan_policy='omit', ignore_index=-1)"
    assert repr(stats.update(X, np.full(48, -1))) == f"{name}(empty, {settings}"
    with pytest.raises(ValueError, match="no rows"):
        _ = stats.count
    classes = "" if kind is RegressionStats else "classes=4, "
    assert repr(stats.update(X, y)) == f"{name}({classes}features=(2, 3), {settings}"


@each_kind
@pytest.mark.parametrize(
    "clone",
    [copy.copy, copy.deepcopy, lambda stats: pickle.loads(pickle.dumps(stats))],
    ids=["copy", "deepcopy", "pickle"],
)
def test_copies_go_their_own_way(backend, kind, clone):
    X, y = sample(kind)
    stats = clone(kind(engine=backend.engine)).update(backend.asarray(X[:30]), y[:30])
    before, other = bits(stats), clone(stats)
    assert bits(other) == before
    assert_scores(other.update(backend.asarray(X[30:]), y[30:]), X, y, backend)
    assert bits(stats) == before


@on(lambda backend: backend.library == "torch")
def test_an_update_keeps_neither_graph_nor_batch(backend):
    X, y = sample(ClassStats)
    batch = backend.asarray(X).requires_grad_() * 2
    stats, alive = ClassStats(engine=backend.engine).update(batch, y), weakref.ref(batch)
    del batch
    assert alive() is None
    assert not stats.fscore().requires_grad


@on(lambda backend: backend.library == "torch")
@pytest.mark.parametrize("classes", [2, 20])
def test_a_stream_may_leave_inference_mode(backend, classes):
    X, y = sample(ClassStats, 60, classes=classes)
    with torch.inference_mode():
        stats = fed(backend, ClassStats, X[:50], y[:50])
    assert_scores(stats.update(backend.asarray(X[50:]), y[50:]), X, y, backend)


@pytest.mark.parametrize("engine", ["portable", "numba"])
def test_an_update_touches_only_its_classes(engine):
    X, y = np.ones((4000, 256)), np.arange(4000)
    stats = xfscore.ClassStats(engine=engine).update(X, y).update(X[:8], y[:8])
    assert traced_peak(stats.update, X[:8], y[100:108]) < X.nbytes / 10


@pytest.mark.parametrize("second", [range(400), range(399, -1, -1), range(600, 200, -1), [7, 3]])
def test_merging_takes_little_more_than_its_result(monkeypatch, second):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    X, first = np.random.default_rng(0).random((800, 3)), range(400)
    ys, parts = [np.resize(labels, 400) for labels in (first, second)], []
    for rows, y in zip(np.split(np.tile(X, 3000), 2), ys, strict=True):
        # The classes arrive in three batches, and so not in sorted order.
        parts.append(ClassStats(classes=range(601)))
        for span in np.array_split(np.arange(400), 3):
            parts[-1].update(rows[span], y[span])
    merged = []
    peak = traced_peak(lambda: merged.append(parts[0].merge(parts[1])))
    assert peak < 1.4 * 3 * merged[0].mean.nbytes
    oracle.assert_exact("fisher_score", merged[0].fisher_score()[-3:], X, np.concatenate(ys))


def test_memory_does_not_grow_with_the_batches():
    X, y = sample(ClassStats, 256, (512,))

    def stream(batches):
        stats = ClassStats(engine="numba")
        for _ in range(batches):
            stats.update(X.copy(), y)

    stream(2)
    assert traced_peak(stream, 200) < 1.2 * traced_peak(stream, 20)


@pytest.mark.slow
def test_memory_does_not_grow_with_a_memory_map(tmp_path):
    X = np.memmap(tmp_path / "X", np.uint8, "w+", shape=(2_700_000, 256))
    y = np.arange(len(X)) % 2
    _, usual, large = (
        traced_peak(xfscore.fscore, X[:n], y[:n], engine="numba") for n in (270_000, 270_000, None)
    )
    assert large < 1.5 * usual


@on_triton
@labelled
def test_deferred_updates_with_every_option(backend, kind):
    X, y = sample(kind, gaps=True)
    y[::5], weights = -100, np.arange(48) % 3 * 1.5
    options = {"classes": [-2, 1, 4, 7, 50], "ignore_index": -100, "nan_policy": "omit"}
    stats = fed(backend, kind, X, y, [10, 30], weights, **options)
    for each in (copy.deepcopy(stats), pickle.loads(pickle.dumps(stats)), stats):
        assert each.classes.tolist() == [-2, 1, 4, 7]
        assert_scores(each, X, y, backend, sample_weight=weights, ignore_index=-100)


@on_triton
@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        (0, np.nan, "X has NaN"),
        (0, -1, "X is negative"),
        (1, 5, "a label that is not in classes"),
        (2, -1, "negative or non-finite sample_weight"),
    ],
)
def test_deferred_faults_are_raised_by_every_later_use(backend, part, value, message, tmp_path):
    X, y = sample(CountStats)
    parts, good = [X, y, np.ones(48)], CountStats().update(X, y)
    classes = good.classes
    parts[part][5] = value
    stats = fed(backend, CountStats, X, y, [10], parts[2], classes=classes)
    for use in [
        stats.chi2,
        stats.tfidf,
        lambda: stats.classes,
        lambda: stats.count,
        lambda: stats.merge(good),
        lambda: good.merge(stats),
        lambda: stats.save(tmp_path / "stats.npz"),
        lambda: copy.deepcopy(stats).chi2(),
    ]:
        with pytest.raises(ValueError, match=message):
            use()
    assert not list(tmp_path.iterdir())


def test_a_long_stream_of_few_values_keeps_its_digits():
    rng = np.random.default_rng(0)
    X, y = rng.choice([0.1, 0.7], (30_000, 4)), rng.integers(0, 2, 30_000)
    stats, weights = ClassStats(), np.full(len(y), 1.1)
    for _ in range(1500):
        stats.update(X, y, sample_weight=weights)
    expected = oracle.two_pass("f_classif", X, y, np.ones(len(y))) / (len(y) - 2)
    np.testing.assert_allclose(stats.fisher_score(), expected, rtol=1e-10)
