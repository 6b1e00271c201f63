"""Which job runs on which implementation. A test checks that these lists cover every kernel and implementation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cuseq.selftest import _jobs as jobs

_TOLERANCES = {"float32": 2e-5, "float16": 1e-2, "bfloat16": 6e-2, "int16": 1e-3}


class Check(NamedTuple):
    implementation: str
    title: str
    job: Callable[[jobs.Put], jobs.Results]
    tolerance: float = _TOLERANCES["float32"]


def _row_copies(implementation: str) -> list[Check]:
    return [
        Check(implementation, "gather and scatter", jobs.gather_and_scatter, 0),
        Check(implementation, "time-major order", jobs.time_major, 0),
        Check(implementation, "padding", jobs.padding, 0),
    ]


def _crf(for_paths: str, for_sums: str, tags: int) -> list[Check]:
    return [
        Check(for_paths, f"Viterbi, {tags} tags", partial(jobs.viterbi, tags)),
        Check(for_sums, f"CRF gradients, {tags} tags", partial(jobs.crf_gradients, tags)),
    ]


def _ctc(implementation: str) -> list[Check]:
    return [
        Check(implementation, "CTC gradients", partial(jobs.ctc_gradients, 1)),
        Check(implementation, "CTC gradients, scores in the millions", partial(jobs.ctc_gradients, 1e6)),
        Check(implementation, "CTC alignment", jobs.ctc_align),
    ]


def _gru(implementation: str, hidden: int, dtype: str = "float32", reset_after: bool = True) -> list[Check]:
    case = (hidden, dtype, reset_after)
    label = f"H = {hidden}, {dtype}"
    tolerance = _TOLERANCES[dtype]
    return [
        Check(implementation, f"GRU, {label}", partial(jobs.gru, *case), tolerance),
        Check(implementation, f"GRU gradients, {label}", partial(jobs.gru_gradients, *case), tolerance),
    ]


def _lstm(implementation: str, hidden: int, dtype: str = "float32") -> list[Check]:
    title = f"LSTM and its gradients, H = {hidden}, {dtype}"
    return [Check(implementation, title, partial(jobs.lstm, hidden, dtype), _TOLERANCES[dtype])]


# Kernels whose blocks synchronise with each other come last, since they are the likeliest to hang.
ON_GPU = [
    *_row_copies("trans_map"),
    Check("check_index", "an index with a duplicate", jobs.bad_index, 0),
    Check("number_rows", "position ids", jobs.position_ids, 0),
    Check("bert_gather", "BERT samples", jobs.bert_samples, 0),
    Check("segment", "sum and argmax", jobs.reductions),
    Check("segment", "broadcasting and masking", jobs.broadcast_and_mask),
    Check("segment_scan", "cumsum", jobs.cumsum),
    Check("segment_softmax", "softmax", jobs.softmax),
    Check("segment_rolling", "narrow and wide windows", jobs.rolling),
    Check("segment_sort", "sort and argsort", jobs.sort, 0),
    Check("segment_sort", "median", jobs.median),
    Check("segment_roll", "roll", jobs.roll, 0),
    Check("segment_diff", "diff", jobs.diff),
    Check("pooling", "gradients of pooling", jobs.pooling_gradients),
    Check("viterbi_nbest", "three best paths", jobs.nbest),
    *_crf("crf_resident", "crf_resident", 57),
    Check("crf_chunked", "CRF gradients, in chunks", jobs.long_crf_gradients),
    Check("hmm", "a step of Baum-Welch", jobs.hmm_step),
    *_ctc("ctc_sweep"),
    Check("pruning", "CTC decoding", jobs.decoding),
    *_gru("rnn_solo", 60),
    *_lstm("rnn_solo", 128),  # with one gate's weights in shared memory
    *_gru("rnn_step", 20, reset_after=False),
    Check("linear_scan", "linear scan", jobs.linear_scan),
    *_crf("crf_tiled", "crf_tiled", 130),
    # At this size a cluster, and a team of the grid, has several blocks.
    *_gru("rnn_cluster", 160),
    *_gru("rnn_grid", 160),
    # From sm_80, half precision runs on the tensor cores.
    *_gru("rnn_grid", 160, "float16"),
    *_gru("rnn_grid", 160, "bfloat16")[:1],
    *_lstm("rnn_cluster", 160),
    *_lstm("rnn_grid", 160, "float16"),
]

ON_CPU = [
    *_row_copies("rows_cpu"),
    Check("rows_cpu", "broadcasting and masking", jobs.broadcast_and_mask),
    Check("groups_cpu", "group_by", jobs.group_by, 0),
    Check("segment_cpu", "sum and argmax", jobs.reductions),
    Check("segment_cpu", "cumsum", jobs.cumsum),
    Check("segment_cpu", "softmax", jobs.softmax),
    Check("segment_cpu", "narrow and wide windows", jobs.rolling),
    Check("segment_cpu", "sort and argsort", jobs.sort, 0),
    Check("segment_cpu", "median", jobs.median),
    Check("rows_cpu", "roll", jobs.roll, 0),
    Check("segment_cpu", "diff", jobs.diff),
    Check("segment_cpu", "reductions of short sequences", jobs.short_reductions),
    Check("segment_cpu", "half precision", jobs.half_precision, 0),
    Check("segment_cpu", "sums and means of durations", jobs.durations, 0),
    Check("linear_scan_cpu", "linear scan", jobs.linear_scan),
    Check("pooling_cpu", "gradients of pooling", jobs.pooling_gradients),
    *_crf("viterbi_cpu", "crf_cpu", 57),
    Check("viterbi_lanes", "Viterbi, 9 tags", partial(jobs.viterbi, 9)),
    Check("viterbi_nbest_cpu", "three best paths", jobs.nbest),
    Check("hmm_cpu", "a step of Baum-Welch", jobs.hmm_step),
    *_ctc("ctc_cpu"),
    Check("beam_search_cpu", "CTC decoding", jobs.decoding),
    *_gru("rnn_in_place", 20, reset_after=False),
    *_gru("rnn_cpu", 60),
    *_lstm("rnn_cpu", 60),
    Check("rnn_int16", "quantised GRU and LSTM", jobs.quantized, _TOLERANCES["int16"]),
    Check("rnn_int16_vnni", "quantised GRU and LSTM", jobs.quantized, _TOLERANCES["int16"]),
]
