"""What the operations' `cpu.py` files share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import CPU, Array, threads
from cuseq._layout.integers import Integers, longest_first
from cuseq._layout.lod import LoD, derived, longest_of
from cuseq._ops.table import AnyProblem, Implementation, Problem

# If each thread's share of the rows is this many times the longest sequence, any order balances the load. The
# sequences then keep their original order, which is the fastest to read.
_SHORT = 256
_FEW_TO_CONVERT = 2048  # numbers, which NumPy converts in less time than a kernel takes to start
# The types that the kernels take as unsigned integers.
_HELD_AS = {"bool": np.uint8, "float16": np.uint16, "bfloat16": np.uint16}


def not_built(problem: AnyProblem) -> str | None:
    return None if CPU.kernels else "the CPU kernels were not compiled"


def if_built(name: str, function: Callable[..., Any]) -> Implementation[Problem]:
    """An implementation whose `function` finds its own compiled kernels."""
    return Implementation(name, not_built, lambda problem: function)


def on_kernel(
    name: str,
    function: Callable[..., Any],
    kernel_name: Callable[[Problem], str],
    refuses: Callable[[Problem], str | None] = not_built,
    defers: Callable[..., str | None] | None = None,
) -> Implementation[Problem]:
    """An implementation that calls `function` with a compiled kernel as its first argument."""

    def prepare(problem: Problem) -> Callable[..., Any]:
        return functools.partial(function, getattr(CPU.kernels, kernel_name(problem)))

    return Implementation(name, refuses, prepare, defers)


def readable(array: Array, dtype: Any) -> Array:
    """The array in a form that a kernel can read: contiguous, aligned and of this dtype. None stays None."""
    if array is None or (array.dtype == dtype and array.flags.carray):
        return array
    if array.flags.c_contiguous and array.flags.aligned:
        return converted(array, dtype)
    return np.require(array, dtype, ["C", "A"])


def converted(array: Array, dtype: Any) -> Array:
    """`array.astype(dtype, copy=False)`, on a kernel if there is one. A float that is too large becomes infinite."""
    if array.dtype == dtype:
        return array
    name, given_as, written_as = _conversion(array.dtype, np.dtype(dtype))
    is_plain = array.size > _FEW_TO_CONVERT and array.flags.c_contiguous and array.flags.aligned
    if not (is_plain and hasattr(CPU.kernels, name)):
        with np.errstate(over="ignore"):
            return array.astype(dtype)
    out = np.empty(array.shape, dtype)
    getattr(CPU.kernels, name)(array.view(given_as), array.size, out.view(written_as), threads.allowed())
    return out


@functools.lru_cache(64)
def _conversion(source: np.dtype[Any], target: np.dtype[Any]) -> tuple[str, Any, Any]:
    """The kernel's name, and the types that it takes. The other byte order prints as ">f2", and so has no kernel."""
    return f"{source}_to_{target}", _HELD_AS.get(source.name, source), _HELD_AS.get(target.name, target)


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
