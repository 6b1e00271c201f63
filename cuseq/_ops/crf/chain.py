"""The chain that every implementation shares, and how they keep large scores from swamping differences between paths.

The *level* of the transitions, the start or the end is a large score that all their finite entries share. It is taken
out of them before anything is added.

A row's scores are `arrived + emitted`. If the largest of them is finite and beyond a limit, the row is *rebased*: that
score is its *shift*, and its scores become `arrived + (emitted - shift)`. An offset in the emissions therefore cancels
before it is added, and the running scores stay small. Levels and shifts are summed in float64.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, Device
from cuseq._layout.lod import LoD

MOST_TAGS = 65536
# Viterbi's limit until a sequence is first rebased. Up to there it adds exactly as Paddle does.
ORDINARY = 4096
# The limit otherwise, and what a level must exceed.
MODEST = 256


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


class Levels(NamedTuple):
    transitions: float
    start: float
    end: float

    def of_paths(self, lengths: Array) -> Array:
        """What the levels add to every path of these lengths, none of which is 0."""
        return (lengths - 1) * self.transitions + (self.start + self.end)


def without_levels(chain: Chain) -> tuple[Chain, Levels]:
    levels = Levels(*map(_level, chain))
    if any(levels):
        chain = Chain(*(part - level if level else part for part, level in zip(chain, levels, strict=True)))
    return chain, levels


def _level(scores: Array) -> float:
    """The finite score nearest to 0, if all are beyond `MODEST` on one side. Subtracting that costs no precision."""
    if scores is None or abs(scores.item(0)) <= MODEST:
        return 0.0
    lowest = scores.min(where=scores > -np.inf, initial=np.inf)
    nearest = min(max(float(lowest), 0.0), float(scores.max()))
    return nearest if MODEST < abs(nearest) < np.inf else 0.0
