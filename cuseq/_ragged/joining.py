"""`np.concatenate`, along any axis."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from cuseq._device import device_of
from cuseq._layout.integers import offsets_of
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._layout.selection import join_sequences, take_sequences
from cuseq._ops import rows
from cuseq._ragged.axes import axis_number, check_same_sequences, outer_levels
from cuseq._ragged.base import Base
from cuseq._ragged.broadcasting import on_device_of


def concatenate(arrays: Iterable[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    """More sequences, longer ones, or more features. A plain (sequences, steps, ...) array may be among them."""
    named = {f"array {n}": array for n, array in enumerate(arrays)}
    x_name, x = next((name, array) for name, array in named.items() if isinstance(array, Base))
    parts = {name: as_ragged(name, array, x_name, x) for name, array in named.items()}
    axis, levels = axis_number(x, axis), len(x.lod.levels)
    along = max(axis - levels, 0)
    for name, part in parts.items():
        if along or len(part.lod.levels) != levels:
            check_same_offsets(x_name, x.lod, name, part.lod)
        elif axis:
            check_same_sequences(x_name, outer_levels(x.lod, axis), name, outer_levels(part.lod, axis))
        ours, theirs = x.values.shape, part.values.shape
        if len(ours) != len(theirs) or any(ours[at] != theirs[at] for at in range(1, len(ours)) if at != along):
            raise ValueError(f"{x_name} has rows of shape {ours[1:]}, but {name} of {theirs[1:]}")
    with device_of(x.values) as device:
        values = device.xp.concatenate([part.values for part in parts.values()], axis=along, dtype=dtype)
    if along:
        return x.with_values(values)
    if not axis:
        return type(x)(values, join_sequences([part.lod for part in parts.values()]))
    # Put the sequences that are to be joined side by side, and drop the offsets between them.
    joined = join_sequences([LoD(*part.lod.levels[axis - 1 :]) for part in parts.values()])
    dealt, sources = take_sequences(joined, np.arange(len(joined)).reshape(len(parts), -1).T.ravel())
    lod = LoD(*x.lod.levels[: axis - 1], dealt.levels[0][:: len(parts)], *dealt.levels[1:])
    return type(x)(rows.gather(values, sources), lod)


def as_ragged(name: str, operand: Any, x_name: str, x: Base) -> Base:
    """A `Ragged` as it is, and a plain (sequences, steps, ...) array as one whose lengths are all alike."""
    array = on_device_of(name, operand, x_name, x)
    if isinstance(operand, Base):
        return operand
    outer = x.lod.levels[:-1]
    if array.ndim != x.values.ndim + 1 or (outer and len(array) != len(x.lengths)):
        wanted = ", ".join(["sequences", "steps", *map(str, x.values.shape[1:])])
        raise ValueError(f"{name} must be a Ragged or have shape ({wanted}), not {array.shape}")
    count, steps, *features = array.shape
    with device_of(array):
        return Base(array.reshape(count * steps, *features), LoD(*outer, offsets_of(np.full(count, steps))))
