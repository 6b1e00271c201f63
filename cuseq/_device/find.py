"""Finding the device of an array, or the device that a name stands for."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from cuseq._device.cpu import CPU, Array, Cpu
from cuseq._device.driver import working_cupy
from cuseq._device.gpu import Gpu

Device: TypeAlias = Cpu | Gpu


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_cupy(type(value))


def device_of(array: Array) -> Device:
    return _gpu(array.data.device_id) if is_cupy(type(array)) else CPU


def byte_range(array: Array) -> tuple[int, int]:
    """The address of the lowest byte of an array that is not empty, and the one after its highest."""
    first = array.data.ptr if is_cupy(type(array)) else array.ctypes.data
    extents = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    low = first + sum(extent for extent in extents if extent < 0)
    return low, low + sum(map(abs, extents)) + array.itemsize


def may_overlap(a: Array, b: Array) -> bool:
    """Whether their address ranges overlap. CuPy's own test misses two views that came through DLPack separately."""
    if not (a.size and b.size) or device_of(a) is not device_of(b):
        return False
    a_start, a_stop = byte_range(a)
    b_start, b_stop = byte_range(b)
    return a_start < b_stop and b_start < a_stop


def common_device(**arrays: Array) -> Device:
    """The one device of all the arrays that are not None."""
    (first_name, device), *others = [(name, device_of(array)) for name, array in arrays.items() if array is not None]
    for name, other in others:
        if other is not device:
            raise ValueError(f"{first_name} is on {device.name}, but {name} is on {other.name}; move one of them first")
    return device


def device_named(name: str) -> Device:
    """The device called "cpu", "cuda" (the current GPU) or, say, "cuda:3"."""
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(name))
    if not match:
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", not {name!r}')
    if match[0] == "cpu":
        return CPU
    cupy = working_cupy()
    index = int(match[1] or cupy.cuda.Device().id)
    count = cupy.cuda.runtime.getDeviceCount()
    if index >= count:
        raise ValueError(f"there is no device {name}: this machine has {count} GPU(s)")
    return _gpu(index)


def all_gpus() -> list[Gpu]:
    """The GPUs that cuseq can use. If there is none, a RuntimeError says why."""
    gpus = []
    for index in range(working_cupy().cuda.runtime.getDeviceCount()):
        with contextlib.suppress(RuntimeError):
            gpus.append(_gpu(index))
    return gpus or [_gpu(0)]


def _is_cupy_array_type(kind: type) -> bool:
    # Nobody has a CuPy array before CuPy is imported, so NumPy's users never pay for that import.
    return issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ()))


is_cupy: Callable[[type], bool] = functools.lru_cache(256)(_is_cupy_array_type)


@functools.cache
def _gpu(index: int) -> Gpu:
    return Gpu(sys.modules["cupy"], index)
