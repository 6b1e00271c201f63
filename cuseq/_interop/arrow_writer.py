"""Converting NumPy's arrays and Python's objects to Arrow. What Arrow would change is refused."""

import datetime
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._device.optional import require
from cuseq._interop.zones import zone_of

_READ_AS_TIMES = (datetime.date, datetime.time, datetime.timedelta, int)


def arrow_rows(values: NDArray[Any]) -> Any:
    """An Arrow array with an entry for each row. Feature axes become fixed-size lists."""
    pa = require("pyarrow")
    array = _flat(values.reshape(-1))
    if isinstance(array, pa.ChunkedArray):  # more than 2 GB of strings
        array = array.cast(pa.large_string() if array.type == pa.string() else pa.large_binary()).combine_chunks()
    for axis in range(values.ndim - 1, 0, -1):
        # `from_arrays` divides by the size, which may be 0.
        kind = pa.list_(array.type, values.shape[axis])
        count = math.prod(values.shape[:axis])
        array = pa.Array.from_buffers(kind, count, [None], children=[array])
    return array


def arrow_objects(objects: Any) -> Any:
    """Convert Python's objects, or lists of them. Arrow would give all times the type of the first, in microseconds."""
    pa = require("pyarrow")
    try:
        array = pa.array(objects)
    except TypeError:  # as for a date after a timestamp, of which Arrow says that it is no integer
        _times_of_one_kind(objects)
        raise
    kind = innermost_type(array.type)
    if pa.types.is_binary(kind) and any(isinstance(entry, str) for entry in _innermost(objects)):
        raise TypeError("it mixes strings and bytes; convert them to one kind")
    if not pa.types.is_temporal(kind):
        return array
    times = _times_of_one_kind(objects)
    if pa.types.is_time(kind) and any(getattr(time, "tzinfo", None) for time in times):
        raise TypeError("Arrow's times of day have no time zone; remove it first")
    if any(getattr(time, "nanosecond", 0) or getattr(time, "nanoseconds", 0) for time in times):
        return pa.array(objects, _in_nanoseconds(array.type))
    return array


def innermost_type(kind: Any) -> Any:
    return innermost_type(kind.value_type) if hasattr(kind, "value_field") else kind


def _flat(values: NDArray[Any]) -> Any:
    pa = require("pyarrow")
    kind = values.dtype.kind
    if kind in "cV":
        raise TypeError(f"Arrow has no type for {values.dtype}; convert the values with astype first")
    if kind in "UT" or (kind == "O" and not values.size):
        return pa.array(values.astype(object), pa.string())
    if kind == "S":  # Arrow would truncate NumPy's byte strings at their first NUL
        return pa.array(values.astype(object), pa.binary())
    if kind == "O":
        return arrow_objects(values)
    if kind in "Mm":
        _check_times(values)
    array = pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))
    return array.cast(pa.timestamp(array.type.unit, zone)) if (zone := zone_of(values)) else array


def _check_times(times: NDArray[Any]) -> None:
    """Raise for times that Arrow would corrupt: it ignores the 15 in a unit of 15 s, and stores days in 32 bits."""
    unit, multiple = np.datetime_data(times.dtype)
    days = times[~np.isnat(times)].astype(np.int64) if unit == "D" else np.zeros(0, np.int64)
    is_known = unit in ("s", "ms", "us", "ns") or (unit, times.dtype.kind) == ("D", "M")
    if not is_known or multiple != 1 or (days != days.astype(np.int32)).any():
        raise TypeError(f"Arrow has no type for these {times.dtype}; convert them to s, ms, us or ns with astype first")


def _innermost(objects: Any) -> Iterator[Any]:
    for entry in objects:
        if isinstance(entry, list | tuple) or (isinstance(entry, np.ndarray) and entry.dtype == object):
            yield from _innermost(entry)
        else:
            yield entry


def _times_of_one_kind(objects: Any) -> list[Any]:
    times = [entry for entry in _innermost(objects) if isinstance(entry, _READ_AS_TIMES) and entry == entry]  # not NaT
    if len(set(map(_kind_of_time, times))) > 1:
        raise TypeError("it mixes integers, dates, or timestamps with and without a zone; convert them to one kind")
    return times


def _kind_of_time(time: Any) -> tuple[bool, ...]:
    return isinstance(time, int), isinstance(time, datetime.datetime), getattr(time, "tzinfo", None) is None


def _in_nanoseconds(kind: Any) -> Any:
    pa = require("pyarrow")
    if hasattr(kind, "value_field"):
        return pa.list_(_in_nanoseconds(kind.value_type))
    return pa.timestamp("ns", kind.tz) if pa.types.is_timestamp(kind) else pa.duration("ns")
