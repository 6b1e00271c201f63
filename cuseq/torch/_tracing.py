"""What a call may do while a tracer, an exporter, a transform or a CUDA graph watches it."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from cuseq.torch._internals import (
    is_dynamo_waiting,
    is_exporting,
    is_in_dispatch_mode,
    is_in_func_transform,
    is_vmapped,
    is_wrapped,
    outside_func_transforms,
    unwrapped,
)

is_tracing: Any = torch.jit.is_tracing  # type: ignore[attr-defined]
uncompiled: Any = torch.compiler.disable


def is_watched() -> bool:
    """Whether a compiler, a tracer, a transform or a mode needs to see each operation."""
    return bool(
        is_compiling() or is_in_dispatch_mode() or is_dynamo_waiting() or is_tracing() or is_in_func_transform()
    )


def is_captured(tensor: Tensor) -> bool:
    """Whether work on it goes into a CUDA graph. The compiler leaves our operations out of its own graphs."""
    return tensor.is_cuda and not is_compiling() and torch.cuda.is_current_stream_capturing()


def is_readable(tensor: Tensor) -> bool:
    """Whether a check may branch on its values."""
    if is_exporting() or is_tracing() or is_compiling() or is_in_dispatch_mode() or is_captured(tensor):
        return False
    return not tensor.is_meta and not is_wrapped(unwrapped(tensor))


def is_listable(tensor: Tensor) -> bool:
    """Whether it can be returned as Python lists."""
    return not (is_exporting() or is_tracing() or is_vmapped(unwrapped(tensor)))


def listed(tensor: Tensor) -> list[Any]:
    if is_dynamo_compiling():
        return tensor.tolist()
    with outside_func_transforms():
        return unwrapped(tensor).tolist()


def as_fx_node(function: Any, proxy: Any, *others: Any, **named: Any) -> Any:
    """Record the whole call as one node of a `torch.fx` graph."""
    return proxy.tracer.create_proxy("call_function", function, (proxy, *others), named)
