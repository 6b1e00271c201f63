"""The description of a linear chain that every implementation shares."""

import functools
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, Device
from cuseq._layout.lod import LoD

MOST_TAGS = 65536


class Chain(NamedTuple):
    """A model's scores, contiguous, on the emissions' device and in the dtype of the results: float32 or float64."""

    transitions: Array  # (from, to)
    start: Array = None
    end: Array = None


class Problem(NamedTuple):
    device: Any
    emission_dtype: np.dtype[Any]
    score_dtype: np.dtype[Any]
    tags: int

    @classmethod
    def of(cls, device: Device, emissions: Array, lod: LoD, chain: Chain, *_: Any) -> "Problem":
        return cls(device, emissions.dtype, chain.transitions.dtype, emissions.shape[1])


@functools.lru_cache(256)
def pointer_dtype(choices: int) -> np.dtype[Any]:
    """The narrowest integer type for a back-pointer that has this many possible values."""
    return np.min_scalar_type(choices - 1)
