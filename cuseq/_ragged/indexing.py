"""Reading and writing through `x[...]`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuseq._device import Array, common_device, device_of, is_array
from cuseq._layout.integers import integers, offsets_of
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._layout.selection import take_sequences
from cuseq._ops import rows, segment
from cuseq._ragged.axes import check_same_sequences, outer_levels
from cuseq._ragged.base import Base
from cuseq._ragged.broadcasting import is_scalar, lined_up, on_device_of
from cuseq._ragged.locating import EVERYTHING, Found, checked_part, clamped, is_everything, locate, places_in, rows_at


class Indexing(Base):
    def __getitem__(self, key: Any) -> Any:
        """Index as NumPy does, an axis at a time, or by a `Ragged` of booleans or of places in each sequence.

        A range of sequences is a view. A mask or an index on a GPU costs one wait.
        """
        values, found = _resolve(self, key)
        picked = rows.gather(values, found.rows) if hasattr(found.rows, "ndim") else values[found.rows]
        return picked if found.lod is None else type(self)(picked, found.lod)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Write to what `x[key]` would read. `value` broadcasts against that."""
        values, found = _resolve(self, key, writing=True)
        with device_of(values) as device:
            if found.lod is not None:
                shape = (int(found.lod.offsets[-1]), *values.shape[1:])
                selection = Base(device.xp.broadcast_to(device.empty((), bool), shape), found.lod)
                value = lined_up("value", value, "the selection", selection)
            elif isinstance(value, Base):
                raise TypeError("value is a Ragged, but the selection is a plain array")
            elif not is_scalar(value):
                value = on_device_of("value", value, "x", self)
            if is_array(value) and device_of(value) is device and device.xp.may_share_memory(value, values):
                value = value.copy()  # CuPy's threads would race
            values[found.rows] = value
            if values.size and not device.xp.may_share_memory(values, self.values):
                # A mask picked single numbers, from values too strided to be seen flat without a copy.
                self.values[...] = values.reshape(self.values.shape)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def _resolve(x: Base, key: Any, writing: bool = False) -> tuple[Array, Found]:
    """The values with their features indexed, and the rows of those that the key picks."""
    key = key if isinstance(key, tuple) else (key,)
    if key and isinstance(key[0], Base):
        values, found = _by_ragged(x, key[0])
        features = _spelled_out(key[1:], values.ndim - 1)
    else:
        ragged_axes = len(x.lod.levels) + 1
        parts = _spelled_out(key, x.ndim)
        if any(part is None for part in parts[:ragged_axes]):
            raise IndexError(f"a new axis must come after axis {ragged_axes - 1}, among the features")
        _check_arrays(parts, ragged_axes)
        values, found, features = x.values, locate(x.lod, parts[:ragged_axes]), parts[ragged_axes:]
    if writing and any(isinstance(part, np.ndarray) for part in features):
        raise IndexError("features can be written through integers and slices, but not through an array")
    return values if all(map(is_everything, features)) else _features(values, features), found


def _spelled_out(parts: tuple[Any, ...], ndim: int) -> list[Any]:
    """A checked index for each axis, and None for each new one."""
    if any(isinstance(part, Base) for part in parts):
        raise IndexError("a Ragged index must come first, as in x[mask]")
    given = [part if part is None or part is ... else checked_part(part) for part in parts]
    gaps = [at for at, part in enumerate(given) if part is ...]
    spare = ndim - sum(part is not None for part in given) + len(gaps)
    if len(gaps) > 1 or spare < 0:
        raise IndexError("an index can have only one ellipsis" if spare >= 0 else f"too many indices for {ndim} axes")
    at = gaps[0] if gaps else len(given)
    return [*given[:at], *[EVERYTHING] * spare, *given[at + 1 :]]


def _check_arrays(parts: list[Any], ragged_axes: int) -> None:
    """NumPy pairs index arrays up. That has a meaning here for sequences and places in them."""
    arrays = [axis for axis, part in enumerate(parts) if isinstance(part, np.ndarray)]
    outermost = next((axis for axis, part in enumerate(parts) if not isinstance(part, int)), 0)
    if len(arrays) > 1 and (arrays != [outermost, outermost + 1] or arrays[1] >= ragged_axes):
        raise IndexError("two index arrays must pair sequences with places in them; else index one axis at a time")


def _features(values: Array, parts: list[Any]) -> Array:
    axis = 1
    with device_of(values):
        for part in parts:
            if isinstance(part, slice):
                checked: Any = clamped(part, values.shape[axis])
            else:
                checked = part if part is None else places_in(part, values.shape[axis], "features")
            values = values[(*[EVERYTHING] * axis, checked)]
            axis += not isinstance(part, int)
    return values


def _by_ragged(x: Base, key: Base) -> tuple[Array, Found]:
    if key.device != "cpu":
        common_device(x=x.values, index=key.values)
    if key.dtype == bool:
        return _by_mask(x, key)
    if key.dtype.kind not in "iu" or key.values.ndim != 1:
        raise IndexError(
            "a Ragged index holds booleans, or one integer a row, "
            f"but this has {key.dtype} rows of shape {key.values.shape[1:]}"
        )
    check_same_sequences("x", x.lod, "index", key.lod)
    return x.values, Found(rows_at(x.lod, checked_part(key.values), key.lengths), key.lod)


def _by_mask(x: Base, mask: Base) -> tuple[Array, Found]:
    depth, levels, covered = len(mask.lod.levels), x.lod.levels, mask.values.shape[1:]
    check_same_offsets("x", outer_levels(x.lod, depth), "mask", mask.lod)
    if covered != (x.values.shape[1 : 1 + len(covered)] if depth == len(levels) else ()):
        raise IndexError(f"mask has rows of shape {covered}, but x of {x.values.shape[1:]}; try mask[..., 0]")
    values, flags, lod = x.values, mask.values, mask.lod
    if covered:  # as in NumPy, the axes that a mask covers become one
        with device_of(values):
            values = values.reshape(flags.size, *values.shape[flags.ndim :])
            flags, lod = flags.reshape(-1), LoD(lod.offsets * math.prod(covered))
    places, counts = segment.compress(flags, lod)
    kept = [*levels[: depth - 1], offsets_of(counts)]
    if depth < len(levels):
        inner, places = take_sequences(LoD(*levels[depth:]), integers("mask", places))
        kept += inner.levels
    return values, Found(places, LoD(*kept))
