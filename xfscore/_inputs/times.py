"""Dates, times and durations as labels, in forms that are equal, and hash alike, across libraries.

Python's, NumPy's and pandas' own forms do not: a ``datetime`` differs from the same instant in
NumPy's nanoseconds, and a ``date`` hashes unlike the same day in NumPy.
"""

import datetime as dt
from typing import Any

import numpy as np

from xfscore._core.extras import imported

_LONGEST_IN_NUMPY = dt.timedelta(microseconds=2**63 - 1)


def normalized(label: dt.date | dt.timedelta) -> Any:
    """A Python or pandas value as NumPy's, unless it has a time zone, which NumPy lacks."""
    if isinstance(label, dt.datetime) and label.tzinfo is not None:
        # In the hour that repeats when clocks go back, Python's times equal no other zone's.
        if label.replace(fold=0).utcoffset() != label.replace(fold=1).utcoffset():
            return label.astimezone(dt.timezone(label.utcoffset() or dt.timedelta()))
        return label
    if hasattr(label, "to_numpy"):  # pandas, which may hold nanoseconds.
        return label.to_numpy()
    if isinstance(label, dt.date):
        return np.datetime64(label)
    return np.timedelta64(label) if abs(label) <= _LONGEST_IN_NUMPY else label


def in_zone(utc: np.datetime64, zone: str) -> dt.datetime | None:
    """A time in UTC, shown in a zone that is named as in Polars and Arrow. None for NaT."""
    if np.isnat(utc):
        return None
    if utc != utc.astype("M8[us]"):  # Only pandas has both a zone and nanoseconds.
        return imported("pandas").Timestamp(utc, tz="UTC").tz_convert(zone)
    if zone[0] in "+-":  # A fixed offset.
        shown = dt.time.fromisoformat(f"00:00{zone}").tzinfo
    else:
        shown = imported("zoneinfo").ZoneInfo(zone)
    return utc.astype("M8[us]").item().replace(tzinfo=dt.UTC).astimezone(shown)
