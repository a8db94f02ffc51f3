"""Labels and column names as JSON, as docs/file-format.md defines it.

What JSON lacks is an object of one member, whose name is a tag.
"""

import datetime as dt
import json
import sys
from collections.abc import Callable
from decimal import Decimal
from math import isfinite
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from xfscore._core.extras import imported
from xfscore._inputs.labels import is_null, scalar


def _ticks(value: Any) -> list[Any]:
    """A NumPy time or duration as its integer and its unit."""
    unit, step = np.datetime_data(value.dtype)
    return [int(value.astype(np.int64)), unit if step == 1 else f"{step}{unit}"]


def _zone(value: dt.datetime) -> str | float | None:
    """The name of a time's zone, or else its offset in seconds; None if it has no zone."""
    offset = value.utcoffset()
    if offset is None:
        return None
    return getattr(value.tzinfo, "key", None) or offset.total_seconds()


def _from_utc(value: Any, zone: str | float | None) -> Any:
    """A time without a zone, taken as UTC and shown in ``zone``."""
    if zone is None:
        return value
    shown = ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))
    return value.replace(tzinfo=dt.UTC).astimezone(shown)


def _to_utc(value: dt.datetime) -> dt.datetime:
    return (value - (value.utcoffset() or dt.timedelta())).replace(tzinfo=None)


def _pandas() -> Any:
    return imported("pandas")


# For each tag: the function from a value v to the member's content c, and its inverse.
_FORMS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (repr, float),
    "bytes": (bytes.hex, bytes.fromhex),
    "tuple": (lambda v: list(map(_encode, v)), lambda c: tuple(map(decode, c))),
    "Decimal": (str, Decimal),
    "date": (dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time.isoformat, dt.time.fromisoformat),
    "datetime": (
        lambda v: [_to_utc(v).isoformat(), _zone(v)],
        lambda c: _from_utc(dt.datetime.fromisoformat(c[0]), c[1]),
    ),
    "timedelta": (lambda v: v // v.resolution, lambda c: dt.timedelta(microseconds=c)),
    "datetime64": (_ticks, lambda c: np.int64(c[0]).view(f"M8[{c[1]}]")),
    "timedelta64": (_ticks, lambda c: np.int64(c[0]).view(f"m8[{c[1]}]")),
    "Timestamp": (
        lambda v: [*_ticks(v.to_datetime64()), _zone(v)],
        lambda c: _from_utc(_pandas().Timestamp(np.datetime64(*c[:2])), c[2]),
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
    """Whether a value came back equal and of the same type."""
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
