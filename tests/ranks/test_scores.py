"""The rank scores against exact arithmetic, on every backend."""

import zlib

import numpy as np
import pytest
import scipy.stats
import torch

import xfscore
from tests.backends import Backend, on
from tests.ranks import exact
from tests.ranks.calls import (
    BACKENDS,
    EACH_SCORE,
    EXACT,
    LAYOUTS,
    QUICK_LAYOUTS,
    by_class,
    check,
    score,
)
from tests.samples import ENGINES
from xfscore._scores.pvalues import two_sided

NAN = float("nan")


def a_against_b(a, b):
    return np.array([*a, *b], float)[:, None], np.repeat([1, 0], [len(a), len(b)])


@LAYOUTS
def test_known_values_of_two_groups(backend, layout):
    for a, b, auc, p in [
        ([0, 1, 1, 2], [0, 0, 0, 1], 0.78125, 0.205903),
        ([0, 0, 3, 4], [0, 0, 0, 0], 0.75, 0.185877),
        ([0, 0, 0, 0], [0, 0, 0, 0], 0.5, 1),
        ([-2, -1, 0, 3], [0, 0, 0, 1], 0.34375, 0.538472),
        ([1, *[0] * 7], [0] * 692, 0.5625, 0.004537),
        ([-0.0, -0.0], [0.0, 0.0, 0.0], 0.5, 1),
        ([np.inf, 5], [-np.inf, 5], 0.875, 0.414216),
        ([2], [1], 1, 1),
    ]:
        X, y = a_against_b(a, b)
        assert score(backend, "auc", X, y, layout) == auc
        assert score(backend, "mann_whitney", X, y, layout).pvalue == pytest.approx(p, abs=1e-6)


@BACKENDS
def test_the_statistic_and_the_uncorrected_pvalue(backend):
    z, _ = score(backend, "mann_whitney", *a_against_b([0, 1, 1, 2], [0, 0, 0, 1]))
    assert z == pytest.approx(1.423025)
    _, p = score(backend, "mann_whitney", *a_against_b([1, *[0] * 7], [0] * 692), method="normal")
    assert p == pytest.approx(1.585529e-20, rel=1e-4, abs=0)


@BACKENDS
def test_rank_sums_do_not_overflow(backend):
    X, y = a_against_b(np.arange(3000) + 100.5, np.arange(3000))
    assert score(backend, "auc", X, y) == pytest.approx(0.532939)


@LAYOUTS
def test_known_values_of_kruskal_and_spearman(backend, layout):
    counts = np.array([700, 600, 500, 600, 600, 600, 500, 600, 700])
    X, y = np.tile([1.0, 2, 3], 3)[:, None], np.repeat([0, 1, 2], 3)
    for result in (
        score(backend, "kruskal", X, y, layout, sample_weight=counts),
        score(backend, "kruskal", X.repeat(counts, axis=0), y.repeat(counts), layout),
    ):
        np.testing.assert_allclose(np.ravel(result), [66.654321, 3.358908e-15], rtol=1e-4)
    result = score(backend, "spearman", [[1.0], [1], [1], [2], [3]], [5, 4, 4, 2, 2], layout)
    np.testing.assert_allclose(np.ravel(result), [-0.883883, 0.046662], atol=1e-6)
    X, y = np.array([[1, NAN, 2, 2, 5, 4]]).T, [1, 3, 2, 6, 4, 5]
    result = score(backend, "spearman", X, y, layout, nan_policy="omit")
    assert result.statistic == pytest.approx(0.461690, abs=1e-6)


def draw(seed, name):
    """A small problem with ties, zeros and negative values, and a choice of all options."""
    rng = np.random.default_rng(seed)
    n, n_classes = rng.integers(9, 24), rng.integers(2, 5)
    X = rng.integers(-2, [2, 4, 40, 4], (n, 4)) * (rng.random((n, 4)) < [0.2, 0.7, 1, 0]) / 4
    y, options = rng.permutation(np.arange(n) % n_classes), {}
    if name == "spearman":
        y = rng.integers(rng.choice([3, 99]), size=n)
    elif (name != "kruskal" and n_classes > 2) or rng.random() < 0.6:
        options = {"per_class": True, "reference": rng.choice([None, 0, n_classes - 1])}
        options |= {"signed": rng.random() < 0.5} if name == "kruskal" else {}
    elif name != "kruskal":
        options["reference"] = rng.choice([None, 0, 1])
    if rng.random() < 0.5:
        options["nan_policy"] = str(rng.choice(["omit", "omit", "propagate"]))
        X[rng.random(X.shape) < rng.choice([0, 0.1, 0.8], 4)] = NAN
    if rng.random() < 0.5:
        options["sample_weight"] = (1.1 + 3 * rng.random(n)).astype(np.float32) / 1.01
    if rng.random() < 0.5:  # Rows that do not count may hold anything.
        X, y = np.vstack([np.full((2, 4), NAN), X]), np.append([-1, -1], y)
        if "sample_weight" in options:
            options["sample_weight"] = np.append([0, 0], options["sample_weight"]) / 0.99
        else:
            options["ignore_index"] = -1
    return X.astype(rng.choice([np.float32, np.float64])), y, options


@LAYOUTS
@EACH_SCORE
def test_random_problems(backend, layout, name):
    """Each case has draws of its own, and most go to NumPy, which has the most ways to rank."""
    first = zlib.crc32(f"{backend.name} {layout}".encode())
    for seed in range(first, first + (6 if backend.library == "numpy" else 3)):
        X, y, options = draw(seed, name)
        check(backend, name, X, y, layout, **options)


@EACH_SCORE
@pytest.mark.parametrize("layout", ["dense", "csc"])
def test_small_whole_numbers_are_counted_to_the_same_ranks(name, layout):
    for seed in range(5):
        X, y, options = draw(seed, name)
        X = np.nan_to_num(4 * X).clip(-2, 5) + 2 * (seed % 2)
        dtype = [np.int8, np.uint64, bool, np.uint8, np.int64][seed]
        check(Backend("numpy", "cpu", "portable"), name, X.astype(dtype), y, layout, **options)


def neighbours(dtype):
    """Values of a dtype that lie next to each other, at its ends and around 0."""
    if dtype is np.bool_:
        return np.array([False, True])
    if np.issubdtype(dtype, np.integer):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([low, low + 1, 0, 1, high // 2, high // 2 + 1, high - 1, high], dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_normal, 1, 1 + info.eps, 1 + 2 * info.eps, info.max, np.inf]
    return np.array([*sizes, *(-np.array(sizes, dtype))], dtype)


DTYPES = [np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64]
DTYPES += [np.uint64, np.float16, np.float32, np.float64]


@EXACT
@pytest.mark.parametrize("dtype", DTYPES)
def test_neighbouring_values_of_every_dtype_do_not_tie(backend, dtype):
    rng = np.random.default_rng(0)
    X, y = rng.choice(neighbours(dtype), (30, 2)), np.arange(30) % 3
    check(backend, "auc", X, y, per_class=True)
    if backend.library == "numpy" and dtype is not np.float16:
        check(backend, "auc", X, y, "csr", per_class=True, reference=1)


@on(lambda backend: backend.library == "torch" and backend.engine != "triton")
def test_bfloat16(backend):
    X = torch.tensor([[1, 1.0078125, -1, -1.0078125, 0.0, -0.0, 1, NAN, -NAN, np.inf]]).T
    y, options = np.arange(10) % 2, {"nan_policy": "omit"}
    result = xfscore.auc(X.bfloat16().to(backend.device), y, engine=backend.engine, **options)
    exact.assert_exact(backend.result(result), exact.exact("auc", X.numpy(), y, **options))


@EXACT
@pytest.mark.parametrize("spread", [200, 2**22])
def test_values_that_differ_in_their_last_bits_beside_outliers(backend, spread):
    """They are many enough for NumPy to sort keys that lack those bits, and then mend the order."""
    close = np.random.default_rng(0).integers(-spread, spread, size=(1200, 2))
    close[:2], y = [[-(2**62)], [2**62]], np.arange(1200) % 2
    for X in 2**60 + close, 1 + close * 2.0**-52, -1 + close * 2.0**-52:
        wins = (X[y == 1, None] > X[y == 0]).sum((0, 1)) + (X[y == 1, None] >= X[y == 0]).sum(
            (0, 1)
        )
        assert score(backend, "auc", X, y).tolist() == (wins / (2 * 600**2)).tolist()


@ENGINES
@pytest.mark.parametrize("shape", [(12,), (12, 2), (12, 2, 2)])
def test_masked_integers_are_not_rounded(engine, shape):
    small, y = np.random.default_rng(0).integers(5, size=shape), np.arange(12) % 3
    X = np.ma.masked_array(2**60 + small, mask=small == 2)
    expected = scipy.stats.kruskal(
        *(np.where(small == 2, NAN, small)[y == label] for label in range(3)), nan_policy="omit"
    )
    result = xfscore.kruskal(X, y, nan_policy="omit", engine=engine)
    np.testing.assert_allclose(result.statistic, expected.statistic, atol=1e-12)


@BACKENDS
def test_the_target_of_spearman_is_not_rounded(backend):
    X, order = np.arange(6.0)[:, None], np.array([0, 2, 1, 4, 3, 5])
    for y in 2**60 + order, np.where(order > 2, 1e9 + order, order * 1e-3):
        result = score(backend, "spearman", X, y.tolist() if backend.library == "strict" else y)
        assert result.statistic == pytest.approx(31 / 35)


@QUICK_LAYOUTS
@pytest.mark.parametrize(
    ("name", "reference"), [("auc", None), ("mann_whitney", None), ("auc", 0), ("mann_whitney", 1)]
)
def test_very_unequal_weights(backend, layout, name, reference):
    rng = np.random.default_rng(1)
    X, y = rng.integers(-1, 3, (12, 5)) * 1.0, np.arange(12) % 3
    X[:, 0], weights = 0.3, rng.random(12) + 0.5
    weights[[0, 3]] *= 1e11
    check(backend, name, X, y, layout, per_class=True, reference=reference, sample_weight=weights)


@on(lambda backend: backend.library != "strict" and backend.engine != "triton")
@EACH_SCORE
def test_a_sparse_matrix_without_entries(backend, name):
    check(backend, name, np.zeros((2, 3))[1:].repeat(6, axis=0), np.arange(6) % 2, "csr")


def test_the_pvalues_are_scipys_without_skewness_and_never_below():
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.random(300) * 2, (120, 300))
    for size in 60, 9:
        y = np.arange(120) < size
        scipys = scipy.stats.mannwhitneyu(X[y], X[~y], method="asymptotic").pvalue
        scipys = np.nan_to_num(scipys, nan=1)
        np.testing.assert_allclose(xfscore.mann_whitney(X, y, method="normal").pvalue, scipys)
        ratio = xfscore.mann_whitney(X, y).pvalue / scipys
        assert ratio.min() > 1 - 1e-9
        assert (ratio.max() < 1 + 1e-9) == (size == 60)


@pytest.mark.parametrize("skewness", [1e-12, 1e-7, 3e-6, 1e-5, 1e-4, 1e-3, 0.03, 1, 20])
def test_the_tail_at_any_skewness(skewness):
    for g in skewness, -skewness:
        z = np.array([0, 0.4, 0.99, 1.01, 1.5, 5, 30] if g > 0 else [0, 0.4, 0.99, 1.01, 2])
        tails = [float(exact.pearson3_tail(x, g)) for x in z.tolist()]
        expected = np.minimum(2 * np.maximum(tails, scipy.stats.norm.sf(z)), 1)
        np.testing.assert_allclose(two_sided(z, np.full(len(z), g)), expected, rtol=1e-9)


@LAYOUTS
@pytest.mark.parametrize("name", ["auc", "spearman"])
def test_nan_is_refused_by_column(backend, name, layout):
    X, y = np.arange(24.0).reshape(6, 4), np.arange(6) % 3
    X[2, 1] = X[4, 3] = NAN
    with pytest.raises(ValueError, match="X has NaN in columns 1, 3"):
        score(backend, name, X, y, layout, **by_class(name))


def test_bad_options_and_weights_are_refused():
    X, y = np.arange(9.0), np.arange(9) % 3
    with pytest.raises(ValueError, match=r"per_class=True .* kruskal"):
        xfscore.auc(X, y)
    with pytest.raises(ValueError, match="method='exact'"):
        xfscore.mann_whitney(X, y, per_class=True, method="exact")
    with pytest.raises(ValueError, match="reference=7 is not a class"):
        xfscore.kruskal(X, y, per_class=True, reference=7)
    with pytest.raises(RuntimeError, match="no kernel"):
        xfscore.kruskal(X, y, engine="triton")
    for name in "mann_whitney", "kruskal", "spearman":
        with pytest.raises(ValueError, match="Weights are counts"):
            getattr(xfscore, name)(X, y, sample_weight=np.full(9, 1 / 9), **by_class(name))
    for weight, word in (1e-200, "small"), (1e100, "large"), (1e308, "large"):
        with pytest.raises(ValueError, match=f"too {word}"):
            xfscore.auc(X, y, sample_weight=np.full(9, weight), per_class=True)
    shares = xfscore.auc(X, y, sample_weight=np.full(9, 1 / 9), per_class=True)
    np.testing.assert_allclose(shares, xfscore.auc(X, y, per_class=True))
