"""The same bits at any thread count, from any thread, and after a fork."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import xfscore
from tests import oracle
from tests.backends import on
from tests.samples import KINDS, interpreted

FORMS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "table": lambda X: pd.DataFrame(X).astype({0: "Float64"}),
    "csr": sp.csr_array,
    "csc": sp.csc_array,
}
SHAPES = pytest.mark.parametrize(("n", "d"), [(120_001, 19), (2003, 1100)])


def noise(n, d):
    """Values whose sums round differently in every order, around means of many sizes."""
    rng = np.random.default_rng(0)
    X = rng.random((n, d)) + np.resize([0, 0, 0, 3, 40, 1e6, 0], d)
    return X, rng.integers(0, 3, n)


def bits(result):
    return np.array(result).tobytes()


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_the_same_bits_at_any_thread_count(request, form, name, n, d):
    X, y = noise(n, d)
    X, results = FORMS[form](X), set()
    request.addfinalizer(lambda: xfscore.set_num_threads(None))
    for threads in (1, 2, 7, 64):
        xfscore.set_num_threads(threads)
        results.add(bits(oracle.function(name)(X, y)))
    assert len(results) == 1


def assert_ties(result, picks):
    for part in result if isinstance(result, tuple) else [result]:
        part = np.asarray(part)
        for pick in set(picks):
            assert np.ptp(part[..., picks == pick], axis=-1).max() == 0


def copies(n, d):
    X, y = noise(n, 7)
    picks = np.random.default_rng(0).integers(0, 7, d)
    return X.take(picks, axis=1), y, picks


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_identical_columns_of_a_large_input_tie(form, name, n, d):
    X, y, picks = copies(n, d)
    assert_ties(oracle.function(name)(FORMS[form](X), y), picks)


@on(lambda backend: backend.engine != "portable")
def test_identical_columns_tie_in_their_moments(backend):
    X, y, picks = copies(120, 77)
    stats = xfscore.ClassStats(engine=backend.engine).update(backend.asarray(X), y)
    assert_ties((backend.result(stats.mean), backend.result(stats.variance)), picks)


# Under the interpreter the formulas run in torch on the CPU, which sums its last columns in another
# order. Outside the tests, CPU tensors go through NumPy.
@on(lambda backend: backend.engine != "portable" and not interpreted(backend))
@pytest.mark.parametrize("name", oracle.SCORES)
def test_identical_columns_tie_in_every_score(backend, name):
    X, _, picks = copies(120, 77)
    assert_ties(backend.score(oracle.function(name), X * (X % 1 > 0.3), np.arange(120) % 12), picks)


@pytest.mark.parametrize("name", ["fscore", "f_classif", "chi2", "information_gain"])
@pytest.mark.parametrize(("classes", "d"), [(40, 2 * 1638 + 1), (512, 257), (16, 8193)])
def test_identical_columns_tie_across_the_blocks_of_a_formula(name, classes, d):
    X, _, picks = copies(3 * classes, d)
    X = X * (X % 1 > 0.3)
    assert_ties(oracle.function(name)(X, np.arange(len(X)) % classes), picks)


def all_scores(X, y):
    return [bits(oracle.function(name)(X, y)) for name in KINDS]


def test_calls_from_many_threads():
    X, y = noise(30_000, 70)
    inputs = [(X, y), (X[:100], y[:100]), (X.T.copy().T, y), (sp.csr_array(X - X % 0.5), y)]
    expected = [all_scores(*arguments) for arguments in inputs]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(all_scores, *zip(*inputs * 4, strict=True))) == expected * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_calls_after_a_fork_while_other_threads_are_scoring():
    X, y = noise(30_000, 70)
    expected = all_scores(X, y)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(all_scores, X, y) for _ in range(6)]
        child = context.Process(target=lambda: results.put(all_scores(X, y)), daemon=True)
        child.start()
    try:
        assert results.get(timeout=120) == expected
    finally:
        child.kill()
        child.join()
    assert [future.result() for future in running] == [expected] * 6


def test_numpy_error_settings_neither_matter_nor_change():
    X, y = noise(600, 4000)
    X[:, 0], X[:, 1], X[::2, 2] = 0, y, X[::2, 2] * 1e-200
    expected = all_scores(X, y), all_scores(X[:, :5], y)
    with np.errstate(all="raise"):
        assert (all_scores(X, y), all_scores(X[:, :5], y)) == expected
        assert set(np.geterr().values()) == {"raise"}


def test_a_result_is_the_callers_to_change():
    stats = xfscore.CountStats().update([[1, 2], [3, 0]], None)
    for method in (stats.term_frequency, stats.document_frequency):
        before = method().tolist()
        method()[:] = -1
        assert method().tolist() == before
