"""Cutting the chosen samples into padded batches. All work is done for every step at once; a batch is only views."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, device_of
from cuseq._layout.integers import Integers, first, offsets_of
from cuseq._ops import rows
from cuseq._ops.bert.cpu import Collected
from cuseq._ragged import Ragged


class _Arrays(NamedTuple):
    input_ids: Array
    segment_ids: Array
    input_mask: Array
    masked_lm_labels: Array
    next_sentence_labels: Array
    seq_len: Array
    prefix_sum_seq_len: Array
    nonzeros_indices: Array
    masked_lm_ids: Array
    masked_lm_positions: Array
    num_valid: Array


TOKEN_FIELDS = _Arrays._fields[:4]


class PaddedBatch(_Arrays):
    """One step's eleven arrays, by position or by name. They are views of memory that all steps of a call share.

    Attributes:
        input_ids, segment_ids, input_mask, masked_lm_labels: (batch, max_seq_length), in the input's dtype.
        next_sentence_labels: (batch), in the input's dtype.
        seq_len, prefix_sum_seq_len: (batch) and (batch + 1), int32.
        nonzeros_indices: The flat places in the padded batch where the mask is not 0, int32.
        masked_lm_ids, masked_lm_positions: The labels that are not 0, and their flat places, int32.
        num_valid: (1), float32: how many such labels there are.
    """

    _token_counts: Integers | None = None  # a host copy, which spares `tokens` a wait

    def tokens(self, field: str = "input_ids") -> Ragged:
        """One of the four padded fields where the mask is not 0. Its `cu_seqlens()` are what flash-attention takes.

        It does not wait for the GPU, unless the batch was put together by hand.
        """
        if field not in TOKEN_FIELDS:
            raise ValueError(f"field must be one of {', '.join(TOKEN_FIELDS)}, not {field!r}")
        padded = getattr(self, field)
        if self._token_counts is None:
            return Ragged.from_padded(padded, mask=self.input_mask)
        with device_of(padded):
            return Ragged.from_lengths(rows.gather(padded.reshape(-1), self.nonzeros_indices), self._token_counts)


PaddedBatch.__module__ = "cuseq.bert"


def cut_into_batches(found: Collected, next_sentence_labels: Array, lengths: Integers, batch_size: int) -> list[Any]:
    """`[batches, host_batches]`. The second and third arguments are on the host, with one entry a sample."""
    edges = np.append(np.arange(0, len(lengths), batch_size), len(lengths))
    sums = offsets_of(lengths)
    token_edges, label_edges = offsets_of(found.token_counts)[edges], offsets_of(found.label_counts)[edges]
    if (token_edges != sums[edges]).any():
        at = first(token_edges != sums[edges]) - 1
        raise ValueError(
            f"the input_mask of batch {at} marks {np.diff(token_edges)[at]} tokens, "
            f"but its seq_len add up to {np.diff(sums[edges])[at]}"
        )
    steps = len(edges) - 1
    prefixes = np.insert(sums[1:] - np.repeat(sums[edges[:-1]], np.diff(edges)), edges[:-1], 0).astype(np.int32)
    prefix_edges = edges + np.arange(steps + 1)
    with device_of(found.fields) as device:
        columns = [
            *(_cut(field, edges) for field in found.fields),
            _cut(device.upload(next_sentence_labels), edges),
            _cut(device.upload(lengths.astype(np.int32)), edges),
            _cut(device.upload(prefixes.copy()), prefix_edges),
            _cut(found.token_places, token_edges),
            _cut(found.labels, label_edges),
            _cut(found.label_places, label_edges),
            _cut(device.upload(np.diff(label_edges).astype(np.float32)), np.arange(steps + 1)),
        ]
    batches = list(map(PaddedBatch, *columns))
    for batch, counts in zip(batches, _cut(found.token_counts, edges), strict=True):
        batch._token_counts = counts
    return [batches, [[prefix] for prefix in _cut(prefixes, prefix_edges)]]


def _cut(array: Array, edges: Integers) -> list[Array]:
    return [array[start:stop] for start, stop in pairwise(edges.tolist())]
