from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import first, largest, ranges
from cuseq._layout.lod import LoD


def gather(array: Array, index: Array) -> Array:
    """`out[i] = array[index[i]]`."""
    # `take` is faster, but would first copy all of a strided array.
    return array.take(index, axis=0) if array.flags.c_contiguous else array[index]


def scatter(array: Array, index: Array, out: Array) -> Array:
    """`out[index[i]] = array[i]`."""
    if np.may_share_memory(array, out):
        array = array.copy()
    plain = array.dtype == out.dtype and not array.dtype.hasobject
    if plain and array.ndim > 1 and array.size and array.flags.c_contiguous and out.flags.c_contiguous:
        _whole_rows(out)[index] = _whole_rows(array)
    else:
        out[index] = array
    return out


def check_index(index: Array, bound: int, name: str, unique: bool = False) -> None:
    """Raise unless every entry of a 1-D integer array is in `range(bound)` and, if `unique`, occurs once."""
    # Seen as unsigned, a negative entry is too large, so one pass finds both faults.
    if len(index) and largest(index.astype(np.int64, copy=False).view(np.uint64)) >= bound:
        at = first((index < 0) | (index >= bound))
        raise IndexError(f"{name}[{at}] is {index[at]}, but must be at least 0 and below {bound}")
    if unique:
        seen = np.zeros(bound, bool)
        seen[index] = True
        if np.count_nonzero(seen) < len(index):
            values, counts = np.unique(index, return_counts=True)
            raise ValueError(f"{name} must have no duplicates, but holds {values[first(counts > 1)]} more than once")


def to_time_major(array: Array, lod: LoD, reverse: bool) -> Array:
    return gather(array, lod.plan(reverse).row_index)


def from_time_major(array: Array, lod: LoD, reverse: bool) -> Array:
    return scatter(array, lod.plan(reverse).row_index, np.empty(array.shape, array.dtype))


def pad(array: Array, lod: LoD, width: int, fill: Array, left: bool = False) -> Array:
    """(sequences, width, ...), with `fill`, a NumPy scalar of the array's dtype, after or before each sequence."""
    shape = (len(lod.lengths) * width, *array.shape[1:])
    if len(array) == shape[0]:
        return array.copy().reshape(len(lod.lengths), width, *array.shape[1:])
    padded = filled(shape, array.dtype, fill)
    scatter(array, _padded_positions(lod, width, left, by_mask=array.ndim == 1), padded)
    return padded.reshape(len(lod.lengths), width, *array.shape[1:])


def filled(shape: tuple[int, ...], dtype: np.dtype[Any], fill: Array) -> Array:
    """`np.full`, but with zeroed pages where they will do: those cost nothing until they are written."""
    is_zero = not dtype.hasobject and is_all_zero_bytes(fill)
    return np.zeros(shape, dtype) if is_zero else np.full(shape, fill, dtype)


def is_all_zero_bytes(fill: Array) -> bool:
    return not any(np.asarray(fill).tobytes())


def unpad(padded: Array, lod: LoD, left: bool = False) -> Array:
    count, width, *row_shape = padded.shape
    if lod.offsets[-1] == count * width:
        return padded.copy().reshape(count * width, *row_shape)
    if not padded.flags.c_contiguous:
        return padded[np.divmod(_padded_positions(lod, width, left), width)]
    flat = padded.reshape(count * width, *row_shape)
    positions = _padded_positions(lod, width, left, by_mask=not row_shape)
    return flat[positions] if positions.dtype == bool else gather(flat, positions)


def number_rows(lod: LoD, by_place: bool) -> Array:
    if by_place:
        return ranges(0, lod.lengths)
    if lod.offsets[-1] > 16 * len(lod.lengths):
        return np.arange(len(lod.lengths)).repeat(lod.lengths)
    # `repeat` is slow for short sequences. Count the sequences that have ended instead.
    ended = np.zeros(lod.offsets[-1] + 1, np.int64)
    np.add.at(ended, lod.offsets[1:], 1)
    return ended.cumsum(out=ended)[:-1]


def _whole_rows(array: Array) -> Array:
    """A view with each row as one item, which NumPy copies much faster than a short run of numbers."""
    return array.reshape(len(array), -1).view(f"V{array.nbytes // len(array)}")[:, 0]


def _padded_positions(lod: LoD, width: int, left: bool, by_mask: bool = False) -> Array:
    """Where the rows are in the flattened padded array. For scalar rows a mask is faster, unless most is padding."""
    if by_mask and len(lod.lengths) * width < 8 * lod.offsets[-1]:
        steps = np.arange(width, dtype=np.min_scalar_type(width))
        return ((steps[::-1] if left else steps) < lod.lengths.astype(steps.dtype)[:, None]).ravel()
    starts = np.arange(len(lod.lengths)) * width
    return ranges(starts + width - lod.lengths if left else starts, lod.lengths)
