import math
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats
import torch
from array_api_compat import device

from tests.double import counting
from xfscore import select
from xfscore._core.arrays import to_host
from xfscore._select import in_turns

INF, NAN = math.inf, math.nan


def ranked(values, largest=True):
    scored = [i for i, value in enumerate(values) if not math.isnan(value)]
    return sorted(scored, key=lambda i: (-values[i] if largest else values[i], i))


@pytest.mark.parametrize(
    ("scores", "rule", "expected"),
    [
        ([1, 2, INF, INF], {"percentile": 50}, [2, 3]),
        ([3.0] * 4, {"k": 2}, [0, 1]),
        ([3.0] * 4, {"k": 0}, []),
        ([3.0] * 4, {"k": -1}, [0, 1, 2]),
        ([1, NAN, 3, 2], {"k": 10**30}, [2, 3, 0]),
        ([1, NAN, 3, 2], {"k": -1}, [2, 3, 0]),
        ([1, NAN, 3, 2], {"k": -9}, []),
        ([NAN, -INF], {"threshold": -INF}, [1]),
        ([NAN, NAN], {"k": 1}, []),
        ([], {"percentile": 100}, []),
        ([0.0, -0.0, 0.0], {"k": 2, "largest": False}, [0, 1]),
        ([1, 2, 3], {"threshold": 1.5}, [2, 1]),
        ([1, 2, 3], {"threshold": 2, "largest": False}, [0, 1]),
        ([False, True], {"k": 1}, [1]),
        ([[1.0, 5.0], [7.0, 2.0]], {"k": 2}, [2, 1]),
    ],
)
def test_known_cases_stay_on_their_device(backend, scores, rule, expected):
    scores = np.array(scores)
    scores = backend.asarray(scores.astype(np.float32) if scores.dtype == float else scores)
    chosen = select(scores, **rule)
    assert type(chosen) is type(scores)
    assert device(chosen) == device(scores)
    assert to_host(chosen).dtype.kind == "i"
    assert to_host(chosen).tolist() == expected


@pytest.mark.parametrize("largest", [True, False])
def test_rules_agree_with_sorted(backend, largest):
    rng = np.random.default_rng(0)
    for _ in range(40):
        d = int(rng.integers(1, 40))
        values = rng.choice([NAN, INF, -INF, *range(-3, 4)], d).astype(np.float32)
        order, scores = ranked(values, largest), backend.asarray(values)
        k, percentile, bar = (int(rng.integers(*r)) for r in [(-d, d + 3), (0, 101), (-3, 4)])
        for rule, expected in [
            ({"k": k}, order[: d + k if k < 0 else k]),
            ({"percentile": percentile}, order[: math.ceil(Fraction(d * percentile, 100))]),
            ({"threshold": bar}, [i for i in order if (values[i] - bar) * (2 * largest - 1) >= 0]),
        ]:
            assert to_host(select(scores, largest=largest, **rule)).tolist() == expected


@pytest.mark.parametrize("correction", [None, "fdr", "fwe"])
def test_significance_agrees_with_adjusted_pvalues(backend, correction):
    rng = np.random.default_rng(1)
    for _ in range(30 if backend.library == "numpy" else 8):
        statistic = rng.normal(size=30).astype(np.float32)
        p = (rng.random(30) ** rng.uniform(0.5, 6)).astype(np.float32)
        statistic[rng.random(30) < 0.1] = p[rng.random(30) < 0.1] = NAN
        tests = np.flatnonzero(~np.isnan(statistic + p))
        adjusted = {
            None: p[tests],
            "fdr": scipy.stats.false_discovery_control(p[tests]),
            "fwe": p[tests] * len(tests),
        }[correction]
        pair = backend.asarray(statistic), backend.asarray(p)
        chosen = to_host(select(pair, alpha=0.1, correction=correction))
        assert chosen.tolist() == [i for i in ranked(statistic) if i in tests[adjusted <= 0.1]]


def test_nan_is_not_a_test():
    pair = [4, 3, 2, 1], [0.02, 0.03, 0.2, NAN]
    assert select(pair, alpha=0.05, correction="fdr").tolist() == [0, 1]
    assert select(([1.0], [NAN]), alpha=0.05, correction="fwe").tolist() == []


@pytest.mark.parametrize(
    ("d", "percentile", "count"), [(1000, 1.1, 11), (3, 100 / 3, 1), (5, 1e-12, 1)]
)
def test_percentile_is_not_thrown_by_rounding(d, percentile, count):
    assert len(select(np.arange(d), percentile=percentile)) == count


@pytest.mark.parametrize(
    "scores",
    [
        (1, 9, 0, 5),
        pd.Series([1, 9, None, 5], index=[3, 2, 1, 0], dtype="Float64"),
        pl.Series([1, 9, None, 5]),
        np.ma.masked_equal([1, 9, 99, 5], 99),
        np.array([1, 255, 0, 128], dtype=np.uint8),
        np.array([1, 9, 0, 5], dtype=">f8"),
        np.asfortranarray([[1, 9], [0, 5]]),
        torch.tensor([1.0, 9, 0, 5], dtype=torch.bfloat16, requires_grad=True),
        scipy.stats.ttest_1samp([[0, 8, -1, 4], [2, 10, 1, 6]], 0),
    ],
    ids=lambda scores: type(scores).__name__,
)
def test_containers(scores):
    assert select(scores, k=np.int64(2)).tolist() == [1, 3]


def test_two_numbers_are_not_a_pair():
    assert select((0.2, 0.7), k=2).tolist() == [1, 0]


def test_threshold_may_be_a_tensor():
    scores = torch.tensor([0.1, 0.7, 0.9])
    assert select(scores, threshold=scores[1]).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("scores", "rule", "error", "message"),
    [
        ([1], {}, ValueError, "exactly one .* got none"),
        ([1], {"k": 1, "alpha": 0.1}, ValueError, "k=1 and alpha=0.1"),
        ([1], {"k": 0.5}, TypeError, "use percentile"),
        ([1], {"k": True}, TypeError, "k=True"),
        ([1], {"threshold": "mean"}, TypeError, "threshold='mean'"),
        ([1], {"threshold": NAN}, ValueError, "threshold=nan"),
        ([1], {"percentile": 101}, ValueError, "0 to 100"),
        ([1], {"alpha": 5}, ValueError, "0 to 1"),
        ([1], {"alpha": 0.1}, ValueError, "needs a pair"),
        ([1], {"k": 1, "correction": "fdr"}, ValueError, "with alpha"),
        ([1], {"alpha": 0.1, "correction": "holm"}, ValueError, "'holm' is unknown"),
        (([1, 2], [0.1]), {"k": 1}, ValueError, r"\(2,\).*\(1,\)"),
        (([0.01], [24.0]), {"alpha": 0.1}, ValueError, "outside"),
        (["a"], {"k": 1}, TypeError, "real numbers"),
        ([1j], {"k": 1}, TypeError, "complex"),
        ([[1, 2]], {"threshold": 1, "axis": 1}, ValueError, "no axis"),
        ([[1, 2]], {"k": 1, "axis": 2}, ValueError, "out of range"),
        ([[1, 2]], {"k": 1, "axis": (0, 1)}, TypeError, "not an integer"),
        ([[1, 2], [NAN, 1]], {"k": 2, "axis": 1}, ValueError, "at most 1"),
        ({"a": [1]}, {"k": 1, "axis": 0}, ValueError, "each entry"),
        ({"a": ([1], [0.1]), "b": [1]}, {"alpha": 0.1}, ValueError, "needs a pair"),
    ],
)
def test_refusals(scores, rule, error, message):
    with pytest.raises(error, match=message):
        select(scores, **rule)


def test_k_all_ranks_everything():
    assert select([1, NAN, 3], k="all").tolist() == [2, 0]


def test_pvalues_equal_to_alpha_pass_the_fdr(backend):
    # 49 * (1 / 49) is below 1.
    pair = backend.asarray(np.ones(49)), backend.asarray(np.full(49, 0.0625))
    assert select(pair, alpha=0.0625, correction="fdr").shape == (49,)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("d", [9, 1100])
def test_an_axis_ranks_each_row(backend, largest, d):
    rng = np.random.default_rng(d)
    values = rng.choice([INF, -INF, *range(-3, 4)], (3, d)).astype(np.float32)
    values[[0, 1, 1], [4, 0, 7]] = NAN
    for rule, count in ({"k": 2}, 2), ({"k": -2}, d - 2), ({"percentile": 50}, (d + 1) // 2):
        expected = np.array([ranked(row, largest)[:count] for row in values])
        chosen = select(backend.asarray(values), axis=-1, largest=largest, **rule)
        assert device(chosen) == device(backend.asarray(values))
        np.testing.assert_array_equal(to_host(chosen), expected)
        chosen = select(backend.asarray(values.T[:, None]), axis=0, largest=largest, **rule)
        np.testing.assert_array_equal(to_host(chosen), expected.T[:, None])


def test_an_axis_leaves_out_features_that_are_nan_in_every_row():
    assert select([[1, NAN, 2], [4, NAN, 3]], k=3, axis=1).tolist() == [[2, 0], [0, 2]]
    assert select(np.empty((0, 4)), k=3, axis=1).shape == (0, 3)


def test_a_dict_is_ranked_across_its_entries(backend):
    scores = {"a": np.array([[1.0, 9], [NAN, 5]]), "b": np.array([0.5]), "c": np.array([5.0, 7])}
    scores = {name: backend.asarray(values) for name, values in scores.items()}
    chosen = select(scores, k=3)
    assert [to_host(indices).tolist() for indices in chosen.values()] == [[1, 3], [], [1]]
    assert all(device(chosen[name]) == device(scores[name]) for name in scores)


def test_a_correction_counts_the_tests_of_all_entries():
    scores = {"a": ([9, 5], [0.01, 0.02]), "b": (torch.tensor([1, 8]), torch.tensor([0.9, 0.012]))}
    chosen = select(scores, alpha=0.05, correction="fwe")
    assert (chosen["a"].tolist(), chosen["b"].tolist()) == ([0], [1])
    assert isinstance(chosen["b"], torch.Tensor)
    assert select({}, k=1) == {}


@pytest.mark.parametrize(
    ("rows", "count", "expected"),
    [
        ([[9, 8, 7, 0], [3, 0, 1, 2]], 3, [0, 3, 1]),
        ([[0, 0, 0, 0], [0, 1, 2, 3]], 2, [3, 2]),
        ([[1, 1, 1], [2, 2, 2]], 2, [0, 1]),
        ([[NAN, 1, NAN, NAN], [NAN, 5, 6, 7]], 4, [3, 2, 1]),
        ([[1, 2], [2, 1]], 0, []),
    ],
)
def test_rows_take_turns(rows, count, expected):
    assert in_turns(np.array(rows, dtype=float), count).tolist() == expected


@pytest.mark.parametrize("axis", [None, -1])
def test_k_waits_for_a_device_once(double, axis):
    scores = torch.tensor([[1, NAN, 3, 2], [5, 7, NAN, 6]]).to(double)
    with counting() as cost:
        select(scores, k=2, axis=axis)
    assert len(cost.waits) == 1
    assert len(cost.operations) <= 15
