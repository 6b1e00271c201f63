"""The NumPy functions that take a `Ragged`. Every other one raises."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from cuseq._device import device_of, is_array
from cuseq._layout.integers import on_host
from cuseq._layout.lod import check_same_offsets
from cuseq._ops import rows
from cuseq._ragged.along import transform
from cuseq._ragged.arithmetic import matmul, unsupported
from cuseq._ragged.axes import axis_number, check_same_sequences, one_level_less, values_axis
from cuseq._ragged.base import Base
from cuseq._ragged.broadcasting import elementwise, on_device_of
from cuseq._ragged.joining import as_ragged, concatenate
from cuseq._ragged.locating import EVERYTHING, checked_part, places_in, rows_at


class Functions(Base):
    def __array_function__(
        self, function: Callable[..., Any], types: Collection[type], arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        if function not in _FUNCTIONS:
            raise unsupported(f"{function.__module__}.{function.__name__}")
        return _FUNCTIONS[function](*arguments, **options)


def _method(name: str) -> Callable[..., Any]:
    def call(a: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(a, Base):
            raise TypeError(f"the first argument of {name} must be the Ragged")
        return getattr(a, name)(*arguments, **options)

    return call


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Base, *arguments: Any, **options: Any) -> Any:
        with device_of(a.values):
            return a.with_values(function(a.values, *arguments, **options))

    return call


def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise TypeError("np.where on a Ragged takes a condition and two choices; x[mask] filters rows")

    def choose(flags: Any, a: Any, b: Any) -> Any:
        xp = device_of(next(array for array in (flags, a, b) if is_array(array))).xp
        # CuPy would answer for bfloat16 in float32, so NumPy is asked for the dtype.
        dtype = np.where(True, *(np.empty(0, each.dtype) if is_array(each) else each for each in (a, b))).dtype
        return xp.where(xp.asarray(flags), a, b).astype(dtype, copy=False)

    return elementwise(choose, (condition, *choices))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return _method("clip")(a, min if a_min is None else a_min, max if a_max is None else a_max, out)


def _sort(a: Base, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    return a.with_values(transform(a, "sort", axis))


def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(bool, copy=False).sum(axis, keepdims=keepdims)


def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    return a[(*[EVERYTHING] * axis_number(a, axis), indices)]


def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    if not isinstance(arr, Base):
        raise TypeError("the first argument of take_along_axis must be the Ragged")
    along, key = values_axis(arr, axis, "take_along_axis"), as_ragged("indices", indices, "arr", arr)
    (check_same_offsets if along else check_same_sequences)("arr", arr.lod, "indices", key.lod)
    shape = arr.values.shape
    if key.dtype.kind not in "iu" or key.values.ndim != len(shape):
        raise IndexError(f"indices must be integers with {arr.ndim} axes, not {key.dtype} with {key.ndim}")
    places = checked_part(on_host("indices", key.values).ravel())
    if along:
        places = places_in(places, shape[along], "features")
    else:
        places = rows_at(arr.lod, places, key.lengths * math.prod(key.values.shape[1:]))
    grid = list(np.indices((shape[0] if along else 1, *shape[1:]), sparse=True))
    grid[along] = places.reshape(key.values.shape)
    flat: Any = sum(index * math.prod(shape[at + 1 :]) for at, index in enumerate(grid))
    with device_of(arr.values):
        taken = rows.gather(arr.values.reshape(-1), flat.ravel()).reshape(flat.shape)
    if along or isinstance(indices, Base):
        return type(arr)(taken, key.lod)
    return one_level_less(arr, taken.reshape(np.shape(indices)[:2] + taken.shape[1:]))


def _flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else [axis_number(m, each) for each in np.atleast_1d(axis)]
    return m[tuple(slice(None, None, -1) if each in axes else EVERYTHING for each in range(m.ndim))]


def _isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    if isinstance(test_elements, Base):
        raise TypeError("test_elements must be a list or a plain array, not a Ragged")
    among = on_device_of(
        "test_elements", [test_elements] if np.isscalar(test_elements) else test_elements, "x", element
    )
    return _on_values(np.isin)(element, among, invert=invert)


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    return elementwise(np.isclose, (a, b), rtol=rtol, atol=atol, equal_nan=equal_nan)


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if not (isinstance(a1, Base) and isinstance(a2, Base)) or a1.lod != a2.lod:
        return False
    with device_of(a1.values):
        return np.array_equal(a1.values, on_device_of("a2", a2, "a1", a1), equal_nan=equal_nan)


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    filled = np.empty_like(a, dtype=dtype)
    filled[...] = fill_value
    return filled


_SAME_AS_METHODS = (
    "sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all",
    "cumsum", "cumprod", "argsort", "round", "copy", "astype",
)  # fmt: skip
_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(np, name): _method(name) for name in _SAME_AS_METHODS},
    **{f: _on_values(f) for f in (np.zeros_like, np.ones_like, np.empty_like, np.nan_to_num, np.real, np.imag)},
    np.amin: _method("min"),
    np.amax: _method("max"),
    np.around: _method("round"),
    np.allclose: lambda *arguments, **options: _isclose(*arguments, **options).all(),
    np.array_equal: _array_equal,
    np.clip: _clip,
    np.concatenate: concatenate,
    np.count_nonzero: _count_nonzero,
    np.dot: matmul,
    np.flip: _flip,
    np.full_like: _full_like,
    np.isclose: _isclose,
    np.isin: _isin,
    np.ndim: lambda a: a.ndim,
    np.sort: _sort,
    np.take: _take,
    np.take_along_axis: _take_along_axis,
    np.where: _where,
}
