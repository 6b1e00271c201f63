"""Pruning on a GPU, so that only the survivors are downloaded."""

from collections.abc import Callable

import numpy as np

from cuseq._device import WARP, Array, Gpu, kernel
from cuseq._device.dtypes import accumulator
from cuseq._layout.integers import ceil_div, offsets_of
from cuseq._layout.lod import LoD
from cuseq._ops.pruning.survivors import SUM_TOLERANCE, Survivors, entries_and_starts
from cuseq._ops.table import ArrayProblem

_THREADS = 128


def prepare(problem: ArrayProblem) -> Callable[..., Survivors]:
    gpu = problem.device
    assert isinstance(gpu, Gpu)
    dtype = accumulator(problem.dtype)
    count_survivors = kernel("pruning", "count_survivors", REAL=problem.dtype, THREADS=_THREADS)
    gather_survivors = kernel("pruning", "gather_survivors", REAL=problem.dtype, THREADS=_THREADS)

    def prune(scores: Array, lod: LoD, floor: float) -> Survivors:
        count = int(lod.offsets[-1])
        blocks = ceil_div(count * WARP, _THREADS)
        entries, starts = entries_and_starts(gpu, scores, lod)
        rows = entries, None if starts is None else gpu.upload(starts), count, scores.shape[-1], floor
        counts = gpu.empty(count, np.int32)
        log_sums = gpu.empty(count, dtype)
        are_probabilities = gpu.empty(count, bool)
        gpu.launch(count_survivors, blocks, _THREADS, *rows, SUM_TOLERANCE, counts, log_sums, are_probabilities)

        stops = counts.cumsum(dtype=np.int64)
        total = int(gpu.download(stops[-1:]).sum())
        labels, gaps = gpu.empty(total, np.int32), gpu.empty(total, dtype)
        gpu.launch(gather_survivors, blocks, _THREADS, *rows, stops, log_sums, labels, gaps)

        gaps, log_sums, labels, counts, are_probabilities = _download_together(
            gpu, gaps, log_sums, labels, counts, are_probabilities
        )
        return Survivors(offsets_of(counts), labels, gaps.astype(np.float64), log_sums, are_probabilities)

    return prune


def _download_together(gpu: Gpu, *arrays: Array) -> list[Array]:
    """Flat arrays, in one copy. The widest dtypes must come first, for all to be aligned."""
    joined = gpu.download(gpu.xp.concatenate([array.view(np.uint8) for array in arrays]))
    parts = np.split(joined, np.cumsum([array.nbytes for array in arrays[:-1]]))
    return [part.view(array.dtype) for part, array in zip(parts, arrays, strict=True)]
