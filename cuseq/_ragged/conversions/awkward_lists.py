"""Conversions to and from Awkward Array."""

from typing import Any

import numpy as np

from cuseq._device import Array, device_of
from cuseq._device.optional import require
from cuseq._interop.foreign import native, on_host
from cuseq._interop.nesting import Depth, Nested, Nulls
from cuseq._layout.integers import first, integers
from cuseq._layout.lod import LoD

_TEXT = ("string", "bytestring")


def from_awkward(array: Any, nulls: Nulls) -> tuple[Array, LoD]:
    ak = require("awkward")
    if not isinstance(array, ak.Array):
        raise TypeError(f"array must be an awkward.Array, not {type(array).__name__}")
    entries = array
    depths = []
    while True:
        kind = entries.type.content
        first_null = None
        if isinstance(kind, ak.types.OptionType):
            missing = on_host("array", _bare(ak, ak.is_none(entries, axis=0)))
            kind = kind.content
            first_null = first(missing) if missing.any() else None
        is_text = kind.parameter("__array__") in _TEXT
        if is_text or not isinstance(kind, ak.types.ListType | ak.types.RegularType):
            break
        counts = _bare(ak, ak.fill_none(ak.num(entries, axis=1), 0, axis=0))
        depths.append(Depth(integers("array", counts), getattr(kind, "size", None), first_null))
        entries = ak.flatten(entries, axis=1)
    if not depths or not (is_text or isinstance(kind, ak.types.NumpyType | ak.types.UnknownType)):
        raise TypeError(f"array must hold lists of numbers or strings, not {array.type}")
    leaves = np.fromiter(entries.to_list(), object, len(entries)) if is_text else _bare(ak, ak.drop_none(entries))
    if isinstance(kind, ak.types.UnknownType) and len(entries):
        leaves = np.full(len(entries), None)
    with device_of(leaves) as device:
        if first_null is not None and leaves.dtype.kind in "fcMm":
            present = leaves
            leaves = device.xp.full(len(missing), "NaT" if leaves.dtype.kind in "Mm" else np.nan, leaves.dtype)
            leaves[device.upload(np.flatnonzero(~missing))] = present
        nested = Nested("array", depths, leaves, first_null if leaves.dtype.kind in "biu" else None)
        values, lengths = nested.split(max(nested.levels, 1), nulls)
    return values, LoD.from_lengths(*lengths)


def to_awkward(values: Array, lod: LoD) -> Any:
    ak = require("awkward")
    if values.dtype.kind == "V":
        raise TypeError(f"Awkward has no type for {values.dtype}; convert the values with astype first")
    with device_of(values) as device:
        content = _text(ak, values) if values.dtype.kind in "OSUT" else ak.contents.NumpyArray(native(values))
        for offsets in reversed(lod.levels):
            content = ak.contents.ListOffsetArray(ak.index.Index64(device.upload(offsets)), content)
        return ak.Array(content)


def _bare(ak: Any, flat: Any) -> Array:
    return ak.to_cupy(flat) if ak.backend(flat) == "cuda" else ak.to_numpy(flat, allow_missing=False)


def _text(ak: Any, values: Array) -> Any:
    content = ak.from_iter(values.reshape(-1).tolist(), highlevel=False)
    for axis in range(values.ndim - 1, 0, -1):
        content = ak.contents.RegularArray(content, values.shape[axis], int(np.prod(values.shape[:axis])))
    return content
