"""An HMM's operations on the compiled kernels."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import CPU, Array, Device, threads
from cuseq._layout.lod import LoD
from cuseq._ops.compiled import not_built, on_kernel, readable
from cuseq._ops.hmm import reference
from cuseq._ops.hmm.reference import Expectations, Moments, Normals, Symbols

_MOST_FEW_STATES = 8


class Problem(NamedTuple):
    device: Device
    states: int

    @classmethod
    def of(cls, device: Device, log_densities: Array, *_: Any) -> "Problem":
        return cls(device, log_densities.shape[1])


def has_few_states(device: Device, states: int) -> bool:
    return device is CPU and not _few_states_refuse(Problem(device, states))


def _few_states_refuse(problem: Problem) -> str | None:
    return f"it takes at most {_MOST_FEW_STATES} states" if problem.states > _MOST_FEW_STATES else not_built(problem)


def _expect(
    kernel: Callable[..., float], log_densities: Array, lod: LoD, chances: Array, scratch: dict[str, Array]
) -> Expectations:
    rows, states = log_densities.shape
    if "masses" not in scratch:  # fresh pages would cost more than the arithmetic
        scratch["masses"] = np.empty(1 + 2 * states * rows)
    counts, chances = np.empty(chances.shape), readable(chances, np.float64)
    model = readable(log_densities.T, np.float64), chances[0], chances[1:], states, lod.offsets, len(lod.lengths)
    log_likelihood = kernel(model, scratch["masses"], counts, threads.allowed())
    if math.isnan(log_likelihood):  # some state fell too far behind for plain products
        scratch.clear()
        return reference.expect(log_densities, lod, chances, scratch)
    return Expectations(log_likelihood, scratch["masses"][1 + states * rows :].reshape(states, rows).T, counts)


def normal_densities(x: Array, has_nan: bool, normals: Normals, densities: Array) -> None:
    components = len(normals.means)
    described = *(readable(each, np.float64) for each in normals), components, normals.whitening.ndim == 3
    CPU.kernels.normal_densities(_sheet(x), has_nan, described, _sheet(densities), threads.allowed())


def normal_moments(x: Array, has_nan: bool, weights: Array, means: Array, is_full: bool) -> Moments:
    joined = np.empty((*means.shape, 2 + (x.shape[1] if is_full else 1)))
    CPU.kernels.normal_moments(
        _sheet(x), has_nan, _sheet(weights), readable(means, np.float64), is_full, joined, threads.allowed()
    )
    return Moments.of(joined, is_full)


def count_symbols(weights: Array, symbols: Symbols) -> Array:
    counts = np.empty((symbols.count, weights.shape[1]))
    CPU.kernels.count_symbols(_sheet(weights), symbols.values, symbols.count, counts, threads.allowed())
    return counts


def _sheet(array: Array) -> tuple[Array, int, int, bool]:
    """The `Sheet` of hmm_blocks.h."""
    is_by_column = array.flags.f_contiguous
    return readable(array.T if is_by_column else array, np.float64), *array.shape, is_by_column


FEW_STATES = on_kernel("hmm_cpu", _expect, lambda problem: "expect_few_states", _few_states_refuse)
