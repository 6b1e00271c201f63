"""Finding the rows that an index selects, and the offsets of the result. All of this runs on the host."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuseq._interop.foreign import on_host
from cuseq._layout.integers import Integers, ceil_div, first, ranges
from cuseq._layout.lod import LoD

# An index for one axis. An array is one-dimensional, of integers or booleans.
Part: TypeAlias = "int | slice | np.ndarray[Any, Any]"
EVERYTHING = slice(None)


class Found(NamedTuple):
    rows: Any  # an int, a slice, or an array of row indices
    lod: LoD | None  # None where no ragged axis is left


def checked_part(part: Any) -> Part:
    """Check the index for one axis, and return it on the host. An index on a GPU costs one synchronisation."""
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
    if not array.ndim:
        return int(array)
    return array if array.dtype == bool else array.astype(np.int64, copy=False)


def checked_positions(part: Any, size: int, what: str) -> Any:
    """Convert an index into `size` entries to non-negative positions. If it is out of range, raise: CuPy would wrap."""
    if isinstance(part, int):
        low = high = part
    elif part.dtype == bool:
        if len(part) != size:
            raise IndexError(f"the mask has {len(part)} entries, but there are {size} {what}")
        return np.flatnonzero(part)
    elif not part.size:
        return part
    else:
        low = part.min()
        high = part.max()
    if low < -size or high >= size:
        raise IndexError(f"index {high if high >= size else low} is out of range for {size} {what}")
    return part % size if low < 0 else part


def clamped(part: slice, size: int) -> slice:
    """An equivalent slice for up to `size` entries, whose bounds are too small to overflow int64."""
    ends = part.start, part.stop, part.step
    return slice(*(end if end is None else max(-size - 1, min(end, size + 1)) for end in ends))


def rows_at(lod: LoD, positions: Any, counts: Integers) -> Integers:
    """The row indices of these positions, of which `counts[i]` belong to sequence `i`."""
    owners = np.arange(len(counts)).repeat(counts)
    return lod.offsets[owners] + _checked_in_each(positions, lod.lengths[owners], owners)


def locate(lod: LoD, parts: Sequence[Part]) -> Found:
    """Apply an index to each level and to the rows. Contiguous rows are returned as a slice, which gives a view."""
    if all(is_everything(part) for part in parts):
        return Found(EVERYTHING, lod)
    check_no_mask_of_rows(lod, parts[0])
    indices = _pick(range(len(lod)), parts[0], "sequences")
    has_axis = not isinstance(parts[0], int)
    levels: list[Integers] = []
    for axis, (offsets, part) in enumerate(zip(lod.levels, parts[1:], strict=True)):
        if not has_axis:
            entries = range(offsets[indices[0]], offsets[indices[0] + 1])
            indices = _pick(entries, part, f"entries of sequence {indices[0]}")
            has_axis = not isinstance(part, int)
        elif isinstance(indices, range) and is_everything(part):
            edges = offsets[indices.start : indices.stop + 1]
            levels.append(edges[1:] - edges[:-1])
            indices = range(edges[0], edges[-1])
        else:
            paired = isinstance(part, np.ndarray) and isinstance(parts[axis], np.ndarray) and not levels
            indices, counts = _pick_in_each(offsets, _listed(indices), part, paired)
            levels += [] if counts is None else [counts]
    if not has_axis:
        rows = indices[0]
    elif isinstance(indices, range):
        rows = slice(indices.start, indices.stop)
    else:
        rows = indices
    return Found(rows, LoD.from_lengths(*levels) if levels else None)


def check_no_mask_of_rows(lod: LoD, outermost: Part) -> None:
    """A data frame takes a flat mask with one boolean per row, so this is a common slip."""
    if not isinstance(outermost, np.ndarray) or outermost.dtype != bool:
        return
    if len(outermost) != len(lod) and len(outermost) == lod.offsets[-1]:
        raise IndexError(
            f"the mask has {len(outermost)} entries, but there are {len(lod)} sequences; "
            "for one boolean per row, index with Ragged(mask, x.lod)"
        )


def unpaired_arrays() -> IndexError:
    return IndexError("two index arrays must pair sequences with positions in them; otherwise index one axis at a time")


def is_everything(part: Any) -> bool:
    return isinstance(part, slice) and part == EVERYTHING


def _listed(indices: Any) -> Integers:
    return np.arange(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices


def _pick(entries: range, part: Part, what: str) -> Any:
    """Select from a single list of entries. Return a range if the selection is contiguous, and otherwise an array."""
    if isinstance(part, slice):
        picked = entries[part]
        if len(picked) > 1:
            return picked if picked.step == 1 else _listed(picked)
        return range(picked[0], picked[0] + 1) if picked else entries[:0]
    positions = entries.start + checked_positions(part, len(entries), what)
    return range(positions, positions + 1) if isinstance(part, int) else positions


def _pick_in_each(offsets: Integers, indices: Integers, part: Part, paired: bool) -> tuple[Integers, Integers | None]:
    """Select from each of these sequences. Also return the count for each, or None if the index removes the axis."""
    starts = offsets[indices]
    lengths = offsets[1:][indices] - starts
    if isinstance(part, slice):
        firsts, counts, step = _sliced(part, lengths)
        return ranges(starts + firsts, counts, step), counts
    if isinstance(part, np.ndarray) and part.dtype == bool:
        raise IndexError("a mask inside sequences must be a Ragged with their offsets")
    if isinstance(part, int) or paired:
        if not isinstance(part, int) and len(part) != len(indices):
            raise IndexError(f"the index arrays have {len(indices)} and {len(part)} entries, and so do not pair up")
        return starts + _checked_in_each(part, lengths, indices), None
    owners = np.arange(len(indices)).repeat(len(part))
    positions = _checked_in_each(np.tile(part, len(indices)), lengths[owners], indices[owners])
    return starts[owners] + positions, np.full(len(indices), len(part))


def _checked_in_each(positions: Any, lengths: Integers, indices: Any) -> Integers:
    """Check each position against the length of its sequence, and make it non-negative. Errors name `indices`."""
    outside = (positions < -lengths) | (positions >= lengths)
    if outside.any():
        at = first(outside)
        position = positions if isinstance(positions, int) else positions[at]
        raise IndexError(f"index {position} is out of range for sequence {indices[at]}, which has length {lengths[at]}")
    return positions + lengths * (positions < 0)


def _sliced(part: slice, lengths: Integers) -> tuple[Any, Integers, int]:
    """`slice.indices` for many lengths at once. Return the starts, the counts and the step."""
    part = clamped(part, int(lengths.max(initial=0)))
    step = part.indices(0)[2]
    low, high = (0, lengths) if step > 0 else (-1, lengths - 1)

    def end(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        return np.maximum(lengths + bound, low) if bound < 0 else np.minimum(bound, high)

    start, stop = end(part.start, low if step > 0 else high), end(part.stop, high if step > 0 else low)
    span = np.maximum(stop - start if step > 0 else start - stop, 0)
    return start, span if abs(step) == 1 else ceil_div(span, abs(step)), step
