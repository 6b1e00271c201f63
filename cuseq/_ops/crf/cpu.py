"""Viterbi and the CRF's sums on the compiled kernels. Emissions are widened to the scores' dtype."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import CPU, Array, threads
from cuseq._layout.lod import LoD, longest_of
from cuseq._ops.compiled import not_built, on_kernel, readable, sequences, sorted_sequences
from cuseq._ops.crf.chain import MODEST, ORDINARY, Chain, Problem, without_levels

_Kernel = Callable[..., None]
_LIMITS = ORDINARY, MODEST
_MOVES_A_ROW = 48  # `viterbi_lanes` tries so many transitions in the time that `viterbi_cpu` takes for a row


def _viterbi(kernel: _Kernel, emissions: Array, lod: LoD, chain: Chain, in_order: bool = False) -> tuple[Array, Array]:
    dtype = chain.transitions.dtype
    allowed = threads.allowed()
    scores, paths = np.empty(len(lod.lengths), dtype), np.empty(len(emissions), np.int32)
    walk = sorted_sequences(lod) if in_order else sequences(lod, allowed)
    kernel(_described(chain), _LIMITS, walk, readable(emissions, dtype), scores, paths, allowed)
    return scores, paths


def _lanes_refuse(problem: Problem) -> str | None:
    if reason := not_built(problem):
        return reason
    most = getattr(CPU.kernels, f"viterbi_lanes_most_tags_{problem.score_dtype}")()
    return f"it takes at most {most} tags" if problem.tags > most else None


def _lanes_defer(problem: Problem, emissions: Array, lod: LoD, chain: Chain) -> str | None:
    """A step costs the same however few lanes have a sequence, whereas `viterbi_cpu` shares them among the threads."""
    rows_each = len(emissions) / max(threads.allowed(), 2)
    is_sparse = len(lod.lengths) == 1 or rows_each * _MOVES_A_ROW < longest_of(lod) * problem.tags**2
    return "too few sequences would share a vector" if is_sparse else None


def _nbest(kernel: _Kernel, emissions: Array, lod: LoD, chain: Chain, n: int) -> tuple[Array, Array]:
    dtype = chain.transitions.dtype
    allowed = threads.allowed()
    scores, paths = np.empty((len(lod.lengths), n), dtype), np.empty((len(emissions), n), np.int32)
    kernel(_described(chain), _LIMITS, sequences(lod, allowed), readable(emissions, dtype), n, scores, paths, allowed)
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


def _kernel_name(stem: str) -> Callable[[Problem], str]:
    return lambda problem: f"{stem}_{problem.score_dtype}"


VITERBI = on_kernel("viterbi_cpu", _viterbi, _kernel_name("viterbi"))
VITERBI_IN_LANES = on_kernel(
    "viterbi_lanes",
    functools.partial(_viterbi, in_order=True),
    _kernel_name("viterbi_lanes"),
    _lanes_refuse,
    _lanes_defer,
)
NBEST = on_kernel("viterbi_nbest_cpu", _nbest, _kernel_name("viterbi_nbest"))
FORWARD = on_kernel("crf_cpu", _forward, _kernel_name("crf_forward"))
BACKWARD = on_kernel("crf_cpu", _backward, _kernel_name("crf_backward"))
