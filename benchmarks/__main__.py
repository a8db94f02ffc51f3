"""Times the workloads beside their peers, and writes a CSV that names the hardware."""

import argparse
import csv
import importlib
import re
import warnings
from pathlib import Path

from benchmarks.harness import Setting, hardware, peak_bytes, side_by_side

GROUPS = {
    "cpu": [
        "dense",
        "means",
        "sparse",
        "ranks",
        "chunked",
        "layers",
        "selection",
        "targets",
        "startup",
    ],
    "cuda": ["cuda"],
}


def measure(workload, setting, budget):
    """One record for each call. A ratio is the peer's time over xfscore's."""
    records, calls = [], workload.build(setting)
    times = side_by_side(calls, setting.device, budget)
    for name, call in calls.items():
        ms = 1e3 * times[name] * workload.factors.get(name, 1)
        # A second run of a slow call is not worth its memory figure.
        mb = peak_bytes(call, setting.device) / 1e6 if ms < 5000 else float("nan")
        record = {"workload": workload.name, "call": name, "ms": ms, "extra_mb": mb}
        ratio = ms / records[0]["ms"] if records else ""
        records.append(record | {"ratio": ratio, "target": workload.targets.get(name, "")})
    return records


def line(records):
    ours, *others = records
    ratios = (
        f"{r['call']} {r['ratio']:.3g}x"
        + (f" (MISSES {r['target']:.3g})" if r["ratio"] < (r["target"] or 0) else "")
        for r in others
    )
    return f"{ours['workload']:<58} {ours['ms']:9.3f} {ours['extra_mb']:7.1f}  {', '.join(ratios)}"


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"default: all for the device, of {GROUPS}")
    parser.add_argument("--device", choices=GROUPS, default="cpu")
    parser.add_argument("--match", default="", help="a regular expression that picks workloads")
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for each call")
    parser.add_argument("--tiny", action="store_true", help="tiny input, to check this code")
    parser.add_argument("--csv", type=Path, help="where to write the results")
    options = parser.parse_args(arguments)
    setting, records = Setting(options.device, options.tiny), []
    machine = hardware(options.device)
    print(f"{machine}\n{'workload':<58} {'ms':>9} {'+MB':>7}  peer's time / xfscore's")
    for group in options.groups or GROUPS[options.device]:
        for workload in importlib.import_module(f"benchmarks.{group}").WORKLOADS:
            if re.search(options.match, workload.name):
                with warnings.catch_warnings(action="ignore"):
                    measured = measure(workload, setting, options.budget)
                print(line(measured), flush=True)
                records += measured
    if options.csv:
        write(options.csv, records, machine)


def write(path, records, machine):
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*records[0], "hardware"])
        for record in records:
            cells = (f"{v:.4g}" if isinstance(v, float) else v for v in record.values())
            writer.writerow([*cells, machine])


if __name__ == "__main__":
    main()
