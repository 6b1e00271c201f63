"""Reordering rows."""

from typing import Any

import numpy as np

from cuseq._device import CPU, Array, as_array, common_device, device_of
from cuseq._layout.integers import integers
from cuseq._layout.lod import LoD, as_lod, check_rows, longest_of
from cuseq._ops import rows
from cuseq._ragged import Ragged, require_ragged
from cuseq._ragged.base import as_rows


def gather_rows(array: Array, index: Any) -> Any:
    """`out[i] = array[index[i]]`, for any dtype and row shape. A `Ragged` index gives a `Ragged`: an embedding lookup.

    A negative or too large index is an `IndexError`. An index on the GPU costs one wait to check.
    """
    if isinstance(index, Ragged):
        with device_of(require_ragged("index", index).values):
            found = gather_rows(array, index.values.reshape(-1))
        return index.with_values(found.reshape(index.values.shape + found.shape[1:]))
    array = as_rows("array", array)
    return rows.gather(array, _checked_index(index, array, len(array), unique=False))


def scatter_rows(array: Array, index: Any, *, out: Array = None) -> Array:
    """`out[index[i]] = array[i]`, returning `out`.

    `index` has no duplicates, and without `out` it is a permutation. An index on the GPU costs one wait to check.
    """
    array = as_rows("array", array)
    if out is not None:
        if as_array("out", out) is not out:
            raise TypeError(f"out must be a NumPy or CuPy array, not {type(out).__name__}")
        common_device(array=array, out=as_rows("out", out))
        if (out.dtype, out.shape[1:]) != (array.dtype, array.shape[1:]):
            raise ValueError(f"out has {out.dtype} rows {out.shape[1:]}, but array {array.dtype} {array.shape[1:]}")
    index = _checked_index(index, array, len(array if out is None else out), unique=True)
    if len(index) != len(array):
        raise ValueError(f"index has {len(index)} entries, but array has {len(array)} rows")
    with device_of(array) as device:
        return rows.scatter(array, index, device.empty(array.shape, array.dtype) if out is None else out)


def to_time_major(x: Ragged, *, reverse: bool = False) -> Array:
    """The rows of `x` in the order of `x.lod.plan(reverse)`. Where nothing needs to move, this is `x.values`."""
    require_ragged("x", x)
    return x.values if _stays_put(x.lod, reverse) else rows.to_time_major(x.values, x.lod, bool(reverse))


def from_time_major(array: Array, lod: LoD, *, reverse: bool = False) -> Ragged:
    """Undo `to_time_major`, for any array with those rows. Where nothing needs to move, `array` is not copied."""
    array, lod = as_rows("array", array), as_lod(lod)
    check_rows("array", len(array), lod)
    return Ragged(array if _stays_put(lod, reverse) else rows.from_time_major(array, lod, bool(reverse)), lod)


def _stays_put(lod: LoD, reverse: bool) -> bool:
    longest = longest_of(lod)
    return longest <= 1 or (longest == lod.offsets[-1] and not reverse)


def _checked_index(index: Any, array: Array, bound: int, unique: bool) -> Array:
    index = as_array("index", index)
    if index.ndim != 1 or index.dtype.kind not in "iu" or device_of(index) not in (CPU, device_of(array)):
        index = integers("index", index)
    rows.check_index(index, bound, "index", unique)
    return index.astype(np.int64, copy=False) if device_of(index) is CPU else index
