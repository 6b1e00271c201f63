"""The dtypes that the layers accept, the dtype in which they accumulate, and autocast."""

import contextlib

import torch
from torch import Tensor

HALVES = torch.float16, torch.bfloat16
FLOATS = torch.float32, torch.float64, *HALVES


def holds_integers(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def accumulator(tensor: Tensor) -> torch.dtype:
    """The dtype in which its values are summed: float32 at least."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def widened(values: Tensor) -> Tensor:
    """Half precision is summed in float32."""
    return values.float() if values.dtype in HALVES else values


def is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def without_autocast(tensor: Tensor) -> contextlib.AbstractContextManager[object]:
    return torch.autocast(tensor.device.type, enabled=False) if is_autocast(tensor) else contextlib.nullcontext()
