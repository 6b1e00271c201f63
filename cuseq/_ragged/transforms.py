"""Scans, softmax and sorts along any axis: our kernels along sequences, and NumPy or CuPy along features."""

from typing import Any

import numpy as np

from cuseq._device import Array, device_of
from cuseq._interop import strings, times
from cuseq._interop.ordinals import is_missing, ordinals_of
from cuseq._layout.lod import LoD
from cuseq._ops import segment
from cuseq._ops.segment import KINDS, types_of
from cuseq._ragged.reductions import cast, computing, in_dtype
from cuseq._ragged.sequences import Sequences, values_axis


def transform(x: Sequences, operation: str, axis: Any, dtype: Any = None, out: Any = None) -> Array:
    """The values after a scan such as "cumsum", or after "sort", "argsort", "softmax" or "log_softmax"."""
    values, result = in_dtype(x, operation, dtype, out)
    axis = values_axis(x, axis, operation)
    if axis:
        with computing(values) as device:
            wide = values.astype(types_of(operation, values.dtype).working, copy=False)
            return cast(_transform_features(device.xp, wide, operation, axis), result)
    family = KINDS[operation].family
    if family == "sort":
        return segment.sort(values, x.lod, operation)
    along_sequences = segment.softmax if family == "softmax" else segment.scan
    return cast(along_sequences(values, x.lod, operation), result)


def order(x: Sequences, operation: str, axis: int, descending: bool) -> Array:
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


def sort_in_place(x: Sequences, axis: int, descending: bool) -> None:
    ordered = order(x, "sort", axis, descending)
    with device_of(ordered):
        x.values[...] = ordered


def _transform_features(xp: Any, values: Array, operation: str, axis: int) -> Array:
    if not values.size:
        return values.copy()
    family = KINDS[operation].family
    if family == "sort":
        return getattr(xp, operation)(values, axis=axis, kind="stable")
    if operation in ("cumsum", "cumprod") and not times.holds_times(values):
        return getattr(values, operation)(axis=axis)
    if family == "scan":  # CuPy has no cummin or cummax, and NumPy's cumsum of durations wraps round
        return segment.scan(values.swapaxes(0, axis), LoD([0, values.shape[axis]]), operation).swapaxes(0, axis)
    shifted = values - values.max(axis=axis, keepdims=True)
    weights = xp.exp(shifted)
    sums = weights.sum(axis=axis, keepdims=True)
    return weights / sums if operation == "softmax" else shifted - xp.log(sums)


def _order_of_strings(x: Sequences, operation: str, axis: int, descending: bool) -> Array:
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
