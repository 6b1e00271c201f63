"""Single values as text. NumPy formats the numbers, so they follow its print options and share one notation."""

import bisect
import datetime
import reprlib
from collections.abc import Callable
from typing import Any, AnyStr

import numpy as np
from numpy.typing import NDArray

from cuseq._interop.foreign import native
from cuseq._interop.zones import zone_of
from cuseq._views.limits import UNLIMITED
from cuseq._views.listing import GAP, width

# The keys of NumPy's `formatter` option, besides "all", for the kinds of dtype that we would format ourselves.
_FORMATTER_KEYS = {
    "M": ["datetime"],
    "m": ["timedelta"],
    "O": ["object"],
    **{kind: ["numpystr", "str_kind"] for kind in "SUT"},
}
_SEPARATOR = "\0,\0"
_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1}
_DECIMALS = {"ms": 3, "us": 6, "ns": 9, "ps": 12, "fs": 15, "as": 18}


def formatted(values: NDArray[Any], room: int) -> list[str]:
    """Format each value of a flat array. A string or an object is cut to about `room` columns."""
    if not values.size:
        return []
    values = native(values)
    kind = values.dtype.kind
    with np.errstate(all="ignore"):
        if kind not in _FORMATTER_KEYS or _has_formatter(kind):
            return _by_numpy(values)
        if kind == "M":
            return _dates(values)
        if kind == "m":
            return [_duration(value) for value in values]
        return [_object(value, room) for value in values]


def field_name(name: str, room: int) -> str:
    return _cut(name, str if name.isprintable() else repr, room)


def _has_formatter(kind: str) -> bool:
    formatter: Any = np.get_printoptions()["formatter"] or {}
    return any(formatter.get(key) for key in ["all", *_FORMATTER_KEYS[kind]])


def _by_numpy(values: NDArray[Any]) -> list[str]:
    options = np.get_printoptions()
    if values.dtype.type.__module__ == "ml_dtypes" and "float" in values.dtype.name:
        # NumPy does not know that bfloat16 and its kin are floats.
        wants_every_digit = options["floatmode"] == "fixed" or options["formatter"]
        values = values.astype(float) if wants_every_digit else np.array([_shortest(value) for value in values])
    line = np.array2string(values, max_line_width=UNLIMITED, threshold=UNLIMITED, separator=_SEPARATOR)
    texts = line[1:-1].split(_SEPARATOR)
    if options["formatter"] or options["sign"] == " ":
        return texts
    # NumPy pads values to line up in columns, which sequences do not have. It pads inside a complex number too.
    return [text.replace(" ", "") if values.dtype.kind == "c" else text.strip() for text in texts]


def _shortest(value: Any) -> float:
    """The float of fewest digits that rounds to this one: 0.1 for the bfloat16 that is exactly 0.10009765625."""
    exact = float(value)
    if exact.is_integer() and abs(exact) < 1e8:  # 1024 is no longer than 1020
        return exact
    rounded = (float(f"{exact:.{digits}g}") for digits in range(1, 5))
    return next((number for number in rounded if type(value)(number) == value), exact)


def _dates(values: NDArray[np.datetime64]) -> list[str]:
    """Format down to the finest unit that any of them needs, since pandas stores even whole days in nanoseconds."""
    needed = max(map(len, np.datetime_as_string(values, unit="auto")))
    if zone_of(values):  # say that these are in UTC, and not the zone's own clock times
        needed = max(needed, len("2024-03-01T10:30"))
        return [text if text == "NaT" else f"{text[:needed]}Z" for text in np.datetime_as_string(values).tolist()]
    return [text[:needed] for text in np.datetime_as_string(values).tolist()]


def _duration(value: np.timedelta64) -> str:
    """Such as "1d2h30m" or "-4.5s". NumPy would give a bare count of the dtype's unit."""
    unit, multiple = np.datetime_data(value.dtype)
    if np.isnat(value) or unit not in _SECONDS | _DECIMALS:  # months and years have no fixed length
        return str(value)
    ticks = int(value.astype(np.int64)) * multiple
    decimals = _DECIMALS.get(unit, 0)
    seconds, fraction = divmod(abs(ticks) * _SECONDS.get(unit, 1), 10**decimals)
    text = "-" if ticks < 0 else ""
    for larger in "Dhm":
        count, seconds = divmod(seconds, _SECONDS[larger])
        text += f"{count}{larger.lower()}" if count else ""
    if fraction:
        return f"{text}{seconds}.{fraction:0{decimals}}".rstrip("0") + "s"
    return f"{text}{seconds}s" if seconds or not text else text


def _object(value: object, room: int) -> str:
    if isinstance(value, np.str_ | np.bytes_):
        value = value.item()
    if isinstance(value, str):
        return _cut(value, repr, room)
    if isinstance(value, bytes):
        return _cut(value, repr, room)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    return " ".join(reprlib.repr(value).split())  # on one line


def _cut(text: AnyStr, to_text: Callable[[AnyStr], str], room: int) -> str:
    """Shorten the text before formatting it, so that no escape sequence is cut in half."""
    if len(text) <= room and width(to_text(text)) <= room:
        return to_text(text)
    gap = GAP if isinstance(text, str) else GAP.encode()
    counts = range(1, min(len(text), room))
    kept = bisect.bisect_right(counts, room, key=lambda count: width(to_text(text[:count] + gap)))
    return to_text(text[:kept] + gap)
