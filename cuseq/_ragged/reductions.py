"""Reductions and sorts that need more than a single call into `along.py`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import Array, device_of
from cuseq._interop import strings
from cuseq._interop.ordinals import is_missing, ordinals_of
from cuseq._ops import segment
from cuseq._ops.segment.dtypes import types_of
from cuseq._ragged.along import cast, computing, reduce, reject_options, transform, upload_column
from cuseq._ragged.regrouping import regrouped

if TYPE_CHECKING:
    from cuseq._ragged.ragged import Ragged

Axes = int | tuple[int, ...] | None


def argmin_or_argmax(x: Ragged, operation: str, axis: int | None, out: None, keepdims: bool, dtype: Any) -> Any:
    positions = reduce(x, operation, axis, keepdims, out=out)
    with device_of(x.values):
        return positions if dtype is None else positions.astype(dtype)


def var_or_std(x: Ragged, operation: str, axis: Axes, dtype: Any, out: None, ddof: int, keepdims: bool) -> Any:
    reject_options(operation, out=out)
    result, working = types_of("softmax" if x.dtype.kind in "biu" else operation, np.dtype(dtype or x.dtype))
    with computing(x.values) as device:
        values, lod, wrap = regrouped(x, operation, axis, keepdims)
        variance = segment.reduce(cast(values, working), lod, "var")
        if ddof:
            scales = lod.lengths / np.maximum(lod.lengths - ddof, 0)
            variance = variance * upload_column(device, scales, variance)
        return wrap(cast(device.xp.sqrt(variance) if operation == "std" else variance, result))


def skipping_nan(x: Ragged, operation: str, axis: Axes, dtype: Any, out: None, keepdims: bool) -> Any:
    """Compute "nansum", "nanmean", "nanmin" or "nanmax"."""
    reject_options(operation, out=out)
    if x.dtype.kind in "biu":
        return reduce(x, operation.removeprefix("nan"), axis, keepdims, dtype)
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


def order(x: Ragged, operation: str, axis: int, descending: bool) -> Array:
    """The values after "sort" or "argsort". In both directions, ties keep their order and missing values come last."""
    if strings.holds_strings(x.values):
        return _order_of_strings(x, operation, axis, descending)
    if not descending:
        return transform(x, operation, axis)
    dtype = x.dtype
    is_time = dtype.kind in "mM"
    with device_of(x.values):
        keys = _order_reversed(x.values.astype(np.int64) if is_time else x.values)
        found = transform(x.with_values(keys), operation, axis)
        return found if operation == "argsort" else _order_reversed(found).astype(dtype, copy=False)


def _order_of_strings(x: Ragged, operation: str, axis: int, descending: bool) -> Array:
    """Sort their ranks as floats, with NaN for a missing string."""
    objects = x.values.astype(object).reshape(-1)
    ranks = ordinals_of("x", objects)
    by_rank = np.empty(int(ranks.max(initial=0)) + 1, object)
    by_rank[ranks] = objects
    last = len(by_rank) - 1
    keys = np.where((ranks == last) & is_missing(by_rank[last]), np.nan, ranks)
    found = order(x.with_values(keys.reshape(x.values.shape)), operation, axis, descending)
    if operation == "argsort":
        return found
    return by_rank[np.nan_to_num(found, nan=last).astype(np.int64)].astype(x.dtype, copy=False)


def _order_reversed(values: Array) -> Array:
    """Its own inverse. Unlike negation, the complement of an integer cannot overflow."""
    return ~values if values.dtype.kind in "biu" else -values


def sort_in_place(x: Ragged, axis: int, descending: bool) -> None:
    ordered = order(x, "sort", axis, descending)
    with device_of(ordered):
        x.values[...] = ordered
