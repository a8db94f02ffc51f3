"""Print the errors of xfscore and scikit-learn against a reference of higher precision.

python -m benchmarks.accuracy
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn import feature_selection

import xfscore
from tests import oracle

# Up to this many entries the reference is rational arithmetic; beyond, two passes in long double.
EXACT_ENTRIES = 50_000


def cases(rows: int, many_rows: int) -> Iterator[tuple[str, str, object, np.ndarray]]:
    """The score, a description, X and y. The features have unit spread and effects from 0 to 1."""
    rng = np.random.default_rng(0)

    def draw(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y = np.arange(n) % 3
        return rng.normal(size=(n, 10)) + np.outer(y, np.linspace(0, 1, 10)), y, y + rng.random(n)

    (X, y, target), (long, long_y, _) = draw(rows), draw(many_rows)
    dense = {
        "float64": X,
        "float64, mean 1e6": X + 1e6,
        "float64, mean 1e9": X + 1e9,
        "float32": X.astype(np.float32),
        "float32, mean 1000": (X + 1000).astype(np.float32),
        "float32, scaled by 1e-25": (X * 1e-25).astype(np.float32),
        "uint16, mean 500, spread 30": (X * 30 + 500).astype(np.uint16),
        "sparse float64, mean 1e6": sp.csr_array(X + 1e6),
    }
    for name, labels in [("f_classif", y), ("r_regression", target)]:
        for description, values in dense.items():
            yield name, description, values, labels
    yield "f_classif", f"float32, mean 10, {many_rows:,} rows", (long + 10).astype("f4"), long_y
    yield "chi2", "int64 counts", rng.poisson(np.abs(X)), y
    yield "chi2", "float32, mean 1000", dense["float32, mean 1000"], y
    yield "chi2", f"float32, mean 10, {many_rows:,} rows", (long + 10).astype("f4"), long_y


def error(name: str, result: object, expected: np.ndarray, n: int) -> float:
    """The largest |error| / (|exact| + floor) of any feature; NaN if a score is not finite."""
    actual = np.asarray(result[0] if isinstance(result, tuple) else result, np.float64)
    if not np.isfinite(actual).all():
        return np.nan
    return np.max(abs(actual - expected) / (abs(expected) + oracle.floor(name, n)))


def measure(
    rows: int = 3000, many_rows: int = 1_000_000
) -> Iterator[tuple[str, str, float, float]]:
    """For each case: the score, the input, our error on the worse CPU engine, and theirs."""
    for name, description, X, y in cases(rows, many_rows):
        values = X.toarray() if sp.issparse(X) else X
        expected = (oracle.exact if values.size <= EXACT_ENTRIES else oracle.two_pass)(
            name, values, y
        )
        ours = [getattr(xfscore, name)(X, y, engine=engine) for engine in ("portable", "numba")]
        with warnings.catch_warnings(action="ignore"):
            theirs = getattr(feature_selection, name)(X, y)
        errors = [error(name, result, expected, len(y)) for result in (*ours, theirs)]
        yield name, description, np.max(errors[:2]), errors[2]


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    print(f"| Score | X | xfscore | scikit-learn {sklearn.__version__} |\n|---|---|---|---|")
    for name, description, *errors in measure():
        shown = ("NaN or inf" if np.isnan(value) else f"{value:.0e}" for value in errors)
        print(f"| `{name}` | {description} | {' | '.join(shown)} |")


if __name__ == "__main__":
    main()
