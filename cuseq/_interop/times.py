"""Converting the dates and durations of Python and pandas to NumPy's.

Left unconverted, such an operand makes NumPy cast the other one to objects, which turns nanoseconds into integers.
When NumPy stores one, it drops pandas' nanoseconds, and wraps round if the unit's range is too small.
"""

import datetime
from typing import Any

import numpy as np

from cuseq._device.caller import warn_caller

_TIMES = (datetime.date, datetime.timedelta)
_LONGEST = datetime.timedelta(microseconds=2**63 - 1)
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in Python's and pandas' units


def converted_for(array: Any, operand: Any) -> Any:
    """Convert `operand` to NumPy's type if both it and `array` hold dates or durations. Otherwise return it as is."""
    return _checked(operand, array.dtype) if isinstance(operand, _TIMES) and holds_times(array) else operand


def storable(value: Any, dtype: Any) -> Any:
    """Prepare a value, nested lists or an array, so that NumPy can cast its dates and durations to `dtype` exactly."""
    if dtype is None or np.dtype(dtype).kind not in "Mm":
        return value
    return _storable(value, np.dtype(dtype))


def holds_times(array: Any) -> bool:
    dtype = getattr(array, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "Mm"


def as_numpy_time(operand: Any) -> Any:
    """Convert a date or a duration to NumPy's type. Return anything else unchanged."""
    if not isinstance(operand, _TIMES):
        return operand
    if hasattr(operand, "to_numpy"):  # which keeps pandas' nanoseconds
        return operand.to_numpy()
    if isinstance(operand, datetime.date):
        return np.datetime64(operand)
    if abs(operand) > _LONGEST:  # NumPy would silently overflow
        raise ValueError(f"{operand} is beyond the range of NumPy's microseconds, which is 292,000 years")
    return np.timedelta64(operand)


def _storable(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_storable(entry, dtype) for entry in value]
    if isinstance(value, np.ndarray) and value.dtype == object:
        entries = (_storable(entry, dtype) for entry in value.flat)
        return np.fromiter(entries, object, value.size).reshape(value.shape)
    if not isinstance(value, _TIMES) or _fits_every_unit(value):
        return value
    time = _checked(value, dtype)
    has_nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
    if has_nanoseconds and getattr(value, "tzinfo", None):  # NumPy warns about those that it converts itself
        warn_caller("NumPy has no time zones, so timestamps that have one are stored as UTC")
    return time if has_nanoseconds or np.isnat(time) else value


def _fits_every_unit(time: Any) -> bool:
    """Whether it is one of Python's own, and well inside the range of nanoseconds. Converting it to see is slow."""
    if type(time) is datetime.timedelta:
        return abs(time.days) < 292 * 365
    return type(time) in (datetime.datetime, datetime.date) and abs(time.year - 1970) < 292


def _checked(operand: Any, dtype: np.dtype[Any]) -> Any:
    """Convert a date or a duration to NumPy's type, after checking that it lies in the range of `dtype`."""
    if operand != operand:  # pandas has one NaT for dates and durations
        return np.array("NaT", dtype)[()]
    time = as_numpy_time(operand)
    if np.datetime_data(dtype)[0] == "ns" and not _fits_nanoseconds(time):
        raise ValueError(
            f"{operand} is beyond the range of nanoseconds, which is 292 years (for dates, on either side of 1970); "
            f"use microseconds, as in x.astype('{dtype.name.replace('ns', 'us')}')"
        )
    return time


def _fits_nanoseconds(time: Any) -> bool:
    """NumPy converts to the finer unit without a check, and would find 2024 later than the year 9999."""
    unit, _ = np.datetime_data(time.dtype)
    return abs(int(time.astype(np.int64))) * _NANOSECONDS[unit] < 2**63
