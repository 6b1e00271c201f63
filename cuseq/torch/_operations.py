"""What the custom operations share. Each takes flat rows, and their offsets as a CPU tensor."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch.utils.weak import WeakTensorKeyDictionary

from cuseq._device import Array, device_of
from cuseq._device.tensors import from_tensor, to_tensor
from cuseq._layout.lod import LoD, check_rows

_PLAIN = frozenset({Tensor, torch.nn.Parameter, type(None), int, torch.device})
# Later layers and the backward pass find the plan and the uploads of the first call here.
_lods: Any = WeakTensorKeyDictionary()


def operation(
    fake: Callable[..., Any], save: Callable[..., None] | None = None, gradients: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that registers a function in `torch.ops.cuseq`, with its fake kernel and any autograd formula.

    The dispatcher costs as much as a small batch's kernels, so plain eager calls go round it.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        # Offsets are read on the host, which a CUDA graph would not replay.
        name, tags = f"cuseq::{function.__name__}", (torch.Tag.cudagraph_unsafe,)
        registered = torch.library.custom_op(name, function, mutates_args=(), tags=tags)
        registered.register_fake(fake)
        direct, differentiable = torch.compiler.disable(function), None  # type: ignore[no-untyped-call]
        if save and gradients:
            registered.register_autograd(gradients, setup_context=save)
            differentiable = _autograd_function(function.__name__, direct, save, gradients)

        def call(*arguments: Any) -> Any:
            if torch.compiler.is_compiling() or _is_watched(arguments):
                return registered(*arguments)
            # Forward-mode derivatives ignore `no_grad`, and must be refused rather than dropped.
            if not torch.is_grad_enabled() and forward_ad._current_level < 0:
                return direct(*arguments)
            if differentiable:
                return differentiable(*arguments)
            # Asked for a derivative that it lacks, the registered operation says so.
            tracked = any(getattr(argument, "requires_grad", False) for argument in arguments)
            return (registered if tracked else direct)(*arguments)

        return call

    return register


def _is_watched(arguments: tuple[Any, ...]) -> bool:
    """Whether a tracer, a mode or a kind of tensor needs to see the operation."""
    return (
        is_in_torch_dispatch_mode()
        or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
        or arguments[0].is_meta
        or not _PLAIN.issuperset(map(type, arguments))
    )


def _autograd_function(
    name: str, function: Callable[..., Any], save: Callable[..., None], gradients: Callable[..., Any]
) -> Any:
    def forward(ctx: Any, *inputs: Any) -> Any:
        output = function(*inputs)
        save(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
    return cast(Any, type(name, (torch.autograd.Function,), methods)).apply


def lod_of(offsets: Tensor, name: str, rows: Tensor) -> LoD:
    numbers, lod = offsets.numpy(), _lods.get(offsets)
    if lod is None or lod.offsets.tobytes() != numbers.astype(np.int64, copy=False).tobytes():
        lod = _lods[offsets] = LoD(numbers)
    check_rows(name, rows.shape[0], lod)
    return lod


def arrays(*tensors: Tensor | None) -> list[Array]:
    return [None if tensor is None else from_tensor(tensor) for tensor in tensors]


def results(*found: Array) -> list[Tensor]:
    """Those that are not None, as contiguous tensors, which is what the fake kernels promise."""
    return [to_tensor(device_of(array).contiguous(array)) for array in found if array is not None]
