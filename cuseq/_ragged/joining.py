"""`np.concatenate`, along any axis."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cuseq._device import device_of
from cuseq._device.dtypes import is_untyped, unknowns
from cuseq._interop import times
from cuseq._layout.integers import offsets_of
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._layout.selection import check_same_sequences, join_sequences, outer_levels, take_sequences
from cuseq._ops import rows
from cuseq._ragged.elementwise import on_device_of
from cuseq._ragged.promotion import joinable
from cuseq._ragged.sequences import Sequences, axis_number


def concatenate(arrays: Iterable[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    """Append sequences, rows or features. Some of the arrays may be plain, of shape (sequences, steps, ...)."""
    named = {f"array {n}": array for n, array in enumerate(arrays)}
    ragged = [(name, array) for name, array in named.items() if isinstance(array, Sequences)]
    x_name, x = min(ragged, key=lambda pair: unknowns(pair[1].values))
    parts = _typed_alike({name: as_sequences(name, array, x_name, x) for name, array in named.items()})
    x = Sequences(parts[x_name].values, x.lod)
    axis = axis_number(x, axis)
    levels = x.depth
    along = max(axis - levels, 0)
    for name, part in parts.items():
        if along or part.depth != levels:
            check_same_offsets(x_name, x.lod, name, part.lod)
        elif axis:
            check_same_sequences(x_name, outer_levels(x.lod, axis), name, outer_levels(part.lod, axis))
        ours, theirs = x.values.shape, part.values.shape
        if len(ours) != len(theirs) or any(ours[at] != theirs[at] for at in range(1, len(ours)) if at != along):
            raise ValueError(f"{x_name} has rows of shape {ours[1:]}, but {name} of {theirs[1:]}")
    with device_of(x.values) as device:
        flat = [part.values for part in parts.values()]
        values = times.zoned_like(device.xp.concatenate(joinable(flat, dtype), axis=along, dtype=dtype), flat)
    if along:
        return Sequences(values, x.lod)
    if not axis:
        return Sequences(values, join_sequences([part.lod for part in parts.values()]))
    # Interleave the parts so that corresponding sequences are adjacent, and then drop the offsets between those.
    joined = join_sequences([LoD(*part.lod.levels[axis - 1 :]) for part in parts.values()])
    interleaved, sources = take_sequences(joined, np.arange(len(joined)).reshape(len(parts), -1).T.ravel())
    lod = LoD(*x.lod.levels[: axis - 1], interleaved.levels[0][:: len(parts)], *interleaved.levels[1:])
    return Sequences(rows.gather(values, sources), lod)


def as_sequences(name: str, operand: Any, x_name: str, x: Sequences) -> Sequences:
    """Read a plain (sequences, steps, ...) array as sequences of equal lengths. Return `Sequences` unchanged."""
    array = on_device_of(name, operand, x_name, x.values)
    if isinstance(operand, Sequences):
        return operand
    outer = x.lod.levels[:-1]
    if array.ndim != x.values.ndim + 1 or (outer and len(array) != len(x.lod.lengths)):
        wanted = ", ".join(["sequences", "steps", *map(str, x.values.shape[1:])])
        raise ValueError(f"{name} must be a Ragged or have shape ({wanted}), not {array.shape}")
    count, steps, *features = array.shape
    with device_of(array):
        values = array.reshape(count * steps, *features)
    return Sequences(values, LoD(*outer, offsets_of(np.full(count, steps))))


def _typed_alike(parts: dict[str, Sequences]) -> dict[str, Sequences]:
    """Give each empty float64 part the dtype of another, and its feature shape if it has none."""
    model = min((part.values for part in parts.values()), key=unknowns)

    def typed(part: Sequences) -> Sequences:
        shape = (0, *model.shape[1:]) if part.values.ndim == 1 else part.values.shape
        with device_of(model) as device:
            return Sequences(device.empty(shape, model.dtype), part.lod)

    return {name: typed(part) if is_untyped(part.values) else part for name, part in parts.items()}
