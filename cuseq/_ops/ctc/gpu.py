"""Launch shapes for the CTC kernels, and the size of each sequence's workspace, which `Lattice` in ctc.cuh lays out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import WARP, Array, Gpu, Kernel, kernel
from cuseq._device.dtypes import accumulator
from cuseq._layout.integers import ceil_div, offsets_of
from cuseq._layout.lod import LoD, longest_of
from cuseq._ops.crf.chain import MODEST, ORDINARY
from cuseq._ops.ctc import lattice
from cuseq._ops.ctc.lattice import Messages, Problem, Targets
from cuseq._ops.table import Implementation, refuses_nothing

_GRADIENT_THREADS = 256
_WORD_BYTES = 8  # the size of one state's value; workspaces are measured in these words
_HEADER_WORDS = 2
_OFFSET_WORDS = 1
_NODE_WORDS = 4  # a pair of states, in both directions


def _prepare_forward(problem: Problem) -> Callable[..., Any]:
    gpu = problem.device
    dtype = accumulator(problem.dtype)
    sweeps = [_kernel("ctc_sums", problem, QUICK=False, AHEAD=2)]
    if dtype == np.float32:  # the float64 kernel then redoes only the sequences that this one gives up on
        sweeps.insert(0, _kernel("ctc_sums", problem, QUICK=True, AHEAD=4))

    def forward(log_probs: Array, lod: LoD, targets: Targets, keep: bool) -> tuple[Array, Messages | None]:
        count = len(lod.lengths)
        threads = _threads(targets)
        directions = 1 + keep
        row_words = directions * (_OFFSET_WORDS + _edges(targets, threads))
        if keep:
            row_words = (targets.lod.lengths + 1) * _NODE_WORDS + row_words
        table, workspace = _laid_out(gpu, dtype, lod, targets, row_words, _HEADER_WORDS)
        scores = gpu.empty(count, dtype)
        given = lattice.pitched(gpu, log_probs)
        batch = table, count, targets.blank, *given, workspace
        for sweep in sweeps:
            gpu.launch(sweep, count * directions, threads, *batch, directions, scores)
        return scores, (table, workspace) if keep else None

    return forward


def _prepare_backward(problem: Problem) -> Callable[..., Any]:
    gpu = problem.device
    gradient = _kernel("ctc_gradient", problem, THREADS=_GRADIENT_THREADS)

    def backward(d_log_probs: Array, lod: LoD, blank: int, scores: Array, messages: Messages, weights: Array) -> None:
        table, workspace = messages
        blocks = ceil_div(int(lod.offsets[-1]) * WARP, _GRADIENT_THREADS)
        by_sequence = gpu.contiguous(scores), None if weights is None else gpu.contiguous(weights, problem.dtype)
        batch = table, len(scores), blank, *lattice.pitched(gpu, d_log_probs), workspace
        gpu.launch(gradient, blocks, _GRADIENT_THREADS, *batch, *by_sequence)

    return backward


def _prepare_align(problem: Problem) -> Callable[..., Any]:
    gpu = problem.device
    dtype = accumulator(problem.dtype)
    sweep = _kernel("ctc_align", problem, AHEAD=4)

    def align(log_probs: Array, lod: LoD, targets: Targets) -> tuple[Array, Array]:
        count = len(lod.lengths)
        threads = _threads(targets)
        # A row has a byte for each pair of one strip.
        pointer_words = np.minimum(targets.lod.lengths, threads - 1) // _WORD_BYTES + 1
        row_words = _OFFSET_WORDS + _edges(targets, threads) + pointer_words
        table, workspace = _laid_out(gpu, dtype, lod, targets, row_words, 0)
        scores, paths = gpu.empty(count, dtype), gpu.empty(int(lod.offsets[-1]), np.int32)
        batch = table, count, targets.blank, *lattice.pitched(gpu, log_probs), workspace
        gpu.launch(sweep, count, threads, *batch, scores, paths)
        return scores, paths

    return align


def _threads(targets: Targets) -> int:
    """One for each pair of a strip."""
    return min(longest_of(targets.lod) // WARP * WARP + WARP, lattice.STRIP_PAIRS)


def _edges(targets: Targets, threads: int) -> Any:
    """The number of boundaries between strips in each sequence."""
    return targets.lod.lengths // threads if threads == lattice.STRIP_PAIRS else 0


def _laid_out(
    gpu: Gpu, dtype: np.dtype[Any], lod: LoD, targets: Targets, row_words: Any, header_words: int
) -> Messages:
    workspace_offsets = offsets_of(header_words + row_words * lattice.rows_to_walk(lod, targets))
    workspace = gpu.empty(int(workspace_offsets[-1]) * _WORD_BYTES // dtype.itemsize, dtype)
    return gpu.upload(lattice.table(lod, targets, workspace_offsets)), workspace


def _kernel(file: str, problem: Problem, **macros: int) -> Kernel:
    limits = {"STRIP_PAIRS": lattice.STRIP_PAIRS, "LARGE": lattice.LARGE, "ORDINARY": ORDINARY, "MODEST": MODEST}
    return kernel(file, EMISSION=problem.dtype, SCORE=accumulator(problem.dtype), **limits, **macros)


FORWARD: Implementation[Problem] = Implementation("ctc_sweep", refuses_nothing, _prepare_forward)
BACKWARD: Implementation[Problem] = Implementation("ctc_sweep", refuses_nothing, _prepare_backward)
ALIGN: Implementation[Problem] = Implementation("ctc_sweep", refuses_nothing, _prepare_align)
