"""Dask frames: each row keeps its label, whatever reorders the rows."""

from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import xfscore
from tests import oracle
from tests.stats.streams import cluster

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=120)
TABLE = pd.DataFrame(
    {
        "id": RNG.permutation(120),
        "tie": np.arange(120) % 7,
        "x": 4.0 * Y + RNG.normal(size=120),
        "z": RNG.normal(size=120),
        "w": 1.0 + np.arange(120) % 3,
        "y": Y,
    }
)
COLUMNS = ["z", "x"]


def lazy(table=TABLE, partitions=4):
    return dd.from_pandas(table, partitions)


def labels(partitions):
    return lazy(TABLE[["id", "y"]].sort_values("id", ignore_index=True), partitions)


SHUFFLED = {
    "merge": lambda: lazy(TABLE.drop(columns="y")).merge(labels(4), on="id"),
    "set_index": lambda: lazy().set_index("tie"),
    "shuffle": lambda: lazy().shuffle("tie"),
    "sort_values": lambda: lazy().sort_values("tie"),
    "drop_duplicates": lambda: lazy().drop_duplicates("id"),
    "groupby": lambda: lazy().groupby("id").max(split_out=3),
}


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    lazy(partitions=8).to_parquet(folder)
    return lambda **options: dd.read_parquet(folder, **options)


def assert_right(result, weighted=False, table=TABLE):
    weights = table.w.to_numpy() if weighted else None
    X, y = table[COLUMNS].to_numpy(), table.y.to_numpy()
    oracle.assert_exact("fscore", np.asarray(result), X, y, sample_weight=weights)


def assert_refused(X, y, **options):
    with pytest.raises(ValueError, match=r"Dask shuffle .* fscore\(frame\[columns\].*persist"):
        xfscore.fscore(X, y, **options)


def test_a_frame_gives_what_pandas_gives():
    table = TABLE.assign(y=np.where(Y, "b", "a")).astype({"z": "Float64"})
    table.loc[5, "z"] = None
    frame, options = lazy(table), {"per_class": True, "nan_policy": "omit"}
    for y in (frame.y, frame.y.astype("category"), frame[["y"]]):
        expected = xfscore.fscore(table[COLUMNS], table.y, **options)
        pd.testing.assert_frame_equal(xfscore.fscore(frame[COLUMNS], y, **options), expected)
    pd.testing.assert_series_equal(xfscore.fscore(frame.x, frame.y), xfscore.fscore(table.x, Y))
    expected = xfscore.text.tfidf(TABLE[["tie"]])
    pd.testing.assert_series_equal(xfscore.text.tfidf(frame[["tie"]]), expected)


def test_errors_name_the_columns():
    frame = lazy(TABLE.assign(z=TABLE.z.where(TABLE.id != 9), name="a"))
    with pytest.raises(ValueError, match=r"NaN.* in column 'z'"):
        xfscore.fscore(frame[COLUMNS], frame.y)
    with pytest.raises(TypeError, match="'name'"):
        xfscore.fscore(frame[["x", "name"]], frame.y)
    with pytest.raises(ValueError, match="Column 0 is 'x', but it was 'w'"):
        xfscore.ClassStats().update(TABLE[["w", "x"]], Y).update(frame[["x", "w"]], frame.y)
    frame = lazy(TABLE.assign(y=TABLE.y.where(TABLE.index != 70)))
    with pytest.raises(ValueError, match=r"in row 70\."):
        xfscore.fscore(frame[COLUMNS], frame.y)


def test_empty_partitions_and_a_shared_source_that_is_read_once():
    reads = Counter()

    def read(start):
        reads[start] += 1
        return TABLE.iloc[start : start + 30].sample(frac=1)

    frame = dd.from_map(read, range(0, 150, 30), meta=TABLE[:0])
    assert_right(xfscore.fscore(frame[COLUMNS], frame.y, sample_weight=frame.w), weighted=True)
    assert list(reads.values()) == [1] * 5


def check_shuffled(frame):
    assert_right(xfscore.fscore(frame[COLUMNS], frame.y, sample_weight=frame.w), weighted=True)
    assert_refused(frame[COLUMNS].values, frame.y.values)
    stored = frame.persist()
    assert_right(xfscore.fscore(stored[COLUMNS].values, stored.y.compute()))


@pytest.mark.parametrize("method", ["disk", "tasks"])
@pytest.mark.parametrize("step", SHUFFLED)
def test_rows_keep_their_labels_through_a_shuffle(step, method):
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": method}):
        check_shuffled(SHUFFLED[step]())


def test_shuffles_on_a_cluster():
    with (
        cluster(processes=False) as client,
        dask.config.set({"scheduler": client, "dataframe.shuffle.method": "p2p"}),
    ):
        check_shuffled(SHUFFLED["merge"]())
        check_shuffled(SHUFFLED["shuffle"]())


def test_values_are_traced_back_to_their_frame():
    frame = SHUFFLED["merge"]()
    for X in (frame[COLUMNS].values, frame[COLUMNS].to_dask_array(lengths=True)):
        result = xfscore.fscore(X, frame.y.astype(str), sample_weight=frame.w)
        assert type(result) is np.ndarray
        assert_right(result, weighted=True)
    assert_right(xfscore.fscore(frame.drop(columns="y").values, frame.y)[[3, 2]])
    both = frame[[*COLUMNS, "y"]].values
    assert_right(xfscore.fscore(both[:, :2], both[:, 2]))


def test_separate_runs_of_a_shuffle_are_refused():
    frame = SHUFFLED["merge"]()
    X, computed = frame[COLUMNS], frame.compute()
    assert_refused(X, computed.y)
    assert_refused(X, frame.y.values)
    assert_refused(X, frame.y, sample_weight=computed.w)
    assert_refused(X, frame.shuffle("tie").y)
    assert_refused(X.values * 2, frame.y)
    assert_refused(X.to_dask_array(lengths=True), frame.y.to_dask_array(lengths=True))
    assert_refused(X.to_dask_array(lengths=True), computed.y)
    assert_refused(computed[COLUMNS], frame.y)
    assert_refused(computed[COLUMNS].to_numpy(), frame.y.values)
    assert_refused(computed[COLUMNS], computed.y, sample_weight=frame.w)
    assert_refused(da.from_array(computed[COLUMNS].to_numpy(), 30), frame.y)


def test_parquet_files_that_are_grouped_by_the_columns_read(parquet):
    frame = parquet()
    wide = frame[[*COLUMNS, "id", "tie", "w"]]
    assert wide.values.numblocks[0] != frame.y.values.numblocks[0]
    for y in (frame.y, frame.y.values, parquet(columns=["y"]).y, Y):
        for X in (wide, wide.values):
            assert_right(np.asarray(xfscore.fscore(X, y))[:2])
    kept = frame[frame.tie > 2]
    assert_right(xfscore.fscore(kept[COLUMNS].values, kept.y), table=TABLE[TABLE.tie > 2])


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_join_that_orders_rows_by_partition(parquet, partitions):
    frame = labels(partitions).merge(parquet().drop(columns="y"), on="id", broadcast=True)
    check_shuffled(frame)


def test_labels_from_elsewhere_pair_by_position():
    for y in (Y, TABLE.y, lazy(TABLE[["y"]], 3).y, da.from_array(Y, 50)):
        assert_right(xfscore.fscore(lazy()[COLUMNS], y))
    with pytest.raises(ValueError, match=r"\(120, 2\) and y has shape \(119,\)"):
        xfscore.fscore(lazy()[COLUMNS], Y[1:])


def test_from_pandas_sorts_the_rows_by_their_index():
    table = TABLE.set_index("id")
    for X, y in [(lazy(table)[COLUMNS], table.y), (table[COLUMNS], lazy(table).y)]:
        with pytest.raises(ValueError, match="same index in a different order"):
            xfscore.fscore(X, y)


def test_categories_in_an_order_of_their_own_need_a_result_with_labels():
    frame = lazy(TABLE.assign(y=pd.Categorical(Y, [1, 0])))
    assert list(xfscore.fscore(frame[COLUMNS], frame.y, per_class=True).index) == [0, 1]
    assert_right(xfscore.fscore(frame[COLUMNS].values * 1, frame.y))
    with pytest.raises(ValueError, match="two orders"):
        xfscore.fscore(frame[COLUMNS].values, frame.y, per_class=True)
