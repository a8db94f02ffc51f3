"""How extreme each feature is under a block of shuffles, in three ways from general to quick.

- Any function is called for each shuffle.
- One of xfscore's scores takes the block as many targets.
- A score that rises with the share of variance that y explains needs only that share: one product.
"""

import warnings
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xfscore import _inputs
from xfscore._core.arrays import Array, namespace, place_of
from xfscore._core.matrix import Dense
from xfscore._core.threads import spans
from xfscore._inputs import annotated, tables
from xfscore._inputs.targets import read_label
from xfscore._permutation.shuffles import Labels
from xfscore._reductions.products import common_shift, has_products, sum_products
from xfscore._scores import pvalues
from xfscore._scores.lookup import Found, look_up
from xfscore._state.update import is_lazy

# A block has at most so many shuffles, and so many labels or scores in all.
_MOST_SHUFFLES, _BLOCK_ENTRIES = 250, 1 << 22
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
    is_pair = isinstance(result, list) and len(result) == 2 and hasattr(result[0], "__len__")
    return result[0] if is_pair or isinstance(result, tuple) else result


def as_array(statistic: Any) -> Array:
    if tables.is_pandas(statistic) or annotated.is_data_array(statistic):
        return statistic.to_numpy()
    return statistic if hasattr(statistic, "device") else np.asarray(statistic)


def choose(score_func: Any, X: Any, y: Labels, statistic: Any) -> Draws:
    """``statistic`` is the score of y as it is."""
    found = record, keywords, is_plain = look_up(score_func)

    def extremity(result: Any, shuffles: int) -> Array:
        values = as_array(statistic_of(result))
        place = place_of(values) if values.ndim else place_of(values := np.asarray(values))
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
    if linear := _by_variance_explained(found, X, y, values):
        return linear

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
    n_classes = len(options.get("classes", "y"))
    return Draws(
        as_targets, _block(y, everything.stop * (1 if n_classes <= 2 else n_classes)), observed
    )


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
    """The root of R^2: the length of each standardised feature within the span of the centred y."""
    record, keywords, _ = found
    assert record is not None
    defaults = (record.formula.__kwdefaults__ or {}) | {"nan_policy": "raise"}
    is_usual = all(keywords.get(name, value) == value for name, value in defaults.items())
    if not (record.follows_r2 and is_usual) or is_lazy(X):
        return None
    if record.target == "classes" and len(values) > _FEW_CLASSES:
        return None
    matrix = _inputs.read(X, np.broadcast_to(0, y.row_shape), None, False).X
    place, xp, d = matrix.place, matrix.place.xp, matrix.shape[1]
    is_plain = isinstance(matrix, Dense) and matrix.view is not None and matrix.positions is None
    if not (is_plain and has_products(place)):
        return None

    sizes = np.bincount(y.codes[y.codes >= 0])
    basis = _of_classes(sizes) if record.target == "classes" else _of_numbers(values[:-1], sizes)
    basis = np.vstack([basis, 0 * basis[:1]])  # For the ignored rows.
    with place.computing():
        counted = None if y.codes.min() >= 0 else place.put(y.codes, place.index) >= 0
        shift = common_shift(matrix, counted)
        scale = _inverse_lengths(matrix, shift, counted, int(sizes.sum()))

    def extremes(picks: np.ndarray) -> Iterator[tuple[slice, Array]]:
        left = place.put(basis[y.codes[picks.T]].reshape(picks.shape[1], -1), place.real)
        # On the host, the products of a panel stay in cache.
        for panel in spans(d, max((1 << 18 if xp is np else 1 << 24) // left.shape[1], 128)):
            (r,), _ = sum_products(
                matrix.columns(panel),
                shift[:, panel],
                counted,
                lambda span: [left[span, :]],
                lambda z: [z],
                left.shape[1],
                with_totals=False,
            )
            r *= scale[panel]
            if basis.shape[1] == 1:
                yield panel, xp.abs(r, out=r)
            else:
                r = xp.reshape(r, (len(picks), basis.shape[1], -1))
                yield panel, xp.sqrt(xp.einsum("skd,skd->sd", r, r))

    with place.computing():
        observed = xp.concat([r[0, :] for _, r in extremes(np.arange(prod(y.row_shape))[None, :])])
    block = max(_block(y, 1) // basis.shape[1], 1)
    return Draws(extremes, block, observed, may_be_nan=False)


def _of_classes(sizes: np.ndarray) -> np.ndarray:
    """For each class, what its rows hold in K - 1 orthonormal vectors that sum to 0."""
    roots = np.sqrt(sizes)[:, None]
    return np.linalg.qr(roots, mode="complete").Q[:, 1:] / roots


def _of_numbers(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each value of y, what its rows hold in the centred y of length 1."""
    centred = values - values[len(values) // 2]
    centred -= np.average(centred, weights=sizes)
    return (centred / (np.sqrt(sizes @ centred**2) or 1))[:, None]


def _inverse_lengths(X: Any, shift: Array, counted: Array | None, n: int) -> Array:
    """1 over the length of each centred column, and 0 for a constant one."""
    place, xp = X.place, X.place.xp

    def ones(span: slice) -> list[Array]:
        return [place.zeros(span.stop - span.start, 1) + 1] * 2

    (sum_z, sum_z2), _ = sum_products(X, shift, counted, ones, lambda z: (z, z * z), 1)
    scatter = (sum_z2 - sum_z * (sum_z / n))[0, :]
    return xp.where(scatter > 0, 1 / xp.sqrt(scatter), 0.0)
