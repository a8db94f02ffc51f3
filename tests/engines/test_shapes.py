"""Every way of cutting the work into tasks, blocks and vectors gives the exact scores."""

import numpy as np
import pytest

from tests import oracle
from tests.backends import on
from tests.samples import (
    KINDS,
    QUICK_BACKENDS,
    sample,
    weights_for,
)


def check(backend, name, data, order, **options):
    X = np.asarray(data.X, order=order)
    data.check(name, backend.score(oracle.function(name), X, data.y, **options), **options)


@QUICK_BACKENDS
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("n", "d", "classes"),
    [
        (1_100_003, 1, 2),
        (300_007, 9, 5),
        (70_001, 49, 100),
        (20_011, 131, 3),
        (4099, 523, 2),
        (4099, 523, 300),
        (67, 40_009, 4),
    ],
)
def test_large_inputs(backend, n, d, classes, order):
    check(backend, "f_classif", sample(n, d, classes), order)


@pytest.mark.slow
@on(lambda backend: backend.library == "numpy")
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("n", "d"), [(150_001, 9), (4099, 523)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("policy", ["raise", "omit"])
def test_options_on_narrow_and_on_long_rows(backend, name, n, d, weighted, policy):
    data = sample(n, d, 4, missing=0.1 * (policy == "omit"))
    weights = weights_for(n) if weighted else None
    check(backend, name, data, "C", sample_weight=weights, nan_policy=policy, ignore_index=3)


@QUICK_BACKENDS
@pytest.mark.parametrize("order", ["C", "F"])
def test_sizes_around_those_of_vectors_and_tiles(backend, order):
    for n, d in zip(
        [7, 8, 9, 15, 16, 17, 255, 256, 257, 513],
        [513, 512, 511, 255, 33, 17, 16, 15, 8, 7],
        strict=True,
    ):
        check(backend, "fisher_score", sample(n, d, 2), order)


@QUICK_BACKENDS
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("d", [5, 300])
def test_sorted_classes_of_very_different_sizes(backend, d, order):
    data = sample(1_500_000 // d, d, 20)
    data.rows = np.sort(np.where(np.arange(len(data.rows)) % 50, data.rows % 3 * 20, data.rows))
    data.rows = data.rows[np.argsort(data.y, kind="stable")]
    check(backend, "f_classif", data, order, per_class=True, signed=True)
