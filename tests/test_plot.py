import sys
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from sklearn.datasets import load_iris
from sklearn.feature_selection import SelectKBest

import xfscore
from xfscore import plot
from xfscore.selection import SelectByRedundancy, SelectByScore, SelectByValidation


@pytest.fixture(autouse=True)
def _headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(ax):
    """The names and lengths of the bars, top first, after rendering."""
    ax.figure.canvas.draw()
    assert ax.yaxis_inverted()
    return [t.get_text() for t in ax.get_yticklabels()], [bar.get_width() for bar in ax.patches]


def test_bars_from_any_backend(backend):
    scores = backend.asarray(np.array([1, np.nan, 3, -2], dtype=np.float32))
    assert drawn(plot.ranking(scores)) == (["2", "0", "3"], [3, 1, -2])
    assert drawn(plot.ranking(scores, top=1, largest=False)) == (["3"], [-2])


def test_names_come_from_a_frame():
    X, y = load_iris(return_X_y=True, as_frame=True)
    expected = list(X.columns[[2, 3, 0, 1]])
    pair = xfscore.f_classif(X, y)
    for scores in pair, tuple(pair), pair.statistic, SelectKBest(k=2).fit(X, y):
        assert drawn(plot.ranking(scores))[0] == expected


def test_a_selector_shows_its_order_and_its_choice():
    X = np.array([[1, 1], [1, 1], [1, 0], [1, 0]])
    ax = plot.ranking(SelectByScore(xfscore.text.term_entropy, k=1).fit(X, [0, 0, 1, 1]))
    assert drawn(ax) == (["1", "0"], [0, pytest.approx(np.log(2))])
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches] == [to_hex("C0"), to_hex("0.7")]


def test_names_stay_text():
    names = [r"$\nosuchcommand$", "a_b^c & 5%", "_hidden"]
    assert drawn(plot.ranking(pd.Series([3, 2, 1], index=names)))[0] == names


def test_long_names_keep_both_ends():
    (label,), _ = drawn(plot.ranking([1], names=["start" + "x" * 500 + "end"]))
    assert (label[:5], label[-3:], len(label)) == ("start", "end", 40)


def test_several_axes_are_named_by_position():
    assert drawn(plot.ranking(np.arange(6).reshape(2, 3), top=2))[0] == ["1, 2", "1, 1"]


@pytest.mark.parametrize("huge", [np.inf, np.finfo(float).max])
def test_infinite_bars_reach_the_edge(huge):
    ax = plot.ranking([2, huge, -np.inf, 1])
    _, widths = drawn(ax)
    assert widths[0] > 2
    assert widths[1:3] == [2, 1]
    assert ax.get_xlim() == pytest.approx((widths[3], widths[0]))
    assert [bool(bar.get_hatch()) for bar in ax.patches] == [True, False, False, True]


def test_only_infinite_scores():
    assert drawn(plot.ranking([np.inf, np.inf]))[1] == [1, 1]


def test_many_features():
    scores = np.random.default_rng(0).random(100_000)
    scores[:3] = np.inf
    ax = plot.ranking(scores)
    assert len(drawn(ax)[0]) == 20
    assert ax.get_title() == "Best 20 of 100,000 features"
    ax = plot.ranking(scores, top=None)
    ax.figure.canvas.draw()
    curve, infinite = ax.lines
    np.testing.assert_array_equal(curve.get_ydata(), np.sort(scores[3:])[::-1])
    assert list(infinite.get_xdata()) == [1, 2, 3]


def test_validation_curve():
    search = SelectByValidation(scoring="f1_macro", random_state=0).fit(*load_iris(return_X_y=True))
    _, given = plt.subplots()
    assert plot.validation_curve(search, ax=given) is given
    given.figure.canvas.draw()
    curve, mark = given.lines
    np.testing.assert_array_equal(curve.get_xdata(), search.cv_results_["n_features"])
    np.testing.assert_array_equal(curve.get_ydata(), search.cv_results_["mean_test_score"])
    assert mark.get_xdata()[0] == search.get_support().sum()
    assert "f1_macro" in given.get_ylabel()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.ranking([1, 2], names=["a"]), "1 entries for 2 scores"),
        (lambda: plot.ranking([1], top=0), "top=0"),
        (lambda: plot.ranking([np.nan]), "nothing to draw"),
        (lambda: plot.ranking(SelectByScore()), "not fitted"),
        (lambda: plot.validation_curve(SelectByValidation()), "pass a fitted"),
    ],
)
def test_refusals_open_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"xfscore\[plot\]"):
        plot.ranking([1])


def test_per_class_scores_of_a_frame_are_named_by_class_and_column():
    scores = pd.DataFrame([[1, 4], [3, 2]], index=["cat", "dog"], columns=["size", "purr"])
    assert drawn(plot.ranking(scores, top=2)) == (["cat: purr", "dog: size"], [4, 3])


def test_each_class_shows_its_own_best_in_its_own_colour():
    scores = np.array([[9, 8, 7, 0], [0.1, 0, 0.3, 0.2]])
    ax = plot.ranking(scores, names="abcd", classes=["$x$", "y"], top=3)
    assert drawn(ax) == (["$x$: a", "$x$: b", "y: c", "y: d"], [9, 8, 0.3, 0.2])
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches[1:3]] == [to_hex("C0"), to_hex("C1")]
    assert drawn(plot.ranking(scores, names="abcd", top=2))[0] == ["0: a", "1: c"]
    assert drawn(plot.ranking(scores, names="abcdefgh", top=2))[0] == ["a", "b"]
    with pytest.raises(ValueError, match="classes has 1 entries"):
        plot.ranking(scores, classes=["x"])


def test_many_features_by_class_are_a_curve_for_each():
    scores = np.random.default_rng(0).random((2, 100))
    ax = plot.ranking(scores, classes=["_a", r"$\nosuch$"], top=None)
    ax.figure.canvas.draw()
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], -np.sort(-scores))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a", r"$\nosuch$"]


@pytest.mark.parametrize("selector", [partial(SelectByScore, k=2), partial(SelectByRedundancy, 2)])
def test_a_selector_by_class_names_its_classes(selector):
    y = np.repeat(["a", "b", "c"], 20)
    X = np.random.default_rng(0).normal(size=(60, 3)) + 9 * (y[:, None] == ["c", "a", "b"])
    fitted = selector(score_func=partial(xfscore.fisher_score, per_class=True)).fit(X, y)
    ax = plot.ranking(fitted, top=3)
    assert drawn(ax)[0] == ["a: 1", "b: 2", "c: 0"]
    assert to_hex(ax.patches[2].get_facecolor()) == to_hex("0.7")
