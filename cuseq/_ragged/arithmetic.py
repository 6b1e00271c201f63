"""Operators and ufuncs, NumPy's and CuPy's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from cuseq._device import Gpu, device_of
from cuseq._device.dtypes import accumulator, is_float
from cuseq._ragged.base import Base
from cuseq._ragged.broadcasting import elementwise, is_operand, on_device_of

if TYPE_CHECKING:
    from typing_extensions import Self

_METHODS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("minimum", "reduce"): "min",
    ("maximum", "reduce"): "max",
    ("logical_or", "reduce"): "any",
    ("logical_and", "reduce"): "all",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}


class Arithmetic(Base, NDArrayOperatorsMixin):
    def astype(self, dtype: Any, *, copy: bool = True) -> Self:
        """The same sequences with values of another dtype."""
        with device_of(self.values):
            return self.with_values(self.values.astype(dtype, copy=copy))

    def copy(self, order: str = "C") -> Self:
        """The same sequences with values of their own."""
        with device_of(self.values):
            return self.with_values(self.values.copy(order=order))

    def clip(self, min: Any = None, max: Any = None, out: Self | None = None) -> Self:
        """The values held between two bounds, which broadcast as any operand does. Either may be None."""
        if min is None or max is None:  # CuPy can make up a missing bound only for some dtypes
            ufunc, bound = (np.minimum, self if max is None else max) if min is None else (np.maximum, min)
            return elementwise(ufunc, (self, bound), () if out is None else (out,))
        return elementwise(lambda values, low, high, to: values.clip(low, high, out=to), (self, min, max), (out,))

    def round(self, decimals: int = 0, out: Self | None = None) -> Self:
        """The values rounded to this many decimals."""
        return elementwise(lambda values, to: values.round(decimals, out=to), (self,), (out,))

    def __contains__(self, value: Any) -> bool:
        """Whether any value equals it, as for NumPy's arrays. On a GPU this waits."""
        with device_of(self.values):
            return bool((self == value).values.any())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        outs = options.pop("out", ())
        if not all(map(is_operand, inputs)):
            return NotImplemented
        if (ufunc.__name__, method) in _METHODS and inputs[0] is self and not outs:
            return getattr(self, _METHODS[ufunc.__name__, method])(**{"axis": 0, **options})
        if ufunc is np.matmul and not options:
            product = matmul(*inputs)
            return elementwise(np.positive, (product,), outs) if outs else product
        if method != "__call__" or ufunc.signature:
            raise unsupported(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")
        # On CuPy's arrays, NumPy's ufunc hands over to CuPy's of the same name.
        return elementwise(ufunc, inputs, outs, **options)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *arguments: Any, **options: Any) -> Any:
        out = options.pop("out", None)
        return elementwise(
            kernel, arguments[: kernel.nin], arguments[kernel.nin :] if out is None else (out,), **options
        )


def unsupported(function: str) -> TypeError:
    return TypeError(f"{function} does not take a Ragged; apply it to x.values, x.to_padded() or each of x.to_list()")


def matmul(x: Any, w: Any) -> Any:
    """`x @ w`, over the last feature axis. Half precision is summed in float32, and float32 never in TF32."""
    if not isinstance(x, Base) or isinstance(w, Base):
        raise TypeError("a matrix product takes a Ragged on the left and a plain matrix or vector on the right")
    values, w = x.values, on_device_of("w", w, "x", x)
    if values.ndim < 2 or w.ndim not in (1, 2) or values.shape[-1] != len(w):
        raise ValueError(f"x @ w cannot multiply rows of shape {values.shape[1:]} by w of shape {w.shape}")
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
