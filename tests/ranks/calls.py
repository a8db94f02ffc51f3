"""Calls of the rank scores on a backend, dense or sparse."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import xfscore
from tests.backends import engines_used, on
from tests.ranks import exact

# Triton has no kernel for ranks, so its backends test what the chooser does by default.
WITH_SPARSE = on(lambda backend: backend.library != "strict")
LAYOUTS = pytest.mark.parametrize("layout", ["dense", "csr", "csc"])
EACH_SCORE = pytest.mark.parametrize("name", exact.SCORES)


def stored(backend, X, layout):
    """X on the backend. A sparse layout also stores the zeros of every third row."""
    if layout == "dense" or backend.library == "strict":
        return backend.asarray(X)
    is_stored = (X != 0) | (np.arange(len(X)) % 3 == 0)[:, None]
    pattern = sp.coo_array(is_stored).asformat(layout)
    data = X[is_stored] if layout == "csr" else X.T[is_stored.T]
    if backend.library == "torch":
        import torch

        parts = (backend.asarray(part) for part in (pattern.indptr, pattern.indices, data))
        with warnings.catch_warnings(action="ignore"):
            on_host = torch.sparse_compressed_tensor(
                *(part.cpu() for part in parts), X.shape, layout=getattr(torch, f"sparse_{layout}")
            )
            return on_host.to(backend.device)
    matrix = type(pattern)((data, pattern.indices, pattern.indptr), X.shape)
    if backend.library == "cupy":
        import cupyx.scipy.sparse

        return getattr(cupyx.scipy.sparse, f"{layout}_matrix")(matrix)
    return matrix


def score(backend, name, X, y, layout="dense", **options):
    function, X = getattr(xfscore, name), stored(backend, np.asarray(X), layout)
    if backend.engine != "triton":
        return backend.score(function, X, y, **options)
    with engines_used() as used:
        result = function(X, y, **options)
    assert used == ["portable"]
    return backend.result(result)


def check(backend, name, X, y, layout="dense", **options):
    result = score(backend, name, X, y, layout, **options)
    exact.assert_exact(result, exact.exact(name, X, y, **options), backend.tolerance)


def by_class(name):
    """The options with which a score takes several classes."""
    return {"per_class": True} if name in ("auc", "mann_whitney") else {}
