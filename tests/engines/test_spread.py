"""ANOVA of classes with few rows, whose moments the Numba engine sums over without storing them."""

import numpy as np
import pytest
import torch

import xfscore
from tests import oracle
from tests.samples import sample
from xfscore._engines.numba import dense_tasks

pytestmark = pytest.mark.filterwarnings("ignore:.* one vote")
each_score = pytest.mark.parametrize("name", oracle.CLASS_SCORES)


@pytest.fixture
def score(monkeypatch):
    """Scores X, and asserts whether its moments were needed after all."""
    calls = []
    for name in ("sum_classes", "reduce"):
        real = getattr(dense_tasks, name)
        spy = lambda *given, name=name, real=real: calls.append(name) or real(*given)  # noqa: E731
        monkeypatch.setattr(dense_tasks, name, spy)

    def score(name, X, y, needs_moments=False, **options):
        calls.clear()
        try:
            return oracle.function(name)(X, y, **options)
        finally:
            assert (calls[0], "reduce" in calls) == ("sum_classes", needs_moments)

    return score


def widened(columns, d=1111):
    """X whose columns are drawn from these, and which of them each one is."""
    picks = np.random.default_rng(0).permutation(d) % len(columns)
    return np.array(columns).T.take(picks, axis=1), picks


def uneven_labels(rng, n_classes=40):
    """Classes of 1 to 90 rows, shuffled."""
    sizes = [1, 90, 13, 14, 15, 8, 1, *rng.integers(1, 6, n_classes - 7)]
    return rng.permutation(np.repeat(np.arange(n_classes), sizes))


@each_score
def test_hard_columns_are_exact_and_identical_ones_tie(score, name):
    rng = np.random.default_rng(1)
    y = uneven_labels(rng)
    noise = rng.standard_normal(len(y))
    columns = [
        noise,
        noise + y,
        noise + 1e12,
        noise * 1e-3 + 1e9 * (y == 0),  # The first class, from which the means are taken, is far.
        noise * 1e-3 + 1e9 * (y == 1),
        noise + 1e8 * (y % 2),
        noise * 1e100,
        noise * 1e-100,
        np.full(len(y), 0.1),
        np.zeros(len(y)),
        0.1 * y,
        1.0 * (noise > 2),
    ]
    X, picks = widened(columns)
    result, expected = score(name, X, y), oracle.exact(name, np.array(columns).T, y)
    oracle.assert_close(name, result, expected[picks], len(y))
    statistic = result[0] if name == "f_classif" else result
    assert all(len(set(statistic[picks == pick])) == 1 for pick in range(len(columns)))
    assert not statistic[(picks == 8) | (picks == 9)].any()


@pytest.mark.parametrize("seed", range(6))
def test_any_shape_at_any_thread_count(request, score, seed):
    rng, name = np.random.default_rng(seed), oracle.CLASS_SCORES[seed % 3]
    n_classes = int(rng.integers(2, 300))
    n = n_classes * int(rng.integers(3, 20))
    data = sample(n, 1_200_000 // n + 2**15 // n_classes, n_classes, seed=seed)
    X, results = (data.X + 1e6)[:, ::-1].copy()[::-1], set()
    request.addfinalizer(lambda: xfscore.set_num_threads(None))
    for threads in (1, 2, 7):
        xfscore.set_num_threads(threads)
        result = score(name, X, data.y[::-1])
        results.add(np.array(result).tobytes())
    assert len(results) == 1
    data.check(name, (result[0] if name == "f_classif" else result)[::-1])


def test_ignored_rows_may_hold_anything(score):
    data = sample(300, 1000, 50)
    X = np.where(data.y[:, None] == 0, np.nan, data.X)
    result = score("f_classif", X, data.y, ignore_index=0)
    data.check("f_classif", result, ignore_index=0)
    n = np.count_nonzero(data.y)
    assert result.pvalue[0] == pytest.approx(oracle.f_tail(result.statistic[0], 48, n - 49))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.uint8])
def test_other_dtypes(score, dtype):
    data = sample(300, 1001, 50)
    data.check("fscore", score("fscore", torch.from_numpy(data.X).to(dtype), data.y))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_bad_value_is_named_or_propagated(score, value):
    data = sample(300, 1000, 50)
    X = data.X
    X[7, 601] = value
    with pytest.raises(ValueError, match=r"in column 601\."):
        score("fscore", X, data.y, needs_moments=True)
    result = score("fscore", X, data.y, needs_moments=True, nan_policy="propagate")
    expected = data.expected("fscore")
    expected[601] = np.nan
    oracle.assert_close("fscore", result, expected, 300)


@pytest.mark.parametrize("varies", ["within", "within, around 0", "between"])
def test_values_too_small_to_square_are_refused(score, varies):
    y = np.arange(300) // 6
    tiny = {"within": np.arange(300) % 7, "within, around 0": np.resize([1e10, -1e10], 300)}
    X = sample(300, 1000).X
    X[:, 5] = 1e-170 * tiny.get(varies, y)
    with pytest.raises(ValueError, match=r"too small or too large to square in column 5\."):
        score("fisher_score", X, y, needs_moments=True)


def test_a_small_class_is_still_warned_of(score):
    rng = np.random.default_rng(0)
    y = np.append(np.arange(799) % 39, 39)
    with pytest.warns(UserWarning, match="Class 39 has 1 rows"):
        score("fscore", rng.standard_normal((800, 1000)), y)
