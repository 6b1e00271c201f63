"""How a call may check, list and loop while a tracer, an exporter, a transform or a CUDA graph watches it."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from cuseq.torch._internals import (
    assert_in_graph,
    is_dynamo_waiting,
    is_exporting,
    is_in_dispatch_mode,
    is_in_func_transform,
    is_vmapped,
    is_wrapped,
    outside_func_transforms,
    scan,
    scan_op,
    unwrapped,
)

is_tracing: Any = torch.jit.is_tracing  # type: ignore[attr-defined]
uncompiled: Any = torch.compiler.disable

# (what is carried, a step's rows, their positions, a tensor that all steps share)
# -> (what is carried next, the step's output)
Step = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
# Earlier scans pass no gradient from step to step unless what is carried into the first one requires a gradient.
_SCAN_CUTS_GRADIENTS = torch.__version__ < "2.13"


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


def assert_once_exported(conditions: Tensor, message: str) -> None:
    """Make the program that is being exported, if any, raise `RuntimeError` unless all are true. ONNX drops this."""
    if is_exporting() and not is_in_func_transform():  # an assertion has no batching rule
        assert_in_graph(conditions.all(), message)


def sweep(step: Step, carried: Tensor, rows: Tensor, positions: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
    """A loop that stays a loop in a traced or exported program. There must be a step.

    Returns what is carried after the last step, and the stacked outputs.
    """
    if is_exporting() and scan and scan_op:
        return _scanned(step, carried, rows, positions, shared)
    if is_tracing():
        with warnings.catch_warnings():  # that TorchScript is deprecated, as the tracer has said already
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.simplefilter("ignore", FutureWarning)
            return _scripted(step)(carried, rows, positions, shared)
    outputs = []
    # Indexing would give each step a gradient as large as all the rows.
    for row, position in zip(rows.unbind(), positions.unbind(), strict=True):
        carried, output = step(carried, row, position, shared)
        outputs.append(output)
    return carried, torch.stack(outputs)


def _scanned(step: Step, carried: Tensor, rows: Tensor, positions: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
    if _SCAN_CUTS_GRADIENTS and carried.is_floating_point():
        never = torch.zeros((), dtype=torch.bool, device=carried.device)
        carried = carried + torch.where(never, rows.sum() + shared.sum(), 0).to(carried.dtype)
    if is_dynamo_compiling():
        return scan(lambda before, each: step(before, each[0], each[1], shared), carried, (rows, positions))
    # `scan` would start Dynamo, only to find the inputs that are listed here.
    carried, outputs = scan_op(step, [carried], [rows, positions], (shared,))
    return carried, outputs


@functools.cache
def _scripted(step: Step) -> Step:
    """The tracer would unroll a Python loop, but copies a scripted one whole."""

    def loop(carried: Tensor, rows: Tensor, positions: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        outputs = []
        for number in range(rows.shape[0]):
            carried, output = step(carried, rows[number], positions[number], shared)
            outputs.append(output)
        return carried, torch.stack(outputs)

    # Unlike `torch.jit.script`, this is in every release whose ONNX exporter can trace.
    return torch.jit.script_if_tracing(loop)  # type: ignore[no-untyped-call]
