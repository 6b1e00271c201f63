"""The log-densities and the moments of normal distributions, for observations that may have missing values.

With a diagonal covariance, a missing value is simply left out. With a full one, a row that lacks some of its values is
*completed* by their expectation given the others. The completed row has the same Mahalanobis distance as the observed
part, and its moments, with the covariance that is left, are those of exact EM.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuseq._device import CPU, Array
from cuseq._ops import hmm
from cuseq._ops.hmm import Moments, Normals
from cuseq.hmm._covariances import eliminated
from cuseq.hmm._observations import Observations
from cuseq.hmm._parameters import product

_CPU_GROUP, _GPU_GROUP = 1 << 16, 1 << 22  # numbers


class _Group(NamedTuple):
    """Some rows that lack the same number of values."""

    rows: Array  # counted from the first of the block
    missing: Array  # (rows, that number): which features


class _Completed(NamedTuple):
    deviations: Array  # (rows, features)
    log_densities: Array  # of the observed values
    spread: Array  # (rows, missing, missing): its Gram matrix is the covariance of the missing values, given the others


class NormalRows:
    """A block of the observations, under normal distributions that are all diagonal or all full."""

    def __init__(self, data: Observations, rows: slice, is_full: bool) -> None:
        self._device, self._xp, self._x = data.device, data.xp, data.values[rows]
        self.rows, self._is_full, self._has_missing = rows, is_full, data.has_missing
        self._incomplete: Array = None
        self._groups: list[_Group] = []
        if is_full and data.has_missing:
            self._group_incomplete(data.device.download(data.xp.isnan(self._x)))

    def has_any(self) -> Array | float:
        """For each row, 1 unless all its values are missing."""
        return ~self._xp.isnan(self._x).all(axis=1) if self._has_missing else 1.0

    def empty(self, components: int, is_by_state: bool) -> Array:
        """An array for `log_densities`."""
        return self._xp.empty((len(self._x), components), order="F" if is_by_state else "C")

    def log_densities(self, normals: Normals, densities: Array) -> Array:
        hmm.normal_densities.run(self._device, self._x, self._has_missing, normals, densities)
        if self._incomplete is not None:
            densities[self._incomplete] = 0
        for component, group, completed in self._completed(normals):
            densities[group.rows, component] = completed.log_densities
        return densities

    def moments(self, weights: Array, normals: Normals) -> Moments:
        """It overwrites `weights`. A row that has no value at all adds nothing."""
        if self._incomplete is None:
            return hmm.normal_moments.run(
                self._device, self._x, self._has_missing, weights, normals.means, self._is_full
            )
        xp, (components, features) = self._xp, normals.means.shape
        added = Moments.of(xp.zeros((components, features, 2 + features)), is_full=True)
        for component, group, completed in self._completed(normals):
            own = weights[group.rows, component]
            weighted = own[:, None] * completed.deviations
            # Each row's spread goes into the columns of its missing features, so that one product sums them all.
            spread = xp.zeros((len(own), features, group.missing.shape[1]))
            spread[xp.arange(len(own))[:, None], group.missing] = completed.spread.swapaxes(1, 2)
            spread = (spread * xp.sqrt(own)[:, None, None]).swapaxes(1, 2).reshape(-1, features)
            added.weights[component] += own.sum()
            added.first[component] += weighted.sum(axis=0)
            added.second[component] += product(weighted.T, completed.deviations) + product(spread.T, spread)
        weights[self._incomplete] = 0
        complete = hmm.normal_moments.run(self._device, self._x, self._has_missing, weights, normals.means, True)
        return Moments(*(a + b for a, b in zip(complete, added, strict=True)))

    def _group_incomplete(self, is_missing: Array) -> None:
        upload, features = self._device.upload, is_missing.shape[1]
        counts = is_missing.sum(axis=1)
        self._incomplete = upload(np.flatnonzero(counts))
        for count in np.unique(counts[(counts > 0) & (counts < features)]).tolist():
            alike = np.flatnonzero(counts == count)
            size = max((_CPU_GROUP if self._device is CPU else _GPU_GROUP) // (count * features), 1)
            for rows in np.split(alike, range(size, len(alike), size)):
                missing = is_missing[rows].nonzero()[1].reshape(-1, count).astype(np.int32)
                self._groups.append(_Group(upload(rows), upload(missing)))

    def _completed(self, normals: Normals) -> Iterator[tuple[int, _Group, _Completed]]:
        for component in range(len(normals.means) if self._groups else 0):
            mean, whitening, log_norms = (part[component] for part in normals)
            precision = product(whitening.T, whitening)
            for group in self._groups:
                deviations, spread, log_norm = self._complete(self._x[group.rows] - mean, group.missing, precision)
                white = product(deviations, whitening.T)
                log_densities = -0.5 * ((white * white).sum(axis=1) + log_norms.sum() - log_norm)
                yield component, group, _Completed(deviations, log_densities, spread)

    def _complete(self, deviations: Array, missing: Array, precision: Array) -> tuple[Array, Array, Array]:
        """The completed deviations, their spread, and the missing values' part of the log of the normaliser."""
        xp = self._xp
        places = xp.arange(len(missing))[:, None], missing
        deviations[places] = 0
        # The precision of the missing values, given the others, is their own block of the whole precision.
        blocks = precision[missing[:, :, None], missing[:, None, :]]
        pivots, _, inverse = eliminated(blocks, 0.0, 0.0, share=np.finfo(np.float64).eps)
        spread = inverse * pivots[:, :, None] ** -0.5
        pulls = (spread * product(deviations, precision)[places][:, None, :]).sum(axis=2)
        deviations[places] = -(spread * pulls[:, :, None]).sum(axis=1)
        return deviations, spread, xp.log(2 * math.pi / pivots).sum(axis=1)
