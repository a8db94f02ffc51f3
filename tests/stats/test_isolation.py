"""Statistics share nothing that can change with their copies, their input or their results."""

import copy
import pickle
import signal

import joblib
import numpy as np
import pandas as pd
import pytest

import xfscore
from tests import oracle
from tests.samples import sample
from xfscore import _engines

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


def test_an_interrupt_leaves_a_batch_in_or_out_whole(monkeypatch):
    stats, add = xfscore.ClassStats(engine="numba").update(X[4:], Y[4:]), _engines.add

    def interrupted(*arguments):
        sums = add(*arguments)
        if arguments[-1] is not None:
            signal.raise_signal(signal.SIGINT)
        return sums

    monkeypatch.setattr(_engines, "add", interrupted)
    labels = np.concatenate([Y[:4] * 0 + 99, Y[4:]])
    with pytest.raises(KeyboardInterrupt):
        stats.update(X[:4], labels[:4])
    oracle.assert_exact("fisher_score", stats.fisher_score(), X, labels)
