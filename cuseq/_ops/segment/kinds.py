"""What kind of operation each name stands for, and the dtypes that it takes, computes in and gives."""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from cuseq._device import Array, Device
from cuseq._device.dtypes import accumulator, is_float
from cuseq._layout.lod import LoD


class Kind(NamedTuple):
    family: Literal["reduce", "scan", "softmax", "sort", "select"]  # the function of `segment` that runs it
    base: Literal["sum", "prod", "min", "max", "any", "all", "logsumexp", "var", "order"]  # what it is made of
    averages: bool = False
    skips_nan: bool = False
    gives_positions: bool = False

    @property
    def keeping_nan(self) -> str:
        """For a reduction that skips NaN, the name of the one that does not."""
        return "mean" if self.averages else self.base


KINDS = {
    "sum": Kind("reduce", "sum"),
    "prod": Kind("reduce", "prod"),
    "mean": Kind("reduce", "sum", averages=True),
    "min": Kind("reduce", "min"),
    "max": Kind("reduce", "max"),
    "argmin": Kind("reduce", "min", gives_positions=True),
    "argmax": Kind("reduce", "max", gives_positions=True),
    "any": Kind("reduce", "any"),
    "all": Kind("reduce", "all"),
    "logsumexp": Kind("reduce", "logsumexp"),
    "var": Kind("reduce", "var"),
    "std": Kind("reduce", "var"),  # only for `types_of`: the caller takes the root of "var"
    "nansum": Kind("reduce", "sum", skips_nan=True),
    "nanmean": Kind("reduce", "sum", averages=True, skips_nan=True),
    "nanmin": Kind("reduce", "min", skips_nan=True),
    "nanmax": Kind("reduce", "max", skips_nan=True),
    "cumsum": Kind("scan", "sum"),
    "cumprod": Kind("scan", "prod"),
    "cummin": Kind("scan", "min"),
    "cummax": Kind("scan", "max"),
    "softmax": Kind("softmax", "logsumexp"),
    "log_softmax": Kind("softmax", "logsumexp"),
    "sort": Kind("sort", "order"),
    "argsort": Kind("sort", "order", gives_positions=True),
    "select": Kind("select", "order"),
}
# The names that users may pass to `segment_reduce`.
REDUCTIONS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all", "logsumexp")
RUNNING = {"sum": "cumsum", "mean": "cumsum", "min": "cummin", "max": "cummax"}  # the scan that a window is made of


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
    kind = KINDS[operation]
    if not takes(kind, dtype):
        advice = {
            "M": "; subtract a date to get durations, and divide those by np.timedelta64(1, 's') to get numbers",
            "m": "; divide by np.timedelta64(1, 's') to get numbers",
            "O": "; give the values a dtype with astype",
        }.get(dtype.kind, "")
        raise TypeError(f"{operation} takes booleans, integers or floats of up to 64 bits, not {dtype}{advice}")
    dtype = dtype if dtype.isnative else dtype.newbyteorder()
    if dtype.metadata:  # such as a time zone, which the cache would hand on to other arrays
        dtype = np.dtype(dtype.str)
    if kind.base in ("any", "all"):
        return Types(np.dtype(bool), np.dtype(bool))
    if dtype.kind in "biu" and (kind.averages or kind.base in ("logsumexp", "var")):
        dtype = np.dtype(np.float64)
    elif dtype.kind in "biu" and kind.base in ("sum", "prod"):
        dtype = np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    result = np.dtype(np.int64) if kind.gives_positions else dtype
    return Types(result, accumulator(dtype) if is_float(dtype) else dtype)


def takes(kind: Kind, dtype: np.dtype[Any]) -> bool:
    compares = kind.base in ("min", "max", "order")
    if dtype.kind == "M":
        return compares or kind.averages
    if dtype.kind == "m":
        return compares or kind.base == "sum"
    if dtype.char in "FD":
        return kind.base == "sum" and not kind.skips_nan
    return dtype.kind in "biu" or is_float(dtype)
