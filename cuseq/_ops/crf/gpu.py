"""Launch shapes for the chain kernels."""

from typing import Any

import numpy as np

from cuseq._device import Array, Gpu, Kernel, kernel, log_choice
from cuseq._layout.lod import LoD
from cuseq._ops.crf.chain import REBASE_ROWS, Chain, pointer_dtype

_WARP = 32
_THREADS = 256
_BUCKETS = (4, 8, 12, 16, 32, 48, 64, 96, 128)  # of crf_resident.cu
_WAVE = 1024  # sequences that crf_tiled.cu has under way at once
_THIN_TILE = 4, 32  # its smallest tile, in sequences and tags
_TILE_TAGS = 64  # of its widest tile, and of crf_count's
_COUNT_ROWS = 64  # the fewest that are worth a block of crf_count
_LIST_ENTRIES = 1 << 24  # the most scratch for viterbi_nbest.cu, unless one block needs more


def viterbi(gpu: Gpu, emissions: Array, lod: LoD, chain: Chain) -> tuple[Array, Array]:
    rows, width = emissions.shape
    scores, paths = gpu.empty(len(lod.lengths), chain.transitions.dtype), gpu.empty(rows, np.int32)
    # The backtrace reads whole words of 16 bytes.
    pointers = gpu.empty(rows * width + 15, pointer_dtype(width))
    _sweep(gpu, "viterbi", gpu.contiguous(emissions), lod, _packed(gpu, chain), (scores, paths, pointers, None, False))
    return scores, paths


def nbest(gpu: Gpu, emissions: Array, lod: LoD, chain: Chain, n: int) -> tuple[Array, Array]:
    (rows, width), count, dtype = emissions.shape, len(lod.lengths), chain.transitions.dtype
    blocks = min(count, 8 * gpu.limits.processors, max(_LIST_ENTRIES // (2 * n * width), 1))
    scores, paths = gpu.empty((count, n), dtype), gpu.empty((rows, n), np.int32)
    pointers, lists = gpu.empty((rows, width, n), pointer_dtype(width * n)), gpu.empty((blocks, 2, width, n), dtype)
    log_choice("viterbi_nbest", "viterbi_nbest", "it takes every size")
    search = _kernel("viterbi_nbest", None, emissions, chain, POINTER=pointers.dtype, REBASE_ROWS=REBASE_ROWS)
    threads = min(width * _WARP, 2 * _THREADS)
    batch = gpu.contiguous(emissions), gpu.schedule(lod), count, width, *_packed(gpu, chain)
    gpu.launch(search, blocks, threads, *batch, n, scores, paths, pointers, lists)
    return scores, paths


def forward(gpu: Gpu, emissions: Array, lod: LoD, chain: Chain, tags: Array, keep: bool = True) -> tuple[Array, Array]:
    (rows, width), count, dtype = emissions.shape, len(lod.lengths), chain.transitions.dtype
    emissions, chain = gpu.contiguous(emissions), _packed(gpu, chain)
    partitions, scores = gpu.empty(count, np.float64), gpu.empty(count, dtype)
    messages = gpu.empty((rows, width + 1), dtype) if keep else None
    _sweep(gpu, "crf", emissions, lod, chain, (partitions, None, None, messages, False))
    batch = emissions, gpu.schedule(lod), count, width, *chain, _wide_tags(gpu, tags)
    score = _kernel("crf_gradients", "crf_score", emissions, chain)
    gpu.launch(score, -(-count * _WARP // _THREADS), _THREADS, *batch, partitions, scores)
    return scores, messages


def backward(
    gpu: Gpu,
    emissions: Array,
    lod: LoD,
    chain: Chain,
    tags: Array,
    scores: Array,
    messages: Array,
    weights: Array = None,
    for_chain: bool = True,
) -> tuple[Array, Array]:
    (rows, width), dtype = emissions.shape, chain.transitions.dtype
    emissions, chain = gpu.contiguous(emissions), _packed(gpu, chain)
    weights = None if weights is None else gpu.contiguous(weights, dtype)
    d_emissions, notes = gpu.empty((rows, width), dtype), gpu.empty((rows, 2), dtype)
    _sweep(gpu, "crf", emissions, lod, chain, (None, None, None, d_emissions, True))

    sums = emissions, gpu.contiguous(messages), _wide_tags(gpu, tags), rows, width, d_emissions, notes
    lanes = min(1 << (width - 1).bit_length(), _WARP)
    by_sequence = gpu.schedule(lod), len(lod.lengths), gpu.contiguous(scores), weights
    marginals = _kernel("crf_gradients", "crf_marginals", emissions, chain)
    gpu.launch(marginals, -(-rows * lanes // _THREADS), _THREADS, *sums, *by_sequence, lanes)
    if not for_chain:
        return d_emissions, None

    tiles = (-(-width // _TILE_TAGS)) ** 2
    shares = min(-(-rows // _COUNT_ROWS), -(-2 * gpu.limits.processors // tiles))
    partial, d_chain = gpu.empty((shares, width + 2, width), np.float64), gpu.empty((width + 2, width), dtype)
    count, total = (_kernel("crf_gradients", name, emissions, chain) for name in ("crf_count", "crf_total"))
    gpu.launch(count, shares * tiles, _THREADS, *sums, chain.transitions, shares, partial)
    gpu.launch(total, -(-d_chain.size // _WARP), _THREADS, partial, shares, d_chain.size, d_chain)
    return d_emissions, d_chain


def describe() -> dict[str, str]:
    """What each kernel serves, on any GPU."""
    return {
        "crf_resident": f"Viterbi and CRF, up to {_BUCKETS[-1]} tags",
        "crf_tiled": f"Viterbi and CRF, above {_BUCKETS[-1]} tags",
    }


def _sweep(gpu: Gpu, operation: str, emissions: Array, lod: LoD, chain: Chain, outputs: tuple[Any, ...]) -> None:
    """Choose and launch the kernel that walks the sequences: for the best path, or for the sum of all."""
    width, count, processors = emissions.shape[1], len(lod.lengths), gpu.limits.processors
    best = operation == "viterbi"
    macros = {
        "BEST_PATH": best,
        "REBASE_ROWS": REBASE_ROWS if best else 1,
        "POINTER": pointer_dtype(width if best else 1),
    }
    arguments = emissions, gpu.schedule(lod), count, width, *chain, *outputs
    if width <= _BUCKETS[-1]:
        log_choice(operation, "crf_resident", f"the transitions of {width} tags fit in registers")
        bucket = next(size for size in _BUCKETS if size >= width)
        team = 2 * bucket if bucket >= _WARP else 1 << (bucket - 1).bit_length()
        threads = max(team, _WARP)
        blocks = min(-(-count * team // threads), processors * (1024 // threads))
        resident = _kernel("crf_resident", None, emissions, chain, TAGS=bucket, TEAM=team, **macros)
        gpu.launch(resident, blocks, threads, *arguments)
        return
    log_choice(operation, "crf_tiled", f"the transitions of {width} tags do not fit in registers")
    pitch, wave = -(-width // _TILE_TAGS) * _TILE_TAGS, min(count, _WAVE)
    blocks = min(-(-wave // _THIN_TILE[0]) * pitch // _THIN_TILE[1], processors)
    scratch = gpu.empty((pitch + 2 * wave, pitch), chain.transitions.dtype), gpu.zeros(2 + 3 * wave, np.int64)
    tiled = _kernel("crf_tiled", None, emissions, chain, **macros)
    gpu.launch(tiled, blocks, _THREADS, *arguments, wave, pitch, *scratch, cooperative=True)


def _kernel(file: str, function: str | None, emissions: Array, chain: Chain, **macros: Any) -> Kernel:
    return kernel(file, function, EMISSION=emissions.dtype, SCORE=chain.transitions.dtype, **macros)


def _packed(gpu: Gpu, chain: Chain) -> Chain:
    return Chain(*(None if part is None else gpu.contiguous(part) for part in chain))


def _wide_tags(gpu: Gpu, tags: Array) -> Array:
    return None if tags is None else gpu.contiguous(tags, np.int64)
