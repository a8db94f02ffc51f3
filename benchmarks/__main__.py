"""Times the workloads beside their peers, and writes a CSV that names the hardware."""

import argparse
import importlib
import re
import warnings
from pathlib import Path

from benchmarks import records
from benchmarks.harness import MissingPeer, Setting, peak_bytes, side_by_side

GROUPS = {
    "cpu": [
        "dense",
        "means",
        "sparse",
        "ranks",
        "bins",
        "chunked",
        "layers",
        "selection",
        "targets",
        "startup",
    ],
    "cuda": ["cuda_fscore", "cuda_scores", "cuda_training"],
}


def measure(workload, setting, budget):
    """One record for each call. A ratio is the peer's time over xfscore's."""
    measured, calls = [], workload.calls(setting)
    times = side_by_side(calls, setting.device, budget)
    for name, call in calls.items():
        ms = 1e3 * times[name] * workload.factors.get(name, 1)
        # A further run of a slow peer is not worth its memory figure.
        is_weighed = not measured or times[name] < 0.3
        mb = peak_bytes(call, setting.device) / 1e6 if is_weighed else float("nan")
        record = {"workload": workload.name, "call": name, "ms": ms, "extra_mb": mb}
        ratio = ms / measured[0]["ms"] if measured else ""
        measured.append(record | {"ratio": ratio, "target": workload.targets.get(name, "")})
    measured[0] |= {f"most_{column}": limit for column, limit in workload.most.items()}
    return measured


def line(measured):
    ours, *others = measured
    ratios = [
        f"{r['call']} {r['ratio']:.3g}x"
        + (f" (MISSES {r['target']:.3g})" if r["ratio"] < (r["target"] or 0) else "")
        for r in others
    ]
    ratios += [
        f"(MISSES {limit:.4g} {unit})"
        for column, unit in [("ms", "ms"), ("extra_mb", "MB")]
        if ours[column] > (limit := ours.get(f"most_{column}", float("inf")))
    ]
    return f"{ours['workload']:<58} {ours['ms']:9.3f} {ours['extra_mb']:7.1f}  {', '.join(ratios)}"


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"default: all for the device, of {GROUPS}")
    parser.add_argument("--device", choices=GROUPS, default="cpu")
    parser.add_argument("--match", default="", help="a regular expression that picks workloads")
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for each call")
    parser.add_argument("--tiny", action="store_true", help="tiny input, to check this code")
    parser.add_argument("--csv", type=Path, help="a file whose rows of these workloads to replace")
    options = parser.parse_args(arguments)
    setting, machine = Setting(options.device, options.tiny), records.machine(options.device)
    print(*machine.values(), sep="\n")
    print(f"{'workload':<58} {'ms':>9} {'+MB':>7}  peer's time / xfscore's")
    for group in options.groups or GROUPS[options.device]:
        workloads = importlib.import_module(f"benchmarks.{group}").WORKLOADS
        for workload in workloads:
            if not re.search(options.match, workload.name):
                continue
            try:
                with warnings.catch_warnings(action="ignore"):
                    measured = measure(workload, setting, options.budget)
            except MissingPeer as reason:
                print(f"{workload.name:<58} skipped, {reason}", flush=True)
                continue
            print(line(measured), flush=True)
            if options.csv:
                measured = [{"group": group} | record | machine for record in measured]
                records.replace(options.csv, measured, [each.name for each in workloads])


if __name__ == "__main__":
    main()
