"""The offsets of some of a batch's sequences or levels, or of several batches joined."""

from collections.abc import Sequence

import numpy as np

from cuseq._layout.integers import Integers, ranges
from cuseq._layout.lod import LoD, check_same_offsets, derived, lod_of_valid_levels


def take_sequences(lod: LoD, indices: Integers) -> tuple[LoD, Integers]:
    """The offsets of the outermost sequences with these indices, and the indices of their rows."""
    lengths = []
    for offsets in lod.levels:
        lengths.append(offsets[indices + 1] - offsets[indices])
        indices = ranges(offsets[indices], lengths[-1])
    return LoD.from_lengths(*lengths), indices


def sliced_levels(levels: Sequence[Integers], entries: slice) -> tuple[slice, LoD]:
    """The rows and offsets of a range of outermost sequences. `entries` has a start and a stop, both in bounds."""
    restarted = []
    for offsets in levels:
        edges = offsets[entries.start : entries.stop + 1]
        entries = slice(edges.item(0), edges.item(-1))
        restarted.append(edges - entries.start)
    return entries, lod_of_valid_levels(restarted)


def join_sequences(lods: Sequence[LoD]) -> LoD:
    """The offsets of several batches, one after another."""
    depths = [len(lod.levels) for lod in lods]
    if len(set(depths)) > 1:
        raise ValueError(f"cannot join batches with different numbers of levels: {depths}")
    by_level = zip(*(lod.levels for lod in lods), strict=True)
    return LoD.from_lengths(*(np.concatenate([np.diff(offsets) for offsets in level]) for level in by_level))


def outer_levels(lod: LoD, depth: int) -> LoD:
    """The outermost `depth` levels, or all if there are no more."""
    return lod if depth >= len(lod.levels) else derived(lod, ("outer", depth), lambda: LoD(*lod.levels[:depth]))


def check_same_sequences(name: str, lod: LoD, other_name: str, other: LoD) -> None:
    """Raise if the two differ in anything but the lengths of their last level."""
    depth = len(lod.levels) - 1
    if len(lod.levels) != len(other.levels):
        check_same_offsets(name, lod, other_name, other)
    if depth:
        check_same_offsets(name, outer_levels(lod, depth), other_name, outer_levels(other, depth))
    if len(lod) != len(other):
        raise ValueError(f"{name} has {len(lod)} sequences, but {other_name} has {len(other)}")
