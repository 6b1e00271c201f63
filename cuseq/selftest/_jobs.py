"""Small calls that together run every kernel. `put` copies an input to the device that is being checked."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import cuseq
from cuseq._device import Array
from cuseq._device.optional import require
from cuseq._ops import bert, hmm, pooling

Put: TypeAlias = Callable[[Array], Array]
Results: TypeAlias = tuple[Any, ...]  # arrays and Raggeds

_SHORT = (5, 0, 9, 1, 3)
_LONG = (3, 1100, 1, 40)  # the segment kernels take the second in pieces, and then combine those
_CTC_LENGTHS = (9, 0, 90)  # the last one's target takes two warps


def gather_and_scatter(put: Put) -> Results:
    rows, index = put(_random(40, 6)), put(np.random.default_rng(0).permutation(40))
    return cuseq.gather_rows(rows, index), cuseq.scatter_rows(rows, index)


def time_major(put: Put) -> Results:
    x = _batch(put, _SHORT, 6)
    return cuseq.to_time_major(x), cuseq.from_time_major(x.values, x.lod)


def padding(put: Put) -> Results:
    padded = _batch(put, _SHORT, 6).to_padded()
    return padded, cuseq.Ragged.from_padded(padded, _SHORT)


def bad_index(put: Put) -> Results:
    """Whether an index with a duplicate raises `ValueError`."""
    try:
        cuseq.scatter_rows(put(_random(3, 6)), put(np.array([2, 0, 2])))
    except ValueError:
        return (np.array(True),)
    return (np.array(False),)


def position_ids(put: Put) -> Results:
    return (_batch(put, _SHORT, 1).position_ids(),)


def group_by(put: Put) -> Results:
    keys, times = put(np.random.default_rng(0).integers(7, size=300)), put(_random(300))
    return (cuseq.Batch.group_by({"key": keys, "time": times}, "key", order_by="time")["time"],)


def bert_samples(put: Put) -> Results:
    samples, width = 5, 40
    fields = np.random.default_rng(0).integers(0, 3, 4 * samples * width, np.int16)
    starts = np.arange(samples)[::-1] * width
    return tuple(bert.collect(put(fields), starts, width, samples * width, 2))


def reductions(put: Put) -> Results:
    x = _batch(put, _LONG, 4)
    return x.sum(axis=1), x.argmax(axis=1)


def short_reductions(put: Put) -> Results:
    lengths = (*_SHORT, 20) * 8
    x = cuseq.Ragged.from_lengths(put(_random(sum(lengths))), lengths)
    filled = x[x.lengths > 0]
    return x.sum(axis=1), x.argmax(axis=1), filled.mean(axis=1), filled.min(axis=1)


def half_precision(put: Put) -> Results:
    return (np.diff(_batch(put, _LONG, 4).astype(np.float16), axis=1),)


def durations(put: Put) -> Results:
    x = (1000 * _batch(put, _LONG, 4)).astype(np.int64).astype("m8[s]")
    return x.mean(axis=1).astype(np.int64), x.cumsum(axis=1).astype(np.int64)


def broadcast_and_mask(put: Put) -> Results:
    x = cuseq.Ragged.from_lengths(put(_random(sum(_LONG))), _LONG)
    return x - x.sum(axis=1, keepdims=True), x[x > 0]


def cumsum(put: Put) -> Results:
    return (np.cumsum(_batch(put, _LONG, 4), axis=1),)


def linear_scan(put: Put) -> Results:
    """The wide rows make two groups of chunks."""
    narrow, wide = _batch(put, (*_LONG, 9000), 1), _batch(put, (3, 8400), 17)
    decays = put(1 - np.abs(_random(*wide.values.shape, scale=0.01)))
    return cuseq.linear_scan(narrow, 0.99, initial=put(_random(5, 1))), cuseq.linear_scan(wide, decays, reverse=True)


def softmax(put: Put) -> Results:
    return (cuseq.log_softmax(_batch(put, _LONG, 4), axis=1),)


def sort(put: Put) -> Results:
    x = _batch(put, (*_SHORT, 150), 4)  # the last one is sorted in runs, which are then merged
    return np.sort(x, axis=1), np.argsort(x, axis=1)


def median(put: Put) -> Results:
    return (np.median(_batch(put, (4, 1, 150), 2), axis=1),)


def rolling(put: Put) -> Results:
    x = _batch(put, _LONG, 2)
    return cuseq.rolling(x, 6, "mean"), cuseq.rolling(x, 300, "mean")


def roll(put: Put) -> Results:
    return (np.roll(_batch(put, _SHORT, 4), 2, axis=1),)


def diff(put: Put) -> Results:
    return (np.diff(_batch(put, _SHORT, 4), axis=1),)


def pooling_gradients(put: Put) -> Results:
    x = _batch(put, _LONG, 4)
    short = _batch(put, _SHORT, 4)
    d_pooled = put(_random(len(x), 4))
    _, positions = pooling.extremes(x.values, x.lod, "max")
    kept = {"sum": None, "mean": None, "max": positions, "prod": x.values, "logsumexp": x.values}
    return (
        *(pooling.gradient(d_pooled, x.lod, operation, kept[operation]) for operation in kept),
        pooling.gradient(x.values, x.lod, "softmax", cuseq.softmax(x, axis=1).values),
        *pooling.extremes(short.values, short.lod, "min"),
    )


def viterbi(tags: int, put: Put) -> Results:
    return cuseq.viterbi(_batch(put, _SHORT, tags), put(_random(tags, tags)))


def nbest(put: Put) -> Results:
    return cuseq.viterbi_nbest(_batch(put, _SHORT, 9), put(_random(9, 9)), 3)


def crf_gradients(tags: int, put: Put) -> Results:
    emissions = _batch(put, _SHORT, tags)
    gold = cuseq.Ragged(np.random.default_rng(0).integers(0, tags, sum(_SHORT)), emissions.lod)
    return cuseq.crf_gradients(emissions, gold, put(_random(tags, tags)))


def long_crf_gradients(put: Put) -> Results:
    emissions = _batch(put, (3, 0, 100), 5)  # which is cut into chunks, where that is forced
    gold = cuseq.Ragged(np.random.default_rng(0).integers(0, 5, 103), emissions.lod)
    return cuseq.crf_gradients(emissions, gold, put(_random(5, 5)))


def hmm_step(put: Put) -> Results:
    """The operations of one iteration, for which the estimators would need scikit-learn."""
    lod, states, features = cuseq.LoD.from_lengths(_SHORT * 20), 3, 4
    x, means = put(_random(360, features, dtype="float64")), put(_random(states, features, dtype="float64"))
    chances = put(np.random.default_rng(0).dirichlet(np.ones(states), 1 + states))
    results = []
    for whitening in (np.full((states, features), 0.5), np.tril(_random(states, features, features, dtype="float64"))):
        densities = put(np.zeros((len(x), states)))
        hmm.normal_densities(x, False, hmm.Normals(means, put(whitening), means), densities)
        _, marginals, counts = hmm.expect(densities, lod, chances, {})
        results += [counts, *hmm.normal_moments(x, False, marginals, means, whitening.ndim == 3)]
    return *results, hmm.count_symbols(marginals, hmm.Symbols(put(np.arange(len(x)) % 7), 7))


def ctc_gradients(scale: float, put: Put) -> Results:
    return cuseq.ctc_gradients(_batch(put, _CTC_LENGTHS, 7) * scale, _targets())


def ctc_align(put: Put) -> Results:
    return cuseq.ctc_align(_batch(put, _CTC_LENGTHS, 7), _targets())


def decoding(put: Put) -> Results:
    """The labels take two turns of a warp."""
    unigrams = [0, 5], range(5), [-99, -1, -3, -0.5, -1], [-0.2, 0, 0, -0.3, 0.1]
    bigrams: Any = [0, 1, 1, 1, 3, 3], [4, 1, 3], [-0.1, -0.4, -0.2], []
    lm = cuseq.NgramModel(["<s>", "</s>", "<unk>", "a", "ab"], [unigrams, bigrams])
    decoder = cuseq.CTCDecoder(["", *" ab" * 12], lm, beam=12)
    scores = _batch(put, (9, 0, 40), 37) * 4
    words = decoder.words(scores.to_padded(), lengths=scores.lod, hotwords=["ba b"])
    return decoder.decode_nbest(scores, 3)[0], words["stop"], words["probability"], lm.score(["ab a a", "b"])


def _targets() -> list[Array]:
    return [np.random.default_rng(0).integers(1, 7, length // 2) for length in _CTC_LENGTHS]


def gru(hidden: int, dtype: str, reset_after: bool, put: Put) -> Results:
    return cuseq.gru(**_layer_arguments(3, hidden, dtype, put), reset_after=reset_after)


def gru_gradients(hidden: int, dtype: str, reset_after: bool, put: Put) -> Results:
    d_states = put(_random(sum(_SHORT), hidden, dtype=dtype))
    return cuseq.gru_gradients(**_layer_arguments(3, hidden, dtype, put), d_states=d_states, reset_after=reset_after)


def lstm(hidden: int, dtype: str, put: Put) -> Results:
    arguments = _layer_arguments(4, hidden, dtype, put)
    arguments |= {"c0": arguments["h0"], "peepholes": put(_random(3, hidden, dtype=dtype, scale=0.5))}
    states, last = cuseq.lstm(**arguments)
    return states, *last, *cuseq.lstm_gradients(**arguments, d_states=put(_random(sum(_SHORT), hidden, dtype=dtype)))


def quantized(put: Put) -> Results:
    def states(kind: type[cuseq.GRU | cuseq.LSTM], gates: int) -> Array:
        given = _layer_arguments(gates, 60, "float32", put)
        model = kind([[(given["w_ih"], given["w_hh"], given["b_ih"], given["b_hh"])]])
        return model.quantize()(given["x"], lengths=_SHORT)[0]

    return states(cuseq.GRU, 3), states(cuseq.LSTM, 4)


def _layer_arguments(gates: int, hidden: int, dtype: str, put: Put) -> dict[str, Any]:
    inputs, width = 8, gates * hidden
    arrays = {
        "x": _random(sum(_SHORT), inputs, dtype=dtype),
        "w_ih": _random(width, inputs, dtype=dtype, scale=inputs**-0.5),
        "w_hh": _random(width, hidden, dtype=dtype, scale=hidden**-0.5),
        "b_ih": _random(width, dtype=dtype),
        "b_hh": _random(width, dtype=dtype, scale=0.5),
        "h0": _random(len(_SHORT), hidden, dtype=dtype),
    }
    return {name: put(array) for name, array in arrays.items()} | {"lengths": _SHORT}


def _batch(put: Put, lengths: tuple[int, ...], width: int) -> Any:
    return cuseq.Ragged.from_lengths(put(_random(sum(lengths), width)), lengths)


def _random(*shape: int, dtype: str = "float32", scale: float = 1) -> Array:
    """The same numbers whenever the shape is the same, so that the reference gets them too."""
    numbers = np.random.default_rng(shape).normal(0, scale, shape)
    return numbers.astype(require("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype)
