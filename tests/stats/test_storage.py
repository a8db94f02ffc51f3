"""Saving and loading."""

import datetime as dt
import enum
import errno
import gzip
import io
import json
import os
import re
import stat
import sys
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.backends import engines_used
from tests.stats.streams import assert_scores, bits, each_kind, sample
from xfscore import ClassStats, CountStats, RegressionStats

FORMAT_1 = Path(__file__).parent / "format-1"
B = np.array([[1.0], [2], [3], [5], [6], [7]])
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stats.npz"


def reloaded(stats, path):
    stats.save(path)
    return type(stats).load(path)


def two_classes(first, second):
    return ClassStats().update(B, np.fromiter([first] * 3 + [second] * 3, object))


def contents(path):
    with np.load(path, allow_pickle=False) as file:
        return json.loads(file["metadata"].tobytes()), {k: file[k] for k in file if k != "metadata"}


def rewrite(path, metadata, arrays):
    np.savez(path, metadata=np.frombuffer(json.dumps(metadata).encode(), np.uint8), **arrays)


@each_kind
@pytest.mark.parametrize("omit", [False, True])
def test_a_stream_resumes_from_a_file(backend, kind, omit, path):
    X, y = sample(kind, features=(2, 2), gaps=omit, offset=1e9 if backend.has_float64 else 0)
    X, y, weights = X[y.argsort()[::-1]], np.sort(y)[::-1].copy(), 1.5 + np.arange(48) % 2
    stats = kind(nan_policy="omit" if omit else "raise", ignore_index=-100, engine=backend.engine)
    for rows in (slice(10), slice(10, 30)):
        stats.update(backend.asarray(X[rows]), y[rows], sample_weight=weights[rows])
    loaded = reloaded(stats, path)
    assert type(loaded.count) is np.ndarray
    assert repr(loaded) == repr(stats)
    loaded.update(backend.asarray(X[30:]), y[30:], sample_weight=weights[30:])
    assert_scores(loaded, X, y, backend, sample_weight=weights)


@each_kind
def test_the_bits_and_the_engine_are_kept(kind, path):
    X, y = sample(kind, 512, (256,))
    stats = kind().update(X, y)
    loaded = reloaded(stats, path)
    with engines_used() as used:
        assert bits(loaded.update(X[:5], y[:5])) == bits(stats.update(X[:5], y[:5]))
    assert used == ["numba"] * 2


@each_kind
def test_empty_statistics(kind, path):
    X, y = sample(kind)
    loaded = reloaded(kind(nan_policy="propagate", ignore_index=9), path)
    assert repr(loaded) == f"{kind.__name__}(empty, nan_policy='propagate', ignore_index=9)"
    assert_scores(loaded.update(X, y), X, y)


def test_allowed_classes(path):
    stats = reloaded(ClassStats(classes=["d", "a", "c", "b"]), path)
    stats = reloaded(stats.update(B, list("dddbbb")), path)
    assert (stats.classes.tolist(), stats.mean.tolist()) == (["b", "d"], [[6], [2]])
    with pytest.raises(ValueError, match="'e', which is not in classes"):
        stats.update([[1]], ["e"])
    np.testing.assert_allclose(stats.update([[10]], ["a"]).fscore(), [17.959184])


def test_counts_without_labels_and_propagated_nan(path):
    stats = CountStats(nan_policy="propagate").update([[1, np.nan], [2, 0]], None)
    loaded = reloaded(stats, path).update([[4, 1]], None)
    np.testing.assert_array_equal(loaded.term_frequency(), [7, np.nan])


def test_weights_are_still_checked(path):
    stats = ClassStats().update(B, [0, 0, 0, 1, 1, 1], sample_weight=np.full(6, 0.25))
    with pytest.raises(ValueError, match="Weights are counts"):
        reloaded(stats, path).fscore()


OSLO = ZoneInfo("Europe/Oslo")
PAIRS = [
    (-(2**70), 2**64 + 1),
    (0.1, 1.0),
    (-np.inf, 5e-324),
    (False, True),
    ("a", "a\0"),
    ("", " "),
    ("\N{SNOWMAN}", "\udc80"),
    (b"\0", b"\xff\0"),
    (("a", 1), ("a", 2.5)),
    (Decimal("1.10"), Decimal("2")),
    (dt.date(1, 1, 1), dt.date(2024, 2, 29)),
    (dt.time(1), dt.time(2, 3, 4, 5)),
    (dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, microsecond=1)),
    (dt.datetime(2020, 1, 1, tzinfo=dt.UTC), dt.datetime(2020, 7, 1, tzinfo=OSLO)),
    (dt.timedelta(microseconds=-1), dt.timedelta(days=10**8, microseconds=1)),
    (np.datetime64("2020-01", "M"), np.datetime64("2021-01-01T00:00:00.000000001")),
    (np.timedelta64(1, "ns"), np.timedelta64(2, "5s")),
    (pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-01 00:00:00.000000001")),
    (pd.Timestamp("2020-01-01", tz="UTC"), pd.Timestamp(1.6e18 + 512, tz=OSLO)),
    (pd.Timedelta(1), pd.Timedelta(days=2)),
    (pd.Period("2020Q1"), pd.Period("2020Q2")),
    (pd.Interval(0, 1), pd.Interval(1.0, np.inf)),
]


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: type(pair[0]).__name__)
def test_labels_come_back_intact(pair, path):
    loaded = reloaded(two_classes(*pair), path)
    assert repr(loaded.classes) == repr(two_classes(*pair).classes)
    assert loaded.merge(two_classes(*pair)).count.tolist() == [[6], [6]]


@given(st.lists(st.text() | st.integers() | st.floats(allow_nan=False) | st.binary(), min_size=1))
def test_any_column_names_come_back(path, names):
    frame = pd.DataFrame(np.tile(B, len(names)), columns=pd.Index(names, dtype=object))
    loaded = reloaded(RegressionStats().update(frame, B), path)
    assert repr(loaded.r_regression().index.tolist()) == repr(names)


@pytest.mark.parametrize(
    "columns",
    [
        pd.Index(["a ", "a\0"], name="gene"),
        pd.RangeIndex(2),
        pd.Index([1, "1"]),
        pd.Index([np.nan, 1.5]),
        pd.Index([("a",), ("a", 1)], tupleize_cols=False),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["layer", None]),
        pd.date_range("2020-01-01", periods=2, tz=OSLO)[[1, 0]],
        pd.interval_range(0, 2),
    ],
    ids=lambda columns: type(columns).__name__,
)
def test_a_frames_columns_come_back(columns, path):
    frame, y = pd.DataFrame(np.hstack([B, B**2]), columns=columns), [0, 0, 0, 1, 1, 1]
    stats = ClassStats().update(frame, y)
    loaded = reloaded(stats, path)
    pd.testing.assert_series_equal(loaded.fscore(), stats.fscore(), check_freq=False)
    assert loaded.update(frame, y).count.shape == (2, 2)
    with pytest.raises(ValueError, match="same columns in the same order"):
        loaded.update(frame.iloc[:, ::-1], y)


def test_names_of_other_tables_are_still_checked(path):
    table = pl.DataFrame({"a": B[:, 0], "b": B[::-1, 0]})
    loaded = reloaded(RegressionStats().update(table, B), path)
    assert type(loaded.r_regression()) is np.ndarray
    with pytest.raises(ValueError, match="Column 0 is 'b', but it was 'a'"):
        loaded.update(table["b", "a"], B)


def test_a_frames_statistics_load_without_pandas(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert type(ClassStats.load(FORMAT_1 / "class.npz").fscore()) is np.ndarray


@pytest.mark.parametrize("ignored", [np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), "pad"])
def test_ignore_index_comes_back(ignored, path):
    assert repr(reloaded(ClassStats(ignore_index=ignored), path).ignore_index) == repr(ignored)


@pytest.mark.parametrize(
    "pair",
    [enum.IntEnum("Colour", "red green"), (Path("a"), Path("b")), ("a", "\ud83d\ude00")],
    ids=["enum", "object", "surrogates"],
)
def test_labels_that_would_change_are_refused(pair, path):
    with pytest.raises(TypeError, match=r"Cannot save the label .* or pickle the statistics"):
        two_classes(*pair).save(path)
    assert not list(path.parent.iterdir())


def test_the_files_of_format_1_load():
    """These files are never written again: they stand for those that users hold."""
    stats = ClassStats.load(FORMAT_1 / "class.npz")
    assert stats.classes.tolist() == ["high", "low"]
    pd.testing.assert_series_equal(stats.fscore(), pd.Series({"x": 4.0, "größe": 4.0}))
    np.testing.assert_allclose(stats.update([[10, 1e9 + 10]], ["top"]).fscore(), [17.959184] * 2)

    stats = CountStats.load(FORMAT_1 / "count.npz")
    assert (
        repr(stats)
        == "CountStats(classes=3, features=(1, 1), nan_policy='omit', ignore_index=-100)"
    )
    np.testing.assert_allclose(stats.tfidf(), [[4.581454]], atol=1e-6)
    np.testing.assert_allclose(stats.chi_square(reduce="sum"), [[5.694444]], atol=1e-6)

    stats = RegressionStats.load(FORMAT_1 / "regression.npz")
    np.testing.assert_allclose(stats.r_regression(), [31 / 35] * 2, rtol=1e-12)
    np.testing.assert_allclose(stats.f_regression().pvalue, [0.01884548] * 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "name"),
    [(ClassStats, "class"), (CountStats, "count"), (RegressionStats, "regression")],
)
def test_new_files_are_in_format_1(kind, name, path):
    kind.load(FORMAT_1 / f"{name}.npz").save(path)
    np.testing.assert_equal(contents(path), contents(FORMAT_1 / f"{name}.npz"))


def test_the_arrays_mean_what_the_format_says(path):
    X, y = sample(CountStats, offset=1000)
    groups = np.stack([X[y == label] for label in (-2, 1, 4, 7)])
    ClassStats().update(X[y == 7], y[y == 7]).update(X[y < 7], y[y < 7]).save(path)
    metadata, arrays = contents(path)
    z = groups - arrays["shift"][:, None]
    assert (metadata["classes"], metadata["total_weight"]) == ([-2, 1, 4, 7], 48)
    assert arrays["count"].tolist() == [[12]] * 4
    np.testing.assert_allclose(arrays["sum"], z.sum(1), atol=1e-9)
    np.testing.assert_allclose(arrays["sum_of_squares"], (z * z).sum(1))

    RegressionStats().update(X, y).save(path)
    arrays = contents(path)[1]
    z, t = X - arrays["shift"], y[:, None] - arrays["target_shift"]
    for name, terms in [
        ("target_sum", t),
        ("target_sum_of_squares", t * t),
        ("sum_of_products", z * t),
    ]:
        np.testing.assert_allclose(arrays[name], [terms.sum(0)], atol=1e-9)


def test_a_truncated_or_corrupted_file_of_the_first_release_is_refused(path):
    whole, expected = (FORMAT_1 / "count.npz").read_bytes(), CountStats.load(FORMAT_1 / "count.npz")
    for size in range(0, len(whole), 37):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"stats\.npz' is truncated"):
            CountStats.load(path)
    outcomes = []
    for at in range(0, len(whole), 5):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x14]) + whole[at + 1 :])
        try:
            outcomes.append(bits(CountStats.load(path)) == bits(expected))
        except ValueError as error:
            outcomes.append("Pass a whole file" in str(error))
    assert all(outcomes)


def test_a_flipped_bit_in_a_header_of_a_large_file_is_refused(path):
    """NumPy stops reading where the header says, and so never comes to the member's checksum."""
    X, y = sample(ClassStats, 80, (3000,), classes=40)
    ClassStats().update(X, y).save(path)
    metadata, arrays = contents(path)
    for write in (lambda: None, lambda: rewrite(path, metadata, arrays)):
        write()
        damaged = bytearray(path.read_bytes())
        damaged[damaged.rindex(b"\x93NUMPY") + 8] ^= 1 << 4
        with pytest.raises(ValueError, match="damaged"):
            ClassStats.load(io.BytesIO(damaged))


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        (ClassStats, "count", -12, "a count is negative"),
        (ClassStats, "count", np.nan, "a count is negative or not finite"),
        (ClassStats, "count", 99, "contradict the total weight"),
        (ClassStats, "sum_of_squares", -1e-9, "a variance is negative"),
        (ClassStats, "sum", 1e3, "a variance is negative"),
        (ClassStats, "shift", np.inf, "NaN or infinite"),
        (CountStats, "sum", np.nan, "NaN or infinite"),
        (CountStats, "present", 13, "present in"),
        (CountStats, "present", -1, "present in"),
        (CountStats, "sum", -1e3, "a total is negative"),
        (RegressionStats, "target_sum_of_squares", -1, "a variance is negative"),
        (RegressionStats, "sum_of_products", 1e4, "a correlation is beyond 1"),
    ],
)
@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_impossible_sums_are_refused(kind, name, value, message, nan_policy, path):
    stats = kind(nan_policy=nan_policy).update(*sample(kind))
    stats.save(path)
    before, (metadata, arrays), tensors = bits(stats), contents(path), stats.state_dict()
    arrays[name][-1, -1] = tensors[name][-1, -1] = value
    rewrite(path, metadata, arrays)
    with pytest.raises(ValueError, match=f"stats.npz' is damaged .*{message}"):
        kind.load(path)
    with pytest.raises(ValueError, match=f"state_dict is damaged .*{message}"):
        stats.load_state_dict(tensors)
    assert bits(stats) == before


@each_kind
@pytest.mark.parametrize("nan_policy", ["raise", "omit", "propagate"])
def test_whatever_is_saved_loads(kind, nan_policy):
    """Constant, tiny and far-off columns, with gaps and with weights of any size."""
    rng = np.random.default_rng(0)
    for _ in range(25):
        scale, offset, spread = (
            rng.choice(values, 8)
            for values in ([1, 1e-9, 1e-160, 1e100], [0, 0.1, 1e15], [0, 1, 1e-16])
        )
        stats = kind(nan_policy=nan_policy)
        for n in rng.choice([1, 2, 60], 3):
            X = abs(rng.normal(size=(n, 8)) * spread + offset) * scale * (rng.random((n, 8)) < 0.9)
            if nan_policy != "raise":
                X[rng.random(X.shape) < rng.choice([0, 0.5, 0.99], 8)] = np.nan
            X = scipy.sparse.csr_array(X) if rng.random() < 0.4 else X
            stats.update(X, rng.integers(3, size=n), sample_weight=10 ** rng.uniform(-12, 12, n))
        stats.save(file := io.BytesIO())
        np.testing.assert_array_equal(kind.load(io.BytesIO(file.getvalue())).count, stats.count)


def test_a_feature_that_overflowed_in_a_merge_does_not_cost_the_others(path):
    parts = [ClassStats().update([[x, sign * 1e200]], [0]) for x, sign in [(1, 1), (3, -1)]]
    assert reloaded(parts[0].merge(parts[1]), path).mean[0, 0] == 2


def test_file_objects(path):
    stats = two_classes("a", "b")
    with open(path, "wb") as file:
        file.write(b"prefix")
        stats.save(file)
        assert not file.closed
    with open(path, "rb") as file:
        file.seek(6)
        assert bits(ClassStats.load(file)) == bits(stats)
        with pytest.raises(ValueError, match="The file is truncated"):
            ClassStats.load(file)
    with gzip.open(path, "wb") as file:
        stats.save(file)
    with gzip.open(path) as file:
        assert bits(ClassStats.load(file)) == bits(stats)
    for wrong in (io.StringIO(), b"bytes", 3, None):
        for function in (stats.save, ClassStats.load):
            with pytest.raises(TypeError, match="a path or a binary file object"):
                function(wrong)


def test_the_state_dict_of_format_1_loads():
    """This file is never written again either."""
    stats = ClassStats()
    stats.load_state_dict(torch.load(FORMAT_1 / "state_dict.pt", weights_only=True))
    assert (stats.classes.tolist(), stats.ignore_index) == (["high", "low"], "pad")
    pd.testing.assert_series_equal(stats.fscore(), pd.Series({"x": 4.0}))


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"a,b\n1,2\n"),
        lambda file: np.save(file, B),
        lambda file: np.savez(file, X=B),
        lambda file: np.savez(file, metadata=np.array({"format": "xfscore"})),
        lambda file: np.savez(file, metadata=b'{"format": "other", "version": 7}'),
        lambda file: np.savez(file, metadata=b"[]"),
    ],
)
def test_a_foreign_file_is_refused(write, path):
    with open(path, "wb") as file:
        write(file)
    with pytest.raises(ValueError, match=r"not (an \.npz file|from xfscore).* save\(\) wrote"):
        ClassStats.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "format 3, which is newer .* Upgrade"),
        ({"version": "1"}, "damaged"),
        ({"kind": "CountStats"}, r"holds CountStats, not ClassStats\. Use xfscore\.CountStats"),
        ({"kind": "Other"}, "damaged.*'Other'"),
        ({"nan_policy": "drop"}, "damaged.*'drop'"),
        ({"classes": ["low", "high"]}, "damaged.*not sorted"),
        ({"classes": ["low"]}, "damaged.*count is float64 of shape"),
        ({"classes": [{"set": []}, 1]}, "damaged.*'set'"),
        ({"allowed_classes": ["low"]}, "damaged.*'high'"),
        ({"feature_shape": [-2]}, "damaged.*feature_shape"),
        ({"feature_names": ["x"]}, "damaged.*1 names"),
        ({"classes": []}, "damaged.*no classes"),
        ({"total_weight": 60}, "damaged.*total weight"),
        ({"total_weight": -6}, "damaged.*total_weight"),
        ({"weighted": None}, "damaged.*weighted"),
    ],
)
def test_other_metadata_is_refused(change, message, path):
    metadata, arrays = contents(FORMAT_1 / "class.npz")
    rewrite(path, metadata | change, arrays)
    with pytest.raises(ValueError, match=message):
        ClassStats.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    two_classes(0, 1).save(path)
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*stats\.npz"):
        two_classes(2, 3).save(path)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_paths(tmp_path):
    stats, name = two_classes(0, 1), "s" * 250
    assert bits(reloaded(stats, str(tmp_path / name))) == bits(stats)
    assert [file.name for file in tmp_path.iterdir()] == [name]
    with pytest.raises(FileNotFoundError, match=r"absent.stats"):
        stats.save(tmp_path / "absent" / "stats")
    with pytest.raises(IsADirectoryError, match="not a regular file"):
        stats.save(tmp_path)
    with pytest.raises(FileNotFoundError):
        ClassStats.load(tmp_path / "absent")


@posix
def test_permissions_and_links_are_those_of_an_ordinary_write(path):
    ordinary, link = path.with_name("ordinary"), path.with_name("link")
    ordinary.write_text("")
    two_classes(0, 1).save(path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    two_classes(2, 3).save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert ClassStats.load(path).classes.tolist() == [2, 3]


def test_the_literals_of_the_manual(path):
    """The examples of the format's definition load as what it says, and are written alike."""
    page = (Path(__file__).parents[2] / "docs" / "file-format.md").read_text("utf-8")
    literals = [json.loads(text) for text in re.findall(r"`(\{.*\})` \|$", page, re.MULTILINE)]
    values = [
        np.inf,
        b"\xff\0",
        ("a", 1),
        Decimal("1.10"),
        dt.date(2024, 2, 29),
        dt.datetime(2024, 2, 29, 12),
        dt.timedelta(milliseconds=1.5),
        np.datetime64("2024-02-29"),
        pd.Timestamp("2024-02-29 13:00", tz=OSLO).as_unit("s"),
        pd.Timedelta(minutes=1.5).as_unit("s"),
        pd.Period("2020Q1"),
        pd.Interval(0, 1),
        pd.NA,
    ]
    frame = pd.DataFrame(np.tile(B, len(values)), columns=pd.Index(values, dtype=object))
    loaded = reloaded(RegressionStats().update(frame, B), path)
    assert contents(path)[0]["feature_names"] == literals
    assert repr(loaded.count.index.tolist()) == repr(values)


def test_a_time_that_was_saved_as_two_classes_is_one(path):
    ClassStats().update(np.repeat(B, 2, 0), [0, 1] * 3 + [2, 3] * 3).save(path)
    metadata, arrays = contents(path)
    metadata["classes"] = [
        literal
        for ticks in (10**18 + 1, 10**18 + 2)
        for literal in ({"datetime64": [ticks, "ns"]}, {"Timestamp": [ticks, "ns", None]})
    ]
    rewrite(path, metadata, arrays)
    y = pd.Series(np.repeat([10**18 + 1, 10**18 + 2], 3).view("M8[ns]"))
    stats = ClassStats.load(path).update(B, y)
    assert stats.count.tolist() == [[9], [9]]
    assert stats.fisher_score() == pytest.approx([6])


@pytest.mark.parametrize("classes", [None, ["a", "b"]])
def test_a_saved_ignore_index_of_another_type_does_not_stop_the_stream(classes, path):
    ClassStats(classes=classes).update(B, list("aaabbb")).save(path)
    metadata, arrays = contents(path)
    rewrite(path, metadata | {"ignore_index": -1}, arrays)
    stats = ClassStats.load(path).update(B, list("aaabbb")).update([[99]], [-1])
    assert (stats.ignore_index, stats.count.tolist()) == (-1, [[6], [6]])
