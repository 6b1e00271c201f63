"""What a fit's first parameters are made from. On up to `SAMPLE_ROWS` rows, the first start is hmmlearn's."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from cuseq._device import Array
from cuseq._ops import hmm
from cuseq.hmm._observations import Observations

SAMPLE_ROWS = 10_000
_ALL_TRIES = 10  # of k-means, as in hmmlearn
# Above SAMPLE_ROWS, k-means gets so many tries on so many rows, or it would take longer than the fit.
_FEW_TRIES, _LEAST_ROWS, _ROWS_A_CLUSTER = 3, 2000, 40
_FAR_ROWS = 500  # that are added to those, so that a rare regime is not missed


class Start:
    """One start. Its `seed` is None, an integer or a `RandomState`."""

    def __init__(self, data: Observations, seed: Any, is_first: bool) -> None:
        self._data, self._seed, self._is_first = data, seed, is_first
        self._is_sampled = data.rows > SAMPLE_ROWS

    def random(self) -> np.random.RandomState:
        """With an integer seed, each call begins the same numbers again, as in hmmlearn."""
        return check_random_state(self._seed)

    @functools.cached_property
    def rows(self) -> Array:
        """On the host: all rows, or a shuffled sample. Of those with missing values, the fuller ones, filled in."""
        data = self._data
        chosen: Any = slice(None)
        if self._is_sampled:
            generator = np.random.default_rng(self.random().randint(2**31))
            chosen = data.device.upload(generator.choice(data.rows, SAMPLE_ROWS, replace=False))
        rows = data.device.download(data.values[chosen])
        if not data.has_missing:
            return rows
        is_observed = ~np.isnan(rows)
        means = np.nansum(rows, axis=0) / np.maximum(is_observed.sum(axis=0), 1)
        counts = is_observed.sum(axis=1)
        is_kept = counts >= (np.median(counts[counts > 0]) if counts.any() else 0)
        return np.where(is_observed, rows, means)[is_kept]

    def distributions(self, states: int, symbols: int) -> Array:
        draws = self.random().rand(states, symbols)
        return draws / draws.sum(axis=1, keepdims=True)

    def covariance(self, kind: str, added: float) -> Array:
        """The rows' own, with `added` on its diagonal: as a matrix, as that diagonal, or as the mean of its entries."""
        features, degrees = self.rows.shape[1], int(len(self.rows) > 1)
        if kind == "diag":
            return self.rows.var(axis=0, ddof=degrees) + added
        if kind == "spherical":
            return self.rows.mean(axis=1).var(ddof=degrees) + added / features
        return np.cov(self.rows.T, ddof=degrees).reshape(features, features) + added * np.eye(features)

    def states(self, count: int) -> tuple[Any, Array]:
        """A `KMeans` of all the data, and the rows that it was fitted on."""
        if not self._is_sampled:
            return self.clusters(self.rows, count), self.rows
        sample = self.rows[: max(_LEAST_ROWS, _ROWS_A_CLUSTER * count)]
        far = self._far_rows(_kmeans(sample, count, 1, self._seed).cluster_centers_)
        rows = np.vstack([sample, far])
        # A row weighs as much as the rows that it stands for.
        weights = np.repeat([self._data.rows / len(sample), 1], [len(sample), len(far)])
        return _kmeans(rows, count, self._tries(), self._seed, weights), rows

    def clusters(self, rows: Array, count: int) -> Any:
        return _kmeans(rows, count, self._tries(), self._seed)

    def _tries(self) -> int:
        """Later starts try only once, so that they differ."""
        return (_FEW_TRIES if self._is_sampled else _ALL_TRIES) if self._is_first else 1

    def _far_rows(self, centres: Array) -> Array:
        """Those of all the rows that lie furthest from the nearest centre."""
        data = self._data
        normals = hmm.Normals(*map(data.device.upload, (centres, np.ones(centres.shape), np.zeros(centres.shape))))
        closeness = data.xp.empty((data.rows, len(centres)), order="F")
        hmm.normal_densities.run(data.device, data.values, data.has_missing, normals, closeness)
        furthest = np.sort(data.device.download(closeness.max(axis=1)).argpartition(_FAR_ROWS)[:_FAR_ROWS])
        rows = data.device.download(data.values[data.device.upload(furthest)])
        return np.where(np.isnan(rows), self.rows.mean(axis=0), rows)


def _kmeans(rows: Array, count: int, tries: int, seed: Any, weights: Array = None) -> Any:
    from sklearn.cluster import KMeans

    if len(rows) < count:
        raise ValueError(f"k-means needs at least {count} rows to find that many means, but has {len(rows)}")
    return KMeans(count, n_init=tries, random_state=seed).fit(rows, sample_weight=weights)


def starts(data: Observations, random_state: Any, count: int) -> Iterator[Start]:
    """The first is the same for any count, so more starts never do worse."""
    yield Start(data, random_state, is_first=True)
    if count > 1:
        for seed in check_random_state(random_state).randint(2**31, size=count - 1):
            yield Start(data, np.random.RandomState(seed), is_first=False)
