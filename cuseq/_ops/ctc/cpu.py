"""CTC on the compiled kernels. Half precision is widened to float32."""

from collections.abc import Callable

import numpy as np

from cuseq._device import CPU, Array, threads
from cuseq._device.dtypes import accumulator
from cuseq._layout.lod import LoD
from cuseq._ops.compiled import on_kernel, readable
from cuseq._ops.ctc import lattice
from cuseq._ops.ctc.lattice import Messages, Pitched, Problem, Targets

_Kernel = Callable[..., None]


def _forward(
    kernel: _Kernel, log_probs: Array, lod: LoD, targets: Targets, keep: bool
) -> tuple[Array, Messages | None]:
    given = _readable(log_probs)
    workspace_offsets = lattice.posterior_offsets(lod, targets, log_probs.shape[-1])
    table = lattice.table(lod, targets, workspace_offsets)
    scores = np.empty(len(lod.lengths), given.array.dtype)
    posteriors = np.empty(workspace_offsets[-1], scores.dtype) if keep else None
    kernel((table, len(scores), targets.blank), given, scores, posteriors, threads.allowed())
    return scores, (table, posteriors) if keep else None


def _backward(
    kernel: _Kernel, d_log_probs: Array, lod: LoD, blank: int, scores: Array, messages: Messages, weights: Array
) -> None:
    table, posteriors = messages
    sums = (readable(array, d_log_probs.dtype) for array in (scores, posteriors, weights))
    kernel((table, len(scores), blank), lattice.pitched(CPU, d_log_probs), *sums, threads.allowed())


def _align(kernel: _Kernel, log_probs: Array, lod: LoD, targets: Targets) -> tuple[Array, Array]:
    given = _readable(log_probs)
    table = lattice.table(lod, targets, np.zeros(len(lod.offsets), np.int64))
    scores, paths = np.empty(len(lod.lengths), given.array.dtype), np.empty(lod.offsets[-1], np.int32)
    kernel((table, len(scores), targets.blank), given, lattice.STRIP_PAIRS, scores, paths, threads.allowed())
    return scores, paths


def _readable(log_probs: Array) -> Pitched:
    given = lattice.pitched(CPU, log_probs)
    return given._replace(array=readable(given.array, accumulator(log_probs.dtype)))


def _kernel_name(stem: str) -> Callable[[Problem], str]:
    return lambda problem: f"{stem}_{accumulator(problem.dtype)}"


FORWARD = on_kernel("ctc_cpu", _forward, _kernel_name("ctc_forward"))
BACKWARD = on_kernel("ctc_cpu", _backward, _kernel_name("ctc_backward"))
ALIGN = on_kernel("ctc_cpu", _align, _kernel_name("ctc_align"))
