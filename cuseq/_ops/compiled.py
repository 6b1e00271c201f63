"""What the operations' `cpu.py` files share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import CPU, Array
from cuseq._layout.integers import Integers, longest_first
from cuseq._layout.lod import LoD, derived, longest_of
from cuseq._ops.table import Implementation, Problem

# If each thread's share of the rows is this many times the longest sequence, any order balances the load. The
# sequences then keep their original order, which is the fastest to read.
_SHORT = 256


def not_built(problem: Problem) -> str | None:
    return None if CPU.kernels else "the CPU kernels were not compiled"


def on_kernel(name: str, function: Callable[..., Any], kernel_name: Callable[[Problem], str]) -> Implementation:
    """An implementation that calls `function` with a compiled kernel as its first argument."""

    def prepare(problem: Problem) -> Callable[..., Any]:
        return functools.partial(function, getattr(CPU.kernels, kernel_name(problem)))

    return Implementation(name, not_built, prepare)


def readable(array: Array, dtype: Any) -> Array:
    """The array in a form that a kernel can read: contiguous, aligned and of this dtype. None stays None."""
    if array is None or (array.dtype == dtype and array.flags.carray):
        return array
    return np.require(array, dtype, ["C", "A"])


def sequences(lod: LoD, threads: int) -> tuple[Integers, Integers | None, int]:
    """The `Sequences` of slots.h."""
    offsets = lod.offsets
    count = len(lod.lengths)
    if count <= 2 or longest_of(lod) * _SHORT * threads < offsets[-1]:
        return offsets, None, count
    return sorted_sequences(lod)


def sorted_sequences(lod: LoD) -> tuple[Integers, Integers, int]:
    """`Sequences` that always have an order."""
    order = derived(lod, "longest first", lambda: longest_first(lod.lengths, longest_of(lod)))
    return lod.offsets, order, len(order)
