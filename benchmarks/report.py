"""Rewrites every timing in the manual and the README from the files in benchmarks/results.

A page marks each place with ``<!-- report: name -->`` and ``<!-- end -->``.
"""

import re
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

ROOT = Path(__file__).parents[1]
PAGES = "README.md", "docs/benchmarks.md"
MARKED = re.compile(r"(<!-- report: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

# The workloads that the table shows. The picture shows the first of each job, if it has a peer.
JOBS = {
    "F-score of a tensor": [
        "fscore, torch, all peers, 200000 x 512, K=10",
        "fscore, torch, 10000 x 8192, K=1000",
    ],
    "Fisher score of int16 traces": ["fisher_score, int16, 200000 x 512, K=256"],
    "ANOVA of a pandas frame": ["f_classif, pandas, string labels, 500000 x 100, K=10"],
    "ANOVA of a small array": ["small f_classif, 1000 x 100, K=2"],
    "Regression": ["f_regression, 200000 x 512, K=10"],
    "Chi-squared of sparse counts": ["sparse chi2, CSR"],
    "Wilcoxon rank sums": [
        "mann_whitney, CSR 5%, 100000 x 5000, K=20",
        "mann_whitney, 50000 x 1000, K=20",
    ],
    "Marker table": ["markers, CSR 5%, 100000 x 5000, K=20"],
    "Mutual information": ["mutual_info, float32, 500000 x 100, K=2"],
    "Ranking a mixed table": ["rank, pandas, 1000000 x 30 of six kinds, K=2"],
    "Many targets": [
        "per_target, fisher_score, 16 label sets, K=256, 200000 x 512 int16, beside SNR",
    ],
    "Permutation test": ["permutation_test, f_classif, 999 shuffles, 200 x 20000"],
    "mRMR": ["mrmr, 20,000 x 2000, k = 50, 200 redundant"],
    "Dask array": ["fscore, Dask, 200000 x 512 in 25000 x 512, K=10"],
    "Small batches": ["100 updates of 256 x 768, K=10"],
    "Loss and its gradient": ["fscore_loss forward and backward, 256 x 768, K = 10"],
    "Layers of a model": ["score_layers, ResNet-18, 4 layers, 2 batches of 16 x 224 x 224"],
}
WORST_LOSSES = 4
# Calls that are no peers: xfscore used in another way, or a part of the work that gives a scale.
BASELINE = (
    "xfscore|loop|one call|calls of|one concept|on a tenth|read once|sweep|product|the data alone"
)


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio):
    """Two digits, which is all that a ratio of timings has."""
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,.0f}x" if rounded >= 10 else f"{rounded:#.2g}x"


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def by_workload(calls):
    """A row for each workload: xfscore's call, the fastest peer and the first baseline, or NaN."""
    ours, others = calls[calls.ratio.isna()], calls[calls.ratio.notna()]
    is_baseline = others.call.str.contains(BASELINE)

    def first(rows, name):
        rows = rows.drop_duplicates("workload").set_index("workload")
        return rows[["call", "ms", "ratio"]].add_prefix(f"{name}_")

    peers = first(others[~is_baseline].sort_values("ms"), "peer")
    return ours.set_index("workload").join(peers).join(first(others[is_baseline], "baseline"))


def losses(results):
    return results[results.peer_ratio < 1].sort_values("peer_ratio")


def table(results):
    shown = {name: job for job, names in JOBS.items() for name in names if name in results.index}
    worst = [name for name in losses(results).index[:WORST_LOSSES] if name not in shown]
    shown |= dict.fromkeys(worst, "Among the worst losses")
    rows = []
    for name, job in shown.items():
        row = results.loc[name]
        # The memory of another process does not show in the runner's.
        memory = "" if pd.isna(row.extra_mb) or row.group == "startup" else f"{row.extra_mb:.0f}"
        peer = speedup = baseline = ""
        if pd.notna(row.peer_call):
            peer, speedup = row.peer_call, times(row.peer_ratio)
            speedup = f"**{speedup}**" if row.peer_ratio < 1 else speedup
        if pd.notna(row.baseline_call):
            baseline = f"{times(1 / row.baseline_ratio)} {row.baseline_call}"
        rows.append([job, name, figure(row.ms), memory, peer, speedup, baseline])
    header = "Job", "Workload", "ms", "Extra MB", "Fastest peer", "Speed-up", "Time / baseline's"
    return markdown(header, rows)


def headline(results):
    contested, lost = results.peer_ratio.count(), losses(results)
    text = f"xfscore leads the fastest peer in {contested - len(lost)} of {contested} workloads."
    if len(lost):
        worst = lost.iloc[0]
        text += (
            f" At worst it takes {times(1 / worst.peer_ratio)} the time of {worst.peer_call}"
            f" ({worst.name})."
        )
    return text


def targets(calls):
    met = (calls.ratio >= calls.target).sum()
    return f"xfscore meets {met} of the {calls.target.count()} targets that the workloads set."


def machines(calls, draws):
    rows = []
    for kind, results in ("workloads", calls[calls.ratio.isna()]), ("random draws", draws):
        if len(results):
            groups = results.fillna({"software": "not recorded"}).groupby(["hardware", "software"])
            rows += [[f"{count} {kind}", *machine] for machine, count in groups.size().items()]
    return markdown(["Results", "Hardware", "Software"], rows)


def sweep(draws):
    if draws.empty:
        return "No draws have been timed."
    sizes = pd.cut(draws.mb, [0, 1, 50, 1e9], labels=["under 1 MB", "1 to 50 MB", "over 50 MB"])
    kinds = draws.container.replace(["csr", "csc"], "sparse").replace("dask", "Dask")
    kinds = kinds.replace(["numpy", "torch", "memmap"], "arrays")
    kinds = kinds.replace(["pandas", "polars", "arrow"], "tables")

    def cell(ratios):
        return f"{times(ratios.median())} ({times(ratios.min())})" if len(ratios) else ""

    rows = [
        [kind, *(cell(ratios[sizes[ratios.index] == size]) for size in sizes.cat.categories)]
        for kind, ratios in draws.ratio.groupby(kinds)
    ]
    worst = draws.loc[draws.ratio.idxmin()]
    parts = worst.score, worst.option, worst.container, worst["dtype"]
    return (
        f"{markdown(['X', *sizes.cat.categories], rows)}\n\n"
        f"Of {len(draws)} draws, with the seeds {draws.seed.min()} to {draws.seed.max()},"
        f" the peer was faster in {(draws.ratio < 1).sum()}. The worst was"
        f" {', '.join(part for part in parts if part != '-')}, {worst.n} x {worst.d},"
        f" K={worst.classes}: {figure(worst.ms)} ms against {figure(worst.peer_ms)} ms."
    )


def picture(results):
    contested = results.dropna(subset="peer_ratio")
    jobs = {names[0]: job for job, names in JOBS.items() if names[0] in contested.index}
    shown = contested.loc[list(jobs)].sort_values("peer_ratio")
    drawing = Figure(figsize=(8, 0.6 + 0.22 * len(shown)), layout="constrained")
    axes = drawing.subplots()
    colors = ["#3b75af" if ratio >= 1 else "#d1603d" for ratio in shown.peer_ratio]
    axes.barh(shown.index.map(jobs), shown.peer_ratio - 1, left=1, color=colors, height=0.7)
    for position, ratio in enumerate(shown.peer_ratio):
        axes.text(max(ratio, 1), position, f" {times(ratio)}", va="center")
    peers = axes.secondary_yaxis("right")
    peers.set_ticks(range(len(shown)), [call.partition(" (")[0] for call in shown.peer_call])
    peers.tick_params(length=0, labelcolor="#555555")
    peers.spines["right"].set_visible(False)
    ticks = [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(0.9 * min([1, *shown.peer_ratio]), 3 * max([1, *shown.peer_ratio]))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel(f"Speed-up over the fastest peer (right)\n{'; '.join(shown.hardware.unique())}")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.margins(y=0.02)
    return drawing


def main(root=ROOT):
    folder = root / "benchmarks" / "results"
    calls = pd.read_csv(folder / "cpu.csv", dtype={"software": object})
    draws = pd.DataFrame()
    if (folder / "sweep.csv").exists():
        draws = pd.read_csv(folder / "sweep.csv", dtype={"software": object})
    results = by_workload(calls)
    parts = {
        "headline": headline(results),
        "table": f"{table(results)}\n\n{targets(calls)}",
        "sweep": sweep(draws),
        "machines": machines(calls, draws),
    }
    for page in (root / name for name in PAGES):
        text = MARKED.sub(lambda m: f"{m[1]}{parts[m[2]]}\n{m[3]}", page.read_text("utf-8"))
        page.write_text(text, "utf-8")
    picture(results).savefig(root / "docs" / "images" / "speed.png", dpi=100)
    for name in (name for names in JOBS.values() for name in names if name not in results.index):
        print(f"Not measured, and left out: {name}")


if __name__ == "__main__":
    main()
