"""The best paths, on NumPy. A state is `tag * n + rank`: one of the `n` best paths that end in a tag."""

from typing import NamedTuple

import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops.crf.chain import Chain, pointer_dtype
from cuseq._ops.crf.levels import MODEST, ORDINARY, without_levels
from cuseq._ops.crf.reference_walk import Stretch, groups, mark_undefined, shifts_beyond, stretches, with_ends


class _Running(NamedTuple):
    """The search so far. Each array has an entry for each sequence."""

    best: Array  # the score of each state
    totals: Array  # of the shifts
    limits: Array

    def first(self, count: int) -> "_Running":
        return _Running(*(array[:count] for array in self))

    def reach(self, arrived: Array, emitted: Array) -> None:
        """Take in a row, and rebase it if that is due."""
        np.add(arrived, emitted, out=self.best)
        shifts = shifts_beyond(self.limits, self.best)
        if shifts is not None:
            np.add(arrived, emitted - shifts[:, None], out=self.best)
            self.totals[:] += shifts
            self.limits[shifts != 0] = MODEST


def viterbi(emissions: Array, lod: LoD, chain: Chain) -> tuple[Array, Array]:
    scores, paths = nbest(emissions, lod, chain, 1)
    return scores.reshape(-1), paths.reshape(-1)


@np.errstate(invalid="ignore", over="ignore")
def nbest(emissions: Array, lod: LoD, chain: Chain, n: int) -> tuple[Array, Array]:
    chain, levels = without_levels(with_ends(chain))
    tags = emissions.shape[1]
    scores = np.full((len(lod.lengths), n), -np.inf)
    scores[:, 0] = 0  # an empty sequence has one path
    is_missing = np.zeros(scores.shape, bool)
    paths = np.empty((len(emissions), n), np.int32)
    arrivals = np.ascontiguousarray(chain.transitions.T)
    for group in groups(lod, tags * max(tags, n)):
        origins = lod.offsets[group]
        walk = stretches(lod.lengths[group], tags * n)
        (best, totals, _), pointers = _search(emissions, origins, walk, arrivals, chain.start, n)
        best += chain.end.repeat(n)
        states = best.argmax(axis=1)[:, None] if n == 1 else np.argsort(-best, kind="stable")[:, :n].copy()
        rests = np.take_along_axis(best, states, axis=1)
        totals += levels.of_paths(lod.lengths[group])
        scores[group] = np.where(rests == np.inf, np.nan, totals[:, None] + rests)
        is_missing[group] = rests == -np.inf
        _trace_back(states, pointers, origins, walk, paths)
    if n > 1:
        paths //= n
    mark_undefined(scores, emissions, lod, chain)
    is_missing |= np.isnan(scores)
    if is_missing.any():
        paths[is_missing.repeat(lod.lengths, axis=0)] = -1
    return scores.astype(arrivals.dtype), paths


def _search(
    emissions: Array, origins: Integers, walk: list[Stretch], arrivals: Array, start: Array, n: int
) -> tuple[_Running, list[Array]]:
    """A group's search at its last rows, and the back-pointers of each stretch."""
    count, tags, dtype = len(origins), len(arrivals), arrivals.dtype
    running = _Running(np.empty((count, tags * n), dtype), np.zeros(count), np.full(count, ORDINARY, dtype))
    entries = np.full(tags * n, -np.inf, dtype)
    entries[::n] = start
    running.reach(entries, emissions[origins].astype(dtype, copy=False).repeat(n, axis=1))
    pointers = []
    candidates = np.empty((count, tags, tags), dtype)
    advance = _advance if n == 1 else _advance_lists
    for stretch in walk:
        emitted = emissions[stretch.rows(origins)].astype(dtype, copy=False)
        came_from = advance(running.first(stretch.running), arrivals, emitted, candidates[: stretch.running])
        pointers.append(came_from.astype(pointer_dtype(tags * n)))
    return running, pointers


def _advance(running: _Running, arrivals: Array, emitted: Array, candidates: Array) -> Integers:
    """Advance through the steps of `emitted`, and return their back-pointers."""
    best = running.best
    came_from = np.empty(emitted.shape, np.intp)
    firsts = np.arange(0, candidates.size, len(arrivals)).reshape(best.shape)
    owners = firsts // arrivals.size
    tables = candidates.reshape(len(best), -1)
    flat = candidates.reshape(-1)
    transitions = arrivals.reshape(1, -1)
    for pointers, emission in zip(came_from, emitted, strict=True):
        # Copying and then adding whole tables beats a broadcast sum, whose inner loops cover one short row each.
        best.take(owners, axis=0, out=candidates, mode="clip")
        tables += transitions
        candidates.argmax(axis=2, out=pointers)
        running.reach(flat[firsts + pointers], emission)
    return came_from


def _advance_lists(running: _Running, arrivals: Array, emitted: Array, candidates: Array) -> Integers:
    """`_advance` with several paths for each tag: each tag merges the sorted lists of the previous row's tags."""
    steps, count, tags = emitted.shape
    lists = running.best.reshape(count, tags, -1)
    arrived = np.empty_like(lists)
    n = lists.shape[2]
    came_from = np.empty((steps, count, tags, n), np.intp)
    before = np.full((count, tags, n + 1), -np.inf, lists.dtype)
    sequence, tag = np.ogrid[:count, :tags]
    for pointers, emission in zip(came_from, emitted, strict=True):
        before[:, :, :n] = lists
        np.add(lists[:, None, :, 0].copy(), arrivals, out=candidates)
        taken = np.zeros(candidates.shape, pointer_dtype(n + 1))
        for rank in range(n):
            source = candidates.argmax(axis=2)
            head = sequence, tag, source
            position = taken[head]
            arrived[:, :, rank] = candidates[head]
            pointers[:, :, rank] = source * n + position
            taken[head] = position + 1
            candidates[head] = before[sequence, source, position + 1] + arrivals[tag, source]
        running.reach(arrived.reshape(count, -1), emission.repeat(n, axis=1))
    return came_from.reshape(steps, count, -1)


def _trace_back(states: Integers, pointers: list[Array], origins: Integers, walk: list[Stretch], paths: Array) -> None:
    for stretch, came_from in zip(reversed(walk), reversed(pointers), strict=True):
        # If one index covers the states of all the sequences, each step back is a single look-up.
        firsts = np.arange(0, came_from[0].size, came_from.shape[2])[:, None]
        visited = [states[: stretch.running] + firsts]
        for links in (came_from + firsts).reshape(len(came_from), -1)[::-1]:
            visited.append(links[visited[-1]])
        found = np.array(visited[::-1]) - firsts
        states[: stretch.running], paths[stretch.rows(origins)] = found[0], found[1:]
    paths[origins] = states
