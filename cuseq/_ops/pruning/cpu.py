"""Pruning on the compiled kernels. Half precision is widened to float32."""

from collections.abc import Callable

import numpy as np

from cuseq._device import CPU, Array, threads
from cuseq._device.dtypes import accumulator
from cuseq._layout.lod import LoD
from cuseq._ops.compiled import not_built, readable
from cuseq._ops.pruning.survivors import SUM_TOLERANCE, Survivors, entries_and_starts
from cuseq._ops.table import ArrayProblem, Implementation


def _prepare(problem: ArrayProblem) -> Callable[..., Survivors]:
    dtype = accumulator(problem.dtype)
    count_survivors = getattr(CPU.kernels, f"count_survivors_{dtype}")
    gather_survivors = getattr(CPU.kernels, f"gather_survivors_{dtype}")

    def prune(scores: Array, lod: LoD, floor: float) -> Survivors:
        count = int(lod.offsets[-1])
        entries, starts = entries_and_starts(CPU, scores, lod)
        rows = readable(entries, dtype), starts, count, scores.shape[-1], floor
        offsets = np.zeros(count + 1, np.int64)
        best_labels = np.empty(count, np.int32)
        log_sums = np.empty(count, dtype)
        are_probabilities = np.empty(count, bool)
        count_survivors(rows, SUM_TOLERANCE, offsets[1:], best_labels, log_sums, are_probabilities, threads.allowed())

        np.add.accumulate(offsets, out=offsets)
        labels, gaps = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float64)
        gather_survivors(rows, offsets, best_labels, log_sums, labels, gaps, threads.allowed())
        return Survivors(offsets, labels, gaps, log_sums, are_probabilities)

    return prune


PRUNE = Implementation("pruning_cpu", not_built, _prepare)
