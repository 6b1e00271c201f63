"""The other ways to say where sequences lie: `cu_seqlens`, position ids and segment ids."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import Array, as_array, device_named, device_of
from cuseq._layout.integers import Integers, as_int32, first, whole_number
from cuseq._layout.lod import LoD, longest_of
from cuseq._ops.rows import number_rows
from cuseq._ragged.base import Base, as_rows

if TYPE_CHECKING:
    from typing_extensions import Self


class Ids(Base):
    @classmethod
    def from_position_ids(cls, values: Array, position_ids: Any) -> Self:
        """From each row's place in its sequence: every 0 starts one. Ids on a GPU cost two waits."""
        values = as_rows("values", values)
        edges, heads = _runs("position_ids", position_ids, values, step=1)
        if heads.any():
            at = first(heads != 0)
            raise ValueError(
                f"position_ids must count up from 0 in each sequence, but position_ids[{edges[at]}] is {heads[at]}"
            )
        return cls(values, LoD(edges))

    @classmethod
    def from_segment_ids(cls, values: Array, segment_ids: Any, *, count: int | None = None) -> Self:
        """From each row's sequence number, in ascending order. Ids on a GPU cost two waits.

        A number that is skipped is an empty sequence. `count`, the number of sequences, allows empty ones at the end.
        """
        values = as_rows("values", values)
        edges, heads = _runs("segment_ids", segment_ids, values, step=0)
        falls = heads < np.append(0, heads[:-1])
        if falls.any():
            at = first(falls)
            raise ValueError(
                f"segment_ids must be sorted and not negative, but segment_ids[{edges[at]}] is {heads[at]}"
            )
        needed = int(heads.max(initial=-1)) + 1
        lengths = np.zeros(needed if count is None else whole_number("count", count, least=needed), np.int64)
        lengths[heads] = np.diff(edges)
        return cls(values, LoD.from_lengths(lengths))

    def cu_seqlens(self) -> Array:
        """The last level's offsets as flash-attention takes them: int32, on the values' device.

        2³¹ rows or more are a `ValueError`. The way back is `Ragged(values, cu_seqlens)`.
        """
        with device_named(self.device) as device:
            return device.upload(as_int32("cu_seqlens", self.offsets))

    def max_seqlen(self) -> int:
        """The last level's longest length, or 0 if there are no sequences."""
        return longest_of(self.lod)

    def position_ids(self) -> Array:
        """Each row's place in its sequence of the last level: int64, on the values' device."""
        return number_rows(device_named(self.device), self.lod, by_place=True)

    def segment_ids(self) -> Array:
        """The number of each row's sequence in the last level: int64, on the values' device."""
        return number_rows(device_named(self.device), self.lod, by_place=False)


def _runs(name: str, given: Any, values: Array, step: int) -> tuple[Integers, Integers]:
    """The offsets of the runs in which ids rise by `step`, and each run's first id. Only these leave a GPU."""
    ids = as_array(name, given)
    if ids.shape != values.shape[:1]:
        raise ValueError(f"{name} must have one entry for each row, shape {values.shape[:1]}, not {ids.shape}")
    if not len(ids):
        return np.zeros(1, np.int64), np.zeros(0, np.int64)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {ids.dtype}")
    with device_of(ids) as device:
        ids, breaks = device.contiguous(ids, np.int64), device.xp.ones(len(ids), bool)
        breaks[1:] = ids[1:] - ids[:-1] != step
        starts = device.xp.flatnonzero(breaks)
        starts, heads = device.download(device.xp.stack([starts, ids[starts]]))
    return np.append(starts, len(ids)), heads
