"""Every operation on sequences as a function of one float32 `Ragged`, for the checks that all of them must pass."""

import numpy as np

import cuseq
from cuseq import Ragged

WIDTH = 6
_rng = np.random.default_rng(0)
_SHAPES = {"w_ih": (24, WIDTH), "w_hh": (24, 8), "moves": (WIDTH, WIDTH), "wide": (WIDTH, 130), "many": (130, 130)}
WEIGHTS = {name: _rng.normal(size=shape).astype(np.float32) for name, shape in _SHAPES.items()}
WEIGHTS |= {f"{name}64": WEIGHTS[name].astype(np.float64) for name in ("w_ih", "w_hh")}


def batch(lengths, seed=0):
    return Ragged.from_lengths(np.random.default_rng(seed).normal(size=(sum(lengths), WIDTH)).astype("f"), lengths)


def _tags(x):
    return Ragged(x.lod.lengths.repeat(x.lod.lengths) % WIDTH, x.lod)


# Each gives a tuple of results: a Ragged with the offsets of `x`, or an array with one entry a sequence.
OPERATIONS = {
    "time_major": lambda x, w: (cuseq.from_time_major(cuseq.to_time_major(x, reverse=True), x.lod, reverse=True),),
    "padding": lambda x, w: (Ragged.from_padded(x.to_padded(side="left"), x.lod, side="left"),),
    "gru": lambda x, w: cuseq.gru(x, w["w_ih"], w["w_hh"], reverse=True),
    "gru_float64": lambda x, w: cuseq.gru(x.astype(np.float64), w["w_ih64"], w["w_hh64"], reset_after=False),
    "gru_gradients": lambda x, w: cuseq.gru_gradients(
        x, w["w_ih"], w["w_hh"], d_states=cuseq.gru(x, w["w_ih"], w["w_hh"])[0]
    )[::5],
    "viterbi": lambda x, w: cuseq.viterbi(x, w["moves"]),
    "viterbi_many_tags": lambda x, w: cuseq.viterbi(x @ w["wide"], w["many"]),
    "viterbi_nbest": lambda x, w: cuseq.viterbi_nbest(x, w["moves"], 3),
    "crf_log_partition": lambda x, w: (cuseq.crf_log_partition(x, w["moves"]),),
    "crf_marginals": lambda x, w: (cuseq.crf_marginals(x, w["moves"]),),
    "crf_gradients": lambda x, w: cuseq.crf_gradients(x, _tags(x), w["moves"])[:2],
    "sum": lambda x, w: (x.sum(axis=1), x.mean(axis=1)),
    "extremes": lambda x, w: (x.max(axis=1), x.argmin(axis=1)),
    "softmax": lambda x, w: (cuseq.softmax(x, axis=1), cuseq.logsumexp(x, axis=1)),
    "cumsum": lambda x, w: (np.cumsum(x, axis=1),),
    "sort": lambda x, w: (np.sort(x, axis=1), np.argsort(x, axis=1)),
    "broadcast": lambda x, w: (x - x.max(axis=1, keepdims=True),),
    "reverse": lambda x, w: (x[:, ::-1],),
    "position_ids": lambda x, w: (x.with_values(x.position_ids()),),
}


def by_sequence(results):
    """Host results as, for each sequence, its part of each of them."""
    return list(zip(*(r.to_list() if isinstance(r, Ragged) else list(r) for r in results), strict=True))


def bits(results):
    return [(r.values if isinstance(r, Ragged) else r).tobytes() for r in results]
