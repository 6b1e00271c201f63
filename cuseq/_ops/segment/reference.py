"""The operations in NumPy. Sequences of one length make a rectangular *block*, on which NumPy's own routines work.

A batch has fewer than `sqrt(2 * rows) + 1` different lengths, so the loop over them is short. This file also serves the
dtypes that have no kernel, and the lengths that a kernel defers.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import Integers, longest_first, ranges
from cuseq._layout.lod import LoD, derived, longest_of
from cuseq._ops.rows import reference as rows
from cuseq._ops.segment.kinds import KINDS, RUNNING, Kind, types_of

_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}
_WIDE = 8  # features, from which `reduceat` is slow, because it goes down one at a time
_LONG = 256  # rows
_SMALL = 1 << 18  # numbers in a padded batch
_BLOCK_BYTES = 1 << 19


@np.errstate(all="ignore")
def reduce(values: Array, lod: LoD, operation: str) -> Array:
    """One row for each sequence. The position of an empty sequence's extreme is -1."""
    kind, types = KINDS[operation], types_of(operation, values.dtype)
    values = values.astype(types.working, copy=False)
    if kind.gives_positions:
        result = _positions(values, lod, kind)
    elif kind.skips_nan:
        result = _skipping_nan(values, lod, kind)
    elif kind.base == "var":
        result = reduce(np.square(values - repeat(reduce(values, lod, "mean"), lod)), lod, "mean")
    elif kind.base == "logsumexp":
        peaks = _fold(np.maximum, values, lod)
        peaks[~np.isfinite(peaks)] = 0
        result = np.log(_fold(np.add, np.exp(values - repeat(peaks, lod)), lod)) + peaks
    else:
        result = _fold(_UFUNCS[kind.base], values, lod)
        if kind.averages:
            result /= as_column(lod.lengths.astype(result.real.dtype), values)
    return result.astype(types.result, copy=False)


@np.errstate(all="ignore")
def scan(values: Array, lod: LoD, operation: str) -> Array:
    """The "cumsum", "cumprod", "cummin" or "cummax" of each sequence."""
    types = types_of(operation, values.dtype)
    ufunc = _UFUNCS[KINDS[operation].base]
    values = values.astype(types.working, copy=False)
    result = map_blocks(lambda block: ufunc.accumulate(block, 1, _steady_type(ufunc, block)), values, lod)
    return result.astype(types.result, copy=False)


@np.errstate(all="ignore")
def rolling(values: Array, lod: LoD, operation: str, window: int) -> Array:
    """The "sum", "mean", "min" or "max" of each row and the `window - 1` before it in its sequence.

    With each sequence in pieces of `window` rows, a window is the end of one piece and the start of the next.
    """
    kind, types = KINDS[operation], types_of(operation, values.dtype)
    values = values.astype(types.working, copy=False)
    positions = rows.number_rows(lod, by_place=True)
    pieces, backwards = both_ways(lod, window)
    result = scan(values, pieces, RUNNING[operation])
    suffixes = scan(values[::-1], backwards, RUNNING[operation])[::-1]
    straddling = np.flatnonzero((positions >= window) & ((positions + 1) % window > 0))
    result[straddling] = _UFUNCS[kind.base](suffixes[straddling - (window - 1)], result[straddling])
    if kind.averages:
        result /= as_column(np.minimum(positions + 1, window).astype(result.real.dtype), values)
    return result.astype(types.result, copy=False)


@np.errstate(all="ignore")
def softmax(values: Array, lod: LoD, operation: str) -> Array:
    """The "softmax" or "log_softmax" of each sequence."""
    types = types_of(operation, values.dtype)
    values = values.astype(types.working, copy=False)
    result = values - repeat(_fold(np.maximum, values, lod), lod)
    if operation == "softmax":
        np.exp(result, out=result)
        result /= repeat(_fold(np.add, result, lod), lod)
    else:
        result -= repeat(np.log(_fold(np.add, np.exp(result), lod)), lod)
    return result.astype(types.result, copy=False)


def repeat(array: Array, lod: LoD) -> Array:
    """Row `i` of `array` for every row of sequence `i`."""
    return array.repeat(lod.lengths, axis=0)


def roll(values: Array, lod: LoD, shift: int) -> Array:
    """`np.roll` of each sequence."""
    positions = (rows.number_rows(lod, by_place=True) - shift) % repeat(lod.lengths, lod)
    return rows.gather(values, repeat(lod.offsets[:-1], lod) + positions)


@np.errstate(all="ignore")
def diff(values: Array, lod: LoD, shorter: LoD) -> Array:
    """`np.diff` of each sequence. `shorter` has one row fewer in each non-empty sequence."""
    earlier = ranges(lod.offsets[:-1], shorter.lengths)
    return (np.not_equal if values.dtype == bool else np.subtract)(values[earlier + 1], values[earlier])


def sort(values: Array, lod: LoD, operation: str) -> Array:
    """The stable "sort" of each sequence, with NaN last; or its "argsort", counted from its own first row."""
    types = types_of(operation, values.dtype)
    values = values.astype(types.working, copy=False)
    if operation == "argsort":
        return _in_order(lambda block: block.argsort(axis=1, kind="stable"), values, lod, types.result)
    # The unstable sort is much faster, and only zeros of both signs could tell the two apart.
    stable = _has_negative_zero(values)
    ordered = _in_order(lambda block: np.sort(block, axis=1, stable=stable), values, lod, types.working)
    return ordered.astype(types.result, copy=False)


def select(values: Array, lod: LoD, operation: str, ranks: Integers) -> Array:
    """The values at each given rank and at the next rank, in the sorted order of each sequence.

    `ranks` is (wanted, sequences), and the result is (wanted, 2, sequences, ...). The rank after a sequence's last is
    the last one again. A NaN makes both values NaN, and the values for an empty sequence are undefined.
    """
    ordered = sort(values, lod, "sort")
    if not len(ordered):
        return np.zeros((len(ranks), 2, len(lod.lengths), *values.shape[1:]), ordered.dtype)
    chosen, lasts = ranked_rows(lod, ranks)
    return np.where(np.isnan(ordered[lasts]), ordered[lasts], ordered[chosen])


def ranked_rows(lod: LoD, ranks: Integers) -> tuple[Integers, Integers]:
    """The indices of the rows that `select` returns, and of each sequence's last row, where a NaN would be."""
    lasts = np.maximum(lod.offsets[1:] - 1, 0)
    return np.minimum(lod.offsets[:-1] + np.stack([ranks, ranks + 1], axis=1), lasts), lasts


def compress(mask: Array, lod: LoD) -> tuple[Array, Integers]:
    """The positions where a 1-D mask is true, and how many lie in each sequence."""
    positions = np.flatnonzero(mask)
    # A search for each sequence, or a pass over every row: whichever is less work.
    few = len(lod.lengths) * 16 < len(mask)
    return positions, np.diff(positions.searchsorted(lod.offsets)) if few else reduce(mask, lod, "sum")


def as_column(vector: Array, like: Array) -> Array:
    """A vector with axes of size 1 added, so that it broadcasts over the feature axes of `like`."""
    return vector.reshape(len(vector), *(1,) * (like.ndim - 1))


def both_ways(lod: LoD, size: int) -> tuple[LoD, LoD]:
    """The sequences cut into pieces of `size` rows, and the `mirrored` form of those pieces."""
    pieces = LoD(lod.windows(size).offsets)
    return pieces, mirrored(pieces)


def mirrored(lod: LoD) -> LoD:
    """The offsets of the same sequences in `values[::-1]`."""
    return derived(lod, "mirrored", lambda: LoD(lod.offsets[-1] - lod.offsets[::-1]))


def map_blocks(function: Callable[[Array], Array], values: Array, lod: LoD, dtype: Any = None) -> Array:
    """`function` takes (sequences, length, ...) to the same shape. The result has `dtype`, or else the values'."""
    out = np.empty(values.shape, values.dtype if dtype is None else dtype)
    for sequences, block in _blocks(values, lod):
        _windows(out, block.shape[1])[lod.offsets[sequences]] = function(block)
    return out


def _blocks(values: Array, lod: LoD) -> Iterator[tuple[Integers, Array]]:
    """The indices of some non-empty sequences of one length, and their rows as (sequences, length, ...)."""
    if not values.size:
        return
    values = np.ascontiguousarray(values)
    for length, sequences in derived(lod, "by length", lambda: _by_length(lod)):
        windows = _windows(values, length)
        most = max(_BLOCK_BYTES // windows[0].nbytes, 1)
        for at in range(0, len(sequences), most):
            some = sequences[at : at + most]
            starts = lod.offsets[some]
            yield some, windows[starts] if len(some) > 1 else windows[starts[0], None]  # one may be too long to copy


def _by_length(lod: LoD) -> list[tuple[int, Integers]]:
    order = longest_first(lod.lengths)[: np.count_nonzero(lod.lengths)]
    lengths = lod.lengths[order]
    edges = [0, *(np.flatnonzero(lengths[1:] != lengths[:-1]) + 1).tolist(), len(order)]
    return [(int(lengths[first]), order[first:stop]) for first, stop in itertools.pairwise(edges)]


def _windows(values: Array, length: int) -> Array:
    """A view of contiguous values whose entry `i` is rows `i:i + length`."""
    row_bytes = values.nbytes // len(values)
    shape = (len(values) - length + 1, length, *values.shape[1:])
    return np.ndarray(shape, values.dtype, values, strides=(row_bytes, row_bytes, *values.strides[1:]))


def _fold(ufunc: np.ufunc, values: Array, lod: LoD) -> Array:
    """`ufunc.reduce` of each sequence, in the values' dtype."""
    if len(values) == len(lod.lengths) and longest_of(lod) == 1:
        return values.copy()
    out = np.full((len(lod.lengths), *values.shape[1:]), _identity(ufunc, values.dtype), values.dtype)
    if math.prod(values.shape[1:]) < _WIDE:
        has_rows = lod.lengths > 0
        out[has_rows] = ufunc.reduceat(values, lod.offsets[:-1][has_rows], dtype=values.dtype)
        return out
    for sequences, block in _blocks(values, lod):
        # Starting from the first row, as `reduceat` does, keeps the sign of a lone zero.
        out[sequences] = ufunc.reduce(block, 1, _steady_type(ufunc, block), initial=None)
    return out


def _positions(values: Array, lod: LoD, kind: Kind) -> Integers:
    """Where each sequence's extreme first occurs, or its first NaN."""
    if longest_of(lod) == 1 and values.ndim == 1:
        return lod.lengths - 1
    if values.ndim == 1 and len(values) < _LONG * len(lod.lengths):  # too short to pay for a loop over the lengths
        hits = np.flatnonzero((values == repeat(_fold(_UFUNCS[kind.base], values, lod), lod)) | np.isnan(values))
        starts = lod.offsets[:-1]
        return np.where(lod.lengths > 0, np.append(hits, 0)[hits.searchsorted(starts)] - starts, -1)
    out = np.full((len(lod.lengths), *values.shape[1:]), -1)
    for sequences, block in _blocks(values, lod):
        out[sequences] = block.argmin(axis=1) if kind.base == "min" else block.argmax(axis=1)
    return out


def _skipping_nan(values: Array, lod: LoD, kind: Kind) -> Array:
    ufunc = _UFUNCS[kind.base]
    missing = np.isnan(values)
    result = _fold(ufunc, np.where(missing, _identity(ufunc, values.dtype), values), lod)
    if kind.averages:
        result /= reduce(~missing, lod, "sum").astype(result.dtype)
    elif kind.base != "sum":
        result[reduce(missing, lod, "all") & as_column(lod.lengths > 0, values)] = np.nan
    return result


def _in_order(function: Callable[[Array], Array], values: Array, lod: LoD, dtype: np.dtype[Any]) -> Array:
    """A sort of each sequence. A small batch is padded, with what sorts last, to save the loop over lengths."""
    longest = longest_of(lod)
    if len(lod.lengths) * longest * math.prod(values.shape[1:]) > _SMALL:
        return map_blocks(function, values, lod, dtype)
    last = np.nan if values.dtype.kind == "f" else _identity(np.minimum, values.dtype)
    return rows.unpad(function(rows.pad(values, lod, longest, values.dtype.type(last))), lod)


def _has_negative_zero(values: Array) -> bool:
    if values.dtype.kind != "f":
        return False
    bits = values.view(f"i{values.itemsize}")
    return bool(bits.min(initial=0) == np.iinfo(bits.dtype).min)


def _steady_type(ufunc: np.ufunc, block: Array) -> np.dtype[Any]:
    """The dtype to accumulate in: double precision for a long sum, whose rounding errors would build up."""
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
