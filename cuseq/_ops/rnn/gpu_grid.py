"""Launch shapes for rnn_grid.cu, in which the blocks of a team divide the recurrent weights among them."""

from typing import NamedTuple

import numpy as np

from cuseq._device import WARP, Array
from cuseq._layout.integers import ceil_div
from cuseq._ops.rnn import gpu
from cuseq._ops.rnn.gpu_pass import Pass, TimeLoop, bucket, kernel_for
from cuseq._ops.rnn.layer import Problem
from cuseq._ops.table import Implementation

_THREADS = 256
_GROUP = 16  # hidden units
_ROUND = 16  # sequences
_OCTET = 8  # sequences
_CHUNK_BYTES = 64
_COUNTER_WORDS = 16  # for each team, so that no two share a cache line
_PARTIAL_PITCH = _GROUP + 4  # so that a warp's writes fall in different banks
_PARTIALS = _THREADS // WARP * _ROUND * _PARTIAL_PITCH


class _Shape(NamedTuple):
    groups: int
    rounds: int
    resident: bool
    members: int  # blocks in a team
    shared_bytes: int


def _shape(problem: Problem) -> _Shape | None:
    """The smallest team that can keep the weights in shared memory; else the largest, reading through L2; or None."""
    limits, gates = problem.device.limits, problem.cell.gates
    padded = bucket(problem.hidden)
    itemsize = problem.dtype.itemsize
    cells = 2 if itemsize == 8 else 4  # for each thread, as registers allow
    partial_bytes = _PARTIALS * (1 if problem.backward else gates) * max(itemsize, 4)
    for groups, resident in ((4, True), (2, True), (1, True), (1, False), (2, False), (4, False), (8, False)):
        units = groups * _GROUP
        members = ceil_div(padded, units)
        shared_bytes = partial_bytes + resident * gates * units * (padded * itemsize + _CHUNK_BYTES)
        if members <= limits.sms and shared_bytes <= limits.shared_bytes and (groups <= cells or not resident):
            return _Shape(groups, max(cells // groups, 1), resident, members, shared_bytes)
    return None


def _refuses(problem: Problem) -> str | None:
    return None if _shape(problem) else f"H is above {8 * _GROUP} times the number of SMs"


def _prepare(problem: Problem) -> TimeLoop:
    device = problem.device
    shape = _shape(problem)
    assert shape
    padded = bucket(problem.hidden)
    tensor_cores = problem.dtype.itemsize == 2 and device.limits.architecture >= 80
    grid = kernel_for(
        problem,
        "rnn_grid",
        THREADS=_THREADS,
        GROUP=_GROUP,
        GROUPS=shape.groups,
        ROUND=_ROUND,
        ROUNDS=shape.rounds,
        OCTET=_OCTET,
        CHUNK_BYTES=_CHUNK_BYTES,
        COUNTER_WORDS=_COUNTER_WORDS,
        PARTIAL_PITCH=_PARTIAL_PITCH,
        RESIDENT=shape.resident,
        TENSOR_CORES=tensor_cores,
    )
    fitting = device.limits.sms // shape.members
    operands = problem.cell.gates if problem.backward else 1
    device.load(grid, cooperative=True)

    def run(work: Pass, weights: Array) -> None:
        directions, sequences, _ = work.arrays.last.shape
        teams = min(max(fitting // directions * directions, 1), ceil_div(sequences, _OCTET) * directions)
        posted = device.empty((teams, 2, shape.rounds * _ROUND, operands, padded), weights.dtype)
        counters = device.zeros(teams * _COUNTER_WORDS, np.uint64)
        arguments = *work.arguments(), weights, padded, device.worklist(work.lod), posted, counters
        blocks = teams * shape.members
        device.launch(grid, blocks, _THREADS, *arguments, shared_bytes=shape.shared_bytes, cooperative=True)

    return run


ON_A_GRID = Implementation("rnn_grid", _refuses, gpu.around(_prepare))
