"""pandas, Polars and Arrow tables."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import xfscore
from tests import oracle
from tests.defaults import KINDS_AND_ENGINES, each_value
from tests.samples import (
    B_LABELS,
    ENGINES,
    B,
    sample,
    weights_for,
)

SIZES = pytest.mark.parametrize(("n", "d"), [(40, 7), (70_001, 19), (1301, 500)])
VALUES = [1, 2, 3, 5, 6, 7]


def arrow_table(X, types):
    """Columns of the given types in turn, with nulls for NaN."""
    columns = {
        f"x{j}": pa.array(column, from_pandas=True).cast(types[j % len(types)])
        for j, column in enumerate(X.T)
    }
    return pa.table(columns)


def in_chunks(table):
    return pa.concat_tables([table.slice(0, 7), table.slice(7, 0), table.slice(7)])


MIXED = [pa.float64(), pa.int64(), pa.float32(), pa.uint8(), pa.int16()]
NULLABLE = {
    pa.float64(): pd.Float64Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint8(): pd.UInt8Dtype(),
}
TABLES = {
    "pandas": lambda table: table.to_pandas(),
    "pandas nullable": lambda table: table.to_pandas(types_mapper=NULLABLE.get),
    "pandas on arrow": lambda table: in_chunks(table).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "polars in chunks": lambda table: pl.from_arrow(in_chunks(table), rechunk=False),
    "arrow": lambda table: table,
    "arrow in chunks": in_chunks,
    "arrow batch": lambda table: table.to_batches()[0],
}
KINDS_OF_TABLE = pytest.mark.parametrize("kind", TABLES)


@pytest.mark.parametrize("missing", [0, 0.1])
@each_value(kind=TABLES, size=[(70_001, 19), (1301, 500), (40, 7)])
def test_mixed_and_nullable_columns(kind, size, missing):
    n, d = size
    data = sample(n, d, missing=missing)
    X = TABLES[kind](arrow_table(data.X, MIXED))
    result = xfscore.f_classif(X, data.y, nan_policy="omit" if missing else "raise")
    for part in result:
        if kind.startswith("pandas"):
            assert part.index.equals(X.columns)
        else:
            assert type(part) is np.ndarray
        assert part.dtype == np.float64
    data.check("f_classif", result)


@KINDS_AND_ENGINES
@pytest.mark.parametrize("kind", ["pandas", "pandas nullable", "polars", "arrow"])
def test_options_follow_the_blocks_of_a_table(kind, engine, name):
    data = sample(70_001, 19, 4, missing=0.1)
    X = TABLES[kind](arrow_table(data.X, MIXED))
    options = {"sample_weight": weights_for(70_001), "ignore_index": 2, "nan_policy": "omit"}
    data.check(name, oracle.function(name)(X, data.y, engine=engine, **options), **options)


@pytest.mark.slow
@KINDS_OF_TABLE
@pytest.mark.parametrize("repeats", [1, 50_000])
@pytest.mark.parametrize(
    "types",
    [("int64", "float32"), ("int32", "float32"), ("uint64", "int8"), ("uint32", "int32")],
    ids="-".join,
)
def test_no_column_is_rounded_to_fit_another(kind, repeats, types):
    x, y = np.tile(VALUES, repeats), np.tile(B_LABELS, repeats)
    table = pa.table({"a": (x + 10**9).astype(types[0]), "b": (-x).astype(types[1])})
    assert list(xfscore.fisher_score(TABLES[kind](table), y)) == pytest.approx([6, 6], rel=1e-9)


@pytest.mark.parametrize("null", [False, True])
@each_value(kind=TABLES, repeats=[20_000, 1])
def test_boolean_half_and_decimal_columns(kind, repeats, null):
    flags = [True, True, False, None if null else False, False, False]
    columns = {
        "flag": pa.array(flags),
        "half": pa.array(np.array(VALUES, np.float16)),
        "price": pa.array([Decimal(value) / 4 for value in VALUES]),
        "count": pa.array(VALUES),
        "odd": pa.array([value % 2 == 1 for value in VALUES]),
    }
    table = pa.table(columns).take(np.tile(np.arange(6), repeats))
    X = np.array([column.to_pylist() for column in columns.values()], float).T
    result = xfscore.fisher_score(
        TABLES[kind](table), np.tile(B_LABELS, repeats), nan_policy="omit"
    )
    oracle.assert_exact("fisher_score", result, X, B_LABELS)


@KINDS_OF_TABLE
def test_a_column_of_nothing_but_nulls_is_omitted(kind):
    X = TABLES[kind](pa.table({"x": VALUES, "void": pa.nulls(6)}))
    assert list(xfscore.fscore(X, B_LABELS, nan_policy="omit")) == pytest.approx([4, 0])


@pytest.mark.parametrize(
    "build",
    [
        lambda X: pd.DataFrame(X),
        lambda X: pd.DataFrame(X, copy=False),
        lambda X: pd.concat([pd.Series(column) for column in X.T], axis=1),
        lambda X: pd.concat([pd.DataFrame(X[:, :4]), pd.DataFrame(X[:, 4:])], axis=1),
        lambda X: pd.DataFrame(X[:, ::-1]).iloc[:, ::-1],
        lambda X: pd.DataFrame(X[::-1]).iloc[::-1],
        lambda X: pd.DataFrame(X.astype(">f8")),
        lambda X: pd.DataFrame(X).astype({0: "Int8", 1: object, 2: "Sparse[float]"}),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 3)),
    ],
)
@pytest.mark.parametrize(("n", "d"), [(40, 7), (40_001, 19)])
def test_any_arrangement_of_a_pandas_frame(build, n, d):
    data = sample(n, d)
    data.check("fscore", xfscore.fscore(build(data.X), data.y))


def test_pandas_sparse_columns_filled_with_nan_are_missing_there():
    X = pd.DataFrame({"x": pd.arrays.SparseArray([*VALUES, np.nan])})
    assert list(xfscore.fscore(X, [*B_LABELS, 0], nan_policy="omit")) == pytest.approx([4])


def test_polars_integers_of_128_bits():
    X, y = pl.DataFrame({"x": pl.Series(VALUES, dtype=pl.Int128)}), pl.Series(B_LABELS)
    assert xfscore.fscore(X, y) == pytest.approx([4])


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_polars_integers_of_128_bits_as_labels_targets_and_weights(dtype):
    y, weights = [1, 3, 2, 5, 4, 6], [2, 0, 1, 3, 1, 2]
    result = xfscore.r_regression(
        B, pl.Series(y, dtype=dtype), sample_weight=pl.Series(weights, dtype=dtype)
    )
    oracle.assert_exact("r_regression", result, B, y, sample_weight=weights)
    labels = pl.Series([2**100 + int(label) for label in B_LABELS], dtype=dtype)
    assert xfscore.fscore(B, labels) == pytest.approx([4])


@pytest.mark.parametrize("name", ["decimal32", "decimal64", "decimal128", "decimal256"])
@pytest.mark.parametrize("kind", ["arrow", "arrow in chunks", "pandas on arrow"])
def test_arrow_decimals_of_every_width(kind, name):
    def column(values):
        return pa.array(
            [v if v is None else Decimal(v) / 4 for v in values], getattr(pa, name)(4, 2)
        )

    X, y = TABLES[kind](pa.table({"x": column([*VALUES, None])})), column([0, 0, 0, 1, 1, 1, 0])
    score = xfscore.fscore(X, y, sample_weight=column([4] * 7), nan_policy="omit")
    assert list(score) == pytest.approx([4])
    assert list(xfscore.r_regression(X, y, nan_policy="omit")) == pytest.approx([(6 / 7) ** 0.5])


@ENGINES
@pytest.mark.parametrize("kind", ["integer", "block"])
def test_pandas_sparse_columns_of_mixed_types(engine, kind):
    columns = {"flag": np.array(VALUES) > 2, "x": B[:, 0] - 1, "count": np.int8([0, 0, 4, 0, 9, 1])}
    X = pd.DataFrame(
        {
            name: pd.arrays.SparseArray(c, fill_value=c.dtype.type(0).item(), kind=kind)
            for name, c in columns.items()
        }
    )
    result = xfscore.f_classif(X, B_LABELS, engine=engine)
    oracle.assert_exact("f_classif", result, pd.DataFrame(columns).to_numpy(float), B_LABELS)


CODES = [10, 10, 30, 20, 20, 20]


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"x": VALUES, "region": pd.Categorical(CODES)}),
        pd.DataFrame({"region": pd.Categorical(np.array(CODES) / 4, ordered=True)}),
        pd.Series(CODES, dtype="category"),
        pd.Categorical(CODES),
        pd.CategoricalIndex(CODES),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(CODES).dictionary_encode())),
        pa.table({"x": VALUES, "region": pa.array(CODES).dictionary_encode()}),
        pa.array(CODES).dictionary_encode(),
    ],
    ids=type,
)
def test_a_categorical_column_of_numbers_is_ambiguous(X):
    with pytest.raises(
        TypeError, match=r"categorical column .*quantities.*levels.*astype.*one-hot"
    ):
        xfscore.f_classif(X, B_LABELS)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["10", "20", "30"])])
def test_polars_categories_are_text(dtype):
    X = pl.DataFrame({"region": pl.Series(map(str, CODES), dtype=dtype)})
    with pytest.raises(TypeError, match=r"real numbers.*'region'.*encode"):
        xfscore.f_classif(X, B_LABELS)


def test_pandas_sparse_dummies():
    X = pd.get_dummies(pd.Series(list("aabacc")), sparse=True)
    oracle.assert_exact("chi2", xfscore.chi2(X, B_LABELS), X.to_numpy(float), B_LABELS)


@pytest.mark.parametrize("null", [None, pd.NA, np.nan])
def test_pandas_nulls_among_objects(null):
    X = pd.DataFrame({"x": pd.Series([*VALUES, null], dtype=object)})
    for values in (X, X.to_numpy()):
        assert list(xfscore.fscore(values, [*B_LABELS, 0], nan_policy="omit")) == pytest.approx([4])


@pytest.mark.parametrize(
    "columns", [["a", "a"], [7, 3], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])]
)
def test_a_pandas_result_is_labelled(columns):
    X, y = pd.DataFrame(np.hstack([B, B * 0]), columns=columns), list("yyyxxx")
    pd.testing.assert_series_equal(xfscore.fscore(X, y), pd.Series([4.0, 0], index=X.columns))
    pd.testing.assert_frame_equal(
        xfscore.fscore(X, y, per_class=True, signed=True),
        pd.DataFrame([[4.0, 0.0], [-4.0, 0.0]], index=["x", "y"], columns=X.columns),
    )


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(VALUES),
        pd.Series(VALUES, dtype="Int8", name="x"),
        pd.Index(VALUES),
        pd.array(VALUES),
        pl.Series(VALUES),
        pa.array(VALUES),
        pa.chunked_array([VALUES[:2], VALUES[2:]]),
    ],
    ids=type,
)
def test_a_column_is_one_feature(column):
    assert list(xfscore.fscore(column, B_LABELS)) == pytest.approx([4])


@KINDS_OF_TABLE
def test_text_and_date_columns_are_named(kind):
    day = datetime.datetime(2020, 1, 1)
    columns = {"x": VALUES, "city": list("123567"), "day": [day] * 6, "span": [day - day] * 6}
    columns["kind"] = pa.array(list("aabbcc")).dictionary_encode()
    with pytest.raises(TypeError, match=r"'city'.*'day'.*'span'.*'kind'") as error:
        xfscore.fscore(TABLES[kind](pa.table(columns)), B_LABELS)
    assert "'x'" not in str(error.value)


def test_complex_columns_are_named():
    with pytest.raises(TypeError, match=r"'z' \(complex128\)"):
        xfscore.fscore(pd.DataFrame({"x": VALUES, "z": B[:, 0] + 1j}), B_LABELS)


@KINDS_OF_TABLE
def test_faulty_values_are_named_by_column(kind):
    table = pa.table({"x": VALUES, "age": [None, *VALUES[1:]], "debt": [-1, *VALUES[1:]]})
    with pytest.raises(ValueError, match=r"NaN.*column 'age'.*omit"):
        xfscore.fscore(TABLES[kind](table), B_LABELS)
    with pytest.raises(ValueError, match=r"negative in column 'debt'"):
        xfscore.chi2(TABLES[kind](table), B_LABELS, nan_policy="omit")


@KINDS_OF_TABLE
def test_a_table_without_rows_is_refused(kind):
    X = TABLES[kind](pa.table({"x": VALUES}))[:0]
    with pytest.raises(ValueError, match="no rows"):
        xfscore.fscore(X, [])


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="collect"):
        xfscore.fscore(pl.LazyFrame({"x": VALUES}), B_LABELS)


def test_the_same_index_in_another_order_is_refused():
    X, y = pd.DataFrame(B), pd.Series(B_LABELS).iloc[[0, 3, 1, 4, 2, 5]]
    with pytest.raises(ValueError, match=r"y\.loc\[X\.index\].*y\.to_numpy\(\)"):
        xfscore.fscore(X, y)
    with pytest.raises(ValueError, match=r"sample_weight\.loc\[X\.index\]"):
        xfscore.fscore(X, B_LABELS, sample_weight=y + 1)
    with pytest.raises(ValueError, match=r"y and sample_weight .*\.loc\[y\.index\]"):
        xfscore.fscore(B, y.sort_index(), sample_weight=y + 1)
    assert list(xfscore.fscore(X, y.loc[X.index])) == pytest.approx([4])
    oracle.assert_exact("fscore", xfscore.fscore(X, y.to_numpy()), B, y)


@pytest.mark.parametrize(
    "index",
    [list("abcdef"), [5, 4, 3, 2, 1, 9], pd.MultiIndex.from_product([[0, 1], [0, 1, 2]])],
)
def test_unrelated_indexes_pair_by_position(index):
    assert list(xfscore.fscore(pd.DataFrame(B, index), pd.Series(B_LABELS))) == pytest.approx([4])
    assert list(xfscore.fscore(pd.DataFrame(B), pd.Series(B_LABELS, index))) == pytest.approx([4])
