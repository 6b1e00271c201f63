import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import Integers, first, ranges
from cuseq._layout.lod import LoD


def gather(array: Array, index: Array) -> Array:
    """`out[i] = array[index[i]]`."""
    # `take` is the faster, but would first copy all of a strided array.
    return array.take(index, axis=0) if array.flags.c_contiguous else array[index]


def scatter(array: Array, index: Array, out: Array) -> Array:
    """`out[index[i]] = array[i]`."""
    out[index] = array
    return out


def check_index(index: Array, bound: int, name: str, unique: bool = False) -> None:
    """Raise unless every entry of a 1-D integer array is in `range(bound)` and, if `unique`, occurs once."""
    if index.size and (index.min() < 0 or index.max() >= bound):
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
    # Zeroed pages cost nothing until they are written.
    padded = np.full(shape, fill, array.dtype) if any(np.asarray(fill).tobytes()) else np.zeros(shape, array.dtype)
    padded[_places(lod, width, left)] = array
    return padded.reshape(len(lod.lengths), width, *array.shape[1:])


def unpad(padded: Array, lod: LoD, left: bool = False) -> Array:
    count, width, *row_shape = padded.shape
    places = _places(lod, width, left)
    if padded.flags.c_contiguous:
        return gather(padded.reshape(count * width, *row_shape), places)
    return padded[np.divmod(places, max(width, 1))]


def _places(lod: LoD, width: int, left: bool) -> Integers:
    starts = np.arange(len(lod.lengths)) * width
    return ranges(starts + width - lod.lengths if left else starts, lod.lengths)
