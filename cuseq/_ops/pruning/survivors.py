"""What every implementation of pruning takes and gives.

A label survives if its log-probability is finite and reaches the floor. Where none does, the first of the best
survives. A row with no survivor cannot be normalised: it has NaN or `+inf`, or only `-inf`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuseq._device import Array, Device
from cuseq._layout.integers import Integers, ranges
from cuseq._layout.lod import LoD
from cuseq._ops.ctc.lattice import pitched

SUM_TOLERANCE = 5e-3  # probabilities that were rounded to bfloat16 sum to within this of 1


class Survivors(NamedTuple):
    """A survivor's log-probability is its gap less its row's log-sum. Only the gap decides between paths."""

    offsets: Integers  # of each row's survivors
    labels: NDArray[np.int32]  # ascending in each row
    gaps: NDArray[np.float64]  # a survivor's score less the best of its row
    log_sums: Array  # of each row: the log-sum-exp of the gaps of all its labels
    are_probabilities: NDArray[np.bool_]  # of each row: whether it has no negative score, and sums to 1


def entries_and_starts(device: Device, scores: Array, lod: LoD) -> tuple[Array, Integers | None]:
    """A contiguous array of the scores, and on the host where each row starts in it. Flat rows need no starts."""
    entries, sequence_pitch, row_pitch = pitched(device, scores)
    if scores.ndim == 2 or not scores.size:
        return entries, None
    return entries, ranges(np.arange(len(lod.lengths)) * sequence_pitch, lod.lengths, row_pitch)
