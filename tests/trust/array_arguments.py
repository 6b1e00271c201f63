"""Every public function that takes an array, as a function of one such argument, with a NumPy array that suits it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import cuseq
from cuseq import Batch, LoD, Ragged, bert, paddle


class Argument(NamedTuple):
    function: str
    parameter: str
    call: Callable[[Any], Any]
    array: np.ndarray


ARGUMENTS: list[Argument] = []
# These hold or move rows of any dtype, so an object array stays one.
KEEP_OBJECTS = {
    "paddle.sequence_expand(x)", "paddle.sequence_expand_as(x)", "to_device(array)", "Batch.group_by(table)",
    "Batch(fields)", "Ragged(values)", "Ragged.with_values(values)", "Ragged.from_lengths(values)",
    "Ragged.from_padded(padded)", "Ragged.from_position_ids(values)", "Ragged.from_segment_ids(values)",
    "gather_rows(array)", "scatter_rows(array)", "from_time_major(array)", "paddle.create_lod_tensor(data)",
    "paddle.sequence_unpad(x)",
}  # fmt: skip
# Floats that only choose, and so have no gradient to lose.
NO_GRADIENT = {
    "balance(cost)", "Ragged.from_padded(mask)", "Ragged.to_padded(mask)", "CTCDecoder.decode(scores)",
    "CTCDecoder.decode_nbest(scores)", "CTCDecoder.words(scores)", "Stream.feed(rows)",
}  # fmt: skip


def numbers(*shape):
    """Multiples of 1/8, which every float type holds."""
    return np.random.default_rng(shape).integers(-8, 9, shape) / 8


def add(function, call, **arrays):
    """One entry for each of the arrays, which `call` takes by name."""
    for parameter, array in arrays.items():

        def with_one(value, parameter=parameter):
            return call(**arrays | {parameter: value})

        ARGUMENTS.append(Argument(function, parameter, with_one, array))


LENGTHS, OFFSETS, TAGS = np.array([2, 1]), np.array([0, 2, 3]), np.array([1, 0, 1])
ROWS, PADDED, MASK = numbers(3, 2), numbers(2, 2, 2), np.array([[1.0, 1.0], [0.0, 1.0]])
X, IDS = Ragged(ROWS, OFFSETS), Ragged(TAGS, OFFSETS)

add("LoD", lambda levels: LoD(levels), levels=OFFSETS)
add("LoD.from_lengths", lambda levels: LoD.from_lengths(levels), levels=LENGTHS)
add("LoD.from_row_offsets", lambda levels: LoD.from_row_offsets([0, 3], levels), levels=OFFSETS)
add("Ragged", Ragged, values=ROWS, lod=OFFSETS)
add("Ragged.from_lengths", Ragged.from_lengths, values=ROWS, lengths=LENGTHS)
add("Ragged.from_list", lambda sequences: Ragged.from_list([sequences, sequences]), sequences=ROWS)
add("Ragged.from_padded", Ragged.from_padded, padded=PADDED, lengths=LENGTHS)
add("Ragged.from_padded", lambda mask: Ragged.from_padded(PADDED, mask=mask), mask=MASK)
add("Ragged.from_position_ids", Ragged.from_position_ids, values=ROWS, position_ids=np.array([0, 1, 0]))
add("Ragged.from_segment_ids", Ragged.from_segment_ids, values=ROWS, segment_ids=np.array([0, 0, 1]))
add("Ragged.with_values", X.with_values, values=ROWS)
add("Ragged.to_padded", X.to_padded, mask=MASK)
add("Ragged.clip", X.clip, min=numbers(2) - 1, max=numbers(2) + 1)
add("Ragged.__add__", lambda other: X + other, other=numbers(2))
add("Ragged.__matmul__", lambda other: X @ other, other=numbers(2, 4))
add("Ragged.__getitem__", lambda key: X[key], key=TAGS)
add("np.where", lambda y: np.where(X > 0, X, y), y=numbers(2))
add("np.isin", lambda test_elements: np.isin(X, test_elements), test_elements=ROWS[0])
add("np.concatenate", lambda arrays: np.concatenate([X, arrays], axis=1), arrays=PADDED)
add("np.take_along_axis", lambda indices: np.take_along_axis(IDS, indices, 1), indices=np.array([[1], [0]]))
add("np.full_like", lambda fill_value: np.full_like(X, fill_value), fill_value=numbers(2))
add("Batch", lambda fields, **more: Batch({"x": fields}, **more), fields=ROWS, lod=OFFSETS, frame_shape=LENGTHS)
add("Batch.__getitem__", lambda key: Batch({"x": X})[key], key=TAGS)
add("Batch.from_steps", lambda **a: Batch.from_steps([Batch({"x": ROWS})] * 2, **a), select_rows=TAGS, lod=OFFSETS)
add("Batch.group_by", lambda table: Batch.group_by({"x": table, "key": TAGS}, "key"), table=ROWS)
add("to_device", lambda array: cuseq.to_device(array, "cpu"), array=ROWS)
add("gather_rows", cuseq.gather_rows, array=ROWS, index=TAGS)
add("scatter_rows", cuseq.scatter_rows, array=ROWS, index=np.array([2, 0, 1]))
add("from_time_major", cuseq.from_time_major, array=ROWS, lod=OFFSETS)
add("segment_reduce", lambda **a: cuseq.segment_reduce(**a, operation="mean"), values=ROWS, lengths=LENGTHS)
for name in ("softmax", "log_softmax", "logsumexp"):
    add(name, lambda name=name, **a: getattr(cuseq, name)(**a, axis=1), x=ROWS, lengths=LENGTHS)
add("to_time_major", cuseq.to_time_major, x=ROWS, lengths=LENGTHS)
add("from_time_major", lambda lengths: cuseq.from_time_major(ROWS, lengths=lengths), lengths=LENGTHS)
add("fill_packs", lambda **a: cuseq.fill_packs(**a, packs=cuseq.pack(LENGTHS, 3), capacity=3), x=ROWS, lengths=LENGTHS)
add("rolling", lambda **a: cuseq.rolling(**a, window=2, operation="mean"), x=ROWS, lengths=LENGTHS)
add("linear_scan", cuseq.linear_scan, x=ROWS, decay=-ROWS, initial=numbers(2, 2), lengths=LENGTHS)
add("balance", lambda **a: cuseq.balance(**a, parts=2), lengths=TAGS, cost=np.array([1.0, 3.0, 2.0]))
add("pack", lambda lengths: cuseq.pack(lengths, 2), lengths=LENGTHS)
add("TokenBatchSampler", lambda lengths: list(cuseq.TokenBatchSampler(lengths, 2)), lengths=LENGTHS)

CHAIN = {"emissions": ROWS, "transitions": numbers(2, 2), "start": numbers(2), "end": -numbers(2), "lengths": LENGTHS}
for name in ("viterbi", "crf_log_partition", "crf_marginals", "crf_transition_counts"):
    add(name, getattr(cuseq, name), **CHAIN)
add("viterbi_nbest", lambda **a: cuseq.viterbi_nbest(**a, n=2), **CHAIN)
add("crf_log_likelihood", cuseq.crf_log_likelihood, **CHAIN, tags=TAGS)
add("crf_gradients", cuseq.crf_gradients, **CHAIN, tags=TAGS, weights=numbers(2))
add("crf_expectations", cuseq.crf_expectations, **CHAIN, weights=numbers(2))
add("crf_spans", lambda **a: cuseq.crf_spans(**a, tag_names=["B", "I"]), **CHAIN)
add("tag_spans", lambda **a: cuseq.tag_spans(**a, tag_names=["B", "I"]), paths=TAGS, lengths=LENGTHS)
add("ctc_spans", cuseq.ctc_spans, paths=TAGS, lengths=LENGTHS)

for name in ("ctc_log_likelihood", "ctc_gradients", "ctc_align"):
    function = getattr(cuseq, name)
    add(name, lambda function=function, **a: function(**a, targets=[[1], []]), log_probs=ROWS, lengths=LENGTHS)
    add(name, lambda targets, function=function: function(X @ numbers(2, 3), [targets, []]), targets=LENGTHS)
add("ctc_gradients", lambda weights: cuseq.ctc_gradients(X, [[1], []], weights=weights), weights=numbers(2))

DECODER = cuseq.CTCDecoder(["", "a"])
SCORES = {"scores": 4 * ROWS - 5, "lengths": LENGTHS}
add("CTCDecoder.decode", lambda **a: np.array(DECODER.decode(**a)), **SCORES)
add("CTCDecoder.decode_nbest", lambda **a: DECODER.decode_nbest(**a, n=2)[0], **SCORES)
add("CTCDecoder.words", DECODER.words, **SCORES)
add("Stream.feed", lambda rows: np.array(DECODER.stream().feed(rows)), rows=SCORES["scores"])

CELL = {"w_ih": numbers(6, 2), "w_hh": -numbers(6, 2), "b_ih": numbers(6), "b_hh": -numbers(6)}
CALL = {"x": ROWS, "h0": numbers(2, 2), "lengths": LENGTHS}
add("gru", cuseq.gru, **CELL, **CALL)
add("gru_gradients", cuseq.gru_gradients, **CELL, **CALL, d_states=-ROWS, d_last=numbers(2, 2), states=ROWS / 2)
add("GRU", lambda weights: cuseq.GRU([[(CELL["w_ih"], weights, None, None)]])(X), weights=CELL["w_hh"])
add("GRU.__call__", cuseq.GRU([[tuple(CELL.values())]]), **CALL | {"h0": numbers(1, 2, 2)})

LSTM_CELL = {"w_ih": numbers(8, 2), "w_hh": -numbers(8, 2), "b_ih": numbers(8), "b_hh": -numbers(8)}
LSTM_CALL = CALL | {"c0": -numbers(2, 2), "peepholes": numbers(3, 2)}
LSTM_WEIGHTS = [[tuple(LSTM_CELL.values())]]
add("lstm", cuseq.lstm, **LSTM_CELL, **LSTM_CALL)
add("lstm_gradients", cuseq.lstm_gradients, **LSTM_CELL, **LSTM_CALL, d_states=-ROWS)
add(
    "lstm_gradients",
    lambda d_last: cuseq.lstm_gradients(**LSTM_CELL, **LSTM_CALL, d_last=(d_last, d_last)),
    d_last=numbers(2, 2),
)
add("LSTM", lambda weights: cuseq.LSTM([[(numbers(8, 2), weights, None, None)]])(X), weights=LSTM_CELL["w_hh"])
add("LSTM", lambda peepholes: cuseq.LSTM(LSTM_WEIGHTS, peepholes=[[peepholes]])(X), peepholes=numbers(3, 2))
add("LSTM.__call__", cuseq.LSTM(LSTM_WEIGHTS), x=ROWS, lengths=LENGTHS)
add("LSTM.__call__", lambda initial: cuseq.LSTM(LSTM_WEIGHTS)(X, (initial, initial)), initial=numbers(1, 2, 2))

FLUID = {"weight": numbers(2, 6), "bias": numbers(1, 6)}
add("paddle.search_grnn", lambda **a: paddle.search_grnn(X, **a), wi=numbers(3, 2, 2), wh=-numbers(3, 2, 2))
add("paddle.dynamic_gru", lambda **a: paddle.dynamic_gru(X @ numbers(2, 6), **a), **FLUID, h_0=numbers(2, 2))
add(
    "paddle.dynamic_lstm",
    lambda **a: paddle.dynamic_lstm(X @ numbers(2, 8), **a),
    weight=numbers(2, 8),
    bias=numbers(1, 14),
    h_0=numbers(2, 2),
    c_0=-numbers(2, 2),
)
add("paddle.dynamic_gru_weights", paddle.dynamic_gru_weights, fc_weight=numbers(3, 6), fc_bias=numbers(6), **FLUID)
add("paddle.viterbi_decode", paddle.viterbi_decode, potentials=PADDED, transition_params=numbers(2, 2), lengths=LENGTHS)
add("paddle.ViterbiDecoder", lambda **a: paddle.ViterbiDecoder(**a)(PADDED, LENGTHS), transitions=numbers(2, 2))
for method in ("__call__", "forward"):
    decode = getattr(paddle.ViterbiDecoder(numbers(2, 2)), method)
    add(f"paddle.ViterbiDecoder.{method}", decode, potentials=PADDED, lengths=LENGTHS)
add("paddle.crf_decoding", lambda weight: paddle.crf_decoding(X, weight), weight=numbers(4, 2))
add("paddle.linear_chain_crf", lambda **a: paddle.linear_chain_crf(X, **a), label=TAGS, weight=numbers(4, 2))
add("paddle.create_lod_tensor", lambda data: paddle.create_lod_tensor(data, [[1, 1, 1]]), data=numbers(3, 1))
add(
    "paddle.create_lod_tensor",
    lambda recursive_seq_lens: paddle.create_lod_tensor(ROWS, [recursive_seq_lens]),
    recursive_seq_lens=LENGTHS,
)
add("paddle.sequence_conv", lambda **a: paddle.sequence_conv(X, **a), filter=numbers(6, 2), bias=numbers(2))
add("paddle.sequence_expand", lambda x: paddle.sequence_expand(x, X), x=numbers(2, 2))
add("paddle.sequence_expand_as", lambda x: paddle.sequence_expand_as(x, X), x=numbers(2, 2))
add("paddle.sequence_mask", paddle.sequence_mask, x=LENGTHS)
add("paddle.sequence_pad", lambda pad_value: paddle.sequence_pad(X, pad_value), pad_value=numbers(2))
add("paddle.sequence_unpad", paddle.sequence_unpad, x=PADDED, length=LENGTHS)
add("paddle.sequence_scatter", lambda input: paddle.sequence_scatter(input, IDS, X[..., 0]), input=numbers(2, 2))
add("paddle.sequence_slice", lambda **a: paddle.sequence_slice(X, **a), offset=LENGTHS - 1, length=LENGTHS * 0 + 1)

SAMPLE = np.array([7, 8, 0, 1, 1, 1, 0, 9, 1, 2])  # two tokens in each of four fields, a label and the length
add("bert.process_eval_inputs", lambda array: bert.process_eval_inputs(array, 2, 1, True), array=SAMPLE[None])
add(
    "bert.process_allgathered_inputs", lambda array: bert.process_allgathered_inputs(array, 1, 2, 1, 0, 1), array=SAMPLE
)
