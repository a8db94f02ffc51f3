"""Dense arrays: dtypes, layouts, shapes and NumPy's special kinds."""

from array import array
from collections import deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse
import scipy.stats
import torch

import xfscore
from tests import oracle
from tests.backends import engines_used, on
from tests.defaults import INTERPRETER_IS_SLOW, each_value, slow
from tests.samples import (
    B_LABELS,
    ENGINES,
    KINDS,
    QUICK_BACKENDS,
    B,
    sample,
    weights_for,
)

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
# One that is converted whole, and two that are read in blocks.
SIZES = pytest.mark.parametrize(("n", "d"), [(40, 7), (70_001, 19), (301, 4100)])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, "float16", "float32", "float64"])
def test_every_dtype_is_read_over_its_whole_range(backend, dtype):
    rng, y = np.random.default_rng(0), np.arange(30) % 3
    if dtype in INTEGERS:
        X = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (30, 19), dtype, endpoint=True)
        if not backend.has_float64 and X.itemsize == 8:
            X = X >> 16
    else:
        X = rng.random((30, 19)) < 0.5 if dtype == "bool" else rng.normal(size=(30, 19))
        X = X.astype(dtype)
    for layout in (X, np.asfortranarray(X)):
        result = backend.score(xfscore.f_classif, layout, y)
        oracle.assert_exact("f_classif", result, X, y, backend.tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32"])
def test_long_rows_of_other_dtypes(dtype):
    data = sample(2003, 601, high=255)
    data.check("f_classif", xfscore.f_classif(data.array(dtype), data.y))


@pytest.mark.slow
@on(lambda backend: backend.library == "torch")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_with_subnormals_and_nan(backend, dtype):
    info, y = torch.finfo(dtype), np.arange(24) % 2
    scales = torch.tensor([info.smallest_normal / 16, 1.0, info.max / 8])
    X = (torch.randn(24, 3, generator=torch.Generator().manual_seed(0)) * scales).to(dtype)
    X[5, 1] = torch.nan
    result = backend.score(xfscore.fscore, X.to(backend.device), y, nan_policy="propagate")
    expected = oracle.exact("fscore", X.double().numpy(), y)
    oracle.assert_close("fscore", result, np.where([True, False, True], expected, np.nan), 24)


def spaced(X):
    wide = np.full((2 * len(X), 3 * X.shape[1]), np.nan)
    wide[::2, ::3] = X
    return wide[::2, ::3]


def inside(X):
    return np.pad(X, 3, constant_values=np.nan)[3:-3, 3:-3]


def unaligned(X):
    shifted = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    shifted[...] = X
    return shifted


def in_records(X):
    records = np.zeros(X.shape, [("flag", "u1"), ("value", X.dtype)])
    records["value"] = X
    return records["value"]


LAYOUTS = {
    "column-major": np.asfortranarray,
    "spaced": spaced,
    "inside": inside,
    "column-major inside": lambda X: inside(X.T.copy()).T,
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "reversed columns": lambda X: X[:, ::-1].copy()[:, ::-1],
    "reversed column-major": lambda X: np.asfortranarray(X[::-1, ::-1])[::-1, ::-1],
    "unaligned": unaligned,
    "field of records": in_records,
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "byte-swapped column-major": lambda X: X.astype(X.dtype.newbyteorder(), order="F"),
    "long double": lambda X: X.astype(np.longdouble),
    "unmasked": np.ma.masked_array,
    "masked column-major": lambda X: np.ma.masked_invalid(np.asfortranarray(X)),
}


@ENGINES
@each_value(layout=LAYOUTS, size=[(70_001, 19), (301, 4100), (40, 7)])
def test_read_only_layouts(layout, size, engine):
    n, d = size
    data = sample(n, d)
    X = LAYOUTS[layout](data.X)
    X.flags.writeable = False
    with engines_used() as used:
        data.check("f_classif", xfscore.f_classif(X, data.y, engine=engine))
    assert used == [engine]


@pytest.mark.parametrize("name", [KINDS[0], *map(slow, KINDS[1:])])
@each_value(
    layout=["column-major", "byte-swapped", "masked column-major"], size=[(70_001, 19), (301, 4100)]
)
def test_options_follow_the_blocks(name, layout, size):
    n, d = size
    data = sample(n, d, 4, missing=0.1)
    options = {"sample_weight": weights_for(n), "ignore_index": 1, "nan_policy": "omit"}
    data.check(name, oracle.function(name)(LAYOUTS[layout](data.X), data.y, **options), **options)


@ENGINES
def test_broadcast_arrays(engine):
    columns = np.broadcast_to(B, (6, 50_000))
    np.testing.assert_allclose(xfscore.fscore(columns, B_LABELS, engine=engine), 4, rtol=1e-12)
    rows = np.broadcast_to([0.1, 0.7, 3], (60_000, 3))
    assert xfscore.fscore(rows, np.arange(60_000) % 2, engine=engine).tolist() == [0, 0, 0]


@ENGINES
@pytest.mark.parametrize("order", ["C", "F"])
def test_memory_mapped(tmp_path, order, engine):
    data = sample(9001, 130)
    np.save(tmp_path / "X.npy", np.asarray(data.X, order=order))
    np.save(tmp_path / "y.npy", data.y)
    X, y = (np.load(tmp_path / name, mmap_mode="r") for name in ("X.npy", "y.npy"))
    result = xfscore.fscore(X, y, engine=engine)
    assert type(result) is np.ndarray
    data.check("fscore", result)


@ENGINES
@SIZES
@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_masked_entries_count_as_nan(n, d, dtype, engine):
    data = sample(n, d, missing=0.1)
    X = np.ma.masked_array(np.nan_to_num(data.X, nan=-99).astype(dtype), np.isnan(data.X))
    result = xfscore.fisher_score(X, data.y, nan_policy="omit", engine=engine)
    assert type(result) is np.ndarray
    data.check("fisher_score", result)
    with pytest.raises(ValueError, match=r"NaN.*columns"):
        xfscore.fisher_score(X, data.y, engine=engine)


def test_masked_objects_are_not_looked_at():
    X = np.ma.masked_equal(np.array([1, 2, 3, "?", 5, 6, 7], object), "?")
    assert xfscore.fscore(X, [0, 0, 0, 0, 1, 1, 1], nan_policy="omit") == pytest.approx([4])


def test_numpy_matrix():
    with pytest.warns(PendingDeprecationWarning):
        X, y = np.matrix(B), np.matrix(B_LABELS).T
    result = xfscore.fscore(X, y)
    assert type(result) is np.ndarray
    assert result == pytest.approx([4])


@pytest.mark.parametrize(
    "X",
    [
        [[1], [2], [3], [5], [6], [7]],
        ((1,), (2.0,), (3,), (5,), (6,), (7,)),
        [1, 2, 3, 5, 6, 7],
        list(B),
        deque(B),
        array("d", B[:, 0]),
        memoryview(B[:, 0].copy()),
        list(torch.tensor(B)),
        [[True], [Decimal(2)], [Fraction(3)], [np.float32(5)], [6], [7.0]],
        [[value * 10**30] for value in (1, 2, 3, 5, 6, 7)],
    ],
)
def test_nested_lists_give_numpy(X):
    result = xfscore.fscore(X, B_LABELS.tolist())
    assert (type(result), result.dtype) == (np.ndarray, np.float64)
    assert result == pytest.approx([4])


@pytest.mark.parametrize(("n", "d"), [(40, 7), (20_001, 19)])
def test_none_among_objects_counts_as_nan(n, d):
    data = sample(n, d, missing=0.1)
    X = np.where(np.isnan(data.X), None, data.array(object))
    data.check("fscore", xfscore.fscore(X, data.y, nan_policy="omit"))


@pytest.mark.parametrize(
    ("X", "named"),
    [
        (B + 1j, "complex"),
        (torch.tensor(B + 1j), "complex"),
        (B.astype(str), "U"),
        (B.astype(bytes), "S"),
        (B.astype(int).astype("datetime64[D]"), "datetime64"),
        (B.astype(int).astype("timedelta64[s]"), "timedelta64"),
        (np.array([1, 2, 3, 5, 6, "7"], object), "str"),
        (np.array([1, 2, 3, 5, 6, 7j], object), "complex"),
        (np.array([1, 2, 3, 5, 6, np.complex128(7j)], object), "complex"),
        (np.array([1, 2, 3, 5, 6, np.timedelta64(7, "s")], object), "timedelta64"),
        ([{}] * 6, "dict"),
    ],
)
def test_other_than_real_numbers_are_refused(X, named):
    with pytest.raises(TypeError, match=f"X must hold real numbers.*{named}"):
        xfscore.fscore(X, B_LABELS)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3]] * 3, "rectangular"),
        (3.0, "single value"),
        (np.empty((6, 0)), "no features"),
        (np.empty((6, 2, 0)), "no features"),
    ],
)
def test_what_is_no_matrix_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        xfscore.fscore(X, B_LABELS)


@INTERPRETER_IS_SLOW
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    ("x_shape", "y_shape", "result_shape"),
    [
        ((12,), (12,), (1,)),
        ((12,), (12, 1), (1,)),
        ((12, 1), (12, 1), (1,)),
        ((12, 5), (12, 1), (5,)),
        ((12, 2, 3, 4), (12,), (2, 3, 4)),
        ((12, 2, 3), (12, 1), (2, 3)),
        ((12, 1, 3), (12,), (1, 3)),
        ((12, 1, 3), (12, 1), (3,)),
        ((3, 4, 5), (3, 4), (5,)),
        ((4, 4, 4), (4, 4), (4,)),
        ((1, 12, 5), (1, 12), (5,)),
        ((2, 3, 2, 4, 2), (2, 3, 2), (4, 2)),
    ],
)
def test_y_takes_the_leading_axes(backend, name, x_shape, y_shape, result_shape):
    data = sample(np.prod(y_shape), np.prod(result_shape), 2)
    weights = weights_for(len(data.y)) + 1
    X, y = data.X.reshape(x_shape), data.y.reshape(y_shape)
    result = backend.score(oracle.function(name), X, y, sample_weight=weights.reshape(y_shape))
    expected = data.expected(name, weights).reshape(result_shape)
    oracle.assert_close(name, result, expected, y.size, backend.tolerance)


def stored_as(X, axes):
    """X's values, with its axes in the given order in memory."""
    return X.transpose(axes).copy().transpose(np.argsort(axes))


ND_LAYOUTS = {
    "contiguous": lambda X: X,
    "channels last": lambda X: stored_as(X, (0, 2, 3, 1)),
    "last two swapped": lambda X: stored_as(X, (0, 1, 3, 2)),
    "time first": lambda X: stored_as(X, (1, 0, 2, 3)),
    "column-major": np.asfortranarray,
    "cropped": lambda X: np.pad(X, 1, constant_values=np.nan)[1:-1, 1:-1, 1:-1, 1:-1],
    "shifted tokens": lambda X: np.concatenate([X, X[:, :1] * np.nan], axis=1)[:, :-1],
}


@QUICK_BACKENDS
@each_value(layout=ND_LAYOUTS, lead=[1, 2, 3])
def test_large_activations_in_any_layout(backend, layout, lead):
    shape = 61, 23, 29, 31
    data = sample(np.prod(shape[:lead]), np.prod(shape[lead:]))
    X, y = ND_LAYOUTS[layout](data.X.reshape(shape)), data.y.reshape(shape[:lead])
    result = backend.score(xfscore.fisher_score, X, y, per_class=True, signed=True)
    assert result.shape == (3, *shape[lead:])
    data.check("fisher_score", result.reshape(3, -1), per_class=True, signed=True)


@pytest.mark.parametrize("lead", [1, 2, 3])
@pytest.mark.parametrize("layout", ["channels last", "time first", "cropped"])
@pytest.mark.parametrize("shape", [(9, 3, 2, 4), (61, 23, 29, 31)])
def test_masked_activations_in_any_layout(shape, layout, lead):
    data = sample(np.prod(shape[:lead]), np.prod(shape[lead:]), missing=0.1)
    X = np.ma.masked_invalid(ND_LAYOUTS[layout](data.X.reshape(shape)), copy=False)
    result = xfscore.fisher_score(X, data.y.reshape(shape[:lead]), nan_policy="omit")
    assert result.shape == shape[lead:]
    data.check("fisher_score", result.reshape(-1))


@QUICK_BACKENDS
def test_whole_columns_that_are_copied_keep_their_features(backend):
    """The rows do not flatten, and the features lie in another order. All fit one load."""
    shape, rng = (40, 300, 3, 4), np.random.default_rng(0)
    X, y = stored_as(rng.normal(size=shape), (1, 0, 3, 2)), rng.integers(0, 2, shape[:2])
    flat, is_one = X.reshape(-1, 12), y.ravel() == 1
    wins = scipy.stats.mannwhitneyu(flat[is_one], flat[~is_one]).statistic
    expected = wins / (is_one.sum() * (~is_one).sum())
    X, y = backend.asarray(X), backend.asarray(y)
    np.testing.assert_allclose(backend.result(xfscore.auc(X, y)).ravel(), expected, rtol=1e-4)
    information = backend.result(xfscore.mutual_info(X, y, adjusted=False)).ravel()
    of_flat = xfscore.mutual_info(flat, is_one, adjusted=False)
    np.testing.assert_allclose(information, of_flat, atol=1e-6)


@pytest.mark.parametrize("layout", ND_LAYOUTS)
def test_nan_in_activations_is_named_by_its_position(layout):
    X = np.ones((40, 16, 20, 30))
    X[7, 3, 11, 2] = np.nan
    with pytest.raises(ValueError, match=r"column \(3, 11, 2\)"):
        xfscore.fscore(ND_LAYOUTS[layout](X), np.arange(40) % 2)


def test_tensors_with_lazy_negation_or_a_graph():
    negated = torch.tensor(B * 1j).conj().imag
    assert negated.is_neg()
    for engine in (None, "portable"):
        signed = xfscore.fscore(negated, B_LABELS, per_class=True, signed=True, engine=engine)
        assert signed[:, 0].tolist() == pytest.approx([4, -4])
        result = xfscore.f_classif(torch.nn.Parameter(torch.tensor(B)), B_LABELS, engine=engine)
        assert type(result.statistic) is torch.Tensor
        assert not result.statistic.requires_grad
        assert result.statistic.tolist() == pytest.approx([24])


class Endless(torch.utils.data.Dataset):
    def __len__(self):
        return 10**12

    def __getitem__(self, row):
        raise AssertionError("An unknown container must not be read.")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (Endless(), r"Endless.*update"),
        (torch.utils.data.DataLoader(Endless()), r"torch\.DataLoader.*update"),
        ((row for row in B), r"generator.*Collect its rows"),
        ({"x": B[:, 0]}, r"dict.*X\[key\].*table"),
        ("data.npy", r"str.*file"),
        (Path("data.npy"), r"Path.*file"),
        (pyarrow.dataset.dataset(pa.table({"x": B[:, 0]})), r"Dataset.*X\.to_table\(\)"),
        (pl.LazyFrame({"x": B[:, 0]}), r"LazyFrame.*collect\(\)"),
        (list(scipy.sparse.csr_matrix(B)), r"list of csr_matrix.*vstack"),
        (torch.nested.nested_tensor([B[:2], B[2:]], layout=torch.jagged), r"nested.*torch\.cat"),
        (object(), r"type object.*Pass an array"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_unknown_container_is_refused_unread(X, message):
    with pytest.raises(TypeError, match=message):
        xfscore.fscore(X, B_LABELS)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
def test_errors_name_a_nested_tensor(layout):
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(4)], layout=layout)
    for name in ("X", "y", "sample_weight"):
        arguments = {"X": torch.ones(2, 4, 3), "y": [0, 1], name: nested}
        with pytest.raises(TypeError, match=f"^{name} is a nested tensor"):
            xfscore.fscore(**arguments)


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "per_target", "remedy"),
    [
        ((4, 6, 5, 7), (4, 5, 7), False, r"X\.movedim\(1, -1\)"),
        ((4, 6, 5, 7), (4, 1, 5, 7), False, r"X\.movedim\(1, -1\).* and y\[:, 0\]"),
        ((4, 6, 5, 7), (4, 5, 7, 3), True, r"X\.movedim\(1, -1\)"),
        ((4, 6, 5), (4, 5), False, r"X\.movedim\(1, -1\).*per_target=True"),
        ((4, 6), (4, 3), False, r"more\. For several targets, pass per_target=True"),
    ],
)
def test_errors_name_channels_first_and_multi_hot_labels(x_shape, y_shape, per_target, remedy):
    with pytest.raises(ValueError, match=remedy):
        xfscore.fscore(torch.ones(x_shape), torch.ones(y_shape), per_target=per_target)


@pytest.mark.parametrize("values", [Endless(), iter(B_LABELS), {0: 1}.values(), {0, 1}], ids=type)
def test_an_unknown_container_of_labels_or_weights_is_refused_unread(values):
    with pytest.raises(TypeError, match=f"^y is of type .*{type(values).__name__}"):
        xfscore.fscore(B, values)
    with pytest.raises(TypeError, match=r"^sample_weight is of type"):
        xfscore.fscore(B, B_LABELS, sample_weight=values)


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # From torch's own forward mode.
@pytest.mark.parametrize("engine", [None, "portable"])
@pytest.mark.parametrize("score", [xfscore.fscore, xfscore.chi2, xfscore.r_regression])
def test_a_tangent_is_never_dropped(score, engine):
    X, forward = torch.tensor(B), torch.autograd.forward_ad
    with forward.dual_level():
        dual = forward.make_dual(X, torch.ones_like(X))
        with pytest.raises(NotImplementedError, match=r"dual tensor.*reverse mode"):
            score(dual, B_LABELS, engine=engine)
        oracle.assert_exact(score.__name__, score(dual.detach(), B_LABELS), B, B_LABELS)
    with pytest.raises(NotImplementedError, match="dual tensor"):
        torch.func.jvp(lambda X: score(X, B_LABELS, engine=engine), (X,), (torch.ones_like(X),))
