"""Conversions to and from other descriptions of the offsets: `cu_seqlens`, position ids and segment ids."""

from typing import Any

import numpy as np

from cuseq._device import Array, Device, device_of
from cuseq._interop import as_array
from cuseq._interop.columns import check_same_index
from cuseq._interop.foreign import as_features
from cuseq._layout.integers import Integers, as_int32, first, whole_number
from cuseq._layout.lod import LoD
from cuseq._ops.rows import number_rows

# Without `count`, ids may skip this many sequences, so that memory follows the input.
_SKIPS_IN_ALL = 2**16
_SKIPS_PER_ROW = 8


def from_position_ids(values: Array, position_ids: Any, start: int) -> tuple[Array, LoD]:
    check_same_index({"values": values, "position_ids": position_ids})
    values = as_features("values", values)
    start = whole_number("start", start)
    offsets, first_ids = _runs("position_ids", position_ids, values, step=1)
    if (first_ids != start).any():
        at = first(first_ids != start)
        may_be_start = at == 0 and first_ids[0] >= 0
        advice = f"; if they count from {first_ids[0]}, pass start={first_ids[0]}" if may_be_start else ""
        raise ValueError(
            f"position_ids must count up from {start} in each sequence, "
            f"but position_ids[{offsets[at]}] is {first_ids[at]}{advice}"
        )
    return values, LoD(offsets)


def from_segment_ids(values: Array, segment_ids: Any, count: int | None) -> tuple[Array, LoD]:
    check_same_index({"values": values, "segment_ids": segment_ids})
    values = as_features("values", values)
    offsets, first_ids = _runs("segment_ids", segment_ids, values, step=0)
    falls = np.append(first_ids[:1] < 0, first_ids[1:] < first_ids[:-1])
    if falls.any():
        at = first(falls)
        raise ValueError(
            f"segment_ids must be sorted and not negative, but segment_ids[{offsets[at]}] is {first_ids[at]}"
        )
    needed = int(first_ids[-1]) + 1 if len(first_ids) else 0
    if count is None and needed - len(first_ids) > _SKIPS_IN_ALL + _SKIPS_PER_ROW * len(values):
        raise ValueError(
            f"segment_ids reach {first_ids[-1]}, and every id that they skip would be an empty sequence; "
            "if they are keys, such as user ids, use Batch.group_by or np.unique(segment_ids, return_inverse=True)[1], "
            f"and if that is meant, pass count={needed}"
        )
    lengths = np.zeros(needed if count is None else whole_number("count", count, least=needed), np.int64)
    lengths[first_ids] = np.diff(offsets)
    return values, LoD.from_lengths(lengths)


def cu_seqlens(device: Device, lod: LoD) -> Array:
    with device:
        return device.upload(as_int32("cu_seqlens", lod.offsets))


def position_ids(device: Device, lod: LoD, start: int) -> Array:
    start = whole_number("start", start)
    with device:
        positions = number_rows(device, lod, by_place=True)
        return positions + start if start else positions


def segment_ids(device: Device, lod: LoD) -> Array:
    return number_rows(device, lod, by_place=False)


def _runs(name: str, given: Any, values: Array, step: int) -> tuple[Integers, Integers]:
    """The offsets of the runs in which ids rise by `step`, and each run's first id. Only these are downloaded."""
    ids = as_array(name, given)
    if ids.shape != values.shape[:1]:
        raise ValueError(f"{name} must have one entry for each row, shape {values.shape[:1]}, not {ids.shape}")
    if not len(ids):
        return np.zeros(1, np.int64), np.zeros(0, np.int64)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {ids.dtype}")
    with device_of(ids) as device:
        signed = device.contiguous(ids, np.int64)
        breaks = device.xp.ones(len(ids), bool)
        breaks[1:] = signed[1:] - signed[:-1] != step
        starts = device.xp.flatnonzero(breaks)
        starts, first_ids = device.download(device.xp.stack([starts, signed[starts]]))
    return np.append(starts, len(ids)), first_ids.astype(ids.dtype)
