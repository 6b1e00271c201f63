"""The best paths and the sums over all paths, in NumPy: a loop over the steps, for a group of sequences at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import Integers, longest_first
from cuseq._layout.lod import LoD
from cuseq._layout.plan import longer_than_each
from cuseq._ops.crf.chain import MODEST, ORDINARY, Chain, pointer_dtype, without_levels
from cuseq._ops.segment.reference import reduce

_MOST_ENTRIES = 1 << 17  # of a temporary array
_TRUSTED = 1e-200  # terms that underflowed are too small to matter to a sum above this


def viterbi(emissions: Array, lod: LoD, chain: Chain) -> tuple[Array, Array]:
    scores, paths = nbest(emissions, lod, chain, 1)
    return scores.reshape(-1), paths.reshape(-1)


@np.errstate(invalid="ignore", over="ignore")
def nbest(emissions: Array, lod: LoD, chain: Chain, n: int) -> tuple[Array, Array]:
    """A *state* is `tag * n + rank`: one of the `n` best paths that end in a tag."""
    chain, levels = without_levels(_with_ends(chain))
    tags, dtype = emissions.shape[1], chain.transitions.dtype
    arrivals = np.ascontiguousarray(chain.transitions.T)
    scores = np.full((len(lod.lengths), n), -np.inf)
    scores[:, 0] = 0  # an empty sequence has one path
    is_missing = np.zeros(scores.shape, bool)
    paths = np.empty((len(emissions), n), np.int32)
    pointers = np.zeros((len(emissions), tags * n), pointer_dtype(tags * n))
    for group, counts in _groups(lod, tags * max(tags, n)):
        firsts = lod.offsets[group]
        best = np.full((len(group), tags, n), -np.inf, dtype)
        best[:, :, 0] = chain.start
        totals, limits = np.zeros(len(group)), np.full(len(group), ORDINARY, dtype)
        for step, running in enumerate(counts):
            rows, arrived = firsts[:running] + step, best[:running]
            if step:
                arrived, pointers[rows] = _best_arrivals(arrived, arrivals)
            emitted = emissions[rows].astype(dtype, copy=False)
            shifts = _shifts(arrived[:, :, 0] + emitted, limits[:running])
            if shifts.any():
                emitted = emitted - shifts[:, None]
                totals[:running] += shifts
                limits[:running][shifts != 0] = MODEST
            best[:running] = arrived + emitted[:, :, None]

        ends = (best + chain.end[:, None]).reshape(len(group), -1)
        states = ends.argmax(axis=1)[:, None] if n == 1 else np.argsort(-ends, kind="stable")[:, :n]
        rests = np.take_along_axis(ends, states, axis=1)
        totals += levels.of_paths(lod.lengths[group])
        scores[group] = np.where(rests == np.inf, np.nan, totals[:, None] + rests)
        is_missing[group] = rests == -np.inf
        for step in reversed(range(len(counts))):
            running = counts[step]
            rows = firsts[:running] + step
            paths[rows] = states[:running] // n
            states[:running] = pointers[rows[:, None], states[:running]]
    _mark_undefined(scores, emissions, lod, chain)
    paths[(is_missing | np.isnan(scores)).repeat(lod.lengths, axis=0)] = -1
    return scores.astype(dtype), paths


def _best_arrivals(best: Array, arrivals: Array) -> tuple[Array, Integers]:
    """For (sequences, tags, n) scores, those that arrive at the next row, and the state that each came from.

    Each tag merges the sorted lists of all the tags before it. `arrivals` is the transitions as (to, from).
    """
    count, tags, n = best.shape
    arrived, came_from = np.empty_like(best), np.empty(best.shape, np.int64)
    heads = best[:, None, :, 0] + arrivals  # (sequences, to, from): the best of each list that is not yet taken
    taken = np.zeros(heads.shape, pointer_dtype(n))
    sequence, tag = np.arange(count)[:, None], np.arange(tags)
    for rank in range(n):
        source = heads.argmax(axis=2)
        head = sequence, tag, source
        arrived[:, :, rank] = heads[head]
        came_from[:, :, rank] = source * n + taken[head]
        if rank + 1 < n:
            taken[head] += 1
            heads[head] = best[sequence, source, taken[head]] + arrivals[tag, source]
    return arrived, came_from.reshape(count, -1)


@np.errstate(all="ignore")
def forward(
    emissions: Array,
    lod: LoD,
    chain: Chain,
    tags: Array,
    keep: bool = True,
    with_partitions: bool = False,
    as_logarithms: bool = False,  # this implementation's messages always are
) -> tuple[Array, Array]:
    chain, levels = without_levels(_with_ends(chain))
    dtype = chain.transitions.dtype
    messages = np.zeros((len(emissions), emissions.shape[1] + 1), dtype) if keep else None
    scores, shifts = _sweep(emissions, lod, chain, False, None if messages is None else messages[:, :-1])
    if messages is not None:
        messages[:, -1] = shifts
    if tags is not None:
        gold = _path_scores(emissions, shifts, lod, chain, tags)
        scores = np.where(gold == -np.inf, gold, gold - scores)
    scores[scores == np.inf] = np.nan
    _mark_undefined(scores, emissions, lod, chain)
    if with_partitions or (tags is None and not keep):
        partitions = scores + reduce(shifts.astype(np.float64), lod, "sum")
        partitions += np.where(lod.lengths, levels.of_paths(lod.lengths), 0)
        partitions[partitions == np.inf] = np.nan
        scores = np.stack([scores, partitions]) if with_partitions else partitions
    return scores.astype(dtype), messages


@np.errstate(all="ignore")
def backward(
    emissions: Array,
    lod: LoD,
    chain: Chain,
    tags: Array,
    scores: Array,
    messages: Array,
    weights: Array = None,
    for_chain: bool = True,
) -> tuple[Array, Array]:
    chain, _ = without_levels(_with_ends(chain))
    rows, width = emissions.shape
    weights = np.ones(len(scores)) if weights is None else weights.astype(np.float64)
    weights[np.isnan(scores) & (weights != 0)] = np.nan
    weights[scores == -np.inf] = 0
    emissions = _shifted(emissions, messages)
    row_weights = weights.repeat(lod.lengths)
    firsts, lasts = _edge_rows(lod)
    follows = row_weights != 0  # the rows whose transition from the previous row is counted
    follows[firsts] = False

    d_emissions = np.empty((rows, width), scores.dtype)
    d_chain = np.zeros((width + 2, width))
    _sweep(emissions, lod, Chain(chain.transitions.T, chain.end, chain.start), True, d_emissions)
    transitions = _Transitions(chain.transitions)
    for piece in _pieces(rows, width):
        weight = row_weights[piece, None] * (1 if tags is None else -1)
        arrived = _softmax(_reached(emissions, messages, piece) + d_emissions[piece]) * weight
        arrived[weight[:, 0] == 0] = 0
        d_emissions[piece] = arrived
        if for_chain and follows[piece].any():
            before = _reached(emissions, messages, np.flatnonzero(follows[piece]) + (piece.start - 1))
            _lower(before)
            d_chain[2:] += transitions.counts(before, arrived[follows[piece]])
    if tags is not None:
        d_emissions[np.arange(rows), tags] += row_weights
        np.add.at(d_chain[2:], (tags[:-1][follows[1:]], tags[follows]), row_weights[follows])
    if not for_chain:
        return d_emissions, None
    d_chain[:2] = [d_emissions[edge].sum(axis=0, dtype=np.float64) for edge in (firsts, lasts)]
    return d_emissions, d_chain.astype(scores.dtype)


class _Transitions:
    """Transitions, ready to multiply by. Rows of `before` are logarithms whose largest is 0.

    A step is a float64 matrix product of exponentials. The rare sum that this would lose to underflow is recomputed in
    log space.
    """

    def __init__(self, transitions: Array) -> None:
        self.arrivals = transitions.T.astype(np.float64, order="C")
        self.peaks = _lower(self.arrivals)
        self.factors = np.exp(self.arrivals).T
        self.allowed = (transitions > -np.inf).astype(np.float32)

    def log_sums(self, before: Array) -> Array:
        """`log(exp(before) @ exp(transitions))`."""
        sums = np.exp(before) @ self.factors
        logs = np.log(sums)
        for rows, tags, terms in self._underflows(before, sums):
            logs[rows, tags] = _log_sum(terms)
        logs += self.peaks
        return logs

    def counts(self, before: Array, arrived: Array) -> Array:
        """(from, to): the mass that has `arrived` at each tag, divided among the tags that it came from."""
        masses = np.exp(before)
        sums = masses @ self.factors
        counts = self.factors * (masses.T @ (arrived / np.where(sums < _TRUSTED, np.inf, sums)))
        for rows, tags, terms in self._underflows(before, sums):
            np.add.at(counts.T, tags, _softmax(terms) * arrived[rows, tags, None])
        return counts

    def _underflows(self, before: Array, sums: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For the sums that are tiny although an allowed transition reaches them: their rows, tags and log terms."""
        if sums.min() >= _TRUSTED:
            return
        rows, tags = np.nonzero((sums < _TRUSTED) & ((before > -np.inf).astype(np.float32) @ self.allowed > 0))
        for piece in _pieces(len(rows), len(self.peaks)):
            yield rows[piece], tags[piece], before[rows[piece]] + self.arrivals[tags[piece]]


def _sweep(emissions: Array, lod: LoD, chain: Chain, reverse: bool, messages: Array) -> tuple[Array, Array]:
    """Sum the paths from each sequence's first row on, or from its last row back, and fill `messages` unless None.

    Returns each sequence's log-partition without its rows' shifts, and those shifts.
    """
    width, dtype = emissions.shape[1], chain.transitions.dtype
    transitions, largest = _Transitions(chain.transitions), np.finfo(dtype).max
    totals, shifts = np.zeros(len(lod.lengths)), np.zeros(len(emissions), dtype)
    for group, counts in _groups(lod, 4 * width):
        firsts, lasts = lod.offsets[group], lod.offsets[group + 1] - 1
        sums = np.empty((len(group), width))
        for step, running in enumerate(counts):
            rows = lasts[:running] - step if reverse else firsts[:running] + step
            arrived = transitions.log_sums(sums[:running]) if step else chain.start
            emitted = emissions[rows].astype(np.float64)
            shifts[rows] = _shifts(arrived + emitted, MODEST).clip(-largest, largest)
            sums[:running] = arrived + (emitted - shifts[rows, None])
            totals[group[:running]] += _lower(sums[:running])
            if messages is not None:
                messages[rows] = arrived
        totals[group] += _log_sum(sums + chain.end)
    return totals, shifts


def _path_scores(emissions: Array, shifts: Array, lod: LoD, chain: Chain, tags: Array) -> Array:
    firsts, lasts = _edge_rows(lod)
    terms = np.empty(len(tags))
    terms[1:] = chain.transitions[tags[:-1], tags[1:]]
    terms[firsts] = chain.start[tags[firsts]]
    terms += emissions[np.arange(len(tags)), tags].astype(np.float64) - shifts
    terms[lasts] += chain.end[tags[lasts]]
    return reduce(terms, lod, "sum")


def _shifted(emissions: Array, messages: Array) -> Array:
    """The emissions minus their rows' shifts. A tag that no path enters is forbidden, lest it lead on the way back."""
    shifts, is_entered = messages[:, -1:], messages[:, :-1] > -np.inf
    if not shifts.any() and is_entered.all():
        return emissions
    return np.where(is_entered, emissions.astype(np.float64) - shifts, -np.inf)


def _reached(emissions: Array, messages: Array, rows: Array) -> Array:
    """The forward sums of these rows, emissions included."""
    return emissions[rows].astype(np.float64) + messages[rows, :-1]


def _groups(lod: LoD, entries_each: int) -> Iterator[tuple[Integers, list[int]]]:
    """Some of the non-empty sequences, longest first, and how many of those are still running at each step."""
    order = longest_first(lod.lengths)[: np.count_nonzero(lod.lengths)]
    for piece in _pieces(len(order), entries_each):
        yield order[piece], longer_than_each(lod.lengths[order[piece]]).tolist()


def _pieces(count: int, entries_each: int) -> Iterator[slice]:
    size = max(_MOST_ENTRIES // entries_each, 1)
    return (slice(at, at + size) for at in range(0, count, size))


def _edge_rows(lod: LoD) -> tuple[Integers, Integers]:
    """The first and the last row of each non-empty sequence."""
    has_rows = lod.lengths > 0
    return lod.offsets[:-1][has_rows], lod.offsets[1:][has_rows] - 1


def _with_ends(chain: Chain) -> Chain:
    """The chain with zeros for a missing start or end."""
    zeros = np.zeros(len(chain.transitions), chain.transitions.dtype)
    return Chain(*(zeros if part is None else part for part in chain))


def _mark_undefined(scores: Array, emissions: Array, lod: LoD, chain: Chain) -> None:
    """Set to NaN the score of each sequence that has a NaN or +inf in its rows or in the chain."""
    if not all(part.max() < np.inf for part in chain):
        scores[lod.lengths > 0] = np.nan
    elif emissions.size and not emissions.max() < np.inf:
        rows = np.flatnonzero(~(emissions.max(axis=1) < np.inf))
        scores[lod.offsets.searchsorted(rows, side="right") - 1] = np.nan


def _shifts(scores: Array, limits: Any) -> Array:
    """Each row's largest score if that is finite and beyond its limit, or else 0."""
    tops = scores.max(axis=1)
    return np.where((np.abs(tops) > limits) & np.isfinite(tops), tops, 0)


def _lower(terms: Array) -> Array:
    """Subtract from each row its largest entry, if that is finite, and return what was subtracted."""
    peaks = terms.max(axis=1)
    peaks[~np.isfinite(peaks)] = 0
    terms -= peaks[:, None]
    return peaks


def _log_sum(terms: Array) -> Array:
    """The log-sum of each row. It overwrites `terms`."""
    return _lower(terms) + np.log(np.exp(terms).sum(axis=1))


def _softmax(terms: Array) -> Array:
    """The softmax of each row, in place."""
    _lower(terms)
    np.exp(terms, out=terms)
    terms /= terms.sum(axis=1, keepdims=True)
    return terms
