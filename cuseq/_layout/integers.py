"""Offsets, lengths and indices as the host keeps them: NumPy int64."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def on_host(name: str, value: Any) -> NDArray[Any]:
    """A list, an array or a tensor as a NumPy array. One that is on a GPU costs a wait."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "is_cuda"):
        return value.detach().cpu().numpy()
    if hasattr(value, "__cuda_array_interface__"):
        with value.device:
            return value.get()
    check_dense(name, value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def check_dense(name: str, value: Any) -> None:
    if hasattr(value, "nnz"):
        raise TypeError(f"{name} is sparse, but must be dense; use .toarray(), or keep it as a field of a Batch")


def integers(name: str, value: Any) -> Integers:
    """A one-dimensional int64 copy of `value`."""
    array = on_host(name, value)
    if not array.ndim and array.dtype == object:
        raise TypeError(f"{name} must be a list or an array of integers, not {type(value).__name__}")
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {array.shape}")
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.int64)


def checked_lengths(name: str, value: Any) -> Integers:
    """An int64 copy of `value`, none of it negative."""
    lengths = integers(name, value)
    if lengths.min(initial=0) < 0:
        at = first(lengths < 0)
        raise ValueError(f"{name} must not be negative, but sequence {at} has length {lengths[at]}")
    return lengths


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """`value` as an int, which must be `least` or more."""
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


def first(flags: NDArray[np.bool_]) -> int:
    """The place of the first true flag."""
    return int(flags.argmax())


def offsets_of(lengths: Integers) -> Integers:
    offsets = np.empty(len(lengths) + 1, np.int64)
    offsets[0] = 0
    lengths.cumsum(out=offsets[1:])
    return offsets


def ranges(starts: Integers | int, lengths: Integers, step: int = 1) -> Integers:
    """`start, start + step, ...` for each length, laid end to end."""
    offsets = offsets_of(lengths)
    numbers = np.repeat(starts - step * offsets[:-1], lengths)
    numbers += np.arange(0, step * len(numbers), step)
    return numbers


def longest_first(lengths: Integers) -> Integers:
    """The stable order of descending length."""
    longest = int(lengths.max(initial=0))
    # NumPy sorts keys of up to 16 bits by radix, several times faster than wider ones.
    return (longest - lengths).astype(np.min_scalar_type(longest)).argsort(kind="stable")


def frozen(array: Integers) -> Integers:
    array.flags.writeable = False
    return array.view()
