"""Mapping a column to ordinals: unsigned integers that sort as its values do, so that one sort fits every dtype."""

from __future__ import annotations

import itertools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cuseq._device.optional import require
from cuseq._interop.arrow_codes import coded

Ordinals: TypeAlias = NDArray[np.uint64]

_SIGN = np.uint64(2**63)
_MANY_STRINGS = 20_000  # fewer are not worth importing Arrow for
_BOOLEANS = (bool, np.bool_)


def ordinals_of(label: str, values: NDArray[Any]) -> Ordinals:
    """A new array, in which equal values have one ordinal and missing ones come last."""
    kind = values.dtype.kind
    if kind in "bu":
        return values.astype(np.uint64)
    if kind == "i":
        return values.astype(np.int64, copy=False).view(np.uint64) ^ _SIGN
    if kind in "Mm":
        return values.astype(np.int64).view(np.uint64) + (_SIGN - 1)  # NaT, the least int64, wraps round to the top
    if kind in "OSUT":
        objects = values.tolist()
        ordinals = _of_many_strings(objects)
        return _of_objects(label, objects) if ordinals is None else ordinals
    if kind == "f" and values.itemsize > 8:
        return np.unique(values, return_inverse=True)[1].astype(np.uint64)
    if np.can_cast(values.dtype, np.float64):
        return _of_floats(values)
    raise TypeError(f"{label} holds {values.dtype}, which has no order")


def is_missing(value: Any) -> bool:
    """Whether it is None, or does not equal itself, as NaN, NaT and pandas' NA do not."""
    is_itself = value == value
    return value is None or not (isinstance(is_itself, _BOOLEANS) and is_itself)


def _of_floats(values: NDArray[Any]) -> Ordinals:
    floats = values.astype(np.float64)
    floats[np.isnan(floats)] = np.nan  # which has no sign, and so follows infinity
    floats += 0.0  # -0.0 becomes 0.0
    bits = floats.view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def _of_many_strings(objects: list[Any]) -> Ordinals | None:
    """Use Arrow, which hashes strings faster than a dict. Return None if it is absent, or if not all are strings."""
    if len(objects) < _MANY_STRINGS or not isinstance(objects[0], str):
        return None
    try:
        pa = require("pyarrow")
        strings = pa.chunked_array([objects])
    except (ModuleNotFoundError, TypeError, ValueError):
        return None
    text = coded(strings, even_if_distinct=True) if strings.type == pa.string() else None
    return text.ranks() if text else None


def _of_objects(label: str, objects: list[Any]) -> Ordinals:
    """Each object is hashed once, to find the first row that equals it. Only those rows are sorted."""
    first_rows: dict[Any, int] = {}
    try:
        firsts = np.fromiter(map(first_rows.setdefault, objects, itertools.count()), np.int64, len(objects))
        present = sorted((value for value in first_rows if not is_missing(value)), key=_exact)
    except TypeError as error:
        raise TypeError(f"{label} holds objects that have no order: {error}") from None
    ranks = np.full(len(objects), len(present), np.uint64)
    ranks[[first_rows[value] for value in present]] = np.arange(len(present))
    return ranks[firsts]


def _exact(value: Any) -> Any:
    """Python compares an integer with a float exactly, where NumPy's scalars would round it."""
    return value.item() if isinstance(value, np.generic) and value.dtype.kind in "iuf" else value
