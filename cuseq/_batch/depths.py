"""The depth of a field is the number of levels of offsets above its entries.

A field of rows has every level above it. One with an entry for each outermost sequence has none.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from cuseq._batch.fields import Field, rows_of
from cuseq._batch.sparse_ragged import ragged_of
from cuseq._layout.lod import LoD
from cuseq._layout.selection import outer_levels

Depths: TypeAlias = Mapping[str, int]  # by the name of the field


def depth_of(lod: LoD | None) -> int:
    return 0 if lod is None else len(lod.levels)


def levels_above(lod: LoD | None, depth: int) -> LoD | None:
    return outer_levels(lod, depth) if lod is not None and depth else None


def entries_at(lod: LoD, depth: int) -> int:
    return lod.levels[depth - 1].item(-1) if depth else len(lod)


def under_its_levels(field: Field, lod: LoD | None, depth: int) -> Any:
    """The field as a `Ragged` with the levels that are above it, or as it is if there are none."""
    above = levels_above(lod, depth)
    return field if above is None else ragged_of(field, above)


def for_each_row(field: Field, lod: LoD | None, depth: int) -> Field:
    """Repeat each entry for all the rows of its sequence. A field of rows is returned as it is."""
    if lod is None or depth == len(lod.levels):
        return field
    counts = np.diff(lod.row_offsets(depth))
    return rows_of(field, np.arange(len(counts)).repeat(counts))
