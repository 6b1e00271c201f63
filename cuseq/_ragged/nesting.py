"""Nested lists, as Arrow and Awkward Array keep them, sorted into levels and feature axes."""

from typing import Literal, NamedTuple

from cuseq._device import Array
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD

Nulls = Literal["raise", "empty"]


class Depth(NamedTuple):
    """All the lists at one depth."""

    lengths: Integers  # 0 for a null list
    size: int | None  # if the type fixes it
    first_null: int | None


def assembled(name: str, depths: list[Depth], leaves: Array, null_leaf: int | None, nulls: Nulls) -> tuple[Array, LoD]:
    """Values and offsets. The innermost depths of fixed size are feature axes, but there is always one level."""
    if nulls not in ("raise", "empty"):
        raise ValueError(f'nulls must be "raise" or "empty", not {nulls!r}')
    count = 1 + max((number for number, depth in enumerate(depths) if depth.size is None), default=0)
    for number, depth in enumerate(depths[:count]):
        if depth.first_null is not None and nulls == "raise":
            where = f"sequence {depth.first_null}" + f" of level {number}" * (count > 1)
            raise ValueError(f'{where} of {name} is null; pass nulls="empty" to read it as an empty sequence')
    for above, null in enumerate([*(depth.first_null for depth in depths[count:]), null_leaf], count):
        if null is not None:
            for depth in reversed(depths[count - 1 : above]):
                null = int(depth.lengths.cumsum().searchsorted(null, side="right"))
            raise ValueError(f"sequence {null} of {name} holds a null value; fill or drop it first")
    lod = LoD.from_lengths(*(depth.lengths for depth in depths[:count]))
    return leaves.reshape(int(lod.offsets[-1]), *(depth.size for depth in depths[count:]), *leaves.shape[1:]), lod
