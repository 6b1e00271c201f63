"""The type that each operation answers in, and the one it works in."""

import functools
from typing import Any, NamedTuple

import numpy as np

from cuseq._device.dtypes import accumulator, is_float

REDUCTIONS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all", "logsumexp")


class Types(NamedTuple):
    result: np.dtype[Any]
    working: np.dtype[Any]


@functools.cache
def types_of(operation: str, dtype: np.dtype[Any]) -> Types:
    """Results have NumPy's types. Raises for values that the operation does not take."""
    adds = operation in ("sum", "mean", "cumsum")
    if not (dtype.kind in "biu" or is_float(dtype) or (adds and dtype.char in "FD")):
        raise TypeError(f"{operation} takes booleans, integers or floats of up to 64 bits, not {dtype}")
    dtype = dtype if dtype.isnative else dtype.newbyteorder()
    if operation in ("any", "all"):
        return Types(np.dtype(bool), np.dtype(bool))
    if dtype.kind in "biu" and operation in ("mean", "logsumexp", "softmax", "log_softmax"):
        dtype = np.dtype(np.float64)
    elif dtype.kind in "biu" and operation in ("sum", "prod", "cumsum", "cumprod"):
        dtype = np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    result = np.dtype(np.int64) if operation.startswith("arg") else dtype
    return Types(result, accumulator(dtype) if is_float(dtype) else dtype)
