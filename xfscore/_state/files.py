"""Statistics as a file. docs/file-format.md defines it, and files of format 1 load for ever."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.npyio import NpzFile

from xfscore._core.arrays import HOST
from xfscore._inputs import Features
from xfscore._inputs.labels import normalized
from xfscore._inputs.targets import Tally
from xfscore._reductions.base import moved_to
from xfscore._state.literals import decode, encode
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot

FORMAT, VERSION = "xfscore", 1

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


def to_arrays(kind: str, settings: Settings, snapshot: Snapshot | None) -> dict[str, np.ndarray]:
    """The arrays of a file. ``kind`` is the name of the public class."""
    allowed = None if settings.allowed is None else sorted(settings.allowed)
    metadata: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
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
    arrays = {}
    if snapshot is not None:
        features, tally = snapshot.features, snapshot.tally
        levels = getattr(features.names, "names", [None]) if features.wrapper == "pandas" else None
        metadata |= {
            "classes": _encoded(snapshot.classes or [None], "label"),
            "feature_shape": features.shape,
            "feature_names": _encoded(features.names, "column name"),
            "pandas_levels": _encoded(levels, "name of the columns"),
            "weighted": tally.weighted,
            "total_weight": tally.weight,
        }
        optional = {"rows": tally.rows, "declared_classes": tally.declared}
        metadata |= {k: v for k, v in optional.items() if v != _defaults(tally.weight)[k]}
        on_host = snapshot._replace(sums=moved_to(snapshot.sums, HOST)).with_y_offset(0.0)
        for name, field in on_host.sums._asdict().items():
            arrays[_ARRAY_NAMES.get(name, name)] = np.ascontiguousarray(field, "<f8")
    text = json.dumps(metadata, allow_nan=False)
    return {"metadata": np.frombuffer(text.encode(), np.uint8), **arrays}


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file beside the path's, which takes its place once it is whole and on the disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        kind = IsADirectoryError if target.is_dir() else OSError
        raise kind(f"path={os.fspath(path)!r} is not a regular file. Pass the name of one.")
    # Not from tempfile, whose files only their owner may read.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is not None:
            error.filename = os.fspath(path)
        raise
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def write(path: str | os.PathLike[str], arrays: dict[str, Any]) -> None:
    with _replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def _member(metadata: dict[str, Any], name: str, *kinds: type) -> Any:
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
    import pandas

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


def _restored(
    like: Settings, metadata: dict[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[Settings, Snapshot | None]:
    settings = Settings.read(
        type(like.reduction),
        like.target,
        nan_policy=metadata["nan_policy"],
        ignore_index=decode(metadata["ignore_index"]),
        classes=_decoded(metadata, "allowed_classes"),
        engine=like.engine,
    )
    labels = normalized([decode(label) for label in _member(metadata, "classes", list)])
    if labels != sorted(set(labels)) or (
        like.target == "continuous" and labels not in ([], [None])
    ):
        raise ValueError("the classes are not sorted and distinct, or not of this kind")
    weight = float(_member(metadata, "total_weight", int, float))
    metadata = _defaults(weight) | metadata
    tally = Tally(
        _member(metadata, "rows", int),
        weight,
        _member(metadata, "weighted", bool),
        _member(metadata, "declared_classes", bool),
    )
    if not labels:
        return settings, None
    classes, features = None if labels == [None] else labels, _features(metadata)
    settings.check_allowed(classes)
    no_rows = settings.reduction.zeros(HOST, 0, prod(features.shape))
    fields = (
        _array(arrays, _ARRAY_NAMES.get(name, name), (len(labels), *field.shape[1:]))
        for name, field in no_rows._asdict().items()
    )
    return settings, Snapshot(classes, type(no_rows)(*fields), tally, features)


@contextmanager
def _refusing(message: str) -> Iterator[None]:
    """Turns whatever the readers of ZIP, NPY and JSON raise on bad bytes into one error."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(message.replace("{cause}", f"{type(error).__name__}: {error}")) from error


_REMEDY = "Pass a whole file that save() wrote."


def from_arrays(
    kind: str, like: Settings, arrays: Mapping[str, np.ndarray], source: str
) -> tuple[Settings, Snapshot | None]:
    """What `to_arrays` was given. ``like`` has the settings that are not saved."""
    with _refusing(f"{source} is damaged, or not from xfscore ({{cause}}). {_REMEDY}"):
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
    with _refusing(f"{source} is damaged ({{cause}}). {_REMEDY}"):
        if saved != kind:
            raise ValueError(f"its kind is {saved!r}")
        return _restored(like, metadata, arrays)


def read(
    kind: str, like: Settings, path: str | os.PathLike[str]
) -> tuple[Settings, Snapshot | None]:
    source = f"path={os.fspath(path)!r}"
    with open(path, "rb") as file:
        with _refusing(f"{source} is truncated, or not an .npz file ({{cause}}). {_REMEDY}"):
            archive = NpzFile(file, allow_pickle=False)
        with archive:
            return from_arrays(kind, like, archive, source)
