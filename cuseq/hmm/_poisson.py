"""Poisson emissions."""

from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq.hmm._estimator import BaseHMM, Sampler
from cuseq.hmm._observations import Counts, Observations
from cuseq.hmm._parameters import LEAST_WEIGHT, attribute, prior, product, ratio
from cuseq.hmm._starts import Start


class PoissonHMM(BaseHMM):
    """A hidden Markov model in which each feature is a Poisson count. `BaseHMM` has the other settings.

    Args:
        lambdas_prior: The shape of a gamma prior on the rates.
        lambdas_weight: Its rate.
        params: Any of `s`, `t` and `l`, for `startprob_`, `transmat_` and `lambdas_`.

    Attributes:
        lambdas_: The rates, of shape (n_components, n_features).

    Examples:
        >>> cuseq.hmm.PoissonHMM().fit([[3, 1], [5, np.nan]]).lambdas_.tolist()
        [[4.0, 1.0]]
    """

    _NAMES = {"l": "lambdas_"}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        lambdas_prior: Any = 0.0,
        lambdas_weight: Any = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
        *,
        n_init: int = 1,
    ) -> None:
        self._keep_settings(locals())

    def _check_features(self, data: Observations) -> None:
        super()._check_features(data)
        data.refuse_unless_counts("counts")

    def _check_emissions(self) -> None:
        self.lambdas_ = attribute(self, "lambdas_", n_components=self.n_components, n_features=None)
        self.n_features = self.lambdas_.shape[1]
        if self.lambdas_.min() < 0:
            raise ValueError(f"lambdas_ must not be negative, but holds {self.lambdas_.min():g}")

    def _start_emissions(self, start: Start, letters: str) -> None:
        """A gamma distribution with the counts' mean and variance. A sample may be all zeros, but a rate must not."""
        if "l" in letters:
            mean, variance = start.rows.mean() or 1 / len(start.rows), start.rows.var() or 1 / len(start.rows)
            draws = start.random().gamma(mean**2 / variance, variance / mean, (self.n_components, self.n_features))
            self.lambdas_ = np.maximum(draws, 1e-100)

    def _emissions(self, data: Observations) -> "_Rates":
        return _Rates(self, data)

    def _free_parameters(self) -> dict[str, int]:
        return {"l": self.lambdas_.size}

    def _sampler(self, random: np.random.RandomState) -> Sampler:
        return lambda state: random.poisson(self.lambdas_[state])


class _Rates:
    def __init__(self, model: PoissonHMM, data: Observations) -> None:
        upload, shape = data.device.upload, model.lambdas_.shape
        self._counts, self._params = Counts(data, model.n_components), model.params
        self._prior, self._weight = (upload(prior(model, name, shape)) for name in ("lambdas_prior", "lambdas_weight"))
        self.attributes = {"lambdas_": upload(model.lambdas_)}

    def log_densities(self) -> Array:
        counts, rates = self._counts, self.attributes["lambdas_"]
        logs = counts.with_infinities(counts.times(counts.values, counts.finite_log(rates)))
        logs -= rates.sum(axis=1) if counts.is_observed is None else counts.times(counts.is_observed, rates)
        logs -= counts.log_factorials[:, None]
        return logs

    def update(self, marginals: Array) -> None:
        if "l" not in self._params:
            return
        counts, before = self._counts, self.attributes["lambdas_"]
        if counts.is_observed is None:
            weights = marginals.sum(axis=0)[:, None]
        else:
            weights = product(marginals.T, counts.is_observed)
        # As in hmmlearn, the prior is weighed against all the rows, and not only against the state's own.
        rows, means = weights.sum(axis=0), ratio(product(marginals.T, counts.values), weights, 0.0)
        updated = ratio(self._prior + rows * means, self._weight + rows, before)
        self.attributes["lambdas_"] = counts.xp.where(weights > LEAST_WEIGHT, updated, before)
