"""A CRF's entities, and the exact probability of each.

A span's *window* is its own rows plus one row on either side, so the windows together have at most three times the rows
of the batch. The forward scores are added to a window's first row, and the backward scores to its last. That makes it a
short chain with the same partition function as its whole sequence. Forbidding every tag that contradicts the span then
leaves the sum over the paths that contain it. The span's probability is the ratio of the two sums.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from cuseq._api.crf import ChainCall
from cuseq._api.spans import Spans, spelled_spans
from cuseq._api.tag_schemes import AllowedTransitions, Flags, TagSet
from cuseq._batch import Batch
from cuseq._device import Array, Device
from cuseq._layout.integers import Integers, ranges
from cuseq._layout.lod import LoD
from cuseq._ops import crf, rows
from cuseq._ops.crf import Chain

# The role of a row in its window: before the span; its only row, or its first, a middle or its last row; or after it.
_BEFORE, _ONLY, _FIRST, _MIDDLE, _LAST, _AFTER = range(6)


def crf_spans(
    emissions: Any,
    transitions: Array,
    tag_names: Iterable[Any],
    *,
    start: Array = None,
    end: Array = None,
    scheme: str | None = None,
    lengths: Any = None,
) -> Batch:
    """Decode the entities in each sequence, and compute the probability of each entity.

    The constraints of the tagging scheme are added to the scores, and the entities are read from the best path that
    remains. An entity's probability is the total probability of the allowed paths that contain exactly that span,
    with the same label, start and stop. A sequence with no allowed path, or with a NaN, has no spans.

    The other arguments are as in `viterbi`. On a GPU, the call synchronises once, to copy the paths to the host.

    Args:
        tag_names: The name of each tag, as in `allowed_transitions`.
        scheme: The tagging scheme, as in `allowed_transitions`.

    Returns:
        A `Batch` with the fields of `tag_spans` (`start`, `stop` and `label`) and the field `probability`.

    Raises:
        ValueError: If the names are refused by `allowed_transitions`, or there is not one for each tag.

    Examples:
        >>> emissions = np.log([[0.1, 0.8, 0.1], [0.1, 0.1, 0.8], [0.8, 0.1, 0.1]])
        >>> spans = cuseq.crf_spans(emissions, np.zeros((3, 3)), ["O", "B-PER", "I-PER"], lengths=[3])
        >>> spans["label"].tolist(), spans["start"].tolist(), spans["stop"].tolist()
        ([['PER']], [[0]], [[2]])
        >>> spans["probability"][0].round(2).tolist()
        [0.71]
    """
    call = ChainCall(emissions, transitions, start, end, lengths)
    tag_set = TagSet(tag_names, scheme)
    scheme = tag_set.first_scheme()
    with call.device as device, np.errstate(all="ignore"):
        values, lod, chain = call.operands()
        chain = _constrained(device, chain, tag_set.constraints(scheme))
        tags = device.download(crf.viterbi.run(device, values, lod, chain)[1])
        spans = spelled_spans(tags, lod, tag_set)
        first_tags = tags[spans.firsts]
        windows = _Windows(spans, tag_set.label_ids[first_tags])
        probabilities = _probabilities(device, values, chain, windows, tag_set, scheme)
        return spans.as_batch(device, label=tag_set.labels[first_tags], probability=probabilities)


class _Windows:
    """One window for each span, concatenated. The arrays are on the host."""

    def __init__(self, spans: Spans, label_ids: Integers) -> None:
        is_edge = np.zeros(spans.lod.offsets[-1] + 1, bool)
        is_edge[spans.lod.offsets] = True
        self.sequences = spans.lod
        self.first_rows = np.where(is_edge[spans.firsts], spans.firsts, spans.firsts - 1)
        self.last_rows = np.where(is_edge[spans.stops], spans.stops - 1, spans.stops)
        lengths = self.last_rows + 1 - self.first_rows
        self.lod = LoD.from_lengths(lengths)
        # These three have an entry for each row of the windows.
        self.rows = ranges(self.first_rows, lengths)
        self.label_ids = label_ids.repeat(lengths)
        firsts, stops = spans.firsts.repeat(lengths), spans.stops.repeat(lengths)
        is_first, is_last = self.rows == firsts, self.rows == stops - 1
        self.roles = np.select(
            [self.rows < firsts, self.rows >= stops, is_first & is_last, is_first, is_last],
            [_BEFORE, _AFTER, _ONLY, _FIRST, _LAST],
            _MIDDLE,
        )


def _constrained(device: Device, chain: Chain, allowed: AllowedTransitions) -> Chain:
    names, tags = len(allowed.transitions), len(chain.transitions)
    if names != tags:
        raise ValueError(f"tag_names has {names} names, but there are {tags} tags")
    rules = (device.upload(rule.astype(chain.transitions.dtype, copy=False)) for rule in allowed)
    return Chain(*(rule if given is None else rule + given for rule, given in zip(rules, chain, strict=True)))


def _probabilities(
    device: Device, emissions: Array, chain: Chain, windows: _Windows, tag_set: TagSet, scheme: str
) -> Array:
    xp, dtype = device.xp, chain.transitions.dtype
    if not len(windows.lod):
        return device.empty(0, dtype)
    # A probability is the difference of two log-sums that grow with the span, so float32 is too coarse.
    chain = Chain(*(_minus_row_maxima(device, part.reshape(1, -1)).reshape(part.shape) for part in chain))
    scores = _window_scores(device, emissions, chain, windows)

    def log_sums(kept: Array) -> Array:
        return crf.forward.run(device, kept, windows.lod, Chain(chain.transitions), None, keep=False)[0]

    roles = device.upload(windows.roles)
    is_own_label = device.upload(windows.label_ids)[:, None] == device.upload(tag_set.label_ids)
    is_outside = ((roles == _BEFORE) | (roles == _AFTER))[:, None]
    holding = [
        log_sums(xp.where(xp.where(is_own_label, device.upload(spelling)[roles], is_outside), scores, -np.inf))
        for spelling in _spellings(tag_set, scheme)
    ]
    shares = xp.exp(functools.reduce(xp.logaddexp, holding) - log_sums(scores))
    return xp.minimum(shares, 1).astype(dtype)


def _spellings(tag_set: TagSet, scheme: str) -> list[Flags]:
    """Each way to tag a span, as a (roles, tags) table of which tags with the span's label may have each role."""
    goes_on, is_open = tag_set.is_continuation, tag_set.is_open
    every = np.ones_like(goes_on)
    # Starting with S or U is like starting with B: each opens a span whatever came before.
    with_b = np.stack([every, ~goes_on, ~goes_on, goes_on, goes_on, ~goes_on])
    with_i = np.stack([~every, goes_on, goes_on, goes_on, goes_on, ~goes_on])
    with_e = np.stack([~is_open, ~is_open, is_open, is_open, ~is_open, every])
    return {"IO": [with_i], "IOB1": [with_b, with_i], "IOE": [with_e]}.get(scheme, [with_b])


def _minus_row_maxima(device: Device, scores: Array) -> Array:
    """Subtract each row's maximum, in float64, so that a huge score on all its tags cannot swamp later additions."""
    wide = device.contiguous(scores, np.float64)
    peaks = wide.max(axis=1, keepdims=True)
    return wide - device.xp.where(device.xp.isfinite(peaks), peaks, 0)


def _window_scores(device: Device, emissions: Array, chain: Chain, windows: _Windows) -> Array:
    """The windows' emissions, plus the forward scores in each first row and the backward scores in each last row."""
    lod, offsets = windows.sequences, windows.lod.offsets
    arrived = _sums_into(device, emissions, lod, chain)
    # A tag that no path enters is forbidden, lest its score be its row's maximum.
    emissions = _minus_row_maxima(device, device.xp.where(arrived > -np.inf, emissions, -np.inf))
    scores = rows.gather.run(device, emissions, windows.rows)
    scores[device.upload(offsets[:-1])] += rows.gather.run(device, arrived, windows.first_rows)
    # The backward scores are the forward scores of the reversed batch.
    reversed_batch = emissions[::-1], LoD.from_lengths(lod.lengths[::-1])
    reversed_chain = Chain(device.contiguous(chain.transitions.T), chain.end, chain.start)
    from_the_end = _sums_into(device, *reversed_batch, reversed_chain)
    reversed_rows = len(emissions) - 1 - windows.last_rows
    scores[device.upload(offsets[1:] - 1)] += rows.gather.run(device, from_the_end, reversed_rows)
    return scores


def _sums_into(device: Device, emissions: Array, lod: LoD, chain: Chain) -> Array:
    """The forward scores: the log-sum of the paths into each tag, up to a constant for each row."""
    _, messages = crf.forward.run(device, emissions, lod, chain, None, as_logarithms=True)
    return messages[:, :-1]
