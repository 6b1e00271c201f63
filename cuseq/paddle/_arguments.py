"""Reading arguments in the forms that Paddle accepts."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from cuseq._interop.foreign import on_host
from cuseq._layout.integers import Integers, checked_lengths, whole_number

Function = TypeVar("Function", bound=Callable[..., Any])


def per_sequence(name: str, value: Any, count: int | None = None) -> Integers:
    """A length or position for each sequence, on the host, from an array of shape (sequences, 1) or (sequences,)."""
    array = on_host(name, value)
    numbers = checked_lengths(name, array[:, 0] if array.shape[1:] == (1,) else array)
    if count not in (None, len(numbers)):
        raise ValueError(f"{name} has {len(numbers)} entries, but input has {count} sequences")
    return numbers


def width_of(maxlen: Any) -> int | None:
    """The padded width that `maxlen` asks for. None means the longest length, which Paddle also writes as -1."""
    if maxlen is None:
        return None
    array = on_host("maxlen", maxlen)
    if array.size != 1:
        raise ValueError(f"maxlen must be one integer, but has shape {array.shape}")
    width = whole_number("maxlen", array.item(), least=-1)
    return None if width == -1 else width


def third_may_be_is_test(pool: Function) -> Function:
    """Drop a third positional argument that is a bool, since fluid has `is_test` there, before `pad_value`.

    If the input holds booleans, that argument is kept as the `pad_value`.
    """

    @functools.wraps(pool)
    def call(*arguments: Any, **options: Any) -> Any:
        third_is_bool = len(arguments) > 2 and isinstance(arguments[2], bool | np.bool_)
        if third_is_bool and getattr(arguments[0], "dtype", None) != np.dtype(bool):
            arguments = arguments[:2] + arguments[3:]
        return pool(*arguments, **options)

    return cast(Function, call)
