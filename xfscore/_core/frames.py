"""Tables of results, in the library of the caller's X."""

from typing import Any

import numpy as np

from xfscore._core.extras import imported, require

# The names of features or classes, and for each row of a table the position of its name there.
Picks = tuple[Any, np.ndarray]


def frame_library(X: Any) -> Any:
    """Polars or pyarrow for their own data, and pandas for all else.

    Ask before the work is done: it raises if pandas is needed and not installed.
    """
    name = type(X).__module__.partition(".")[0]
    return imported(name) if name in ("polars", "pyarrow") else require("pandas", "pandas")


def frame(library: Any, columns: dict[str, np.ndarray | Picks]) -> Any:
    """A table of that library. A pair (names, positions) gives the names at those positions."""
    built = {
        key: _picked(library, *column) if isinstance(column, tuple) else column
        for key, column in columns.items()
    }
    if library.__name__ == "pandas":
        return library.DataFrame(built, copy=False)
    return library.DataFrame(built) if library.__name__ == "polars" else library.table(built)


def _picked(library: Any, names: Any, positions: np.ndarray) -> Any:
    if library.__name__ == "pandas":
        is_index = isinstance(names, library.Index)
        index = names.to_flat_index() if is_index else library.Index(names, tupleize_cols=False)
        return index.array.take(positions)
    names = np.array(names) if isinstance(names[0], np.generic) else list(names)
    if library.__name__ == "polars":
        return library.Series(names).gather(positions)
    return library.array(names).take(positions)
