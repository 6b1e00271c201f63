"""A call for each family of CPU kernels, to compare two builds of them. It needs only NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import cuseq
from benchmarks import workloads

Call = Callable[[], Any]


def jobs(quick: bool = False) -> dict[str, Callable[[], Call]]:
    """Each makes its inputs, and any model that belongs to one build, and returns the call to time."""
    documents = workloads.lengths("documents")[: 2 if quick else None]
    events = np.tile(workloads.lengths("sentences"), 1 if quick else 100)
    return {
        "GRU, H = 64": partial(_layer, cuseq.gru, 3, 64, documents),
        "LSTM, H = 256": partial(_layer, cuseq.lstm, 4, 256, documents),
        "GRU gradients, H = 64": partial(_layer_gradients, cuseq.gru_gradients, 3, 64, documents),
        "LSTM gradients, H = 128": partial(_layer_gradients, cuseq.lstm_gradients, 4, 128, documents),
        "LSTM, one sequence": partial(_layer, cuseq.lstm, 4, 128, documents[:1]),
        "quantised LSTM, H = 256": partial(_quantized, 256, documents),
        **{f"Viterbi, {tags} tags": partial(_chain, cuseq.viterbi, tags, documents) for tags in (6, 17, 128)},
        "four best paths": partial(_chain, partial(cuseq.viterbi_nbest, n=4), 9, documents),
        **{f"CRF marginals, {tags} tags": partial(_chain, cuseq.crf_marginals, tags, documents) for tags in (9, 64)},
        "CTC gradients": partial(_ctc, cuseq.ctc_gradients, documents),
        "CTC alignment": partial(_ctc, cuseq.ctc_align, documents),
        "beam search": partial(_beam_search, documents[:8]),
        **{name: partial(_along, function, (), events) for name, function in _OF_SCALARS.items()},
        **{f"{name} of rows": partial(_along, function, (16,), events) for name, function in _OF_ROWS.items()},
    }


_OF_SCALARS = {
    "sum": partial(np.sum, axis=1),
    "argmax": partial(np.argmax, axis=1),
    "variance": partial(np.var, axis=1),
    "cumsum": partial(np.cumsum, axis=1),
    "softmax": partial(cuseq.softmax, axis=1),
    "sort": partial(np.sort, axis=1),
    "median": partial(np.median, axis=1),
    "rolling maximum": partial(cuseq.rolling, window=5, operation="max"),
    "linear scan": partial(cuseq.linear_scan, decay=0.9),
    "padding": lambda x: x.to_padded()[0],
}
_OF_ROWS = {
    "mean": partial(np.mean, axis=1),
    "maximum": partial(np.max, axis=1),
    "linear scan": partial(cuseq.linear_scan, decay=0.9),
    "time-major order": cuseq.to_time_major,
}


def _normal(*shape: int, scale: float = 1) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)


def _weights(gates: int, hidden: int) -> np.ndarray:
    return _normal(2, gates * hidden, hidden, scale=hidden**-0.5)


def _layer(function: Callable[..., Any], gates: int, hidden: int, lengths: np.ndarray) -> Call:
    x, weights = _normal(lengths.sum(), hidden), _weights(gates, hidden)
    return lambda: function(x, *weights, lengths=lengths)[0]


def _layer_gradients(function: Callable[..., Any], gates: int, hidden: int, lengths: np.ndarray) -> Call:
    return _layer(partial(function, d_states=_normal(lengths.sum(), hidden)), gates, hidden, lengths)


def _quantized(hidden: int, lengths: np.ndarray) -> Call:
    w_ih, w_hh = _weights(4, hidden) / 4
    model = cuseq.LSTM.from_torch({"weight_ih_l0": w_ih, "weight_hh_l0": w_hh}).quantize()
    x = _normal(lengths.sum(), hidden)
    return lambda: model(x, lengths=lengths)[0]


def _chain(function: Callable[..., Any], tags: int, lengths: np.ndarray) -> Call:
    return partial(function, _normal(lengths.sum(), tags), _normal(tags, tags), lengths=lengths)


def _log_probs(lengths: np.ndarray, scale: float = 1) -> np.ndarray:
    scores = _normal(lengths.sum(), 29, scale=scale)
    return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)


def _ctc(function: Callable[..., Any], lengths: np.ndarray) -> Call:
    labels = np.random.default_rng(0).integers(1, 29, (lengths // 4).sum())
    return partial(function, _log_probs(lengths), cuseq.Ragged.from_lengths(labels, lengths // 4), lengths=lengths)


def _beam_search(lengths: np.ndarray) -> Call:
    decoder, scores = cuseq.CTCDecoder(["", *"abcdefghijklmnopqrstuvwxyz' "]), _log_probs(lengths, scale=5)
    return lambda: np.array([len(text) for text in decoder.decode(scores, lengths=lengths)])


def _along(function: Callable[..., Any], features: tuple[int, ...], lengths: np.ndarray) -> Call:
    return partial(function, cuseq.Ragged.from_lengths(_normal(lengths.sum(), *features), lengths))
