"""Reading and writing through `x[...]`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuseq._device import CPU, Array, common_device, device_of
from cuseq._layout.integers import integers, offsets_of
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._layout.selection import take_sequences
from cuseq._ops import rows, segment
from cuseq._ragged.base import Base
from cuseq._ragged.broadcasting import lined_up, on_device_of
from cuseq._ragged.locating import EVERYTHING, Found, checked_part, is_everything, locate, places_in, places_in_each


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
                blank = device.xp.broadcast_to(device.empty((), bool), (int(found.lod.offsets[-1]), *values.shape[1:]))
                value = lined_up("value", value, "the selection", Base(blank, found.lod))
            elif isinstance(value, Base):
                raise TypeError("value is a Ragged, but the selection is a plain array")
            elif not np.isscalar(value):
                value = on_device_of("value", value, "x", self)
            if device is not CPU and hasattr(value, "device") and not np.isscalar(value):
                value = value.copy()  # CuPy's scatter would race with a source that overlaps it
            if values.size and not device.xp.may_share_memory(values, self.values):
                # The mask picked single numbers, from values too strided to be seen flat.
                values[found.rows] = value
                self.values[...] = values.reshape(self.values.shape)
            else:
                values[found.rows] = value

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def _resolve(x: Base, key: Any, writing: bool = False) -> tuple[Array, Found]:
    """The values with their features indexed, and the rows of those that the key picks."""
    parts = key if isinstance(key, tuple) else (key,)
    if parts and isinstance(parts[0], Base):
        values, found = _by_ragged(x, parts[0])
        features = _spelled_out(parts[1:], values.ndim - 1)
    else:
        ragged_axes = len(x.lod.levels) + 1
        parts = _spelled_out(parts, x.ndim)
        if any(part is None for part in parts[:ragged_axes]):
            raise IndexError(f"a new axis must come after axis {ragged_axes - 1}, among the features")
        arrays = [axis for axis, part in enumerate(parts) if isinstance(part, np.ndarray)]
        if len(arrays) > 1 and (arrays != [arrays[0], arrays[0] + 1] or arrays[1] >= ragged_axes or any(
            not isinstance(part, int) for part in parts[: arrays[0]]
        )):  # fmt: skip
            raise IndexError("two index arrays must pair sequences with places in them; else index one axis at a time")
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


def _features(values: Array, parts: list[Any]) -> Array:
    axis = 1
    with device_of(values):
        for part in parts:
            checked = (
                part if part is None or isinstance(part, slice) else places_in(part, values.shape[axis], "features")
            )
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
    owners = np.arange(len(key.lengths)).repeat(key.lengths)
    places = places_in_each(checked_part(integers("index", key.values)), x.lengths[owners], owners)
    return x.values, Found(x.offsets[owners] + places, key.lod)


def _by_mask(x: Base, mask: Base) -> tuple[Array, Found]:
    depth, levels, covered = len(mask.lod.levels), x.lod.levels, mask.values.shape[1:]
    check_same_offsets("x", x.lod if depth >= len(levels) else LoD(*levels[:depth]), "mask", mask.lod)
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


def check_same_sequences(name: str, lod: LoD, other_name: str, other: LoD) -> None:
    """Raise unless the two differ in the lengths of their last level at most."""
    if len(lod.levels) != len(other.levels):
        check_same_offsets(name, lod, other_name, other)
    if len(lod.levels) > 1:
        check_same_offsets(name, LoD(*lod.levels[:-1]), other_name, LoD(*other.levels[:-1]))
    if len(lod) != len(other):
        raise ValueError(f"{name} has {len(lod)} sequences, but {other_name} has {len(other)}")
