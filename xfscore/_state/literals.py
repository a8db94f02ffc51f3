"""Labels and column names as JSON, as docs/file-format.md defines it.

What JSON lacks is an object of one member, whose name is a tag.
"""

import datetime as dt
import json
import sys
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from math import isfinite
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from xfscore._inputs.labels import is_null, scalar


def _ticks(value: Any) -> list[Any]:
    unit, step = np.datetime_data(value.dtype)
    return [int(value.astype(np.int64)), unit if step == 1 else f"{step}{unit}"]


def _zone(value: dt.datetime) -> str | float | None:
    offset = value.utcoffset()
    return None if offset is None else getattr(value.tzinfo, "key", None) or offset.total_seconds()


def _zoned(value: Any, zone: str | float | None) -> Any:
    """A time without a zone, taken as UTC and shown in ``zone``."""
    if zone is None:
        return value
    shown = ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))
    return value.replace(tzinfo=dt.UTC).astimezone(shown)


def _unzoned(value: dt.datetime) -> dt.datetime:
    return (value - (value.utcoffset() or dt.timedelta())).replace(tzinfo=None)


def _pandas() -> Any:
    return import_module("pandas")


# By tag: a value's content, and the value of a content.
_FORMS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (repr, float),
    "bytes": (bytes.hex, bytes.fromhex),
    "tuple": (lambda v: list(map(_encode, v)), lambda c: tuple(map(decode, c))),
    "Decimal": (str, Decimal),
    "date": (dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time.isoformat, dt.time.fromisoformat),
    "datetime": (
        lambda v: [_unzoned(v).isoformat(), _zone(v)],
        lambda c: _zoned(dt.datetime.fromisoformat(c[0]), c[1]),
    ),
    "timedelta": (lambda v: v // v.resolution, lambda c: dt.timedelta(microseconds=c)),
    "datetime64": (_ticks, lambda c: np.int64(c[0]).view(f"M8[{c[1]}]")),
    "timedelta64": (_ticks, lambda c: np.int64(c[0]).view(f"m8[{c[1]}]")),
    "Timestamp": (
        lambda v: [*_ticks(v.to_datetime64()), _zone(v)],
        lambda c: _zoned(_pandas().Timestamp(np.datetime64(*c[:2])), c[2]),
    ),
    "Timedelta": (
        lambda v: _ticks(v.to_timedelta64()),
        lambda c: _pandas().Timedelta(np.timedelta64(*c)),
    ),
    "Period": (
        lambda v: [v.ordinal, v.freqstr],
        lambda c: _pandas().Period(ordinal=c[0], freq=c[1]),
    ),
    "Interval": (
        lambda v: [_encode(v.left), _encode(v.right), v.closed],
        lambda c: _pandas().Interval(decode(c[0]), decode(c[1]), c[2]),
    ),
    "NAType": (lambda v: None, lambda c: _pandas().NA),
    "NaTType": (lambda v: None, lambda c: _pandas().NaT),
}


def _encode(value: Any) -> Any:
    value = scalar(value)
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
        return value
    return {kind.__name__: _FORMS[kind.__name__][0](value)}


def decode(literal: Any) -> Any:
    if isinstance(literal, list):
        raise TypeError(f"{literal!r} is no label or name")
    if not isinstance(literal, dict):
        return literal
    ((tag, content),) = literal.items()
    return _FORMS[tag][1](content)


def _same(back: Any, value: Any) -> bool:
    value = scalar(value)
    if type(back) is not type(value):
        return False
    if isinstance(value, tuple):
        return all(map(_same, back, value))
    return is_null(back) if is_null(value) else bool(back == value)


def encode(value: Any, role: str) -> Any:
    """The value's literal. One that would not come back as it is, is refused."""
    kind = type(value)
    if (kind is str and value.isascii()) or (kind is int and abs(value) <= sys.maxsize):
        return value
    try:
        literal = _encode(value)
        if _same(decode(json.loads(json.dumps(literal))), value):
            return literal
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        pass
    raise TypeError(
        f"Cannot save the {role} {value!r} ({kind.__name__}), since it would not come back as it "
        "is. Use numbers, strings or dates, or pickle the statistics."
    )
