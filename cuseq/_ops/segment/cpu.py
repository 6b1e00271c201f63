import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops.rows import cpu as rows
from cuseq._ops.segment.blocks import map_blocks, reduce_blocks
from cuseq._ops.segment.dtypes import types_of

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
# `reduceat` goes down one feature at a time, which is slow from this many on.
_WIDE = 8
# NumPy adds the rows of a block one by one, so float32 would drift over more than this many.
_LONG = 256
_SMALL = 1 << 18  # numbers in a padded batch


@np.errstate(all="ignore")
def reduce(values: Array, lod: LoD, operation: str) -> Array:
    """One row for each sequence. `operation` is one of `REDUCTIONS`."""
    types = types_of(operation, values.dtype)
    values = values.astype(types.working, copy=False)
    if operation in ("argmin", "argmax"):
        return _first_extremes(values, lod, operation)
    if operation == "logsumexp":
        peaks = _fold(np.maximum, values, lod)
        peaks[~np.isfinite(peaks)] = 0
        shifted = _minus(values, peaks, lod)
        result = np.log(_fold(np.add, np.exp(shifted, out=shifted), lod)) + peaks
    else:
        result = _fold(_UFUNCS[operation], values, lod)
    if operation == "mean":
        result /= lod.lengths.astype(result.real.dtype).reshape(-1, *(1,) * (values.ndim - 1))
    return result.astype(types.result, copy=False)


@np.errstate(all="ignore")
def scan(values: Array, lod: LoD, operation: str) -> Array:
    """The "cumsum" or "cumprod" of each sequence."""
    types, ufunc = types_of(operation, values.dtype), _UFUNCS[operation]
    values = values.astype(types.working, copy=False)
    out = np.empty(values.shape, types.working)
    map_blocks(lambda block: ufunc.accumulate(block, 1, _steady_type(ufunc, block)), values, lod, out)
    return out.astype(types.result, copy=False)


@np.errstate(all="ignore")
def softmax(values: Array, lod: LoD, operation: str) -> Array:
    """The "softmax" or "log_softmax" of each sequence."""
    types = types_of(operation, values.dtype)
    values = values.astype(types.working, copy=False)
    result = _minus(values, _fold(np.maximum, values, lod), lod)
    if operation == "softmax":
        np.exp(result, out=result)
        result /= repeat(_fold(np.add, result, lod), lod)
    else:
        result -= repeat(np.log(_fold(np.add, np.exp(result), lod)), lod)
    return result.astype(types.result, copy=False)


def repeat(array: Array, lod: LoD) -> Array:
    """Row `i` of `array` for every row of sequence `i`."""
    return array.repeat(lod.lengths, axis=0)


def sort(values: Array, lod: LoD) -> Array:
    """Each sequence in ascending order, with NaN last."""
    types = types_of("sort", values.dtype)
    values = values.astype(types.working, copy=False)
    # The unstable sort is much the faster, and only zeros of both signs could tell the two apart.
    stable = values.dtype.kind == "f" and bool(np.signbit(values[values == 0]).any())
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


def _first_extremes(values: Array, lod: LoD, operation: str) -> Integers:
    shape = (len(lod.lengths), *values.shape[1:])
    if math.prod(shape[1:]) != 1 or len(values) >= _LONG * len(lod.lengths):
        return reduce_blocks(lambda block: getattr(block, operation)(axis=1), values, lod, np.full(shape, -1))
    if lod.lengths.max() <= 1:
        return (lod.lengths - 1).reshape(shape)
    # With one feature and short sequences, it is faster to find each extreme and then look for it.
    values, starts = values.reshape(-1), lod.offsets[:-1]
    extremes = _fold(_UFUNCS[operation.removeprefix("arg")], values, lod)
    hits = values == repeat(extremes, lod)
    places = np.flatnonzero(hits | np.isnan(values) if np.isnan(extremes).any() else hits)
    if len(places) == len(starts) and lod.lengths.all():
        return (places - starts).reshape(shape)
    firsts = np.append(places, 0)[places.searchsorted(starts)]
    return np.where(lod.lengths > 0, firsts - starts, -1).reshape(shape)


def _in_order(function: Callable[[Array], Array], values: Array, lod: LoD, dtype: np.dtype[Any]) -> Array:
    """A sort of each sequence. A small batch is padded, with what sorts last, to save the loop over lengths."""
    longest = int(lod.lengths.max(initial=0))
    if len(lod.lengths) * longest * math.prod(values.shape[1:]) > _SMALL:
        return map_blocks(function, values, lod, np.empty(values.shape, dtype))
    last = np.nan if values.dtype.kind == "f" else _identity(np.minimum, values.dtype)
    return rows.unpad(function(rows.pad(values, lod, longest, values.dtype.type(last))), lod)


def _minus(values: Array, one_each: Array, lod: LoD) -> Array:
    spread = repeat(one_each, lod)
    return np.subtract(values, spread, out=spread)


def _fold(ufunc: np.ufunc, values: Array, lod: LoD) -> Array:
    narrow, count = math.prod(values.shape[1:]) < _WIDE, len(lod.lengths)
    filled = lod.lengths.min(initial=1) > 0
    if filled and count == len(values):
        return values.copy()
    if narrow and filled:
        return ufunc.reduceat(values, lod.offsets[:-1], dtype=values.dtype)
    out = np.full((count, *values.shape[1:]), _identity(ufunc, values.dtype), values.dtype)
    if not narrow:
        # Starting from the first row, as `reduceat` does, keeps the sign of a lone zero.
        return reduce_blocks(lambda b: ufunc.reduce(b, 1, _steady_type(ufunc, b), initial=None), values, lod, out)
    # `reduceat` would give an empty sequence its neighbour's first row.
    numbers = np.flatnonzero(lod.lengths)
    out[numbers] = ufunc.reduceat(values, lod.offsets[numbers], dtype=values.dtype)
    return out


def _steady_type(ufunc: np.ufunc, block: Array) -> np.dtype[Any]:
    drifts = ufunc is np.add and block.shape[1] > _LONG and block.dtype.kind in "fc"
    return np.promote_types(block.dtype, np.float64) if drifts else block.dtype


def _identity(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if ufunc.identity is not None:
        return ufunc.identity
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if ufunc is np.minimum else np.iinfo(dtype).min
    if dtype.kind == "b":
        return ufunc is np.minimum
    return np.inf if ufunc is np.minimum else -np.inf
