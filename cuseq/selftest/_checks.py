"""Which job runs on which implementation. A test checks that these lists cover every kernel and implementation."""

from functools import partial
from typing import NamedTuple

from cuseq.selftest import _array_jobs as arrays
from cuseq.selftest import _chain_jobs as chains
from cuseq.selftest import _ctc_jobs as ctc
from cuseq.selftest import _recurrent_jobs as recurrent
from cuseq.selftest._inputs import Job, in_float64

_TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 1e-2, "bfloat16": 6e-2, "int16": 1e-3}


class Check(NamedTuple):
    implementation: str
    title: str
    job: Job
    tolerance: float = _TOLERANCES["float32"]


def _in_float64(check: Check) -> Check:
    title = f"{check.title.removesuffix(', float32')}, float64"
    return Check(check.implementation, title, partial(in_float64, check.job), _TOLERANCES["float64"])


def _in_both_precisions(*checks: Check) -> list[Check]:
    return [each for check in checks for each in (check, _in_float64(check))]


def _row_copies(implementation: str) -> list[Check]:
    return [
        Check(implementation, "gather and scatter", arrays.gather_and_scatter, 0),
        Check(implementation, "time-major order", arrays.time_major, 0),
        Check(implementation, "padding", arrays.padding, 0),
    ]


def _viterbi(implementation: str, tags: int) -> list[Check]:
    return [
        Check(implementation, f"Viterbi, {tags} tags", partial(chains.viterbi, tags)),
        Check(implementation, "Viterbi, large offsets", partial(chains.offset_paths, tags)),
    ]


def _nbest(implementation: str) -> list[Check]:
    return [
        Check(implementation, "three best paths", chains.nbest),
        Check(implementation, "three best paths, large offsets", chains.offset_nbest),
    ]


def _crf(implementation: str, tags: int) -> list[Check]:
    return [
        Check(implementation, f"CRF gradients, {tags} tags", partial(chains.crf_gradients, tags)),
        Check(implementation, "CRF gradients, large offsets", partial(chains.offset_gradients, tags)),
    ]


def _hmm(implementation: str) -> Check:
    return Check(implementation, "a step of Baum-Welch", chains.hmm_step, _TOLERANCES["float64"])


def _ctc(implementation: str) -> list[Check]:
    return [
        Check(implementation, "CTC gradients", partial(ctc.gradients, 1)),
        Check(implementation, "CTC gradients, scores in the millions", partial(ctc.gradients, 1e6)),
        Check(implementation, "CTC alignment", ctc.align),
        Check(implementation, "CTC, large offsets", ctc.with_offsets),
    ]


def _gru(implementation: str, hidden: int, dtype: str = "float32", reset_after: bool = True) -> list[Check]:
    case = (hidden, dtype, reset_after)
    label = f"H = {hidden}, {dtype}"
    tolerance = _TOLERANCES[dtype]
    return [
        Check(implementation, f"GRU, {label}", partial(recurrent.gru, *case), tolerance),
        Check(implementation, f"GRU gradients, {label}", partial(recurrent.gru_gradients, *case), tolerance),
    ]


def _lstm(implementation: str, hidden: int, dtype: str = "float32") -> Check:
    title = f"LSTM and its gradients, H = {hidden}, {dtype}"
    return Check(implementation, title, partial(recurrent.lstm, hidden, dtype), _TOLERANCES[dtype])


def _dense(implementation: str, sequences: int, steps: int, hidden: int) -> Check:
    title = f"relu LSTM, {sequences} x {steps} steps, H = {hidden}"
    return Check(implementation, title, partial(recurrent.dense_relu_lstm, sequences, steps, hidden))


# Kernels whose blocks synchronise with each other come last, since they are the likeliest to hang.
ON_GPU = [
    *_row_copies("trans_map"),
    Check("check_index", "an index with a duplicate", arrays.bad_index, 0),
    Check("number_rows", "position ids", arrays.position_ids, 0),
    Check("bert_gather", "BERT samples", arrays.bert_samples, 0),
    Check("segment", "sum and argmax", arrays.reductions),
    Check("segment", "broadcasting and masking", arrays.broadcast_and_mask),
    Check("segment_scan", "cumsum", arrays.cumsum),
    Check("segment_softmax", "softmax", arrays.softmax),
    Check("segment_rolling", "narrow and wide windows", arrays.rolling),
    Check("segment_sort", "sort and argsort", arrays.sort, 0),
    Check("segment_sort", "median", arrays.median),
    Check("segment_roll", "roll", arrays.roll, 0),
    Check("segment_diff", "diff", arrays.diff),
    Check("pooling", "gradients of pooling", arrays.pooling_gradients),
    *_nbest("viterbi_nbest"),
    *_viterbi("crf_resident", 57),
    *_crf("crf_resident", 57),
    *_crf("crf_chunked", 9),
    _in_float64(Check("crf_chunked", "CRF gradients, 3 tags", partial(chains.crf_gradients, 3))),  # as for an HMM
    _hmm("hmm"),
    *_ctc("ctc_sweep"),
    Check("pruning", "CTC decoding", ctc.decoding),
    Check("pruning", "CTC decoding of a stream, float16", ctc.streaming, 0),
    *_gru("rnn_solo", 60),
    _lstm("rnn_solo", 128),  # with one gate's weights in shared memory
    _dense("rnn_solo", 3, 5, 20),
    *_gru("rnn_step", 20, reset_after=False),
    Check("linear_scan", "linear scan", arrays.linear_scan),
    *_viterbi("crf_tiled", 130),
    *_crf("crf_tiled", 130),
    # At this size a cluster, and a team of the grid, has several blocks.
    *_gru("rnn_cluster", 160),
    *_gru("rnn_grid", 160),
    # From sm_80, half precision runs on the tensor cores.
    *_gru("rnn_grid", 160, "float16"),
    *_gru("rnn_grid", 160, "bfloat16")[:1],
    _lstm("rnn_cluster", 160),
    _lstm("rnn_grid", 160, "float16"),
]

# Each dtype has its own compiled kernels.
ON_CPU = [
    *_row_copies("rows_cpu"),
    Check("rows_cpu", "broadcasting and masking", arrays.broadcast_and_mask),
    Check("rows_cpu", "roll", arrays.roll, 0),
    Check("groups_cpu", "group_by", arrays.group_by, 0),
    Check("segment_cpu", "extremes and sorts, four dtypes", arrays.comparisons, 0),
    Check("segment_cpu", "integers and booleans", arrays.integers, _TOLERANCES["float64"]),
    Check("segment_signed", "narrow and unsigned integers", arrays.narrow_integers, 0),
    Check("segment_cpu", "float16", partial(arrays.half_precision, "float16"), 0),
    Check("segment_cpu", "bfloat16", partial(arrays.half_precision, "bfloat16"), 0),
    Check("segment_cpu", "dates and durations", arrays.times, 0),
    Check("segment_cpu", "rows for several threads", arrays.many_rows),
    *_in_both_precisions(
        Check("segment_cpu", "sum and argmax", arrays.reductions),
        Check("segment_cpu", "reductions of short sequences", arrays.short_reductions),
        Check("segment_cpu", "statistics and products", arrays.statistics),
        Check("segment_cpu", "reductions that skip NaN", arrays.skipping_nan),
        Check("segment_cpu", "cumsum", arrays.cumsum),
        Check("segment_cpu", "softmax", arrays.softmax),
        Check("segment_cpu", "narrow and wide windows", arrays.rolling),
        Check("segment_cpu", "diff", arrays.diff),
        Check("linear_scan_cpu", "linear scan", arrays.linear_scan),
        Check("pooling_cpu", "gradients of pooling", arrays.pooling_gradients),
        *_viterbi("viterbi_cpu", 57),
        *_viterbi("viterbi_lanes", 6),  # the most that the narrowest vectors take in float64
        *_nbest("viterbi_nbest_cpu"),
        *_crf("crf_cpu", 57),
        *_ctc("ctc_cpu"),
        Check("beam_search_cpu", "CTC decoding", ctc.decoding),
        *_gru("rnn_in_place", 20, reset_after=False),
        *_gru("rnn_cpu", 60),
        _lstm("rnn_cpu", 60),
        Check("rnn_cpu", "bidirectional GRU and LSTM", recurrent.models),
    ),
    _hmm("hmm_cpu"),
    Check("ctc_cpu", "CTC gradients, from checkpoints", ctc.long_gradients),
    Check("beam_search_cpu", "CTC decoding of a stream, float16", ctc.streaming, 0),
    # Threads share the sequences of the first, and the hidden units of the second.
    _dense("rnn_cpu", 50, 12, 60),
    _dense("rnn_cpu", 1, 12, 512),
    Check("rnn_int16", "quantised GRU and LSTM", recurrent.quantized, _TOLERANCES["int16"]),
    Check("rnn_int16_vnni", "quantised GRU and LSTM", recurrent.quantized, _TOLERANCES["int16"]),
]
