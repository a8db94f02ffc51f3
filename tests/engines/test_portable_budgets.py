"""What the portable engine asks of a device: operations, waits, traffic and memory.

The counts depend on the shape of X and on the size of a block, and hardly on the width of a row. So
X has an eighth of the columns that it stands for, and blocks have an eighth of their entries.
"""

import numpy as np
import pytest
import torch

from tests import oracle
from tests.backends import engines_used
from tests.double import counting
from tests.samples import KINDS, sample, weights_for
from xfscore._reductions import tiles

N, D, NARROWER = 60_000, 1024, 8


def cost_of(double, name, data, **options):
    X, y = torch.from_numpy(data.array(np.float32)).to(double), torch.from_numpy(data.y).to(double)
    with engines_used() as used, counting() as cost:
        result = oracle.function(name)(X, y, engine="portable", **options)
    assert used == ["portable"]
    statistic = result[0] if isinstance(result, tuple) else result
    data.check(name, statistic.cpu().numpy().astype(np.float64), 1e-6, **options)
    return cost


def labelled(n, d, classes, skewed=False):
    """``skewed`` gives the classes the sizes of Zipf's law."""
    data = sample(n, d, classes)
    if skewed:
        shares = 1 / (1 + data.labels)
        data.rows = np.random.default_rng(0).choice(len(shares), n, p=shares / shares.sum())
    return data


CASES = [
    *((name, 10, False) for name in KINDS),
    ("f_classif", 1000, False),
    ("f_classif", 1000, True),
]


@pytest.mark.parametrize(("name", "classes", "skewed"), CASES)
def test_the_cost_of_60000_by_1024(double, monkeypatch, name, classes, skewed):
    monkeypatch.setattr(tiles, "DEVICE_BLOCK", tiles.DEVICE_BLOCK // NARROWER)
    cost = cost_of(double, name, labelled(N, D // NARROWER, classes, skewed))
    assert len(cost.operations) <= 1500
    assert cost.bytes <= 50 * N * D // NARROWER
    assert sum("tiles.py" in wait for wait in cost.waits) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "classes", "skewed"),
    [
        *((name, (100_000, 16), 10, False) for name in KINDS),
        ("f_classif", (100_000, 16), 300, True),
        ("f_classif", (600, 4000), 2, False),
    ],
)
def test_the_cost_of_any_larger_x(double, monkeypatch, name, shape, classes, skewed):
    monkeypatch.setattr(tiles, "DEVICE_BLOCK", 1)
    cost = cost_of(double, name, labelled(*shape, classes, skewed))
    assert len(cost.operations) <= 5000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in KINDS),
        ("r_regression", {"nan_policy": "omit", "sample_weight": weights_for(N)}),
    ],
)
def test_the_memory_of_a_large_x(double, monkeypatch, name, options):
    """The promise: a twentieth of X, and some bytes for each row and for each class and feature."""
    monkeypatch.setattr(tiles, "DEVICE_BLOCK", 1)
    d, classes = 256, 2
    cost = cost_of(double, name, labelled(N, d, classes), **options)
    assert cost.held < 4 * N * d / 20 + 32 * N + 256 * classes * d
