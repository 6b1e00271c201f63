import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD, longest_of
from cuseq._ops.rows import cpu as rows
from cuseq._ops.segment.blocks import map_blocks
from cuseq._ops.segment.dtypes import types_of
from cuseq._ops.segment.folds import first_extremes, fold, has_negative_zero, identity, steady_type

_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "cumsum": np.add,
    "prod": np.multiply,
    "cumprod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}
_SMALL = 1 << 18  # numbers in a padded batch


@np.errstate(all="ignore")
def reduce(values: Array, lod: LoD, operation: str) -> Array:
    """One row for each sequence. `operation` is one of `REDUCTIONS`."""
    types = types_of(operation, values.dtype)
    values = values.astype(types.working, copy=False)
    if operation in ("argmin", "argmax"):
        return first_extremes(values, lod, operation)
    if operation == "logsumexp":
        peaks = fold(np.maximum, values, lod)
        peaks[~np.isfinite(peaks)] = 0
        shifted = _minus(values, peaks, lod)
        result = np.log(fold(np.add, np.exp(shifted, out=shifted), lod)) + peaks
    else:
        result = fold(_UFUNCS[operation], values, lod)
    if operation == "mean":
        result /= lod.lengths.astype(result.real.dtype).reshape(-1, *(1,) * (values.ndim - 1))
    return result.astype(types.result, copy=False)


@np.errstate(all="ignore")
def scan(values: Array, lod: LoD, operation: str) -> Array:
    """The "cumsum" or "cumprod" of each sequence."""
    types, ufunc = types_of(operation, values.dtype), _UFUNCS[operation]
    values = values.astype(types.working, copy=False)
    out = np.empty(values.shape, types.working)
    map_blocks(lambda block: ufunc.accumulate(block, 1, steady_type(ufunc, block)), values, lod, out)
    return out.astype(types.result, copy=False)


@np.errstate(all="ignore")
def softmax(values: Array, lod: LoD, operation: str) -> Array:
    """The "softmax" or "log_softmax" of each sequence."""
    types = types_of(operation, values.dtype)
    values = values.astype(types.working, copy=False)
    result = _minus(values, fold(np.maximum, values, lod), lod)
    if operation == "softmax":
        np.exp(result, out=result)
        result /= repeat(fold(np.add, result, lod), lod)
    else:
        result -= repeat(np.log(fold(np.add, np.exp(result), lod)), lod)
    return result.astype(types.result, copy=False)


def repeat(array: Array, lod: LoD) -> Array:
    """Row `i` of `array` for every row of sequence `i`."""
    return array.repeat(lod.lengths, axis=0)


def sort(values: Array, lod: LoD) -> Array:
    """Each sequence in ascending order, with NaN last."""
    types = types_of("sort", values.dtype)
    values = values.astype(types.working, copy=False)
    # The unstable sort is much the faster, and only zeros of both signs could tell the two apart.
    stable = has_negative_zero(values)
    ordered = _in_order(lambda block: np.sort(block, axis=1, stable=stable), values, lod, types.working)
    return ordered.astype(types.result, copy=False)


def argsort(values: Array, lod: LoD) -> Array:
    """The stable order of each sequence, counted from its own first row."""
    types = types_of("argsort", values.dtype)
    values = values.astype(types.working, copy=False)
    return _in_order(lambda block: block.argsort(axis=1, kind="stable"), values, lod, types.result)


def compress(mask: Array, lod: LoD) -> tuple[Array, Integers]:
    """The places where a 1-D mask is true, and how many lie in each sequence."""
    places = np.flatnonzero(mask)
    # A search for each sequence, or a pass over every row: whichever is less work.
    few = len(lod.lengths) * 16 < len(mask)
    return places, np.diff(places.searchsorted(lod.offsets)) if few else reduce(mask, lod, "sum")


def _in_order(function: Callable[[Array], Array], values: Array, lod: LoD, dtype: np.dtype[Any]) -> Array:
    """A sort of each sequence. A small batch is padded, with what sorts last, to save the loop over lengths."""
    longest = longest_of(lod)
    if len(lod.lengths) * longest * math.prod(values.shape[1:]) > _SMALL:
        return map_blocks(function, values, lod, np.empty(values.shape, dtype))
    last = np.nan if values.dtype.kind == "f" else identity(np.minimum, values.dtype)
    return rows.unpad(function(rows.pad(values, lod, longest, values.dtype.type(last))), lod)


def _minus(values: Array, one_each: Array, lod: LoD) -> Array:
    spread = repeat(one_each, lod)
    return np.subtract(values, spread, out=spread)
