"""Reductions over any axes: our kernels along sequences, and NumPy or CuPy along features."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, Device, device_of
from cuseq._interop import times
from cuseq._layout.lod import LoD, check_rows
from cuseq._ops import segment
from cuseq._ops.segment import KINDS, as_column, types_of
from cuseq._ragged.advice import reject_options
from cuseq._ragged.sequences import Sequences, axis_number, one_level_less, values_axis

Axes = int | tuple[int, ...] | None


def reduce(x: Sequences, operation: str, axis: Any, keepdims: bool, dtype: Any = None, out: Any = None) -> Any:
    """Apply a reduction such as "sum" over one axis, a tuple of axes, or all the values."""
    if type(axis) is int and axis == x.depth and dtype is None and out is None and not keepdims:
        return one_level_less(x.lod, segment.reduce(x.values, x.lod, operation))  # the usual call
    values, result = in_dtype(x, operation, dtype, out)
    if isinstance(axis, tuple) and KINDS[operation].gives_positions:
        raise ValueError(f"{operation} cannot take axis={axis}")
    axes = _reduced_axes(x, operation, axis)
    if axes is None:
        with device_of(values):
            total = cast(segment.reduce(values.reshape(-1), LoD([0, values.size]), operation), result)
        return total.reshape((1,) * x.ndim) if keepdims else total[0]
    if times.holds_times(values) and KINDS[operation].base == "sum":  # NumPy's would wrap round along features
        values, lod, wrap = regrouped(Sequences(values, x.lod), operation, axis, keepdims)
        return wrap(segment.reduce(values, lod, operation))
    if axes != [0]:
        with computing(values) as device:
            wide = values.astype(types_of(operation, values.dtype).working, copy=False)
            values = _reduce_features(device.xp, wide, operation, tuple(filter(None, axes)), keepdims)
            values = times.zoned_like(values, [x.values])
    if 0 not in axes:
        return x.with_values(cast(values, result))
    reduced = cast(segment.reduce(values, x.lod, operation), result)
    return one_level_less(x.lod, reduced[:, None] if keepdims else reduced)


def argmin_or_argmax(x: Sequences, operation: str, axis: int | None, out: None, keepdims: bool, dtype: Any) -> Any:
    positions = reduce(x, operation, axis, keepdims, out=out)
    if dtype is None:
        return positions
    with device_of(x.values):
        if isinstance(positions, Sequences):
            return positions.with_values(positions.values.astype(dtype))
        return positions.astype(dtype)


def var_or_std(x: Sequences, operation: str, axis: Axes, dtype: Any, out: None, ddof: int, keepdims: bool) -> Any:
    reject_options(operation, out=out)
    result, working = types_of(operation, np.dtype(dtype or x.dtype))
    with computing(x.values) as device:
        values, lod, wrap = regrouped(x, operation, axis, keepdims)
        variance = segment.reduce(cast(values, working), lod, "var")
        if ddof:
            scales = lod.lengths / np.maximum(lod.lengths - ddof, 0)
            variance = variance * upload_column(device, scales, variance)
        return wrap(cast(device.xp.sqrt(variance) if operation == "std" else variance, result))


def skipping_nan(x: Sequences, operation: str, axis: Axes, dtype: Any, out: None, keepdims: bool) -> Any:
    """Compute "nansum", "nanmean", "nanmin" or "nanmax"."""
    reject_options(operation, out=out)
    if x.dtype.kind in "biu":
        return reduce(x, KINDS[operation].keeping_nan, axis, keepdims, dtype)
    result = types_of(operation, x.dtype).result if dtype is None else np.dtype(dtype)
    if operation == "nansum" and result.kind in "biu":  # as in NumPy, each value is converted before it is added
        with device_of(x.values) as device:
            filled = device.xp.where(device.xp.isnan(x.values), 0, x.values)
        return reduce(x.with_values(filled), "sum", axis, keepdims, dtype)
    with device_of(x.values):
        values, lod, wrap = regrouped(x, operation, axis, keepdims)
        if result.kind == "f" and result.itemsize > values.itemsize:
            values = cast(values, result)
        return wrap(cast(segment.reduce(values, lod, operation), result))


class Regrouped(NamedTuple):
    values: Array
    lod: LoD  # each sequence holds the inputs of one row of the result
    wrap: Callable[[Array], Any]  # turns those rows into the result that the caller expects


def regrouped(x: Sequences, operation: str, axis: Any, keepdims: bool) -> Regrouped:
    """Arrange the values so that reducing each sequence reduces `axis`, for what cannot go one axis at a time.

    The caller must have entered their device.
    """
    values = x.values
    axes = _reduced_axes(x, operation, axis)
    check_rows("values", len(values), x.lod)  # the caller may have reshaped them in place
    if axes is None:
        shape = (1,) * x.ndim
        return Regrouped(
            values.reshape(-1), LoD([0, values.size]), lambda one: one.reshape(shape) if keepdims else one[0]
        )
    merged = [axis for axis in axes if axis]
    kept = [axis for axis in range(1, values.ndim) if axis not in axes]
    size = math.prod(values.shape[axis] for axis in merged)
    kept_shape = [values.shape[axis] for axis in kept]
    with_ones = [1 if axis in axes else length for axis, length in enumerate(values.shape)]
    if 0 in axes:
        return Regrouped(
            values.transpose(0, *merged, *kept).reshape(len(values) * size, *kept_shape),
            x.lod if size == 1 else LoD(x.lod.offsets * size),
            lambda each: one_level_less(x.lod, each.reshape(len(each), *with_ones) if keepdims else each),
        )
    # The reduced feature axes become the rows of a single sequence, and the rows of `x` become a feature axis.
    return Regrouped(
        values.transpose(*merged, 0, *kept).reshape(size, len(values), *kept_shape),
        LoD([0, size]),
        lambda one: x.with_values(one.reshape(with_ones) if keepdims else one[0]),
    )


def in_dtype(x: Sequences, operation: str, dtype: Any, out: Any) -> tuple[Array, np.dtype[Any]]:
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


def _reduced_axes(x: Sequences, operation: str, axis: Any) -> list[int] | None:
    """The axes of `x.values` that correspond to an axis of `x`, or to a tuple of them. None means all the axes."""
    if isinstance(axis, tuple):
        if len({axis_number(x, each) for each in axis}) < len(axis):
            raise ValueError(f"{operation} cannot take axis={axis}")
        return None if len(axis) == x.ndim else [values_axis(x, each, operation) for each in axis]
    return None if axis is None else [values_axis(x, axis, operation)]


def _reduce_features(xp: Any, values: Array, operation: str, axes: tuple[int, ...], keepdims: bool) -> Array:
    if operation != "logsumexp":
        return getattr(values, operation)(axis=axes[0] if len(axes) == 1 else axes, keepdims=keepdims)
    if not math.prod(values.shape[axis] for axis in axes):
        return xp.log(values.sum(axis=axes, keepdims=keepdims))
    peaks = values.max(axis=axes, keepdims=True)
    peaks = xp.where(xp.isfinite(peaks), peaks, 0)
    result = xp.log(xp.exp(values - peaks).sum(axis=axes, keepdims=True)) + peaks
    return result if keepdims else result.squeeze(axes)
