"""Normal emissions."""

from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._ops import hmm
from cuseq.hmm import _covariances as covariances
from cuseq.hmm._covariances import diagonals, products, squares
from cuseq.hmm._estimator import BaseHMM, Sampler
from cuseq.hmm._normals import NormalRows
from cuseq.hmm._observations import Observations
from cuseq.hmm._parameters import LEAST_WEIGHT, attribute, fitted, numbers, prior, ratio, shaped
from cuseq.hmm._starts import Start

_LEAST_DIAGONAL_WEIGHT = 1e-5  # hmmlearn divides a variance's sum by no less
_LEAST_FULL_WEIGHT = 1e-200  # the prior over a smaller one could overflow


class GaussianHMM(BaseHMM):
    """A hidden Markov model in which each state emits from a normal distribution. `BaseHMM` has the other settings.

    Args:
        covariance_type: `"diag"` or `"full"`; `"spherical"` for one variance a state; or `"tied"` for one full
            matrix that all states share.
        min_covar: What the first covariances get on their diagonal, beyond the data's.
        means_prior: The mean of a normal prior on the means.
        means_weight: Its weight, in rows.
        covars_prior: What a prior adds to each sum of squares.
        covars_weight: Its degrees of freedom.
        params: Any of `s`, `t`, `m` and `c`, for `startprob_`, `transmat_`, `means_` and `covars_`.

    Attributes:
        means_: An array of shape (n_components, n_features).

    Examples:
        >>> X = np.array([[0.0], [0.2], [np.nan], [0.1], [5.0], [5.2], [5.1]])
        >>> model = cuseq.hmm.GaussianHMM(2, random_state=0, n_init=3).fit(X)
        >>> model.means_[model.predict(X), 0].round(1).tolist()
        [0.1, 0.1, 0.1, 0.1, 5.1, 5.1, 5.1]
    """

    _NAMES = {"m": "means_", "c": "_covars_"}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = 1e-3,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = 1e-2,
        covars_weight: float = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_init: int = 1,
    ) -> None:
        self._keep_settings(locals())

    @property
    def covars_(self) -> Array:
        """A full matrix for each state, of shape (n_components, n_features, n_features).

        As in hmmlearn, it is set in the shape of its type: (n_components,) if that is spherical,
        (n_components, n_features) if diagonal, and (n_features, n_features) if tied.

        Examples:
            >>> model = cuseq.hmm.GaussianHMM(1, "diag")
            >>> model.covars_ = [[1.0, 4.0]]
            >>> model.covars_.tolist()
            [[[1.0, 0.0], [0.0, 4.0]]]
        """
        stored = self._covars_
        if self.covariance_type == "full":
            return stored
        if self.covariance_type == "tied":
            return np.tile(stored, (self.n_components, 1, 1))
        variances = stored.reshape(self.n_components, -1)
        features = np.shape(self.means_)[-1] if hasattr(self, "means_") else variances.shape[1]
        return variances[:, :, None] * np.eye(features)

    @covars_.setter
    def covars_(self, given: Any) -> None:
        array = numbers("covars_", given).copy()
        self._check_covariances(array, None)
        covariances.check_positive("covars_", array, self._is_full)
        self._covars_ = array

    @property
    def _is_full(self) -> bool:
        return covariances.are_full(self.covariance_type)

    def _check_covariances(self, array: Array, features: int | None) -> None:
        name = f"{self.covariance_type!r} covars_"
        if self._is_full:
            features = features or (array.shape[-1] if array.ndim else None)
            states = {"n_components": self.n_components} if self.covariance_type == "full" else {}
            shaped(name, array, **states, n_features=features, n_features_again=features)
        elif self.covariance_type == "diag" or array.size > self.n_components:  # a fit repeats a spherical variance
            is_one_column = array.shape[1:] == (1,)
            shaped(name, array, n_components=self.n_components, n_features=None if is_one_column else features)
        else:
            shaped(name, array.reshape(-1), n_components=self.n_components)

    def _check_emissions(self) -> None:
        self.means_ = attribute(self, "means_", n_components=self.n_components, n_features=None)
        self.n_features = self.means_.shape[1]
        self._check_covariances(fitted(self, "_covars_"), self.n_features)

    def _start_emissions(self, start: Start, letters: str) -> None:
        states, features = self.n_components, self.n_features
        if "m" in letters:
            self.means_ = start.states(states)[0].cluster_centers_
        if "c" in letters:
            shape = (features,) * (1 + self._is_full)
            shape = shape if self.covariance_type == "tied" else (states, *shape)
            self._covars_ = np.full(shape, start.covariance(self.covariance_type, self.min_covar))

    def _each_covariance(self) -> Array:
        """Diagonal or full ones, for each state or, if they are tied, for all."""
        if self._is_full:
            return self._covars_.reshape(-1, self.n_features, self.n_features)
        return np.full(self.means_.shape, self._covars_.reshape(self.n_components, -1))

    def _emissions(self, data: Observations) -> "_Gaussians":
        return _Gaussians(self, data)

    def _free_parameters(self) -> dict[str, int]:
        states, features = self.n_components, self.n_features
        triangle = features * (features + 1) // 2
        each = {"spherical": states, "diag": states * features, "full": states * triangle, "tied": triangle}
        return {"m": states * features, "c": each[self.covariance_type]}

    def _sampler(self, random: np.random.RandomState) -> Sampler:
        colourings = [covariances.colouring(covariance) for covariance in self.covars_]
        return lambda state: random.standard_normal(self.n_features) @ colourings[state] + self.means_[state]


class _Gaussians:
    def __init__(self, model: GaussianHMM, data: Observations) -> None:
        upload, shape = data.device.upload, model.means_.shape
        self._type, self._params, self._is_full = model.covariance_type, model.params, model._is_full
        self._xp, self._rows = data.xp, NormalRows(data, slice(None), self._is_full)
        self._densities = self._rows.empty(shape[0], hmm.is_by_state(data.device, shape[0]))
        self._factored = covariances.factored(upload(model._each_covariance()))
        self.attributes = {"means_": upload(model.means_)}

        self._means_prior = upload(prior(model, "means_prior", shape))
        self._means_weight = upload(prior(model, "means_weight", shape))
        self._has_means_prior = bool(np.any(model.means_weight))
        self._covars_prior = upload(prior(model, "covars_prior", self._factored.covariances.shape))
        self._covars_weight = max(prior(model, "covars_weight", ()).item() - (shape[1] if self._is_full else 1), 0)

    def log_densities(self) -> Array:
        self._normals = self._factored.normals(self.attributes["means_"])
        return self._rows.log_densities(self._normals, self._densities)

    def update(self, marginals: Array) -> None:
        if "m" not in self._params and "c" not in self._params:
            return
        moments, before = self._rows.moments(marginals, self._normals), self._normals.means
        if "m" in self._params:
            pull, weights = moments.first, moments.weights
            if self._has_means_prior:
                pull, weights = pull + self._means_weight * (self._means_prior - before), weights + self._means_weight
            self.attributes["means_"] = before + ratio(pull, weights, 0.0)
        if "c" in self._params:
            self._update_covariances(moments, before)

    def _update_covariances(self, moments: hmm.Moments, before: Array) -> None:
        is_full, means = self._is_full, self.attributes["means_"]
        # The moments about the new means, from those about the old, in a form that stays symmetric.
        step = means - before
        cross = products(moments.first - 0.5 * moments.weights * step, step, is_full)
        sums = moments.second - (cross + (cross.swapaxes(1, 2) if is_full else cross))
        if self._has_means_prior:
            sums += squares(self._means_weight**0.5 * (means - self._means_prior), is_full)
        weights, raw, sizes = moments.weights, diagonals(moments.second), abs(means)
        if self._type == "tied":
            sums, weights, raw = (each.sum(axis=0, keepdims=True) for each in (sums, weights, raw))
            sizes = sizes.min(axis=0, keepdims=True)
        self._divide(sums + self._covars_prior, weights + self._covars_weight, raw, sizes)

    def _divide(self, sums: Array, weights: Array, raw: Array, sizes: Array) -> None:
        """Make covariances of these sums of squares. Those that have no weight stay as they are."""
        xp, before = self._xp, self._factored
        if self._type == "spherical":
            sums, weights, raw, sizes = (each.mean(axis=1, keepdims=True) for each in (sums, weights, raw, sizes))
        if self._is_full:
            divisors = xp.maximum(weights, _LEAST_FULL_WEIGHT)
            has_weight = weights[:, :1, None] > _LEAST_FULL_WEIGHT
            updated = xp.where(has_weight, sums / divisors[:, :1, None], before.covariances)
        else:
            divisors = xp.maximum(weights, _LEAST_DIAGONAL_WEIGHT)
            updated = xp.where(weights > LEAST_WEIGHT, sums / divisors, before.covariances)
        self._factored = covariances.refactored(updated, before, raw / divisors, sizes)
        self.attributes["_covars_"] = self._factored.covariances[0 if self._type == "tied" else ...]
