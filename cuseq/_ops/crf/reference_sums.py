"""The sums over all paths, and their gradients, on NumPy.

Running sums are logarithms, but a step is a float64 matrix product of their exponentials. The rare entry that this
would lose to underflow is recomputed in log space.
"""

from collections.abc import Iterator

import numpy as np

from cuseq._device import Array
from cuseq._layout.lod import LoD
from cuseq._ops.crf.chain import Chain
from cuseq._ops.crf.levels import MODEST, without_levels
from cuseq._ops.crf.reference_walk import PIECE, Stretch, groups, mark_undefined, shifts_beyond, stretches, with_ends

# Terms that underflowed are too small to matter to a sum above this.
_TRUSTED = 1e-200


class _Transitions:
    """Transitions, ready to multiply by. Rows of `before` are logarithms whose largest is 0."""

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
    chain, levels = without_levels(with_ends(chain))
    dtype = chain.transitions.dtype
    messages = np.zeros((len(emissions), emissions.shape[1] + 1), dtype) if keep else None
    scores, shifts = _sweep(emissions, lod, chain, 1, None if messages is None else messages[:, :-1])
    if messages is not None:
        messages[:, -1] = shifts
    if tags is not None:
        gold = _path_scores(emissions, shifts, lod, chain, tags)
        scores = np.where(gold == -np.inf, gold, gold - scores)
    scores[scores == np.inf] = np.nan
    mark_undefined(scores, emissions, lod, chain)
    if with_partitions or (tags is None and not keep):
        partitions = scores + _sum_each(shifts, lod) + np.where(lod.lengths, levels.of_paths(lod.lengths), 0)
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
    chain, _ = without_levels(with_ends(chain))
    rows, width = emissions.shape
    weights = np.ones(len(scores)) if weights is None else weights.astype(np.float64)
    weights[np.isnan(scores) & (weights != 0)] = np.nan
    weights[scores == -np.inf] = 0
    emissions = _shifted(emissions, messages)
    row_weights = weights.repeat(lod.lengths)
    firsts = lod.offsets[:-1][lod.lengths > 0]
    lasts = lod.offsets[1:][lod.lengths > 0] - 1
    follows = row_weights != 0  # the rows whose transition from the previous row is counted
    follows[firsts] = False

    d_emissions = np.empty((rows, width), scores.dtype)
    d_chain = np.zeros((width + 2, width))
    _sweep(emissions, lod, Chain(chain.transitions.T, chain.end, chain.start), -1, d_emissions)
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


def _shifted(emissions: Array, messages: Array) -> Array:
    """The emissions minus their rows' shifts. A tag that no path enters is forbidden, lest it lead on the way back."""
    shifts, is_entered = messages[:, -1:], messages[:, :-1] > -np.inf
    if not shifts.any() and is_entered.all():
        return emissions
    return np.where(is_entered, emissions.astype(np.float64) - shifts, -np.inf)


def _sum_each(values: Array, lod: LoD) -> Array:
    count = len(lod.lengths)
    return np.bincount(np.arange(count).repeat(lod.lengths), values, count)


def _sweep(emissions: Array, lod: LoD, chain: Chain, direction: int, messages: Array) -> tuple[Array, Array]:
    """Sum the paths from each sequence's first row on, or from its last row back, and fill `messages` unless None.

    Returns each sequence's log-partition without its rows' shifts, and those shifts.
    """
    width = emissions.shape[1]
    transitions = _Transitions(chain.transitions)
    totals, shifts = np.zeros(len(lod.lengths)), np.zeros(len(emissions), chain.transitions.dtype)
    for group in groups(lod, 4 * width):
        origins = lod.offsets[group] if direction > 0 else lod.offsets[group + 1] - 1
        sums = np.empty((len(group), width))
        for stretch in [Stretch(0, 1, len(group)), *stretches(lod.lengths[group], width)]:
            running = sums[: stretch.running]
            rows = stretch.rows(origins, direction)
            found, peaks = np.empty((*rows.shape, width)), np.empty(rows.shape)
            for row, arrived, peak, emitted in zip(rows, found, peaks, emissions[rows].astype(np.float64), strict=True):
                arrived[:] = transitions.log_sums(running) if stretch.begin else chain.start
                np.add(arrived, emitted, out=running)
                peak[:] = _lower(running)
                if (large := shifts_beyond(MODEST, peak[:, None])) is not None:
                    shifts[row] = large.clip(np.finfo(shifts.dtype).min, np.finfo(shifts.dtype).max)
                    np.add(arrived, emitted - shifts[row, None], out=running)
                    peak[:] = _lower(running)
            totals[group[: stretch.running]] += peaks.sum(axis=0)
            if messages is not None:
                messages[rows] = found
        totals[group] += _log_sum(sums + chain.end)
    return totals, shifts


def _path_scores(emissions: Array, shifts: Array, lod: LoD, chain: Chain, tags: Array) -> Array:
    filled = lod.lengths > 0
    scores = np.zeros(len(lod.lengths))
    firsts = lod.offsets[:-1][filled]
    lasts = lod.offsets[1:][filled] - 1
    terms = np.empty(len(tags))
    terms[1:] = chain.transitions[tags[:-1], tags[1:]]
    terms[firsts] = chain.start[tags[firsts]]
    terms += emissions[np.arange(len(tags)), tags].astype(np.float64) - shifts
    scores[filled] = np.add.reduceat(terms, firsts) + chain.end[tags[lasts]]
    return scores


def _reached(emissions: Array, messages: Array, rows: Array) -> Array:
    """The forward sums of these rows, emissions included."""
    return emissions[rows].astype(np.float64) + messages[rows, :-1]


def _pieces(rows: int, width: int) -> Iterator[slice]:
    size = max(PIECE // width, 1)
    return (slice(at, at + size) for at in range(0, rows, size))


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
