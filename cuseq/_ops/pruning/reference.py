"""Pruning in NumPy."""

import numpy as np

from cuseq._device import Array
from cuseq._device.dtypes import accumulator
from cuseq._layout.integers import offsets_of
from cuseq._layout.lod import LoD
from cuseq._ops.pruning.survivors import SUM_TOLERANCE, Survivors


@np.errstate(invalid="ignore", over="ignore")
def prune(scores: Array, lod: LoD, floor: float) -> Survivors:
    if scores.ndim == 3:
        scores = scores[np.arange(scores.shape[1]) < lod.lengths[:, None]]
    scores = scores.astype(accumulator(scores.dtype), copy=False)
    gaps = scores - scores.max(axis=1, keepdims=True)
    log_sums = np.log(np.exp(gaps).sum(axis=1))

    cuts = (floor + log_sums.astype(np.float64)).astype(scores.dtype)
    survives = (gaps >= cuts[:, None]) & (gaps > -np.inf)
    survives[np.arange(len(scores)), scores.argmax(axis=1)] = ~np.isnan(log_sums)

    are_probabilities = (scores.min(axis=1) >= 0) & (np.abs(scores.sum(axis=1) - 1) <= SUM_TOLERANCE)
    labels = survives.nonzero()[1].astype(np.int32)
    offsets = offsets_of(survives.sum(axis=1))
    return Survivors(offsets, labels, gaps[survives].astype(np.float64), log_sums, are_probabilities)
