"""The parts that the docstrings of all scores share."""

import inspect

_PARTS = {
    "{X}": """X : array, table or sparse matrix of shape (n, ...)
    The features: NumPy, PyTorch, CuPy or another array API array, nested lists, a pandas, Polars
    or Arrow table, a sparse matrix, an AnnData, a ``DataArray``, an array on disk, or a Dask array
    or frame. It stays on its device.""",
    "{labels}": """y : array-like of shape (n,)
    The class of each row: integers, booleans, floats, strings or categoricals. With several
    axes, they are X's leading axes, and each position is a row.
classes : array-like, optional
    All labels that may occur. It declares numbers to be classes, however many there are.""",
    "{optional labels}": """y : array-like of shape (n,), optional
    Labels, which only say which axes are rows, and which rows ``ignore_index`` leaves out.""",
    "{target}": """y : array-like of shape (n,)
    The continuous target. With several axes, they are X's leading axes.
center : bool
    Whether to subtract the means first.
force_finite : bool
    Whether a constant feature or target gives 0 instead of NaN, and a perfect fit the largest
    float instead of an infinite F.""",
    "{per_class}": """per_class : bool
    Score each class against all other rows. The result gets a first axis of length K, in
    sorted label order.
signed : bool
    With ``per_class``, make the statistic negative where the class lies below its base.
reference : label, optional
    With ``per_class``, the class to compare with instead of the rest. Its own row is neutral.""",
    "{two groups}": """per_class : bool
    Compare each class with all other rows. The result gets a first axis of length K, in
    sorted label order. Without it, y must have two classes, and the later is compared with
    the earlier.
reference : label, optional
    The class to compare with. With ``per_class``, its own row is neutral.""",
    "{reduce}": """reduce : {"max", "sum", "weighted", None}
    How the scores of the classes combine: the largest, their sum, or their mean weighted by
    the classes' sizes. None keeps them, on a first axis in sorted label order.
reference : label, optional
    The class to compare with instead of all other rows. It scores 0 itself, and takes no part
    in ``reduce``.""",
    "{options}": """per_target : bool
    y's last axis lists T targets, and may be a sparse 0/1 matrix. The result gets a first axis
    of length T, and equals T single calls.
sample_weight : array-like of shape (n,), optional
    How many times each row counts: 3 equals three copies of the row, and 0 equals no row.
ignore_index : label, optional
    Rows with this value in y are left out, whatever they hold.
nan_policy : {"raise", "propagate", "omit"}
    Refuse NaN in X, give NaN for its feature, or score each feature without its NaN rows.
engine : {"portable", "numba", "triton"}, optional
    Forces an engine, and raises if it cannot run.""",
    "{bins}": """X : array, table or sparse matrix of shape (n, ...)
    The features, as for the other scores. Columns may also hold text, categories, dates or
    durations. Text, categories and booleans get a bin for each level, however many there are.
y : array-like of shape (n,)
    The class of each row. Floats with fractions are a continuous target, which is cut into
    bins like a column.
classes : array-like, optional
    All labels that may occur. It declares numbers to be classes, however many there are.
bins : int
    Into how many bins of about equal weight a column of numbers, dates or durations is cut.
    Ties stay together. With at most so many distinct values, each gets a bin.
categorical : True, mask, or names or positions of columns, optional
    The columns whose numbers are levels, and so get a bin each.
continuous : bool, optional
    Whether y is a continuous target, whatever its dtype and values.""",
    "{scores}": """scores : array
    float64, in X's library and on its device, with the shape of X's remaining axes. A pandas
    frame gives a Series.""",
    "{test}": """statistic, pvalue : array
    A named tuple of float64 arrays in X's library and on its device, with the shape of X's
    remaining axes. A pandas frame gives two Series.""",
}


_PARTS["{options of bins}"] = (
    _PARTS["{options}"]
    .replace('"omit"}', '"omit", "bin"}')
    .replace("its NaN rows.", 'its NaN rows.\n    "bin" makes NaN and nulls a bin of their own.')
)


def filled_in(docstring: str) -> str:
    """The docstring with its shared parts."""
    text = inspect.cleandoc(docstring)
    for key, part in _PARTS.items():
        text = text.replace(key, part)
    return text
