"""The scores of bins, `rank` and `jmi`."""

from functools import lru_cache, partial

import numpy as np
import pandas as pd
import polars as pl
from scipy.stats import chi2_contingency
from sklearn.feature_selection import mutual_info_classif

import xfscore
from benchmarks.harness import Workload

# The slow peers take each column by itself, and get one column in this many.
SHARE, POLARS_SHARE, PICKS = 50, 5, 50
SKLEARN = f"mutual_info_classif (from 1/{SHARE} of the columns)"
POLARS_DS = f"polars-ds info_value (from 1/{POLARS_SHARE} of the columns)"
FAST_SELECT = "fast-select"
LOOP = "pandas and SciPy (from one column of each kind)"
CALLS = f"{PICKS} calls of mutual_info"
FACTORS = {SKLEARN: SHARE, POLARS_DS: POLARS_SHARE, LOOP: 5, CALLS: PICKS}


@lru_cache(maxsize=1)
def data(setting, n, d, levels=None):
    """Normal float32 or uniform uint8 levels, and two classes that depend on the first column."""
    rng, shape = np.random.default_rng(0), (setting.size(n, 200), setting.size(d, PICKS))
    if levels is None:
        X = rng.standard_normal(shape, np.float32)
    else:
        X = rng.integers(levels, size=shape, dtype=np.uint8)
    return X, (X[:, 0] + rng.normal(size=len(X)) > X[:, 0].mean()).astype(np.int64)


def part(X, share):
    return np.ascontiguousarray(X[:, : X.shape[1] // share])


def beside_polars_ds(setting):
    from polars_ds import info_value

    X, y = data(setting, 500_000, 100)
    table = pl.DataFrame(part(X, POLARS_SHARE))
    values = [info_value(name, "y", n_bins=16).alias(name) for name in table.columns]
    return {
        "xfscore": partial(xfscore.mutual_info, X, y),
        POLARS_DS: partial(table.with_columns(y=y).select, values),
    }


def of_levels(setting):
    from fast_select import calculate_mi_single_pair

    X, y = data(setting, 500_000, 100, 16)
    # fast-select is quickest with contiguous columns, and labels of their dtype.
    columns, labels = np.ascontiguousarray(X.T), y.astype(np.uint8)
    return {
        "xfscore": partial(xfscore.mutual_info, X, y),
        SKLEARN: partial(mutual_info_classif, part(X, SHARE), y, discrete_features=True),
        FAST_SELECT: lambda: [
            calculate_mi_single_pair(column, labels, backend="cpu") for column in columns
        ],
    }


def beside_neighbours(setting, n, d):
    X, y = data(setting, n, d)
    return {
        "xfscore": partial(xfscore.mutual_info, X, y),
        SKLEARN: partial(mutual_info_classif, part(X, SHARE), y, random_state=0),
    }


def by_hand(table, y):
    pvalues = []
    for _, column in table.items():
        if column.dtype.kind in "fiM":
            column = pd.qcut(column, 16, labels=False, duplicates="drop").fillna(-1)
        pvalues.append(chi2_contingency(pd.crosstab(column, y)).pvalue)
    return pvalues


def of_table(setting):
    rng, n, columns = np.random.default_rng(0), setting.size(1_000_000, 200), {}
    towns = pd.array([f"town {i}" for i in range(200)], "str")
    for i in range(5):
        columns |= {
            f"float {i}": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            f"integer {i}": rng.integers(1000, size=n),
            f"text {i}": towns[rng.integers(200, size=n)],
            f"category {i}": pd.Categorical.from_codes(rng.integers(20, size=n), towns[:20]),
            f"boolean {i}": rng.random(n) < 0.3,
            f"date {i}": rng.integers(10**9, size=n).astype("M8[s]"),
        }
    table, y = pd.DataFrame(columns), pd.Series(rng.integers(2, size=n))
    return {
        "xfscore": partial(xfscore.rank, table, y),
        LOOP: partial(by_hand, table.iloc[:, :6], y),
    }


def of_jmi(setting, levels):
    X, y = data(setting, 20_000, 2000, levels)
    return {
        "xfscore": partial(xfscore.jmi, X, y, setting.size(PICKS, 3)),
        CALLS: partial(xfscore.mutual_info, X, y),
    }


def workload(name, build, targets):
    return Workload(name, build, targets, FACTORS)


WORKLOADS = [
    workload("mutual_info, float32, 500000 x 100, K=2", beside_polars_ds, {POLARS_DS: 12}),
    workload(
        "mutual_info, 16 levels in uint8, 500000 x 100, K=2",
        of_levels,
        {FAST_SELECT: 3, SKLEARN: 100},
    ),
    *(
        workload(
            f"mutual_info, float32, {n} x {d}, K=2",
            partial(beside_neighbours, n=n, d=d),
            {SKLEARN: 100},
        )
        for n, d in [(100, 6000), (100_000, 100)]
    ),
    workload("rank, pandas, 1000000 x 30 of six kinds, K=2", of_table, {LOOP: 5}),
    *(
        workload(
            f"jmi, {levels} levels in uint8, 20000 x 2000, k={PICKS}",
            partial(of_jmi, levels=levels),
            {CALLS: 1 / 1.5},
        )
        for levels in (3, 16)
    ),
]
