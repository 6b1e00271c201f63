"""The definitions of an HMM's operations, in NumPy. Their arrays for each row are no wider than the states."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, device_of
from cuseq._layout.lod import LoD
from cuseq._ops import crf

_BLOCK_NUMBERS = 1 << 16


class Expectations(NamedTuple):
    log_likelihood: Any  # of the whole batch: a number, or an array of no dimensions
    marginals: Array  # (rows, states)
    counts: Array  # (1 + states, states): the expected count of each first state, and then of each move


class Normals(NamedTuple):
    """A normal distribution for each component."""

    means: Array  # (components, features)
    # Makes a deviation white. It is (components, features) for diagonal covariances, and else has a lower triangular
    # matrix for each component.
    whitening: Array
    log_norms: Array  # (components, features): the log of 2π times each feature's variance, given those before it


class Moments(NamedTuple):
    """Weighted sums over the rows, of the deviations from each component's mean. A NaN adds nothing."""

    weights: Array  # (components, features)
    first: Array  # the same
    second: Array  # the same, or (components, features, features)

    @classmethod
    def of(cls, joined: Array, is_full: bool) -> "Moments":
        """From the kernels' array, which has them side by side."""
        return cls(joined[..., 0], joined[..., 1], joined[..., 2:] if is_full else joined[..., 2])


@dataclasses.dataclass
class Symbols:
    values: Array  # int64, one for each row
    count: int  # which all are below
    groups: tuple[Array, LoD] | None = None  # on a GPU, once they are known: the rows of each symbol


def log_chain(chances: Array) -> crf.Chain:
    """`chances` is (1 + states, states): the probability of each first state, and then of each move."""
    with np.errstate(divide="ignore"):
        logs = device_of(chances).xp.log(chances)
    return crf.Chain(logs[1:], logs[0])


def expect(log_densities: Array, lod: LoD, chances: Array, scratch: dict[str, Array]) -> Expectations:
    """The expectation step, on the CRF's sums, for any device. A sequence with no path adds no counts.

    An implementation may keep memory in `scratch`, and reuse it in the next call for the same rows. The marginals last
    only until then.
    """
    device, chain = device_of(log_densities), log_chain(chances)
    emissions = device.contiguous(log_densities)
    (scores, partitions), messages = crf.forward.run(device, emissions, lod, chain, None, with_partitions=True)
    marginals, counts = crf.backward.run(device, emissions, lod, chain, None, scores, messages)
    counts[1] = counts[0]  # in place of the last states
    return Expectations(partitions.sum(), marginals, counts[1:])


@np.errstate(over="ignore")
def normal_densities(x: Array, has_nan: bool, normals: Normals, densities: Array) -> None:
    """Fill (rows, components). Diagonal covariances leave out a NaN in `x`, and full ones give NaN for its row."""
    for rows in _blocks(x):
        for component, (mean, whitening, log_norms) in enumerate(zip(*normals, strict=True)):
            if whitening.ndim == 2:
                squares = (np.square((x[rows] - mean) @ whitening.T) + log_norms).sum(axis=1)
            else:
                squares = np.nansum(np.square((x[rows] - mean) * whitening) + log_norms, axis=1)
            densities[rows, component] = -0.5 * squares


def normal_moments(x: Array, has_nan: bool, weights: Array, means: Array, is_full: bool) -> Moments:
    """`weights` is (rows, components)."""
    moments = Moments.of(np.zeros((*means.shape, 2 + (x.shape[1] if is_full else 1))), is_full)
    for rows in _blocks(x):
        is_observed = ~np.isnan(x[rows])
        for component, mean in enumerate(means):
            deviations = np.where(is_observed, x[rows] - mean, 0)
            weighted = weights[rows, component, None] * deviations
            moments.weights[component] += weights[rows, component] @ is_observed
            moments.first[component] += weighted.sum(axis=0)
            moments.second[component] += weighted.T @ deviations if is_full else (weighted * deviations).sum(axis=0)
    return moments


def count_symbols(weights: Array, symbols: Symbols) -> Array:
    """(symbols, states): the sum of the weights of each symbol's rows."""
    return np.stack([np.bincount(symbols.values, column, symbols.count) for column in weights.T], axis=1)


def _blocks(x: Array) -> Iterator[slice]:
    size = max(_BLOCK_NUMBERS // x.shape[1], 1)
    return (slice(first, first + size) for first in range(0, len(x), size))
