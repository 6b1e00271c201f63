"""Broadcasting other operands against the flat values of a `Ragged`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import CPU, Array, common_device, device_of, is_array
from cuseq._device.find import may_overlap
from cuseq._interop import as_array, as_stored, strings, times
from cuseq._interop.foreign import is_foreign_array
from cuseq._layout.lod import LoD, check_same_offsets, derived
from cuseq._ops import segment
from cuseq._ragged.arguments import is_ragged
from cuseq._ragged.axes import outer_levels
from cuseq._ragged.time_arithmetic import call_on_times

if TYPE_CHECKING:
    from cuseq._ragged.ragged import Ragged

_SCALARS = (int, float, complex, str, bytes, np.generic, *times.PYTHON_TIMES)


def is_operand(value: object) -> bool:
    if is_ragged(value) or is_scalar(value) or is_array(value):
        return True
    return isinstance(value, list | tuple) or is_foreign_array(value)


def elementwise(function: Callable[..., Any], operands: Sequence[Any], outs: Sequence[Any] = (), **options: Any) -> Any:
    """Call `function(*operands, *outs, **options)` on flat values. The `Ragged` with most levels gives the offsets."""
    named = {f"operand {n}": operand for n, operand in enumerate(operands)}
    named |= {"out" if not n else f"out {n}": out for n, out in enumerate(outs)}
    ragged = [(name, operand) for name, operand in named.items() if is_ragged(operand)]
    x_name, x = max(ragged, key=lambda pair: len(pair[1].lod.levels))
    for out in outs:
        if out is not None and not (is_ragged(out) and len(out.lod.levels) == len(x.lod.levels)):
            raise TypeError(f"out must be a Ragged with the offsets of {x_name}")
    with device_of(x.values) as device:
        flat = [
            operand.values if operand is x else lined_up(name, operand, x_name, x) for name, operand in named.items()
        ]
        _check_features(dict(zip(named, flat, strict=True)), x.values.ndim)
        if "where" in options:
            options["where"] = lined_up("where", options["where"], x_name, x)
        if outs and device is not CPU:
            targets = [out.values for out in outs if out is not None]
            flat[: len(operands)] = [_copied_if_overlapping(targets, operand) for operand in flat[: len(operands)]]
        if any(map(times.holds_times, flat)):
            results = call_on_times(function, flat[: len(operands)], flat[len(operands) :], **options)
        else:
            if outs and outs[0] is not None and outs[0].dtype.kind in "SU":
                _check_fits_out(function(*flat[: len(operands)], None), options.get("where", True), outs[0].dtype)
            results = function(*flat, **options)
    if not isinstance(results, tuple):
        return outs[0] if outs and outs[0] is not None else x.with_values(results)
    given = [*outs, *[None] * (len(results) - len(outs))]
    return tuple(x.with_values(result) if out is None else out for result, out in zip(results, given, strict=True))


def lined_up(name: str, operand: Any, x_name: str, x: Ragged) -> Any:
    """Return a scalar or an array that broadcasts against `x.values` as `operand` does against `x`."""
    if is_scalar(operand):
        return operand[()] if isinstance(operand, np.ndarray) else operand
    levels = len(x.lod.levels)
    if is_ragged(operand):
        check_same_offsets(x_name, outer_levels(x.lod, len(operand.lod.levels)), name, operand.lod)
        if operand.ndim != x.ndim:
            raise ValueError(
                f"{x_name} has {x.ndim} axes and rows of shape {x.values.shape[1:]}, but {name} has {operand.ndim} "
                f"and {operand.values.shape[1:]}; add the missing axis with [..., None] or keepdims=True"
            )
    array = on_device_of(name, operand, x_name, x)
    if array.ndim < x.values.ndim or (is_ragged(operand) and len(operand.lod.levels) == levels):
        return array
    outer_axes = array.ndim - x.values.ndim + 1
    outer, features = array.shape[:outer_axes], array.shape[outer_axes:]
    varying = [(axis, size) for axis, size in enumerate(outer, levels + 1 - len(outer)) if size != 1]
    if not varying and array.ndim <= x.ndim:
        return array.reshape(1, *features)
    if len(varying) == 1 and array.ndim <= x.ndim:
        level, size = varying[0]
        if level < levels and size == len(x.lod.levels[level]) - 1:
            return segment.repeat(array.reshape(size, *features), _row_lod(x.lod, level))
    by_row = "; for one value per row, pass x.with_values(array)" if len(array) == len(x.values) else ""
    raise ValueError(
        f"{name} has shape {array.shape}, which does not broadcast against {x_name}; "
        f"one value per sequence has shape {(len(x.lengths), 1, *x.values.shape[1:])}, as keepdims=True gives{by_row}"
    )


def on_device_of(name: str, operand: Any, x_name: str, x: Ragged) -> Array:
    """Return the operand as an array, which must be on the device of `x`. A list is copied to that device."""
    # If `x` holds objects, an object array is not converted: as numbers, it could overflow or gain axes.
    read = as_stored if is_ragged(operand) or x.dtype == object else as_array
    array = read(name, operand.values if is_ragged(operand) else operand)
    if isinstance(operand, list | tuple):
        with device_of(x.values) as device:
            return device.upload(array)
    common_device(**{x_name: x.values, name: array})
    return array


def is_scalar(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.ndim and type(value) is np.ndarray  # a subclass may have a mask
    return value is None or isinstance(value, _SCALARS)


def _check_fits_out(result: Array, where: Any, dtype: np.dtype[Any]) -> None:
    strings.check_width("the result", result[np.broadcast_to(where, result.shape)], dtype)


def _copied_if_overlapping(targets: list[Array], operand: Any) -> Any:
    """Avoid a race between GPU threads. An operand that is itself a target is safe: one thread reads and writes."""
    racing = is_array(operand) and any(target is not operand and may_overlap(operand, target) for target in targets)
    return operand.copy() if racing else operand


def _row_lod(lod: LoD, level: int) -> LoD:
    """A `LoD` whose last level divides the rows among the sequences of `level`."""
    return (
        lod if level == len(lod.levels) - 1 else derived(lod, ("rows by", level), lambda: LoD(lod.row_offsets(level)))
    )


def _check_features(operands: dict[str, Any], ndim: int) -> None:
    """Raise unless the row shapes broadcast. NumPy's error would name the flat shapes, which the caller never saw."""
    rows = {name: a.shape[a.ndim == ndim :] for name, a in operands.items() if not is_scalar(a)}
    if len(set(rows.values())) > 1:
        try:
            np.broadcast_shapes(*rows.values())
        except ValueError:
            shapes = ", ".join(f"{name} has rows of shape {shape}" for name, shape in rows.items())
            raise ValueError(f"the features do not broadcast: {shapes}") from None
