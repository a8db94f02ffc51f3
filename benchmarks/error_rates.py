"""How often a test at the family-wise level of 5% finds a feature in data without signal."""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import xfscore

LEVEL = 0.05


def false_alarms(draw, runs, rng):
    """The runs with a find: by the F test with Bonferroni's correction, and by permutations."""
    alarms = np.zeros(2, int)
    for _ in range(runs):
        X, y = draw()
        test = xfscore.permutation_test(xfscore.f_classif, X, y, permutations=99, rng=rng)
        alarms[0] += xfscore.f_classif(X, y).pvalue.min() * X.shape[1] <= LEVEL
        alarms[1] += test.adjusted_pvalue.min() <= LEVEL
    return alarms


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.error_rates", description=__doc__)
    parser.add_argument("pbmc", nargs="?", type=Path, help="pbmc.npz, to shuffle its cell types")
    parser.add_argument("--runs", type=int, default=400)
    options, rng = parser.parse_args(arguments), np.random.default_rng(0)
    y = np.arange(100) < 10
    cases = {
        "Normal noise, 10 against 90 rows, 500 features": lambda: (rng.normal(size=(100, 500)), y),
        "The same with Student's t on 2 degrees of freedom": lambda: (
            rng.standard_t(2, (100, 500)),
            y,
        ),
    }
    if options.pbmc:
        with np.load(options.pbmc) as file:
            genes = sp.csr_array((file["data"], file["indices"], file["indptr"])).toarray()
            cell_types = file["cell_type"]
        cases["PBMC, shuffled cell types"] = lambda: (genes, rng.permutation(cell_types))
    print(f"Runs of {options.runs} with a false find: F test with Bonferroni, permutation_test")
    for name, draw in cases.items():
        print(f"{name:<52}", *(f"{count:4}" for count in false_alarms(draw, options.runs, rng)))


if __name__ == "__main__":
    main()
