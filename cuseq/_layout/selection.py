"""The offsets of some of a batch's sequences, or of several batches joined."""

from collections.abc import Sequence

import numpy as np

from cuseq._layout.integers import Integers, ranges
from cuseq._layout.lod import LoD


def take_sequences(lod: LoD, numbers: Integers) -> tuple[LoD, Integers]:
    """The offsets of the outermost sequences with these numbers, and the source of each of their rows."""
    lengths = []
    for offsets in lod.levels:
        lengths.append(offsets[numbers + 1] - offsets[numbers])
        numbers = ranges(offsets[numbers], lengths[-1])
    return LoD.from_lengths(*lengths), numbers


def join_sequences(lods: Sequence[LoD]) -> LoD:
    """The offsets of several batches, one after another."""
    depths = [len(lod.levels) for lod in lods]
    if len(set(depths)) > 1:
        raise ValueError(f"cannot join batches with different numbers of levels: {depths}")
    by_level = zip(*(lod.levels for lod in lods), strict=True)
    return LoD.from_lengths(*(np.concatenate([np.diff(offsets) for offsets in level]) for level in by_level))
