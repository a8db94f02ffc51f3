"""Class labels, targets and weights, of any type and from any library."""

import datetime
import enum

import array_api_strict as strict
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import xfscore
from tests import oracle
from tests.samples import (
    B_LABELS,
    ENGINES,
    R_TARGET,
    B,
    R,
    sample,
    weights_for,
)


class Level(enum.IntEnum):
    LOW, MIDDLE, HIGH = 1, 5, 9


# Three labels each, in sorted order.
NUMBERS = {
    "from one": np.array([1, 2, 3]),
    "negative": np.array([-7, -1, 3]),
    "all negative": np.array([-100, -2, -1]),
    "int8": np.array([-128, 0, 127], np.int8),
    "uint8": np.array([0, 128, 255], np.uint8),
    "uint16": np.array([0, 2**15, 2**16 - 1], np.uint16),
    "int32": np.array([-(2**31), 0, 2**31 - 1], np.int32),
    "gaps": np.array([3, 10**6, 10**12]),
    "huge neighbours": np.array([2**62, 2**62 + 1, 2**62 + 2]),
    "int64": np.array([-(2**63), 0, 2**63 - 1]),
    "uint64": np.array([1, 2**63, 2**64 - 1], np.uint64),
    "top of uint64": np.array([0, 2**64 - 2, 2**64 - 1], np.uint64),
    "whole floats": np.array([-1.0, 0, 2]),
    "fractions": np.array([0.25, 0.5, 0.75], np.float32),
    "float16": np.array([-2, 1, 4096], np.float16),
    "huge floats": np.array([-1e30, 2.0**63, 1e30]),
}
OTHERS = {
    "byte-swapped": np.array([1, 2, 300], ">i8"),
    "long double": np.array([1, 2.5, 3], np.longdouble),
    "strings": np.array(["", "Z", "\u00e9t\u00e9"]),
    "variable strings": np.array(["a", "ab", "b" * 40], np.dtypes.StringDType()),
    "bytes": np.array([b"a", b"ab", b"b"]),
    "object strings": np.array(["nan", "none", "null"], object),
    "object integers": np.array([-(10**30), 10**30, 10**30 + 1], object),
    "enum": np.array(list(Level), object),
    "dates": np.array(["2020-01-01", "2020-01-02", "2021-01-01"], "datetime64[D]"),
}


def check(data, y, X=None, **options):
    """Signed scores by class tell whether the classes were found, and put in order."""
    X, by_class = data.X if X is None else X, {"per_class": True, "signed": True}
    data.check("fisher_score", xfscore.fisher_score(X, y, **by_class, **options), **by_class)


@pytest.mark.parametrize("n", [40, 600_001])
@pytest.mark.parametrize("kind", NUMBERS | OTHERS)
def test_numpy_labels(kind, n):
    data = sample(n, 2)
    check(data, (NUMBERS | OTHERS)[kind][data.y])


@pytest.mark.parametrize("kind", NUMBERS | OTHERS)
def test_labels_in_a_list(kind):
    data = sample()
    check(data, (NUMBERS | OTHERS)[kind][data.y].tolist())


@pytest.mark.parametrize("kind", NUMBERS)
def test_labels_on_the_device(backend, kind):
    data, by_class = sample(), {"per_class": True, "signed": True}
    y = backend.asarray(NUMBERS[kind][data.y])
    result = backend.score(xfscore.fisher_score, data.X, y, **by_class)
    data.check("fisher_score", result, backend.tolerance, **by_class)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        lambda y: y.astype(bool),
        lambda y: y.astype(str),
        lambda y: y[::-1].copy()[::-1],
        lambda y: np.stack([y, y], axis=1)[:, 0],
        lambda y: np.ma.masked_array(y),
        lambda y: torch.tensor(y),
        lambda y: list(torch.tensor(y)),
        lambda y: torch.tensor(y).bool(),
        lambda y: torch.tensor(y).bfloat16(),
        lambda y: torch.tensor(y * 1.0, requires_grad=True),
        lambda y: strict.asarray(y, device=strict.Device("device2")),
        lambda y: pd.Series(y),
        lambda y: pd.Series(y, dtype="boolean"),
        lambda y: pl.Series(y == 1),
        lambda y: pa.array(y == 1),
    ],
)
def test_labels_from_another_library_than_x(backend, convert):
    result = backend.score(xfscore.fscore, B, convert(B_LABELS), per_class=True, signed=True)
    np.testing.assert_allclose(result, [[-4], [4]], rtol=backend.tolerance)


NUMBER_COLUMNS = {
    "pandas": pd.Series,
    "pandas frame": pd.DataFrame,
    "pandas index": pd.Index,
    "pandas nullable": pd.array,
    "pandas objects": lambda y: pd.Series(y, dtype=object),
    "pandas categorical": pd.Categorical,
    "pandas on arrow": lambda y: pa.table({"y": y}).to_pandas(types_mapper=pd.ArrowDtype)["y"],
    "polars": pl.Series,
    "polars frame": lambda y: pl.DataFrame({"y": y}),
    "arrow": pa.array,
    "arrow table": lambda y: pa.table({"y": y}),
    "arrow chunks": lambda y: pa.chunked_array([pa.array(y)[:4], pa.array(y)[4:]]),
}
UNSORTED = ["c", "unused", "a", "b"]
COLUMNS = NUMBER_COLUMNS | {"arrow dictionary": lambda y: pa.array(y).dictionary_encode()}
TEXT_COLUMNS = COLUMNS | {
    "pandas unused category": lambda y: pd.Series(y, dtype=pd.CategoricalDtype(UNSORTED)),
    "pandas ordered": lambda y: pd.Categorical(y, UNSORTED, ordered=True),
    "polars categorical": lambda y: pl.Series(y, dtype=pl.Categorical),
    "polars enum": lambda y: pl.Series(y, dtype=pl.Enum(UNSORTED)),
    "arrow string views": lambda y: pa.array(y, pa.string_view()),
    "arrow dictionaries": lambda y: pa.chunked_array(
        [pa.array(part).dictionary_encode() for part in (y[:4], y[4:])]
    ),
}


@pytest.mark.parametrize("n", [40, 100_001])
@pytest.mark.parametrize("kind", TEXT_COLUMNS)
def test_text_labels_in_a_column(kind, n):
    data = sample(n, 2)
    check(data, TEXT_COLUMNS[kind](np.array(["a", "b", "c"])[data.y].tolist()))


@pytest.mark.parametrize("labels", ["negative", "huge neighbours", "fractions"])
@pytest.mark.parametrize("kind", COLUMNS)
def test_numeric_labels_in_a_column(kind, labels):
    data = sample()
    check(data, COLUMNS[kind](NUMBERS[labels][data.y].tolist()))


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_dates_in_a_column(kind):
    data = sample()
    check(data, COLUMNS[kind]([datetime.datetime(2020, 1, 1 + label) for label in data.y]))


def test_intervals_as_labels():
    data = sample()
    check(data, pd.cut(data.y, 3))


@pytest.mark.parametrize("kind", ["gaps", "fractions", "strings", "object strings"])
def test_a_class_that_a_sample_of_the_rows_would_miss(kind):
    data = sample(300_000, 2)
    data.labels = data.labels % 2 * 2
    data.labels[0] = 1
    data.rows[data.rows == 0] = 1
    data.rows[[1, 299_999]] = 0
    check(data, (NUMBERS | OTHERS)[kind][data.y])


@ENGINES
@pytest.mark.parametrize("step", [1, 10**9])
def test_more_classes_than_sixteen_bits_can_number(engine, step):
    means = np.random.default_rng(0).permutation(70_000) * 1.0
    x, y = np.append(means - 1, means + 1), np.tile(np.arange(70_000) * step, 2)
    assert xfscore.fisher_score(x, y, engine=engine) == pytest.approx([means.var()], rel=1e-9)


def test_equal_labels_of_different_types_are_one_class():
    for y in ([0, 0.0, False, 1, 1.0, True], np.array([0.0, -0.0, 0, 1.5, 1.5, 1.5])):
        assert xfscore.fscore(B, y) == pytest.approx([4])


def test_labels_that_cannot_be_sorted_are_refused():
    with pytest.raises(TypeError, match=r"y mixes labels.*int.*str"):
        xfscore.fscore(B, [1, 1, 1, "1", "1", "1"])


@pytest.mark.parametrize("convert", [list, pd.Series, pl.Series, pa.array])
def test_lists_of_labels_are_refused(convert):
    with pytest.raises(ValueError, match=r"^y .*one label for each row"):
        xfscore.fscore(B, convert([[0], [0], [0], [1], [1, 2], [1]]))


NULL_IN_ROW_4 = [
    [0, 0, 0, 1, None, 1],
    ["a", "a", "a", "b", np.nan, "b"],
    np.array([0, 0, 0, 1, np.nan, 1]),
    np.array([0, 0, 0, 1, pd.NA, 1], object),
    np.array([0, 0, 0, 1, "NaT", 1], "datetime64[D]"),
    np.array(["a", "a", "a", "b", None, "b"], np.dtypes.StringDType(na_object=None)),
    np.array(["a", "a", "a", "b", np.nan, "b"], np.dtypes.StringDType(na_object=np.nan)),
    np.ma.masked_equal([0, 0, 0, 1, 9, 1], 9),
    np.ma.masked_equal(list("aaab?b"), "?"),
    torch.tensor([0, 0, 0, 1, np.nan, 1]),
    pd.Series([False, False, False, True, None, True], dtype="boolean"),
    *(
        column([2**62] * 3 + [2**62 + 1, None, 2**62 + 1])
        for column in (pd.array, pl.Series, pa.array)
    ),
    *(column(["a", "a", "a", "b", None, "b"]) for column in TEXT_COLUMNS.values()),
    *(column([0.5, 0.5, 0.5, 1.0, np.nan, 1.0]) for column in COLUMNS.values()),
]


@pytest.mark.parametrize("y", NULL_IN_ROW_4, ids=type)
def test_a_null_label_is_refused_with_its_row(y):
    with pytest.raises(ValueError, match=r"y is NaN or null in row 4\b.*ignore_index"):
        xfscore.fscore(B, y)
    weights = [1, 1, 1, 1, 0, 1]
    result = xfscore.fscore(B, y, sample_weight=weights)
    oracle.assert_exact("fscore", result, B, B_LABELS, sample_weight=weights)


def test_a_nan_label_on_the_device_is_refused(backend):
    with pytest.raises(ValueError, match=r"row 4\b"):
        backend.score(xfscore.fscore, B, backend.asarray([0, 0, 0, 1, np.nan, np.nan]))


@pytest.mark.parametrize(
    ("labels", "ignored"),
    [
        ([0, 1, -100], -100),
        ([0, 1, -100], np.int64(-100)),
        ([0, 1, -100], torch.tensor(-100)),
        ([0.0, 1.0, -100.0], -100),
        ([1, 2, 0], 0),
        (np.array([0, 1, 255], np.uint8), 255),
        (np.array([0, 1, 0.1], np.float32), 0.1),
        ([0, 1, np.nan], np.nan),
        (["a", "b", "<pad>"], "<pad>"),
        (["a", "b", ""], ""),
    ],
)
def test_ignored_rows_may_hold_anything(backend, labels, ignored):
    X = np.vstack([[np.nan], B[:4], [np.inf], B[4:], [-1e30]])
    y = np.asarray(labels)[[2, 0, 0, 0, 1, 2, 1, 1, 2]]
    for name, value in [("fscore", 4), ("chi2", 6)]:
        result = backend.score(oracle.function(name), X, y, ignore_index=ignored)
        oracle.assert_close(name, result, [value], 6, backend.tolerance)


@pytest.mark.parametrize("ignored", [-100, 2**70, "pad"])
def test_ignoring_a_label_that_does_not_occur_changes_nothing(backend, ignored):
    # 156 is what -100 becomes in eight bits.
    y = backend.asarray(np.array([0, 0, 0, 156, 156, 156], np.uint8))
    assert backend.score(xfscore.fscore, B, y, ignore_index=ignored) == pytest.approx([4])


def test_padded_tokens():
    data = sample(640_000, 3, 4)
    data.labels = np.where(data.labels == 3, -100, data.labels)
    X, y = torch.tensor(data.X).view(1000, 640, 3), torch.tensor(data.y).view(1000, 640)
    X[y == -100] = torch.nan
    data.check("fscore", xfscore.fscore(X, y, ignore_index=-100), ignore_index=-100)
    with pytest.raises(ValueError, match=r"-100.*ignore_index=-100"):
        xfscore.fscore(X.nan_to_num(), y)


VECTORS = NUMBER_COLUMNS | {
    "list": list,
    "column": lambda y: np.array(y)[:, None],
    "objects": lambda y: np.array(y, object),
    "masked": lambda y: np.ma.masked_invalid(np.array(y, float)),
    "byte-swapped": lambda y: np.array(y, ">f4"),
    "bfloat16": lambda y: torch.tensor(np.array(y, float)).bfloat16(),
    "strict": lambda y: strict.asarray(np.array(y, float), device=strict.Device("device2")),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_targets_and_weights_from_any_library(backend, kind):
    y, weights = [1, 3, 2, 5, 4, 6], [2, 0, 1, 3, 1, 2]
    convert = VECTORS[kind]
    result = backend.score(xfscore.r_regression, R, convert(y), sample_weight=convert(weights))
    oracle.assert_exact("r_regression", result, R, y, backend.tolerance, sample_weight=weights)


@pytest.mark.parametrize("kind", VECTORS)
def test_null_targets_and_weights_are_refused_with_their_row(kind):
    values = VECTORS[kind]([1, 3, 2, 5, None, 6])
    with pytest.raises(ValueError, match=r"y is NaN.*row 4\b"):
        xfscore.r_regression(R, values, nan_policy="omit")
    with pytest.raises(ValueError, match=r"sample_weight is nan in row 4\b"):
        xfscore.r_regression(R, R_TARGET, sample_weight=values)


def test_a_boolean_mask_serves_as_weights(backend):
    data, mask = sample(), weights_for(40) > 1
    result = backend.score(xfscore.fscore, data.X, data.y, sample_weight=backend.asarray(mask))
    data.check("fscore", result, backend.tolerance, sample_weight=mask)


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pl.Series, pa.array])
def test_text_is_no_target_or_weight(convert):
    with pytest.raises(TypeError, match=r"y must hold real numbers.*f_classif"):
        xfscore.f_regression(R, convert(list("132546")))
    with pytest.raises(TypeError, match="sample_weight must hold real numbers"):
        xfscore.fscore(B, B_LABELS, sample_weight=convert(list("111111")))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (B_LABELS[:5], r"\(6, 2\).*\(5,\).*one label for each row"),
        ([0, 1], r"\(6, 2\).*\(2,\).*X\.T"),
        (np.eye(2)[B_LABELS], r"\(6, 2\).*one-hot.*argmax"),
        (np.eye(3)[B_LABELS], r"\(6, 3\).*one-hot.*argmax"),
        (pd.get_dummies(B_LABELS), r"one-hot.*argmax"),
        (scipy.sparse.csr_array(np.eye(2)[B_LABELS]), r"one-hot.*argmax"),
        (1, r"y has shape \(\)"),
        ("label", r"y has shape \(\)"),
        (None, "y is None"),
    ],
)
def test_labels_of_the_wrong_shape_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        xfscore.fscore(np.hstack([B, B]), y)


@pytest.mark.parametrize(("dtype", "fill"), [(torch.bfloat16, -999), (torch.float16, -9999)])
def test_a_whole_ignore_index_matches_its_rounded_value(dtype, fill):
    y = torch.tensor([1, 3, 2, 5, 4, 6, fill], dtype=dtype)
    r = xfscore.r_regression(torch.arange(1.0, 8), y, ignore_index=fill)
    assert r.item() == pytest.approx(31 / 35)


def test_dates_are_the_same_classes_in_any_container():
    days = np.array(["2020-01-01", "2020-01-02"], "M8[D]")[B_LABELS]
    stats = xfscore.ClassStats()
    for labels in (days, days.tolist(), pl.Series(days), pl.Series(days.astype("M8[ns]"))):
        stats.update(B, labels)
    assert stats.count.tolist() == [[12], [12]]


def test_tuples_are_single_labels():
    y = pd.Series([("a", 1)] * 3 + [("b", 2)] * 3)
    assert xfscore.ClassStats().update(B, y).classes.shape == (2,)


@pytest.mark.parametrize("classes", [10, "abc"])
def test_classes_are_labels_not_their_number(classes):
    with pytest.raises(TypeError, match="range"):
        xfscore.ClassStats(classes=classes)


def test_rows_without_a_label_can_be_ignored_as_pandas_spells_it():
    y = pd.Series([*B_LABELS, None], dtype="Int64")
    stats = xfscore.ClassStats(ignore_index=pd.NA, classes=y.unique())
    assert stats.update([*B, [99]], y).fscore() == pytest.approx([4])


def test_decimal_labels():
    y = pl.Series(B_LABELS * 1.25).cast(pl.Decimal(3, 2))
    assert xfscore.fscore(B, y) == pytest.approx([4])
