"""How extreme each feature is under a block of shuffles, in three ways from general to quick.

- Any function is called for each shuffle.
- One of xfscore's scores takes the block as many targets.
- A score that rises with the share of variance that y explains needs only that share: one product.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from xfscore import _inputs
from xfscore._core.arrays import Array, namespace, place_of
from xfscore._core.matrix import Dense
from xfscore._inputs import annotated, tables
from xfscore._inputs.targets import read_label
from xfscore._permutation import linear
from xfscore._permutation.shuffles import Labels
from xfscore._reductions.products import has_products
from xfscore._scores import pvalues
from xfscore._scores.lookup import Found, look_up
from xfscore._select import as_result
from xfscore._state.update import is_lazy

# A block has at most so many shuffles, and so many labels or scores in all.
_MOST_SHUFFLES, _BLOCK_ENTRIES = 250, 1 << 22
# The most columns that the shuffles of a block bring to one product, for which X is converted.
_PRODUCT_COLUMNS = 1000
# Calls of a function between two steps of the progress bar.
_CALLS = 16
# Beyond this many classes, a product for each costs more than their sums.
_FEW_CLASSES = 16


class Draws(NamedTuple):
    # For a block of shuffles: panels of the scores, and how extreme they are, as (shuffles, panel).
    # Larger is more extreme.
    extremes: Callable[[np.ndarray], Iterator[tuple[slice, Array]]]
    block: int
    # Shape (scores,): the same for y as it is.
    observed: Array
    may_be_nan: bool = True


def statistic_of(result: Any) -> Any:
    """What a score gave, without its p-values."""
    result = as_result(result)
    return result[0] if isinstance(result, tuple) else result


def as_array(statistic: Any) -> Array:
    if tables.is_pandas(statistic) or annotated.is_data_array(statistic):
        return statistic.to_numpy()
    return statistic if hasattr(statistic, "device") else np.asarray(statistic)


def choose(score_func: Any, X: Any, y: Labels, statistic: Any) -> Draws:
    """``statistic`` is the score of y as it is."""
    found = record, keywords, is_plain = look_up(score_func)

    def extremity(result: Any, shuffles: int) -> Array:
        values = as_array(statistic_of(result))
        values = values if values.ndim else np.asarray(values)
        place = place_of(values)
        values = place.put(place.xp.reshape(values, (shuffles, -1)), place.real)
        if record is None:
            return values
        ranked, is_largest = record.ranked_by(values)
        return ranked if is_largest else -ranked

    observed = extremity(statistic, 1)[0, :]
    everything = slice(0, observed.shape[0])

    def one_at_a_time(picks: np.ndarray) -> Iterator[tuple[slice, Array]]:
        # What a score warns of under shuffled labels says nothing about the caller's.
        with warnings.catch_warnings(action="ignore"):
            rows = [extremity(score_func(X, y.shuffled(one)), 1) for one in picks]
        yield everything, namespace(rows[0]).concat(rows)

    values = _values(found, y) if is_plain and not keywords.get("per_target") else None
    if values is None:
        return Draws(one_at_a_time, min(_block(y, everything.stop), _CALLS), observed)
    if draws := _by_variance_explained(found, X, y, values):
        return draws

    options: dict[str, Any] = {"per_target": True, "ignore_index": None}
    if record is not None and record.target == "classes":
        assert y.classes is not None
        options["classes"] = range(len(y.classes))
        if keywords.get("reference") is not None:
            options["reference"] = y.classes.index(read_label(keywords["reference"], "reference"))
    if y.codes.min() < 0:
        options["ignore_index"] = values[-1].item()

    def as_targets(picks: np.ndarray) -> Iterator[tuple[slice, Array]]:
        block = values[y.codes[picks]].T.reshape(*y.row_shape, len(picks))
        with warnings.catch_warnings(action="ignore"), pvalues.skipped():
            result = score_func(X, block, **options)
        yield everything, extremity(result, len(picks))

    # The sums of several classes are held for a whole block.
    n_classes = len(options.get("classes", ()))
    width = everything.stop * (n_classes if n_classes > 2 else 1)
    return Draws(as_targets, _block(y, width), observed)


def _block(y: Labels, width: int) -> int:
    return min(max(_BLOCK_ENTRIES // max(len(y.codes), width), 1), _MOST_SHUFFLES)


def _values(found: Found, y: Labels) -> np.ndarray | None:
    """What a score takes for each code, with the ignored label last. None if that is not known."""
    if found.score is None or y.classes is None:
        return None
    if found.score.target == "classes":
        return np.append(np.arange(len(y.classes)), -1).astype(np.min_scalar_type(-len(y.classes)))
    if found.score.target == "continuous" and max(map(abs, y.classes)) < 2**53:
        return np.array([*y.classes, np.nan], np.float64)
    return None


def _by_variance_explained(found: Found, X: Any, y: Labels, values: np.ndarray) -> Draws | None:
    """None unless the score, under its options, rises with R^2, and X is a plain array."""
    record, keywords, _ = found
    assert record is not None
    defaults = (record.formula.__kwdefaults__ or {}) | {"nan_policy": "raise"}
    is_usual = all(keywords.get(name, value) == value for name, value in defaults.items())
    if not (record.follows_r2 and is_usual) or is_lazy(X):
        return None
    if record.target == "classes" and len(values) > _FEW_CLASSES:
        return None
    matrix = _inputs.read(X, np.broadcast_to(0, y.row_shape), None, False).X
    if not isinstance(matrix, Dense) or matrix.view is None or matrix.positions is not None:
        return None
    if not has_products(matrix.place):
        return None

    sizes = np.bincount(y.codes[y.codes >= 0])
    if record.target == "classes":
        basis = linear.basis_of_classes(sizes)
    else:
        basis = linear.basis_of_numbers(values[:-1], sizes)
    with matrix.place.computing():
        projection = linear.Projection(matrix, y.codes, basis)
    block = max(min(_BLOCK_ENTRIES // len(y.codes), _PRODUCT_COLUMNS) // basis.shape[1], 1)
    return Draws(projection.shuffled, block, projection.observed, may_be_nan=False)
