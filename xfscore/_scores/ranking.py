"""One call that ranks the columns of any table against any target."""

from typing import Any

import numpy as np

from xfscore._core.arrays import Array, to_host_together, untraced
from xfscore._core.frames import frame, frame_library
from xfscore._engines import Engine
from xfscore._inputs import mixed, named_columns
from xfscore._reductions.bins import BinCounts, BinReduction
from xfscore._scores import pvalues
from xfscore._scores.binned_call import BinnedCall
from xfscore._scores.count_tables import Tables, entropy
from xfscore._scores.information import check_weights, chi2_pvalue
from xfscore._scores.record import Call
from xfscore._state.settings import Settings


@untraced
def rank(
    X: Any,
    y: Any,
    *,
    bins: int = 16,
    categorical: Any = None,
    continuous: bool | None = None,
    sample_weight: Any = None,
    ignore_index: Any = None,
    progress: bool | None = None,
    engine: Engine | None = None,
) -> Any:
    """Rank the columns of a table by how much each tells about y.

    Columns may hold numbers, text, categories, booleans, dates and durations. Their missing values
    are a bin of their own.

    Parameters
    ----------
    X : table, array or sparse matrix of shape (n, d)
        Anything that `mutual_info` takes.
    y : array-like of shape (n,), or the name of a column
        Classes, or a continuous target. A column that is named is not ranked itself.
    bins, categorical, continuous, ignore_index, engine
        As in `mutual_info`. With ``ignore_index=numpy.nan``, rows without a target are left out.
        ``categorical`` refers to the table as it is given, with the columns that are named.
    sample_weight : array-like of shape (n,), or the name of a column, optional
        How many times each row counts.
    progress : bool, optional
        Whether to show a progress bar. By default, long work shows one on a terminal.

    Returns
    -------
    table
        Of Polars or Arrow for their input, and otherwise of pandas. It has a row for each feature,
        best first, and these columns:

        - ``feature``: its name, or its position.
        - ``kind``: "number", "boolean", "date", "duration", "text" or "category".
        - ``information``: `mutual_info` as a share of the entropy of y, from 0 to 1.
        - ``pvalue``: of Pearson's chi-square test; ``adjusted_pvalue``: Benjamini-Hochberg's.
        - ``missing``: the share of the rows in which it is NaN or null.
        - ``bins``: how many bins have rows, that of the missing values included.

    Raises
    ------
    TypeError
        For a column that cannot be scored, such as one of lists, with its name.

    Examples
    --------
    >>> import pandas as pd, xfscore
    >>> table = pd.DataFrame({"id": range(60), "town": list("abc") * 20, "sold": [1, 0, 0] * 20})
    >>> xfscore.rank(table, "sold")[["feature", "kind", "information"]].round(2)
      feature    kind  information
    0    town    text         0.97
    1      id  number         0.00
    """
    library = frame_library(X)
    X, y, sample_weight, all_names, taken = named_columns.split(X, y, sample_weight)
    if taken:
        categorical = mixed.without_columns(categorical, all_names, taken)
    settings = Settings.read(
        BinReduction,
        "classes or continuous",
        nan_policy="bin",
        ignore_index=ignore_index,
        engine=engine,
    )
    call = BinnedCall.of(Call(settings, X, y, sample_weight), bins, categorical, continuous)
    with call.binned.place.computing():
        check_weights(data := call.summary())
        results = data.evaluate(_describe, progress)
        information, chi2, dof, missing, n_bins = (
            values.astype(np.float64) for values in to_host_together(*results)
        )
    pvalue, kinds = chi2_pvalue(chi2, dof), call.binned.kinds
    kinds[call.binned.is_levels & (kinds == "number")] = "category"
    information = information.round(12)  # So that the same levels in another order tie.
    order = np.argsort(-information, kind="stable")
    names = call.batch.features.names
    return frame(
        library,
        {
            "feature": order if names is None else (names, order),
            "kind": (kinds.tolist(), order),
            "information": information[order],
            "pvalue": pvalue[order],
            "adjusted_pvalue": pvalues.benjamini_hochberg(pvalue)[order],
            "missing": missing[order],
            "bins": n_bins[order].astype(np.int64),
        },
    )


def _describe(counts: BinCounts) -> tuple[Array, ...]:
    table = Tables.of(counts.in_bins)
    return (
        table.information_over(entropy(table.class_sizes), adjusted=True),
        table.phi_squared() * table.total,
        table.dof(),
        counts.missing() / table.total,
        table.n_bins(),
    )
