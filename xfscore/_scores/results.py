"""What a caller gets: a formula's values, in the form that X came in."""

import sys
from typing import Any, NamedTuple

from xfscore._core.arrays import Array, is_tensor, namespace, to_host
from xfscore._core.extras import imported
from xfscore._inputs import Features


class TestResult(NamedTuple):
    """A test statistic for each feature, and its p-value."""

    statistic: Array
    pvalue: Array


TestResult.__test__ = False  # type: ignore[attr-defined]  # Despite its name, no test for pytest.


def present(values: Array, features: Features, classes: list[Any] | None) -> Array:
    """Values of shape (d,), or (K, d) with their classes, in the form that X came in."""
    shape, names, wrapper = features.shape, features.names, features.wrapper
    if len(shape) > 1:
        values = namespace(values).reshape(values, (*values.shape[:-1], *shape))
    if wrapper == "pandas":
        pandas, values = imported("pandas"), to_host(values)
        names = names.copy() if isinstance(names, pandas.Index) else names  # Or X would share it.
        if values.ndim == 1:
            return pandas.Series(values, index=names, copy=False)
        return pandas.DataFrame(values, index=classes or [None], columns=names, copy=False)
    if wrapper == "xarray":
        return _data_array(values, features.template, classes)
    if wrapper == "torch" and not is_tensor(values):
        return sys.modules["torch"].from_numpy(values)
    return values


def _data_array(values: Array, template: Any, classes: list[Any] | None) -> Any:
    if values.ndim == template.ndim:
        return template.copy(data=values)
    name = "class"
    while name in template.coords or name in template.dims:
        name += "_"
    # A pandas index holds any labels; xarray would take a list of tuples for a matrix.
    labels = imported("pandas").Index(classes or [None], tupleize_cols=False)
    return template.expand_dims({name: labels}).copy(data=values)


def check_class_order(
    features: Features, classes: list[Any] | None, categories: list[Any] | None
) -> None:
    """Refuses a result by class whose rows, without labels, would be paired with the wrong ones."""
    if categories is None or classes is None or categories == classes:
        return
    if features.wrapper in ("pandas", "xarray"):
        return

    def listed(labels: list[Any]) -> str:
        return ", ".join(map(repr, labels[:8])) + (", ..." if len(labels) > 8 else "")

    raise ValueError(
        f"The result has a row for each class but no labels, and y has two orders: its categories "
        f"are {listed(categories)}, and sorted they are {listed(classes)}. Pass y.cat.codes for "
        "the order of the categories, or y.to_numpy() for the sorted one."
    )
