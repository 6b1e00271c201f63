"""Conversions to and from padded arrays."""

from typing import Any, Literal

import numpy as np

from cuseq._device import Array, device_of
from cuseq._device.dtypes import is_float
from cuseq._interop import as_stored, strings, times
from cuseq._interop.columns import check_same_index
from cuseq._interop.foreign import as_features, on_host, to_numpy
from cuseq._layout.integers import Integers, whole_number
from cuseq._layout.lod import LoD, check_grid, check_same_offsets, lod_of_lengths, longest_of
from cuseq._ops import rows

Side = Literal["left", "right"]


def from_padded(padded: Array, lengths: Any, mask: Any, side: Side) -> tuple[Array, LoD]:
    check_same_index({"padded": padded, "lengths": lengths, "mask": mask})
    padded = as_stored("padded", padded)
    if padded.ndim == 1:  # a column of padded sequences, as pandas keeps one
        padded = as_features("padded", padded)
    if padded.ndim < 2:
        raise ValueError(f"padded must have shape (sequences, steps, ...), not {padded.shape}")
    if (lengths is None) == (mask is None):
        raise TypeError("from_padded takes either lengths or mask")
    count, width, *row_shape = padded.shape
    if mask is not None:
        shape, lod, indices = _read_mask(mask)
        if shape != (count, width):
            raise ValueError(f"mask has shape {shape}, but padded starts with {(count, width)}")
        with device_of(padded):
            return rows.gather(padded.reshape(count * width, *row_shape), indices), lod
    lod = lod_of_lengths(lengths)
    check_grid(lod, count, width)
    return rows.unpad(padded, lod, _is_left(side)), lod


def to_padded(values: Array, lod: LoD, fill: Any, width: int | None, mask: Any, side: Side) -> Array:
    values, fill = _in_one_dtype(values, fill)
    if mask is None:
        width = longest_of(lod) if width is None else whole_number("width", width)
        check_grid(lod, len(lod.lengths), width)
        return rows.pad(values, lod, width, fill, _is_left(side))
    shape, masked, indices = _read_mask(mask)
    check_same_offsets("mask", masked, "the batch", LoD(lod.offsets))
    if width not in (None, shape[1]):
        raise ValueError(f"width is {width}, but mask has shape {shape}")
    row_shape = values.shape[1:]
    with device_of(values) as device:
        blank = device.xp.full((shape[0] * shape[1], *row_shape), fill, values.dtype)
        return rows.scatter(values, indices, blank).reshape(shape + row_shape)


def _read_mask(mask: Any) -> tuple[tuple[int, ...], LoD, Integers]:
    """Return the mask's shape, the offsets of the rows that it keeps, and their indices in the flattened mask."""
    flags = on_host("mask", mask)
    if flags.size and flags.dtype != bool:
        _check_marks_real_rows(flags)
    if flags.ndim != 2:
        raise ValueError(f"mask must have shape (sequences, steps), not {flags.shape}")
    kept = flags != 0
    return kept.shape, LoD.from_lengths(np.count_nonzero(kept, axis=1)), np.flatnonzero(kept)


def _check_marks_real_rows(flags: Array) -> None:
    """Refuse a mask that is meant to be added to scores. Its zeros are the real rows, which we would drop."""
    if flags.dtype.kind not in "iu" and not is_float(flags.dtype):
        raise TypeError(f"mask must hold booleans or numbers, not {flags.dtype}")
    remedy = "if it is an additive mask, whose zeros mark the real rows, pass mask == 0, and otherwise mask > 0"
    with np.errstate(invalid="ignore"):
        is_invalid = ~(flags >= 0)
    if is_invalid.any():
        raise ValueError(f"mask holds {flags[is_invalid][0]}, but must be 0 or positive; {remedy}")
    if is_float(flags.dtype) and not flags.any():
        raise ValueError(f"mask holds floats that are all zero, so it would keep no row; {remedy}")


def _is_left(side: str) -> bool:
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    return side == "left"


def _in_one_dtype(values: Array, fill: Any) -> tuple[Array, Any]:
    """Return the values, with strings widened to hold `fill`, and `fill` as a scalar of their dtype."""
    given = to_numpy("fill", as_stored("fill", fill), as_values=False)  # which downloads a CuPy scalar
    dtype = values.dtype
    if given.ndim:
        raise ValueError(f"fill must be a single value, but has shape {given.shape}")
    if strings.holds_strings(values) and given.dtype.kind in "iu" and given == 0:
        return values, strings.empty_for(values)
    if dtype.kind in "SU":
        given = given.astype(dtype.kind)
        return values.astype(np.promote_types(dtype, given.dtype), copy=False), given[()]
    value = fill_in_dtype("fill", given, dtype)
    return values, value if dtype.hasobject else value[()]  # NumPy would strip trailing NULs from a bare string


def fill_in_dtype(name: str, given: Array, dtype: np.dtype[Any]) -> Array:
    """Convert padding to `dtype`, which may round a float and change nothing else. On a GPU, this synchronises."""
    if given.dtype == dtype:
        return given
    strings.check_width(name, given, dtype)
    with device_of(given) as device, np.errstate(invalid="ignore", over="ignore"):
        value = times.cast(given, dtype).astype(dtype)
        if is_float(dtype):
            changed = device.xp.isinf(value) & device.xp.isfinite(given.astype(np.float64))
        else:
            changed = value != given if dtype.kind in "biu" else np.False_
        if changed.any():
            raise ValueError(f"{name} is {given}, which {dtype} cannot hold")
    return value
