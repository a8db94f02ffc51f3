"""What the columns of X stand for, and in what form its caller wants results."""

from typing import Any, NamedTuple

import numpy as np

from xfscore._inputs import labels, tables

# Columns that an error names.
_SHOWN = 5


class Features(NamedTuple):
    # X's shape without the axes that count rows.
    shape: tuple[int, ...]
    # The names of the columns, if there is one axis of them and it has names.
    names: Any = None
    # "pandas", "torch" or "xarray" where results are computed as bare arrays and then wrapped.
    wrapper: str | None = None
    # For "xarray": a DataArray of this shape, with the dimensions and coordinates of a result.
    template: Any = None

    def describe(self, columns: list[int]) -> str:
        """The first of some columns, as the caller knows them."""
        first = columns[:_SHOWN]
        if self.names is not None:
            shown = [repr(name) for name in tables.pick(self.names, first)]
        elif len(self.shape) > 1:
            shown = [str(tuple(map(int, np.unravel_index(c, self.shape)))) for c in first]
        else:
            shown = [str(column) for column in first]
        more = f" and {len(columns) - _SHOWN} more" if len(columns) > _SHOWN else ""
        return f"column{'s' * (len(columns) > 1)} {', '.join(shown)}{more}"

    def joined(self, later: "Features") -> "Features":
        """The features of both, which must be the same ones, with the later one's wrapper."""
        if self.shape != later.shape:
            raise ValueError(
                f"The features have shape {later.shape}, but the earlier ones have {self.shape}. "
                "Keep separate statistics for different features."
            )
        if self.template is not None and later.template is not None:
            _check_same_axes(self.template, later.template)
        elif self.names is not None and later.names is not None:
            check_same_names(self.names, later.names, "Column")
        names = self.names if later.names is None else later.names
        template = self.template if later.template is None else later.template
        if names is later.names and template is later.template:
            return later
        return later._replace(names=names, template=template)


def check_same_names(earlier: Any, later: Any, what: str) -> None:
    if earlier is later:
        return
    for position, (old, new) in enumerate(zip(earlier, later, strict=True)):
        if old is not new and not _is_same_name(old, new):
            raise ValueError(
                f"{what} {position} is {new!r}, but it was {old!r} earlier. "
                "Pass the same columns in the same order."
            )


def _is_same_name(old: Any, new: Any) -> bool:
    if type(old) is str and type(new) is str:
        return old == new
    if isinstance(old, tuple) and isinstance(new, tuple):  # From a MultiIndex.
        return len(old) == len(new) and all(map(_is_same_name, old, new))
    if labels.is_null(old) or labels.is_null(new):
        return labels.is_null(old) and labels.is_null(new)
    return bool(old == new)


def _check_same_axes(earlier: Any, later: Any) -> None:
    if earlier.dims != later.dims:
        raise ValueError(
            f"The features have the dimensions {later.dims}, but the earlier ones have "
            f"{earlier.dims}. Transpose or rename them to match."
        )
    for name in earlier.indexes.keys() & later.indexes.keys():
        check_same_names(earlier.indexes[name], later.indexes[name], f"Along {name!r}, position")
