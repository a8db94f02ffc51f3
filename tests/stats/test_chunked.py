"""Dask arrays."""

import os
import threading
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

import xfscore
from tests import oracle
from tests.backends import engines_used
from tests.stats.streams import (
    assert_scores,
    bits,
    cluster,
    each_kind,
    kind_of,
    sample,
    traced_peak,
)
from xfscore import ClassStats, CountStats, RegressionStats


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


class Source:
    """An array on a slow store, which counts how often each part is read."""

    def __init__(self, values):
        self.values, self.reads, self.lock = values, Counter(), threading.Lock()
        self.shape, self.ndim, self.dtype = values.shape, values.ndim, values.dtype

    def __getitem__(self, index):
        part = self.values[index]
        with self.lock:
            self.reads[repr(index)] += part.size > 0
        return part

    def chunked(self, chunks):
        # The copy keeps Dask from moving later slices into the read.
        return da.from_array(self, chunks, name=False).map_blocks(np.copy)

    @property
    def counts(self):
        return list((+self.reads).values())


@pytest.mark.parametrize("name", oracle.SCORES)
def test_every_score_takes_rows_and_columns_in_chunks(name):
    X, y = sample(kind_of(name), features=(5,), offset=0 if name in oracle.COUNT_SCORES else 1e8)
    result = oracle.function(name)(da.from_array(X, (7, 2)), da.from_array(y, 11))
    assert type(result[0] if isinstance(result, tuple) else result) is np.ndarray
    oracle.assert_exact(name, result, X, y)


def cuts(length):
    edges = st.lists(st.integers(0, length), max_size=4).map(sorted)
    return edges.map(lambda inner: tuple(np.diff([0, *inner, length]).tolist()))


@each_kind
@given(rows=cuts(24), columns=cuts(3), labels=cuts(24), weighted=st.booleans(), omit=st.booleans())
def test_any_chunks_give_the_one_call_result(kind, rows, columns, labels, weighted, omit):
    X, y = sample(kind, 24, classes=3, gaps=omit)
    X, y = X[y.argsort()], np.sort(y)
    weights = np.arange(24) % 3 * 1.5 if weighted else None
    stats = kind(nan_policy="omit" if omit else "raise", ignore_index=y[0] if weighted else None)
    lazy = da.from_array(weights, 5) if weighted else None
    stats.update(da.from_array(X, (rows, columns)), da.from_array(y, (labels,)), sample_weight=lazy)
    assert_scores(stats, X, y, sample_weight=weights, ignore_index=stats.ignore_index)


@pytest.mark.parametrize("engine", ["portable", "numba"])
@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_matrix],
    ids=lambda convert: convert.__name__,
)
@each_kind
def test_kinds_of_chunks(kind, convert, engine):
    X, y = sample(kind, features=(4,))
    chunks = da.from_array(X, (16, 2)).map_blocks(convert, meta=convert(X[:1]))
    with engines_used() as used:
        stats = kind(engine=engine).update(chunks, y)
    assert used == [engine] * 6
    assert_scores(stats, X, y)


def test_chunks_of_any_library_give_their_kind(backend):
    X, y = sample(ClassStats, features=(4,))
    chunks = da.from_array(X, (20, 3)).map_blocks(backend.asarray, meta=X[:0])
    with engines_used() as used:
        stats = ClassStats(engine=backend.engine).update(X[:0], y[:0]).update(chunks, y)
    assert used == [backend.engine] * 6
    assert_scores(stats, X, y, backend)


@each_kind
def test_pydata_sparse_chunks(kind):
    sparse = pytest.importorskip("sparse")
    X, y = sample(kind, features=(2, 2))
    assert_scores(kind().update(da.from_array(X, (20, 1, 2)).map_blocks(sparse.COO), y), X, y)


def test_masked_chunks():
    X, y = sample(ClassStats, gaps=True)
    masked = da.ma.masked_equal(da.from_array(np.nan_to_num(X, nan=99), (10, 2)), 99)
    assert_scores(ClassStats(nan_policy="omit").update(masked, y), X, y)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.asarray,
        pl.Series,
        lambda v: pd.Series(v, index=np.arange(len(v))[::-1]),
        lambda v: pd.DataFrame({"y": v}),
        lambda v: v[:, None],
        lambda v: da.from_array(v, 13),
        lambda v: da.from_array(v[:, None], 13),
        lambda v: da.from_array(v, 13)[da.ones(len(v), dtype=bool, chunks=13)],
        lambda v: pytest.importorskip("dask.dataframe").from_pandas(pd.Series(v), 3),
    ],
)
@pytest.mark.parametrize("chunked", [True, False], ids=["dask X", "numpy X"])
def test_forms_of_labels_and_weights(convert, chunked):
    X, y = sample(ClassStats)
    names, weights = np.array([f"c{label}" for label in y]), 1.0 + np.arange(48) % 3
    given = da.from_array(X, (10, 2)) if chunked else X
    result = xfscore.fscore(given, convert(names), sample_weight=convert(weights))
    oracle.assert_exact("fscore", result, X, y, sample_weight=weights)
    oracle.assert_exact("r_regression", xfscore.r_regression(given, convert(y)), X, y)


def test_labels_and_weights_of_different_forms():
    X, y = sample(ClassStats)
    chunks, weights = da.from_array(X, 10), 1.0 + np.arange(48) % 3
    for labels, w in [
        (pd.Categorical(y), da.from_array(weights, 7)),
        (da.from_array(y, 7), pd.Series(weights)),
        (torch.tensor(y), torch.tensor(weights)),
    ]:
        result = xfscore.fscore(chunks, labels, sample_weight=w)
        oracle.assert_exact("fscore", result, X, y, sample_weight=weights)


def test_term_scores_without_labels():
    X, y = sample(CountStats)
    oracle.assert_exact("tfidf", xfscore.text.tfidf(da.from_array(X, (10, 2))), X, y)


@pytest.mark.parametrize("omit", [False, True])
def test_features_on_several_axes(omit):
    X, y = sample(ClassStats, features=(3, 2, 3), gaps=omit)
    policy = "omit" if omit else "raise"
    result = xfscore.fscore(da.from_array(X, (20, 2, 1, 2)), y, per_class=True, nan_policy=policy)
    assert result.shape == (4, 3, 2, 3)
    oracle.assert_exact("fscore", result.reshape(4, -1), X, y, per_class=True)


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_on_several_axes(lazy):
    X, y = sample(ClassStats)
    y[::5] = -100
    labels = da.from_array(y.reshape(8, 6), (5, 4)) if lazy else y.reshape(8, 6)
    chunks = da.from_array(X.reshape(8, 6, 3), (3, 5, 2))
    result = xfscore.f_classif(chunks, labels, ignore_index=-100)
    oracle.assert_exact("f_classif", result, X, y, ignore_index=-100)


def test_one_feature_and_a_constant_one():
    result = xfscore.fscore(da.from_array(np.array([1, 2, 3, 5, 6, 7]), 2), [0, 0, 0, 1, 1, 1])
    np.testing.assert_allclose(result, [4])
    result = xfscore.f_classif(da.full((70, 2), 0.3, chunks=(3, 1)), np.arange(70) % 3)
    assert (result.statistic.tolist(), result.pvalue.tolist()) == ([0, 0], [1, 1])


def test_unknown_chunk_sizes():
    X, y = sample(ClassStats)
    chunks, labels, kept = da.from_array(X, (10, 2)), da.from_array(y, 10), np.arange(48) % 20 < 9
    mask = da.from_array(kept, 10)
    oracle.assert_exact("fscore", xfscore.fscore(chunks[mask], labels[mask]), X[kept], y[kept])
    for other in (y[kept], da.from_array(y[kept], -1)):
        oracle.assert_exact("fscore", xfscore.fscore(chunks[mask], other), X[kept], y[kept])
    for other in (labels[~mask], labels):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            xfscore.fscore(chunks[mask], other)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        xfscore.fscore(chunks[:, da.ones(3, dtype=bool, chunks=2)], y)
    holed = da.from_array(np.where(np.arange(48) == 23, np.nan, y), 10)
    with pytest.raises(ValueError, match="y is NaN or null in row 12"):
        xfscore.fscore(chunks[mask], holed[mask])


def test_columns_of_a_dask_frame():
    dd = pytest.importorskip("dask.dataframe")
    X, y = sample(ClassStats)
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")).assign(y=y.astype(str)), 3)
    oracle.assert_exact("fscore", xfscore.fscore(frame[list("abc")].values, frame["y"]), X, y)


def test_each_chunk_is_read_once():
    X, y = sample(ClassStats, 400, (4,))
    sources = Source(X), Source(y), Source(np.full(400, 2.0))
    chunks, labels, weights = map(Source.chunked, sources, [(50, 2), 80, 100])
    result = xfscore.f_classif(chunks, labels, sample_weight=weights)
    assert [source.counts for source in sources] == [[1] * 16, [1] * 5, [1] * 4]
    oracle.assert_exact("f_classif", result, X, y, sample_weight=sources[2].values)


def test_a_source_of_both_x_and_y_is_read_once():
    X, y = sample(ClassStats, 400)
    source = Source(np.column_stack([X, y]))
    table = source.chunked((50, 4))
    oracle.assert_exact("fscore", xfscore.fscore(table[:, :3], table[:, 3]), X, y)
    assert source.counts == [1] * 8


@each_kind
def test_chunks_join_a_stream(kind):
    X, y = sample(kind)
    stats = kind().update(pd.DataFrame(X[:9], columns=list("abc")), y[:9])
    assert stats.update(da.from_array(X[9:30], (8, 2)), y[9:30]) is stats
    assert type(stats.count) is np.ndarray
    assert_scores(stats.update(da.from_array(X[:0]), y[:0]).update(X[30:], y[30:]), X, y)
    with pytest.raises(ValueError, match="Column 0 is 'c', but it was 'a'"):
        stats.update(pd.DataFrame(X, columns=list("cba")), y)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("part", "at", "value", "message"),
    [
        (0, (41, 3), np.nan, r"X has NaN.* in column 3\."),
        (0, (41, 2), -1, "X is negative in column 2,"),
        (1, 41, np.nan, r"y is NaN or null in row 41\."),
        (1, 41, 55, "the label 55.0, which is not in classes"),
        (2, 41, -1, r"sample_weight is -1.0 in row 41\."),
    ],
)
def test_errors_speak_of_the_whole_array_and_lose_nothing(part, at, value, message, lazy):
    X, y = sample(CountStats, features=(4,))
    stats = CountStats(classes=y).update(X, y)
    before, parts = bits(stats), [X, y.astype(float), np.ones(48)]
    parts[part][at] = value
    y, weights = (da.from_array(v, 7) if lazy else v for v in parts[1:])
    with pytest.raises(ValueError, match=message):
        stats.update(da.from_array(X, (10, 2)), y, sample_weight=weights)
    assert bits(stats) == before


def test_errors_with_several_axes():
    X, y = sample(RegressionStats, features=(3, 4))
    X[30, 2, 3] = np.inf
    with pytest.raises(ValueError, match=r"in column \(2, 3\)\."):
        xfscore.r_regression(da.from_array(X, (10, 2, 2)), y)
    y[33] = np.nan
    with pytest.raises(ValueError, match=r"in row 33\."):
        xfscore.r_regression(da.ones((8, 6, 2), chunks=2), da.from_array(y.reshape(8, 6), 3))


def test_wrong_shapes_are_refused_before_anything_is_read():
    X, y = sample(ClassStats)
    source = Source(X)
    chunks = source.chunked(10)
    for labels, options, message in [
        (da.from_array(y[1:]), {}, r"X has shape \(48, 3\) and y has shape \(47,\)"),
        (da.ones((48, 4)), {}, "one-hot"),
        (None, {}, "y is None"),
        (y, {"sample_weight": da.ones(5)}, r"sample_weight has shape \(5,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            xfscore.fscore(chunks, labels, **options)
    with pytest.raises(ValueError, match=r"shape \(3,\), but the earlier ones have \(2,\)"):
        ClassStats().update(X[:, :2], y).update(chunks, y)
    with pytest.raises(ValueError, match="no rows"):
        xfscore.fscore(chunks[:0], y[:0])
    assert source.counts == []


@pytest.mark.parametrize("rows", [5, 50])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("step", [1, 0.37])
def test_a_continuous_y_is_refused_early(step, lazy, rows):
    source, y = Source(np.ones((2000, 2))), np.arange(2000) * step
    with pytest.raises(ValueError, match=r"y looks continuous.* 2000 .* in 2000 rows"):
        xfscore.fscore(source.chunked((rows, 2)), da.from_array(y, 300) if lazy else y)
    assert len(source.counts) * rows <= (100 if lazy else 0)


def test_labels_that_differ_within_each_chunk_only_are_classes():
    X, y = sample(ClassStats, 120)[0], np.arange(120) % 40
    oracle.assert_exact("fscore", xfscore.fscore(da.from_array(X, 40), da.from_array(y, 40)), X, y)


def test_a_state_too_large_for_memory_is_refused():
    chunks, y = da.ones((2000, 10**9), chunks=(2000, 10**7)), np.arange(2000) // 2
    with pytest.raises(MemoryError, match="K = 1000 classes and d = 1000000000 features"):
        xfscore.fscore(chunks, y)


def test_memory_does_not_grow_with_the_rows():
    def peak(n):
        X = da.random.default_rng(0).random((n, 64), chunks=(10_000, 64))
        y = (X[:, 0] > 0.5).astype(int)
        return traced_peak(xfscore.fscore, X, y, engine="numba")

    peak(20_000)
    assert peak(400_000) < 1.5 * peak(40_000)


def test_threads_give_the_same_bits():
    X, y = sample(ClassStats, 600, (6,))
    chunks, serial = da.from_array(X, (17, 4)), None
    for scheduler in ("synchronous", "threads"):
        with dask.config.set(scheduler=scheduler):
            result = xfscore.fscore(chunks, y, engine="numba").tobytes()
        assert result == (serial := serial or result)


@pytest.fixture(scope="module")
def client():
    with cluster(processes=True) as client:
        yield client


@pytest.mark.slow
def test_on_a_cluster_of_two_processes(client, tmp_path):
    def logged(chunk, block_id):
        with open(tmp_path / "reads", "a") as log:
            log.write(f"{os.getpid()} {block_id}\n")
        return chunk

    with dask.config.set(scheduler=client):
        for kind in (ClassStats, CountStats, RegressionStats):
            X, y = sample(kind, 96, (4,))
            chunks = da.from_array(X, (8, 2))
            stats = kind().update(chunks.map_blocks(logged, meta=X), da.from_array(y, 13))
            assert_scores(stats, X, y)
            sparse = chunks.map_blocks(scipy.sparse.csr_array).persist()
            assert_scores(kind().update(sparse, pd.Series(y)), X, y)
        X[50, 3], y[70] = np.nan, np.nan
        with pytest.raises(ValueError, match=r"in column 3\."):
            xfscore.r_regression(da.from_array(X, (8, 2)), np.arange(96))
        with pytest.raises(ValueError, match=r"in row 70\."):
            xfscore.r_regression(da.ones((96, 2), chunks=8), da.from_array(y, 13))
    reads = [line.split(" ", 1) for line in (tmp_path / "reads").read_text().splitlines()]
    assert {int(pid) for pid, _ in reads} == set(client.run(os.getpid).values())
    assert list(Counter(block for _, block in reads).values()) == [3] * 24


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
@pytest.mark.parametrize("score", [xfscore.f_classif, xfscore.kruskal])
def test_labels_in_a_column_beside_chunks_one_channel_wide(score, convert):
    rng = np.random.default_rng(0)
    X, Y, weights = rng.normal(size=(24, 2, 3)), rng.integers(0, 2, (24, 1, 2)), np.arange(24) % 3
    lazy, options = da.from_array(X, chunks=(12, 1, 3)), {"engine": "portable"}
    peer = scipy.stats.f_oneway if score is xfscore.f_classif else scipy.stats.kruskal
    copies = X.repeat(weights, axis=0)
    expected = [peer(copies[y == 0], copies[y == 1])[0] for y in Y[:, 0].repeat(weights, axis=0).T]
    one = score(lazy, convert(Y[..., 0]), sample_weight=weights, **options)
    np.testing.assert_allclose(one.statistic, expected[0])
    both = score(lazy, convert(Y), sample_weight=weights, per_target=True, **options)
    np.testing.assert_allclose(both.statistic, expected)


def test_coo_chunks_that_are_cut_into_columns(monkeypatch):
    monkeypatch.setattr("xfscore._state.dask_columns.TASK_ENTRIES", 48)
    X, y = np.random.default_rng(0).poisson(1.0, (24, 6)), np.arange(24) % 2
    lazy = da.from_array(X, chunks=(12, 6)).map_blocks(scipy.sparse.coo_matrix)
    expected = scipy.stats.kruskal(X[y == 0], X[y == 1]).statistic
    np.testing.assert_allclose(xfscore.kruskal(lazy, y, engine="portable").statistic, expected)
