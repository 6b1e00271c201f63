"""`np.diff` and `np.roll`, which pair each row with another row of the same sequence."""

import operator
from typing import Any

import numpy as np

from cuseq._device import Array, device_of
from cuseq._interop import times
from cuseq._layout.integers import offsets_of, whole_number
from cuseq._layout.lod import LoD, derived, longest_of
from cuseq._ops import segment
from cuseq._ragged.elementwise import elementwise, is_scalar
from cuseq._ragged.indexing import get_item
from cuseq._ragged.joining import as_sequences, concatenate
from cuseq._ragged.sequences import Sequences, values_axis

_ABSENT: Any = object()


def diff(a: Sequences, n: int = 1, axis: int = -1, prepend: Any = _ABSENT, append: Any = _ABSENT) -> Sequences:
    """Along the sequence axis, each sequence becomes `n` rows shorter, or empty."""
    n = whole_number("n", n)
    along = values_axis(a, axis, "diff")
    if not n:
        return a
    named = {"prepend": prepend, "a": a, "append": append}
    parts = [_joinable(name, part, a, along) for name, part in named.items() if part is not _ABSENT]
    x = concatenate(parts, axis) if len(parts) > 1 else a
    if _might_overflow(x.values, n):
        return _checked_diff(x, n, along)
    if along:
        with device_of(x.values) as device, np.errstate(all="ignore"):
            return x.with_values(device.xp.diff(x.values, n, along))
    values, lod = x.values, x.lod
    for _ in range(min(n, longest_of(lod) + 1)):
        shorter = _a_row_shorter(lod)
        values = segment.diff(values, lod, shorter)
        lod = shorter
    return Sequences(values, lod)


def roll(a: Sequences, shift: Any, axis: Any = None) -> Sequences:
    """As in NumPy, shifts along the same axis are added together, and `axis=None` rolls the flattened values."""
    values = a.values
    with device_of(values) as device:
        for each_shift, each_axis in np.broadcast(np.array(shift, object), np.array(axis, object)):
            distance = _checked_shift(each_shift)
            along = None if each_axis is None else values_axis(a, each_axis, "roll")
            values = segment.roll(values, a.lod, distance) if along == 0 else device.xp.roll(values, distance, along)
    return a.with_values(values)


def _might_overflow(values: Array, n: int) -> bool:
    """Each round of differences can double the largest time."""
    return times.holds_times(values) and times.magnitude(times.counts_of(values)) > times.LARGEST >> n


def _checked_diff(x: Sequences, n: int, along: int) -> Sequences:
    """The same differences through `np.subtract`, which raises if one does not fit."""
    before = [slice(None)] * (x.depth + along)
    length = x.values.shape[along] if along else longest_of(x.lod)
    for _ in range(min(n, length + 1)):
        later = get_item(x, (*before, slice(1, None)))
        earlier = get_item(x, (*before, slice(-1)))
        x = elementwise(np.subtract, (later, earlier))
    return x


def _a_row_shorter(lod: LoD) -> LoD:
    return derived(lod, "a row shorter", lambda: LoD(*lod.levels[:-1], offsets_of(np.maximum(lod.lengths - 1, 0))))


def _joinable(name: str, part: Any, x: Sequences, along: int) -> Any:
    """A scalar becomes one more row in each sequence of `x`, or one more feature in each row."""
    if not is_scalar(part):
        return as_sequences(name, part, "a", x)
    shape = list(x.values.shape)
    shape[along] = 1
    with device_of(x.values) as device:
        one = device.upload(np.array([part]))
        if along:
            return x.with_values(device.xp.broadcast_to(one, shape))
        return device.xp.broadcast_to(one, (len(x.lod.lengths), *shape))


def _checked_shift(shift: Any) -> int:
    try:
        distance = operator.index(shift)
    except TypeError:
        raise TypeError(f"shift must be an integer, not {type(shift).__name__}") from None
    if abs(distance) >= 2**63:
        raise ValueError(f"shift must fit in 64 bits, but is {distance}")
    return distance
