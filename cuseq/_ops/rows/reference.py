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
    out[index] = array.copy() if np.may_share_memory(array, out) else array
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
    shape = (len(lod.lengths), width, *array.shape[1:])
    if len(array) == len(lod.lengths) * width:
        return array.copy().reshape(shape)
    is_zero = not array.dtype.hasobject and is_all_zero_bytes(fill)  # zeroed pages cost nothing until they are written
    padded = np.zeros(shape, array.dtype) if is_zero else np.full(shape, fill, array.dtype)
    padded.reshape(shape[0] * width, *shape[2:])[_padded_positions(lod, width, left)] = array
    return padded


def is_all_zero_bytes(fill: Array) -> bool:
    return not any(np.asarray(fill).tobytes())


def unpad(padded: Array, lod: LoD, left: bool = False) -> Array:
    count, width, *row_shape = padded.shape
    if lod.offsets[-1] == count * width:
        return padded.copy().reshape(count * width, *row_shape)
    positions = _padded_positions(lod, width, left)
    if not padded.flags.c_contiguous:
        return padded[np.divmod(positions, width)]
    return gather(padded.reshape(count * width, *row_shape), positions)


def number_rows(lod: LoD, by_place: bool) -> Array:
    if by_place:
        return ranges(0, lod.lengths)
    if lod.offsets[-1] > 16 * len(lod.lengths):
        return np.arange(len(lod.lengths)).repeat(lod.lengths)
    # `repeat` is slow for short sequences. Count the sequences that have ended instead.
    ended = np.zeros(lod.offsets[-1] + 1, np.int64)
    np.add.at(ended, lod.offsets[1:], 1)
    return ended.cumsum(out=ended)[:-1]


def _padded_positions(lod: LoD, width: int, left: bool) -> Array:
    """Where the rows are in the flattened padded array."""
    starts = np.arange(len(lod.lengths)) * width
    return ranges(starts + width - lod.lengths if left else starts, lod.lengths)
