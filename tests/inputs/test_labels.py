"""Class labels, targets and weights, of any type and from any library."""

import datetime
import enum
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import array_api_strict as strict
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import xfscore
from tests import oracle
from tests.defaults import INTERPRETER_IS_SLOW, slow
from tests.samples import (
    B_LABELS,
    ENGINES,
    R_TARGET,
    B,
    R,
    sample,
    weights_for,
)
from xfscore._core.arrays import HOST
from xfscore._inputs import labels as class_labels
from xfscore._inputs import vectors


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
    X, by_class = pd.DataFrame(data.X) if X is None else X, {"per_class": True, "signed": True}
    data.check("fisher_score", xfscore.fisher_score(X, y, **by_class, **options), **by_class)


@pytest.mark.parametrize("n", [40, slow(600_001)])
@pytest.mark.parametrize("kind", NUMBERS | OTHERS)
def test_numpy_labels(kind, n):
    data = sample(n, 2)
    check(data, (NUMBERS | OTHERS)[kind][data.y])


@pytest.mark.parametrize("kind", ["negative", "gaps", "fractions", "strings"])
def test_many_numpy_labels(kind):
    test_numpy_labels(kind, 600_001)


@pytest.mark.parametrize("kind", NUMBERS | OTHERS)
def test_labels_in_a_list(kind):
    data = sample()
    check(data, (NUMBERS | OTHERS)[kind][data.y].tolist())


@INTERPRETER_IS_SLOW
@pytest.mark.parametrize("kind", NUMBERS)
def test_labels_on_the_device(backend, kind):
    data, by_class = sample(), {"per_class": True, "signed": True}
    y = backend.asarray(NUMBERS[kind][data.y])
    result = backend.score(xfscore.fisher_score, data.X, y, **by_class)
    data.check("fisher_score", result, backend.tolerance, **by_class)


@INTERPRETER_IS_SLOW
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


@INTERPRETER_IS_SLOW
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


@pytest.mark.parametrize("ignored", [-100, 2**70, 0.5])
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


@INTERPRETER_IS_SLOW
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


def assert_same_two_classes(forms):
    """Each form holds the same two labels, in sorted order. Any may come first in a stream."""
    batches = [form if len(form) == 6 else [form[0]] * 3 + [form[1]] * 3 for form in forms]
    for first in batches:
        stats = xfscore.ClassStats().update(B, first)
        for y in batches:
            stats.update(B, y)
        assert stats.count.tolist() == [[3 + 3 * len(forms)]] * 2
        assert stats.fisher_score() == pytest.approx([6])


def in_columns(values):
    column = pd.Series(values)
    return [column, column.astype("category"), pl.from_pandas(column), pa.array(column)]


def test_dates_are_the_same_classes_in_any_container():
    days = np.array(["2020-01-01", "2020-02-01"], "M8[D]")[B_LABELS]
    forms = [days.astype(f"M8[{unit}]") for unit in ("M", "D", "h", "s", "us", "ns")]
    forms += [days.tolist(), days.astype("M8[us]").tolist(), list(map(pd.Timestamp, days))]
    forms += [*in_columns(days.astype("M8[ns]")), pl.Series(days), pa.array(days)]
    forms += [pd.Series(days.tolist()), pa.array(days.astype("M8[ns]")).dictionary_encode()]
    assert_same_two_classes(forms)


def test_times_that_differ_by_a_nanosecond():
    instants = np.array([10**18 + 1, 10**18 + 2], "M8[ns]")[B_LABELS]
    forms = [instants, list(map(pd.Timestamp, instants)), *in_columns(instants)]
    assert_same_two_classes([*forms, pa.array(instants).dictionary_encode()])


def test_durations_are_the_same_classes_in_any_container():
    spans = np.array([60, 120], "m8[s]")[B_LABELS]
    forms = [spans, spans.astype("m8[m]"), spans.astype("m8[ns]"), spans.tolist()]
    forms += [list(map(pd.Timedelta, spans)), *in_columns(spans.astype("m8[ns]"))]
    assert_same_two_classes(forms)


@pytest.mark.parametrize(
    "utc",
    [
        ["2020-01-01T12:00", "2020-07-01T12:00"],
        ["2020-10-25T00:30", "2020-10-25T01:30"],  # Oslo's clocks show 02:30 at both.
        ["2020-01-01T12:00:00.000000001", "2020-01-01T12:00:00.000000002"],
    ],
)
def test_times_with_a_zone_are_the_same_classes_in_any_zone_and_container(utc):
    column = pd.Series(np.array(utc, "M8[ns]")[B_LABELS]).dt.tz_localize("UTC")
    forms = [*in_columns(column), *in_columns(column.dt.tz_convert("Europe/Oslo"))]
    forms.append(pa.array(column).cast(pa.timestamp("ns", "+05:30")))
    if not column.dt.nanosecond.any():
        forms.append([time.to_pydatetime().astimezone(ZoneInfo("Asia/Tokyo")) for time in column])
    assert_same_two_classes(forms)
    with pytest.raises(TypeError, match="mixes labels"):
        xfscore.ClassStats().update(B, column).update(B, column.dt.tz_localize(None))


class Answer(enum.StrEnum):
    NO, YES = "no", "yes"


EQUAL_LABELS = {
    "numbers": [
        (0, 1),
        (False, True),
        (-0.0, 1.0),
        (Decimal("0.00"), Decimal(1)),
        (Fraction(0), Fraction(1)),
        (np.int64(0), np.uint8(1)),
        (torch.tensor(0), torch.tensor(1)),
    ],
    "text": [("no", "yes"), tuple(Answer), tuple(np.array(["no", "yes"]))],
    "days": [
        [make(2020, 1, day) for day in (1, 2)]
        for make in (
            datetime.date,
            datetime.datetime,
            pd.Timestamp,
            lambda *day: np.datetime64(datetime.date(*day), "ns"),
        )
    ],
    "tuples": [
        [(day, "a") for day in (datetime.date(2020, 1, 1), datetime.date(2020, 1, 2))],
        [(day, "a") for day in pd.date_range("2020-01-01", periods=2)],
    ],
}


@pytest.mark.parametrize("kind", EQUAL_LABELS)
@pytest.mark.parametrize("convert", [np.asarray, lambda y: pd.Series(y, dtype=object)])
def test_equal_labels_of_different_types_within_one_y(kind, convert):
    forms = EQUAL_LABELS[kind]
    y = np.fromiter((form[label] for form in forms for label in B_LABELS), object)
    stats = xfscore.ClassStats().update(np.tile(B, (len(forms), 1)), convert(y))
    assert stats.count.tolist() == [[3 * len(forms)]] * 2
    assert stats.fisher_score() == pytest.approx([6])


@pytest.mark.parametrize("kind", ["numbers", "text", "days"])
def test_equal_labels_of_different_types_across_batches_and_arguments(kind):
    forms = EQUAL_LABELS[kind]
    assert_same_two_classes(forms)
    for declared, other in zip(forms, [*forms[1:], forms[0]], strict=True):
        y = [other[label] for label in B_LABELS]
        assert xfscore.ClassStats(classes=declared).update(B, y).fscore() == pytest.approx([4])
        assert xfscore.ClassStats(ignore_index=declared[0]).update(B, y).count.tolist() == [[3]]


def test_masked_times_keep_their_unit():
    instants = np.array([0, 0, 0, 1, 1, 1, 5], "M8[ns]")
    y = np.ma.masked_array(instants, [0] * 6 + [1])
    stats = xfscore.ClassStats(ignore_index=np.nan).update([*B, [99]], y)
    assert stats.classes.tolist() == [0, 1]
    assert stats.classes.dtype == instants.dtype


THREE_LABELS = {
    "number": [0, 1, 2],
    "text": ["0", "1", "2"],
    "bytes": [b"0", b"1", b"2"],
    "date": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    "zoned": [datetime.datetime(2020, 1, day, tzinfo=datetime.UTC) for day in (1, 2, 3)],
    "duration": [datetime.timedelta(seconds=seconds) for seconds in (-100, 1, 2)],
}


@pytest.mark.parametrize(
    "convert", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array]
)
@pytest.mark.parametrize("kind", THREE_LABELS)
def test_an_ignore_index_of_another_type_is_refused(kind, convert):
    X = [*B, [40], [90], [20]]
    y = convert([THREE_LABELS[kind][label] for label in [*B_LABELS, 2, 2, 2]])
    for other, (*_, ignored) in THREE_LABELS.items():
        if other == kind:
            assert xfscore.f_classif(X, y, ignore_index=ignored).statistic == pytest.approx([24])
        else:
            with pytest.raises(TypeError, match=r"ignore_index=.*matches nothing in y"):
                xfscore.f_classif(X, y, ignore_index=ignored)
    for harmless in (-100, np.nan):
        assert xfscore.f_classif(X, y, ignore_index=harmless) == xfscore.f_classif(X, y)


def test_text_is_no_ignore_index_for_labels_on_the_device(backend):
    with pytest.raises(TypeError, match="ignore_index='1' is text"):
        backend.score(xfscore.fscore, B, B_LABELS, ignore_index="1")


@pytest.mark.parametrize("weight", [0, 1])
def test_text_among_numbers_may_be_the_ignored_label(weight):
    y, weights = [*B_LABELS.tolist(), "?"], [1] * 6 + [weight]
    score = xfscore.fscore([*B, [99]], y, ignore_index="?", sample_weight=weights)
    assert score == pytest.approx([4])


def dictionary(values, order):
    indices = [None if value is None else order.index(value) for value in values]
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), order)


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda y: pd.Categorical(y, UNSORTED), "cab"),
        (lambda y: pd.CategoricalIndex(y, UNSORTED, ordered=True), "cab"),
        (lambda y: pd.Series(y, dtype="category"), "abc"),
        (lambda y: pl.Series(y, dtype=pl.Enum(UNSORTED)), "cab"),
        (lambda y: pl.Series(y, dtype=pl.Categorical), "abc"),
        (lambda y: dictionary(y, UNSORTED), "cab"),
        (lambda y: pa.array(y, pa.string_view()).dictionary_encode(), "bac"),
        (lambda y: pa.array(y).dictionary_encode(null_encoding="encode"), "bac"),
        (lambda y: pa.chunked_array([dictionary(p, UNSORTED) for p in (y[:2], y[2:])]), "cab"),
        (
            lambda y: pa.chunked_array([pa.array(p).dictionary_encode() for p in (y[:2], y[2:])]),
            "abc",
        ),
        (lambda y: pd.arrays.ArrowExtensionArray(dictionary(y, UNSORTED)), "cab"),
        (pd.Series, None),
        (pl.Series, None),
        (pa.array, None),
    ],
)
def test_a_categorical_y_tells_the_order_of_its_classes(convert, expected):
    y = vectors.with_shape(convert(["b", "a", None, "c", "a"]))
    factors = class_labels.factors(y, HOST, np.nan, None)
    assert factors.classes == ["a", "b", "c"]
    assert factors.codes([0, 1, 2], HOST).tolist() == [1, 0, -1, 2, 0]
    assert factors.categories == (expected and list(expected))


def test_tuples_are_single_labels():
    y = pd.Series([("a", 1)] * 3 + [("b", 2)] * 3)
    stats = xfscore.ClassStats().update(B, y).update(B, pd.MultiIndex.from_tuples(y))
    assert stats.classes.tolist() == [("a", 1), ("b", 2)]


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


def test_an_ignore_index_must_be_of_the_type_of_a_target_and_of_the_classes(backend):
    with pytest.raises(TypeError, match=r"ignore_index='6' is text.* y, .*a number"):
        backend.score(xfscore.r_regression, R, R_TARGET, ignore_index="6")
    with pytest.raises(TypeError, match=r"ignore_index=2 is a number.* classes, .*text"):
        xfscore.ClassStats(classes=["0", "1", "2"], ignore_index=2)
    stats = xfscore.ClassStats(classes=["0", "1"], ignore_index=-100)
    assert stats.update(B, B_LABELS.astype(str)).fscore() == pytest.approx([4])


def test_a_decimal_ignore_index_for_a_target(backend):
    X, y = np.append(R, [[9]], 0), np.append(R_TARGET, 0.5)
    r = backend.score(xfscore.r_regression, X, y, ignore_index=Decimal("0.5"))
    assert r == pytest.approx([31 / 35], rel=backend.tolerance)


@pytest.mark.parametrize("convert", [pd.Series, pd.Index, pl.Series, pa.array])
@pytest.mark.parametrize("kind", ["gaps", "strings", "nanoseconds"])
def test_classes_and_ignore_index_from_any_library(convert, kind):
    values = (NUMBERS | OTHERS).get(kind, np.array([1, 2, 3], "M8[ns]"))
    ignored = pa.array(values)[2]
    stats = xfscore.ClassStats(classes=convert(values), ignore_index=ignored)
    assert stats.update([*B, [99]], values[[*B_LABELS, 2]]).fscore() == pytest.approx([4])


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_batch_of_a_mixed_column_may_lack_the_ignored_word(dtype):
    X, y = np.append(B, [[99]], 0), pd.Series([*B_LABELS.tolist(), "?"], dtype=dtype)
    stats = xfscore.ClassStats(classes=[0, 1], ignore_index="?")
    assert stats.update(X[:4], y[:4]).update(X[4:], y[4:]).fscore() == pytest.approx([4])
    with pytest.raises(TypeError, match="ignore_index='1' is text"):
        xfscore.fscore(B, y[:6].astype(object), ignore_index="1")


@given(
    batches=st.lists(
        st.tuples(
            st.sampled_from(list(TEXT_COLUMNS)),
            st.lists(st.sampled_from(["a", "b", "c", None]), min_size=5, max_size=12),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_containers_of_a_stream_count_each_row_in_its_class(batches):
    stats, seen = xfscore.ClassStats(ignore_index=np.nan), []
    for kind, labels in [*batches, ("pandas", ["a"])]:
        labels = ["c", *labels[:3], "c", *labels[3:]]  # Or a column of nulls would have no type.
        weights = np.arange(len(labels)) % 3
        stats.update(np.zeros(len(labels)), TEXT_COLUMNS[kind](labels), sample_weight=weights)
        seen += np.repeat(np.array(labels, object), weights).tolist()
    classes = sorted(set(seen) - {None})
    assert stats.classes.tolist() == classes
    assert stats.count[:, 0].tolist() == [seen.count(label) for label in classes]
