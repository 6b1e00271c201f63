"""The dtype of each operation's result, and the dtype that it computes in."""

import functools
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, Device
from cuseq._device.dtypes import accumulator, is_float
from cuseq._layout.lod import LoD

REDUCTIONS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all", "logsumexp")
NAN_REDUCTIONS = ("nansum", "nanmean", "nanmin", "nanmax")  # for floats, dates and durations
ADDITIONS = ("sum", "mean", "cumsum")
RUNNING = {"sum": "cumsum", "mean": "cumsum", "min": "cummin", "max": "cummax"}  # the scan that a window is made of
_COMPARISONS = ("min", "max", "argmin", "argmax", "nanmin", "nanmax", "cummin", "cummax", "sort", "argsort", "select")
_OTHER_OPERATIONS = {  # by the character of a dtype that is not a real number
    "F": ADDITIONS,
    "D": ADDITIONS,
    "M": (*_COMPARISONS, "mean", "nanmean"),
    "m": (*_COMPARISONS, *ADDITIONS, "nansum", "nanmean"),
}


class Problem(NamedTuple):
    device: Device
    dtype: np.dtype[Any]
    operation: str

    @classmethod
    def of(cls, device: Device, values: Array, lod: LoD, operation: str, *_: Any) -> "Problem":
        return cls(device, values.dtype, operation)


class Types(NamedTuple):
    result: np.dtype[Any]
    working: np.dtype[Any]


@functools.cache
def types_of(operation: str, dtype: np.dtype[Any]) -> Types:
    """Results have NumPy's types. Raises for values that the operation does not take."""
    _check_takes(operation, dtype)
    dtype = dtype if dtype.isnative else dtype.newbyteorder()
    if dtype.metadata:  # such as a time zone, which the cache would hand on to other arrays
        dtype = np.dtype(dtype.str)
    if operation in ("any", "all"):
        return Types(np.dtype(bool), np.dtype(bool))
    if dtype.kind in "biu" and operation in ("mean", "logsumexp", "softmax", "log_softmax"):
        dtype = np.dtype(np.float64)
    elif dtype.kind in "biu" and operation in ("sum", "prod", "cumsum", "cumprod"):
        dtype = np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    result = np.dtype(np.int64) if operation.startswith("arg") else dtype
    return Types(result, accumulator(dtype) if is_float(dtype) else dtype)


def _check_takes(operation: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind in "biu" or is_float(dtype):
        return
    if operation in _OTHER_OPERATIONS.get(dtype.char, ()):
        return
    advice = {
        "M": "; subtract a date to get durations, and divide those by np.timedelta64(1, 's') to get numbers",
        "m": "; divide by np.timedelta64(1, 's') to get numbers",
        "O": "; give the values a dtype with astype",
    }.get(dtype.kind, "")
    raise TypeError(f"{operation} takes booleans, integers or floats of up to 64 bits, not {dtype}{advice}")
