"""A Dask array or frame as strips of whole columns, each of which is computed by itself."""

from collections.abc import Callable
from functools import partial
from math import isnan, prod
from typing import Any

import numpy as np

from xfscore._core.arrays import to_host
from xfscore._core.threads import spans
from xfscore._inputs import Batch, annotated, lazy, sparse

# Into how many strips a large X is cut, and the entries of a strip that is never too large.
_STRIPS, _SMALL_STRIP = 8, 1 << 22


def read(
    X: Any, y: Any, sample_weight: Any, read_batch: Callable[[Any, Any, Any], Batch]
) -> tuple[Batch, list[tuple[slice, Callable[[], Any]]]]:
    """A batch with a stand-in for X, and for each strip its features and what computes it."""
    X, y, sample_weight, annotate = annotated.unwrap(X, y, sample_weight)
    if any(map(lazy.is_shuffled, (X, y, sample_weight))):
        raise ValueError(
            "The rows come through a Dask shuffle (merge, set_index, sort_values, ...), which may "
            "order them differently each time that some columns are computed. Call "
            "frame = frame.persist() first, and take X and y from that."
        )
    is_frame = lazy.is_frame(X)
    X = X.to_frame() if is_frame and X.ndim == 1 else X
    y, sample_weight = lazy.fetched(y), lazy.fetched(sample_weight)
    shape: Any = (np.nan, len(X.columns)) if is_frame else X.shape
    if isnan(shape[0]):  # Each strip is then compared with y.
        shape = (0 if y is None else y.shape[0] if hasattr(y, "shape") else len(y), *shape[1:])
    batch = read_batch(np.broadcast_to(0.0, shape), y, sample_weight)
    features, (n, d) = annotate(batch.features), batch.X.shape
    if is_frame:
        features = features._replace(names=X.columns, wrapper="pandas")
    # Strips are cut along the first axis of the features.
    lead, inner = max(len(shape) - len(features.shape), 1), prod(features.shape[1:])

    def compute(span: slice) -> Any:
        if is_frame:
            strip = X.iloc[:, list(range(span.start, span.stop))].compute()
        else:
            strip = (X[(slice(None),) * lead + (span,)] if X.ndim > 1 else X).compute()
            strip = strip if sparse.is_sparse(strip) else to_host(strip)
        if strip.shape[0] != shape[0]:
            raise ValueError(
                f"X has {strip.shape[0]} rows and y has {shape[0]}. Pass one label for each row."
            )
        return strip if strip.ndim == 2 == lead + 1 else strip.reshape((n, -1))

    width = max(max(n * d // _STRIPS, _SMALL_STRIP) // max(n * inner, 1), 1)
    return batch._replace(features=features), [
        (slice(span.start * inner, span.stop * inner), partial(compute, span))
        for span in spans(features.shape[0], width)
    ]
