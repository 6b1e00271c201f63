"""Choosing the kernel for a GRU's time loop, and its launch shape."""

import functools
from typing import NamedTuple

import numpy as np

from cuseq._device import Array, Gpu, Kernel, Limits, log_choice
from cuseq._layout.lod import longest_of
from cuseq._ops.gru import per_step
from cuseq._ops.gru.gpu_pass import Pass


class _Solo(NamedTuple):
    slices: int
    cluster: int
    blocks_a_processor: int  # as registers allow


class _Grid(NamedTuple):
    groups: int
    rounds: int
    resident: bool
    members: int  # blocks in a team
    shared_bytes: int


# By bucket. A thread holds 3 * H / slices weights, and has at most 255 registers.
_SOLO = {
    32: _Solo(2, 1, 8),
    64: _Solo(2, 1, 2),
    96: _Solo(2, 1, 1),
    128: _Solo(2, 1, 1),
    192: _Solo(4, 4, 1),
    256: _Solo(4, 4, 1),
    320: _Solo(8, 8, 1),
}
# A cluster runs one sequence at a time, but a grid's step costs a barrier in global memory. The grid takes over
# where each cluster would have this many times the longest sequence to do. Reasoned, not yet measured.
_CLUSTER_QUEUE = 4

# From gru_grid.cu and tile_product.cuh.
_GRID_THREADS, _GROUP, _ROUND, _OCTET, _CHUNK_BYTES, _COUNTER_WORDS = 256, 16, 16, 8, 64, 16
_PARTIALS = 8 * _ROUND * (_GROUP + 4)


def bucket(hidden: int) -> int:
    step = 32 if hidden <= 128 else 64
    return -(-hidden // step) * step


def describe(limits: Limits) -> dict[str, str]:
    """What each kernel serves on this GPU."""
    solo = max(padded for padded, shape in _SOLO.items() if limits.clusters or shape.cluster == 1)
    grid = 8 * _GROUP * limits.processors
    clusters = ", in clusters of blocks above 128" if limits.clusters else ""
    tensor_cores = "; half precision on tensor cores" if limits.architecture >= 80 else ""
    return {
        "gru_solo": f"H up to {solo}{clusters}",
        "gru_grid": f"H up to {grid}, and float64{tensor_cores}",
        "gru_cell": f"H above {grid}, one launch a step",
    }


def run(gpu: Gpu, work: Pass, weights: Array) -> None:
    """Run the time loop with the prepared `weights`, filling the pass's outputs."""
    padded, itemsize = weights.shape[2], weights.itemsize
    solo = _SOLO.get(padded) if itemsize <= 4 else None
    if solo and solo.cluster == 1:
        log_choice("gru", "gru_solo", "the weights fit in one block's registers")
        return _run_solo(gpu, work, weights, solo)
    grid = _grid_shape(gpu.limits, padded, itemsize, work.backward)
    if grid is None:
        log_choice("gru", "gru_cell", "H is above 128 for each of the GPU's processors")
        return per_step.run(gpu, work, weights)
    if solo and gpu.limits.clusters:
        # The lengths decide, and must never cause a compile.
        gpu.load(_solo_kernel(work, padded, solo))
        gpu.load(_grid_kernel(gpu, work, grid), cooperative=True)
        rows_each = len(work.states) * len(work.last) / _solo_places(gpu.limits, solo)
        if rows_each <= _CLUSTER_QUEUE * longest_of(work.lod):
            log_choice("gru", "gru_solo", "the weights fit in a cluster's registers, and the sequences are few")
            return _run_solo(gpu, work, weights, solo)
    log_choice("gru", "gru_grid", "the weights are too many for registers, or the sequences for clusters")
    return _run_grid(gpu, work, weights, grid)


def _run_solo(gpu: Gpu, work: Pass, weights: Array, solo: _Solo) -> None:
    (directions, sequences, _), padded = work.last.shape, weights.shape[2]
    shares = max(_solo_places(gpu.limits, solo) // directions, 1)
    if sequences <= 3 * shares:
        shares = sequences  # so few that the GPU's own scheduler balances them better
    blocks, threads = shares * directions * solo.cluster, padded // solo.cluster * solo.slices
    gpu.launch(_solo_kernel(work, padded, solo), blocks, threads, *work.arguments(), weights, gpu.offsets(work.lod))


def _solo_kernel(work: Pass, padded: int, solo: _Solo) -> Kernel:
    return work.kernel("gru_solo", HIDDEN=padded, SLICES=solo.slices, CLUSTER=solo.cluster)


def _solo_places(limits: Limits, solo: _Solo) -> int:
    """How many sequences run at once."""
    if solo.cluster == 1:
        return limits.processors * solo.blocks_a_processor
    # A cluster cannot span two groups of processors, so some are left over.
    return max(limits.processors * 7 // 8 // solo.cluster, 1)


def _run_grid(gpu: Gpu, work: Pass, weights: Array, grid: _Grid) -> None:
    (directions, sequences, _), padded = work.last.shape, weights.shape[2]
    fitting = gpu.limits.processors // grid.members
    teams = min(max(fitting // directions * directions, 1), -(-sequences // _OCTET) * directions)
    posted = gpu.empty((teams, 2, grid.rounds * _ROUND, 3 if work.backward else 1, padded), weights.dtype)
    gpu.launch(
        _grid_kernel(gpu, work, grid), teams * grid.members, _GRID_THREADS, *work.arguments(), weights, padded,
        gpu.schedule(work.lod), posted, gpu.zeros(teams * _COUNTER_WORDS, np.uint64),
        shared_bytes=grid.shared_bytes, cooperative=True,
    )  # fmt: skip


def _grid_kernel(gpu: Gpu, work: Pass, grid: _Grid) -> Kernel:
    tensor_cores = work.states.itemsize == 2 and gpu.limits.architecture >= 80
    return work.kernel(
        "gru_grid", GROUPS=grid.groups, ROUNDS=grid.rounds, RESIDENT=grid.resident, TENSOR_CORES=tensor_cores
    )


@functools.cache
def _grid_shape(limits: Limits, padded: int, itemsize: int, backward: bool) -> _Grid | None:
    """The smallest team that can keep the weights in shared memory; else the largest, reading them through L2."""
    cells = 2 if itemsize == 8 else 4  # for each thread, as registers allow
    partial_bytes = _PARTIALS * (1 if backward else 3) * max(itemsize, 4)
    for groups, resident in ((4, True), (2, True), (1, True), (1, False), (2, False), (4, False), (8, False)):
        units = groups * _GROUP
        members = -(-padded // units)
        shared_bytes = partial_bytes + resident * 3 * units * (padded * itemsize + _CHUNK_BYTES)
        if members <= limits.processors and shared_bytes <= limits.shared_bytes and (groups <= cells or not resident):
            return _Grid(groups, max(cells // groups, 1), resident, members, shared_bytes)
    return None
