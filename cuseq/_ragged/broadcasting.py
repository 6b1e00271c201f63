"""Lining other operands up with the flat values of a `Ragged`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuseq._device import Array, as_array, common_device, device_of, is_array
from cuseq._layout.lod import LoD, check_same_offsets, derived
from cuseq._ops import segment
from cuseq._ragged.axes import outer_levels
from cuseq._ragged.base import Base


def is_operand(value: object) -> bool:
    return isinstance(value, Base | list | tuple) or is_scalar(value) or is_array(value)


def elementwise(function: Callable[..., Any], operands: Sequence[Any], outs: Sequence[Any] = (), **options: Any) -> Any:
    """`function(*operands, *outs, **options)` on flat values, under the offsets of the deepest `Ragged`."""
    named = {f"operand {n}": operand for n, operand in enumerate(operands)}
    named |= {"out" if not n else f"out {n}": out for n, out in enumerate(outs)}
    ragged = [(name, operand) for name, operand in named.items() if isinstance(operand, Base)]
    x_name, x = max(ragged, key=lambda pair: len(pair[1].lod.levels))
    for out in outs:
        if out is not None and not (isinstance(out, Base) and len(out.lod.levels) == len(x.lod.levels)):
            raise TypeError(f"out must be a Ragged with the offsets of {x_name}")
    with device_of(x.values):
        flat = [
            operand.values if operand is x else lined_up(name, operand, x_name, x) for name, operand in named.items()
        ]
        _check_features(dict(zip(named, flat, strict=True)), x.values.ndim)
        if "where" in options:
            options["where"] = lined_up("where", options["where"], x_name, x)
        results = function(*flat, **options)
    if not isinstance(results, tuple):
        return outs[0] if outs and outs[0] is not None else x.with_values(results)
    given = [*outs, *[None] * (len(results) - len(outs))]
    return tuple(x.with_values(result) if out is None else out for result, out in zip(results, given, strict=True))


def lined_up(name: str, operand: Any, x_name: str, x: Base) -> Any:
    """A scalar or an array that broadcasts against `x.values` as `operand` does against `x`."""
    if is_scalar(operand):
        return operand[()] if isinstance(operand, np.ndarray) else operand
    levels = len(x.lod.levels)
    if isinstance(operand, Base):
        check_same_offsets(x_name, outer_levels(x.lod, len(operand.lod.levels)), name, operand.lod)
        if operand.ndim != x.ndim:
            raise ValueError(
                f"{x_name} has {x.ndim} axes and rows of shape {x.values.shape[1:]}, but {name} has {operand.ndim} "
                f"and {operand.values.shape[1:]}; add the missing axis with [..., None] or keepdims=True"
            )
    array = on_device_of(name, operand, x_name, x)
    if array.ndim < x.values.ndim or (isinstance(operand, Base) and len(operand.lod.levels) == levels):
        return array
    outer, features = array.shape[: array.ndim - x.values.ndim + 1], array.shape[array.ndim - x.values.ndim + 1 :]
    varying = [(axis, size) for axis, size in enumerate(outer, levels + 1 - len(outer)) if size != 1]
    if not varying and array.ndim <= x.ndim:
        return array.reshape(1, *features)
    if len(varying) == 1 and array.ndim <= x.ndim:
        level, size = varying[0]
        if level < levels and size == len(x.lod.levels[level]) - 1:
            return segment.repeat(array.reshape(size, *features), _rows_by(x.lod, level))
    raise ValueError(
        f"{name} has shape {array.shape}, which does not broadcast against {x_name}; "
        f"one value a sequence has shape {(len(x.lengths), 1, *x.values.shape[1:])}, as keepdims=True gives"
    )


def on_device_of(name: str, operand: Any, x_name: str, x: Base) -> Array:
    """The operand's array, which must be where `x` is. A list is on no device yet, and goes there."""
    array = as_array(name, operand.values if isinstance(operand, Base) else operand)
    if isinstance(operand, list | tuple):
        with device_of(x.values) as device:
            return device.upload(array)
    common_device(**{x_name: x.values, name: array})
    return array


def is_scalar(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.ndim
    return value is None or isinstance(value, int | float | complex | str | bytes | np.generic)


def _rows_by(lod: LoD, level: int) -> LoD:
    """The rows of each sequence of a level."""
    return (
        lod if level == len(lod.levels) - 1 else derived(lod, ("rows by", level), lambda: LoD(lod.row_offsets(level)))
    )


def _check_features(operands: dict[str, Any], ndim: int) -> None:
    """NumPy would name the flat shapes, which the caller never wrote."""
    rows = {name: a.shape[a.ndim == ndim :] for name, a in operands.items() if not is_scalar(a)}
    if len(set(rows.values())) > 1:
        try:
            np.broadcast_shapes(*rows.values())
        except ValueError:
            shapes = ", ".join(f"{name} has rows of shape {shape}" for name, shape in rows.items())
            raise ValueError(f"the features do not broadcast: {shapes}") from None
