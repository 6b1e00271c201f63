"""Copying rows with the compiled kernels, which treat a row as bytes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import CPU, Array, threads
from cuseq._layout.integers import Integers, longest_first, offsets_of
from cuseq._layout.lod import LoD, check_rows, derived, longest_of
from cuseq._layout.plan import longer_than_each
from cuseq._ops.compiled import not_built, readable
from cuseq._ops.rows import reference
from cuseq._ops.table import ArrayProblem, Implementation

_FILLER_BYTES = 4096


def implementation(
    function: Callable[..., Any], defers: Callable[..., str | None] | None = None
) -> Implementation[ArrayProblem]:
    return Implementation("rows_cpu", _refuses, lambda problem: function, defers)


def _refuses(problem: ArrayProblem) -> str | None:
    if problem.dtype.hasobject:
        return "the rows hold Python objects"
    return not_built(problem) or (None if problem.contiguous else "the rows are strided")


def gather(array: Array, index: Array) -> Array:
    out = np.empty((len(index), *array.shape[1:]), array.dtype)
    CPU.kernels.gather(
        array, readable(index, np.int64), len(index), len(array), _bytes(array, 1), out, threads.allowed()
    )
    return out


def scatter(array: Array, index: Array, out: Array) -> Array:
    array, index = (given.copy() if np.may_share_memory(given, out) else given for given in (array, index))
    CPU.kernels.scatter(
        array, readable(index, np.int64), len(index), len(out), _bytes(array, 1), out, threads.allowed()
    )
    return out


def to_time_major(array: Array, lod: LoD, reverse: bool) -> Array:
    return _copy_steps(CPU.kernels.to_time_major, array, lod, reverse)


def from_time_major(array: Array, lod: LoD, reverse: bool) -> Array:
    return _copy_steps(CPU.kernels.from_time_major, array, lod, reverse)


def _copy_steps(kernel: Callable[..., None], array: Array, lod: LoD, reverse: bool) -> Array:
    check_rows("values", len(array), lod)  # the caller may have reshaped them in place since
    out = np.empty(array.shape, array.dtype)
    order = derived(lod, ("time-major starts", reverse), lambda: _time_major(lod, reverse))
    kernel(array, order, _bytes(array, 1), out, threads.allowed())
    return out


class _TimeMajor(NamedTuple):
    """As in rows.h."""

    starts: Integers  # the row with which each sequence starts, longest first
    step_offsets: Integers
    steps: int
    direction: int


def _time_major(lod: LoD, reverse: bool) -> _TimeMajor:
    starts = lod.offsets[1:] - 1 if reverse else lod.offsets
    order = longest_first(lod.lengths, longest_of(lod))
    return _TimeMajor(starts[order], offsets_of(longer_than_each(lod.lengths)), longest_of(lod), -1 if reverse else 1)


def pad(array: Array, lod: LoD, width: int, fill: Array, left: bool = False) -> Array:
    check_rows("values", len(array), lod)
    count = len(lod.lengths)
    shape = (count, width, *array.shape[1:])
    if reference.is_all_zero_bytes(fill):
        padded, filler = np.zeros(shape, array.dtype), b""
    else:
        padded, one = np.empty(shape, array.dtype), np.full(1, fill, array.dtype).tobytes()
        filler = one * (_FILLER_BYTES // len(one) + 1)
    grid = lod.offsets, count, width, left, _bytes(array, 1)
    CPU.kernels.pad(array, grid, filler or None, len(filler), padded, threads.allowed())
    return padded


def unpad(padded: Array, lod: LoD, left: bool = False) -> Array:
    count, width, *row_shape = padded.shape
    out = np.empty((lod.offsets[-1], *row_shape), padded.dtype)
    CPU.kernels.unpad(padded, (lod.offsets, count, width, left, _bytes(padded, 2)), out, threads.allowed())
    return out


def _pad_defers(problem: ArrayProblem, array: Array, lod: LoD, width: int, *_: Any) -> str | None:
    return "with no padding, it is one plain copy" if len(array) == len(lod.lengths) * width else None


def _unpad_defers(problem: ArrayProblem, padded: Array, lod: LoD, *_: Any) -> str | None:
    return "with no padding, it is one plain copy" if lod.offsets[-1] == len(padded) * padded.shape[1] else None


def repeat(array: Array, lod: LoD) -> Array:
    out = np.empty((lod.offsets[-1], *array.shape[1:]), array.dtype)
    CPU.kernels.repeat(array, lod.offsets, len(array), _bytes(array, 1), out, threads.allowed())
    return out


def _bytes(array: Array, leading_axes: int) -> int:
    return math.prod(array.shape[leading_axes:]) * array.itemsize


GATHER = implementation(gather)
SCATTER = implementation(scatter)
TO_TIME_MAJOR = implementation(to_time_major)
FROM_TIME_MAJOR = implementation(from_time_major)
PAD = implementation(pad, _pad_defers)
UNPAD = implementation(unpad, _unpad_defers)
REPEAT = implementation(repeat)
