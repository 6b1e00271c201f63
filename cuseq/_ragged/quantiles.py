"""`np.median` and `np.quantile`. Each interpolates between two rows, whose ranks depend only on the length."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import Array, Device
from cuseq._device.dtypes import accumulator, is_float
from cuseq._interop import times
from cuseq._interop.foreign import on_host
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops import segment
from cuseq._ragged.advice import reject_options
from cuseq._ragged.reductions import computing, regrouped, upload_column
from cuseq._ragged.sequences import Sequences


def _continuous(alpha: float, beta: float) -> Callable[[Array, Any], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _midway(below: Array, above: Array) -> Array:
    return (np.floor(below) + np.ceil(above)) / 2


# The position of quantile `q` among `n` sorted rows, for each of NumPy's methods but the default.
_POSITIONS: dict[str, Callable[[Array, Any], Array]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.round((n - 1) * q),
    "midpoint": lambda n, q: _midway((n - 1) * q, (n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: _midway(n * q, n * q - 1),
    "closest_observation": lambda n, q: np.round(n * q) - 1,
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(1 / 2, 1 / 2),
    "weibull": _continuous(0, 0),
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
}


def median(
    a: Sequences, axis: Any = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    reject_options("median", out=out)
    _check_ordered("median", a.dtype)
    if a.dtype.kind == "M":  # NumPy has no median of dates
        return quantile(a, 0.5, axis, keepdims=keepdims)
    with computing(a.values) as device:
        values, lod, wrap = regrouped(a, "median", axis, keepdims)
        dtype = np.dtype(np.float64) if a.dtype.kind in "biu" else a.dtype
        ((low, high),) = _bracketing_rows(values, lod, (lod.lengths[None] - 1) // 2, dtype)
        middle = device.xp.where(upload_column(device, (lod.lengths & 1) == 1, low), low, _mean(low, high))
        return wrap(_with_undefined_filled(device, middle, values, lod, dtype))


def quantile(
    a: Sequences,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
    *,
    weights: None = None,
) -> Any:
    """Several quantiles are stacked along a new first axis, or returned in a list if each is ragged."""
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
        return results if isinstance(results[0], Sequences) else device.xp.stack(results)


def _check_ordered(operation: str, dtype: np.dtype[Any]) -> None:
    if not (dtype.kind in "biuMm" or is_float(dtype)):
        raise TypeError(f"{operation} takes integers, floats of up to 64 bits, dates or durations, not {dtype}")


def _positions(lengths: Integers, q: Any, method: Any) -> Array:
    """The position of the quantile in each sorted sequence, which is fractional if it lies between two rows."""
    if method == "linear":
        return (lengths - 1) * q
    # NumPy computes in the precision of `q`, which decides the side of a tie.
    sizes = lengths.astype(np.float32 if q.dtype == np.float32 else np.float64)
    return np.maximum(np.minimum(_POSITIONS[method](sizes, q), lengths - 1), 0)


def _bracketing_rows(values: Array, lod: LoD, ranks: Integers, dtype: np.dtype[Any]) -> Array:
    """The rows at each rank and at the next rank, in the working dtype for a result of `dtype`."""
    found = segment.select(values, lod, "select", np.maximum(ranks, 0))
    return found.astype(accumulator(dtype) if is_float(dtype) else dtype.newbyteorder("="), copy=False)


def _mean(low: Array, high: Array) -> Array:
    if times.holds_times(low):  # whose sum may not fit
        return segment.reduce(np.stack([low, high]), LoD([0, 2]), "mean")[0]
    return (low + high) / 2


def _interpolated(device: Device, low: Array, high: Array, fractions: Array) -> Array:
    """Interpolate from the nearer row, as NumPy does, so that the rounding is the same."""
    is_nearer_high = fractions >= 0.5
    weights = (fractions - is_nearer_high).astype(low.dtype if low.dtype.kind == "f" else np.float64, copy=False)
    nearer = device.xp.where(upload_column(device, is_nearer_high, low), high, low)
    weights = upload_column(device, weights, low)
    return nearer + (_part_of_span(low, high, weights) if times.holds_times(low) else (high - low) * weights)


def _part_of_span(low: Array, high: Array, weights: Array) -> Array:
    """`(high - low) * weights` as counts, for weights from -1/2 to 1/2. The span itself may fit only in uint64."""
    spans = (times.counts_of(high) - times.counts_of(low)).view(np.uint64)
    is_half = weights == -0.5
    return np.where(is_half, -(spans // 2).astype(np.int64), (spans * weights).astype(np.int64))


def _with_undefined_filled(device: Device, found: Array, values: Array, lod: LoD, dtype: np.dtype[Any]) -> Array:
    """Mark the result of a sequence that is empty or contains NaT as missing. A NaN has already propagated."""
    undefined = upload_column(device, lod.lengths == 0, found)
    if values.dtype.kind in "Mm":
        undefined = np.isnat(segment.reduce(values, lod, "min"))
    filled = device.xp.where(undefined, _no_value(found.dtype), found).astype(dtype.newbyteorder("="), copy=False)
    return times.zoned_like(filled, [values])


def _no_value(dtype: np.dtype[Any]) -> Any:
    """The marker for a missing result: NaN, NaT, or the smallest value of an integer dtype."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min)
    return np.array({"f": np.nan, "b": False}.get(dtype.kind, "NaT"), dtype)[()]
