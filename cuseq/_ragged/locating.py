"""Which rows an index picks, and the offsets of what it leaves. This is all host work."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuseq._layout.integers import Integers, first, on_host, ranges
from cuseq._layout.lod import LoD

# An index for one axis. An array is one-dimensional, of integers or booleans.
Part: TypeAlias = "int | slice | np.ndarray[Any, Any]"
EVERYTHING = slice(None)


class Found(NamedTuple):
    rows: Any  # an int, a slice, or an array of row numbers
    lod: LoD | None  # None where no ragged axis is left


def checked_part(part: Any) -> Part:
    """An index for one axis, on the host. One that is on a GPU costs a wait."""
    if type(part) is int:
        return part
    if isinstance(part, slice):
        try:
            return slice(*(end if end is None else operator.index(end) for end in (part.start, part.stop, part.step)))
        except TypeError:
            raise TypeError("the bounds of a slice must be integers or None, the same for every sequence") from None
    array = on_host("an index", part)
    if array.ndim == 1 and not array.size and array.dtype != bool:
        return array.astype(np.int64)
    if array.dtype.kind not in ("biu" if array.ndim else "iu") or array.ndim > 1:
        raise IndexError(
            "an index must be an integer, a slice, or a one-dimensional array of integers or booleans, "
            f"not {f'{array.dtype} of shape {array.shape}' if array.ndim else repr(part)}"
        )
    if array.dtype == np.uint64 and array.max() >= 2**63:
        raise IndexError(f"index {array.max()} is out of range")
    return int(array) if not array.ndim else array if array.dtype == bool else array.astype(np.int64, copy=False)


def places_in(part: Any, size: int, what: str) -> Any:
    """An int or an array as places from 0 among `size` of `what`. Unlike CuPy, this never wraps a bad index round."""
    if isinstance(part, int):
        low = high = part
    elif part.dtype == bool:
        if len(part) != size:
            raise IndexError(f"the mask has {len(part)} entries, but there are {size} {what}")
        return np.flatnonzero(part)
    elif not part.size:
        return part
    else:
        low, high = part.min(), part.max()
    if low < -size or high >= size:
        raise IndexError(f"index {high if high >= size else low} is out of range for {size} {what}")
    return part % size if low < 0 else part


def clamped(part: slice, size: int) -> slice:
    """The same slice of up to `size` entries, in numbers that cannot overflow."""
    ends = part.start, part.stop, part.step
    return slice(*(end if end is None else max(-size - 1, min(end, size + 1)) for end in ends))


def rows_at(lod: LoD, places: Any, counts: Integers) -> Integers:
    """The rows at these places, of which `counts[i]` lie in sequence `i`."""
    owners = np.arange(len(counts)).repeat(counts)
    return lod.offsets[owners] + _places_in_each(places, lod.lengths[owners], owners)


def locate(lod: LoD, parts: Sequence[Part]) -> Found:
    """Apply an index to each level and to the rows. Rows that lie together come as a slice, and so as a view."""
    if all(is_everything(part) for part in parts):
        return Found(EVERYTHING, lod)
    numbers, kept = _pick(range(len(lod)), parts[0], "sequences"), not isinstance(parts[0], int)
    levels: list[Integers] = []
    for axis, (offsets, part) in enumerate(zip(lod.levels, parts[1:], strict=True)):
        if not kept:
            entries = range(offsets[numbers[0]], offsets[numbers[0] + 1])
            numbers, kept = _pick(entries, part, f"entries of sequence {numbers[0]}"), not isinstance(part, int)
        elif isinstance(numbers, range) and is_everything(part):
            edges = offsets[numbers.start : numbers.stop + 1]
            levels.append(edges[1:] - edges[:-1])
            numbers = range(edges[0], edges[-1])
        else:
            paired = isinstance(part, np.ndarray) and isinstance(parts[axis], np.ndarray) and not levels
            numbers, counts = _pick_in_each(offsets, _listed(numbers), part, paired)
            levels += [] if counts is None else [counts]
    rows = numbers[0] if not kept else slice(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
    return Found(rows, LoD.from_lengths(*levels) if levels else None)


def is_everything(part: Any) -> bool:
    return isinstance(part, slice) and part == EVERYTHING


def _listed(numbers: Any) -> Integers:
    return np.arange(numbers.start, numbers.stop, numbers.step) if isinstance(numbers, range) else numbers


def _pick(entries: range, part: Part, what: str) -> Any:
    """Some of one list of entries: a range if they lie together, or else an array."""
    if isinstance(part, slice):
        picked = entries[part]
        if len(picked) > 1:
            return picked if picked.step == 1 else _listed(picked)
        return range(picked[0], picked[0] + 1) if picked else entries[:0]
    places = entries.start + places_in(part, len(entries), what)
    return range(places, places + 1) if isinstance(part, int) else places


def _pick_in_each(offsets: Integers, numbers: Integers, part: Part, paired: bool) -> tuple[Integers, Integers | None]:
    """The entries picked in each of these sequences, and how many in each, unless the axis goes."""
    starts = offsets[numbers]
    lengths = offsets[1:][numbers] - starts
    if isinstance(part, slice):
        firsts, counts, step = _sliced(part, lengths)
        return ranges(starts + firsts, counts, step), counts
    if isinstance(part, np.ndarray) and part.dtype == bool:
        raise IndexError("a mask inside sequences must be a Ragged with their offsets")
    if isinstance(part, int) or paired:
        if not isinstance(part, int) and len(part) != len(numbers):
            raise IndexError(f"the index arrays have {len(numbers)} and {len(part)} entries, and so do not pair up")
        return starts + _places_in_each(part, lengths, numbers), None
    owners = np.arange(len(numbers)).repeat(len(part))
    places = _places_in_each(np.tile(part, len(numbers)), lengths[owners], numbers[owners])
    return starts[owners] + places, np.full(len(numbers), len(part))


def _places_in_each(places: Any, lengths: Integers, numbers: Any) -> Integers:
    """Places from 0, each in the sequence with that length and that number."""
    outside = (places < -lengths) | (places >= lengths)
    if outside.any():
        at = first(outside)
        place = places if isinstance(places, int) else places[at]
        raise IndexError(f"index {place} is out of range for sequence {numbers[at]}, which has length {lengths[at]}")
    return places + lengths * (places < 0)


def _sliced(part: slice, lengths: Integers) -> tuple[Any, Integers, int]:
    """`slice.indices` for many lengths at once: where each starts, how many it takes, and the step."""
    part = clamped(part, int(lengths.max(initial=0)))
    step = part.indices(0)[2]
    low, high = (0, lengths) if step > 0 else (-1, lengths - 1)

    def end(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        return np.maximum(lengths + bound, low) if bound < 0 else np.minimum(bound, high)

    start, stop = end(part.start, low if step > 0 else high), end(part.stop, high if step > 0 else low)
    span = np.maximum(stop - start if step > 0 else start - stop, 0)
    return start, span if abs(step) == 1 else -(-span // abs(step)), step
