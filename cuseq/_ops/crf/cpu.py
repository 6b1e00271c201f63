"""Viterbi and the CRF's sums on the compiled kernels. Emissions are widened to the scores' dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import Array, threads
from cuseq._layout.lod import LoD
from cuseq._ops.compiled import on_kernel, readable, sequences
from cuseq._ops.crf.chain import Chain
from cuseq._ops.crf.levels import MODEST, ORDINARY, without_levels

_Kernel = Callable[..., None]
_LIMITS = ORDINARY, MODEST


def _viterbi(kernel: _Kernel, emissions: Array, lod: LoD, chain: Chain) -> tuple[Array, Array]:
    dtype = chain.transitions.dtype
    allowed = threads.allowed()
    scores, paths = np.empty(len(lod.lengths), dtype), np.empty(len(emissions), np.int32)
    kernel(_described(chain), _LIMITS, sequences(lod, allowed), readable(emissions, dtype), scores, paths, allowed)
    return scores, paths


def _forward(
    kernel: _Kernel,
    emissions: Array,
    lod: LoD,
    chain: Chain,
    tags: Array,
    keep: bool = True,
    with_partitions: bool = False,
    as_logarithms: bool = False,
) -> tuple[Array, Array]:
    dtype = chain.transitions.dtype
    allowed = threads.allowed()
    scores = np.empty((2, len(lod.lengths)) if keep and tags is None else len(lod.lengths), dtype)
    messages = np.empty((len(emissions), emissions.shape[1] + 1), dtype) if keep else None
    given = readable(emissions, dtype), readable(tags, np.int64)
    kernel(_described(chain), sequences(lod, allowed), *given, scores, messages, as_logarithms, allowed)
    return scores[0] if scores.ndim == 2 and not with_partitions else scores, messages


def _backward(
    kernel: _Kernel,
    emissions: Array,
    lod: LoD,
    chain: Chain,
    tags: Array,
    scores: Array,
    messages: Array,
    weights: Array = None,
    for_chain: bool = True,
) -> tuple[Array, Array]:
    dtype = chain.transitions.dtype
    allowed = threads.allowed()
    width = emissions.shape[1]
    d_emissions = np.empty(emissions.shape, dtype)
    d_chain = np.empty((width + 2, width), dtype) if for_chain else None
    sums = (readable(array, dtype) for array in (messages, scores, weights))
    posterior = readable(emissions, dtype), readable(tags, np.int64), *sums, d_emissions
    kernel(_described(chain), sequences(lod, allowed), posterior, d_chain, allowed)
    return d_emissions, d_chain


def _described(chain: Chain) -> list[Any]:
    """The `Chain` of chain.h."""
    chain, levels = without_levels(chain)
    parts = (readable(part, chain.transitions.dtype) for part in chain)
    return [*parts, np.array(levels) if any(levels) else None, len(chain.transitions)]


VITERBI = on_kernel("viterbi_cpu", _viterbi, lambda problem: f"viterbi_{problem.score_dtype}")
FORWARD = on_kernel("crf_cpu", _forward, lambda problem: f"crf_forward_{problem.score_dtype}")
BACKWARD = on_kernel("crf_cpu", _backward, lambda problem: f"crf_backward_{problem.score_dtype}")
