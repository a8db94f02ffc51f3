"""Statistics as the named arrays of a file or a ``state_dict``.

docs/file-format.md defines them, and those of format 1 load for ever.
"""

import json
from collections.abc import Mapping
from importlib.util import find_spec
from math import prod
from typing import Any

import numpy as np

from xfscore._core.archive import refusing
from xfscore._core.arrays import HOST
from xfscore._core.extras import imported
from xfscore._inputs import Features
from xfscore._inputs.labels import normalized
from xfscore._inputs.many_targets import stacked, unstacked
from xfscore._inputs.targets import Tally, read_label
from xfscore._reductions.base import Sums, moved_to, panels_of, take_classes, take_columns
from xfscore._reductions.counts import Counts, estimate_absent
from xfscore._state.literals import decode, encode
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot
from xfscore._state.state import merge_snapshots

# The newest version. It adds many targets, and a file without them is written in version 1.
FORMAT, VERSION = "xfscore", 2

# The file's names for the fields of the sums, where they differ.
_ARRAY_NAMES = {
    "sum_z": "sum",
    "sum_z2": "sum_of_squares",
    "y_shift": "target_shift",
    "y_sum_z": "target_sum",
    "y_sum_z2": "target_sum_of_squares",
    "cross": "sum_of_products",
}


def _encoded(values: Any, role: str) -> list[Any] | None:
    return None if values is None else [encode(value, role) for value in values]


def _defaults(total_weight: float) -> dict[str, Any]:
    """The values of the members that a file may lack."""
    return {"rows": int(total_weight), "declared_classes": True}


def _of_target(labels: list[Any], tally: Tally) -> dict[str, Any]:
    """The members that describe the rows of one target."""
    optional = {"rows": tally.rows, "declared_classes": tally.declared}
    return {
        "classes": _encoded(labels, "label"),
        "weighted": tally.weighted,
        "total_weight": tally.weight,
    } | {name: value for name, value in optional.items() if value != _defaults(tally.weight)[name]}


def to_arrays(kind: str, settings: Settings, snapshot: Snapshot | None) -> dict[str, np.ndarray]:
    """The arrays of a file. ``kind`` is the name of the public class."""
    allowed = None if settings.allowed is None else sorted(settings.allowed)
    metadata: dict[str, Any] = {
        "format": FORMAT,
        "version": 2 if settings.per_target else 1,
        "kind": kind,
        "nan_policy": settings.nan_policy,
        "ignore_index": encode(settings.ignore_index, "ignore_index"),
        "allowed_classes": _encoded(allowed, "label"),
        "classes": [],
        "feature_shape": None,
        "feature_names": None,
        "pandas_levels": None,
        "weighted": False,
        "total_weight": 0.0,
    }
    if settings.per_target:
        for name in "classes", "weighted", "total_weight":
            del metadata[name]
        metadata |= {"targets": [], "target_names": None}
    arrays = settings.reduction.parameters()
    if snapshot is not None:
        features, tally = snapshot.features, snapshot.tally
        levels = getattr(features.names, "names", [None]) if features.wrapper == "pandas" else None
        metadata |= {
            "feature_shape": features.shape,
            "feature_names": _encoded(features.names, "column name"),
            "pandas_levels": _encoded(levels, "name of the columns"),
        }
        labels = snapshot.classes or [None]
        if settings.per_target:
            each = [own._replace(declared=own.declared or tally.declared) for own in tally.each]
            metadata["targets"] = list(map(_of_target, unstacked(labels, len(each)), each))
            metadata["target_names"] = _encoded(tally.names, "name of a target")
        else:
            metadata |= _of_target(labels, tally)
        on_host = snapshot._replace(sums=moved_to(snapshot.sums, HOST)).with_y_offset(0.0)
        for name, field in on_host.sums._asdict().items():
            arrays[_ARRAY_NAMES.get(name, name)] = np.ascontiguousarray(field, "<f8")
    text = json.dumps(metadata, allow_nan=False)
    return {"metadata": np.frombuffer(text.encode(), np.uint8), **arrays}


def _member(metadata: dict[str, Any], name: str, *kinds: type) -> Any:
    """A member of the metadata, which must be of one of the given types."""
    if type(metadata[name]) not in kinds:
        raise TypeError(f"{name} is {metadata[name]!r}")
    return metadata[name]


def _decoded(metadata: dict[str, Any], name: str) -> list[Any] | None:
    literals = _member(metadata, name, list, type(None))
    return None if literals is None else list(map(decode, literals))


def _features(metadata: dict[str, Any]) -> Features:
    shape = tuple(_member(metadata, "feature_shape", list))
    names, levels = _decoded(metadata, "feature_names"), _decoded(metadata, "pandas_levels")
    if not shape or not all(type(size) is int and size > 0 for size in shape):
        raise ValueError(f"feature_shape is {shape}")
    if names is not None and shape != (len(names),):
        raise ValueError(f"there are {len(names)} names for features of shape {shape}")
    if names is None or levels is None or not find_spec("pandas"):
        return Features(shape, names)
    pandas = imported("pandas")
    if len(levels) > 1:
        return Features(shape, pandas.MultiIndex.from_tuples(names, names=levels), "pandas")
    # pandas would convert a mixture to one type.
    dtype = object if len(set(map(type, names))) > 1 else None
    index = pandas.Index(names, dtype, name=levels[0], tupleize_cols=False)
    return Features(shape, index, "pandas")


def _array(arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = arrays[name]
    if (array.dtype, array.shape) != (np.dtype("<f8"), shape):
        raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, not float64 of {shape}")
    return np.ascontiguousarray(array, np.float64)


def _settings(like: Settings, metadata: dict[str, Any]) -> Settings:
    settings = Settings.read(
        type(like.reduction),
        like.target,
        nan_policy=metadata["nan_policy"],
        classes=_decoded(metadata, "allowed_classes"),
        engine=like.engine,
        per_target=metadata["version"] >= 2,
    )
    # In a file, it need not be of the classes' type.
    ignored = read_label(decode(metadata["ignore_index"]), "ignore_index")
    return settings._replace(ignore_index=ignored)


def _tally(metadata: dict[str, Any]) -> Tally:
    weight = float(_member(metadata, "total_weight", int, float))
    metadata = _defaults(weight) | metadata
    rows = _member(metadata, "rows", int)
    if weight < 0 or rows < 0:
        raise ValueError(f"it has {rows} rows of a total_weight of {weight}")
    weighted = _member(metadata, "weighted", bool)
    return Tally(rows, weight, weighted, _member(metadata, "declared_classes", bool))


def _check_possible(settings: Settings, sums: Sums, tally: Tally) -> None:
    find_impossible = settings.reduction.find_impossible
    with HOST.computing():
        for panel in panels_of(sums):
            flaws = find_impossible(take_columns(sums, panel), tally.weight, settings.nan_policy)
            if flaw := next(flaws, None):
                raise ValueError(f"no data has its sums: {flaw}")


def _labels(settings: Settings, described: dict[str, Any]) -> list[Any]:
    saved = [decode(label) for label in _member(described, "classes", list)]
    labels = normalized(saved)
    if labels != sorted(labels) or len(set(saved)) < len(saved):
        raise ValueError("the classes are not sorted and distinct")
    if labels not in ([], [None]) and settings.target == "continuous":
        raise ValueError("it has classes, but this kind has none")
    return labels


def _snapshot(
    settings: Settings, metadata: dict[str, Any], arrays: Mapping[str, np.ndarray]
) -> Snapshot | None:
    described = _member(metadata, "targets", list) if settings.per_target else [metadata]
    each, tallies = [_labels(settings, own) for own in described], list(map(_tally, described))
    if not any(each):
        if "count" in arrays:
            raise ValueError("it has sums but no classes")
        return None
    if settings.per_target:
        labels, names = stacked(each), _decoded(metadata, "target_names")
        if names is not None and len(names) != len(each):
            raise ValueError(f"there are {len(names)} names for {len(each)} targets")
        tally = max(tallies, key=lambda own: own.weight)
        tally = tally._replace(
            declared=False, each=tuple(tallies), names=tuple(names) if names else None
        )
    else:
        labels, tally = each[0], tallies[0]
    classes, features = None if labels == [None] else labels, _features(metadata)
    settings.check_allowed(classes)
    settings.reduction.check_features(features)
    templates = settings.reduction.zeros(HOST, 0, prod(features.shape))
    if "absent" in arrays:
        templates = settings.reduction.with_weights(templates)
    sums = templates._make(
        _array(arrays, _ARRAY_NAMES.get(name, name), (len(labels), *template.shape[1:]))
        for name, template in templates._asdict().items()
    )
    start = 0
    for own, own_tally in zip(each, tallies, strict=True):
        if own:
            part = take_classes(sums, slice(start, start := start + len(own)))
            _check_possible(settings, part, own_tally)
        elif own_tally.rows:
            raise ValueError("a target has rows but no classes")
    if tally.weighted and isinstance(sums, Counts):
        with HOST.computing():
            sums = estimate_absent(sums)
    return _with_distinct_classes(settings, Snapshot(classes, sums, tally, features))


def _with_distinct_classes(settings: Settings, saved: Snapshot) -> Snapshot | None:
    """pandas' and NumPy's forms of a time with nanoseconds may have been saved as two classes."""
    labels = saved.classes or []
    last_position = {label: position for position, label in enumerate(labels)}
    if len(last_position) == len(labels):
        return saved

    def part(positions: list[int], tally: Tally) -> Snapshot:
        sums = take_classes(saved.sums, np.array(positions))
        return saved._replace(classes=[labels[at] for at in positions], sums=sums, tally=tally)

    others = part([at for at, label in enumerate(labels) if last_position[label] != at], Tally())
    distinct = part(list(last_position.values()), saved.tally)
    return merge_snapshots(settings, [distinct, _with_distinct_classes(settings, others)])


def from_arrays(
    kind: str, like: Settings, arrays: Mapping[str, np.ndarray], source: str
) -> tuple[Settings, Snapshot | None]:
    """What `to_arrays` was given. ``like`` has the settings that are not saved."""
    with refusing(f"{source} is damaged, or not from xfscore"):
        metadata = json.loads(arrays["metadata"].tobytes())
        if metadata["format"] != FORMAT or _member(metadata, "version", int) < 1:
            raise ValueError(f"its format is {metadata['format']!r}")
    if metadata["version"] > VERSION:
        raise ValueError(
            f"{source} is in format {metadata['version']}, which is newer than this xfscore "
            f"reads ({VERSION}). Upgrade it: pip install --upgrade xfscore"
        )
    saved = metadata.get("kind")
    if saved != kind and str(saved).endswith("Stats"):
        raise ValueError(f"{source} holds {saved}, not {kind}. Use xfscore.{saved}.load.")
    with refusing(f"{source} is damaged"):
        if saved != kind:
            raise ValueError(f"its kind is {saved!r}")
        settings = _settings(like, metadata)
        settings = settings._replace(reduction=settings.reduction.with_parameters(arrays))
        return settings, _snapshot(settings, metadata, arrays)
