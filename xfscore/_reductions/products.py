"""Products of X with a block of targets: ``left.T @ term(X - shift)``, in float64.

X is converted a tile at a time. The left matrices have a row for each row of X, and are built for
a span of rows at a time.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from xfscore._core.arrays import Array, Place, has_scatter, take_rows, widened
from xfscore._core.compressed import canonical, lines_of
from xfscore._core.extras import imported
from xfscore._core.many_rows import ManyRows
from xfscore._core.matrix import Compressed, Dense
from xfscore._core.panels import cut
from xfscore._core.threads import spans

# Rows whose median is the shift of a column.
_SAMPLE = 15
# Rows in one product. More would let the rounding errors of its running sums pile up.
_MOST_ROWS = 1 << 13

# For a span of rows, a left matrix for each term: an array, or on the host a SciPy matrix.
Lefts: TypeAlias = Callable[[slice], list[Any]]
# Entry by entry, the terms of z = x - shift. A term is used up before the next is asked for, so
# that z may be overwritten. For sparse X, z holds the stored entries, and a term of 0 must be 0.
Terms: TypeAlias = Callable[[Array], Iterable[Array]]
# An engine's ``kernel(X, shift, weights, left, m)`` for dense X. With z = x - shift, it gives 2 + m
# rows: the sums of w z, those of w z^2, and ``left.T @ z``. ``left`` gives its m columns for a span
# of rows, on any thread and maybe repeatedly. Where w is 0, X may hold anything and ``left`` is 0.
ProductKernel: TypeAlias = Callable[[Dense, Array, Array, Callable[[slice], Array], int], Array]


def has_products(place: Place) -> bool:
    """Only in float64: a product in float32 could be rounded further, by TF32 or autocast."""
    return place.real != place.xp.float32 and has_scatter(place.zeros(0))


def common_shift(X: Dense | Compressed, counted: Array | None) -> Array:
    """Shape (1, d): a typical value of each column, so that a constant one has z = 0 exactly."""
    place, xp, (n, d) = X.place, X.place.xp, X.shape
    rows = place.arange(n) if counted is None else xp.nonzero(counted)[0]
    if isinstance(X, Compressed) or rows.shape[0] == 0:
        return place.zeros(1, d)
    sample = as_real(take_rows(X.view, rows[:: -(-rows.shape[0] // _SAMPLE)]), X)
    sample = xp.sort(sample, axis=0)  # NaN comes last.
    middle = xp.count_nonzero(~xp.isnan(sample), axis=0, keepdims=True) // 2
    median = xp.take_along_axis(sample, middle, axis=0)
    # Zero serves as well where it lies among the values, and spares a subtraction.
    spread = sample[-1 - len(sample) // 4, :] - sample[len(sample) // 4, :]
    return xp.where(xp.isfinite(median) & ~(xp.abs(median) < 8 * spread), median, 0.0)


def as_real(values: Array, X: Dense) -> Array:
    """A copy of a part of X, in the dtype of the sums."""
    xp = X.place.xp
    return xp.astype(widened(values) if xp is np else values, X.place.real, copy=True)


def row_weights(rows: ManyRows) -> Array:
    """Shape (n, 1): the weight of each row, and 0 where no target counts it."""
    place = rows.place
    weights = place.zeros(rows.codes.shape[0]) + 1 if rows.weights is None else rows.weights
    if rows.counted is not None:
        weights = place.xp.where(rows.counted, weights, 0.0)
    return weights[:, None]


def members(rows: ManyRows) -> Any:
    """The weight of each row (axis 0) in each class.

    Binary targets have a first column for all rows, and then one for each target's code 1: half the
    work, and for rare concepts far less.
    """
    place, xp, weights = rows.place, rows.place.xp, row_weights(rows)
    if rows.is_sparse:
        sparse = imported("scipy.sparse")
        return sparse.hstack([sparse.csr_array(weights), rows.codes * weights], format="csr")
    if rows.is_binary:
        return xp.concat([weights, rows.codes * weights], axis=1)
    codes = rows.codes[:, place.put(rows.target_of, place.index)]
    return (codes == place.put(rows.code_of, place.index)) * weights


def sum_products(
    X: Dense | Compressed,
    shift: Array,
    counted: Array | None,
    lefts: Lefts,
    terms: Terms,
    m: int,
    with_totals: bool = True,
) -> tuple[list[Array], list[Array]]:
    """For each term its product, of shape (m, d), and the sums of its left matrix, of (m, 1).

    ``m`` is about the number of columns in a left matrix. Dense X has a ``view``, and sparse X is
    on the host. What rows hold that are not ``counted`` reaches no product.
    """
    products: list[Array] = []
    totals: list[Array] = []
    if isinstance(X, Dense):
        tiles = _dense_tiles(X, shift, counted, terms, m)
    else:
        tiles = _sparse_tiles(canonical(X), counted, terms, m)
    for span, panels in tiles:
        matrices = lefts(span)
        if with_totals:
            sums = [left.sum(0)[:, None] for left in matrices]
            totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
        for panel, overlap, tile_terms in panels:
            for position, (left, term) in enumerate(zip(matrices, tile_terms, strict=True)):
                part = left.T @ term
                part = part.toarray() if hasattr(part, "toarray") else part
                if position < len(products):
                    products[position][:, panel.start + overlap : panel.stop] += part[:, overlap:]
                elif part.shape[1] == X.shape[1]:  # The first tile, which has all columns.
                    products.append(part)
                else:
                    products.append(X.place.zeros(len(part), X.shape[1]))
                    products[position][:, panel] = part
    return products, totals


# For each span of rows, its panels: their columns, how many of those the panel before had too, and
# their terms.
_Tiles: TypeAlias = Iterator[tuple[slice, Iterator[tuple[slice, int, Iterable[Any]]]]]


def _dense_tiles(X: Dense, shift: Array, counted: Array | None, terms: Terms, m: int) -> _Tiles:
    (n, d), xp = X.shape, X.place.xp
    # A tile stays in the host's cache, or keeps a device busy.
    entries = 1 << 20 if xp is np else 1 << 24
    height = min(max(entries // (d + m), 256), _MOST_ROWS, n)
    is_shifted = xp is not np or shift.any()
    panels = cut(d, entries // height)
    view: Array = X.view
    buffer = np.empty_like(view[:height, panels[0]], np.float64) if xp is np else None

    def of_span(span: slice) -> Iterator[tuple[slice, int, Iterable[Any]]]:
        done = 0
        for panel in panels:
            if buffer is None:
                z = as_real(view[span, panel], X)
            else:
                z = buffer[: span.stop - span.start]
                np.copyto(z, widened(view[span, panel]))
            if is_shifted:
                z -= shift[:, panel]
            if counted is not None:
                z = xp.where(counted[span, None], z, 0.0)
            yield panel, done - panel.start, terms(z)
            done = panel.stop

    return ((span, of_span(span)) for span in spans(n, height))


def _sparse_tiles(X: Compressed, counted: Array | None, terms: Terms, m: int) -> _Tiles:
    (n, d), whole = X.shape, X.to_scipy()

    def of_span(span: slice) -> Iterator[tuple[slice, int, Iterable[Any]]]:
        part = whole[span, :]
        z = part.data.astype(np.float64)
        if counted is not None:
            lines = X._replace(indptr=part.indptr)
            row = lines_of(lines, slice(0, len(z))) if X.by_row else part.indices
            z[~counted[span][row]] = 0
        parts = ((term, part.indices, part.indptr) for term in terms(z))
        yield slice(0, d), 0, (type(part)(arrays, shape=part.shape) for arrays in parts)

    # Each span costs a product of its own, and for CSC a pass over all indices.
    height = max(_MOST_ROWS, min(-(-n // 16), (1 << 23) // m))
    return ((span, of_span(span)) for span in spans(n, height))
