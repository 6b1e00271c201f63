"""`np.median` and `np.quantile`. Each interpolates between two rows, whose ranks depend only on the length."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import Array, Device
from cuseq._device.dtypes import accumulator, is_float
from cuseq._interop.foreign import on_host
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops import segment
from cuseq._ragged.along import computing, reject_options, upload_column
from cuseq._ragged.arguments import is_ragged
from cuseq._ragged.regrouping import regrouped

if TYPE_CHECKING:
    from cuseq._ragged.ragged import Ragged


def median(a: Ragged, axis: Any = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False) -> Any:
    reject_options("median", out=out)
    _check_ordered("median", a.dtype)
    if a.dtype.kind == "M":  # dates cannot be added
        return quantile(a, 0.5, axis, keepdims=keepdims)
    with computing(a.values) as device:
        values, lod, wrap = regrouped(a, "median", axis, keepdims)
        dtype = np.dtype(np.float64) if a.dtype.kind in "biu" else a.dtype
        ((low, high),) = _bracketing_rows(values, lod, (lod.lengths[None] - 1) // 2, dtype)
        middle = device.xp.where(upload_column(device, (lod.lengths & 1) == 1, low), low, (low + high) / 2)
        return wrap(_with_undefined_filled(device, middle, values, lod, dtype))


def quantile(
    a: Ragged,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
    *,
    weights: None = None,
) -> Any:
    """Several quantiles are stacked along a new first axis, or returned in a list if each is a `Ragged`."""
    reject_options("quantile", out=out, weights=weights)
    _check_ordered("quantile", a.dtype)
    q = q if isinstance(q, int | float) else on_host("q", q)
    if np.ndim(q) > 1 or not np.size(q):
        raise ValueError(f"q must be a number or a list of at least one, not an array of shape {np.shape(q)}")
    # NumPy checks `q` and `method`, and shows whether they interpolate.
    interpolates = np.quantile([0, 0], q, method=method).dtype.kind == "f"
    dtype = a.dtype if a.dtype.kind == "V" else np.quantile(np.zeros(2, a.dtype), q, method=method).dtype
    with computing(a.values) as device:
        values, lod, wrap = regrouped(a, "quantile", axis, keepdims)
        positions = np.stack([_positions(lod.lengths, each, method) for each in np.atleast_1d(q)])
        ranks = positions.astype(np.int64)
        results = []
        for (low, high), fractions in zip(_bracketing_rows(values, lod, ranks, dtype), positions - ranks, strict=True):
            found = _interpolated(device, low, high, fractions) if interpolates else low
            results.append(wrap(_with_undefined_filled(device, found, values, lod, dtype)))
        if not np.ndim(q):
            return results[0]
        return results if is_ragged(results[0]) else device.xp.stack(results)


def _check_ordered(operation: str, dtype: np.dtype[Any]) -> None:
    if not (dtype.kind in "biuMm" or is_float(dtype)):
        raise TypeError(f"{operation} takes integers, floats of up to 64 bits, dates or durations, not {dtype}")


def _positions(lengths: Integers, q: Any, method: Any) -> Array:
    """The position of the quantile in each sorted sequence, which is fractional if it lies between two rows."""
    if method == "linear":
        return (lengths - 1) * q
    # The position is the quantile of `arange(length)`, so NumPy's other methods need not be reimplemented.
    distinct, which = np.unique(np.maximum(lengths, 1), return_inverse=True)
    return np.array([np.quantile(np.arange(length), q, method=method) for length in distinct], np.float64)[which]


def _bracketing_rows(values: Array, lod: LoD, ranks: Integers, dtype: np.dtype[Any]) -> Array:
    """The rows at each rank and at the next rank, in the working dtype for a result of `dtype`."""
    found = segment.select(values, lod, "select", np.maximum(ranks, 0))
    return found.astype(accumulator(dtype) if is_float(dtype) else dtype.newbyteorder("="), copy=False)


def _interpolated(device: Device, low: Array, high: Array, fractions: Array) -> Array:
    """Interpolate from the nearer row, as NumPy does, so that the rounding is the same."""
    is_nearer_high = fractions >= 0.5
    weights = (fractions - is_nearer_high).astype(low.dtype if low.dtype.kind == "f" else np.float64, copy=False)
    nearer = device.xp.where(upload_column(device, is_nearer_high, low), high, low)
    return nearer + (high - low) * upload_column(device, weights, low)


def _with_undefined_filled(device: Device, found: Array, values: Array, lod: LoD, dtype: np.dtype[Any]) -> Array:
    """Mark the result of a sequence that is empty or contains NaT as missing. A NaN has already propagated."""
    undefined = upload_column(device, lod.lengths == 0, found)
    if values.dtype.kind in "Mm":
        undefined = np.isnat(segment.reduce(values, lod, "min"))
    return device.xp.where(undefined, _no_value(found.dtype), found).astype(dtype.newbyteorder("="), copy=False)


def _no_value(dtype: np.dtype[Any]) -> Any:
    """The marker for a missing result: NaN, NaT, or the smallest value of an integer dtype."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min)
    return np.array({"f": np.nan, "b": False}.get(dtype.kind, "NaT"), dtype)[()]
