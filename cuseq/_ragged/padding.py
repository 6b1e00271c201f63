"""To and from padded arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cuseq._device import Array, as_array, device_of
from cuseq._layout.integers import Integers, first, on_host, whole_number
from cuseq._layout.lod import LoD, check_same_offsets, lod_of_lengths, longest_of
from cuseq._ops import rows
from cuseq._ragged.base import Base

if TYPE_CHECKING:
    from typing_extensions import Self

Side = Literal["left", "right"]


class Padding(Base):
    @classmethod
    def from_padded(cls, padded: Array, lengths: Any = None, *, mask: Any = None, side: Side = "right") -> Self:
        """From a (sequences, steps, ...) array, and either its lengths or a mask whose non-zero entries keep.

        `side` says where the padding is; a mask may have it anywhere. Lengths or a mask on a GPU cost one wait.
        """
        padded = as_array("padded", padded)
        if padded.ndim < 2:
            raise ValueError(f"padded must have shape (sequences, steps, ...), not {padded.shape}")
        if (lengths is None) == (mask is None):
            raise TypeError("from_padded takes either lengths or mask")
        count, width, *row_shape = padded.shape
        if mask is not None:
            shape, lod, places = _read_mask(mask)
            if shape != (count, width):
                raise ValueError(f"mask has shape {shape}, but padded starts with {(count, width)}")
            with device_of(padded):
                return cls(rows.gather(padded.reshape(count * width, *row_shape), places), lod)
        lod = lod_of_lengths(lengths)
        if len(lod.lengths) != count:
            raise ValueError(f"lengths has {len(lod.lengths)} entries, but the padded array has {count} sequences")
        _check_width(lod, width)
        return cls(rows.unpad(padded, lod, _is_left(side)), lod)

    def to_padded(self, fill: Any = 0, *, width: int | None = None, mask: Any = None, side: Side = "right") -> Array:
        """The last level's sequences as a (sequences, width, ...) array, padded on one `side` with `fill`.

        `width` is the longest length by default. With a `mask`, rows go to its non-zero places, which undoes
        `from_padded(padded, mask=mask)`. A mask on a GPU costs one wait. NumPy's strings widen to hold `fill`.
        """
        values, fill = _in_one_dtype(self.values, fill)
        if mask is None:
            width = longest_of(self.lod) if width is None else whole_number("width", width)
            _check_width(self.lod, width)
            return rows.pad(values, self.lod, width, fill, _is_left(side))
        shape, lod, places = _read_mask(mask)
        check_same_offsets("mask", lod, "the batch", LoD(self.offsets))
        if width not in (None, shape[1]):
            raise ValueError(f"width is {width}, but mask has shape {shape}")
        row_shape = values.shape[1:]
        with device_of(values) as device:
            blank = device.xp.full((shape[0] * shape[1], *row_shape), fill, values.dtype)
            return rows.scatter(values, places, blank).reshape(shape + row_shape)


def _read_mask(mask: Any) -> tuple[tuple[int, ...], LoD, Integers]:
    kept = on_host("mask", mask) != 0
    if kept.ndim != 2:
        raise ValueError(f"mask must have shape (sequences, steps), not {kept.shape}")
    return kept.shape, LoD.from_lengths(np.count_nonzero(kept, axis=1)), np.flatnonzero(kept)


def _check_width(lod: LoD, width: int) -> None:
    if longest_of(lod) > width:
        at = first(lod.lengths > width)
        raise ValueError(f"sequence {at} has length {lod.lengths[at]}, more than the padded width {width}")


def _is_left(side: str) -> bool:
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    return side == "left"


def _in_one_dtype(values: Array, fill: Any) -> tuple[Array, Any]:
    """The values, and `fill` as a scalar of their dtype."""
    given, dtype = on_host("fill", fill), values.dtype
    if given.ndim:
        raise ValueError(f"fill must be a single value, but has shape {given.shape}")
    if dtype.kind in "SUT" and given.dtype.kind in "iu" and given == 0:
        return values, np.zeros((), dtype)[()]  # the empty string, not "0"
    if dtype.kind in "SU":
        given = given.astype(dtype.kind)
        return values.astype(np.promote_types(dtype, given.dtype), copy=False), given[()]
    with np.errstate(invalid="ignore"):
        value = given.astype(dtype)
    if dtype.kind in "biu" and value != given:
        raise ValueError(f"fill is {fill}, which {dtype} cannot hold")
    return values, value[()]
