"""Running an operation along any axis of a `Ragged`: our kernels along sequences, NumPy or CuPy along features."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import Array, Device, device_of
from cuseq._interop import times
from cuseq._layout.lod import LoD
from cuseq._ops import segment
from cuseq._ops.segment.dtypes import ADDITIONS, types_of
from cuseq._ops.segment.reference import as_column
from cuseq._ragged.axes import one_level_less, values_axis
from cuseq._ragged.regrouping import reduced_axes, regrouped

if TYPE_CHECKING:
    from cuseq._ragged.ragged import Ragged


def reduce(x: Ragged, operation: str, axis: Any, keepdims: bool, dtype: Any = None, out: Any = None) -> Any:
    """Apply a reduction such as "sum" over one axis, a tuple of axes, or all the values."""
    if type(axis) is int and axis == len(x.lod.levels) and dtype is None and out is None and not keepdims:
        return one_level_less(x, segment.reduce(x.values, x.lod, operation))  # the usual call
    values, result = _typed(x, operation, dtype, out)
    axes = reduced_axes(x, operation, axis)
    if axes is None:
        with device_of(values):
            total = cast(segment.reduce(values.reshape(-1), LoD([0, values.size]), operation), result)
        return total.reshape((1,) * x.ndim) if keepdims else total[0]
    if times.holds_times(values) and operation in ADDITIONS:  # NumPy's own would wrap round along features
        values, lod, wrap = regrouped(type(x)(values, x.lod), operation, axis, keepdims)
        return wrap(segment.reduce(values, lod, operation))
    if axes != [0]:
        with computing(values) as device:
            wide = values.astype(types_of(operation, values.dtype).working, copy=False)
            values = _reduce_features(device.xp, wide, operation, tuple(filter(None, axes)), keepdims)
            values = times.zoned_like(values, [x.values])
    if 0 not in axes:
        return x.with_values(cast(values, result))
    reduced = cast(segment.reduce(values, x.lod, operation), result)
    return one_level_less(x, reduced[:, None] if keepdims else reduced)


def transform(x: Ragged, operation: str, axis: Any, dtype: Any = None, out: Any = None) -> Array:
    """The values after a scan such as "cumsum", or after "sort", "argsort", "softmax" or "log_softmax"."""
    values, result = _typed(x, operation, dtype, out)
    axis = values_axis(x, axis, operation)
    if axis:
        with computing(values) as device:
            wide = values.astype(types_of(operation, values.dtype).working, copy=False)
            return cast(_transform_features(device.xp, wide, operation, axis), result)
    if operation in ("sort", "argsort"):
        return segment.sort(values, x.lod, operation)
    return cast((segment.softmax if "softmax" in operation else segment.scan)(values, x.lod, operation), result)


def reject_options(operation: str, **options: Any) -> None:
    """Raise if any of these NumPy arguments, which we do not support, is not None."""
    for name, value in options.items():
        if value is not None:
            raise TypeError(f"{operation} of a Ragged does not take {name}=")


def _typed(x: Ragged, operation: str, dtype: Any, out: Any) -> tuple[Array, np.dtype[Any]]:
    """Return the values, converted to `dtype` if it is given, and the dtype of the result."""
    reject_options(operation, out=out)
    result = types_of(operation, x.dtype).result
    if dtype is None:
        return x.values, result
    values = cast(x.values, np.dtype(dtype))
    return values, values.dtype


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype:
        return array
    with computing(array):
        return times.cast(array, dtype).astype(dtype, copy=False)


@contextlib.contextmanager
def computing(array: Array) -> Iterator[Device]:
    """Enter the array's device, and silence NumPy's floating-point warnings."""
    with device_of(array) as device, np.errstate(all="ignore"):
        yield device


def upload_column(device: Device, per_row: Array, rows: Array) -> Array:
    """Upload a host array that has one entry per row, shaped to broadcast against `rows`."""
    return as_column(device.upload(per_row), rows)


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
    if operation in ("cumsum", "cumprod") and not times.holds_times(values):
        return getattr(values, operation)(axis=axis)
    if operation.startswith("cum"):  # CuPy has no cummin or cummax, and NumPy's cumsum of durations wraps round
        return segment.scan(values.swapaxes(0, axis), LoD([0, values.shape[axis]]), operation).swapaxes(0, axis)
    shifted = values - values.max(axis=axis, keepdims=True)
    weights = xp.exp(shifted)
    sums = weights.sum(axis=axis, keepdims=True)
    return weights / sums if operation == "softmax" else shifted - xp.log(sums)
