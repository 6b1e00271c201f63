"""A plain loop over steps, in the form that keeps it a loop in a traced or exported program."""

import functools
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from cuseq.torch._internals import is_exporting, scan, scan_op
from cuseq.torch._tracing import is_tracing

# (what is carried, a step's rows, their positions, a tensor that all steps share)
# -> (what is carried next, the step's output)
Step = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
# Earlier scans pass no gradient from step to step unless what is carried into the first one requires a gradient.
_SCAN_CUTS_GRADIENTS = torch.__version__ < "2.13"


def sweep(step: Step, carried: Tensor, rows: Tensor, positions: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
    """What is carried after the last step, and the stacked outputs. There must be a step."""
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
    if torch.compiler.is_dynamo_compiling():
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
