"""X is never written to, densified or copied whole."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch

import xfscore
from tests import oracle
from tests.samples import (
    ENGINES,
    KINDS,
    peak_bytes,
    sample,
    weights_for,
)
from xfscore._core.arrays import to_host

N, D = 40_000, 512


@pytest.fixture(autouse=True)
def _two_threads(monkeypatch):
    # Each thread holds a block of its own.
    monkeypatch.setenv("OMP_NUM_THREADS", "2")


@pytest.fixture(scope="module")
def large():
    data = sample(N, D, 4)
    X = data.X
    X.flags.writeable = False
    return data, X


def columns_of(X):
    return {f"x{j}": column for j, column in enumerate(np.asfortranarray(X).T)}


# Forms that are read in place may take a tenth of X; the others a few blocks for each thread.
IN_PLACE = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "tensor": lambda X: torch.from_numpy(X.copy()),
    "bfloat16 tensor": lambda X: torch.from_numpy(X.copy()).bfloat16(),
    "channels last": lambda X: (
        X.reshape(N, 8, 8, 8).transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
    ),
    "pandas": pd.DataFrame,
}
IN_BLOCKS = {
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "masked": np.ma.masked_invalid,
    "cropped": lambda X: np.pad(X.reshape(N, 8, 64), [(0, 0), (0, 0), (0, 1)])[..., :-1],
    "pandas in pieces": lambda X: pd.DataFrame(columns_of(X), copy=False),
    "pandas mixed": lambda X: pd.DataFrame(X).astype({0: "int8", 1: "float32"}),
    "pandas nullable": lambda X: pd.DataFrame(X).astype({0: "Int64"}),
    "polars": lambda X: pl.DataFrame(columns_of(X)),
    "arrow": lambda X: pa.table(columns_of(X)),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", IN_PLACE | IN_BLOCKS)
def test_no_form_of_x_is_copied(large, form):
    data, X = large
    converted, y = (IN_PLACE | IN_BLOCKS)[form](X), data.y
    limit = 0.1 * getattr(converted, "nbytes", X.nbytes) if form in IN_PLACE else 0.15 * X.nbytes
    assert peak_bytes(lambda: xfscore.fscore(converted, y)) < limit
    data.check("fscore", np.asarray(xfscore.fscore(converted, y)).reshape(-1))


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("name", KINDS)
def test_no_option_copies_x(large, name, engine):
    data, X = large
    options = {"sample_weight": weights_for(N), "ignore_index": 0, "nan_policy": "omit"}
    function, y = oracle.function(name), data.y
    assert peak_bytes(lambda: function(X, y, engine=engine, **options)) < 0.1 * X.nbytes


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("name", [*KINDS, "information_gain"])
def test_a_canonical_sparse_matrix_is_not_copied(form, name):
    data = sample(10_000, 1000, density=0.4)
    X, y = form(data.X), data.y
    assert peak_bytes(lambda: oracle.function(name)(X, y)) < 0.1 * (
        X.data.nbytes + X.indices.nbytes
    )


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("options", [{}, {"nan_policy": "omit", "ignore_index": 0}])
def test_the_arguments_are_left_as_they_were(backend, name, options):
    data = sample(missing=0.1 * bool(options))
    y = data.y * 1.0 if name == "r_regression" else data.y
    originals = data.X + 1000, y, weights_for(40)
    X, y, weights = arguments = [backend.asarray(array.copy()) for array in originals]
    backend.score(oracle.function(name), X, y, sample_weight=weights, **options)
    for argument, original in zip(arguments, originals, strict=True):
        np.testing.assert_array_equal(to_host(argument), original)


def test_a_stray_class_does_not_copy_an_unsorted_matrix():
    rng, n = np.random.default_rng(0), 20_000
    indices = (np.arange(99, -1, -1) * 4 + rng.integers(0, 4, (n, 100))).astype(np.int32)
    starts = np.arange(n + 1, dtype=np.int32) * 100
    X = sp.csr_array((rng.random(n * 100), indices.ravel(), starts), shape=(n, 400))
    y = np.arange(n) % 2
    y[0] = 2
    expected = oracle.two_pass("f_classif", X.toarray(), y, np.ones(n))
    oracle.assert_close("f_classif", xfscore.f_classif(X, y), expected, n)
    assert peak_bytes(lambda: xfscore.f_classif(X, y)) < X.data.nbytes / 4
