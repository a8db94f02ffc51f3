"""The shortcuts that spare waits give what the long way gives, and refuse what it refuses."""

import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import xfscore
from tests import oracle
from tests.backends import on
from tests.samples import sample
from tests.stats.streams import bits
from xfscore import _engines
from xfscore._core.arrays import HOST, place_of, to_host, to_host_together
from xfscore._inputs import device_labels
from xfscore._inputs.known_classes import KnownClasses

on_any_engine = on(lambda b: b.library != "strict" and b.device != "cpu" and b.engine == "portable")
on_triton = on(lambda backend: backend.engine == "triton")


@on_any_engine
def test_arrays_of_any_dtype_and_layout_travel_together(backend):
    wanted = [np.array([True, False, True]), np.arange(6.0).reshape(2, 3), np.arange(3, dtype="i2")]
    flags, matrix, short = map(backend.asarray, wanted)
    received = to_host_together(flags, matrix.T, 2.5, matrix[1:, 1], short.max(), short[:0])
    expected = wanted[0], wanted[1].T, 2.5, [4.0], np.int16(2), wanted[2][:0]
    for actual, values in zip(received, expected, strict=True):
        np.testing.assert_array_equal(actual, values, strict=True)


@on_any_engine
@given(
    rows=st.lists(
        st.tuples(st.sampled_from([-128, -100, -1, 0, 1, 2, 65535]), st.sampled_from([0, 0.5, 3])),
        min_size=1,
    ),
    ignored=st.sampled_from([None, -100, 0]),
    weighted=st.booleans(),
    dtype=st.sampled_from([np.int32, np.int64, np.float32]),
)
def test_the_survey_of_labels(backend, rows, ignored, weighted, dtype):
    y, weights = np.array(rows).T
    y, weights = y.astype(dtype), weights.copy() if weighted else np.ones(len(y))
    counts, labels = (weights > 0) & (y != ignored), backend.asarray(y)
    given_weights = backend.asarray(weights) if weighted else None
    found = device_labels.survey(labels, given_weights, ignored, place_of(labels))
    if not counts.any():
        assert found is None
        return
    classes = np.unique(y[counts])
    assert repr(found.classes) == repr(classes.tolist())
    assert to_host(found.codes).tolist() == np.where(counts, classes.searchsorted(y), -1).tolist()
    assert (found.rows, found.weight) == (counts.sum(), weights[counts].sum())


@on_any_engine
@pytest.mark.parametrize("label", [-130, -129, 65536, 2**40, -(2**63), 0.5])
def test_labels_beyond_the_table(backend, label):
    data = sample()
    y = backend.asarray(np.where(data.y == 1, label, data.y))
    data.check("fscore", backend.score(xfscore.fscore, data.X, y))


@given(
    classes=st.sets(st.integers(-3, 3) | st.sampled_from([1 - 2**62, 2**62 - 1]), min_size=1),
    ignored=st.sampled_from([None, -4, 4, -100]),
)
def test_the_codes_of_known_classes(classes, ignored):
    y, n_classes = [*range(-101, 6), *classes, -(2**63), 2**63 - 1], len(classes)
    codes = {label: code for code, label in enumerate(sorted(classes))} | {ignored: n_classes}
    rows = KnownClasses.of(classes, ignored).at(HOST).encode(np.array(y), None)
    assert rows.codes.tolist() == [codes.get(label, n_classes + 1) for label in y]


@on_triton
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("nan_policy", ["raise", "propagate"])
def test_an_update_names_the_row_of_a_bad_target(backend, fault, nan_policy):
    X, y = backend.asarray(sample(9, 2).X), np.arange(9.0)
    stats = xfscore.RegressionStats(nan_policy=nan_policy).update(X, backend.asarray(y))
    before, y[4] = bits(stats), fault
    with pytest.raises(ValueError, match="y is NaN, null or infinite in row 4"):
        stats.update(X, backend.asarray(y))
    assert bits(stats) == before


@on_triton
@pytest.mark.parametrize("n_classes", [2, 50])
@pytest.mark.parametrize("inference", [False, True])
def test_a_deferred_batch_is_in_or_out_whole(backend, monkeypatch, n_classes, inference):
    data = sample(24, 2, classes=2)
    X, y = backend.asarray(data.X), backend.asarray(data.y)
    with torch.inference_mode(inference):
        first = map(backend.asarray, (data.X[:12], data.y[:12]))
        stats = xfscore.ClassStats(classes=range(n_classes)).update(*first)
    early, add = copy.copy(stats), _engines.add_in_place

    def add_and_exit(*arguments):
        add(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(_engines, "add_in_place", add_and_exit)
        for rows in (slice(12, 13), slice(13, 24)):
            with pytest.raises(SystemExit):
                stats.update(X[rows] + 100, y[rows])
    copies = [copy.copy(stats), pickle.loads(pickle.dumps(stats)), early]
    data.check("fscore", backend.result(stats.update(X[12:], y[12:]).fscore()))
    for other in copies:
        oracle.assert_exact("fscore", backend.result(other.fscore()), data.X[:12], data.y[:12])


@on(lambda backend: (backend.library, backend.engine) == ("torch", "triton"))
def test_a_deferred_batch_of_channels_last_images(backend, monkeypatch):
    monkeypatch.setattr(xfscore._inputs.dense, "BLOCK_ENTRIES", 0)
    data, stats = sample(24, 8, classes=2), xfscore.ClassStats(classes=range(15))
    images = backend.asarray(data.X).view(24, 2, 2, 2).contiguous(memory_format=torch.channels_last)
    for rows in (slice(20), slice(20, 24)):
        stats.update(images[rows], backend.asarray(data.y[rows]))
    data.check("fscore", backend.result(stats.fscore()).ravel())
