"""Finding the entries that an index selects from a `Batch`, once for all the fields of each depth."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cuseq._batch.depths import entries_at, levels_above
from cuseq._batch.fields import Field, shared_device
from cuseq._device import device_of
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._layout.selection import check_same_sequences, outer_levels
from cuseq._ragged import Ragged, require_ragged
from cuseq._ragged.locating import (
    EVERYTHING,
    Found,
    Part,
    check_no_mask_of_rows,
    checked_part,
    checked_positions,
    locate,
    unpaired_arrays,
)


def located(fields: Mapping[str, Field], lod: LoD | None, count: int, key: Any, depths: set[int]) -> dict[int, Found]:
    """For each depth, the entries that `key` picks, and the offsets that remain above them.

    `count` is the number of outermost sequences, or of rows if there is no `lod`.
    """
    if isinstance(key, Ragged):
        if lod is None:
            raise IndexError("the index is a Ragged, but the batch has no offsets")
        key = _checked_ragged(fields, lod, require_ragged("index", key))
        return {depth: _by_ragged(lod, key, depth) for depth in depths}
    if isinstance(key, list) and key and isinstance(key[0], str):
        raise IndexError("a batch takes one field's name at a time; for several, write batch.select(*names)")
    axes = 1 if lod is None else len(lod.levels) + 1
    outermost, *inner = _expanded(key if isinstance(key, tuple) else (key,), axes)
    if lod is not None:
        check_no_mask_of_rows(lod, outermost)
    if not isinstance(outermost, slice):
        outermost = checked_positions(outermost, count, "rows" if lod is None else "sequences")
    if isinstance(outermost, int):
        outermost = slice(outermost, outermost + 1)
    return {
        depth: locate(outer_levels(lod, depth), [outermost, *inner[:depth]])
        if lod is not None and depth
        else Found(locate(LoD([0, count]), [0, outermost]).rows, None)  # the entries as one sequence
        for depth in depths
    }


def _expanded(parts: tuple[Any, ...], axes: int) -> list[Part]:
    """A checked index for each level, and one for the rows."""
    if any(isinstance(part, str | Ragged) for part in parts):
        raise IndexError("a field's name or a Ragged must be a batch's only index; batch.select takes several names")
    if len(parts) > axes or any(part is None or part is ... for part in parts):
        most = "one index" if axes == 1 else f"up to {axes} indices"
        raise IndexError(f"this batch takes {most}, and no ellipsis or new axis; to index features, take a field first")
    checked = [checked_part(part) for part in parts]
    arrays = [axis for axis, part in enumerate(checked) if isinstance(part, np.ndarray)]
    if len(arrays) > 1 and arrays != [0, 1]:
        raise unpaired_arrays()
    return checked + [EVERYTHING] * (axes - len(checked))


def _checked_ragged(fields: Mapping[str, Field], lod: LoD, key: Ragged) -> Ragged:
    if key.values.ndim != 1:
        raise IndexError(f"the index must have one entry per row, but has rows of shape {key.values.shape[1:]}")
    if key.device != "cpu":
        shared_device({f"field {name!r}": field for name, field in fields.items()} | {"the index": key.values})
    if key.dtype == bool:
        check_same_offsets("the batch", outer_levels(lod, len(key.lod.levels)), "the mask", key.lod)
        return key
    check_same_sequences("the batch", lod, "the index", key.lod)
    return key.to_device("cpu")  # positions are checked on the host


def _by_ragged(lod: LoD, key: Ragged, depth: int) -> Found:
    """Apply `key` to a `Ragged` of the indices of the entries at this depth, to find which of them it selects."""
    if depth < len(key.lod.levels):  # the key selects inside these entries, and so keeps them all
        return Found(EVERYTHING, levels_above(lod, depth))
    with device_of(key.values) as device:
        indices = Ragged(device.xp.arange(entries_at(lod, depth)), outer_levels(lod, depth))
    picked = indices[key]
    return Found(picked.values, picked.lod)
