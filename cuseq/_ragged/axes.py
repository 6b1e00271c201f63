"""Axes count as in Awkward Array: the levels, then the axis along each sequence, then the features."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._layout.lod import LoD, derived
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
    lod = x.lod
    return array if len(lod.levels) == 1 else type(x)(array, derived(lod, "outer", lambda: LoD(*lod.levels[:-1])))
