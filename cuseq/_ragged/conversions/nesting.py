"""Dividing the nested lists of Arrow and Awkward Array into levels and feature axes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from cuseq._device import Array
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD

Nulls = Literal["raise", "empty"]


class Depth(NamedTuple):
    """A description of all the lists at one depth of nesting."""

    lengths: Integers  # 0 for a null list
    size: int | None  # the length of every list, if the type fixes it
    first_null: int | None


def assembled(name: str, depths: list[Depth], leaves: Array, null_leaf: int | None, nulls: Nulls) -> tuple[Array, LoD]:
    """Return values and offsets. The innermost fixed-size depths become feature axes, but one level always remains."""
    if nulls not in ("raise", "empty"):
        raise ValueError(f'nulls must be "raise" or "empty", not {nulls!r}')
    levels = max(count_levels(depths), 1)
    for level, depth in enumerate(depths[:levels]):
        if depth.first_null is not None and nulls == "raise":
            where = f"sequence {depth.first_null}" + (f" of level {level}" if levels > 1 else "")
            raise ValueError(f'{where} of {name} is null; pass nulls="empty" to read it as an empty sequence')
    for above, null in enumerate([*(depth.first_null for depth in depths[levels:]), null_leaf], levels):
        if null is not None:
            sequence = enclosing_list(null, depths[levels - 1 : above])
            raise ValueError(f"sequence {sequence} of {name} holds a null value; fill or drop it first")
    lod = LoD.from_lengths(*(depth.lengths for depth in depths[:levels]))
    values = leaves.reshape(int(lod.offsets[-1]), *(depth.size for depth in depths[levels:]), *leaves.shape[1:])
    return values, lod


def count_levels(depths: Sequence[Depth]) -> int:
    """The number of depths down to the innermost one whose lists may vary in length."""
    return max((count for count, depth in enumerate(depths, 1) if depth.size is None), default=0)


def enclosing_list(index: int, depths: Sequence[Depth]) -> int:
    """The index of the outermost list that contains the innermost entry with this index."""
    for depth in reversed(depths):
        index = int(depth.lengths.cumsum().searchsorted(index, side="right"))
    return index
