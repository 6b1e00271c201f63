"""Elementwise functions of dates and durations, which raise where NumPy's would wrap round."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuseq._interop import times

_SUMS = (np.add, np.subtract)
SCALINGS = (np.multiply, np.true_divide, np.floor_divide)
_SURELY_FITS = 0.99 * times.LARGEST


def call_on_times(function: Callable[..., Any], operands: Sequence[Any], outs: Sequence[Any], **options: Any) -> Any:
    """`function(*operands, *outs, **options)`. Nothing is written until every result is known to be right."""
    where = options.pop("where", True)
    converted = times.in_common_unit(operands)
    with np.errstate(invalid="ignore"):  # which is how NumPy reports some overflows
        results = function(*converted, *[None] * len(outs), **options)
    is_arithmetic = function in _SUMS + SCALINGS and times.holds_times(results)
    if is_arithmetic and np.any(_overflows(function, converted, results) & where):
        raise times.out_of_range(f"the result of {function.__name__}", results.dtype)
    for out, result in zip(outs, results if isinstance(results, tuple) else [results], strict=False):
        if out is not None:
            stored = times.cast(result, out.dtype) if result.dtype.kind == out.dtype.kind else result
            np.copyto(out, stored, options.get("casting", "same_kind"), where)
    return times.zoned_like(results, operands)


def _overflows(function: Callable[..., Any], operands: Sequence[Any], result: Any) -> Any:
    """Where a result has wrapped round, or become NaT though its operands are not. Floats tell where it should be."""
    if _bound(function, *operands) < _SURELY_FITS:
        return False
    with np.errstate(all="ignore"):
        estimate = function(*map(_as_floats, operands))
    is_far = np.abs(estimate - _as_floats(result)) > 2.0**62
    return np.isfinite(estimate) & (is_far | np.isnat(result))


def _bound(function: Callable[..., Any], left: Any, right: Any) -> float:
    """No result is larger than this, but for rounding. It is much cheaper than an estimate of each."""
    if function in _SUMS:
        return _largest(left) + _largest(right)
    if function is np.multiply:
        return _largest(left) * _largest(right)
    smallest = float(np.abs(_as_floats(right)).min(initial=np.inf))
    return _largest(left) / smallest if smallest else np.inf


def _largest(operand: Any) -> float:
    if times.holds_times(operand):
        return times.magnitude(times.counts_of(operand))
    return float(np.abs(_as_floats(operand)).max(initial=0))


def _as_floats(operand: Any) -> Any:
    floats = np.asarray(operand).astype(np.float64)
    return np.where(np.isnat(operand), np.nan, floats) if times.holds_times(operand) else floats
