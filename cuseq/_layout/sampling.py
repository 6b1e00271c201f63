"""Cutting an epoch into steps, each with one batch for every rank.

Samples of nearly the same length form a class, and are interchangeable. The batches are planned once, as slots for such
samples. An epoch only draws which sample fills which slot, and the order of the steps, so every epoch has the same
number of steps.
"""

import heapq
from bisect import bisect_left

import numpy as np

from cuseq._layout.balancing import greedy
from cuseq._layout.integers import Integers, ceil_div, longest_first, offsets_of, ranges, rounded_up

_CLASSES_PER_OCTAVE = 64
# The search for the fewest steps stops within 1 / _CLOSE_ENOUGH of them.
_CLOSE_ENOUGH = 200


# The pickle of a subclass of the sampler, or of any sampler of 0.1, names this module, this class and its attributes.
class Schedule:
    """The batches of all ranks. A batch is empty only if there are too few samples to fill them all."""

    def __init__(self, lengths: Integers, budget: int, ranks: int, padded: bool) -> None:
        self._classes = _classes(lengths)
        sizes = _slot_sizes(lengths, self._classes)
        self._slots, counts, work = (_padded_batches if padded else _unpadded_batches)(sizes, budget, ranks)
        self._offsets = offsets_of(counts)
        self.has_empty_batches = not counts.all()
        # Batches with similar work share a step, and the rank that gets the most work alternates.
        self.steps = np.lexsort((-counts, -work)).reshape(-1, ranks)
        self.steps[1::2] = self.steps[1::2, ::-1]

    def draw(self, generator: np.random.Generator, rank: int) -> tuple[Integers, Integers]:
        """One rank's samples for an epoch, step after step, and the offsets of its batches."""
        samples = generator.permutation(len(self._classes))
        samples = samples[longest_first(self._classes[samples])]
        batches = generator.permutation(self.steps[:, generator.permutation(self.steps.shape[1])[rank]])
        counts = self._offsets[batches + 1] - self._offsets[batches]
        return samples[self._slots[ranges(self._offsets[batches], counts)]], offsets_of(counts)


def _classes(lengths: Integers) -> Integers:
    """Each length's class: an id that rises with the length, and is shared only by lengths that are within 1/64."""
    fractions, octaves = np.frexp(lengths)
    return ((octaves + 2 * fractions) * _CLASSES_PER_OCTAVE).astype(np.int64)


def _slot_sizes(lengths: Integers, classes: Integers) -> Integers:
    """A slot for each sample, largest first. Its size is the longest length in the sample's class, and at least 1."""
    counts = np.bincount(classes)
    longest = np.ones(len(counts), np.int64)
    np.maximum.at(longest, classes, lengths)
    return np.repeat(longest[::-1], counts[::-1])


def _unpadded_batches(sizes: Integers, budget: int, ranks: int) -> tuple[Integers, Integers, Integers]:
    """The slots of all batches, concatenated; each batch's number of slots; and its work. Batches mix all lengths."""

    def assigned(steps: int) -> tuple[Integers, Integers] | None:
        owners, loads = greedy(sizes, np.full(steps * ranks, len(sizes)))
        return (owners, loads) if loads.max(initial=0) <= budget else None

    fewest_batches = max(ceil_div(int(sizes.sum()), budget), int(np.count_nonzero(sizes > budget // 2)))
    steps = ceil_div(fewest_batches, ranks)
    too_few = steps - 1
    stride = steps // _CLOSE_ENOUGH + 1
    most_filled = len(sizes) // ranks
    while not (assignment := assigned(steps)):
        too_few = steps
        steps = max(min(steps + stride, most_filled), steps + 1)
        stride = 2 * stride
    while steps - too_few > steps // _CLOSE_ENOUGH + 1:
        middle = (too_few + steps) // 2
        if fewer := assigned(middle):
            steps, assignment = middle, fewer
        else:
            too_few = middle
    owners, loads = assignment
    # Sorting one number that holds both batch and slot is several times faster than a stable argsort.
    slots = np.sort(owners * len(sizes) + np.arange(len(sizes))) % max(len(sizes), 1)
    return slots, np.bincount(owners, minlength=len(loads)), loads


def _padded_batches(sizes: Integers, budget: int, ranks: int) -> tuple[Integers, Integers, Integers]:
    """Like `_unpadded_batches`, where work is samples × longest. A batch is a run of slots of similar size."""
    ends = np.flatnonzero(np.diff(sizes, append=0)) + 1

    def runs(limit: int) -> list[range]:
        """Where the batches start, as a range for each size."""
        found, start = [], 0
        for end in ends.tolist():
            if start < end:
                found.append(range(start, end, max(limit // int(sizes[start]), 1)))
                start += len(found[-1]) * found[-1].step
        return found

    batches = rounded_up(sum(map(len, runs(budget))), ranks)
    # The smallest budget that needs no more steps spreads the slack over all of them.
    limit = bisect_left(range(budget), True, key=lambda limit: sum(map(len, runs(limit))) <= batches)
    starts = [start for run in runs(limit) for start in run]
    stops = [*starts[1:], len(sizes)][: len(starts)]
    # To fill the last step, halve the batches that have the most samples.
    largest = [(start - stop, start) for start, stop in zip(starts, stops, strict=True)]
    heapq.heapify(largest)
    while len(largest) < batches:
        negated, start = heapq.heappop(largest)
        heapq.heappush(largest, (negated // 2, start))
        heapq.heappush(largest, (negated - negated // 2, start - negated // 2))
    first, counts = np.array(sorted((start, -negated) for negated, start in largest), np.int64).reshape(-1, 2).T
    return np.arange(len(sizes)), counts, counts * np.append(sizes, 0)[first]
