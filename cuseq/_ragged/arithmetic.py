"""Operators and elementwise methods."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import Gpu, device_of
from cuseq._device.dtypes import accumulator, is_float
from cuseq._interop import times
from cuseq._ragged.arguments import is_ragged, missing_features
from cuseq._ragged.broadcasting import elementwise, on_device_of

if TYPE_CHECKING:
    from cuseq._ragged.ragged import Ragged


def operate(ufunc: Any, left: Any, right: Any) -> Any:
    """Apply a binary operator. As NumPy's arrays do, defer to an operand whose `__array_ufunc__` is None."""
    if getattr(left, "__array_ufunc__", True) is None or getattr(right, "__array_ufunc__", True) is None:
        return NotImplemented
    return ufunc(left, right)


def update(ufunc: Any, x: Ragged, other: Any) -> Any:
    """Apply an in-place operator."""
    return ufunc(x, other, out=(x,))


def unary(ufunc: Any, x: Ragged) -> Any:
    """Apply a unary operator. This wrapper hides NumPy's annotations, which say that a ufunc returns a plain array."""
    return ufunc(x)


def astype(x: Ragged, dtype: Any, copy: bool) -> Any:
    values = times.cast(x.values, dtype)
    with device_of(values):
        values = values.astype(dtype, copy=copy)
    return type(x)(times.zoned_like(values, [x.values]), x.lod)


def clip(x: Ragged, low: Any, high: Any, out: Ragged | None) -> Any:
    if x.dtype.kind in "iu":  # a bound outside the dtype's range has no effect
        limits = np.iinfo(x.dtype)
        low = None if isinstance(low, int) and low < limits.min else low
        high = None if isinstance(high, int) and high > limits.max else high
    outs = () if out is None else (out,)
    # CuPy's `clip` accepts a missing bound only for some dtypes.
    if low is None:
        return elementwise(np.minimum, (x, x if high is None else high), outs)
    if high is None:
        return elementwise(np.maximum, (x, low), outs)
    return elementwise(lambda values, low, high, to: values.clip(low, high, out=to), (x, low, high), (out,))


def rounded(x: Ragged, decimals: int, out: Ragged | None) -> Any:
    result = elementwise(lambda values, to: values.round(decimals, out=to), (x,), (out,))
    is_bfloat16 = x.dtype.kind == "V"  # for which CuPy's `round` returns float32
    return result.astype(x.dtype, copy=False) if is_bfloat16 and out is None else result


def matmul(x: Any, w: Any) -> Any:
    """`x @ w`, over the last feature axis. Half precision is accumulated in float32, and float32 never uses TF32."""
    if not is_ragged(x) or is_ragged(w):
        raise TypeError("a matrix product takes a Ragged on the left and a plain matrix or vector on the right")
    values = x.values
    w = on_device_of("w", w, "x", x)
    if values.ndim < 2 or w.ndim not in (1, 2) or values.shape[-1] != len(w):
        raise ValueError(
            f"x @ w cannot multiply rows of shape {values.shape[1:]} by w of shape {w.shape}{missing_features(x)}"
        )
    dtype = np.result_type(values.dtype, w.dtype)
    with device_of(values) as device:
        left = values.reshape(math.prod(values.shape[:-1]), len(w))
        right = w if w.ndim == 2 else w[:, None]
        if isinstance(device, Gpu) and is_float(dtype):
            device.refuse_capture()
            product = device.matmul(left.astype(dtype, copy=False), right.astype(dtype, copy=False))
        else:
            wide = accumulator(dtype) if is_float(dtype) else dtype
            product = (left.astype(wide, copy=False) @ right.astype(wide, copy=False)).astype(dtype, copy=False)
        return x.with_values(product.reshape(values.shape[:-1] + w.shape[1:]))
