"""What the custom operations share. Each takes flat rows, and their offsets as a CPU tensor."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from cuseq._device import Array
from cuseq._device.tensors import from_tensor, result_tensor
from cuseq._layout.lod import LoD, check_rows
from cuseq.torch._internals import bare_apply, is_in_dual_level
from cuseq.torch._tracing import is_watched

_DIRECT_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None), bool, int, str, torch.device})
_FEW_OFFSETS = 33  # up to this many, a `LoD` is cached by their values
# Later layers and the backward pass find the plan and the uploads of the first call here.
_lods: Any = WeakTensorKeyDictionary()


def operation(
    fake: Callable[..., Any], save: Callable[..., None] | None = None, gradients: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that registers a function in `torch.ops.cuseq`, with its fake kernel and any autograd formula.

    The dispatcher costs as much as a small batch's kernels, so a *direct* call goes round it: one on ordinary tensors
    that nothing watches.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        # Offsets are read on the host, which a CUDA graph would not replay.
        name, tags = f"cuseq::{function.__name__}", (torch.Tag.cudagraph_unsafe,)
        registered = torch.library.custom_op(name, function, mutates_args=(), tags=tags)
        registered.register_fake(fake)
        differentiable = None
        if save and gradients:
            registered.register_autograd(gradients, setup_context=save)
            differentiable = _autograd_function(function, save, gradients)

        def call(*arguments: Any) -> Any:
            if is_watched() or arguments[0].is_meta or not _DIRECT_TYPES.issuperset(map(type, arguments)):
                return registered(*arguments)
            # Forward-mode derivatives ignore `no_grad`, and must be refused rather than dropped.
            if not torch.is_grad_enabled() and not is_in_dual_level():
                return function(*arguments)
            if differentiable:
                return differentiable(*arguments)
            # Asked for a derivative that it lacks, the registered operation says so.
            tracked = any(getattr(argument, "requires_grad", False) for argument in arguments)
            return (registered if tracked else function)(*arguments)

        return call

    return register


def _autograd_function(function: Callable[..., Any], save: Callable[..., None], gradients: Callable[..., Any]) -> Any:
    returns_list = function.__annotations__["return"] == list[Tensor]

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = function(*inputs)
        save(ctx, inputs, output)
        return tuple(output) if returns_list else output

    def backward_of_list(ctx: Any, *d_output: Tensor | None) -> Any:
        return gradients(ctx, d_output)

    backward = backward_of_list if returns_list else gradients
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return bare_apply(type(function.__name__, (torch.autograd.Function,), methods))


def needs_gradients(*tensors: Tensor | None) -> bool:
    """Whether autograd would record an operation on these."""
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def lod_of(offsets: Tensor, name: str, rows: int) -> LoD:
    lod = _lod_of_few(*offsets.tolist()) if offsets.shape[0] <= _FEW_OFFSETS else _lod_of_many(offsets)
    check_rows(name, rows, lod)
    return lod


@functools.lru_cache(64, typed=True)
def _lod_of_few(*offsets: int) -> LoD:
    """A streaming model sees the same few offsets in every call, and making a `LoD` would take as long as its step."""
    return LoD(offsets)


def _lod_of_many(offsets: Tensor) -> LoD:
    numbers, lod = offsets.numpy(), _lods.get(offsets)
    if lod is None or not np.array_equal(lod.offsets, numbers):
        lod = _lods[offsets] = LoD(numbers)
    return lod


def offsets_tensor(lod: LoD) -> Tensor:
    """The offsets, from which `lod_of` finds this `LoD` again, with its uploads."""
    offsets = torch.from_numpy(lod.offsets.copy())
    if len(lod.offsets) > _FEW_OFFSETS:
        _lods[offsets] = lod
    return offsets


def arrays(*tensors: Tensor | None) -> list[Array]:
    return [None if tensor is None else from_tensor(tensor) for tensor in tensors]


def results(*found: Array) -> list[Tensor]:
    """Those that are not None, as tensors."""
    return [result_tensor(array) for array in found if array is not None]
