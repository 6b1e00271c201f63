"""How the NumPy code iterates over a batch: sequences of similar length together, in pieces that fit the cache."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import Integers, longest_first
from cuseq._layout.lod import LoD
from cuseq._ops.crf.chain import Chain

PIECE = 1 << 17  # entries of a temporary array


class Stretch(NamedTuple):
    """Steps that the first `running` sequences of a group all take."""

    begin: int
    end: int
    running: int

    def rows(self, origins: Integers, direction: int = 1) -> Integers:
        """(steps, running): the rows of these steps, for sequences whose step 0 is at `origins`."""
        return origins[: self.running] + direction * np.arange(self.begin, self.end)[:, None]


def groups(lod: LoD, entries_each: int) -> Iterator[Integers]:
    """The indices of the non-empty sequences, longest first, in groups that each fill a piece."""
    order = longest_first(lod.lengths)[: np.count_nonzero(lod.lengths)]
    size = max(PIECE // entries_each, 1)
    return (order[at : at + size] for at in range(0, len(order), size))


def stretches(lengths: Integers, width: int) -> list[Stretch]:
    """Every step but step 0 of a group with these lengths."""
    ends, counts = np.unique(lengths, return_counts=True)
    found = []
    begin = 1
    running = len(lengths)
    for end, count in zip(ends.tolist(), counts.tolist(), strict=True):
        most = max(PIECE // (width * running), 1)
        while begin < end:
            found.append(Stretch(begin, min(begin + most, end), running))
            begin = found[-1].end
        running -= count
    return found


def with_ends(chain: Chain) -> Chain:
    """The chain with zeros for a missing start or end."""
    zeros = np.zeros(len(chain.transitions), chain.transitions.dtype)
    return Chain(*(zeros if part is None else part for part in chain))


def mark_undefined(scores: Array, emissions: Array, lod: LoD, chain: Chain) -> None:
    """Set to NaN the score of each sequence that has a NaN or +inf in its rows or in the chain."""
    if not all(part.max() < np.inf for part in chain):
        scores[lod.lengths > 0] = np.nan
    elif emissions.size and not emissions.max() < np.inf:
        rows = np.flatnonzero(~(emissions.max(axis=1) < np.inf))
        scores[lod.offsets.searchsorted(rows, side="right") - 1] = np.nan


def shifts_beyond(limits: Any, scores: Array) -> Array:
    """Each row's largest score if that is finite and beyond its limit, or else 0. None stands for all zeros."""
    tops = scores.max(axis=1)
    is_large = np.abs(tops) > limits
    return np.where(is_large & np.isfinite(tops), tops, 0) if np.count_nonzero(is_large) else None
