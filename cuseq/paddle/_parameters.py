"""The files in which fluid saves parameters, one tensor each."""

import math
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A version, the number of LoD levels, another version, and the bytes of the descriptor that follows.
_HEADER = struct.Struct("<IQII")
# The descriptor is a protocol buffer of one data type and then each dimension; these are their keys.
_TYPE_KEY, _DIMENSION_KEY = 0x08, 0x10
_DTYPES = {0: "?", 1: "<i2", 2: "<i4", 3: "<i8", 4: "<f2", 5: "<f4", 6: "<f8", 20: "u1", 21: "i1"}


def load_parameter(path: str | os.PathLike[str]) -> NDArray[Any]:
    """One parameter as `fluid.io.save_params` or `save_persistables` wrote it, with its shape and dtype.

    A file that holds all of a model's parameters (`__params__`, `.pdiparams`, `.pdparams`) is refused.
    """
    data = Path(path).read_bytes()
    try:
        dtype, shape, start = _description(data)
    except ValueError as error:
        raise ValueError(f"{path} is not a Paddle parameter file: {error}") from None
    needed, held = math.prod(shape) * dtype.itemsize, len(data) - start
    if held != needed:
        cause = "it is cut short" if held < needed else "save one parameter a file"
        raise ValueError(f"{path} has {held} bytes of data, but {dtype} of shape {shape} takes {needed}; {cause}")
    return np.frombuffer(data, dtype, offset=start).reshape(shape).copy()


def _description(data: bytes) -> tuple[np.dtype[Any], tuple[int, ...], int]:
    """The dtype, the shape, and where the values start."""
    if len(data) < _HEADER.size:
        raise ValueError("it is shorter than the header")
    *versions_and_levels, descriptor_bytes = _HEADER.unpack_from(data)
    if any(versions_and_levels):
        raise ValueError("its header is not that of one tensor without a LoD")
    start = _HEADER.size + descriptor_bytes
    numbers = list(_varints(data[_HEADER.size : start]))
    keys, values = numbers[::2], numbers[1::2]
    if start > len(data) or not values or keys != [_TYPE_KEY] + [_DIMENSION_KEY] * (len(values) - 1):
        raise ValueError("its descriptor is damaged")
    if values[0] not in _DTYPES:
        raise ValueError(f"its data type, number {values[0]}, is not a boolean, an integer or an IEEE float")
    return np.dtype(_DTYPES[values[0]]), tuple(values[1:]), start


def _varints(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield number
            number = shift = 0
