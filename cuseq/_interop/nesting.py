"""Dividing the nested lists of Arrow and Awkward Array into levels and feature axes, by one rule for nulls.

A null value becomes NaN, NaT or None. Integers and booleans have no such value, so a null among them is an error.
A null list is an error too, unless it is a sequence and the caller asks to read it as an empty one.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuseq._device import Array

Nulls = Literal["raise", "empty"]


class NullError(ValueError):
    """A null that NumPy cannot hold."""


class Depth(NamedTuple):
    """A description of all the lists at one depth of nesting."""

    lengths: NDArray[np.integer]  # 0 for a null list
    size: int | None  # the length of every list, if the type fixes it
    first_null: int | None


class Nested(NamedTuple):
    """A column of any number of depths of lists, taken apart."""

    name: str
    depths: list[Depth]  # outermost first
    leaves: Array  # the innermost values
    first_null: int | None  # among the leaves, if they are integers or booleans

    @property
    def levels(self) -> int:
        """The number of depths down to the innermost one whose lists may vary in length."""
        return max((count for count, depth in enumerate(self.depths, 1) if depth.size is None), default=0)

    def split(self, levels: int, nulls: Nulls = "raise") -> tuple[Array, list[NDArray[np.integer]]]:
        """The rows inside the outermost `levels` depths, and the lengths of those. The others become feature axes."""
        self._check_nulls(levels, nulls)
        lengths = [depth.lengths for depth in self.depths[:levels]]
        if levels == len(self.depths):
            return self.leaves, lengths
        features = [self._common_length(index) for index in range(levels, len(self.depths))]
        return self.leaves.reshape(len(self.depths[levels].lengths), *features), lengths

    def _check_nulls(self, levels: int, nulls: Nulls) -> None:
        if nulls not in ("raise", "empty"):
            raise ValueError(f'nulls must be "raise" or "empty", not {nulls!r}')

        def where(index: int, depth: int) -> str:
            return f"{'sequence' if levels else 'row'} {_outermost(index, self.depths[:depth])} of {self.name}"

        for depth, (_, _, null) in enumerate(self.depths):
            if null is not None and depth >= levels:
                raise NullError(f"{where(null, depth)} holds a null value in place of a list; fill or drop it first")
            if null is not None and nulls == "raise":
                problem = "holds a null list" if depth else "is null"
                raise NullError(f'{where(null, depth)} {problem}; fill it, or pass nulls="empty" to read it as empty')
        if self.first_null is not None:
            raise NullError(
                f"{where(self.first_null, len(self.depths))} holds a null value, "
                "which NumPy's integers and booleans cannot; fill or drop it first"
            )

    def _common_length(self, index: int) -> int:
        lengths, size, _ = self.depths[index]
        if size is not None or not len(lengths):
            return size or 0
        at = int((lengths != lengths[0]).argmax())
        if at:
            raise ValueError(
                f"{self.name} has a list of length {lengths[at]} in row {_outermost(at, self.depths[:index])}, "
                f"but its first list has length {lengths[0]}; the rows of a field must all have the same shape. "
                "If each list is a sequence, use Batch.from_arrow"
            )
        return int(lengths[0])


def _outermost(index: int, depths: Sequence[Depth]) -> int:
    """The index of the outermost list that contains the innermost entry with this index."""
    for depth in reversed(depths):
        index = int(depth.lengths.cumsum().searchsorted(index, side="right"))
    return index
