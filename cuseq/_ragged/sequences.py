"""What a `Ragged` holds, and its axes: the levels, then the axis along each sequence, then the features."""

import operator
from typing import Any, NoReturn

import numpy as np

from cuseq._device import Array
from cuseq._layout.lod import LoD
from cuseq._layout.selection import outer_levels


class Sequences:
    """Dense values and their offsets, which a `Ragged` hands to the functions of this package.

    So those need not import the class, and their intermediate results never meet a subclass's constructor.
    """

    __slots__ = ("lod", "values")

    def __init__(self, values: Array, lod: LoD) -> None:
        self.values = values
        self.lod = lod

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def depth(self) -> int:
        """The number of levels, which is also the axis that runs along each sequence."""
        return len(self.lod.levels)

    @property
    def ndim(self) -> int:
        return self.depth + self.values.ndim

    def with_values(self, values: Array) -> "Sequences":
        return Sequences(values, self.lod)

    # For a `Ragged` that a user has passed in the wrong place.

    def __repr__(self) -> str:
        return "a Ragged"

    def __bool__(self) -> NoReturn:
        raise TypeError("the truth of a Ragged is ambiguous; use len(x), x.any() or x.all(); join masks with & or |")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            "a Ragged is not a rectangular array; use x.to_list() for an array for each sequence, "
            "x.lengths for their lengths, or cuseq.gather_rows(table, x) to look up embeddings"
        )


def axis_number(x: Sequences, axis: Any) -> int:
    """Check `axis` against `x`, and return it as a non-negative index."""
    try:
        index = operator.index(axis)
    except TypeError:
        raise TypeError(f"axis must be an integer, not {axis!r}; {_along_hint(x)}") from None
    ndim = x.ndim
    if not -ndim <= index < ndim:
        raise np.exceptions.AxisError(index, ndim)
    return index % ndim


def values_axis(x: Sequences, axis: Any, operation: str) -> int:
    """The axis of `x.values` that corresponds to `axis` of `x`: 0 along each sequence, and higher for features."""
    index = axis_number(x, axis) - x.depth
    if index < 0:
        raise ValueError(f"{operation} cannot run across sequences, as axis={axis} would; {_along_hint(x)}")
    return index


def _along_hint(x: Sequences) -> str:
    return f"axis={x.depth} runs along each sequence"


def one_level_less(lod: LoD, array: Array) -> Any:
    """An array with one entry per sequence of the last level, as `Sequences` of the outer levels if there are any."""
    depth = len(lod.levels) - 1
    return Sequences(array, outer_levels(lod, depth)) if depth else array
