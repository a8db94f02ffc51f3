"""y and the weights, where a caller gives them as the names of columns of X."""

from typing import Any, NamedTuple

import numpy as np

from xfscore._inputs import lazy, tables


class Split(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    # If columns were taken out of X: the names of all that it had, and of those.
    names: list[Any]
    taken: list[Any]


def split(X: Any, y: Any, sample_weight: Any) -> Split:
    """Takes the columns that are named out of a table. Anything else stays as it is."""
    given = {"y": y, "sample_weight": sample_weight}
    keys = {argument: key for argument, key in given.items() if _is_name(X, key)}
    is_pandas = tables.is_pandas(X) or lazy.is_frame(X)
    table = X if is_pandas or not keys else tables.wrap(X)
    if not keys or not hasattr(table, "columns"):  # An AnnData or a DataArray has names of its own.
        return Split(X, y, sample_weight, [], [])
    names, taken = list(table.columns), list(dict.fromkeys(keys.values()))
    for argument, key in keys.items():
        if names.count(key) != 1:
            listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
            raise ValueError(
                f"{argument}={key!r} names {names.count(key)} columns of X, which has {listed}. "
                "Pass the name of a single column, or the values."
            )
        given[argument] = X[key] if is_pandas else table.get_column(key).to_native()
    if not is_pandas:
        rest = table.drop(taken).to_native()
    elif lazy.is_frame(X):
        rest = X.drop(columns=taken)
    else:
        rest = X.copy(deep=False)  # pandas 2 would copy the data in ``drop``.
        for key in taken:
            del rest[key]
    return Split(rest, given["y"], given["sample_weight"], names, taken)


def _is_name(X: Any, key: Any) -> bool:
    if isinstance(key, tuple):
        return getattr(getattr(X, "columns", None), "nlevels", 1) > 1
    return isinstance(key, str | int | np.integer)
