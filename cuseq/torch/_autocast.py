"""Whether autocast applies to a tensor, and working outside it."""

import contextlib

import torch
from torch import Tensor


def is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def without_autocast(tensor: Tensor) -> contextlib.AbstractContextManager[object]:
    return torch.autocast(tensor.device.type, enabled=False) if is_autocast(tensor) else contextlib.nullcontext()
