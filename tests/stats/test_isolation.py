"""Statistics share nothing that can change with their copies, their input or their results."""

import copy
import pickle

import joblib
import pandas as pd
import pytest

import xfscore
from tests import oracle
from tests.samples import sample

DATA = sample(300, 20)
X, Y = DATA.X, DATA.y


def through_buffers(stats, _):
    buffers = []
    return pickle.loads(pickle.dumps(stats, 5, buffer_callback=buffers.append), buffers=buffers)


def through_a_memory_map(stats, folder):
    joblib.dump(stats, folder / "stats")
    return joblib.load(folder / "stats", mmap_mode="r")


@pytest.mark.parametrize(
    "duplicate", [through_buffers, through_a_memory_map, lambda stats, _: copy.copy(stats)]
)
def test_a_duplicate_is_updated_on_its_own(duplicate, tmp_path):
    stats = xfscore.ClassStats(engine="numba").update(X[4:], Y[4:])
    other = duplicate(stats, tmp_path).update(X[:4], Y[:4])
    oracle.assert_exact("fscore", other.fscore(), X, Y)
    oracle.assert_exact("fscore", stats.fscore(), X[4:], Y[4:])


@pytest.mark.parametrize("name", ["nan_policy", "ignore_index", "engine"])
def test_settings_are_fixed(name):
    with pytest.raises(AttributeError, match=name):
        setattr(xfscore.ClassStats(), name, "omit")


def test_naming_the_index_of_a_result_leaves_the_frame_alone():
    frame = pd.DataFrame(X).add_prefix("f")
    xfscore.fscore(frame, Y).index.name = "feature"
    assert frame.columns.name is None
