"""The plain time loop, for any size. With the rows in time-major order, each step is a product and a cell's launch."""

import functools
import itertools

from cuseq._device import Array
from cuseq._device.dtypes import accumulator
from cuseq._ops.rnn import gpu
from cuseq._ops.rnn.gpu_pass import Pass, TimeLoop, kernel_for
from cuseq._ops.rnn.layer import Problem
from cuseq._ops.rows import gpu as rows
from cuseq._ops.table import Implementation, refuses_nothing

_RESULTS = "states", "memories"
_GRADIENTS = "projected", "recurrent", "d_peepholes"
_BY_ROW = *_RESULTS, *_GRADIENTS, "previous"


def _run(problem: Problem, work: Pass, weights: Array) -> None:
    device, arrays = problem.device, work.arrays
    read = [name for name in _BY_ROW if getattr(arrays, name) is not None]
    written = [name for name in read if name in (_GRADIENTS if problem.backward else _RESULTS)]
    for direction in range(len(arrays.last)):
        reverse = (work.reverse + direction + problem.backward) % 2 == 1
        time_major = {name: rows.to_time_major(device, getattr(arrays, name), work.lod, reverse) for name in read}
        step_offsets = work.lod.plan(reverse).step_offsets.tolist()
        _run_direction(problem, work._replace(arrays=arrays._replace(**time_major)), weights, direction, step_offsets)
        for name in written:
            getattr(arrays, name)[...] = rows.from_time_major(device, time_major[name], work.lod, reverse)


def _run_direction(problem: Problem, work: Pass, weights: Array, direction: int, step_offsets: list[int]) -> None:
    device = problem.device
    _, sequences, hidden = work.arrays.last.shape
    wide = accumulator(weights.dtype)
    width = problem.cell.gates * hidden
    gates = weights[direction, :, :hidden, :hidden]
    # Each stage's weights are then a range of rows of one matrix. The forward pass multiplies by its transpose.
    matrix = device.contiguous(gates.swapaxes(1, 2) if problem.backward else gates).reshape(width, hidden)
    operands = device.empty((sequences, width), weights.dtype)
    results = device.zeros((sequences, width), wide)
    order = device.worklist(work.lod)[sequences + 1 :]
    carried = device.empty((sequences, hidden, 3), wide)
    step = kernel_for(problem, "rnn_step")
    arguments = (*work.arguments(), order, carried, operands, results, direction)

    stages = [slice(stage.start * hidden, stage.stop * hidden) for stage in problem.cell.stages]
    counts = [stop - start for start, stop in itertools.pairwise(step_offsets)] + [0]
    device.elementwise(step, sequences * hidden, *arguments, -1, 0, 0, counts[0])
    for row, (count, next_count) in zip(step_offsets, itertools.pairwise(counts), strict=False):
        for stage, part in enumerate(stages[::-1] if problem.backward else stages):
            if problem.backward:
                device.matmul(operands[:count, part], matrix[part], results[:count, :hidden], tf32=work.tf32)
            else:
                device.matmul(operands[:count, :hidden], matrix[part].T, results[:count, part], tf32=work.tf32)
            device.elementwise(step, count * hidden, *arguments, stage, row, row + count, next_count)


def _prepare(problem: Problem) -> TimeLoop:
    return functools.partial(_run, problem)


STEP_BY_STEP: Implementation[Problem] = Implementation("rnn_step", refuses_nothing, gpu.around(_prepare))
