"""Statistics as a file. docs/file-format.md defines it, and files of format 1 load for ever."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.lib.npyio import NpzFile

from xfscore._core.arrays import HOST
from xfscore._inputs import Features
from xfscore._stats.base import Stats
from xfscore._stats.ledger import Ledger
from xfscore._stats.literals import decode, encode
from xfscore._sums import Comoments, Counts, Moments, Sums

S = TypeVar("S", bound=Stats)

FORMAT, VERSION = "xfscore", 1

_KINDS: dict[type[Sums], str] = {
    Moments: "ClassStats",
    Counts: "CountStats",
    Comoments: "RegressionStats",
}
# The file's name for each field of the sums.
_ARRAYS = {
    "count": "count",
    "shift": "shift",
    "linear": "sum",
    "square": "sum_of_squares",
    "present": "present",
    "y_shift": "target_shift",
    "y_linear": "target_sum",
    "y_square": "target_sum_of_squares",
    "cross": "sum_of_products",
}


def _encoded(values: Any, role: str) -> list[Any] | None:
    return None if values is None else [encode(value, role) for value in values]


def _contents(stats: Stats) -> dict[str, Any]:
    stats._settle()
    ledger, features = stats._ledger, stats._features
    labels, sums = stats._snapshot() if ledger.seen()[0] else ([], None)
    shape, names, wrapper = features if features and sums else (None, None, None)
    levels = getattr(names, "names", [None]) if wrapper == "pandas" else None
    metadata = {
        "format": FORMAT,
        "version": VERSION,
        "kind": _KINDS[stats._kind],
        "nan_policy": stats.nan_policy,
        "ignore_index": encode(ledger.ignored, "ignore_index"),
        "allowed_classes": _encoded(sorted(ledger.slots) if ledger.fixed else None, "label"),
        "classes": _encoded(labels, "label"),
        "feature_shape": shape,
        "feature_names": _encoded(names, "column name"),
        "pandas_levels": _encoded(levels, "name of the columns"),
        "weighted": ledger.weighted,
        "total_weight": stats._rows_in(sums) if sums else 0.0,
    }
    contents = {"metadata": np.frombuffer(json.dumps(metadata, allow_nan=False).encode(), np.uint8)}
    for name, field in sums._asdict().items() if sums else ():
        contents[_ARRAYS[name]] = np.ascontiguousarray(HOST.put(field, HOST.real), "<f8")
    return contents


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


def save(stats: Stats, path: str | os.PathLike[str]) -> None:
    contents = _contents(stats)
    with _replacing(path) as file:
        np.savez(file, allow_pickle=False, **contents)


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


def _array(archive: NpzFile, name: str, shape: tuple[int, int]) -> np.ndarray:
    array = archive[name]
    if (array.dtype, array.shape) != (np.dtype("<f8"), shape):
        raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, not float64 of {shape}")
    return np.ascontiguousarray(array, np.float64)


def _restored(cls: type[S], metadata: dict[str, Any], archive: NpzFile) -> S:
    stats = cls(nan_policy=metadata["nan_policy"])
    omit, weight = stats.nan_policy == "omit", float(_member(metadata, "total_weight", int, float))
    labels = [decode(label) for label in _member(metadata, "classes", list)]
    if labels != sorted(set(labels)) or (stats._kind is Comoments and labels not in ([], [None])):
        raise ValueError("the classes are not sorted and distinct, or not of this kind")
    ledger = Ledger.new(_decoded(metadata, "allowed_classes"), decode(metadata["ignore_index"]))
    ledger, slots = ledger.admit(labels)
    weighted = _member(metadata, "weighted", bool)
    stats._ledger = ledger._replace(weighted=weighted, weight=weight if omit else 0.0)
    if not labels:
        return stats
    stats._features = _features(metadata)
    d, fields = prod(stats._features.shape), []
    for name in stats._kind._fields:
        field = _array(archive, _ARRAYS[name], (len(labels), d if omit or name != "count" else 1))
        if len(labels) < len(ledger.slots):  # Allowed classes that have no rows yet.
            stored, field = field, HOST.zeros(len(ledger.slots), field.shape[1])
            field[slots] = stored
        fields.append(field)
    # The entries seen keep a resumed stream on the engine that it had reached.
    stats._sums, stats._entries = stats._kind(*fields), int(weight) * d
    return stats


@contextmanager
def _refusing(message: str) -> Iterator[None]:
    """Turns whatever the readers of ZIP, NPY and JSON raise on bad bytes into one error."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(message.replace("{cause}", f"{type(error).__name__}: {error}")) from error


def load(cls: type[S], path: str | os.PathLike[str]) -> S:
    shown = f"path={os.fspath(path)!r}"
    remedy = "Pass a whole file that save() wrote."
    damaged = f"{shown} is damaged ({{cause}}). {remedy}"
    with open(path, "rb") as file:
        with _refusing(f"{shown} is truncated, or not an .npz file ({{cause}}). {remedy}"):
            archive = NpzFile(file, allow_pickle=False)
        with archive:
            with _refusing(f"{shown} is damaged, or not from xfscore ({{cause}}). {remedy}"):
                metadata = json.loads(archive["metadata"].tobytes())
                if metadata["format"] != FORMAT or _member(metadata, "version", int) < 1:
                    raise ValueError(f"its format is {metadata['format']!r}")
            if metadata["version"] > VERSION:
                raise ValueError(
                    f"{shown} is in format {metadata['version']}, which is newer than this xfscore "
                    f"reads ({VERSION}). Upgrade it: pip install --upgrade xfscore"
                )
            kind = metadata.get("kind")
            if kind != _KINDS[cls._kind] and kind in _KINDS.values():
                raise ValueError(
                    f"{shown} holds {kind}, not {cls.__name__}. Use xfscore.{kind}.load."
                )
            with _refusing(damaged):
                if kind != _KINDS[cls._kind]:
                    raise ValueError(f"its kind is {kind!r}")
                return _restored(cls, metadata, archive)
