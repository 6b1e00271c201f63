"""Filling packs of a fixed capacity.

The work is done on the histogram of lengths: find one good pack, and repeat it for as long as its lengths last. So the
Python loops grow with the number of distinct lengths, not of sequences.
"""

from bisect import bisect_right
from dataclasses import dataclass, field

import numpy as np

from cuseq._layout.integers import Integers, longest_first, offsets_of, ranges

# Other methods are tried only while the packs number more than the fewest possible by one in this many.
_CLOSE_ENOUGH = 1000
# `_exact_triples` takes time in proportion to the square of the capacity.
_MOST_CAPACITY_FOR_TRIPLES = 4096


@dataclass
class _Patterns:
    """Pattern `p` makes `repeats[p]` packs of `widths[p]` sequences, whose lengths are the next in `lengths`."""

    repeats: list[int] = field(default_factory=list)
    widths: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)

    def extend(self, repeats: list[int], widths: list[int], lengths: list[int]) -> None:
        self.repeats += repeats
        self.widths += widths
        self.lengths += lengths


def packed(lengths: Integers, capacity: int, most: int) -> tuple[Integers, Integers]:
    """The sequences of each pack, laid end to end, and how many each pack has: `most` or fewer."""
    patterns = _best_patterns(*np.unique(lengths, return_counts=True), capacity, most)
    repeats, widths = np.array(patterns.repeats, np.int64), np.array(patterns.widths, np.int64)
    # A slot is one place in a pattern. Taken longest first, the slots use up the sequences in that same order.
    slots = longest_first(np.array(patterns.lengths, np.int64))
    pattern = np.repeat(np.arange(len(widths)), widths)[slots]
    uses = repeats[pattern]
    places = ranges(0, uses)
    places *= np.repeat(widths[pattern], uses)
    places += np.repeat(ranges(offsets_of(repeats * widths)[:-1], widths)[slots], uses)
    numbers = np.empty(len(lengths), np.int64)
    numbers[places] = longest_first(lengths)
    return numbers, np.repeat(widths, repeats)


def _best_patterns(lengths: Integers, counts: Integers, capacity: int, most: int) -> _Patterns:
    best = _first_fit(lengths, counts, capacity, most, 0)
    if most < 3 or max(best.widths, default=0) < most:
        return best
    # The cap on sequences has left packs of short ones half empty, so spend the short ones sooner.
    fewest = max(-(-int(lengths @ counts) // capacity), -(-int(counts.sum()) // most))
    enough = fewest + fewest // _CLOSE_ENOUGH
    for shortest in sorted({1, (most - 1) // 2, most - 2}):
        if _packs(best) > enough:
            best = min(best, _first_fit(lengths, counts, capacity, most, shortest), key=_packs)
    if _packs(best) > enough and capacity <= _MOST_CAPACITY_FOR_TRIPLES:
        triples, left = _exact_triples(lengths, counts, capacity)
        for shortest in (0, 1):
            rest = _first_fit(lengths[left > 0], left[left > 0], capacity, most, shortest)
            rest.extend(triples.repeats, triples.widths, triples.lengths)
            best = min(best, rest, key=_packs)
    return best


def _packs(patterns: _Patterns) -> int:
    return sum(patterns.repeats)


def _first_fit(ascending: Integers, counts: Integers, capacity: int, most: int, shortest: int) -> _Patterns:
    """Packs of the longest sequence, up to `shortest` of the shortest, and then always the longest that fits."""
    # Kinds of sequence are numbered from 1. `below[k]` leads towards the longest kind left, of `k` and shorter ones.
    lengths, left = [0, *ascending.tolist()], [0, *counts.tolist()]
    below, patterns = list(range(len(lengths))), _Patterns()

    def remaining(kind: int) -> int:
        while below[kind] != kind:
            below[kind] = below[below[kind]]
            kind = below[kind]
        return kind

    top, bottom = len(lengths) - 1, 1
    while top := remaining(top):
        taken, room, places = {top: 1}, capacity - lengths[top], most - 1
        while not left[bottom]:
            bottom += 1
        kind = bottom
        # A short one goes in only if the other places can still fill the pack.
        while places > max(1, most - 1 - shortest) and kind <= top:
            if left[kind] == taken.get(kind, 0):
                kind += 1
            elif 2 * lengths[kind] <= room <= lengths[kind] + (places - 1) * lengths[top]:
                taken[kind], room, places = taken.get(kind, 0) + 1, room - lengths[kind], places - 1
            else:
                break
        kind = top + 1
        while places and (kind := remaining(bisect_right(lengths, room, 1, kind) - 1)):
            before, length = taken.get(kind, 0), lengths[kind]
            if copies := min(left[kind] - before, places, room // length if length else places):
                taken[kind], room, places = before + copies, room - copies * length, places - copies
        repeats = min([left[kind] // copies for kind, copies in taken.items()])
        patterns.repeats.append(repeats)
        patterns.widths.append(most - places)
        for kind, copies in taken.items():
            patterns.lengths += [lengths[kind]] * copies
            left[kind] -= repeats * copies
            if not left[kind]:
                below[kind] = kind - 1
    return patterns


def _exact_triples(lengths: Integers, counts: Integers, capacity: int) -> tuple[_Patterns, Integers]:
    """Full packs of three, and the counts that are left. Each long length draws on all the pairs that complete it, by
    how common they are, so that no short length runs out early, and only then on the one length that completes it."""
    left, patterns = np.zeros(capacity + 1, np.int64), _Patterns()
    left[lengths] = counts
    for longest in lengths[lengths > capacity // 3][::-1].tolist():
        room = capacity - longest
        short = np.arange(max(1, room - longest + 1), (room + 1) // 2)
        middle = room - short
        odds = left[short] * left[middle]
        shares = np.diff((offsets_of(odds) / max(odds.sum(), 1) * left[longest]).astype(np.int64))
        repeats = np.minimum(shares, np.minimum(left[short], left[middle]))
        short, middle, repeats = short[repeats > 0], middle[repeats > 0], repeats[repeats > 0]
        left[short] -= repeats
        left[middle] -= repeats
        left[longest] -= repeats.sum()
        triples = np.column_stack([np.full(len(short), longest), middle, short])
        patterns.extend(repeats.tolist(), [3] * len(repeats), triples.ravel().tolist())
        if room < longest and (pairs := int(min(left[longest], left[room]))):
            left[[longest, room]] -= pairs
            patterns.extend([pairs], [2], [longest, room])
    return patterns, left[lengths]
