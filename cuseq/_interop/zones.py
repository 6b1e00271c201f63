"""Time zones. NumPy has none, so timestamps are held in UTC, and the name of their zone is metadata of their dtype.

It follows the values through indexing, copies and pickles, and so from one `Batch` into the next.
A timestamp that joins such values must say which instant it is, and they cannot be cut down to UTC's days.
"""

import datetime
import re
from typing import Any

import numpy as np

from cuseq._device import Array

_KEY = "time_zone"  # pickles hold it, so it must not change
_UTC = re.compile(r"(Etc/)?(UTC|UCT|GMT([+-]?0)?|Universal|Zulu)|Z|[+-]00:?00", re.IGNORECASE)
_ZONED_TEXT = re.compile(r"(?P<minutes>.*\d[T ]\d\d(:\d\d)?)(?P<seconds>:[\d.]+)?(?P<offset>Z|[+-]\d\d(:?\d\d)?)")


def zone_of(array_or_dtype: Any) -> str | None:
    return (getattr(array_or_dtype, "dtype", array_or_dtype).metadata or {}).get(_KEY)


def is_local(zone: str | None) -> bool:
    """Whether its clocks and its days may differ from those of UTC."""
    return zone is not None and not _UTC.fullmatch(zone)


def dtype_in_zone(dtype: str, zone: str | None) -> np.dtype[Any]:
    return np.dtype(dtype, metadata={_KEY: zone}) if zone else np.dtype(dtype)


def in_zone(array: Array, zone: str | None) -> Array:
    """A view of the same instants, in this zone or in none."""
    if zone_of(array) == zone:
        return array
    return array.view(dtype_in_zone(array.dtype.str, zone))


def utc_only(name: str, array: Array) -> Array:
    """For values outside a `Batch`. Timestamps in UTC lose nothing without their zone, and any others are refused."""
    zone = zone_of(array)
    if is_local(zone):
        raise ValueError(
            f"{name} has timestamps in {zone}, but NumPy has no time zones; "
            "convert them to UTC first, or make them a field of a Batch, which keeps their zone"
        )
    return in_zone(array, None)


def check_joins(time: object, offset: datetime.timedelta | None, zone: str | None, *, is_aware: bool) -> None:
    """Raise unless it is clear which instant `time` is among dates in `zone`. `offset` is its fixed one, if it has one.

    Dates that have no zone may be UTC or local time, so a timestamp can join them only if those are the same for it.
    """
    if is_aware and zone is None and offset != datetime.timedelta(0):
        raise ValueError(
            f"{time} is not in UTC, and NumPy's dates have no time zone; "
            "convert it with astimezone(datetime.timezone.utc), or keep the local time with replace(tzinfo=None)"
        )
    if not is_aware and is_local(zone):
        raise ValueError(
            f"{time} has no time zone, so beside timestamps in {zone} it could be local time or UTC; "
            f"give it a zone or an offset, as pandas.Timestamp(..., tz={zone!r}) does"
        )


def text_in_utc(text: str, zone: str | None) -> str:
    """ISO text that is to join dates in `zone`, in UTC and without its offset."""
    zoned = _ZONED_TEXT.fullmatch(text)
    if not zoned:
        if text.lower() not in ("", "nat"):
            check_joins(text, None, zone, is_aware=False)
        return text
    digits = zoned["offset"][1:].replace(":", "")
    offset = datetime.timedelta(hours=int(digits[:2] or 0), minutes=int(digits[2:] or 0))
    check_joins(text, offset, zone, is_aware=True)
    sign = -1 if zoned["offset"].startswith("-") else 1
    minutes = np.datetime64(zoned["minutes"], "m") - sign * np.timedelta64(offset, "m")
    return f"{minutes}{zoned['seconds'] or ''}"
