"""Launch shapes for crf_chunked.cu, with which a few long sequences fill a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import WARP, Array
from cuseq._layout.integers import Integers, ceil_div, offsets_of, power_of_two_from
from cuseq._layout.lod import LoD, derived, longest_of
from cuseq._ops.crf.chain import Chain, Problem
from cuseq._ops.crf.gpu import Outputs, backward, chain_kernel, scores_and_partitions, wide_tags
from cuseq._ops.table import Implementation

MOST_TAGS = 16
LEAST_STEPS = 32  # of a chunk
_LEAST_ROWS = 1024  # of the longest sequence, below which the three more launches cost more than they save
_LANES_AN_SM = 512  # that walk at once with no loss of speed
_THREADS = 64
_TAKEN_NUMBERS = 3  # in the kernel's `Taken`


def _refuses(problem: Problem) -> str | None:
    return f"it takes at most {MOST_TAGS} tags" if problem.tags > MOST_TAGS else None


def _defers(problem: Problem, emissions: Array, lod: LoD, *_: Any) -> str | None:
    """It walks each row once for every tag and once more, which pays only on lanes that would otherwise be idle."""
    longest, lanes = longest_of(lod), problem.device.limits.sms * _LANES_AN_SM
    if longest < _LEAST_ROWS:
        return "no sequence is long"
    steps = len(emissions) * (problem.tags + 1) * _lanes(problem) / lanes
    return "the sequences fill the GPU uncut" if 2 * steps > longest else None


def _lanes(problem: Problem) -> int:
    return max(power_of_two_from(problem.tags), 4)


def _cut_table(lod: LoD) -> Integers:
    """The table of `Cuts`, which the host needs too."""
    return derived(lod, "cuts of chains", lambda: _cut(lod))


def _cut(lod: LoD) -> Integers:
    """Two walks of a chunk take as many steps as the join, which makes their sum least."""
    sizes = np.maximum(np.sqrt(lod.lengths / 2).astype(np.int64), LEAST_STEPS)
    chunks = np.maximum((lod.lengths + sizes - 1) // sizes, 1)
    return np.concatenate((offsets_of(chunks - 1), offsets_of(chunks), sizes))


class _Chunked:
    def __init__(self, problem: Problem) -> None:
        self._gpu, self._problem, self._lanes = problem.device, problem, _lanes(problem)
        macros: dict[str, Any] = {
            "EMISSION": problem.emission_dtype,
            "SCORE": problem.score_dtype,
            "LANES": self._lanes,
        }
        names = "crf_transfer", "crf_join", "crf_walk", "crf_add_up"
        self._kernels = {name: chain_kernel("crf_chunked", name, **macros) for name in names}
        for kernel in self._kernels.values():
            self._gpu.load(kernel)

    def forward(
        self,
        emissions: Array,
        lod: LoD,
        chain: Chain,
        tags: Array,
        keep: bool = True,
        with_partitions: bool = False,
        as_logarithms: bool = False,  # this implementation's messages always are
    ) -> tuple[Array, Array]:
        gpu, dtype, count = self._gpu, self._problem.score_dtype, len(lod.lengths)
        messages = gpu.empty((len(emissions), self._problem.tags + 1), dtype) if keep else None
        totals = gpu.empty((self._cuts(lod) + count, 2), np.float64)
        batch = self._batch(gpu.contiguous(emissions), lod, chain, 0)
        self._walk(batch, lod, wide_tags(gpu, tags), messages, totals)
        scores = gpu.empty((2, count) if with_partitions else count, dtype)
        results = scores_and_partitions(scores, tags is None and not keep)
        self._launch("crf_add_up", count * WARP, *batch, totals, int(tags is not None), *results)
        return scores, messages

    def sweep(self, emissions: Array, lod: LoD, chain: Chain, outputs: Outputs) -> None:
        self._walk(self._batch(emissions, lod, chain, outputs.reversed), lod, None, outputs.messages, None)

    def _batch(self, emissions: Array, lod: LoD, chain: Chain, is_reversed: int) -> tuple[Any, ...]:
        """The kernels' CHAIN_PARAMETERS."""
        sequences = self._gpu.worklist(lod), len(lod.lengths)
        return emissions, *sequences, self._problem.tags, *chain, is_reversed, self._gpu.table(lod, _cut_table)

    def _walk(self, batch: tuple[Any, ...], lod: LoD, gold: Array, messages: Array, totals: Array) -> None:
        gpu, tags, dtype = self._gpu, self._problem.tags, self._problem.score_dtype
        count, cuts = len(lod.lengths), self._cuts(lod)
        transfers, taken = gpu.empty((cuts, tags, tags), dtype), gpu.empty((cuts, tags, _TAKEN_NUMBERS), np.float64)
        states = gpu.empty((cuts, tags), dtype)
        self._launch("crf_transfer", cuts * tags * self._lanes, *batch, transfers, taken)
        self._launch("crf_join", count * self._lanes, batch[-1], count, tags, transfers, taken, states)
        self._launch("crf_walk", (cuts + count) * self._lanes, *batch, states, gold, messages, totals)

    def _cuts(self, lod: LoD) -> int:
        return int(_cut_table(lod)[len(lod.lengths)])

    def _launch(self, name: str, threads: int, *arguments: Any) -> None:
        self._gpu.launch(self._kernels[name], ceil_div(threads, _THREADS), _THREADS, *arguments)


def _prepare_backward(problem: Problem) -> Callable[..., Any]:
    chunked = _Chunked(problem._replace(emission_dtype=problem.score_dtype))  # it reads a shifted copy
    return functools.partial(backward, problem.device, chunked.sweep, is_normalised=True)


FORWARD = Implementation("crf_chunked", _refuses, lambda problem: _Chunked(problem).forward, _defers)
BACKWARD = Implementation("crf_chunked", _refuses, _prepare_backward, _defers)
