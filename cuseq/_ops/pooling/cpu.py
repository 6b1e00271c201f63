"""Pooling's gradients on the compiled kernels, in float32 or float64."""

from typing import Any

import numpy as np

from cuseq._device import CPU, Array, threads
from cuseq._device.dtypes import accumulator
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops.compiled import converted, readable
from cuseq._ops.segment.cpu import as_values


def extremes(values: Array, lod: LoD, operation: str) -> tuple[Array, Integers]:
    working = accumulator(values.dtype)
    shape = (len(lod.lengths), *values.shape[1:])
    found, positions = np.empty(shape, working), np.empty(shape, np.int64)
    if found.size:
        kernel = _kernel(f"{operation}_and_position", working)
        kernel(as_values(values, lod, working), found, positions, threads.allowed())
    return converted(found, values.dtype), positions


def gradient(d_result: Array, lod: LoD, operation: str, kept: Array) -> Array:
    working = accumulator(d_result.dtype)
    out = np.empty((lod.offsets[-1], *d_result.shape[1:]), working)
    given: tuple[Any, ...]
    if operation in ("sum", "mean"):
        given = (as_values(d_result, lod, working),)
    elif operation in ("min", "max"):
        operation, given = "extreme", (as_values(d_result, lod, working), readable(kept, np.int64))
    else:
        given = as_values(kept, lod, working), readable(d_result, working)
    if out.size:
        _kernel(f"{operation}_gradient", working)(*given, out, threads.allowed())
    return converted(out, d_result.dtype)


def _kernel(name: str, working: np.dtype[Any]) -> Any:
    return getattr(CPU.kernels, f"{name}_float{8 * working.itemsize}")
