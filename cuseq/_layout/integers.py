"""Checks and arithmetic for offsets, lengths and indices, which the host keeps as NumPy int64."""

import operator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cuseq._interop.foreign import on_host

Integers = NDArray[np.int64]
Counts = TypeVar("Counts", int, Integers)


def integers(name: str, value: Any) -> Integers:
    """A one-dimensional int64 copy of `value`."""
    array = on_host(name, value)
    if not array.ndim and array.dtype == object:
        raise TypeError(f"{name} must be a list or an array of integers, not {type(value).__name__}")
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {array.shape}")
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    if array.dtype.kind == "u" and array.itemsize == 8 and array.max(initial=0) >= 2**63:
        raise ValueError(f"{name} holds {array.max()}, which is too large for int64")
    return array.astype(np.int64)


def checked_lengths(name: str, value: Any) -> Integers:
    """An int64 copy of `value`, which must have no negative entry."""
    lengths = integers(name, value)
    if len(lengths) and lengths[lengths.argmin()] < 0:  # on a few numbers, `min` takes five times as long
        at = first(lengths < 0)
        raise ValueError(f"{name} must not be negative, but sequence {at} has length {lengths[at]}")
    return lengths


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """`value` as an int, which must be at least `least`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, but is {number}")
    return number


def as_int32(what: str, offsets: Integers, advice: str = "split the batch") -> NDArray[np.int32]:
    if offsets[-1] > np.iinfo(np.int32).max:
        raise ValueError(f"{what} holds int32, but the offsets reach {offsets[-1]}; {advice}")
    return offsets.astype(np.int32)


def ceil_div(count: Counts, size: int) -> Counts:
    """How many groups of `size` it takes to hold `count`."""
    return -(-count // size)


def rounded_up(count: int, size: int) -> int:
    """The least multiple of `size` that is `count` or more."""
    return ceil_div(count, size) * size


def power_of_two_from(count: int) -> int:
    """The least power of two that is `count` or more, for a positive `count`."""
    return 1 << (count - 1).bit_length()


def first(flags: NDArray[np.bool_]) -> int:
    """The index of the first true flag."""
    return int(flags.argmax())


def largest(lengths: Integers) -> int:
    """The largest length, or 0 if there are none."""
    return int(lengths[lengths.argmax()]) if len(lengths) else 0


def offsets_of(lengths: Integers) -> Integers:
    offsets = np.empty(len(lengths) + 1, np.int64)
    offsets[0] = 0
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(starts: Integers | int, lengths: Integers, step: int = 1) -> Integers:
    """`start, start + step, ...` for each start and length, concatenated."""
    offsets = offsets_of(lengths)
    numbers = np.repeat(starts - step * offsets[:-1], lengths)
    numbers += np.arange(0, step * len(numbers), step)
    return numbers


def longest_first(lengths: Integers, longest: int | None = None) -> Integers:
    """The indices that sort the lengths in descending order, stably. `longest` saves a pass, if it is known."""
    if len(lengths) < 2:
        return np.zeros(len(lengths), np.int64)
    longest = largest(lengths) if longest is None else longest
    # NumPy sorts keys of up to 16 bits by radix, several times faster than wider ones.
    keys: Any = lengths.astype(np.uint8 if longest < 2**8 else np.uint16 if longest < 2**16 else np.int64)
    return (~keys).argsort(kind="stable")


def frozen(array: Integers) -> Integers:
    """Make the array read-only, and return a view, since a view of it cannot be made writable again."""
    array.setflags(write=False)
    return array.view()
