"""Calls of the rank scores on a backend, dense or sparse."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import xfscore
from tests.backends import DOUBLE, on, parameters
from tests.ranks import exact

# Triton has no kernel for ranks or bins, so its backends would repeat the portable engine's.
BACKENDS = on(lambda backend: backend.engine != "triton")
EXACT = on(lambda backend: backend.engine != "triton" and backend.has_float64)
EACH_SCORE = pytest.mark.parametrize("name", exact.SCORES)


def in_layouts(wanted=lambda backend: True):
    """Runs a test with a ``backend`` and a ``layout``, for each pair that has code of its own."""

    def layouts(backend):
        if backend.library == "strict" or (backend.library, backend.engine) == ("torch", "numba"):
            return ["dense"]
        return ["dense", "csr"] if backend.device == DOUBLE else ["dense", "csr", "csc"]

    cases = [
        pytest.param(*case.values, layout, id=f"{case.id}-{layout}", marks=case.marks)
        for case in parameters(lambda backend: backend.engine != "triton" and wanted(backend))
        for layout in layouts(*case.values)
    ]
    return pytest.mark.parametrize(("backend", "layout"), cases, indirect=["backend"])


LAYOUTS = in_layouts()
QUICK_LAYOUTS = in_layouts(lambda backend: backend.library != "strict")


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
    X = np.asarray(X)
    X = stored(backend, X.reshape(len(X), -1), layout)
    return backend.score(getattr(xfscore, name), X, y, **options)


def check(backend, name, X, y, layout="dense", **options):
    result = score(backend, name, X, y, layout, **options)
    exact.assert_exact(result, exact.exact(name, X, y, **options), backend.tolerance)


def by_class(name):
    """The options with which a score takes several classes."""
    return {"per_class": True} if name in ("auc", "mann_whitney") else {}
