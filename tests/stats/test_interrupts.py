"""A batch is in or out whole, whatever is raised and whenever."""

import copy
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import xfscore
from tests import oracle
from tests.backends import on
from tests.samples import ENGINES, sample
from tests.stats.streams import bits

PACKAGE = str(Path(xfscore.__file__).parent)
DATA = sample(48, 3, classes=6)
X, Y = DATA.X, DATA.y
FIRST = (np.arange(48) < 30) & (Y < 5)
BATCHES = {
    "some classes": ~FIRST & (Y < 3),
    "all classes": ~FIRST & (Y < 5),
    "a new class": ~FIRST & (Y > 2),
    "one row": np.arange(48) == np.flatnonzero(~FIRST & (Y < 5))[0],
}


def at_line(number, event, call):
    """Runs ``event`` before the package's line of that number; False if the call is shorter."""
    lines = count()

    def trace(frame, kind, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if kind == "line" and next(lines) == number:
            event()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except SystemExit:
        pass
    finally:
        sys.settrace(previous)
    return next(lines) > number


def assert_never_torn(before, batch, y):
    after = copy.copy(before).update(batch, y)
    whole, outcomes = [bits(before), bits(after)], set()
    for number in count():
        stats = copy.copy(before)
        if not at_line(number, sys.exit, lambda stats=stats: stats.update(batch, y)):
            break
        is_in = whole.index(bits(stats))
        outcomes.add(is_in)
        if not is_in:
            assert bits(stats.update(batch, y)) == whole[1]
    assert outcomes == {0, 1}
    return after


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("rows", BATCHES.values(), ids=BATCHES)
def test_an_exit_at_any_line(form, rows, engine):
    before = xfscore.ClassStats(engine=engine).update(X[FIRST], Y[FIRST])
    after = assert_never_torn(before, form(X[rows]), Y[rows])
    oracle.assert_exact("fisher_score", after.fisher_score(), X[FIRST | rows], Y[FIRST | rows])


@on(lambda backend: backend.engine == "triton")
def test_an_exit_during_an_update_that_does_not_wait(backend, monkeypatch):
    batch, y = backend.asarray(X[:4, :1]), backend.asarray(Y[:4] % 2)
    before = xfscore.ClassStats(classes=range(2), engine="triton").update(batch, y)
    expected = [bits(copy.copy(before)), bits(copy.copy(before).update(batch, y))]

    def exit_after(function):
        def call(*arguments):
            function(*arguments)
            sys.exit()

        return call

    from xfscore._engines.triton import launch

    monkeypatch.setattr(launch, "add_block", exit_after(launch.add_block))
    with pytest.raises(SystemExit):
        before.update(batch, y)
    assert bits(before) == expected[0] != expected[1]


@on(lambda backend: backend.engine == "triton")
@pytest.mark.parametrize("labels", [[0, 1], [0, 1, 0, 1, 1]], ids=["in place", "on a copy"])
def test_a_handler_that_saves_during_an_update_that_does_not_wait(backend, labels, monkeypatch):
    from xfscore._engines.triton import launch

    stats, saved = xfscore.ClassStats(classes=range(3), engine="triton"), []
    seen = []

    def update(y):
        seen.extend(y)
        stats.update(backend.asarray(X[len(seen) - len(y) : len(seen), :1]), backend.asarray(y))

    def add_and_save(*arguments, add_block=launch.add_block):
        add_block(*arguments)
        saved.append(stats.state_dict())

    update([0, 1, 2, 2])
    stats.state_dict()
    update([0, 1])
    monkeypatch.setattr(launch, "add_block", add_and_save)
    update(labels)
    loaded = xfscore.ClassStats()
    loaded.load_state_dict(saved[0])
    oracle.assert_exact("f_classif", loaded.f_classif(), X[:6, :1], seen[:6])
    oracle.assert_exact("f_classif", backend.result(stats.f_classif()), X[: len(seen), :1], seen)


@pytest.mark.slow
@pytest.mark.parametrize("rows", BATCHES.values(), ids=BATCHES)
def test_a_handler_that_saves_and_returns_at_any_line(rows):
    before = xfscore.ClassStats().update(X[FIRST], Y[FIRST])
    whole = [bits(before), bits(copy.copy(before).update(X[rows], Y[rows]))]
    for number in count():
        stats, saved = copy.copy(before), []

        def save(stats=stats, saved=saved):
            saved.append(stats.state_dict())

        if not at_line(number, save, lambda stats=stats: stats.update(X[rows], Y[rows])):
            break
        loaded = xfscore.ClassStats()
        loaded.load_state_dict(saved[0])
        assert bits(loaded) in whole
        assert bits(stats) == whole[1]
    assert number > 100


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_signal_during_updates_on_several_threads():
    y = np.arange(300) % 100
    batch = np.repeat(y[:, None] + np.arange(300)[:, None] // 100, 8000, 1)
    previous = signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    try:
        for delay in np.linspace(0.002, 0.03, 8):
            stats = xfscore.CountStats().update(batch, y + 1).update(batch, y)
            once = xfscore.CountStats().update(batch, y + 1).total[:, 0]
            with pytest.raises(SystemExit):  # noqa: PT012
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    stats.update(batch, y)
            batches = stats.count[0, 0] / 3
            expected = batches * np.append(once, 0) + np.append(0, once)
            assert (stats.total == expected[:, None]).all()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
