"""Conversions to and from Arrow's list arrays."""

from typing import Any

import numpy as np

from cuseq._device import CPU, Array
from cuseq._device.optional import require
from cuseq._device.transfer import transfer
from cuseq._interop.arrow_reader import read_arrow
from cuseq._interop.arrow_writer import arrow_rows
from cuseq._interop.columns import as_arrow, offers_arrow
from cuseq._interop.nesting import Nulls
from cuseq._interop.zones import utc_only
from cuseq._layout.integers import as_int32
from cuseq._layout.lod import LoD


def from_arrow(list_array: Any, nulls: Nulls) -> tuple[Array, LoD]:
    if not offers_arrow(list_array):
        given = type(list_array).__name__
        raise TypeError(f"list_array must be a pyarrow Array or ChunkedArray, or a column, not {given}")
    array = as_arrow("list_array", list_array)
    nested = read_arrow("list_array", array)
    if not nested.depths:
        raise TypeError(f"list_array must hold lists of numbers or strings, not {array.type}")
    values, lengths = nested.split(max(nested.levels, 1), nulls)
    return utc_only("list_array", values), LoD.from_lengths(*lengths)


def to_arrow(values: Array, lod: LoD, large: bool) -> Any:
    pa = require("pyarrow")
    levels = [level if large else as_int32("an Arrow list", level, "pass large=True") for level in lod.levels]
    array = arrow_rows(transfer(values, CPU))
    for offsets in reversed(levels):
        array = (pa.LargeListArray if large else pa.ListArray).from_arrays(pa.array(offsets), array)
    return array


def needs_large(lod: LoD) -> bool:
    """Whether any offset is too large for the int32 offsets of a plain Arrow list."""
    return any(offsets[-1] > np.iinfo(np.int32).max for offsets in lod.levels)
