"""The NumPy functions and ufuncs that accept a `Ragged`. All others raise `TypeError`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cuseq._device import device_of, is_array
from cuseq._device.dtypes import is_untyped
from cuseq._interop import as_array, strings, times
from cuseq._interop.foreign import on_host
from cuseq._layout.lod import check_same_offsets
from cuseq._layout.selection import check_same_sequences
from cuseq._ops import rows
from cuseq._ragged.advice import reject_options, unsupported
from cuseq._ragged.elementwise import astype, elementwise, is_operand, is_scalar, matmul, on_device_of
from cuseq._ragged.indexing import get_item, set_item
from cuseq._ragged.joining import as_sequences, concatenate
from cuseq._ragged.locating import EVERYTHING, checked_part, checked_positions, rows_at
from cuseq._ragged.quantiles import median, quantile
from cuseq._ragged.reductions import reduce, skipping_nan
from cuseq._ragged.sequences import Sequences, axis_number, one_level_less, values_axis
from cuseq._ragged.shifts import diff, roll
from cuseq._ragged.time_arithmetic import SCALINGS
from cuseq._ragged.transforms import order, transform

# The method of a `Ragged` that each of these calls.
UFUNC_METHODS: dict[tuple[np.ufunc, str], str] = {
    (np.add, "reduce"): "sum",
    (np.multiply, "reduce"): "prod",
    (np.minimum, "reduce"): "min",
    (np.maximum, "reduce"): "max",
    (np.logical_or, "reduce"): "any",
    (np.logical_and, "reduce"): "all",
    (np.add, "accumulate"): "cumsum",
    (np.multiply, "accumulate"): "cumprod",
}
_RUNNING_EXTREMES: dict[np.ufunc, str] = {np.minimum: "cummin", np.maximum: "cummax"}
# Such as `np.strings.isalpha`. They take no objects, which is how strings of very different lengths are kept.
_STRING_UFUNCS = {f for name, f in vars(np.strings).items() if isinstance(f, np.ufunc) and not hasattr(np, name)}


def check_call(x: Sequences, function: Callable[..., Any], is_first_ragged: bool, options: dict[str, Any]) -> None:
    """Raise unless this call of a NumPy function, of which `x` is an argument, has a ragged form."""
    if function not in AS_METHODS and function not in ON_SEQUENCES:
        raise unsupported(f"{function.__module__}.{function.__name__}", x.lod)
    if not is_first_ragged and function not in _WITH_ANY_FIRST:
        raise TypeError(f"the first argument of {function.__name__} must be the Ragged")
    if options:
        check_options(function.__name__, options)


def check_options(function: str, options: dict[str, Any]) -> None:
    """Raise for a keyword argument of NumPy's reductions that ours do not take."""
    reject_options(function, **{name: True for name in ("where", "initial", "correction") if name in options})


def call_ufunc(x: Sequences, ufunc: np.ufunc, method: str, inputs: list[Any], outs: list[Any], **options: Any) -> Any:
    """Any call of a ufunc that is not in `UFUNC_METHODS`. `x` is one of its operands."""
    if x.dtype.kind in "biuf" and ufunc in SCALINGS:  # numbers times a duration, which NumPy would make objects
        inputs = list(map(times.as_numpy_time, inputs))
    elif x.dtype == object and ufunc in _STRING_UFUNCS:
        inputs = list(map(_objects_as_strings, inputs))
    if not all(map(is_operand, inputs)):
        return NotImplemented
    if ufunc in _RUNNING_EXTREMES and method == "accumulate":
        return _running_extreme(x, ufunc, outs or None, **options)
    if ufunc is np.matmul and not options:
        product = matmul(*inputs)
        return elementwise(np.positive, (product,), outs) if outs else product
    if method != "__call__" or ufunc.signature:
        raise unsupported(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}", x.lod)
    # On CuPy's arrays, NumPy's ufunc delegates to CuPy's of the same name.
    return elementwise(ufunc, inputs, outs, **options)


def _objects_as_strings(operand: Any) -> Any:
    holds_objects = isinstance(operand, Sequences) and operand.dtype == object
    return astype(operand, np.dtypes.StringDType(coerce=False), copy=False) if holds_objects else operand


def _running_extreme(x: Sequences, ufunc: np.ufunc, out: Any, axis: Any = 0, dtype: Any = None) -> Sequences:
    name = f"{ufunc.__name__}.accumulate"  # errors must use the name that the caller wrote, not "cummax"
    reject_options(name, out=out)
    values_axis(x, axis, name)
    return x.with_values(transform(x, _RUNNING_EXTREMES[ufunc], axis, dtype))


def _method(name: str) -> Callable[..., Any]:
    def call(a: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(a, name)(*arguments, **options)

    return call


def _on_values(function: Callable[..., Any], first_name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        x = arguments[0] if arguments else options.pop(first_name)
        with device_of(x.values):
            return x.with_values(function(x.values, *arguments[1:], **options))

    return call


def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise TypeError("np.where on a Ragged takes a condition and two choices; x[mask] filters rows")

    def choose(flags: Any, a: Any, b: Any) -> Any:
        xp = device_of(next(array for array in (flags, a, b) if is_array(array))).xp
        if xp is np and any(np.asarray(each).dtype.kind in "SU" for each in (a, b)):
            chosen = np.broadcast_arrays(flags, a, b)[0]
            count = int(np.count_nonzero(chosen))
            a, b = strings.joinable([np.asarray(a), np.asarray(b)], [count, chosen.size - count])
        # CuPy would promote bfloat16 to float32, so the dtype comes from NumPy.
        dtype = np.where(True, *(np.empty(0, each.dtype) if is_array(each) else each for each in (a, b))).dtype
        if dtype.kind in "iu":  # unlike the operators, NumPy's `where` would wrap a Python integer round
            a, b = (dtype.type(each) if isinstance(each, int) else each for each in (a, b))
        return xp.where(xp.asarray(flags), a, b).astype(dtype, copy=False)

    return elementwise(choose, (condition, *choices))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return a.clip(min if a_min is None else a_min, max if a_max is None else a_max, out)


def _sort(
    a: Sequences, axis: int = -1, kind: str | None = None, *, stable: bool | None = None, descending: bool = False
) -> Any:
    return a.with_values(order(a, "sort", axis, descending))


def _nan_total(operation: str) -> Callable[..., Any]:
    def call(a: Sequences, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        return skipping_nan(a, operation, axis, dtype, out, keepdims)

    return call


def _nan_extreme(operation: str) -> Callable[..., Any]:
    def call(a: Sequences, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        return skipping_nan(a, operation, axis, None, out, keepdims)

    return call


def _count_nonzero(a: Sequences, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(astype(a, bool, copy=False), "sum", axis, keepdims)


def _take(a: Sequences, indices: Any, axis: int | None = None) -> Any:
    return get_item(a, (*[EVERYTHING] * axis_number(a, axis), indices))


def _take_along_axis(arr: Sequences, indices: Any, axis: int = -1) -> Any:
    along = values_axis(arr, axis, "take_along_axis")
    key = as_sequences("indices", indices, "arr", arr)
    check_compatible = check_same_offsets if along else check_same_sequences
    check_compatible("arr", arr.lod, "indices", key.lod)
    shape = arr.values.shape
    if (key.dtype.kind not in "iu" and not is_untyped(key.values)) or key.values.ndim != len(shape):
        raise IndexError(f"indices must be integers with {arr.ndim} axes, not {key.dtype} with {key.ndim}")
    positions = checked_part(on_host("indices", key.values).ravel())
    if along:
        positions = checked_positions(positions, shape[along], "features")
    else:
        positions = rows_at(arr.lod, positions, key.lod.lengths * math.prod(key.values.shape[1:]))
    grid = list(np.indices((shape[0] if along else 1, *shape[1:]), sparse=True))
    grid[along] = positions.reshape(key.values.shape)
    flat: Any = sum(index * math.prod(shape[at + 1 :]) for at, index in enumerate(grid))
    with device_of(arr.values):
        taken = rows.gather(arr.values.reshape(-1), flat.ravel()).reshape(flat.shape)
    if along or isinstance(indices, Sequences):
        return Sequences(taken, key.lod)
    return one_level_less(arr.lod, taken.reshape(as_array("indices", indices).shape[:2] + taken.shape[1:]))


def _flip(m: Sequences, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else [axis_number(m, each) for each in np.atleast_1d(axis)]
    return get_item(m, tuple(slice(None, None, -1) if each in axes else EVERYTHING for each in range(m.ndim)))


def _isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    if isinstance(test_elements, Sequences):
        raise TypeError("test_elements must be a list or a plain array, not a Ragged")
    wanted = [test_elements] if is_scalar(test_elements) else test_elements
    if isinstance(wanted, Iterable) and not hasattr(wanted, "__array__"):
        wanted = list(wanted)  # NumPy would take a set or a generator for a single object
    values, among = times.in_common_unit([element.values, on_device_of("test_elements", wanted, "x", element.values)])
    if values.dtype.hasobject and strings.holds_strings(values):  # NumPy would compare every pair
        is_among = np.frompyfunc(set(among.ravel().tolist()).__contains__, 1, 1)
        return element.with_values(is_among(values.astype(object, copy=False)) != invert)
    with device_of(values) as device:
        if values.dtype.kind in "iu" and among.dtype.kind in "iuf" and np.result_type(values, among).kind == "f":
            among = device.upload(_representable(on_host("test_elements", among), values.dtype))
        return element.with_values(np.isin(values, among, invert=invert))


def _representable(numbers: Any, dtype: np.dtype[Any]) -> Any:
    """Those that the integer `dtype` holds exactly, in it. NumPy would compare as floats, which round large ids."""
    limits = np.iinfo(dtype)
    if numbers.dtype.kind == "f":
        numbers = numbers[numbers == np.floor(numbers)].astype(np.promote_types(numbers.dtype, np.float64))
    return numbers[(numbers >= limits.min) & (numbers < limits.max + 1)].astype(dtype)


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    return elementwise(np.isclose, (a, b), rtol=rtol, atol=atol, equal_nan=equal_nan)


def _allclose(*arguments: Any, **options: Any) -> Any:
    return reduce(_isclose(*arguments, **options), "all", None, keepdims=False)


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if not (isinstance(a1, Sequences) and isinstance(a2, Sequences)) or a1.lod != a2.lod:
        return False
    with device_of(a1.values):
        left, right = times.in_common_unit([a1.values, on_device_of("a2", a2, "a1", a1.values)])
        return np.array_equal(left, right, equal_nan=equal_nan)


def _full_like(a: Sequences, fill_value: Any, dtype: Any = None) -> Any:
    filled = _on_values(np.empty_like, "prototype")(a, dtype=dtype)
    set_item(filled, ..., fill_value)
    return filled


# In these functions, the `Ragged` may be a later argument, or be inside a list.
_WITH_ANY_FIRST = {np.allclose, np.array_equal, np.concatenate, np.dot, np.isclose, np.isin, np.where}
_SAME_AS_METHODS = (
    "sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all",
    "cumsum", "cumprod", "argsort", "round", "copy", "astype",
)  # fmt: skip
# These treat each value alone. Each has the name of its first parameter.
_ON_VALUES: dict[Callable[..., Any], str] = {
    np.zeros_like: "a",
    np.ones_like: "a",
    np.empty_like: "prototype",
    np.nan_to_num: "x",
    np.real: "val",
    np.imag: "val",
}
# These call a method of their first argument, so that they honour a subclass.
AS_METHODS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(np, name): _method(name) for name in _SAME_AS_METHODS},
    np.amin: _method("min"),
    np.amax: _method("max"),
    np.around: _method("round"),
    np.clip: _clip,
}
ON_SEQUENCES: dict[Callable[..., Any], Callable[..., Any]] = {
    **{function: _on_values(function, first_name) for function, first_name in _ON_VALUES.items()},
    np.allclose: _allclose,
    np.array_equal: _array_equal,
    np.concatenate: concatenate,
    np.count_nonzero: _count_nonzero,
    np.diff: diff,
    np.dot: matmul,
    np.flip: _flip,
    np.full_like: _full_like,
    np.isclose: _isclose,
    np.isin: _isin,
    np.median: median,
    np.nanmax: _nan_extreme("nanmax"),
    np.nanmean: _nan_total("nanmean"),
    np.nanmin: _nan_extreme("nanmin"),
    np.nansum: _nan_total("nansum"),
    np.ndim: lambda a: a.ndim,
    np.quantile: quantile,
    np.roll: roll,
    np.sort: _sort,
    np.take: _take,
    np.take_along_axis: _take_along_axis,
    np.where: _where,
}
