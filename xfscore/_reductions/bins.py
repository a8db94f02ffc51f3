"""Counts by class, bin and feature, for given edges between the bins.

A value's bin is the number of its feature's edges below it. After those bins comes one for NaN.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from xfscore._core.arrays import Array, Place, namespace, place_of, to_host, widened
from xfscore._core.compressed import canonical, lines_of
from xfscore._core.matrix import BLOCK_ENTRIES, Compressed, Dense, joined
from xfscore._core.rows import Rows
from xfscore._core.search import bincount, count_below, search_rows
from xfscore._core.threads import spans
from xfscore._inputs import Features
from xfscore._reductions.base import SLACK, Fault, Reduction
from xfscore._reductions.sorting import RankRows, sortable

# Entries of a block on the host, whose temporaries stay in its cache, and on a device.
_HOST_ENTRIES, _DEVICE_ENTRIES = 1 << 16, 1 << 22


class BinCounts(NamedTuple):
    # Shape (K, 1), with the rows in which a feature is NaN.
    count: Array
    # Shape (K, B + 1, d). A feature with fewer edges than others has empty bins.
    in_bins: Array

    @classmethod
    def of(cls, in_bins: Array) -> "BinCounts":
        return cls(namespace(in_bins).sum(in_bins[:, :, :1], axis=1), in_bins)

    def missing(self) -> Array:
        """The weight of each feature's NaN."""
        return namespace(self.in_bins).sum(self.in_bins[:, -1, :], axis=0)

    def scored(self, nan_policy: str) -> Array:
        """The (K, bins, d) counts that a score sees."""
        return self.in_bins if nan_policy == "bin" else self.in_bins[:, :-1, :]


class BinRows:
    """`Rows`, with what is worked out from them once for all panels, and only if needed."""

    def __init__(self, rows: Rows) -> None:
        self.codes, self.n_classes, self.weights, _ = self.plain = rows

    @classmethod
    def of(cls, rows: "Rows | BinRows") -> "BinRows":
        return rows if isinstance(rows, BinRows) else cls(rows)

    @cached_property
    def counts(self) -> Array:
        """Whether each row counts."""
        return (self.codes >= 0) & (self.codes < self.n_classes)

    @cached_property
    def kept(self) -> Array | None:
        """The numbers of the rows that count; None if all do."""
        xp = namespace(self.codes)
        return None if xp.all(self.counts) else xp.nonzero(self.counts)[0]

    @cached_property
    def exact(self) -> RankRows:
        """The rows with their weights in parts that add up without rounding."""
        return RankRows.of(self.plain)

    @cached_property
    def pooled(self) -> RankRows:
        """The same as one class."""
        codes = namespace(self.codes).astype(self.counts, self.codes.dtype) - 1
        return RankRows.of(Rows(codes, 1, self.weights))


@dataclass(frozen=True)
class BinReduction(Reduction):
    # Sorted along the last axis: of shape (E,) for all features, or (d, E) with each feature's
    # padded by the largest value of the dtype. Integers are in the `sortable` form of X.
    edges: Array = None

    fields = BinCounts
    nan_policies = (*Reduction.nan_policies, "bin")

    def __eq__(self, other: object) -> bool:
        """By identity, since the edges are an array."""
        return self is other

    def __hash__(self) -> int:
        return id(self)

    @property
    def n_bins(self) -> int:
        """With the bin for NaN."""
        return 2 if self.edges is None else self.edges.shape[-1] + 2

    @property
    def varies_by_feature(self) -> bool:
        return self.edges is not None and self.edges.ndim == 2

    def of_features(self, features: slice | np.ndarray) -> Self:
        return replace(self, edges=self.edges[features, :]) if self.varies_by_feature else self

    def check_features(self, features: Features) -> None:
        if self.varies_by_feature and self.edges.shape[0] != (d := prod(features.shape)):
            raise ValueError(
                f"X has {d} features, but edges has a vector for each of {self.edges.shape[0]}. "
                "Pass the columns that the edges were made for."
            )

    def parameters(self) -> dict[str, np.ndarray]:
        return {"edges": self.edges}

    def with_parameters(self, arrays: Mapping[str, np.ndarray]) -> Self:
        edges = arrays["edges"]
        if edges.dtype != np.dtype("<f8") or edges.ndim not in (1, 2):
            raise ValueError(f"edges is {edges.dtype} of shape {edges.shape}")
        if np.isnan(edges).any() or (edges[..., 1:] < edges[..., :-1]).any():
            raise ValueError("edges must be sorted, without NaN")
        return replace(self, edges=np.array(edges, np.float64))

    def zeros(self, place: Place, n_classes: int, d: int) -> BinCounts:
        return BinCounts(place.zeros(n_classes, 1), place.zeros(n_classes, self.n_bins, d))

    def reduce_dense(self, X: Dense, rows: Rows | BinRows) -> BinCounts:
        place, (n, d), rows = X.place, X.shape, BinRows.of(rows)
        xp, shape = place.xp, (rows.n_classes + 1, self.n_bins, d)
        # Rows that do not count go to a class of their own, which is then dropped.
        codes = xp.where(rows.counts, xp.astype(rows.codes, place.index), rows.n_classes)
        weights = None if rows.weights is None else xp.where(rows.counts, rows.weights, 0.0)
        entries = max(_HOST_ENTRIES if xp is np else _DEVICE_ENTRIES, prod(shape))
        total, features = place.zeros(prod(shape)), place.arange(d)[:, None]
        for span, block in row_blocks(X, slice(0, n), max(entries // d, 1)):
            cells = (self.bins_of(block.T) + codes[span] * self.n_bins) * d + features
            total = total + bincount(cells, None if weights is None else weights[span], prod(shape))
        return BinCounts.of(xp.reshape(total, shape)[:-1, ...])

    def bins_of(self, values: Array) -> Array:
        """The bin of each value of a (d, n) array."""
        values, edges = self.comparable(values)
        return self._with_nan(values, search_rows(edges, values))

    def reduce_sparse(self, X: Compressed, rows: Rows | BinRows) -> BinCounts:
        X, place, d, n_bins = canonical(X), X.place, X.shape[1], self.n_bins
        xp, shape = place.xp, (rows.n_classes, n_bins, d)

        def of_stored(codes: Array, weights: Array) -> Array:
            total = place.zeros(prod(shape))
            entries = max(_HOST_ENTRIES if xp is np else _DEVICE_ENTRIES, prod(shape))
            for span in spans(X.data.shape[0], entries):
                lines, others = lines_of(X, span), xp.astype(X.indices[span], place.index)
                row, column = (lines, others) if X.by_row else (others, lines)
                values, edges = self.comparable(X.data[span])
                own_edges = column if edges.shape[0] > 1 else 0
                bins = self._with_nan(values, count_below(edges, own_edges, values))
                cells = (codes[row] * n_bins + bins) * d + column
                total = total + bincount(cells, weights[row], prod(shape))
            return xp.reshape(total, shape)

        return self.with_absent(X, BinRows.of(rows), of_stored)

    def with_absent(
        self, X: Compressed, rows: BinRows, of_stored: Callable[[Array, Array], Array]
    ) -> BinCounts:
        """The counts of sparse X. ``of_stored(codes, weights)`` gives those of its stored entries.

        The absent rows are what is left of a class. That is exact for each part of the weights, so
        a bin without rows is exactly 0.
        """
        place, xp, d, exact = X.place, X.place.xp, X.shape[1], rows.exact
        zero_bin = self.bins_of(xp.zeros((d, 1), dtype=X.data.dtype, device=place.device))[:, 0]
        holds_zero = place.arange(self.n_bins)[:, None] == zero_bin
        total = None
        for weights, class_weights in zip(exact.weights, exact.class_weights, strict=True):
            counts = of_stored(exact.codes, weights)
            absent = xp.astype(class_weights, place.real)[:, None] - xp.sum(counts, axis=1)
            counts = counts + xp.where(holds_zero, absent[:, None, :], 0.0)
            total = counts if total is None else total + counts
        return BinCounts.of(total)

    def comparable(self, values: Array) -> tuple[Array, Array]:
        """The values, and the edges as a table at their place, in one dtype. No bin changes."""
        place, edges = place_of(values), self.edges
        xp, edges = place.xp, edges[None, :] if edges.ndim == 1 else edges
        if not namespace(edges).isdtype(edges.dtype, "real floating"):
            return sortable(values), edges
        values = widened(values) if xp is np else values
        is_narrow = getattr(values, "itemsize", 8) <= 2 or values.dtype == xp.float32
        dtype = xp.float32 if is_narrow else place.real
        values = xp.astype(values, dtype, copy=False)
        if place_of(edges) == place and edges.dtype == dtype:
            return values, edges
        if dtype == xp.float32:
            edges = _rounded_down(to_host(edges))
        return values, xp.astype(place.put(edges, place.real), dtype, copy=False)

    def _with_nan(self, values: Array, bins: Array) -> Array:
        xp = namespace(values)
        if not xp.isdtype(values.dtype, "real floating"):
            return bins
        return xp.where(xp.isnan(values), self.n_bins - 1, bins)

    def is_finite(self, sums: BinCounts) -> Array:
        return sums.missing() == 0

    def find_fault(self, sums: BinCounts, nan_policy: str) -> Fault | None:
        """Infinity is no fault: it has its place in the order."""
        return missing_fault(sums.missing()) if nan_policy == "raise" else None

    def find_impossible(self, sums: BinCounts, weight: float, nan_policy: str) -> Iterator[str]:
        yield from super().find_impossible(sums, weight, "raise")
        if (sums.in_bins < 0).any():
            yield "a count is negative"
        if not np.allclose(sums.in_bins.sum(axis=1), sums.count, rtol=SLACK, atol=0):
            yield "the bins of a class contradict its count"
        if nan_policy == "raise" and sums.missing().any():
            yield "it counts NaN, which its nan_policy refuses"


def missing_fault(missing: Array) -> Fault | None:
    return Fault.where(
        missing > 0,
        "X has NaN or nulls in {columns}. Pass nan_policy='bin' to make them a bin of their own, "
        "or nan_policy='omit' to leave them out.",
    )


def _rounded_down(edges: np.ndarray) -> np.ndarray:
    """The largest float32 up to each edge: a float32 lies above it if it lies above the edge."""
    with np.errstate(over="ignore"):
        nearest = edges.astype(np.float32)
        return np.where(nearest > edges, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def row_blocks(X: Dense, rows: slice, height: int) -> Iterator[tuple[slice, Any]]:
    """Some rows of X as 2-D arrays of at most ``height`` rows."""
    if X.view is not None:
        yield from ((span, X.view[span, :]) for span in spans(rows.stop, height, rows.start))
        return
    d = X.shape[1]
    for span, block in X.blocks(rows, slice(0, d), min(height, max(BLOCK_ENTRIES // d, 1))):
        yield span, joined(block)
