"""Moving rows: by index, to and from time-major order, and to another device."""

from typing import Any

import numpy as np

from cuseq._api.forms import as_ragged
from cuseq._batch import Batch
from cuseq._device import CPU, Array, common_device, device_named, device_of, is_array
from cuseq._device.dtypes import is_untyped
from cuseq._device.transfer import transfer
from cuseq._interop import as_array, as_rows, as_stored
from cuseq._layout.integers import integers
from cuseq._layout.lod import LoD, as_lod, check_rows, lod_of_lengths, longest_of
from cuseq._ops import rows
from cuseq._ragged import Ragged, require_ragged


def gather_rows(array: Array, index: Any) -> Any:
    """Gather rows by index: `out[i] = array[index[i]]`.

    Args:
        array: An array of any dtype, with rows of any shape.
        index: A vector of row indices, or a `Ragged` of them. Checking an index that is on a GPU costs one
            synchronisation.

    Returns:
        The gathered rows. A `Ragged` index gives a `Ragged` with the same offsets, as an embedding lookup needs.

    Raises:
        IndexError: If an index is negative or too large.

    Examples:
        >>> embeddings = np.array([[0, 0], [1, 10], [2, 20]])
        >>> tokens = cuseq.Ragged.from_list([[2, 1], [1]])
        >>> cuseq.gather_rows(embeddings, tokens).tolist()
        [[[2, 20], [1, 10]], [[1, 10]]]
    """
    if isinstance(index, Ragged):
        with device_of(require_ragged("index", index).values):
            found = gather_rows(array, index.values.reshape(-1))
        return index.with_values(found.reshape(index.values.shape + found.shape[1:]))
    array = as_rows("array", array)
    return rows.gather(array, _checked_index(index, array, len(array), unique=False))


def scatter_rows(array: Array, index: Any, *, out: Array = None) -> Array:
    """Scatter rows by index: `out[index[i]] = array[i]`.

    Args:
        array: An array of any dtype, with rows of any shape.
        index: The destination of each row, with no duplicates. Without `out`, it must be a permutation. Checking an
            index that is on a GPU costs one synchronisation.
        out: The array to write into. It must have the device, dtype and row shape of `array`.

    Returns:
        `out`, or a new array if `out` was not given.

    Examples:
        >>> cuseq.scatter_rows(np.array([10, 20, 30]), [2, 0, 1]).tolist()
        [20, 30, 10]
        >>> cuseq.scatter_rows(np.array([10, 20]), [3, 1], out=np.zeros(4, int)).tolist()
        [0, 20, 0, 10]
    """
    array = as_rows("array", array)
    if out is not None:
        if not is_array(out) or as_rows("out", out) is not out:
            raise TypeError(f"out must be a NumPy or CuPy array, not {type(out).__name__}")
        common_device(array=array, out=out)
        array = _in_dtype_of(out, array)
        if (out.dtype, out.shape[1:]) != (array.dtype, array.shape[1:]):
            raise ValueError(
                f"out has {out.dtype} rows of shape {out.shape[1:]}, "
                f"but array has {array.dtype} rows of shape {array.shape[1:]}"
            )
    index = _checked_index(index, array, len(array if out is None else out), unique=True)
    if len(index) != len(array):
        raise ValueError(f"index has {len(index)} entries, but array has {len(array)} rows")
    with device_of(array) as device:
        return rows.scatter(array, index, device.empty(array.shape, array.dtype) if out is None else out)


def to_time_major(x: Any, *, reverse: bool = False, lengths: Any = None) -> Array:
    """Permute the rows of `x` into time-major order: the first row of every sequence, then every second row, and so on.

    Within a time step, longer sequences come first. `x.lod.plan(reverse)` describes the order.

    Args:
        x: A `Ragged` or, with `lengths`, a flat or padded array, as in `rolling`.
        reverse: Whether each sequence starts from its last row.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`.

    Returns:
        A flat array. Flat values are not copied if no sequence has two rows, or if one sequence has all the rows and
            `reverse` is false.

    Examples:
        >>> x = cuseq.Ragged.from_list([[1, 2], [10, 20, 30]])
        >>> cuseq.to_time_major(x).tolist()
        [10, 1, 20, 2, 30]
        >>> cuseq.to_time_major(x.values, lengths=[2, 3]).tolist()
        [10, 1, 20, 2, 30]
    """
    x, _ = as_ragged("x", x, lengths)
    values, lod = x.values, x.lod
    check_rows("x", len(values), lod)  # the caller may have reshaped the values in place
    return values if _is_time_major(lod, reverse) else rows.to_time_major(values, lod, bool(reverse))


def from_time_major(array: Array, lod: LoD | None = None, *, reverse: bool = False, lengths: Any = None) -> Any:
    """Undo `to_time_major`: permute rows in time-major order back into their sequences.

    Args:
        array: Any array whose rows are in the time-major order of the sequences.
        lod: The offsets of the original sequences, if they were a `Ragged`.
        reverse: The value that was passed to `to_time_major`.
        lengths: In place of `lod`, the length of each sequence, or a `LoD`, if the sequences were an array.

    Returns:
        A `Ragged` with the offsets `lod` or, with `lengths`, a flat array. In the cases where `to_time_major` makes no
            copy, nor does this function.

    Examples:
        >>> x = cuseq.Ragged.from_list([[1, 2], [10, 20, 30]])
        >>> doubled = 2 * cuseq.to_time_major(x)
        >>> cuseq.from_time_major(doubled, x.lod).tolist()
        [[2, 4], [20, 40, 60]]
        >>> cuseq.from_time_major(doubled, lengths=[2, 3]).tolist()
        [2, 4, 20, 40, 60]
    """
    if (lod is None) == (lengths is None):
        raise TypeError("from_time_major takes either lod or lengths")
    array = as_rows("array", array)
    lod = as_lod(lod) if lengths is None else lod_of_lengths(lengths)
    check_rows("array", len(array), lod)
    values = array if _is_time_major(lod, reverse) else rows.from_time_major(array, lod, bool(reverse))
    return Ragged(values, lod) if lengths is None else values


def to_device(array: Any, device: str) -> Array:
    """Move an array to the CPU or to a GPU.

    An array that is already on the device is not copied. Only a copy from a GPU to the host synchronises.

    Args:
        array: An array, or anything that converts to one. A `Ragged` or a `Batch` is passed to its own `to_device`.
        device: `"cpu"`, `"cuda"` for the current GPU, or a numbered GPU such as `"cuda:3"`.

    Returns:
        A NumPy array on the CPU, or a CuPy array on a GPU.

    Examples:
        >>> cuseq.to_device([1.0, 2.0], "cpu")  # "cuda" would give a CuPy array
        array([1., 2.])
    """
    if isinstance(array, Ragged | Batch):
        return array.to_device(device)
    array = as_stored("array", array)
    return transfer(array, device_named(device))


def _in_dtype_of(out: Array, array: Array) -> Array:
    """Cast `array` to the dtype of `out`, if the two differ only in byte order or `array` was an empty list."""
    if is_untyped(array) and not len(array):
        with device_of(out) as device:
            return device.empty((0, *out.shape[1:]), out.dtype)
    is_swapped = array.dtype != out.dtype and np.can_cast(array.dtype, out.dtype, "equiv")
    return array.astype(out.dtype) if is_swapped else array


def _is_time_major(lod: LoD, reverse: bool) -> bool:
    """Whether the rows are in time-major order as they are."""
    longest = longest_of(lod)
    return longest <= 1 or (longest == lod.offsets[-1] and not reverse)


def _checked_index(index: Any, array: Array, bound: int, unique: bool) -> Array:
    index = as_array("index", index)
    if index.ndim != 1 or index.dtype.kind not in "iu" or device_of(index) not in (CPU, device_of(array)):
        index = integers("index", index)
    elif device_of(index) is CPU and (unique or device_of(array) is not CPU):
        index = index.copy()  # another thread may change the caller's, and only the CPU's gather checks it again
    rows.check_index(index, bound, "index", unique)
    return index.astype(np.int64, copy=False) if device_of(index) is CPU else index
