"""Axes count as in Awkward Array: the levels, then the axis along each sequence, then the features."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._layout.lod import LoD, check_same_offsets, derived
from cuseq._ragged.base import Base


def axis_number(x: Base, axis: Any) -> int:
    """`axis` of `x`, counted from 0."""
    try:
        number = operator.index(axis)
    except TypeError:
        raise TypeError(f"axis must be an integer, not {axis!r}; {along_hint(x)}") from None
    if not -x.ndim <= number < x.ndim:
        raise np.exceptions.AxisError(number, x.ndim)
    return number % x.ndim


def values_axis(x: Base, axis: Any, operation: str) -> int:
    """The axis of `x.values` that `axis` of `x` stands for: 0 along each sequence, and more for features."""
    number = axis_number(x, axis) - len(x.lod.levels)
    if number < 0:
        raise ValueError(f"{operation} cannot run across sequences, as axis={axis} would; {along_hint(x)}")
    return number


def along_hint(x: Base) -> str:
    return f"axis={len(x.lod.levels)} runs along each sequence"


def one_level_less(x: Base, array: Array) -> Any:
    """An array with one entry for each sequence of the last level, under the levels above that, if any."""
    depth = len(x.lod.levels) - 1
    return type(x)(array, outer_levels(x.lod, depth)) if depth else array


def outer_levels(lod: LoD, depth: int) -> LoD:
    """The outermost `depth` levels, or all if there are no more."""
    return lod if depth >= len(lod.levels) else derived(lod, ("outer", depth), lambda: LoD(*lod.levels[:depth]))


def check_same_sequences(name: str, lod: LoD, other_name: str, other: LoD) -> None:
    """Raise unless the two differ in the lengths of their last level at most."""
    depth = len(lod.levels) - 1
    if len(lod.levels) != len(other.levels):
        check_same_offsets(name, lod, other_name, other)
    if depth:
        check_same_offsets(name, outer_levels(lod, depth), other_name, outer_levels(other, depth))
    if len(lod) != len(other):
        raise ValueError(f"{name} has {len(lod)} sequences, but {other_name} has {len(other)}")
