"""Storing strings. NumPy pads each to the longest, so one long string can take thousands of times its own size.

Where that would happen they stay Python's objects. NumPy's `StringDType` is no way out: 2.0 corrupts it when indexing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

_TEXT = (str, bytes)
_MOST_PADDING = 8  # as a multiple of the text
_HARMLESS = 2**18  # characters


def needs_objects(entries: Sequence[Any], kinds: set[type]) -> bool:
    """Whether there are strings among these entries, of these types, that a fixed width would change or inflate."""
    if not any(issubclass(kind, _TEXT) for kind in kinds):
        return False
    text, nul = (str, "\0") if isinstance(entries[0], str) else (bytes, b"\0")
    if not all(issubclass(kind, text) for kind in kinds):
        return True  # NumPy would turn the others into text
    lengths = list(map(len, entries))
    if _inflates(len(lengths), max(lengths), sum(lengths)):
        return True
    return any(entry[-1:] == nul for entry in entries)  # which NumPy would drop


def joinable(arrays: Sequence[Any], counts: Sequence[int] = ()) -> list[Any]:
    """The arrays, as objects if a common dtype would inflate their strings, or make text of their numbers.

    `counts` says how many entries of the result come from each array. By default all of its own do.
    """
    kinds = {array.dtype.kind for array in arrays}
    if kinds in ({"U"}, {"S"}):
        counts = counts or [array.size for array in arrays]
        widths = [_width(array.dtype) for array in arrays]
        as_objects = _inflates(sum(counts), max(widths), int(np.dot(counts, widths)))
    else:
        as_objects = bool(kinds & set("SU")) and kinds <= set("SUbiufc")
    return [array.astype(object) for array in arrays] if as_objects else list(arrays)


def in_dtype_if_harmless(entries: list[Any], dtype: np.dtype[Any]) -> Any:
    """An array of these strings, in the kind of `dtype` unless that would change or inflate them."""
    text = bytes if dtype.kind == "S" else str
    kinds = set(map(type, entries))
    if dtype.kind == "O" or kinds - {text} or (dtype.kind in "SU" and needs_objects(entries, kinds)):
        return np.fromiter(entries, object, len(entries))
    return np.array(entries, dtype.kind if dtype.kind in "SU" else dtype)


def holds_strings(array: Any) -> bool:
    """Whether it is an array of strings, in any dtype. Objects are judged by the first that cannot be a null."""
    kind = array.dtype.kind
    return kind in "SUT" or (kind == "O" and isinstance(_first_present(array), _TEXT))


def empty_for(strings: Any) -> Any:
    """The empty string, as a scalar for this array of strings."""
    return np.array(_first_present(strings)[:0], object) if strings.dtype == object else np.zeros((), strings.dtype)[()]


def check_width(name: str, value: Any, dtype: np.dtype[Any]) -> None:
    """Raise if storing `value` in an array of fixed-width strings would cut it short."""
    if dtype.kind not in "SU":
        return
    longest = np.strings.str_len(np.asarray(value).astype(object).astype(dtype.kind)).max(initial=0)
    if longest > _width(dtype):
        raise ValueError(
            f"{name} holds a string of {longest} characters, which {dtype} would cut short; "
            "convert the Ragged with astype(object) first"
        )


def _first_present(objects: Any) -> Any:
    """Arrow's null string is None, and that of pandas may be NaN."""
    return next((entry for entry in objects.flat if entry is not None and not isinstance(entry, float)), None)


def _inflates(count: int, longest: int, total: int) -> bool:
    return count * longest > max(_MOST_PADDING * (total + count), _HARMLESS)


def _width(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize // (4 if dtype.kind == "U" else 1)
