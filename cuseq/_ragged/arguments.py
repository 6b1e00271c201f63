"""Recognising a `Ragged`, and reading the arguments from which one is made."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from cuseq._device import Array
from cuseq._interop import as_stored
from cuseq._interop.foreign import check_dense, unboxed
from cuseq._ragged.conversions.python_lists import holds_arrays

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from cuseq._ragged.ragged import Ragged

Constructor = TypeVar("Constructor", bound=Callable[..., None])


def is_ragged(value: object) -> TypeIs[Ragged]:
    """`isinstance(value, Ragged)`, for modules that cannot import the class because it imports them."""
    return hasattr(type(value), "_plain_ragged")


def require_ragged(name: str, x: object) -> Ragged:
    """Return `x`, after checking that it is a `Ragged` of dense values."""
    if not is_ragged(x):
        raise TypeError(f"{name} must be a Ragged, not {type(x).__name__}; see Ragged.from_lengths and from_padded")
    check_dense(f"{name}.values", x.values)
    return x


def missing_features(x: Ragged) -> str:
    """Advice to end an error with, if `x` may have been made from lists of feature vectors."""
    levels = len(x.lod.levels)
    if levels == 1 or x.values.ndim > 1:
        return ""
    return f"; if the innermost lists are features, pass levels={levels - 1} to Ragged.from_list"


def as_rows(name: str, value: Any) -> Array:
    """Convert `value` to an array of at least one dimension, to be stored or copied. An object array stays one."""
    array = as_stored(name, value)
    if not array.ndim:
        raise ValueError(f"{name} must have at least one dimension, its rows")
    return array


def read_values(name: str, value: Any) -> Array:
    """As `as_rows`, but an object array of arrays of one shape, such as a column of vectors, gives feature axes."""
    array = as_rows(name, value)
    return unboxed(name, array, as_values=True) if holds_arrays(array) else array


def explains_a_missing_lod(constructor: Constructor) -> Constructor:
    """Replace Python's error for a missing `lod` with one that suggests `from_list`, and keep the signature."""

    @functools.wraps(constructor)
    def checked(self: Ragged, values: Array, lod: Any = None) -> None:
        if lod is None:
            raise TypeError(
                "Ragged(values, lod) takes flat values and their offsets, but lod is missing; "
                "for a list of sequences, use Ragged.from_list"
            )
        constructor(self, values, lod)

    return cast(Constructor, checked)
