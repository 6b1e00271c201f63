"""Reading and writing through `x[...]`."""

import math
import operator
from types import EllipsisType
from typing import Any, Protocol, SupportsIndex, TypeAlias

import numpy as np

from cuseq._device import CPU, Array, common_device, device_of, is_array
from cuseq._device.dtypes import is_untyped
from cuseq._device.find import may_overlap
from cuseq._interop import strings, times
from cuseq._interop.foreign import to_numpy
from cuseq._layout.integers import integers, offsets_of
from cuseq._layout.lod import LoD, check_rows, check_same_offsets
from cuseq._layout.selection import check_same_sequences, outer_levels, sliced_levels, take_sequences
from cuseq._ops import rows, segment
from cuseq._ragged.elementwise import is_scalar, lined_up, on_device_of
from cuseq._ragged.locating import (
    EVERYTHING,
    Found,
    checked_part,
    checked_positions,
    clamped,
    is_everything,
    locate,
    rows_at,
    unpaired_arrays,
)
from cuseq._ragged.sequences import Sequences


class _IndexArray(Protocol):
    """An array of any library, or a `Ragged`."""

    def __array__(self) -> Any: ...

    def __len__(self) -> int: ...


# For type checkers. After an integer index, whether the result is ragged depends on the levels, which they cannot see.
KeepsSequences: TypeAlias = (
    slice | list[Any] | range | _IndexArray | EllipsisType | tuple[slice | EllipsisType | None, ...]
)
AnyIndex: TypeAlias = int | np.integer[Any] | tuple[Any, ...]


def get_item(x: Sequences, key: Any) -> Any:
    """`x[key]`."""
    check_rows("values", len(x.values), x.lod)  # the caller may have reshaped them in place
    values, found = _picked_by(x, key, writing=False)
    picked = rows.gather(values, found.rows) if hasattr(found.rows, "ndim") else values[found.rows]
    return picked if found.lod is None else Sequences(picked, found.lod)


def get_sequence(values: Array, lod: LoD, index: SupportsIndex) -> Any:
    """`x[index]`, several times as fast as `get_item`, since a loop over the sequences calls it for each."""
    check_rows("values", len(values), lod)
    levels = lod.levels
    count = len(levels[0]) - 1
    at = operator.index(index)
    if not -count <= at < count:
        raise IndexError(f"index {at} is out of range for {count} sequences")
    at %= count
    entries = slice(levels[0].item(at), levels[0].item(at + 1))
    if len(levels) == 1:
        return values[entries]
    entries, inner = sliced_levels(levels[1:], entries)
    return Sequences(values[entries], inner)


def set_item(x: Sequences, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    check_rows("values", len(x.values), x.lod)
    values, found = _picked_by(x, key, writing=True)
    if isinstance(value, list | tuple) and values.dtype.kind in "iu":
        to_numpy("value", value, as_values=True, dtype=values.dtype)  # raises, as NumPy does, if one does not fit
    with device_of(values) as device:
        if found.lod is not None:
            shape = (int(found.lod.offsets[-1]), *values.shape[1:])
            selection = Sequences(device.xp.broadcast_to(device.empty((), bool), shape), found.lod)
            value = lined_up("value", value, "the selection", selection)
        elif isinstance(value, Sequences):
            raise TypeError("value is a Ragged, but the selection is a plain array")
        elif not is_scalar(value):
            value = on_device_of("value", value, "x", x.values)
        if is_array(value) and may_overlap(value, values):
            value = value.copy()  # CuPy's threads would race
        strings.check_width("value", value, values.dtype)
        values[found.rows] = times.cast(value, values.dtype)
        if values.size and not may_overlap(values, x.values):
            # A mask selected single values, and flattening the strided values for it made a copy, so write that back.
            x.values[...] = values.reshape(x.values.shape)


def _picked_by(x: Sequences, key: Any, writing: bool) -> tuple[Array, Found]:
    """Return the values with their feature axes already indexed, and the rows that the key selects from them."""
    key = key if isinstance(key, tuple) else (key,)
    if key and isinstance(key[0], Sequences):
        values, found = _by_ragged(x, key[0])
        features = _expanded(key[1:], values.ndim - 1)
    else:
        ragged_axes = x.depth + 1
        parts = _expanded(key, x.ndim)
        if any(part is None for part in parts[:ragged_axes]):
            raise IndexError(f"a new axis must come after axis {ragged_axes - 1}, among the features")
        _check_arrays(parts, ragged_axes)
        values = x.values
        found = locate(x.lod, parts[:ragged_axes])
        features = parts[ragged_axes:]
    if writing and any(isinstance(part, np.ndarray) for part in features):
        raise IndexError("features can be written through integers and slices, but not through an array")
    return values if all(map(is_everything, features)) else _features(values, features), found


def _expanded(parts: tuple[Any, ...], ndim: int) -> list[Any]:
    """Expand the ellipsis, to return a checked index for each axis and None for each new axis."""
    if any(isinstance(part, Sequences) for part in parts):
        raise IndexError("a Ragged index must come first, as in x[mask]")
    given = [part if part is None or part is ... else checked_part(part) for part in parts]
    gaps = [at for at, part in enumerate(given) if part is ...]
    spare = ndim - sum(part is not None for part in given) + len(gaps)
    if len(gaps) > 1 or spare < 0:
        raise IndexError("an index can have only one ellipsis" if spare >= 0 else f"too many indices for {ndim} axes")
    at = gaps[0] if gaps else len(given)
    return [*given[:at], *[EVERYTHING] * spare, *given[at + 1 :]]


def _check_arrays(parts: list[Any], ragged_axes: int) -> None:
    """NumPy pairs up several index arrays. We support that only for sequences and positions in them."""
    arrays = [axis for axis, part in enumerate(parts) if isinstance(part, np.ndarray)]
    outermost = next((axis for axis, part in enumerate(parts) if not isinstance(part, int)), 0)
    if len(arrays) > 1 and (arrays != [outermost, outermost + 1] or arrays[1] >= ragged_axes):
        raise unpaired_arrays()


def _features(values: Array, parts: list[Any]) -> Array:
    axis = 1
    with device_of(values):
        for part in parts:
            if isinstance(part, slice):
                checked: Any = clamped(part, values.shape[axis])
            else:
                checked = part if part is None else checked_positions(part, values.shape[axis], "features")
            values = values[(*[EVERYTHING] * axis, checked)]
            axis += not isinstance(part, int)
    return values


def _by_ragged(x: Sequences, key: Sequences) -> tuple[Array, Found]:
    if device_of(key.values) is not CPU:
        common_device(x=x.values, index=key.values)
    if is_untyped(key.values):
        key = Sequences(np.empty(key.values.shape, np.int64), key.lod)
    if key.dtype == bool:
        return _by_mask(x, key)
    if key.dtype.kind not in "iu" or key.values.ndim != 1:
        raise IndexError(
            "a Ragged index must hold booleans, or one integer per row, "
            f"but this has {key.dtype} rows of shape {key.values.shape[1:]}"
        )
    check_same_sequences("x", x.lod, "index", key.lod)
    return x.values, Found(rows_at(x.lod, checked_part(key.values), key.lod.lengths), key.lod)


def _by_mask(x: Sequences, mask: Sequences) -> tuple[Array, Found]:
    depth = mask.depth
    levels = x.lod.levels
    covered = mask.values.shape[1:]
    check_same_offsets("x", outer_levels(x.lod, depth), "mask", mask.lod)
    if covered != (x.values.shape[1 : 1 + len(covered)] if depth == len(levels) else ()):
        raise IndexError(f"mask has rows of shape {covered}, but x of {x.values.shape[1:]}; try mask[..., 0]")
    values, flags, lod = x.values, mask.values, mask.lod
    if covered:  # as in NumPy, the axes that a mask covers are flattened into one
        with device_of(values):
            values = values.reshape(flags.size, *values.shape[flags.ndim :])
            flags = flags.reshape(-1)
            lod = LoD(lod.offsets * math.prod(covered))
    indices, counts = segment.compress(flags, lod)
    kept = [*levels[: depth - 1], offsets_of(counts)]
    if depth < len(levels):
        inner, indices = take_sequences(LoD(*levels[depth:]), integers("mask", indices))
        kept += inner.levels
    return values, Found(indices, LoD(*kept))
