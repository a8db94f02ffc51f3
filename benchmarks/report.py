"""Rewrites the tables of docs/benchmarks.md, and the README's picture, from the result files."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

ROOT = Path(__file__).parents[1]

SECTIONS = {
    "dense": r"^(?:fscore|f_classif|chi2|r_regression|f_regression),(?! Dask| memory| stream)",
    "small": r"^small|^new process",
    "sparse": r"^sparse",
    "ranks": r"^(?:mann_whitney|markers|kruskal|spearman|auc),",
    "streams": r"^stream|updates|Dask|memory map|, stream",
    "targets": r"^per_target|^permutation_test",
    "models": r"^score_layers|backward|^Select|^mrmr",
}
PICTURED = {
    "fscore, torch, 200000 x 512, K=10": "fscore, 200,000 x 512 tensor",
    "fscore, torch, 5000000 x 16, K=10": "fscore, 5,000,000 x 16 tensor",
    "fscore, wide, 200 x 200000, K=2": "fscore, 200 x 200,000",
    "f_classif, pandas, string labels, 500000 x 100, K=10": "f_classif, pandas, string labels",
    "f_regression, 200000 x 512, K=10": "f_regression, 200,000 x 512",
    "sparse chi2, CSR": "chi2, CSR, 12 million entries",
    "small fscore, 150 x 4, K=3": "fscore, 150 x 4",
    "small f_regression, 1000 x 100, K=2": "f_regression, 1000 x 100",
}


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def ratio(peer):
    text = f"{peer.call} {figure(peer.ratio)}"
    return f"**{text}** (target {peer.target:.2g})" if peer.ratio < peer.target else text


def table(results):
    rows = []
    for name, calls in results.groupby("workload", sort=False):
        ours, *peers = calls.itertuples()
        unweighed = pd.isna(ours.extra_mb) or name.startswith("new process")
        memory = "" if unweighed else f"{ours.extra_mb:.0f}"
        rows.append([name, figure(ours.ms), memory, ", ".join(map(ratio, peers))])
    return markdown(["Workload", "ms", "Extra MB", "Peer's time / xfscore's"], rows)


def describe(draw):
    size = f"{draw.n} rows of {draw.d} entries, K={draw.classes}"
    parts = draw.score, draw.option, draw.container, draw.dtype, size
    return ", ".join(part for part in parts if part != "-")


def sweep_tables(draws):
    sizes = pd.cut(draws.mb, [0, 1, 50, 1e9], labels=["under 1 MB", "1 to 50 MB", "over 50 MB"])
    kinds = draws.container.replace(["csr", "csc"], "sparse").replace("dask", "Dask")
    kinds = kinds.replace(["numpy", "torch", "memmap"], "arrays")
    kinds = kinds.replace(["pandas", "polars", "arrow"], "tables")
    summary = [
        [f"{kind}, {size}", str(len(r)), *map(figure, (r.min(), r.median(), r.max()))]
        for (kind, size), r in draws.ratio.groupby([kinds, sizes], observed=True)
    ]
    losses = [
        [describe(d), figure(d.ms), figure(d.ratio)] for d in draws[draws.ratio < 1].itertuples()
    ]
    return {
        "sweep": markdown(["Input", "Draws", "Worst", "Median", "Best"], summary),
        "losses": markdown(["Draw", "ms", "scikit-learn's time / xfscore's"], losses),
    }


def picture(results, path):
    peers = results[results.call.str.startswith("scikit-learn")].set_index("workload")
    _, axes = plt.subplots(figsize=(7.5, 3.2), layout="constrained")
    bars = axes.barh(list(PICTURED.values()), peers.ratio[list(PICTURED)], color="#3b75af")
    axes.bar_label(bars, fmt="{:.1f}x", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel(f"Times as fast as scikit-learn ({results.hardware.iloc[0]})")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    plt.savefig(path, dpi=100)


def main():
    results = pd.read_csv(ROOT / "benchmarks/results/cpu.csv")
    tables = {k: table(results[results.workload.str.contains(v)]) for k, v in SECTIONS.items()}
    tables |= sweep_tables(pd.read_csv(ROOT / "benchmarks/results/sweep.csv"))
    page = ROOT / "docs/benchmarks.md"
    marked = re.compile(r"<!-- (\w+) -->\n(?:\|.*\n)*")
    page.write_text(marked.sub(lambda m: f"<!-- {m[1]} -->\n{tables[m[1]]}\n", page.read_text()))
    picture(results, ROOT / "docs/images/speed.png")


if __name__ == "__main__":
    main()
