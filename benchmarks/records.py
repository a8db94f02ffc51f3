"""The CSV files of results. Each row names the hardware and software that it was measured on."""

import csv
import platform
import re
import tomllib
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

Record = dict[str, object]

LIBRARIES = ["numpy", "scipy", "numba", "torch", "scikit-learn"]


def hardware(device: str = "cpu") -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.processor()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"


def software() -> str:
    """The versions of Python, the main libraries and the peers that are installed."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    requirements = project["project"]["optional-dependencies"]["peers"]
    versions = [f"Python {platform.python_version()}"]
    for name in LIBRARIES + [re.match(r"[\w.-]+", line)[0] for line in requirements]:
        try:
            versions.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            continue
    return ", ".join(versions)


def machine(device: str = "cpu") -> Record:
    return {"hardware": hardware(device), "software": software()}


def read(path: Path) -> list[Record]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write(path: Path, records: list[Record]) -> None:
    """Replaces the file in one step, so that an interrupted run loses no earlier result."""
    columns = list(dict.fromkeys(column for record in records for column in record))
    draft = path.with_name(f"{path.name}.tmp")
    with draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        for record in records:
            writer.writerow(
                {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in record.items()}
            )
    draft.replace(path)


def replace(path: Path, measured: list[Record], workloads: list[str]) -> None:
    """Puts the records of one workload in place of its earlier ones.

    ``workloads`` names all of its group, in order. Rows of the group under another name belong to a
    workload that no longer exists, and are dropped.
    """
    group, name = measured[0]["group"], measured[0]["workload"]
    earlier = read(path)
    others = [record for record in earlier if record["group"] != group]
    siblings = [
        record
        for record in earlier
        if record["group"] == group and record["workload"] in set(workloads) - {name}
    ]
    own = sorted(siblings + measured, key=lambda record: workloads.index(record["workload"]))
    write(path, sorted(others + own, key=lambda record: record["group"]))
