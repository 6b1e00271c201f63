"""Checking the scores and the sequence weights of the CRF and CTC functions."""

import functools
from typing import Any

import numpy as np

from cuseq._device import CPU, Array, Device, common_device, device_of
from cuseq._device.dtypes import accumulator, is_float
from cuseq._interop import as_array
from cuseq._layout.lod import LoD


def summed_as(name: str, scores: Array) -> np.dtype[Any]:
    """The dtype of the sums of these scores: float32 or float64."""
    return _summed_as(name, scores.dtype)


def float_scores(device: Device, scores: Array, dtype: np.dtype[Any]) -> Array:
    """Cast scores to `dtype`, unless they are already floats that are no wider. Half precision is left as it is."""
    if scores.dtype is not dtype and (not is_float(scores.dtype) or scores.itemsize > dtype.itemsize):
        return device.contiguous(scores, dtype)
    return scores


def sequence_weights(given: Any, lod: LoD, dtype: np.dtype[Any], **scores: Array) -> Array:
    """None, or one weight for each sequence, on the device of `scores`, whose keyword names them in errors."""
    if given is None:
        return None
    weights = as_array("weights", given)
    shape = lod.lengths.shape
    if weights.dtype.kind == "b":
        raise TypeError("weights must hold numbers, not bool; to leave sequences out, pass mask.astype(float)")
    _summed_as("weights", weights.dtype)
    if weights.shape != shape:
        raise ValueError(f"weights must have shape {shape}, one for each sequence, not {weights.shape}")
    if device_of(weights) is CPU:
        return common_device(**scores).upload(CPU.contiguous(weights, dtype))
    return common_device(**scores, weights=weights).contiguous(weights, dtype)


@functools.lru_cache(256)
def _summed_as(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if is_float(dtype) and dtype.isnative:
        return accumulator(dtype)
    if dtype.kind in "iu":
        return np.promote_types(dtype, np.float32)
    advice = "; a forbidden transition scores -inf and an allowed one 0" if dtype.kind == "b" else ""
    raise TypeError(f"{name} must hold integers, float16, bfloat16, float32 or float64, not {dtype}{advice}")
