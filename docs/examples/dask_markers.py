"""Find the marker genes of each cell type in a sparse count matrix that no process holds whole.

    python docs/examples/dask_markers.py

The counts are simulated: type t expresses genes 100 t, 100 t + 1 and 100 t + 2 more than others do.
"""

import dask.array as da
import numpy as np
import scipy.sparse
from distributed import Client, LocalCluster

import xfscore

CELLS, GENES, TYPES = 40_000, 500, 4


def read_counts(types: np.ndarray, block_id: tuple[int, ...]) -> scipy.sparse.csr_array:
    """Stands for reading one chunk from Zarr or HDF5."""
    rates = np.full((TYPES, GENES), 0.05)
    for t in range(TYPES):
        rates[t, 100 * t : 100 * t + 3] = 0.5, 0.3, 0.15
    return scipy.sparse.csr_array(np.random.default_rng(block_id).poisson(rates[types]))


def main() -> None:
    y = da.random.default_rng(0).integers(TYPES, size=CELLS, chunks=5000)
    meta = scipy.sparse.csr_array((0, 0), dtype=int)
    X = y.map_blocks(read_counts, new_axis=1, chunks=(5000, GENES), meta=meta)

    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        stats = xfscore.ClassStats().update(X, y)  # The one pass over X.

    result = stats.f_classif(per_class=True, signed=True)
    for label, statistic in zip(stats.classes, result.statistic, strict=True):
        genes = xfscore.select(statistic, k=3)
        print(f"Type {label}: genes {genes.tolist()}, F = {statistic[genes].round().tolist()}")
    found = xfscore.select(stats.f_classif(), alpha=0.001, correction="fwe")
    print(f"{len(found)} of {GENES} genes differ between the types")


if __name__ == "__main__":
    main()
