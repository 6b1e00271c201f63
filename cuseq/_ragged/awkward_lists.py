"""To and from Awkward Array."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import Array, device_of
from cuseq._device.optional import require
from cuseq._layout.integers import first, integers, on_host
from cuseq._ragged.base import Base
from cuseq._ragged.nesting import Depth, Nulls, assembled

if TYPE_CHECKING:
    from typing_extensions import Self

_TEXT = ("string", "bytestring")


class AwkwardLists(Base):
    @classmethod
    def from_awkward(cls, array: Any, *, nulls: Nulls = "raise") -> Self:
        """From an Awkward array of lists, on its device. On a GPU this waits, to read the lengths.

        The innermost regular axes become feature axes. Numbers that lie in order are not copied. A sequence that
        is None is a `ValueError`, or is empty with `nulls="empty"`; a value that is None always raises.
        """
        ak = require("awkward")
        if not isinstance(array, ak.Array):
            raise TypeError(f"array must be an awkward.Array, not {type(array).__name__}")
        entries, depths = array, []
        while True:
            kind, first_null = entries.type.content, None
            if isinstance(kind, ak.types.OptionType):
                missing = on_host("array", _bare(ak, ak.is_none(entries, axis=0)))
                kind, first_null = kind.content, first(missing) if missing.any() else None
            is_text = kind.parameter("__array__") in _TEXT
            if is_text or not isinstance(kind, ak.types.ListType | ak.types.RegularType):
                break
            lengths = _bare(ak, ak.fill_none(ak.num(entries, axis=1), 0, axis=0))
            depths.append(Depth(integers("array", lengths), getattr(kind, "size", None), first_null))
            entries = ak.flatten(entries, axis=1)
        if not depths or not (is_text or isinstance(kind, ak.types.NumpyType | ak.types.UnknownType)):
            raise TypeError(f"array must hold lists of numbers or strings, not {array.type}")
        entries = ak.drop_none(entries, axis=0)
        leaves = np.fromiter(entries.to_list(), object, len(entries)) if is_text else _bare(ak, entries)
        with device_of(leaves):
            return cls(*assembled("array", depths, leaves, first_null, nulls))

    def to_awkward(self) -> Any:
        """An Awkward array on the values' device, with regular feature axes. Numbers are not copied."""
        ak = require("awkward")
        if self.dtype.kind == "V":
            raise TypeError(f"Awkward has no type for {self.dtype}; convert the values with astype first")
        with device_of(self.values) as device:
            content = _text(ak, self.values) if self.dtype.kind in "OSUT" else ak.contents.NumpyArray(self.values)
            for offsets in reversed(self.lod.levels):
                content = ak.contents.ListOffsetArray(ak.index.Index64(device.upload(offsets)), content)
            return ak.Array(content)


def _bare(ak: Any, flat: Any) -> Array:
    return ak.to_cupy(flat) if ak.backend(flat) == "cuda" else ak.to_numpy(flat, allow_missing=False)


def _text(ak: Any, values: Array) -> Any:
    content = ak.from_iter(values.reshape(-1).tolist(), highlevel=False)
    for axis in range(values.ndim - 1, 0, -1):
        content = ak.contents.RegularArray(content, values.shape[axis], int(np.prod(values.shape[:axis])))
    return content
