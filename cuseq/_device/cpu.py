"""The host as a device, so that code above the operations need not ask where an array lives."""

from typing import Any, TypeAlias

import numpy as np

# A NumPy or a CuPy array. CuPy ships no types.
Array: TypeAlias = Any


class Cpu:
    name = "cpu"
    xp: Any = np

    def __enter__(self) -> "Cpu":
        return self

    def __exit__(self, *error: object) -> None:
        return None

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
