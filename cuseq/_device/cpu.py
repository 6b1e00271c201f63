"""The host as a device, so that code above the operations need not ask where an array lives."""

import ctypes
import functools
import importlib
import importlib.util
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from cuseq._device import threads

# A NumPy or a CuPy array. CuPy ships no types.
Array: TypeAlias = Any

# The builds of `kernels_cpp`, by vector width in bytes. Importing one that this CPU cannot run raises ImportError.
_WIDER = {64: "avx512", 32: "avx2"}
_NO_KERNELS = "cuseq was installed without its compiled CPU kernels"
_REMEDY = "Install one of its wheels, or run `pip install --verbose .` in a clone to see why they did not compile."


class Cpu:
    name = "cpu"
    xp: Any = np

    @functools.cached_property
    def kernels(self) -> Any:
        """The best build of `kernels_cpp` that this CPU can run, or None with a warning."""
        best = next(runnable_builds(), None)
        if best is None:
            message = f"{_NO_KERNELS}, so NumPy does their work, many times more slowly. {_REMEDY}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return best

    def __enter__(self) -> "Cpu":
        return self

    def __exit__(self, *error: object) -> None:
        return None

    def describe(self) -> str:
        if not self.kernels:
            return f"NumPy only: {_NO_KERNELS}"
        return f"compiled for {self.kernels.instructions}, on up to {threads.allowed()} thread(s)"

    def refuse_capture(self) -> None:
        """Do nothing, since only work on a GPU can be captured into a CUDA graph."""

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return np.zeros(shape, dtype)

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def contiguous(self, array: Array, dtype: Any = None) -> Array:
        return array.astype(dtype or array.dtype, order="C", copy=False)


CPU = Cpu()


def runnable_builds() -> Iterator[Any]:
    """The builds of `kernels_cpp` that this CPU can run, best first. There are none if no compiler built them."""
    baseline = _load("baseline")
    if baseline is None:
        return
    wider = (_load(name) for width, name in _WIDER.items() if width <= baseline.widest_vector())
    yield from filter(None, wider)
    yield baseline


def with_pythons_allocator(kernels: Any) -> Any:
    """Call it before any kernel of the module, so that `tracemalloc` counts their scratch memory."""
    functions = ctypes.pythonapi.PyMem_RawMalloc, ctypes.pythonapi.PyMem_RawFree
    kernels.use_allocator(*(ctypes.cast(function, ctypes.c_void_p).value for function in functions))
    return kernels


def _load(build: str) -> Any:
    name = f"cuseq._device._{build}"
    return with_pythons_allocator(importlib.import_module(name)) if importlib.util.find_spec(name) else None
