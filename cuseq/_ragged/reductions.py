"""NumPy's methods that work along an axis. Their arguments come in NumPy's order, which CuPy's functions rely on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import device_of
from cuseq._ops.segment.dtypes import types_of
from cuseq._ragged.along import reduce, transform
from cuseq._ragged.arithmetic import Arithmetic

if TYPE_CHECKING:
    from typing_extensions import Self

Axes = int | tuple[int, ...] | None


class Reductions(Arithmetic):
    def sum(self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Any:
        """The sum along each sequence, over features, or of everything. An empty sequence gives 0."""
        return reduce(self, "sum", axis, keepdims, dtype, out)

    def prod(self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Any:
        """The product. An empty sequence gives 1."""
        return reduce(self, "prod", axis, keepdims, dtype, out)

    def mean(self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Any:
        """The mean. An empty sequence gives NaN."""
        return reduce(self, "mean", axis, keepdims, dtype, out)

    def var(self, axis: Axes = None, dtype: Any = None, out: None = None, ddof: int = 0, keepdims: bool = False) -> Any:
        """The variance, over `length - ddof`. A sequence with no more than `ddof` rows gives NaN."""
        return self._spread("var", axis, dtype, out, ddof, keepdims)

    def std(self, axis: Axes = None, dtype: Any = None, out: None = None, ddof: int = 0, keepdims: bool = False) -> Any:
        """The square root of `var`."""
        return self._spread("std", axis, dtype, out, ddof, keepdims)

    def min(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
        """The smallest value, or NaN if there is one. An empty sequence gives `inf`, or the type's largest value."""
        return reduce(self, "min", axis, keepdims, out=out)

    def max(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
        """The largest value, or NaN if there is one. An empty sequence gives `-inf`, or the type's smallest value."""
        return reduce(self, "max", axis, keepdims, out=out)

    def argmin(self, axis: int | None = None, out: None = None, *, keepdims: bool = False, dtype: Any = None) -> Any:
        """The first place of `min`, counted from the sequence's start. An empty sequence gives -1."""
        return self._place_of("argmin", axis, out, keepdims, dtype)

    def argmax(self, axis: int | None = None, out: None = None, *, keepdims: bool = False, dtype: Any = None) -> Any:
        """The first place of `max`, counted from the sequence's start. An empty sequence gives -1."""
        return self._place_of("argmax", axis, out, keepdims, dtype)

    def any(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
        """Whether some value is not zero. An empty sequence gives False."""
        return reduce(self, "any", axis, keepdims, out=out)

    def all(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
        """Whether no value is zero. An empty sequence gives True."""
        return reduce(self, "all", axis, keepdims, out=out)

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Self:
        """The running sum, which starts afresh in each sequence. `axis` must be given."""
        return self.with_values(transform(self, "cumsum", axis, dtype, out))

    def cumprod(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Self:
        """The running product, which starts afresh in each sequence. `axis` must be given."""
        return self.with_values(transform(self, "cumprod", axis, dtype, out))

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Sort in place, as NumPy's method does; `np.sort(x)` makes a copy. NaN goes last.

        Every sort is stable, whatever `kind` and `stable` say. CuPy's sort, which this uses, waits for the GPU.
        """
        ordered = transform(self, "sort", axis)
        with device_of(ordered):
            self.values[...] = ordered

    def argsort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> Self:
        """The places that would sort, counted from each sequence's start. Stable, and waits, as `sort` does."""
        return self.with_values(transform(self, "argsort", axis))

    def _place_of(self, operation: str, axis: int | None, out: None, keepdims: bool, dtype: Any) -> Any:
        places = reduce(self, operation, axis, keepdims, out=out)
        with device_of(self.values):
            return places if dtype is None else places.astype(dtype)

    def _spread(self, operation: str, axis: Axes, dtype: Any, out: None, ddof: int, keepdims: bool) -> Any:
        result, working = types_of("softmax" if self.dtype.kind in "biu" else operation, np.dtype(dtype or self.dtype))
        with device_of(self.values) as device, np.errstate(all="ignore"):
            x = self.astype(working, copy=False)
            spread = np.square(x - x.mean(axis, keepdims=True)).mean(axis, None, out, keepdims)
            if ddof:
                counts = x.with_values(device.xp.ones(x.values.shape, bool)).sum(axis, keepdims=keepdims)
                spread = spread * counts / np.maximum(counts - ddof, 0)
            return (np.sqrt(spread) if operation == "std" else spread).astype(result)
