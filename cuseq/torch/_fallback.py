"""When a call must fall back from our kernels to PyTorch's own operations, and how a backward pass does."""

import functools
import itertools
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from cuseq._device import device_named
from cuseq.torch._dtypes import without_autocast
from cuseq.torch._internals import is_batched_gradient, is_exporting, is_in_dual_level, is_in_func_transform
from cuseq.torch._tracing import is_captured, is_tracing

EXPORTING = "an exported program must run without cuseq"
TRANSFORMING = "a torch.func transform is active"
_FORWARD_MODE = "the kernels have no forward-mode derivatives"
_BATCHED = "the gradients are batched"
_logger = logging.getLogger("cuseq")


def fallback_reason(*tensors: Tensor | None) -> str | None:
    """Why our kernels do not support a call on these tensors, or None. The first tensor says where the call runs."""
    if is_exporting():
        return EXPORTING
    if is_tracing():
        return "a traced program must run without cuseq"
    if is_in_func_transform():
        return TRANSFORMING
    if is_in_dual_level() and any(map(_has_tangent, tensors)):
        return _FORWARD_MODE
    first = tensors[0] if tensors else None
    return None if first is None else device_fallback_reason(first)


def device_fallback_reason(tensor: Tensor) -> str | None:
    """Why our kernels cannot run on its device now, or None."""
    if tensor.is_cpu:
        return None
    if not tensor.is_cuda:
        kind = tensor.device.type
        return None if kind in ("cpu", "meta") else f"there are no kernels for {kind}"
    if reason := _constant_lack_of_support(tensor.device.index or 0):
        return reason
    return "a CUDA graph is being captured" if is_captured(tensor) else None


def falls_back(operation: str, first: Tensor, *others: Tensor | None) -> bool:
    """Whether to fall back, which is logged. Backward passes call these operations too, perhaps with batched input."""
    is_batched = not torch.compiler.is_dynamo_compiling() and is_batched_gradient(first)
    reason = _BATCHED if is_batched else fallback_reason(first, *others)
    if reason:
        log_fallback(operation, reason, first)
    return bool(reason)


def backward_fallback_reason(*gradients: Tensor | None) -> str | None:
    """Why our kernels do not support the backward pass that is running, and was given these; or None."""
    if torch.is_grad_enabled():
        return "the kernels have no second derivatives"
    if is_in_func_transform():
        return TRANSFORMING
    if is_in_dual_level() and any(map(_has_tangent, gradients)):
        return _FORWARD_MODE
    if not torch.compiler.is_dynamo_compiling():
        for gradient in gradients:
            if gradient is not None and is_batched_gradient(gradient):
                return _BATCHED
    return None


def fallback_gradients(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Any],
    are_needed: Sequence[bool],
    d_outputs: Sequence[Tensor | None],
) -> tuple[Tensor | None, ...]:
    """Run the forward pass again as `function`, and differentiate that. An input that needs no gradient gets None.

    Entries of `d_outputs` beyond the function's results are ignored.
    """
    builds_graph = torch.is_grad_enabled()
    # The inputs have the dtypes of the forward pass, whatever autocast says now.
    with torch.enable_grad(), without_autocast(inputs[0]):
        # A view of its own keeps each gradient apart, where inputs are tied or made from one another.
        aliases = [given.view_as(given) if isinstance(given, Tensor) else given for given in inputs]
        pairs = zip(function(*aliases), d_outputs, strict=False)
        used = [(output, gradient) for output, gradient in pairs if gradient is not None and output.requires_grad]
        if not used:
            return (None,) * len(inputs)
        outputs, upstream = zip(*used, strict=True)
        needed = list(itertools.compress(aliases, are_needed))
        found = iter(torch.autograd.grad(outputs, needed, upstream, create_graph=builds_graph, allow_unused=True))
    return tuple(next(found) if is_needed else None for is_needed in are_needed)


def is_transforming() -> bool:
    """Whether operations may need batching rules or forward-mode derivatives."""
    return is_in_func_transform() or is_in_dual_level()


def log_fallback(operation: str, reason: str, tensor: Tensor) -> None:
    """Log a fallback as the table of implementations logs its choices."""
    # Dynamo cannot trace a logger.
    if not torch.compiler.is_dynamo_compiling() and _logger.isEnabledFor(logging.DEBUG):
        about = {"operation": operation, "kernel": "pytorch", "device": str(tensor.device)}
        _logger.debug("%s runs on pytorch; not cuseq: %s", operation, reason, extra=about)


def _has_tangent(tensor: Tensor | None) -> bool:
    if tensor is None or tensor.is_nested:  # a nested tensor can have none, and asking raises
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _constant_lack_of_support(index: int) -> str | None:
    return _lack_of_support(index)


@functools.cache
def _lack_of_support(index: int) -> str | None:
    """The other reasons are the caller's choice, but this one lies in the machine, so it warns."""
    try:
        _check_support(index)
    except (RuntimeError, ValueError) as error:
        reason = str(error).removeprefix("cuseq ")
        warnings.warn(f"cuseq {reason}; PyTorch's own operations run instead", RuntimeWarning, stacklevel=1)
        return reason
    return None


def _check_support(index: int) -> None:
    if torch.version.hip:
        raise RuntimeError("has no kernels for ROCm")
    device_named(f"cuda:{index}")  # which refuses a GPU that is too old
