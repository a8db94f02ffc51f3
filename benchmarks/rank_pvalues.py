"""Do the p-values of rank tests hold their level on single-cell data, and what do they find?

Each cell type is tested against the rest in each gene, with Bonferroni's bound at 5% over all those
tests. Under shuffled labels, at most 5% of the runs should find anything.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse
import scipy.special
import scipy.stats

import xfscore

METHODS = ["skew (the default)", "normal, tie-corrected", "normal, without the tie correction"]


def load(path):
    """700 cells of 10x Genomics' PBMC 68k (Zheng et al. 2017), as scanpy ships them."""
    if path is None:
        import scanpy

        data = scanpy.datasets.pbmc68k_reduced()
        return data.raw.X, data.obs["bulk_labels"].to_numpy(str)
    with np.load(path) as file:
        X = scipy.sparse.csr_array((file["data"], file["indices"], file["indptr"]))
        return X, file["cell_type"]


def pvalues(X, y):
    """Those of each of the methods."""
    sizes = np.bincount(y)[:, None]
    pairs = sizes * (len(y) - sizes)
    # The variance of the rank sum as if nothing tied, which is scanpy's default.
    z = (xfscore.auc(X, y, per_class=True) - 0.5) * pairs / np.sqrt(pairs * (len(y) + 1) / 12)
    ours = (xfscore.mann_whitney(X, y, per_class=True, method=m).pvalue for m in ("skew", "normal"))
    return [*ours, 2 * scipy.special.ndtr(-abs(z))]


def discoveries(X, y):
    return np.array([np.count_nonzero(p <= 0.05 / p.size) for p in pvalues(X, y)])


def compare(X, labels, runs):
    """For each method: the shuffles in which it finds something, and what it finds unshuffled.

    That is counted under Bonferroni's bound, and at a false discovery rate of 5% within each type.
    """
    X, y, rng = X.tocsc(), np.unique(labels, return_inverse=True)[1], np.random.default_rng(0)
    false = sum(discoveries(X, rng.permutation(y)) > 0 for _ in range(runs))
    adjusted = (scipy.stats.false_discovery_control(p, axis=1) for p in pvalues(X, y))
    return false, discoveries(X, y), [np.count_nonzero(p <= 0.05) for p in adjusted]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.rank_pvalues", description=__doc__)
    parser.add_argument("npz", nargs="?", type=Path, help="pbmc.npz; default: scanpy's own copy")
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    shuffled = f"Shuffles with a false marker, of {options.runs}"
    print(f"| p-value | {shuffled} | Markers, Bonferroni | Markers, FDR |\n|---|---|---|---|")
    for row in zip(METHODS, *compare(*load(options.npz), options.runs), strict=True):
        print("| {} | {} | {:,} | {:,} |".format(*row))


if __name__ == "__main__":
    main()
