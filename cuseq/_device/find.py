"""Which device an array is on, or a name stands for."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import numpy as np

from cuseq._device.cpu import CPU, Array, Cpu
from cuseq._device.driver import working_cupy
from cuseq._device.gpu import Gpu
from cuseq._layout.integers import on_host

Device: TypeAlias = Cpu | Gpu
P = ParamSpec("P")
T = TypeVar("T")


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or _is_cupy(value)


def as_array(name: str, value: Any) -> Array:
    """A NumPy or CuPy array as it is; anything else on the host as a NumPy array."""
    if type(value) is np.ndarray or _is_cupy(value):
        return value
    if getattr(value, "is_cuda", False) or hasattr(value, "__cuda_array_interface__"):
        raise TypeError(f"{name} is a {type(value).__name__} on a GPU; pass cupy.from_dlpack({name}) instead")
    if np.ma.is_masked(value):
        raise TypeError(f"{name} has masked entries, which cuseq would not skip; fill or drop them first")
    return on_host(name, value)


def device_of(array: Array) -> Device:
    return _gpu(sys.modules["cupy"], array.device.id) if _is_cupy(array) else CPU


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
    index, count = int(match[1] or cupy.cuda.Device().id), cupy.cuda.runtime.getDeviceCount()
    if index >= count:
        raise ValueError(f"there is no device {name}: this machine has {count} GPU(s)")
    return _gpu(cupy, index)


def all_gpus() -> list[Gpu]:
    cupy = working_cupy()
    return [_gpu(cupy, index) for index in range(cupy.cuda.runtime.getDeviceCount())]


def by_device(on_cpu: Callable[P, T], on_gpu: Callable[Concatenate[Gpu, P], T]) -> Callable[P, T]:
    """One function of two, chosen by where its first argument lives. `on_gpu` is given that GPU first."""

    @functools.wraps(on_cpu)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        device = device_of(arguments[0])
        if isinstance(device, Cpu):
            return on_cpu(*arguments, **options)
        with device:
            device.refuse_capture()
            return on_gpu(device, *arguments, **options)

    return call


def _is_cupy(value: object) -> bool:
    # Nobody has a CuPy array before CuPy is imported, so NumPy's users never pay for that import.
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


@functools.cache
def _gpu(cupy: Any, index: int) -> Gpu:
    return Gpu(cupy, index)
