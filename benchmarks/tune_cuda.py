"""Times the Triton engine with each setting of its launch table changed in turn."""

import argparse
import re
from functools import partial
from unittest import mock

import torch

import xfscore
from benchmarks.cuda_inputs import IMAGENET, data
from benchmarks.harness import Setting, seconds
from xfscore._engines.triton import plan

# The entry of the table that each input takes, then n, d, K, the dtype and the order.
INPUTS = [
    ("wide", *IMAGENET, 10, torch.float32, "C"),
    ("wide", *IMAGENET, 1000, torch.bfloat16, "C"),
    ("wide", 1000, 1_000_000, 2, torch.float32, "C"),
    ("narrow", 50_000_000, 16, 2, torch.float32, "C"),
    ("narrow", 50_000_000, 16, 10, torch.float32, "C"),
    ("strided", *IMAGENET, 2, torch.float32, "F"),
    ("strided", *IMAGENET, 5, torch.float32, "F"),
    ("strided", *IMAGENET, 10, torch.float32, "F"),
]


def changes(config):
    """The config's neighbours: each setting halved and doubled, and either listing forced."""
    names = "columns", "per_thread", "warps", "depth", "entries"
    steps = [{name: int(getattr(config, name) * by)} for name in names for by in (0.5, 2)]
    steps += [{"scan_classes": count} for count in (1, 16)]
    steps += [{"registers": count} for count in (96, 128, 168, 255)]
    return [step for step in steps if all(step.values()) and config._replace(**step) != config]


def settings(text):
    return {name: int(value) for name, value in (part.split("=") for part in text.split(","))}


def trials(setting, budget, base, entry, *shape):
    """The time of an update for each change, whose scores must agree with the table's own."""
    X, y = data(setting, *shape)
    new = partial(xfscore.ClassStats, classes=range(int(y.max()) + 1), engine="triton")
    expected, start = new().update(X, y).fisher_score(), plan.CONFIGS[entry]._replace(**base)
    for change in [{}, *changes(start)[: setting.size(100, 1)]]:
        with mock.patch.dict(plan.CONFIGS, {entry: start._replace(**change)}):
            stats = new().update(X, y)
            torch.testing.assert_close(
                stats.fisher_score(), expected, rtol=1e-9, atol=1e-9 / len(y)
            )
            time = seconds(partial(stats.update, X, y), setting.device, budget)
        yield time, X.nbytes / time / 1e9, str(change or "as it is")


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.tune_cuda", description=__doc__)
    parser.add_argument("--match", default="", help="a regular expression that picks inputs")
    parser.add_argument(
        "--base", type=settings, default={}, help="start from, say, depth=8,warps=2"
    )
    parser.add_argument("--budget", type=float, default=0.2, help="seconds for each trial")
    parser.add_argument("--tiny", action="store_true", help="tiny CPU input, for the interpreter")
    options = parser.parse_args(arguments)
    setting, summary = Setting("cpu" if options.tiny else "cuda", options.tiny), []
    for entry, *shape in INPUTS:
        name = "{}, {} x {}, K={}, {}".format(entry, *shape)
        if re.search(options.match, name):
            results = []
            for time, rate, change in trials(setting, options.budget, options.base, entry, *shape):
                print(f"{name:<50} {1e3 * time:8.3f} ms {rate:6.0f} GB/s  {change}", flush=True)
                results.append((rate, change))
            best = "; ".join(f"{rate:.0f} {text}" for rate, text in sorted(results)[:-4:-1])
            summary.append(f"{name:<50} {results[0][0]:6.0f}  {best}")
    print(f"\n{'input':<50} {'GB/s':>6}  the best three", *summary, sep="\n")


if __name__ == "__main__":
    main()
