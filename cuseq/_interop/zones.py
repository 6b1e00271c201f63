"""Time zones. NumPy has none, so timestamps are held in UTC, and the name of their zone is metadata of their dtype.

It follows the values through indexing, copies and pickles, and so from one `Batch` into the next.
"""

import re
from typing import Any

import numpy as np

from cuseq._device import Array

_KEY = "time_zone"  # pickles hold it, so it must not change
_UTC = re.compile(r"(Etc/)?(UTC|UCT|GMT([+-]?0)?|Universal|Zulu)|Z|[+-]00:?00", re.IGNORECASE)


def zone_of(array: Any) -> str | None:
    return (array.dtype.metadata or {}).get(_KEY)


def in_zone(array: Array, zone: str | None) -> Array:
    """A view of the same instants, in this zone or in none."""
    if zone_of(array) == zone:
        return array
    return array.view(np.dtype(array.dtype.str, metadata={_KEY: zone}) if zone else array.dtype.str)


def utc_only(name: str, array: Array) -> Array:
    """For values outside a `Batch`. Timestamps in UTC lose nothing without their zone, and any others are refused."""
    zone = zone_of(array)
    if zone and not _UTC.fullmatch(zone):
        raise ValueError(
            f"{name} has timestamps in {zone}, but NumPy has no time zones; "
            "convert them to UTC first, or make them a field of a Batch, which keeps their zone"
        )
    return in_zone(array, None)
