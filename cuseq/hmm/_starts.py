"""What a fit's first parameters are made from. On up to `SAMPLE_ROWS` rows, the first start is hmmlearn's."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from cuseq._device import Array
from cuseq.hmm._observations import Observations

SAMPLE_ROWS = 10_000
_ALL_TRIES = 10  # of k-means, as in hmmlearn
# Above SAMPLE_ROWS, k-means gets so many tries on so many rows, or it would take longer than the fit.
_FEW_TRIES, _LEAST_ROWS, _ROWS_A_CLUSTER = 3, 2000, 40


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
        rows = data.values
        if self._is_sampled:
            chosen = np.random.default_rng(self.random().randint(2**31)).choice(data.rows, SAMPLE_ROWS, replace=False)
            rows = rows[data.device.upload(chosen)]
        rows = data.device.download(rows)
        if not data.has_missing:
            return rows
        is_observed = ~np.isnan(rows)
        means = np.nansum(rows, axis=0) / np.maximum(is_observed.sum(axis=0), 1)
        counts = is_observed.sum(axis=1)
        is_kept = counts >= (np.median(counts[counts > 0]) if counts.any() else 0)
        return np.where(is_observed, rows, means)[is_kept]

    def covariance(self, added: float) -> Array:
        features = self.rows.shape[1]
        return np.cov(self.rows.T, ddof=len(self.rows) > 1).reshape(features, features) + added * np.eye(features)

    def clusters(self, rows: Array, count: int) -> Any:
        """A fitted `KMeans`. Later starts try only once, so that they differ."""
        from sklearn.cluster import KMeans

        if len(rows) < count:
            raise ValueError(f"k-means needs at least {count} rows to find that many means, but has {len(rows)}")
        if self._is_sampled:
            rows = rows[: max(_LEAST_ROWS, _ROWS_A_CLUSTER * count)]
        tries = 1 if not self._is_first else _FEW_TRIES if self._is_sampled else _ALL_TRIES
        return KMeans(count, n_init=tries, random_state=self._seed).fit(rows)


def starts(data: Observations, random_state: Any, count: int) -> Iterator[Start]:
    """The first is the same for any count, so more starts never do worse."""
    yield Start(data, random_state, is_first=True)
    if count > 1:
        for seed in check_random_state(random_state).randint(2**31, size=count - 1):
            yield Start(data, np.random.RandomState(seed), is_first=False)
