"""Emissions that are mixtures of normal distributions."""

from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._ops import hmm
from cuseq.hmm import _covariances as covariances
from cuseq.hmm._covariances import diagonals, squares
from cuseq.hmm._estimator import BaseHMM, Sampler
from cuseq.hmm._normals import NormalRows
from cuseq.hmm._observations import Observations
from cuseq.hmm._parameters import attribute, count_of, draw_from, log_of, normalised, prior, probabilities, ratio
from cuseq.hmm._starts import Start


class GMMHMM(BaseHMM):
    """A hidden Markov model in which each state emits from a mixture of normal distributions.

    `BaseHMM` has the other settings.

    Args:
        n_mix: The number of components in each state's mixture.
        min_covar: What the first covariances get on their diagonal, beyond the data's.
        weights_prior: The parameters of a Dirichlet prior on each row of `weights_`.
        means_prior: The mean of a normal prior on the means.
        means_weight: Its weight, in rows.
        covars_prior: The scale matrix of an inverse Wishart prior on full or tied covariances, or the shape of an
            inverse gamma prior on the others. The defaults are hmmlearn's.
        covars_weight: The degrees of freedom of the former, or the scale of the latter.
        covariance_type: `"diag"` or `"full"`; `"spherical"` for one variance a component; or `"tied"` for one full
            matrix that a state's components share.
        params: Any of `s`, `t`, `m`, `c` and `w`, for `startprob_`, `transmat_`, `means_`, `covars_` and `weights_`.

    Attributes:
        weights_: An array of shape (n_components, n_mix).
        means_: One of (n_components, n_mix, n_features).
        covars_: Its shape is (n_components, n_mix) if it is spherical, with n_features once more if diagonal and twice
            more if full. If it is tied, it is (n_components, n_features, n_features).

    Examples:
        >>> X = [[0.0], [5.0], [0.2], [5.2], [0.1], [5.1]]
        >>> model = cuseq.hmm.GMMHMM(1, n_mix=2, random_state=0).fit(X)
        >>> np.sort(model.means_.ravel()).round(2).tolist()
        [0.1, 5.1]
    """

    _NAMES = {"m": "means_", "c": "covars_", "w": "weights_"}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float = 1e-3,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        weights_prior: Any = 1.0,
        means_prior: Any = 0.0,
        means_weight: Any = 0.0,
        covars_prior: Any = None,
        covars_weight: Any = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
        *,
        n_init: int = 1,
    ) -> None:
        self._keep_settings(locals())

    @property
    def _is_full(self) -> bool:
        return covariances.are_full(self.covariance_type)

    def _covariance_axes(self) -> dict[str, int]:
        states, mix = {"n_components": self.n_components}, {"n_mix": count_of(self, "n_mix")}
        features = {"n_features": self.n_features}
        if self._is_full:
            features["n_features_again"] = self.n_features
        return (
            states
            | ({} if self.covariance_type == "tied" else mix)
            | ({} if self.covariance_type == "spherical" else features)
        )

    def _check_emissions(self) -> None:
        components = {"n_components": self.n_components, "n_mix": count_of(self, "n_mix")}
        self.weights_ = probabilities(self, "weights_", **components)
        self.means_ = attribute(self, "means_", **components, n_features=None)
        self.n_features = self.means_.shape[2]
        self.covars_ = attribute(self, "covars_", **self._covariance_axes())
        covariances.check_positive("covars_", self.covars_, self._is_full, allows_zero=True)

    def _start_emissions(self, start: Start, letters: str) -> None:
        mix, shape = count_of(self, "n_mix"), tuple(self._covariance_axes().values())
        if "w" in letters:
            self.weights_ = np.full((self.n_components, mix), 1 / mix)
        if "m" in letters:
            self.means_ = self._first_means(start)
        if "c" in letters:
            self.covars_ = np.full(shape, start.covariance(self.covariance_type, self.min_covar))

    def _first_means(self, start: Start) -> Array:
        """Clusters within clusters. A state with too few rows for that gets means at random about its own."""
        states, rows = start.states(self.n_components)
        labels, means = states.predict(rows), []
        for state, centre in enumerate(states.cluster_centers_):
            if len(own := rows[labels == state]) >= self.n_mix:
                means.append(start.clusters(own, self.n_mix).cluster_centers_)
            else:
                noise = start.random().standard_normal((self.n_mix, self.n_features))
                means.append(centre + 0.1 * noise * np.sqrt(start.covariance("diag", self.min_covar)))
        return np.stack(means)

    def _each_covariance(self) -> Array:
        """Diagonal or full ones, for each component or, if they are tied, for each state."""
        if self._is_full:
            return self.covars_.reshape(-1, self.n_features, self.n_features)
        return np.full((self.weights_.size, self.n_features), self.covars_.reshape(self.weights_.size, -1))

    def _covariance_prior(self) -> tuple[Array, Array]:
        """What it adds to each sum of squares, and to that sum's weight."""
        shape, features = self.covars_.shape, self.n_features
        if self._is_full:
            neutral = -(features + 1.0 + (self.n_mix if self.covariance_type == "tied" else 1))
            weights = prior(self, "covars_weight", shape[:-2], neutral) - neutral
            return prior(self, "covars_prior", shape).reshape(-1, features, features), weights.reshape(-1, 1)
        sums, components = 2 * prior(self, "covars_weight", shape), self.weights_.size
        if self.covariance_type == "diag":
            weights = 2 * prior(self, "covars_prior", shape, -1.5) + 3
            return sums.reshape(components, -1), weights.reshape(components, -1)
        weights = features + 2 * (prior(self, "covars_prior", shape, -(self.n_mix + 2) / 2) + 1)
        return sums.reshape(-1, 1) / features, weights.reshape(-1, 1) / features

    def _emissions(self, data: Observations) -> "_Mixtures":
        return _Mixtures(self, data)

    def _free_parameters(self) -> dict[str, int]:
        features, triangle = self.n_features, self.n_features * (self.n_features + 1) // 2
        each = {"spherical": self.n_mix, "diag": self.n_mix * features, "full": self.n_mix * triangle, "tied": triangle}
        # hmmlearn counts only one state's weights.
        return {"m": self.means_.size, "c": self.n_components * each[self.covariance_type], "w": self.n_mix - 1}

    def _sampler(self, random: np.random.RandomState) -> Sampler:
        colourings = np.array([covariances.colouring(covariance) for covariance in self._each_covariance()])
        colourings = colourings.reshape(self.n_components, -1, self.n_features, self.n_features)
        weights = self.weights_.cumsum(axis=1)

        def draw(state: int) -> Array:
            component = draw_from(weights[state], random)
            colouring = colourings[state, 0 if self.covariance_type == "tied" else component]
            return random.standard_normal(self.n_features) @ colouring + self.means_[state, component]

        return draw


class _Mixtures:
    """It takes the rows in blocks, since an array for all components would be `n_mix` times as large as the others."""

    def __init__(self, model: GMMHMM, data: Observations) -> None:
        upload, (states, mix, features) = data.device.upload, model.means_.shape
        self._type, self._params, self._is_full = model.covariance_type, model.params, model._is_full
        self._data, self._xp, self._covars_shape = data, data.xp, model.covars_.shape
        self._blocks = [NormalRows(data, rows, self._is_full) for rows in data.blocks(states * mix)]
        self._factored = covariances.factored(upload(model._each_covariance()))
        self.attributes = {"weights_": upload(model.weights_), "means_": upload(model.means_)}

        self._pseudocounts = upload(prior(model, "weights_prior", (states, mix)) - 1)
        self._means_prior = upload(prior(model, "means_prior", (states, mix, features)).reshape(-1, features))
        self._means_weight = upload(prior(model, "means_weight", (states, mix)).reshape(-1, 1))
        self._covars_prior, self._covars_weight = map(upload, model._covariance_prior())

    def log_densities(self) -> Array:
        self._normals = self._factored.normals(self.attributes["means_"].reshape(-1, self._data.features))
        densities = self._xp.empty((len(self.attributes["weights_"]), self._data.rows))
        for block in self._blocks:
            masses, tops = self._masses(block)
            densities[:, block.rows] = tops + log_of(masses.sum(axis=1))
        return densities.T

    @np.errstate(under="ignore")
    def _masses(self, block: NormalRows) -> tuple[Array, Array]:
        """The weighted densities, (states, n_mix, rows), over the largest in each state; and the log of that."""
        xp, weights = self._xp, self.attributes["weights_"]
        by_row = block.log_densities(self._normals, block.empty(weights.size, is_by_state=True))
        logs = by_row.T.reshape(*weights.shape, -1)
        logs += log_of(weights)[:, :, None]
        tops = xp.maximum(logs.max(axis=1), np.finfo(np.float64).min)
        logs -= tops[:, None]
        return xp.exp(logs, out=logs), tops

    @np.errstate(under="ignore")
    def update(self, marginals: Array) -> None:
        counts, moments = 0.0, [0.0, 0.0, 0.0]
        for block in self._blocks:
            shares = self._masses(block)[0]
            shares *= (block.has_any() * marginals[block.rows].T / self._xp.maximum(shares.sum(axis=1), 1.0))[:, None]
            counts = counts + shares.sum(axis=2)
            found = block.moments(shares.reshape(len(self._normals.means), -1).T, self._normals)
            moments = [total + more for total, more in zip(moments, found, strict=True)]
        self._maximise(counts, hmm.Moments(*moments))

    def _maximise(self, counts: Array, moments: hmm.Moments) -> None:
        means, shape = self._normals.means, self.attributes["means_"].shape
        if "w" in self._params:
            self.attributes["weights_"] = normalised(counts + self._pseudocounts, self.attributes["weights_"])
        if "m" in self._params:
            pull = moments.first + self._means_weight * (self._means_prior - means)
            means = means + ratio(pull, moments.weights + self._means_weight, 0.0)
            self.attributes["means_"] = means.reshape(shape)
        if "c" in self._params:
            self._update_covariances(moments, means, len(counts))

    def _update_covariances(self, moments: hmm.Moments, means: Array, states: int) -> None:
        """As in hmmlearn, the squares are those about the means before this update."""
        is_full, before = self._is_full, self._factored
        sums = moments.second + squares(self._means_weight**0.5 * (means - self._means_prior), is_full)
        weights, means = moments.weights, abs(means)
        if self._type == "tied":
            sums, weights = (each.reshape(states, -1, *each.shape[1:]).sum(axis=1) for each in (sums, weights))
            means = means.reshape(states, -1, means.shape[1]).min(axis=1)
        if self._type == "spherical":
            sums, weights, means = (each.mean(axis=1, keepdims=True) for each in (sums, weights, means))
        weights = weights + self._covars_weight
        updated = ratio(sums + self._covars_prior, weights[:, :1, None] if is_full else weights, before.covariances)
        self._factored = covariances.refactored(updated, before, diagonals(updated), means)
        stored = self._factored.covariances
        self.attributes["covars_"] = (stored[:, 0] if self._type == "spherical" else stored).reshape(self._covars_shape)
