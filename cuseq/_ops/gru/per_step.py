"""The plain time loop, for any size: rows in time-major order, then a matrix product and a cell launch a step."""

import itertools

from cuseq._device import Array, Gpu
from cuseq._device.dtypes import accumulator
from cuseq._ops.gru.gpu_pass import Pass
from cuseq._ops.rows import gpu as rows


def run(gpu: Gpu, work: Pass, weights: Array) -> None:
    read = ("projected", "recurrent", "previous", "states") if work.backward else ("projected", "states")
    written = ("projected", "recurrent") if work.backward else ("states",)
    for direction in range(len(work.last)):
        reverse = work.cell.reverses(direction) != work.backward
        moved = work._replace(
            **{name: rows.to_time_major(gpu, getattr(work, name), work.lod, reverse) for name in read}
        )
        _run_direction(gpu, moved, weights[direction], direction, work.lod.plan(reverse).step_offsets.tolist())
        for name in written:
            getattr(work, name)[...] = rows.from_time_major(gpu, getattr(moved, name), work.lod, reverse)


def _run_direction(gpu: Gpu, work: Pass, weights: Array, direction: int, step_offsets: list[int]) -> None:
    _, sequences, hidden = work.last.shape
    wide, gates = accumulator(weights.dtype), weights[:, :hidden, :hidden]
    # A stage's weights are then rows of one matrix, which the operands meet from the other side going backward.
    matrix = gpu.contiguous(gates.swapaxes(1, 2) if work.backward else gates).reshape(3 * hidden, hidden)
    operands, results = gpu.empty((sequences, 3 * hidden), weights.dtype), gpu.zeros((sequences, 3 * hidden), wide)
    cell = work.kernel("gru_cell")
    arguments = (
        *work.arguments(),
        gpu.schedule(work.lod)[sequences + 1 :],
        gpu.empty((sequences, hidden, 2), wide),
        operands,
        results,
    )

    stages = [slice(None)] if work.cell.reset_after else [slice(2 * hidden), slice(2 * hidden, None)]
    counts = [stop - start for start, stop in itertools.pairwise(step_offsets)] + [0]
    gpu.elementwise(cell, sequences * hidden, *arguments, direction, -1, 0, 0, counts[0])
    for row, (count, next_count) in zip(step_offsets, itertools.pairwise(counts), strict=False):
        for stage, part in enumerate(stages[::-1] if work.backward else stages):
            if work.backward:
                gpu.matmul(operands[:count, part], matrix[part], results[:count, :hidden], tf32=work.cell.tf32)
            else:
                gpu.matmul(operands[:count, :hidden], matrix[part].T, results[:count, part], tf32=work.cell.tf32)
            gpu.elementwise(cell, count * hidden, *arguments, direction, stage, row, row + count, next_count)
