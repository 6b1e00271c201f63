"""What both devices mean by a linear chain."""

from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array

# Every so many rows, Viterbi moves its largest running score into a float64 total. The sums do so at every row.
REBASE_ROWS = 2048


class Chain(NamedTuple):
    """A model's scores, on the emissions' device and in the dtype of the results: float32 or float64."""

    transitions: Array  # (from, to)
    start: Array = None
    end: Array = None


def pointer_dtype(choices: int) -> np.dtype[Any]:
    """The narrowest integer for a back-pointer."""
    return np.min_scalar_type(choices - 1)
