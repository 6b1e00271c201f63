"""Dates and durations: reading those of Python, pandas and text, and the one checked change of unit.

NumPy changes a unit with no check, so that the year 9999 becomes 1816 in nanoseconds. It also drops pandas'
nanoseconds and any time zone. So wherever two units meet, call `cast` or `in_common_unit` first.
"""

import collections
import datetime
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._interop.zones import check_joins, dtype_in_zone, in_zone, is_local, text_in_utc, zone_of

NAT = -(2**63)  # as a count of units
LARGEST = 2**63 - 1
PYTHON_TIMES = (datetime.date, datetime.timedelta)  # of which pandas' are subclasses

_DAYS = np.dtype("M8[D]")
_LONGEST = datetime.timedelta(microseconds=LARGEST)
_SECONDS: dict[str, int | Fraction] = {
    **{"Y": 31_556_952, "M": 2_629_746},  # on average
    **{"W": 604_800, "D": 86_400, "h": 3600, "m": 60},
    **{unit: Fraction(1, 1000**power) for power, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])},
}


def cast(value: Any, dtype: Any) -> Any:
    """Convert a value, nested lists or an array to `dtype`, if that is one of dates or durations. Else return `value`.

    A time that `dtype` cannot hold raises `ValueError`. As in NumPy, a coarser unit rounds down, and a number is a
    count of units. If `dtype` has no unit, it gets the finest that is needed.
    """
    if dtype is None or np.dtype(dtype).kind not in "Mm":
        return value
    dtype = np.dtype(dtype)
    array = np.array(_opened(value), object) if isinstance(value, list | tuple) else np.asarray(value)
    if array.dtype == object:
        return _from_objects(array, dtype)
    if array.dtype.kind in "SUT" and dtype.kind == "M":
        return _from_text(array, dtype)
    _check_castable(array, dtype)
    if array.dtype.kind == dtype.kind and _has_unit(array.dtype) and _has_unit(dtype):
        return _in_unit(array, dtype)
    return array.astype(dtype, copy=False)


def in_common_unit(operands: Sequence[Any]) -> list[Any]:
    """Convert the dates and durations among these scalars and arrays to the finest of their units, as `cast` does.

    Text and Python's times are read as times too, provided that some operand holds NumPy's.
    """
    given = list(filter(holds_times, operands))
    if not given:
        return list(operands)
    dates = dtype_in_zone("M8", _first_zone(given))
    operands = [_read_beside(given[0].dtype.kind, dates, operand) for operand in operands]
    unit = _common_unit({operand.dtype for operand in operands if holds_times(operand)})
    return [_in_finer_unit(operand, unit) if holds_times(operand) else operand for operand in operands]


def zoned_like(result: Any, sources: Sequence[Any]) -> Any:
    """Give dates the time zone of the first source that has one, as a field of a `Batch` may. NumPy would drop it."""
    if not isinstance(result, np.ndarray) or result.dtype.kind != "M":
        return result
    return in_zone(result, None if _counts_days(result.dtype) else _first_zone(sources))


def holds_times(array: Any) -> bool:
    dtype = getattr(array, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "Mm"


def as_numpy_time(value: Any, zone: str | None = None) -> Any:
    """Convert a date or a duration of Python or pandas to NumPy's, to join dates in `zone`. Leave anything else."""
    if not isinstance(value, PYTHON_TIMES):
        return value
    own = getattr(value, "tzinfo", None)
    if isinstance(value, datetime.date):
        check_joins(value, None if own is None else own.utcoffset(None), zone, is_aware=own is not None)
    if hasattr(value, "to_numpy"):  # which keeps pandas' nanoseconds
        return value.to_numpy()
    if isinstance(value, datetime.datetime):
        return np.datetime64(value if own is None else value.astimezone(datetime.timezone.utc).replace(tzinfo=None))
    if isinstance(value, datetime.date):
        return np.datetime64(value)
    if abs(value) > _LONGEST:  # NumPy would silently overflow
        raise ValueError(f"{value} is beyond the range of NumPy's microseconds, which is 292,000 years")
    return np.timedelta64(value)


def counts_of(times: Any) -> NDArray[np.int64]:
    """The times as counts of their unit, on the same memory if their byte order is native."""
    array = np.asarray(times)
    return array.astype(array.dtype.newbyteorder("="), copy=False).view(np.int64)


def magnitude(counts: NDArray[np.int64]) -> int:
    """The largest absolute count, leaving out NaT."""
    lowest = int(counts.min(initial=0))
    if lowest == NAT:
        lowest = int(counts.min(initial=0, where=counts != NAT))
    return max(-lowest, int(counts.max(initial=0)))


def out_of_range(what: object, dtype: np.dtype[Any]) -> ValueError:
    if np.datetime_data(dtype) != ("ns", 1):
        return ValueError(f"{what} is beyond the range of {dtype.name}; use a coarser unit, with astype")
    return ValueError(
        f"{what} is beyond the range of nanoseconds, which is 292 years (for dates, on either side of 1970); "
        f"use microseconds, as in x.astype('{dtype.name.replace('ns', 'us')}')"
    )


def _first_zone(arrays: Sequence[Any]) -> str | None:
    return next(filter(None, map(zone_of, filter(holds_times, arrays))), None)


# Changing the unit


def _check_castable(array: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Raise for the casts to dates or durations that have no right result, for which NumPy makes one up."""
    kind = array.dtype.kind
    if kind in "uf":
        too_large = abs(array) >= (np.uint64(2**63) if kind == "u" else np.float64(2**63))
        if too_large.any():
            raise out_of_range(array[too_large][0], dtype)
    elif kind in "Mm" and kind != dtype.kind:
        raise TypeError(f"{array.dtype} cannot become {dtype}; add or subtract a date, such as np.datetime64('1970')")
    elif is_local(zone_of(array)) and _counts_days(dtype):
        raise ValueError(
            f"timestamps in {zone_of(array)} are held in UTC, so {dtype} would give other days than theirs; "
            "take their dates before you read the table, or convert them to UTC there"
        )


def _in_unit(times: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if np.datetime_data(times.dtype) == np.datetime_data(dtype):
        return times.astype(dtype, copy=False)
    # Months differ in length, so NumPy's calendar converts them, to or from days.
    if _is_calendar(dtype) and not _is_calendar(times.dtype):
        return _in_unit(times, _DAYS).astype(dtype)
    if _is_calendar(times.dtype) and not _is_calendar(dtype):
        _scaled(times, _DAYS)  # only to check the range
        times = times.astype(_DAYS)
    return _scaled(times, dtype)


def _scaled(times: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """NumPy's own cast also overflows on the way to a coarser unit, and would turn the year 1677 into 2262."""
    counts = counts_of(times).reshape(-1)
    up, down = (_seconds_in(times.dtype) / _seconds_in(dtype)).as_integer_ratio()
    largest = magnitude(counts)
    if largest * up > LARGEST * down:
        raise out_of_range(times.flat[np.abs(counts).argmax()], dtype)
    fits_on_the_way = max(largest * up, up, down) <= LARGEST
    scaled = (counts if fits_on_the_way else counts.astype(object)) * up
    if down > 1:
        scaled //= down
    scaled[counts == NAT] = NAT
    native = scaled.astype(np.int64, copy=False).view(dtype.newbyteorder("="))
    return native.astype(dtype, copy=False).reshape(times.shape)


def _common_unit(dtypes: set[np.dtype[Any]]) -> str:
    """Such as "[ns]"."""
    common = np.result_type(*dtypes)
    if any(map(_is_calendar, dtypes)) and not _is_calendar(common):
        common = np.result_type(common, _DAYS)  # NumPy would round a month to a week
    return common.str[3:]


def _in_finer_unit(times: Any, unit: str) -> Any:
    dtype = np.dtype(f"{times.dtype.kind}8{unit}")
    if not np.can_cast(times.dtype, dtype, "same_kind"):
        raise TypeError(f"{times.dtype} cannot be combined with {dtype}, since months and years differ in length")
    return cast(times, dtype)


def _seconds_in(dtype: np.dtype[Any]) -> Fraction:
    unit, multiple = np.datetime_data(dtype)
    return Fraction(multiple) * _SECONDS[unit]


def _has_unit(dtype: np.dtype[Any]) -> bool:
    return np.datetime_data(dtype)[0] != "generic"


def _counts_days(dtype: np.dtype[Any]) -> bool:
    """Or longer units. Such dates are no instants, and have no zone."""
    return np.datetime_data(dtype)[0] in ("D", "W", "M", "Y")


def _is_calendar(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "M" and np.datetime_data(dtype)[0] in ("Y", "M")


# Reading objects and text


def _read_beside(kind: str, dates: np.dtype[Any], operand: Any) -> Any:
    """Read text or objects as durations, or as `dates`. `kind` is the other operand's, which pandas' one NaT takes."""
    if operand is None or holds_times(operand):
        return operand
    array = np.asarray(operand)
    if array.dtype.kind in "SUT":
        return cast(array, dates) if kind == "M" else operand
    if array.dtype != object:
        return operand
    first = next((entry for entry in array.flat if not _is_missing(entry)), None)
    if first is None:
        return cast(array, f"{kind}8")
    if isinstance(first, datetime.timedelta | np.timedelta64):
        return cast(array, "m8")
    return cast(array, dates) if isinstance(first, datetime.date | np.datetime64 | str) else operand


def _opened(entry: Any) -> Any:
    """Turn the arrays in nested lists into lists of scalars. As objects, their nanoseconds would be plain integers."""
    if isinstance(entry, np.ndarray) and not entry.ndim:
        return entry[()]
    return list(map(_opened, entry)) if isinstance(entry, list | tuple | np.ndarray) else entry


def _from_objects(objects: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Entries of one type and unit are converted together."""
    zone = zone_of(dtype)
    entries = [None if _is_missing(entry) else as_numpy_time(entry, zone) for entry in objects.flat]
    groups = collections.defaultdict(list)
    for place, entry in enumerate(entries):
        if entry is not None:
            groups[entry.dtype if isinstance(entry, np.generic) else type(entry)].append(place)
    if groups.keys() & {list, tuple}:
        raise ValueError("the lists of times have different lengths, so they do not make a rectangular array")
    parts = [np.array([entries[place] for place in places]) for places in groups.values()]
    parts = in_common_unit([part.astype(dtype) if part.dtype == object else cast(part, dtype) for part in parts])
    times = np.full(objects.size, "NaT", dtype if _has_unit(dtype) or not parts else parts[0].dtype)
    for places, part in zip(groups.values(), parts, strict=True):
        times[places] = part
    return times.reshape(objects.shape)


def _is_missing(entry: Any) -> bool:
    return entry is None or (isinstance(entry, PYTHON_TIMES) and entry != entry)


def _from_text(text: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    zone = zone_of(dtype)
    decoded = text.astype(str) if text.dtype.kind == "S" else text
    texts = [text_in_utc(each.strip(), zone) for each in decoded.reshape(-1).tolist()]
    seconds = np.array(texts, "M8[s]")
    dates = np.array(texts, dtype)
    if _has_unit(dates.dtype) and _seconds_in(dates.dtype) < 1:
        # Seconds hold 292 billion years, so the date has wrapped round if it is not the same in those.
        wrapped = counts_of(_in_unit(dates, seconds.dtype)) != counts_of(seconds)
        if wrapped.any():
            raise out_of_range(texts[wrapped.argmax()], dates.dtype)
    return dates.reshape(text.shape)
