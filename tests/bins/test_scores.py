"""`mutual_info`, `gain_ratio` and `cramers_v` of arrays, against exact arithmetic."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score

import xfscore
from tests.backends import DOUBLE, engines_used, on
from tests.bins import exact
from tests.bins.calls import QUICK, check, sample
from tests.double import counting
from tests.ranks.calls import BACKENDS, LAYOUTS, QUICK_LAYOUTS, score
from tests.samples import ENGINES
from xfscore._scores.chance import expected_information

HALVES = np.repeat([0, 1], 4)
NINE_AND_THREE = np.repeat([0, 1], [9, 3])


@BACKENDS
@pytest.mark.parametrize(
    ("name", "x", "y", "options", "expected"),
    [
        ("mutual_info", NINE_AND_THREE, NINE_AND_THREE, {"bins": 3, "adjusted": False}, 0.562335),
        ("mutual_info", range(8), HALVES, {"categorical": True}, 0),
        ("mutual_info", range(8), HALVES, {"categorical": True, "adjusted": False}, 0.693147),
        ("cramers_v", range(8), HALVES, {"categorical": True}, (0, 0.332594)),
        ("cramers_v", range(8), HALVES, {"categorical": True, "adjusted": False}, (1, 0.332594)),
        ("mutual_info", [0, 0, 0, 1, 1, 1, 1, 1], HALVES, {}, 0.297063),
        ("mutual_info", [0, 0, 0, 1, 1, 1, 1, 1], HALVES, {"adjusted": False}, 0.380396),
        ("cramers_v", [0, 0, 0, 1, 1, 1, 1, 1], HALVES, {}, (0.730297, 0.028460)),
        ("cramers_v", [0, 2, 1, 1], [0, 0, 1, 1], {"adjusted": False}, (1, 0.135335)),
    ],
)
def test_known_values(backend, name, x, y, options, expected):
    result = np.ravel(score(backend, name, x, y, **options))
    np.testing.assert_allclose(result, expected, atol=1e-6 if backend.has_float64 else 1e-4)
    assert (result[0] == 0) == (np.ravel(expected)[0] == 0)


@LAYOUTS
def test_exact(backend, layout):
    """The formulas are the same for all layouts."""
    for name in exact.SCORES if layout == "dense" else ["mutual_info"]:
        check(backend, name, *sample(), layout, adjusted=True)
        if layout == "dense" and backend.engine == "portable":
            check(backend, name, *sample(), adjusted=False)


@LAYOUTS
@pytest.mark.parametrize(
    ("name", "nan_policy", "weighted"),
    [
        ("mutual_info", "omit", True),
        ("cramers_v", "omit", False),
        ("cramers_v", "bin", True),
        ("mutual_info", "propagate", False),
    ],
)
def test_missing_values_weights_and_ignored_rows(backend, layout, name, nan_policy, weighted):
    X, y = sample(missing=True)
    y[::9], X[::9, 0] = -100, np.nan
    weights = np.arange(len(y)) % 4 if weighted else None
    options = {"nan_policy": nan_policy, "sample_weight": weights, "ignore_index": -100, "bins": 5}
    check(backend, name, X, y, layout, **options)


@QUICK_LAYOUTS
def test_fractional_weights(backend, layout):
    X, y = sample()
    uneven = np.random.default_rng(1).lognormal(size=len(y)) * np.where(y == 0, 1e6, 1)
    for weights in uneven, np.full(len(y), 0.1):
        check(backend, "gain_ratio", X, y, layout, sample_weight=weights, adjusted=False, bins=8)
    check(backend, "cramers_v", X, y, layout, sample_weight=uneven, bins=8)


def test_many_features_that_each_omit_their_own_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 80)), rng.integers(3, size=60)
    X = np.where(rng.random(X.shape) < 0.1, np.nan, X + y[:, None])
    wanted = exact.exact("mutual_info", X[:, ::9], y, nan_policy="omit")
    exact.assert_exact(xfscore.mutual_info(X, y, nan_policy="omit")[::9], wanted)


def test_the_correction_is_continuous_in_the_weights():
    X, y = sample()
    weights = 1 + 1e-9 * np.random.default_rng(0).normal(size=len(y))
    near = xfscore.mutual_info(X, y, sample_weight=weights, categorical=True)
    np.testing.assert_allclose(near, xfscore.mutual_info(X, y, categorical=True), atol=1e-7)


@LAYOUTS
def test_levels_and_numbers_side_by_side(backend, layout):
    X, y = sample()
    check(backend, "gain_ratio", X, y, layout, categorical=np.arange(11) % 3 < 2, adjusted=False)


@BACKENDS
@pytest.mark.parametrize("weighted", [False, True])
def test_a_continuous_target(backend, weighted):
    X, y = sample()
    target = np.round(np.abs(X[:, 0]) + y, 1).astype(np.float64) + 1.7e9
    target[:5] = -100
    options = {"sample_weight": np.arange(120) % 3 if weighted else None, "ignore_index": -100}
    expected = exact.exact("mutual_info", X, target, continuous=True, **options)
    exact.assert_exact(
        score(backend, "mutual_info", X, target, **options), expected, backend.tolerance
    )
    check(backend, "mutual_info", X, np.round(target * 10).astype(int), continuous=True, bins=4)


def test_what_makes_y_continuous():
    X, _ = sample()
    whole = np.arange(120) // 2 * 1.0
    as_classes = xfscore.mutual_info(X, whole.astype(int), adjusted=False)
    for y, options in [
        (whole, {}),
        (whole + 0.5, {"continuous": False}),
        (whole + 0.5, {"classes": whole + 0.5}),
    ]:
        np.testing.assert_allclose(xfscore.mutual_info(X, y, adjusted=False, **options), as_classes)
    as_bins = xfscore.mutual_info(X, whole + 0.5)
    days = whole.astype("M8[D]")
    for y, options in [((whole + 0.5).astype(object), {}), (days, {"continuous": True})]:
        np.testing.assert_allclose(xfscore.mutual_info(X, y, **options), as_bins)
    with pytest.raises(ValueError, match=r"120 distinct numbers.*continuous=True"):
        xfscore.mutual_info(X, np.arange(120))
    dates = pd.Series(pd.date_range("2020", periods=120))
    for y in dates, dates.to_numpy(), dates - dates[0], pl.from_pandas(dates):
        with pytest.raises(ValueError, match=r"120 distinct times.*continuous=True"):
            xfscore.mutual_info(X, y)
    for y in days, pd.Categorical(days):
        np.testing.assert_allclose(xfscore.mutual_info(X, y, adjusted=False), as_classes)


@QUICK
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "f8"])
@pytest.mark.parametrize("span", [5, 100])
def test_dtypes(backend, dtype, span):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=90)
    X = (rng.integers(span, size=(90, 9)) + y[:, None] - 3 * (dtype[0] in "if")).astype(dtype)
    if dtype in ("i8", "u8") and span > 5:  # Beyond what floats tell apart.
        X += X.dtype.type(2**63 - 50 if dtype == "u8" else 2**62)
    check(backend, "mutual_info", X, y, adjusted=False)


@on(lambda backend: backend.library == "torch" and backend.engine != "triton")
def test_bfloat16_and_channels_last(backend):
    import torch

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=6000)
    X = torch.tensor(
        rng.normal(size=(6000, 2, 3, 4)) + y[:, None, None, None] * rng.random((2, 3, 4))
    )
    X = X.bfloat16().contiguous(memory_format=torch.channels_last)
    expected = xfscore.mutual_info(X.float().contiguous().numpy(), y)
    assert expected.shape == (2, 3, 4)
    np.testing.assert_allclose(
        backend.score(xfscore.mutual_info, X.to(backend.device), y), expected
    )


def by_scipy(x, y, bins=16):
    if len(np.unique(x)) > bins:
        x = np.floor(bins * (scipy.stats.rankdata(x) - 0.5) / len(x))
    return mutual_info_score(x, y)


@ENGINES
@pytest.mark.parametrize("form", ["C", "F", "bytes", "few bytes", "csr", "csc", "many classes"])
def test_many_panels_and_tasks(engine, form):
    rng, (n, d) = np.random.default_rng(0), (30_000, 44)
    y = rng.integers(300 if form == "many classes" else 3, size=n)
    X = rng.normal(size=(n, d)) + y[:, None] % 3 * rng.random(d)
    if form in ("csr", "csc"):
        X[rng.random((n, d)) > rng.random(d)] = 0
    elif form not in "CF":
        X = (np.clip(X + 3, 0, 8) * (30 if form == "bytes" else 1)).astype(np.uint8)
    given = (
        sp.csr_array(X).asformat(form)
        if form[:2] == "cs"
        else np.asarray(X, order="CF"[form == "F"])
    )
    result = xfscore.mutual_info(given, y, adjusted=False, engine=engine)
    np.testing.assert_allclose(result[::7], [by_scipy(x, y) for x in X.T[::7]], rtol=1e-9)


@pytest.mark.parametrize(
    "dtype",
    [
        np.float32,
        pytest.param(np.int64, marks=pytest.mark.slow),
        pytest.param(np.float64, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("bins", [2, 16, 61])
def test_long_columns_are_cut_without_a_full_sort(dtype, bins, monkeypatch):
    monkeypatch.setattr("xfscore._reductions.edges._LONG_COLUMN", 1000)
    rng, n = np.random.default_rng(bins), 4000
    normal, chance, y = rng.normal(size=n), rng.random(n), rng.integers(-1, 3, size=n)
    kinds = [normal * 1e6, normal * 300 + 2**23, np.exp(5 * normal) * 1e4, np.round(normal * 400)]
    kinds += [np.maximum(normal, 0) * 1e4, np.sort(normal) * 2.0**59, np.arange(n) % 7]
    # Ties of a sixth of the rows: at either end, and of both zeros within.
    kinds += [np.where(chance < 1 / 6, tie, normal * 1e4) for tie in (-1e9, 1e9, 0 * normal)]
    if dtype != np.int64:
        kinds += [
            np.where(chance < 0.05, odd, normal) for odd in (np.nan, -np.nan, normal * np.inf)
        ]
    X = np.stack(kinds, axis=1).astype(dtype)
    options = {"bins": bins, "adjusted": False, "nan_policy": "omit", "ignore_index": -1}
    result = xfscore.mutual_info(X, y, engine="numba", **options)
    counts = (y >= 0) & (X.T == X.T)
    wanted = [by_scipy(x[own], y[own], bins) for x, own in zip(X.T, counts, strict=True)]
    np.testing.assert_allclose(result, wanted, rtol=1e-9)


@pytest.mark.parametrize("n", [5, 97, 1000, 50_000, 10**7])
def test_the_expectation_under_shuffled_labels(n):
    rng = np.random.default_rng(n)
    for n_bins, n_classes in (2, 2), (16, 2), (12, 9), (3, 20):
        for evenness in 0.3, 30:
            a, b = (rng.multinomial(n, rng.dirichlet([evenness] * k)) for k in (n_bins, n_classes))
            expected = 0.0
            for size, other in ((u, v) for u in a[a > 0] for v in b[b > 0]):
                mean = size * other / n
                k = np.arange(max(int(mean - 9 * mean**0.5), 1), mean + 9 * mean**0.5 + 30)
                k = k[(k >= size + other - n) & (k <= min(size, other))]
                logs = scipy.stats.hypergeom.logpmf(k, n, size, other)
                # Taking off k - mean, whose expectation is 0, leaves terms of one sign.
                none = np.exp(scipy.stats.hypergeom.logpmf(0, n, size, other)) * mean
                expected += (np.exp(logs) @ (k * np.log(k / mean) - k + mean) + none) / n
            result = expected_information(a[:, None] * 1.0, b[:, None] * 1.0)
            assert abs(result[0] - expected) < 1e-6


def test_the_expectation_is_right_where_its_series_starts():
    for a, b, n in (
        (200, 200, 400),
        (41, 999, 1000),
        (200, 200, 1000),
        (81, 200, 402),
        (45, 360, 401),
    ):
        sizes = [(u, v) for u in (a, n - a) for v in (b, n - b)]
        expected = float(sum(exact.expected_term(u, v, n) for u, v in sizes) / n)
        result = expected_information(
            np.array([[a], [n - a]], float), np.array([[b], [n - b]], float)
        )
        assert abs(result[0] - expected) < 1e-6


@pytest.mark.parametrize("levels", [2, 16, 300, 5000, 10**9])
def test_noise_scores_near_0_at_any_number_of_levels(levels):
    rng = np.random.default_rng(0)
    X, y = rng.integers(levels, size=(5000, 20)), rng.integers(4, size=5000)
    assert xfscore.mutual_info(X, y, categorical=True).max() < 0.02
    assert xfscore.gain_ratio(X, y, categorical=True).max() < 0.003
    assert np.median(xfscore.cramers_v(X, y, categorical=True).statistic) < 0.06
    if levels >= 5000:
        assert xfscore.mutual_info(X, y, categorical=True, adjusted=False).min() > 0.7


@st.composite
def problems(draw):
    rng, n = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(4, 50))
    X = np.round(rng.normal(size=(n, 4)) * rng.choice([0.5, 2, 50], 4)) * (rng.random((n, 4)) < 0.7)
    X[rng.random(X.shape) < draw(st.sampled_from([0, 0.3]))] = np.nan
    y, weights = np.append([0, 1], rng.integers(3, size=n - 2)), rng.integers(4, size=n)
    weights[:2] = 2
    policy = draw(st.sampled_from(["omit", "bin"]))
    return X, y, weights, {"bins": draw(st.integers(2, 9)), "nan_policy": policy}


@ENGINES
@given(problem=problems(), name=st.sampled_from(exact.SCORES))
def test_properties(engine, problem, name):
    X, y, weights, options = problem
    expected = exact.exact(name, X, y, sample_weight=weights, **options)
    copies = np.random.default_rng(0).permutation(np.arange(len(y)).repeat(weights))
    for same, labels, own in [
        (X, y, weights),
        (sp.csr_array(X), y, weights),
        (X[copies], y[copies], None),
        (np.exp(X / 100) + 5, np.array(list("cab"))[y], weights),
    ]:
        result = getattr(xfscore, name)(same, labels, sample_weight=own, engine=engine, **options)
        exact.assert_exact(result, expected)


@BACKENDS
def test_many_targets_equal_single_calls(backend):
    X, y = sample()
    Y = np.stack([y, X[:, 0] * 1.5, np.where(X[:, 0] > 1, -100, y), 0 * y], axis=1)
    v, p = score(backend, "cramers_v", X, Y, per_target=True, ignore_index=-100)
    for t in range(3):
        expected = exact.exact("cramers_v", X, Y[:, t], continuous=t == 1, ignore_index=-100)
        exact.assert_exact([v[t], p[t]], expected, backend.tolerance)
    assert (v[3] == 0).all()
    assert (p[3] == 1).all()


def test_sparse_concepts():
    X, y = sample()
    concepts = y[:, None] == np.arange(3)
    result = xfscore.mutual_info(X, sp.csr_array(concepts), per_target=True)
    exact.assert_exact(result, [exact.exact("mutual_info", X, own) for own in concepts.T])


@on(lambda backend: (backend.device, backend.engine) == (DOUBLE, "triton"))
def test_x_stays_on_its_device(backend):
    rng = np.random.default_rng(0)
    X, y = backend.asarray(rng.random((20_000, 8), "f4")), backend.asarray(np.arange(20_000) % 3)
    with engines_used() as used, counting() as cost:
        xfscore.mutual_info(X, y)
    assert used == ["portable"]
    assert cost.downloaded < 100_000
    assert len(cost.waits) <= 9, cost.waits


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"nan_policy": "raise"}, ValueError, r"NaN or nulls in columns 1, 2.*nan_policy='bin'"),
        ({"bins": 1}, ValueError, "bins=1 is below 2"),
        ({"bins": [0, 1]}, TypeError, "use BinnedStats"),
        ({"categorical": [True]}, ValueError, "mask of 1 entries, but X has 11"),
        ({"categorical": ["age"]}, ValueError, "'age', which is no column"),
        ({"categorical": [11]}, ValueError, "11, which is no column"),
        ({"continuous": "yes"}, TypeError, "True, False or None"),
        ({"continuous": True, "classes": range(3)}, ValueError, "Leave one of them out"),
        ({"sample_weight": np.full(120, 1 / 120)}, ValueError, "Weights are counts"),
        ({"sample_weight": np.zeros(120)}, ValueError, "no rows to score"),
        ({"y": np.zeros(120, int)}, ValueError, "one class"),
        ({"y": np.full(120, 0.5)}, ValueError, "y is constant"),
        ({"y": np.full(120, np.nan)}, ValueError, "NaN"),
        ({"y": None}, ValueError, "y is None"),
        ({"X": np.empty((0, 3)), "y": []}, ValueError, "no rows to score"),
        ({"engine": "triton"}, RuntimeError, "no kernel"),
    ],
)
def test_refusals(options, error, message):
    X, y = sample(missing=True)
    with pytest.raises(error, match=message):
        xfscore.mutual_info(**({"X": X, "y": y, "nan_policy": "bin"} | options))


def test_only_these_scores_bin_missing_values():
    with pytest.raises(ValueError, match="nan_policy"):
        xfscore.f_classif(*sample(), nan_policy="bin")
