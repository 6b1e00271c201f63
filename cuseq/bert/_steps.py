"""Cutting the chosen samples into padded batches. The work is done for all steps at once, and each batch is views."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, device_of
from cuseq._layout.integers import Integers, first, offsets_of
from cuseq._ops import rows
from cuseq._ops.bert.reference import Collected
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


_TOKEN_FIELDS = _Arrays._fields[:4]


class PaddedBatch(_Arrays):
    """The eleven arrays of one BERT step, as a named tuple.

    `process_allgathered_inputs` and `process_eval_inputs` return these. The arrays are views of memory that all the
    steps of one call share. The first five have the dtype of that call's input. A flat position is an index into a
    padded field that has been flattened.

    Attributes:
        input_ids: The token ids, of shape (batch, max_seq_length).
        segment_ids: The segment ids, of the same shape.
        input_mask: Non-zero at a token and 0 at padding, of the same shape.
        masked_lm_labels: The label of each masked token and 0 elsewhere, of the same shape.
        next_sentence_labels: One label for each sample.
        seq_len: The length of each sample, as int32.
        prefix_sum_seq_len: The offsets of the samples, as int32 of shape (batch + 1,).
        nonzeros_indices: The flat positions where the mask is non-zero, as int32.
        masked_lm_ids: The non-zero labels, as int32.
        masked_lm_positions: The flat positions of those labels, as int32.
        num_valid: The number of those labels, as float32 of shape (1,).

    Examples:
        >>> from cuseq.bert import process_eval_inputs
        >>> ids, segments, mask, labels = [101, 103, 0], [0, 0, 0], [1, 1, 0], [0, 55, 0]
        >>> rows = np.array([[*ids, *segments, *mask, *labels, 1, 2]])  # the next-sentence label, and the length
        >>> (batch,), _ = process_eval_inputs(rows, max_seq_length=3, batch_size=1, need_sort=False)
        >>> batch.input_ids.tolist(), batch.masked_lm_positions.tolist(), batch.masked_lm_ids.tolist()
        ([[101, 103, 0]], [1], [55])
    """

    _token_counts: Integers | None = None  # a copy on the host, so that `tokens` need not synchronise

    def tokens(self, field: str = "input_ids") -> Ragged:
        """Return one of the four padded fields without its padding.

        The result's `cu_seqlens()` are what flash-attention takes. This does not synchronise with the GPU, unless you
        built the batch yourself.

        Args:
            field: `"input_ids"`, `"segment_ids"`, `"input_mask"` or `"masked_lm_labels"`.

        Returns:
            A `Ragged` with one sequence for each sample: the field's values where the mask is non-zero.

        Examples:
            >>> from cuseq.bert import process_eval_inputs
            >>> ids, segments, mask, labels = [101, 103, 0], [0, 0, 0], [1, 1, 0], [0, 55, 0]
            >>> rows = np.array([[*ids, *segments, *mask, *labels, 1, 2]])  # the next-sentence label, and the length
            >>> (batch,), _ = process_eval_inputs(rows, max_seq_length=3, batch_size=1, need_sort=False)
            >>> batch.tokens().tolist(), batch.tokens("masked_lm_labels").tolist()
            ([[101, 103]], [[0, 55]])
        """
        if field not in _TOKEN_FIELDS:
            raise ValueError(f"field must be one of {', '.join(_TOKEN_FIELDS)}, not {field!r}")
        padded = getattr(self, field)
        if self._token_counts is None:
            return Ragged.from_padded(padded, mask=self.input_mask)
        with device_of(padded):
            return Ragged.from_lengths(rows.gather(padded.reshape(-1), self.nonzeros_indices), self._token_counts)


def cut_into_batches(found: Collected, next_sentence_labels: Array, lengths: Integers, batch_size: int) -> list[Any]:
    """`[batches, host_batches]`. `next_sentence_labels` and `lengths` are on the host, with one entry per sample."""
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
