"""Conversions to and from Arrow's list arrays."""

import math
from typing import Any

import numpy as np

from cuseq._device import CPU, Array
from cuseq._device.optional import require
from cuseq._device.transfer import transfer
from cuseq._device.untyped import untyped
from cuseq._interop.foreign import native, warn_of_time_zone
from cuseq._layout.integers import as_int32
from cuseq._layout.lod import LoD
from cuseq._ragged.conversions.nesting import Depth, Nulls, assembled


def from_arrow(list_array: Any, nulls: Nulls) -> tuple[Array, LoD]:
    pa = require("pyarrow")
    list_array = _imported(pa, list_array)
    # Only the innermost values of the chunks are joined, because their joined offsets might not fit in 32 bits.
    array = _plain(pa, list_array)
    depths = []
    while holds_lists(array):
        depth, entries = split_lists(array)
        depths.append(depth)
        array = _plain(pa, entries)
    if not depths or pa.types.is_nested(array.type):
        raise TypeError(f"list_array must hold lists of numbers or strings, not {list_array.type}")
    warn_of_time_zone(array.type)
    leaves = untyped(np.empty(len(array))) if pa.types.is_null(array.type) else array.to_numpy()
    return assembled("list_array", depths, leaves, first_null(array), nulls)


def to_arrow(values: Array, lod: LoD, large: bool) -> Any:
    pa = require("pyarrow")
    if values.dtype.kind in "cV":
        raise TypeError(f"Arrow has no type for {values.dtype}; convert the values with astype first")
    levels = [level if large else as_int32("an Arrow list", level, "pass large=True") for level in lod.levels]
    if values.dtype.kind in "Mm":
        _check_times(values)
    array = _fixed_size_lists(pa, transfer(values, CPU))
    for offsets in reversed(levels):
        array = (pa.LargeListArray if large else pa.ListArray).from_arrays(pa.array(offsets), array)
    return array


def needs_large(lod: LoD) -> bool:
    """Whether any offset is too large for the int32 offsets of a plain Arrow list."""
    return any(offsets[-1] > np.iinfo(np.int32).max for offsets in lod.levels)


def holds_lists(array: Any) -> bool:
    pa = require("pyarrow")
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(array.type, lists)


def split_lists(array: Any) -> tuple[Depth, Any]:
    """Split a chunked array of lists into a description of the lists and a chunked array of their entries."""
    lengths = require("pyarrow.compute").list_value_length(array).fill_null(0).to_numpy()
    depth = Depth(lengths, getattr(array.type, "list_size", None), first_null(array))
    entries = require("pyarrow").chunked_array([chunk.flatten() for chunk in array.chunks], array.type.value_type)
    return depth, entries


def decoded(leaves: Any) -> Any:
    """Replace the codes of a dictionary-encoded chunked array with their values."""
    pa = require("pyarrow")
    if not pa.types.is_dictionary(leaves.type):
        return leaves
    chunks = [without_views(chunk.dictionary).take(chunk.indices) for chunk in leaves.chunks]
    return pa.chunked_array(chunks, chunks[0].type if chunks else leaves.type.value_type)


def without_views(array: Any) -> Any:
    """Cast the string views that polars exports to plain strings, since Arrow's `sort` and `take` reject views."""
    pa = require("pyarrow")
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return array.cast(plain[array.type]) if array.type in plain else array


def _imported(pa: Any, column: Any) -> Any:
    """Convert another library's column to a pyarrow array, through Arrow's interfaces."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "__arrow_c_array__"):
        return pa.array(column)
    if hasattr(column, "__arrow_c_stream__"):
        return pa.chunked_array(column)
    raise TypeError(f"list_array must be a pyarrow Array or ChunkedArray, or a column, not {type(column).__name__}")


def _plain(pa: Any, array: Any) -> Any:
    """Convert to a chunked array that has no empty chunk, extension type or dictionary encoding."""
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    chunks = [chunk for chunk in chunks if len(chunk)]
    kind = array.type
    if isinstance(kind, pa.DictionaryType):
        return _plain(pa, decoded(pa.chunked_array(chunks, kind)))
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(pa, pa.chunked_array([chunk.storage for chunk in chunks], kind.storage_type))
    return pa.chunked_array(chunks, kind)


def first_null(array: Any) -> int | None:
    return array.is_null().index(True).as_py() if array.null_count else None


def _check_times(times: Array) -> None:
    """Raise for times that Arrow would corrupt: it ignores the 15 in a unit of 15 s, and stores days in 32 bits."""
    unit, multiple = np.datetime_data(times.dtype)
    days = times[~np.isnat(times)].astype(np.int64) if unit == "D" else np.zeros(0, np.int64)
    is_known = unit in ("s", "ms", "us", "ns") or (unit, times.dtype.kind) == ("D", "M")
    if not is_known or multiple != 1 or (days != days.astype(np.int32)).any():
        raise TypeError(f"Arrow has no type for these {times.dtype}; convert them to s, ms, us or ns with astype first")


def _fixed_size_lists(pa: Any, values: Array) -> Any:
    flat = values.reshape(-1)
    if flat.dtype.kind in "UT" or (flat.dtype.kind == "O" and not flat.size):
        array = pa.array(flat.astype(object), pa.string())
    elif flat.dtype.kind == "S":  # Arrow would truncate NumPy's byte strings at their first NUL
        array = pa.array(flat.astype(object), pa.binary())
    else:
        array = pa.array(native(flat))
    if flat.dtype == object and pa.types.is_timestamp(array.type) and any(getattr(t, "nanosecond", 0) for t in flat):
        array = pa.array(flat, pa.timestamp("ns", array.type.tz))  # Arrow had inferred microseconds
    if isinstance(array, pa.ChunkedArray):  # more than 2 GB of strings
        array = array.cast(pa.large_string() if array.type == pa.string() else pa.large_binary()).combine_chunks()
    for axis in range(values.ndim - 1, 0, -1):
        # `from_arrays` divides by the size, which may be 0.
        kind = pa.list_(array.type, values.shape[axis])
        count = math.prod(values.shape[:axis])
        array = pa.Array.from_buffers(kind, count, [None], children=[array])
    return array
