"""Checking what Viterbi and the CRF functions are given."""

from typing import Any

import numpy as np

from cuseq._api.forms import Form, unwrap
from cuseq._device import CPU, Array, as_array, common_device, device_of
from cuseq._device.dtypes import accumulator, is_float
from cuseq._layout.lod import LoD
from cuseq._ops import rows
from cuseq._ops.crf import Chain

MOST_TAGS = 65536


def checked_chain(emissions: Any, transitions: Any, start: Any, end: Any, lengths: Any) -> tuple[Array, Form, Chain]:
    """Flat float emissions, their form, and the chain in the dtype of the results."""
    given = {"transitions": transitions, "start": start, "end": end}
    parts = {name: as_array(name, part) for name, part in given.items() if part is not None or name == "transitions"}
    shape = parts["transitions"].shape
    if len(shape) != 2 or shape[0] != shape[1] or not 1 <= shape[0] <= MOST_TAGS:
        raise ValueError(f"transitions must have shape (tags, tags), with 1 to {MOST_TAGS} tags, not {shape}")
    values, form = unwrap("emissions", emissions, lengths, shape[0])
    if values.shape[1] != shape[0]:
        raise ValueError(f"emissions have {values.shape[1]} tags, but transitions have shape {shape}")
    dtype = _summed_as("emissions", values)
    for name, part in parts.items():
        if name != "transitions" and part.shape != shape[:1]:
            raise ValueError(f"{name} must have shape {shape[:1]}, one score for each tag, not {part.shape}")
        dtype = np.promote_types(dtype, _summed_as(name, part))
    with common_device(emissions=values, **parts) as device:
        chain = Chain(**{name: device.contiguous(part, dtype) for name, part in parts.items()})
        return values if is_float(values.dtype) else device.contiguous(values, dtype), form, chain


def checked_tags(tags: Any, emissions: Array, form: Form, name: str = "tags") -> Array:
    """Flat int64 tags on the emissions' device, all in range. Tags on a GPU cost one wait."""
    tags = form.flatten(name, tags, None, "emissions")
    if tags.dtype.kind not in "iu" and tags.size:
        raise TypeError(f"{name} must hold integers, not {tags.dtype}")
    placed = _beside(emissions, name, tags, np.int64)
    try:
        rows.check_index(tags, emissions.shape[1], name)
    except IndexError:
        raise _stray_tag(name, device_of(tags).download(tags), emissions.shape[1], form.lod) from None
    return placed


def checked_weights(weights: Any, emissions: Array, lod: LoD, dtype: np.dtype[Any]) -> Array:
    """One weight for each sequence, on the emissions' device."""
    weights = as_array("weights", weights)
    _summed_as("weights", weights)
    if weights.shape != lod.lengths.shape:
        raise ValueError(f"weights must have shape {lod.lengths.shape}, one for each sequence, not {weights.shape}")
    return _beside(emissions, "weights", weights, dtype)


def _beside(emissions: Array, name: str, array: Array, dtype: Any) -> Array:
    """An array from the host, or from the emissions' device, on that device."""
    if device_of(array) is CPU:
        with device_of(emissions) as device:
            return device.upload(CPU.contiguous(array, dtype))
    with common_device(emissions=emissions, **{name: array}) as device:
        return device.contiguous(array, dtype)


def _summed_as(name: str, array: Array) -> np.dtype[Any]:
    if is_float(array.dtype) and array.dtype.isnative:
        return accumulator(array.dtype)
    if array.dtype.kind in "iu":
        return np.promote_types(array.dtype, np.float32)
    advice = "; a forbidden move scores -inf and an allowed one 0" if array.dtype.kind == "b" else ""
    raise TypeError(f"{name} must hold integers, float16, bfloat16, float32 or float64, not {array.dtype}{advice}")


def _stray_tag(name: str, tags: Array, bound: int, lod: LoD) -> IndexError:
    row = np.flatnonzero((tags < 0) | (tags >= bound))[0]
    sequence = lod.offsets.searchsorted(row, side="right") - 1
    place = f"step {row - lod.offsets[sequence]} of sequence {sequence}"
    return IndexError(f"{name} must be at least 0 and below {bound}, but {place} is {tags[row]}")
