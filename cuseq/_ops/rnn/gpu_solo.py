"""Launch shapes for rnn_solo.cu, in which one block or one cluster holds the recurrent weights."""

from typing import NamedTuple

from cuseq._device import WARP, Array, Limits
from cuseq._layout.integers import ceil_div
from cuseq._layout.lod import LoD, longest_of
from cuseq._ops.rnn import gpu
from cuseq._ops.rnn.gpu_pass import Pass, TimeLoop, bucket, kernel_for
from cuseq._ops.rnn.layer import Layer, Problem
from cuseq._ops.table import Implementation


class _Shape(NamedTuple):
    slices: int
    cluster: int
    threads: int  # of a block
    held_gates: int  # whose weights are in registers; the others' are in shared memory
    shared_bytes: int
    blocks_per_sm: int  # as registers allow


# For each bucket of H: the threads for each hidden unit, and the blocks that share the units.
_SLICES_AND_CLUSTER = {32: (2, 1), 64: (2, 1), 96: (2, 1), 128: (2, 1), 192: (4, 4), 256: (4, 4), 320: (8, 8)}
_SCHEDULERS = 4
_SCHEDULER_REGISTERS, _THREAD_REGISTERS = 16384, 255
# The registers that a thread needs besides its weights: at least, and when the compiler is free to take more.
_LEAST_SPARE_REGISTERS, _USUAL_SPARE_REGISTERS = 48, 80
_BOARD_BYTES = 12 << 10  # at most
# A cluster runs one sequence at a time, but each step of rnn_grid costs a barrier in global memory. rnn_grid is used
# once each cluster's share of the rows is this many times the longest sequence. The figure is an estimate.
_CLUSTER_QUEUE = 4


def _shape(problem: Problem) -> _Shape | None:
    """None if the weights fit in neither a block nor a cluster."""
    gates = problem.cell.gates
    padded = bucket(problem.hidden)
    if problem.dtype.itemsize > 4 or padded not in _SLICES_AND_CLUSTER:
        return None
    slices, cluster = _SLICES_AND_CLUSTER[padded]
    threads = padded // cluster * slices
    gate_registers = padded // slices
    scheduler_warps = ceil_div(threads, WARP * _SCHEDULERS)
    registers = min(_SCHEDULER_REGISTERS // (scheduler_warps * WARP), _THREAD_REGISTERS)
    held_gates = min((registers - _LEAST_SPARE_REGISTERS) // gate_registers, gates)
    shared_bytes = (gates - held_gates) * gate_registers * threads * 4
    if shared_bytes + _BOARD_BYTES > problem.device.limits.shared_bytes:
        return None
    block_registers = threads * (held_gates * gate_registers + _USUAL_SPARE_REGISTERS)
    blocks = max(_SCHEDULERS * _SCHEDULER_REGISTERS // block_registers, 1)
    return _Shape(slices, cluster, threads, held_gates, shared_bytes, blocks)


def _block_refuses(problem: Problem) -> str | None:
    shape = _shape(problem)
    return None if shape and shape.cluster == 1 else "the weights do not fit in one block"


def _cluster_refuses(problem: Problem) -> str | None:
    if not problem.device.limits.clusters:
        return "clusters need sm_90 and CUDA 12.8"
    shape = _shape(problem)
    if not shape:
        return "the weights do not fit in a cluster"
    return f"its clusters need {shape.cluster} SMs" if shape.cluster > problem.device.limits.sms else None


def _cluster_defers(problem: Problem, x: Array, lod: LoD, layer: Layer, *_: Array) -> str | None:
    shape = _shape(problem)
    assert shape
    rows_each = len(x) * len(layer.directions) / _concurrent_sequences(problem.device.limits, shape)
    return "the sequences are too many for the clusters" if rows_each > _CLUSTER_QUEUE * longest_of(lod) else None


def _prepare(problem: Problem) -> TimeLoop:
    device = problem.device
    shape = _shape(problem)
    assert shape
    macros = {"SLICES": shape.slices, "CLUSTER": shape.cluster, "HELD_GATES": shape.held_gates}
    solo = kernel_for(problem, "rnn_solo", HIDDEN=bucket(problem.hidden), **macros)
    concurrent = _concurrent_sequences(device.limits, shape)
    device.load(solo)

    def run(work: Pass, weights: Array) -> None:
        directions, sequences, _ = work.arrays.last.shape
        shares = max(concurrent // directions, 1)
        if sequences <= 3 * shares:
            shares = sequences  # so few that the GPU's own scheduler balances them better
        blocks = shares * directions * shape.cluster
        arguments = *work.arguments(), weights, device.offsets(work.lod)
        device.launch(solo, blocks, shape.threads, *arguments, shared_bytes=shape.shared_bytes)

    return run


def _concurrent_sequences(limits: Limits, shape: _Shape) -> int:
    if shape.cluster == 1:
        return limits.sms * shape.blocks_per_sm
    # A cluster cannot span two of the GPU's groups of SMs (GPCs), so some SMs are left over.
    return max(limits.sms * 7 // 8 // shape.cluster, 1)


IN_A_BLOCK = Implementation("rnn_solo", _block_refuses, gpu.around(_prepare))
IN_A_CLUSTER = Implementation("rnn_cluster", _cluster_refuses, gpu.around(_prepare), _cluster_defers)
