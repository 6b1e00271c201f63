"""Launch shapes for the chain kernels."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuseq._device import WARP, Array, Gpu, Kernel, kernel
from cuseq._layout.integers import ceil_div, power_of_two_from, rounded_up
from cuseq._layout.lod import LoD
from cuseq._ops.crf.chain import MODEST, ORDINARY, Chain, Problem, pointer_dtype
from cuseq._ops.table import Implementation, refuses_nothing

_THREADS = 256
_MOST_NBEST_THREADS = 512
_BUCKETS = (4, 8, 12, 16, 32, 48, 64, 96, 128)  # of crf_resident.cu
_WAVE = 1024  # sequences that crf_tiled.cu processes at once
_THIN = 4  # sequences in its smallest tile, which has a tag for each lane of a warp
_TILE_TAGS = 64  # of its widest tile, and of crf_count's
_COUNT_ROWS = 64  # the fewest rows that are worth a block of crf_count
_LIST_ENTRIES = 1 << 24  # the most scratch for viterbi_nbest.cu, unless one block needs more

chain_kernel = functools.partial(kernel, ORDINARY=ORDINARY, MODEST=MODEST)


class Outputs(NamedTuple):
    """What a sweep writes, in the order of its parameters."""

    scores: Array = None
    paths: Array = None
    pointers: Array = None
    messages: Array = None
    shifts: Array = None
    reversed: int = 0


# One pass along every sequence, which finds the best path or the sum over all paths.
_Sweep: TypeAlias = Callable[[Array, LoD, Chain, Outputs], None]


def sweeps(operation: Callable[..., Any], best_path: bool) -> list[Implementation[Problem]]:
    """The implementations of an operation: one for each of the two sweep kernels."""

    def around(prepare_sweep: Callable[[Problem, bool], _Sweep]) -> Callable[[Problem], Callable[..., Any]]:
        def prepare(problem: Problem) -> Callable[..., Any]:
            if operation is backward:  # its sweep reads a shifted copy of the emissions
                problem = problem._replace(emission_dtype=problem.score_dtype)
            return functools.partial(operation, problem.device, prepare_sweep(problem, best_path))

        return prepare

    return [
        Implementation("crf_resident", _resident_refuses, around(_resident)),
        Implementation("crf_tiled", refuses_nothing, around(_tiled)),
    ]


def viterbi(gpu: Gpu, sweep: _Sweep, emissions: Array, lod: LoD, chain: Chain) -> tuple[Array, Array]:
    rows, width = emissions.shape
    scores, paths = gpu.empty(len(lod.lengths), chain.transitions.dtype), gpu.empty(rows, np.int32)
    # The backtrace reads whole words of 16 bytes.
    pointers = gpu.empty(rows * width + 15, pointer_dtype(width))
    sweep(gpu.contiguous(emissions), lod, chain, Outputs(scores, paths, pointers))
    return scores, paths


def nbest(gpu: Gpu, emissions: Array, lod: LoD, chain: Chain, n: int) -> tuple[Array, Array]:
    rows, width = emissions.shape
    count = len(lod.lengths)
    dtype = chain.transitions.dtype
    blocks = min(count, 8 * gpu.limits.sms, max(_LIST_ENTRIES // (2 * n * width), 1))
    scores, paths = gpu.empty((count, n), dtype), gpu.empty((rows, n), np.int32)
    pointers, lists = gpu.empty((rows, width, n), pointer_dtype(width * n)), gpu.empty((blocks, 2, width, n), dtype)
    search = chain_kernel(
        "viterbi_nbest",
        EMISSION=emissions.dtype,
        SCORE=dtype,
        POINTER=pointers.dtype,
        MOST_THREADS=_MOST_NBEST_THREADS,
    )
    threads = min(width * WARP, _MOST_NBEST_THREADS)
    batch = gpu.contiguous(emissions), gpu.worklist(lod), count, width, *chain
    gpu.launch(search, blocks, threads, *batch, n, scores, paths, pointers, lists)
    return scores, paths


def forward(
    gpu: Gpu,
    sweep: _Sweep,
    emissions: Array,
    lod: LoD,
    chain: Chain,
    tags: Array,
    keep: bool = True,
    with_partitions: bool = False,
    as_logarithms: bool = False,  # this implementation's messages always are
) -> tuple[Array, Array]:
    rows, width = emissions.shape
    count = len(lod.lengths)
    dtype = chain.transitions.dtype
    emissions, shifts = gpu.contiguous(emissions), gpu.empty(rows, dtype)
    rests, scores = gpu.empty(count, np.float64), gpu.empty((2, count) if with_partitions else count, dtype)
    messages = gpu.empty((rows, width + 1), dtype) if keep else None
    sweep(emissions, lod, chain, Outputs(rests, messages=messages, shifts=shifts))
    batch = emissions, gpu.worklist(lod), count, width, *chain, wide_tags(gpu, tags)
    score = _gradients_kernel("crf_score", emissions, chain)
    blocks = ceil_div(count * WARP, _THREADS)
    results = scores_and_partitions(scores, tags is None and not keep)
    gpu.launch(score, blocks, _THREADS, *batch, shifts, rests, *results)
    return scores, messages


def scores_and_partitions(scores: Array, are_partitions: bool) -> tuple[Array, Array]:
    """The two results of `write_scores`, as parts of what `forward` returns."""
    if scores.ndim == 2:
        return scores[0], scores[1]
    return (None, scores) if are_partitions else (scores, None)


def backward(
    gpu: Gpu,
    sweep: _Sweep,
    emissions: Array,
    lod: LoD,
    chain: Chain,
    tags: Array,
    scores: Array,
    messages: Array,
    weights: Array = None,
    for_chain: bool = True,
    is_normalised: bool = False,  # whether the forward sweep took each row's largest sum out too
) -> tuple[Array, Array]:
    rows, width = emissions.shape
    dtype = chain.transitions.dtype
    messages = gpu.contiguous(messages)
    emissions = _shifted(gpu, emissions, chain, messages, is_normalised)
    weights = None if weights is None else gpu.contiguous(weights, dtype)
    d_emissions, notes = gpu.empty((rows, width), dtype), gpu.empty((rows, 2), dtype)
    sweep(emissions, lod, chain, Outputs(messages=d_emissions, reversed=1))

    sums = emissions, messages, wide_tags(gpu, tags), rows, width, d_emissions, notes
    lanes = _lanes_per_row(width)
    by_sequence = gpu.worklist(lod), len(lod.lengths), gpu.contiguous(scores), weights
    marginals = _gradients_kernel("crf_marginals", emissions, chain)
    gpu.launch(marginals, ceil_div(rows * lanes, _THREADS), _THREADS, *sums, *by_sequence, lanes)
    if not for_chain:
        return d_emissions, None

    tiles = ceil_div(width, _TILE_TAGS) ** 2
    shares = min(ceil_div(rows, _COUNT_ROWS), ceil_div(2 * gpu.limits.sms, tiles))
    partial, d_chain = gpu.empty((shares, width + 2, width), np.float64), gpu.empty((width + 2, width), dtype)
    count, total = (_gradients_kernel(name, emissions, chain) for name in ("crf_count", "crf_total"))
    gpu.launch(count, shares * tiles, _THREADS, *sums, chain.transitions, shares, partial)
    gpu.launch(total, ceil_div(d_chain.size, WARP), _THREADS, partial, shares, d_chain.size, d_chain)
    return d_emissions, d_chain


def _shifted(gpu: Gpu, emissions: Array, chain: Chain, messages: Array, is_normalised: bool) -> Array:
    """The emissions minus their rows' shifts, as in reference.py."""
    rows, width = emissions.shape
    shifted = gpu.empty(emissions.shape, chain.transitions.dtype)
    subtract = _gradients_kernel("crf_shift", emissions, chain)
    lanes = _lanes_per_row(width)
    blocks = ceil_div(rows * lanes, _THREADS)
    given = gpu.contiguous(emissions), messages, rows, width
    gpu.launch(subtract, blocks, _THREADS, *given, lanes, is_normalised, shifted)
    return shifted


def _lanes_per_row(width: int) -> int:
    return min(power_of_two_from(width), WARP)


def _resident_refuses(problem: Problem) -> str | None:
    return None if problem.tags <= _BUCKETS[-1] else f"the transitions of {problem.tags} tags do not fit in registers"


def _resident(problem: Problem, best_path: bool) -> _Sweep:
    gpu = problem.device
    bucket = next(size for size in _BUCKETS if size >= problem.tags)
    team = 2 * bucket if bucket >= WARP else power_of_two_from(bucket)
    threads = max(team, WARP)
    resident = _sweep_kernel("crf_resident", problem, best_path, TAGS=bucket, TEAM=team, THREADS=threads)
    gpu.load(resident)  # the first call may have lengths that another kernel takes

    def sweep(emissions: Array, lod: LoD, chain: Chain, outputs: Outputs) -> None:
        count = len(lod.lengths)
        blocks = min(ceil_div(count * team, threads), gpu.limits.sms * (1024 // threads))
        arguments = emissions, gpu.worklist(lod), count, problem.tags, *chain, *outputs
        gpu.launch(resident, blocks, threads, *arguments)

    return sweep


def _tiled(problem: Problem, best_path: bool) -> _Sweep:
    gpu = problem.device
    pitch = rounded_up(problem.tags, _TILE_TAGS)
    tiled = _sweep_kernel("crf_tiled", problem, best_path, THREADS=_THREADS, THIN=_THIN)

    def sweep(emissions: Array, lod: LoD, chain: Chain, outputs: Outputs) -> None:
        count = len(lod.lengths)
        wave = min(count, _WAVE)
        blocks = min(ceil_div(wave, _THIN) * pitch // WARP, gpu.limits.sms)
        scratch = gpu.empty((pitch + 2 * wave, pitch), problem.score_dtype), gpu.zeros(4 + 5 * wave, np.int64)
        arguments = emissions, gpu.worklist(lod), count, problem.tags, *chain, *outputs, wave, pitch, *scratch
        gpu.launch(tiled, blocks, _THREADS, *arguments, cooperative=True)

    return sweep


def _sweep_kernel(file: str, problem: Problem, best_path: bool, **macros: int) -> Kernel:
    return chain_kernel(
        file,
        EMISSION=problem.emission_dtype,
        SCORE=problem.score_dtype,
        BEST_PATH=best_path,
        POINTER=pointer_dtype(problem.tags if best_path else 1),
        **macros,
    )


def _gradients_kernel(function: str, emissions: Array, chain: Chain) -> Kernel:
    dtypes = {"EMISSION": emissions.dtype, "SCORE": chain.transitions.dtype}
    return chain_kernel("crf_gradients", function, **dtypes, THREADS=_THREADS, TILE=_TILE_TAGS)


def wide_tags(gpu: Gpu, tags: Array) -> Array:
    return None if tags is None else gpu.contiguous(tags, np.int64)
