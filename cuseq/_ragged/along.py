"""Running an operation along any axis of a `Ragged`: our kernels along sequences, NumPy or CuPy along features."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuseq._device import Array, Device, device_of
from cuseq._layout.lod import LoD
from cuseq._ops import segment
from cuseq._ops.segment.dtypes import types_of
from cuseq._ragged.axes import axis_number, one_level_less, values_axis
from cuseq._ragged.base import Base


def reduce(x: Base, operation: str, axis: Any, keepdims: bool, dtype: Any = None, out: Any = None) -> Any:
    """One of `REDUCTIONS`, over one axis, a tuple of them, or everything."""
    values, result = _typed(x, operation, dtype, out)
    if isinstance(axis, tuple):
        if len({axis_number(x, each) for each in axis}) < len(axis) or operation.startswith("arg"):
            raise ValueError(f"{operation} cannot take axis={axis}")
        axis = None if len(axis) == x.ndim else axis
    if axis is None:
        with device_of(values):
            total = _cast(segment.reduce(values.reshape(-1), LoD([0, values.size]), operation), result)
        return total.reshape((1,) * x.ndim) if keepdims else total[0]
    axes = [values_axis(x, each, operation) for each in (axis if isinstance(axis, tuple) else (axis,))]
    if axes != [0]:
        with _computing(values) as device:
            wide = values.astype(types_of(operation, values.dtype).working, copy=False)
            values = _reduce_features(device.xp, wide, operation, tuple(filter(None, axes)), keepdims)
    if 0 not in axes:
        return x.with_values(_cast(values, result))
    reduced = _cast(segment.reduce(values, x.lod, operation), result)
    return one_level_less(x, reduced[:, None] if keepdims else reduced)


def transform(x: Base, operation: str, axis: Any, dtype: Any = None, out: Any = None) -> Array:
    """The values after "cumsum", "cumprod", "sort", "argsort", "softmax" or "log_softmax"."""
    values, result = _typed(x, operation, dtype, out)
    axis = values_axis(x, axis, operation)
    if axis:
        with _computing(values) as device:
            wide = values.astype(types_of(operation, values.dtype).working, copy=False)
            return _cast(_transform_features(device.xp, wide, operation, axis), result)
    if operation in ("sort", "argsort"):
        return (segment.sort if operation == "sort" else segment.argsort)(values, x.lod)
    return _cast((segment.softmax if "softmax" in operation else segment.scan)(values, x.lod, operation), result)


def _typed(x: Base, operation: str, dtype: Any, out: Any) -> tuple[Array, np.dtype[Any]]:
    """The values to work on, and the type of the result."""
    if out is not None:
        raise TypeError(f"{operation} of a Ragged does not take out=")
    result = types_of(operation, x.dtype).result
    return (x.values, result) if dtype is None else (_cast(x.values, np.dtype(dtype)), np.dtype(dtype))


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype:
        return array
    with _computing(array):
        return array.astype(dtype)


@contextlib.contextmanager
def _computing(array: Array) -> Iterator[Device]:
    with device_of(array) as device, np.errstate(all="ignore"):
        yield device


def _reduce_features(xp: Any, values: Array, operation: str, axes: tuple[int, ...], keepdims: bool) -> Array:
    if operation != "logsumexp":
        return getattr(values, operation)(axis=axes[0] if len(axes) == 1 else axes, keepdims=keepdims)
    if not math.prod(values.shape[axis] for axis in axes):
        return xp.log(values.sum(axis=axes, keepdims=keepdims))
    peaks = values.max(axis=axes, keepdims=True)
    peaks = xp.where(xp.isfinite(peaks), peaks, 0)
    result = xp.log(xp.exp(values - peaks).sum(axis=axes, keepdims=True)) + peaks
    return result if keepdims else result.squeeze(axes)


def _transform_features(xp: Any, values: Array, operation: str, axis: int) -> Array:
    if not values.size:
        return values.copy()
    if operation in ("sort", "argsort"):
        return getattr(xp, operation)(values, axis=axis, kind="stable")
    if operation in ("cumsum", "cumprod"):
        return getattr(values, operation)(axis=axis)
    shifted = values - values.max(axis=axis, keepdims=True)
    weights = xp.exp(shifted)
    sums = weights.sum(axis=axis, keepdims=True)
    return weights / sums if operation == "softmax" else shifted - xp.log(sums)
