"""Elementwise functions and the matrix product, with other operands broadcast against the flat values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuseq._device import CPU, Array, Gpu, common_device, device_of, is_array
from cuseq._device.dtypes import accumulator, is_float
from cuseq._device.find import may_overlap
from cuseq._interop import as_array, as_stored, strings, times
from cuseq._interop.foreign import is_foreign_array
from cuseq._layout.lod import LoD, check_same_offsets, derived
from cuseq._layout.selection import outer_levels
from cuseq._ops import segment
from cuseq._ragged.advice import missing_features
from cuseq._ragged.sequences import Sequences
from cuseq._ragged.time_arithmetic import call_on_times

_SCALARS = (int, float, complex, str, bytes, np.generic, *times.PYTHON_TIMES)


def elementwise(function: Callable[..., Any], operands: Sequence[Any], outs: Sequence[Any] = (), **options: Any) -> Any:
    """Call `function(*operands, *outs, **options)` on flat values. The operand with most levels gives the offsets."""
    named = {f"operand {n}": operand for n, operand in enumerate(operands)}
    for n, out in enumerate(outs):
        named[f"out {n}" if n else "out"] = out
    ragged = {name: operand for name, operand in named.items() if isinstance(operand, Sequences)}
    if not ragged:
        raise TypeError("where is a Ragged, so an operand must be one too")
    x_name = max(ragged, key=lambda name: ragged[name].depth)
    x = ragged[x_name]
    for out in outs:
        if out is not None and not (isinstance(out, Sequences) and out.depth == x.depth):
            raise TypeError(f"out must be a Ragged with the offsets of {x_name}")
    with device_of(x.values) as device:
        flat = [lined_up(name, operand, x_name, x) for name, operand in named.items()]
        if len(flat) > 1:
            _check_features(dict(zip(named, flat, strict=True)), x.values.ndim)
        inputs = flat[: len(operands)]
        targets = flat[len(operands) :]
        if "where" in options:
            options["where"] = lined_up("where", options["where"], x_name, x)
        if targets and device is not CPU:
            inputs = [_copied_if_overlapping(targets, each) for each in inputs]
        if any(map(times.holds_times, flat)):
            results = call_on_times(function, inputs, targets, **options)
        else:
            if targets and targets[0] is not None and targets[0].dtype.kind in "SU":
                _check_fits_out(function(*inputs, None), options.get("where", True), targets[0].dtype)
            results = function(*inputs, *targets, **options)
    return tuple(map(x.with_values, results)) if isinstance(results, tuple) else x.with_values(results)


def astype(x: Sequences, dtype: Any, copy: bool) -> Sequences:
    values = times.cast(x.values, dtype)
    with device_of(values):
        values = values.astype(dtype, copy=copy)
    return x.with_values(times.zoned_like(values, [x.values]))


def clip(x: Sequences, low: Any, high: Any, out: Sequences | None) -> Sequences:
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


def rounded(x: Sequences, decimals: int, out: Sequences | None) -> Sequences:
    result = elementwise(lambda values, to: values.round(decimals, out=to), (x,), (out,))
    is_bfloat16 = x.dtype.kind == "V"  # for which CuPy's `round` returns float32
    return astype(result, x.dtype, copy=False) if is_bfloat16 and out is None else result


def matmul(x: Any, w: Any) -> Sequences:
    """`x @ w`, over the last feature axis. Half precision is accumulated in float32, and float32 never uses TF32."""
    if not isinstance(x, Sequences) or isinstance(w, Sequences):
        raise TypeError("a matrix product takes a Ragged on the left and a plain matrix or vector on the right")
    values = x.values
    w = on_device_of("w", w, "x", values)
    if values.ndim < 2 or w.ndim not in (1, 2) or values.shape[-1] != len(w):
        hint = missing_features(values, x.lod)
        raise ValueError(f"x @ w cannot multiply rows of shape {values.shape[1:]} by w of shape {w.shape}{hint}")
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


# Broadcasting


def is_operand(value: object) -> bool:
    if isinstance(value, Sequences) or is_scalar(value) or is_array(value):
        return True
    return isinstance(value, list | tuple) or is_foreign_array(value)


def is_scalar(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.ndim and type(value) is np.ndarray  # a subclass may have a mask
    return value is None or isinstance(value, _SCALARS)


def lined_up(name: str, operand: Any, x_name: str, x: Sequences) -> Any:
    """Return a scalar or an array that broadcasts against `x.values` as `operand` does against `x`."""
    if isinstance(operand, Sequences):
        if operand.values is x.values and operand.lod is x.lod:
            return x.values
        check_same_offsets(x_name, outer_levels(x.lod, operand.depth), name, operand.lod)
        if operand.ndim != x.ndim:
            raise ValueError(
                f"{x_name} has {x.ndim} axes and rows of shape {x.values.shape[1:]}, but {name} has {operand.ndim} "
                f"and {operand.values.shape[1:]}; add the missing axis with [..., None] or keepdims=True"
            )
    elif is_scalar(operand):
        return operand[()] if isinstance(operand, np.ndarray) else operand
    array = on_device_of(name, operand, x_name, x.values)
    if array.ndim < x.values.ndim or (isinstance(operand, Sequences) and operand.depth == x.depth):
        return array
    return _spread_over_rows(name, array, x_name, x)


def on_device_of(name: str, operand: Any, x_name: str, values: Array) -> Array:
    """Return the operand as an array, which must be on the device of `values`. A list is copied to that device."""
    if isinstance(operand, Sequences):
        array = operand.values
    elif values.dtype == object:  # as numbers, the operand's objects could overflow or gain axes
        array = as_stored(name, operand)
    else:
        array = as_array(name, operand)
    if isinstance(operand, list | tuple):
        with device_of(values) as device:
            return device.upload(array)
    common_device(**{x_name: values, name: array})
    return array


def _spread_over_rows(name: str, array: Array, x_name: str, x: Sequences) -> Array:
    """For an array that reaches into the ragged axes. It may vary along one level, with an entry for each sequence."""
    outer_axes = array.ndim - x.values.ndim + 1
    outer, features = array.shape[:outer_axes], array.shape[outer_axes:]
    varying = [(axis, size) for axis, size in enumerate(outer, x.depth + 1 - len(outer)) if size != 1]
    if not varying and array.ndim <= x.ndim:
        return array.reshape(1, *features)
    if len(varying) == 1 and array.ndim <= x.ndim:
        level, size = varying[0]
        if level < x.depth and size == len(x.lod.levels[level]) - 1:
            return segment.repeat(array.reshape(size, *features), _row_lod(x.lod, level))
    per_sequence = (len(x.lod.lengths), 1, *x.values.shape[1:])
    by_row = "; for one value per row, pass x.with_values(array)" if len(array) == len(x.values) else ""
    raise ValueError(
        f"{name} has shape {array.shape}, which does not broadcast against {x_name}; "
        f"one value per sequence has shape {per_sequence}, as keepdims=True gives{by_row}"
    )


def _row_lod(lod: LoD, level: int) -> LoD:
    """A `LoD` whose last level divides the rows among the sequences of `level`."""
    if level == len(lod.levels) - 1:
        return lod
    return derived(lod, ("rows by", level), lambda: LoD(lod.row_offsets(level)))


def _check_features(operands: dict[str, Any], ndim: int) -> None:
    """Raise unless the row shapes broadcast. NumPy's error would name the flat shapes, which the caller never saw."""
    rows = {name: a.shape[a.ndim == ndim :] for name, a in operands.items() if not is_scalar(a)}
    if len(set(rows.values())) > 1:
        try:
            np.broadcast_shapes(*rows.values())
        except ValueError:
            shapes = ", ".join(f"{name} has rows of shape {shape}" for name, shape in rows.items())
            raise ValueError(f"the features do not broadcast: {shapes}") from None


def _check_fits_out(result: Array, where: Any, dtype: np.dtype[Any]) -> None:
    strings.check_width("the result", result[np.broadcast_to(where, result.shape)], dtype)


def _copied_if_overlapping(targets: list[Array], operand: Any) -> Any:
    """Avoid a race between GPU threads. An operand that is itself a target is safe: one thread reads and writes."""
    others = [target for target in targets if target is not None and target is not operand]
    is_racing = is_array(operand) and any(may_overlap(operand, target) for target in others)
    return operand.copy() if is_racing else operand
