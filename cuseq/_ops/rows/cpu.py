import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import first, ranges
from cuseq._layout.lod import LoD


def gather(array: Array, index: Array) -> Array:
    """`out[i] = array[index[i]]`."""
    # `take` is the faster, but would first copy all of a strided array.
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
    if index.size and index.astype(np.int64, copy=False).view(np.uint64).max() >= bound:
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
    # Zeroed pages cost nothing until they are written.
    is_zero = not array.dtype.hasobject and not any(np.asarray(fill).tobytes())
    padded = np.zeros(shape, array.dtype) if is_zero else np.full(shape, fill, array.dtype)
    scatter(array, _places(lod, width, left, by_mask=array.ndim == 1), padded)
    return padded.reshape(len(lod.lengths), width, *array.shape[1:])


def unpad(padded: Array, lod: LoD, left: bool = False) -> Array:
    count, width, *row_shape = padded.shape
    if lod.offsets[-1] == count * width:
        return padded.copy().reshape(count * width, *row_shape)
    if not padded.flags.c_contiguous:
        return padded[np.divmod(_places(lod, width, left), width)]
    flat, places = padded.reshape(count * width, *row_shape), _places(lod, width, left, by_mask=not row_shape)
    return flat[places] if places.dtype == bool else gather(flat, places)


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
    """A view with each row as one item, which NumPy moves much faster than a short run of numbers."""
    return array.reshape(len(array), -1).view(f"V{array.nbytes // len(array)}")[:, 0]


def _places(lod: LoD, width: int, left: bool, by_mask: bool = False) -> Array:
    """Where the rows lie among the padded ones. For single numbers a mask is faster, unless most is padding."""
    if by_mask and len(lod.lengths) * width < 8 * lod.offsets[-1]:
        steps = np.arange(width, dtype=np.min_scalar_type(width))
        return ((steps[::-1] if left else steps) < lod.lengths.astype(steps.dtype)[:, None]).ravel()
    starts = np.arange(len(lod.lengths)) * width
    return ranges(starts + width - lod.lengths if left else starts, lod.lengths)
