"""To and from Arrow's list arrays."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import CPU, Array
from cuseq._device.optional import require
from cuseq._device.transfer import transfer
from cuseq._layout.integers import as_int32
from cuseq._ragged.base import Base
from cuseq._ragged.nesting import Depth, Nulls, assembled

if TYPE_CHECKING:
    from typing_extensions import Self


class ArrowLists(Base):
    @classmethod
    def from_arrow(cls, list_array: Any, *, nulls: Nulls = "raise") -> Self:
        """From an Arrow array or chunked array of lists: plain, large, views or nested, and sliced or not.

        The innermost lists of fixed size become feature axes. Numbers in one chunk are not copied, and are
        read-only. A null sequence is a `ValueError`, or is empty with `nulls="empty"`; a null value always raises.
        """
        pa, compute = require("pyarrow"), require("pyarrow.compute")
        if not isinstance(list_array, pa.Array | pa.ChunkedArray):
            raise TypeError(f"list_array must be a pyarrow Array or ChunkedArray, not {type(list_array).__name__}")
        lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
        # Chunks are joined only as plain values: together their own offsets might not fit in 32 bits.
        array, depths = _plain(pa, list_array), []
        while isinstance(array.type, lists):
            lengths = compute.list_value_length(array).fill_null(0).to_numpy()
            depths.append(Depth(lengths, getattr(array.type, "list_size", None), _first_null(array)))
            array = _plain(pa, pa.chunked_array([chunk.flatten() for chunk in array.chunks], array.type.value_type))
        if not depths or pa.types.is_nested(array.type):
            raise TypeError(f"list_array must hold lists of numbers or strings, not {list_array.type}")
        leaves = np.empty(len(array)) if pa.types.is_null(array.type) else array.to_numpy()
        return cls(*assembled("list_array", depths, leaves, _first_null(array), nulls))

    def to_arrow(self, *, large: bool = False) -> Any:
        """An Arrow `list` array, or `large_list` if `large`, with lists of fixed size for the feature axes.

        Contiguous numbers on the host are not copied; values on a GPU are downloaded, which waits. Without
        `large`, offsets of 2³¹ or more are a `ValueError`.
        """
        pa = require("pyarrow")
        if self.dtype.kind in "cV":
            raise TypeError(f"Arrow has no type for {self.dtype}; convert the values with astype first")
        levels = [level if large else as_int32("an Arrow list", level, "pass large=True") for level in self.lod.levels]
        array = _fixed_size_lists(pa, transfer(self.values, CPU))
        for offsets in reversed(levels):
            array = (pa.LargeListArray if large else pa.ListArray).from_arrays(pa.array(offsets), array)
        return array


def _plain(pa: Any, array: Any) -> Any:
    """As a chunked array with no empty chunk, extension type or dictionary."""
    chunks, kind = array.chunks if isinstance(array, pa.ChunkedArray) else [array], array.type
    chunks = [chunk for chunk in chunks if len(chunk)]
    if isinstance(kind, pa.DictionaryType):
        return _plain(pa, pa.chunked_array([chunk.dictionary_decode() for chunk in chunks], kind.value_type))
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(pa, pa.chunked_array([chunk.storage for chunk in chunks], kind.storage_type))
    return pa.chunked_array(chunks, kind)


def _first_null(array: Any) -> int | None:
    return array.is_null().index(True).as_py() if array.null_count else None


def _fixed_size_lists(pa: Any, values: Array) -> Any:
    flat = values.reshape(-1)
    if flat.dtype.kind in "UT" or (flat.dtype.kind == "O" and not flat.size):
        array = pa.array(flat.astype(object), pa.string())
    else:
        array = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False))
    if isinstance(array, pa.ChunkedArray):  # more than 2 GB of strings
        array = array.cast(pa.large_string() if array.type == pa.string() else pa.large_binary()).combine_chunks()
    for axis in range(values.ndim - 1, 0, -1):
        # `from_arrays` divides by the size, which may be 0.
        kind, count = pa.list_(array.type, values.shape[axis]), math.prod(values.shape[:axis])
        array = pa.Array.from_buffers(kind, count, [None], children=[array])
    return array
