"""What the custom operations share. Each takes flat rows, and their offsets as a CPU tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from cuseq._device import Array, device_of
from cuseq._device.tensors import from_tensor, to_tensor
from cuseq._layout.lod import LoD, check_rows

# Later layers and the backward pass find the plan and the uploads of the first call here.
_lods: Any = WeakTensorKeyDictionary()  # type: ignore[no-untyped-call]


def operation(function: Callable[..., Any]) -> Any:
    """Register `function` in `torch.ops.cuseq`. Offsets are read on the host, which a CUDA graph would not replay."""
    return torch.library.custom_op(
        f"cuseq::{function.__name__}", function, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
    )


def lod_of(offsets: Tensor, name: str, rows: Tensor) -> LoD:
    numbers, lod = offsets.numpy(), _lods.get(offsets)
    if lod is None or not np.array_equal(lod.offsets, numbers):
        lod = _lods[offsets] = LoD(numbers)
    check_rows(name, rows.shape[0], lod)
    return lod


def arrays(*tensors: Tensor | None) -> list[Array]:
    return [None if tensor is None else from_tensor(tensor) for tensor in tensors]


def results(*found: Array) -> list[Tensor]:
    """Those that are not None, as contiguous tensors, which is what the fake kernels promise."""
    return [to_tensor(device_of(array).contiguous(array)) for array in found if array is not None]
