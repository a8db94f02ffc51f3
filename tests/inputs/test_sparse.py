"""Sparse X gives the dense result, in any format and however its entries are stored."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import sparse
import torch

import xfscore
from tests import oracle
from tests.backends import engines_used, on
from tests.defaults import each_value
from tests.samples import (
    B_LABELS,
    ENGINES,
    KINDS,
    B,
    sample,
    weights_for,
)

SPARSE = on(lambda backend: backend.library != "strict" and backend.engine != "triton")
COMPRESSED = pytest.mark.parametrize("form", ["csr", "csc"])


def on_backend(backend, X):
    """A SciPy CSR, CSC or COO array in the backend's library, with its entries as they are."""
    if backend.library == "numpy":
        return X
    parts = X.coords if X.format == "coo" else (X.indptr, X.indices)
    if backend.library == "cupy":
        import cupyx.scipy.sparse

        data, first, second = map(backend.asarray, (X.data, *parts))
        arrays = (data, (first, second)) if X.format == "coo" else (data, second, first)
        return getattr(cupyx.scipy.sparse, f"{X.format}_matrix")(arrays, shape=X.shape)
    parts = [np.stack(parts).astype(np.int64)] if X.format == "coo" else parts
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "In beta state".
        return getattr(torch, f"sparse_{X.format}_tensor")(
            *map(backend.asarray, (*parts, X.data)), X.shape, check_invariants=False
        )


def score(backend, name, X, y, **options):
    return backend.score(oracle.function(name), on_backend(backend, X), y, **options)


def untidy(X, form):
    """X with each entry stored as two, one of them negative, with zeros, and in no order."""
    rng = np.random.default_rng(0)
    rows, columns = np.nonzero((X != 0) | (rng.random(X.shape) < 0.2))
    order = rng.permutation(2 * len(rows))
    data = np.append(X[rows, columns] + 2, np.full(len(rows), -2.0))[order]
    coordinates = np.tile([rows, columns], 2)[:, order].astype(np.int32)
    if form == "coo":
        return sp.coo_array((data, coordinates), X.shape)
    axis = form == "csc"
    line, across = coordinates[::-1] if axis else coordinates
    order = np.argsort(line, kind="stable")
    indptr = np.searchsorted(line[order], np.arange(X.shape[axis] + 1)).astype(np.int32)
    return getattr(sp, f"{form}_array")((data[order], across[order], indptr), X.shape)


def contents(X):
    parts = X.coords if X.format == "coo" else (X.indptr, X.indices)
    return [part.tobytes() for part in (X.data, *parts)]


@SPARSE
@each_value(name=oracle.SCORES, form=["csr", "csc", "coo"])
def test_every_score_of_duplicate_zero_and_unsorted_entries(backend, form, name):
    data = sample(30, 5, density=0.4)
    X = untidy(data.X, form)
    before = contents(X)
    data.check(name, score(backend, name, X, data.y))
    assert contents(X) == before


@pytest.mark.parametrize("flavour", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_scipy_format(form, flavour):
    data = sample(40, 8, density=0.4)
    result = xfscore.fscore(getattr(sp, f"{form}_{flavour}")(data.X), data.y)
    assert type(result) is np.ndarray
    data.check("fscore", result)


@pytest.mark.slow
@SPARSE
@COMPRESSED
@each_value(name=KINDS, size=[(60_001, 50, 3), (503, 6007, 20), (40, 7, 4)])
def test_weights_ignored_rows_and_omitted_entries(backend, form, name, size):
    n, d, classes = size
    data = sample(n, d, classes, density=0.35, missing=0.05)
    options = {"sample_weight": weights_for(n), "ignore_index": 1, "nan_policy": "omit"}
    X = sp.coo_array(data.X).asformat(form)
    data.check(name, score(backend, name, X, data.y, **options), **options)


@COMPRESSED
@each_value(name=KINDS, size=[(60_001, 50, 2), (5, 500_000, 2), (503, 6007, 20)])
def test_large_matrices_take_the_numba_engine(form, name, size):
    n, d, classes = size
    data = sample(n, d, classes, density=0.4)
    with engines_used() as used:
        data.check(name, oracle.function(name)(sp.coo_array(data.X).asformat(form), data.y))
    assert used == ["numba"]


@COMPRESSED
def test_a_large_untidy_matrix(form):
    data = sample(5003, 101, density=0.4)
    data.check("f_classif", xfscore.f_classif(untidy(data.X, form), data.y))


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize(
    ("dtype", "index"),
    [
        ("bool", "int32"),
        ("uint8", "int32"),
        ("int64", "int64"),
        ("float32", "int64"),
        ("g", "int32"),
    ],
)
def test_dtypes_of_values_and_indices(dtype, index, engine):
    data = sample(high=1 if dtype == "bool" else 255, density=0.4)
    X = sp.csr_array(data.array(dtype))
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    for part in (X.data, X.indices, X.indptr):
        part.flags.writeable = False
    data.check("fscore", xfscore.fscore(X, data.y, engine=engine))


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("dtype", ["bool", "uint8"])
def test_duplicates_add_up_as_they_do_in_toarray(dtype, engine):
    values = np.array([200, 100, 1, 2, 3]).astype(dtype)
    X = sp.csr_array((values, [0] * 5, [0, 2, 2, 3, 4, 4, 5]), (6, 1))
    oracle.assert_exact("fscore", xfscore.fscore(X, B_LABELS, engine=engine), X.toarray(), B_LABELS)


@pytest.mark.slow
@on(lambda backend: backend.library == "torch" and backend.engine != "triton")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.bool])
def test_narrow_sparse_tensors(backend, dtype):
    data = sample(high=1 if dtype == torch.bool else 200, density=0.4)
    X = on_backend(backend, sp.csr_array(data.X)).to(dtype)
    data.check("fscore", backend.score(xfscore.fscore, X, data.y))


@on(lambda backend: backend.library in ("numpy", "torch") and backend.engine != "triton")
@pytest.mark.parametrize(("shape", "lead"), [((24,), 1), ((24, 2, 3), 1), ((4, 6, 5), 2)])
def test_other_than_two_axes(backend, shape, lead):
    data = sample(24, int(np.prod(shape[lead:])), density=0.5)
    X = sp.coo_array(data.X.reshape(shape))
    result = score(backend, "fscore", X, data.y.reshape(shape[:lead]))
    assert result.shape == (shape[lead:] or (1,))
    data.check("fscore", result.reshape(-1))


@SPARSE
@each_value(name=oracle.SCORES, form=["csr", "csc"])
def test_a_matrix_without_entries(backend, form, name):
    result = score(backend, name, sp.coo_array((6, 3)).asformat(form), B_LABELS)
    oracle.assert_exact(name, result, np.zeros((6, 3)), B_LABELS)


@pytest.mark.slow
@SPARSE
@COMPRESSED
def test_constant_and_perfect_columns_are_exact(backend, form):
    y = np.array([0, 0, 0, 1, 1, 1, 1])
    X = sp.coo_array(np.stack([np.full(7, 0.3), 0.1 + 0.6 * y, 0.7 * y], axis=1)).asformat(form)
    statistic, pvalue = score(backend, "f_classif", X, y)
    assert (statistic.tolist(), pvalue.tolist()) == ([0, np.inf, np.inf], [1, 0, 0])
    assert score(backend, "r_regression", X, y)[0] == 0


@SPARSE
@COMPRESSED
@each_value(name=["chi2", "f_classif", "r_regression"], n=[100_003, 40], weighted=[False, True])
def test_columns_stored_in_full_around_a_large_mean(backend, form, name, n, weighted):
    data = sample(n, 6, missing=0.05 * weighted)
    data.small[:, :2] += [1e9, 1e4]
    data.small[data.labels == 1, 2] += 1e9
    data.small[1:, 3] += 1e9
    options = {"sample_weight": weights_for(n), "nan_policy": "omit"} if weighted else {}
    X = sp.coo_array(data.X).asformat(form)
    data.check(name, score(backend, name, X, data.y, **options), **options)


@SPARSE
@COMPRESSED
def test_faulty_values_are_refused_or_propagated(backend, form):
    X = np.hstack([B, B, B])
    X[1, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*column 2"):
        score(backend, "fscore", sp.coo_array(X).asformat(form), B_LABELS)
    result = score(
        backend, "fscore", sp.coo_array(X).asformat(form), B_LABELS, nan_policy="propagate"
    )
    np.testing.assert_allclose(result, [4, 4, np.nan])
    X[1, 2] = -1
    with pytest.raises(ValueError, match="negative in column 2"):
        score(backend, "chi2", sp.coo_array(X).asformat(form), B_LABELS)


@SPARSE
def test_a_value_stored_twice(backend):
    X = sp.csr_array(([1.0, 2, 1, 2, 5, 6, 7], [0] * 7, [0, 1, 2, 4, 5, 6, 7]), (6, 1))
    assert score(backend, "f_classif", X, B_LABELS).statistic == pytest.approx([24])
    assert X.data.tolist() == [1, 2, 1, 2, 5, 6, 7]


@SPARSE
def test_a_stored_zero_is_absent(backend):
    X = sp.csc_array(([0.0, 2], [0, 1], [0, 2]), (3, 1))
    assert score(backend, "document_frequency", X, None).tolist() == [1]


def test_more_cells_than_memory_could_hold():
    n, d = 200_000, 1_000_000
    X = sp.csr_array((np.ones(n), np.arange(n) % 2 * (d - 1), np.arange(n + 1)), (n, d))
    result = xfscore.text.chi_square(X, np.arange(n) % 2)
    assert result[[0, -1]] == pytest.approx([n, n])
    assert not result[1:-1].any()


@ENGINES
@COMPRESSED
@pytest.mark.parametrize("index", [-1, 6])
def test_an_index_outside_the_matrix_is_refused(form, engine, index):
    X = sp.coo_array(np.tile(B, 6)).asformat(form)
    X.indices[5] = index
    with pytest.raises(ValueError, match="outside its shape"):
        xfscore.fscore(X, B_LABELS, engine=engine)


def test_complex_entries_are_refused():
    with pytest.raises(TypeError, match="complex"):
        xfscore.fscore(sp.csr_array(B + 1j), B_LABELS)


FULL = np.tile(B, 4)


def assert_malformed(X, y=B_LABELS):
    with pytest.raises(ValueError, match=r"malformed sparse array|outside its shape"):
        xfscore.fscore(X, y)


def changed(values, position, value):
    values = np.array(values)
    values[..., position] = value
    return values


# Each takes index pointers, indices and values, whose last axis runs over the entries.
DAMAGE = {
    "short pointers": lambda p, i, v: (p[..., :-1], i, v),
    "no pointers": lambda p, i, v: (p[..., :0], i, v),
    "long pointers": lambda p, i, v: (np.append(p, p[..., -1:], -1), i, v),
    "pointers from one": lambda p, i, v: (changed(p, 0, 1), i, v),
    "descending pointers": lambda p, i, v: (changed(p, 1, 10**6), i, v),
    "pointers beyond the entries": lambda p, i, v: (changed(p, -1, 10**6), i, v),
    "few indices": lambda p, i, v: (p, i[..., :1], v),
    "few values": lambda p, i, v: (p, i, v[:1]),
    "negative index": lambda p, i, v: (p, changed(i, 1, -1), v),
    "large index": lambda p, i, v: (p, changed(i, 1, 10**6), v),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "build",
    [
        sp.csr_array,
        sp.csc_matrix,
        lambda X: sp.bsr_array(X, blocksize=(2, 2)),
        lambda X: sp.csr_array(X[:, 0]),
        sparse.GCXS.from_numpy,
    ],
    ids=["csr", "csc", "bsr", "one axis", "gcxs"],
)
def test_damaged_compressed_arrays_are_refused(build, damage):
    X = build(FULL)
    X.indptr, X.indices, X.data = DAMAGE[damage](X.indptr, X.indices, X.data)
    assert_malformed(X)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "bsc"])
@pytest.mark.parametrize("batches", [(), (2,)])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_damaged_compressed_tensors_are_refused(form, damage, batches, requires_grad):
    layout, y = getattr(torch, f"sparse_{form}"), np.tile(B_LABELS, (*batches, 1))
    X = torch.tensor(FULL).expand(*batches, 6, 4).contiguous()
    X = X.to_sparse(layout=layout, blocksize=(2, 2) if form[0] == "b" else None)
    assert xfscore.fisher_score(X, y).tolist() == pytest.approx([6] * 4)
    by_row = form[-1] == "r"
    parts = (X.crow_indices(), X.col_indices()) if by_row else (X.ccol_indices(), X.row_indices())
    parts = DAMAGE[damage](*(part.numpy() for part in (*parts, X.values())))
    X = torch.sparse_compressed_tensor(
        *map(torch.tensor, parts), X.shape, layout=layout, check_invariants=False
    )
    assert_malformed(X.requires_grad_(requires_grad), y)


@pytest.mark.parametrize("shape", [(6, 4), (6, 2, 2)])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("index", [-1, 6, 10**9])
def test_coordinates_outside_the_shape_are_refused(shape, axis, index):
    X, other = sp.coo_array(FULL.reshape(shape)), sparse.COO.from_numpy(FULL.reshape(shape))
    X.coords[axis][3] = other.coords[axis, 3] = index
    parts = torch.tensor(np.array(X.coords)), torch.tensor(X.data)
    for damaged in (X, other, torch.sparse_coo_tensor(*parts, shape, check_invariants=False)):
        assert_malformed(damaged)


def test_a_tensor_that_only_claims_to_be_coalesced_is_refused():
    coordinates, values = [[5, 0, 3], [0, 0, 0]], [1.0, 2, 3]
    assert_malformed(
        torch.sparse_coo_tensor(coordinates, values, check_invariants=False, is_coalesced=True)
    )


@pytest.mark.parametrize("form", ["coo", "dia", "lil"])
def test_values_that_lack_their_indices_are_refused(form):
    X = sp.coo_array(FULL).asformat(form)
    X.data = np.concatenate([X.data, X.data])
    assert_malformed(X)


def test_indices_of_a_narrow_or_wrong_type():
    data = sample(400, 7)
    X = sp.csr_array(data.X)
    X.indices = X.indices.astype(np.uint8)  # Too narrow for the pointers.
    data.check("fscore", xfscore.fscore(X, data.y))
    X.indices = X.indices.astype(float)
    assert_malformed(X, data.y)
