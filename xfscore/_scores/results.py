"""What a caller gets: a formula's values, in the form that X came in."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from xfscore._core.arrays import Array, is_tensor, namespace, to_host
from xfscore._core.extras import imported
from xfscore._inputs import Features


class TestResult(NamedTuple):
    """A test statistic for each feature, and its p-value."""

    statistic: Array
    pvalue: Array


TestResult.__test__ = False  # type: ignore[attr-defined]  # Despite its name, no test for pytest.


def present(
    values: Array,
    features: Features,
    classes: list[Any] | None,
    targets: Sequence[Any] | None = None,
) -> Array:
    """Values in the form that X came in.

    Their shape is (d,), or (K, d) with their classes. The names of ``targets`` put an axis before.
    """
    shape, names, wrapper = features.shape, features.names, features.wrapper
    axes = {} if targets is None else {"target": list(targets)}
    if values.ndim > len(axes) + 1:
        axes["class"] = classes or [None]
    if len(shape) > 1:
        values = namespace(values).reshape(values, (*values.shape[:-1], *shape))
    if wrapper == "pandas":
        pandas, values = imported("pandas"), to_host(values)
        names = names.copy() if isinstance(names, pandas.Index) else names  # Or X would share it.
        if not axes:
            return pandas.Series(values, index=names, copy=False)
        index, *_ = axes.values()
        if len(axes) > 1:
            index = pandas.MultiIndex.from_product(list(map(_index, axes.values())), names=[*axes])
        elif targets is not None:
            index = pandas.Index(index)
        return pandas.DataFrame(values.reshape(len(index), -1), index, names, copy=False)
    if wrapper == "xarray":
        return _data_array(values, features.template, axes)
    if wrapper == "torch" and not is_tensor(values):
        return sys.modules["torch"].from_numpy(values)
    return values


def _index(labels: list[Any]) -> Any:
    """A pandas index holds any labels; elsewhere a list of tuples is taken for a matrix."""
    return imported("pandas").Index(labels, tupleize_cols=False)


def _data_array(values: Array, template: Any, axes: dict[str, list[Any]]) -> Any:
    for name, labels in reversed(axes.items()):
        while name in template.coords or name in template.dims:
            name += "_"
        template = template.expand_dims({name: _index(labels)})
    return template.copy(data=values)


def side_by_side(parts: list[tuple[Features, Any]]) -> Any:
    """The result for all features, from those for blocks of their first axis."""
    features, first = parts[0]
    if isinstance(first, tuple):
        fields = zip(*(result for _, result in parts), strict=True)
        return type(first)(*(side_by_side([(features, p) for p in field]) for field in fields))
    results, axis = [result for _, result in parts], first.ndim - len(features.shape)
    if features.wrapper == "pandas":
        return imported("pandas").concat(results, axis=axis)
    if features.wrapper == "xarray":
        options = {"coords": "minimal", "compat": "override", "join": "override"}
        return imported("xarray").concat(results, first.dims[axis], **options)
    return namespace(first).concat(results, axis=axis)


def check_class_order(
    features: Features, classes: list[Any] | None, categories: list[Any] | None
) -> None:
    """Refuses a result by class whose rows, without labels, would be paired with the wrong ones."""
    if categories is None or classes is None or categories == classes:
        return
    if features.wrapper in ("pandas", "xarray"):
        return
    raise ValueError(
        f"The result has a row for each class but no labels, and y has two orders: its categories "
        f"are {listed(categories)}, and sorted they are {listed(classes)}. Pass y.cat.codes for "
        "the order of the categories, or y.to_numpy() for the sorted one."
    )


def check_group_order(classes: list[Any] | None, categories: list[Any] | None) -> None:
    """Refuses a signed score of two classes, if it is unclear which of them is the base."""
    if categories is not None and classes is not None and categories != classes:
        raise ValueError(
            f"The sign of this score depends on which class is the base, and y has two orders: its "
            f"categories are {listed(categories)}, and sorted they are {listed(classes)}. Name the "
            f"base, as in reference={categories[0]!r}."
        )


def listed(labels: list[Any]) -> str:
    """The first few labels, for a message."""
    return ", ".join(map(repr, labels[:8])) + (", ..." if len(labels) > 8 else "")
