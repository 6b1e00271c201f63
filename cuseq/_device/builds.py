"""The builds of `kernels_cpp` that were installed, one for each instruction set."""

import ctypes
import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any

# By vector width in bytes. Importing one that this CPU cannot run raises ImportError.
_WIDER = {64: "avx512", 32: "avx2"}


def runnable_builds() -> Iterator[Any]:
    """The modules that this CPU can run, best first. There are none if no compiler built them."""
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
