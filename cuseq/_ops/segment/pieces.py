"""Cutting sequences into pieces of bounded size, so that no warp is left alone with a long one."""

from typing import NamedTuple

import numpy as np

from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD, derived, longest_of


class Tier(NamedTuple):
    """The items of the lowest tier are rows, and those of each other tier are the pieces of the one below."""

    edges: Integers  # piece `i` is items `edges[i]:edges[i + 1]`
    pieces: int
    items: int
    longest: int


def tiers_of(lod: LoD, size: int) -> list[Tier]:
    """Tiers of pieces of up to `size` items, lowest first. The highest has one piece for each sequence."""
    return derived(lod, ("tiers", size), lambda: _cut(lod, size))


def all_edges(lod: LoD, size: int) -> Integers:
    """The offsets, and then the edges of every tier."""
    return np.concatenate([lod.offsets, *(tier.edges for tier in tiers_of(lod, size))])


def _cut(lod: LoD, size: int) -> list[Tier]:
    items, longest = int(lod.offsets[-1]), longest_of(lod)
    if longest <= size:
        return [Tier(lod.offsets, len(lod.lengths), items, longest)]
    *_, owners, edges = lod.windows(size).levels
    return [Tier(edges, len(edges) - 1, items, size), *_cut(LoD(owners), size)]
