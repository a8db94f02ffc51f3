"""From sums to what the caller gets: a formula's values, in the form that X came in."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from xfscore._core.arrays import Array, is_tensor, namespace, place_of
from xfscore._core.threads import run_all
from xfscore._inputs import Features
from xfscore._sums import Sums, column_blocks, columns


class TestResult(NamedTuple):
    """A test statistic for each feature, and its p-value."""

    statistic: Array
    pvalue: Array


TestResult.__test__ = False  # type: ignore[attr-defined]  # Despite its name, no test for pytest.


def evaluate(formula: Callable[[Any], Array], sums: Sums, taint: bool = False) -> Array:
    """A formula whose result has the features on its last axis.

    With ``taint``, a NaN in any class reaches all of the feature's results.
    """
    place, blocks = place_of(sums.count), column_blocks(sums)
    xp = place.xp
    with place.computing():
        if len(blocks) == 1:
            values = formula(sums)
        else:
            values = xp.concat(run_all(lambda span: formula(columns(sums, span)), blocks), axis=-1)
        if taint:
            values = xp.where(xp.all(xp.isfinite(sums.linear), axis=0), values, xp.nan)
    return values


def present(values: Array, features: Features, labels: list[Any] | None) -> Array:
    """Values of shape (d,), or (K, d) with their labels, in the form that X came in."""
    shape, names, wrapper = features
    if len(shape) > 1:
        values = namespace(values).reshape(values, (*values.shape[:-1], *shape))
    if wrapper == "pandas":
        import pandas

        names = names.copy() if isinstance(names, pandas.Index) else names  # Or X would share it.
        if values.ndim == 1:
            return pandas.Series(values, index=names, copy=False)
        return pandas.DataFrame(values, index=labels, columns=names, copy=False)
    if wrapper == "torch" and not is_tensor(values):
        return sys.modules["torch"].from_numpy(values)
    return values
